import numpy as np
import pandas as pd
import pytest
from brute_force import BASES, absolute, assert_rows, rows_1d
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from binference.bins import Basis, Bins
from binference.inputs import Likelihoods, Selection

COUNTS, SIZES = np.array([0, 3, 400, 3, 0]), np.array([5, 7, 1000, 7, 0])
VALUE, SCALE, DF = np.array([0.3, 0.41, 1.5]), np.array([0.2, 1e-3, 0.1]), np.array([1, 4, 30])
FAMILIES = {
    "poisson": (
        lambda **where: Likelihoods.from_poisson(COUNTS, exposure=SIZES, **where),
        lambda z: stats.poisson.pmf(COUNTS, SIZES * z),
    ),
    "binomial": (
        lambda **where: Likelihoods.from_binomial(COUNTS, SIZES, **where),
        lambda z: stats.binom.pmf(COUNTS, SIZES, z),
    ),
    "student": (
        lambda **where: Likelihoods.from_student_t(VALUE, SCALE, DF, **where),
        lambda z: stats.t.pdf(VALUE, DF, z, SCALE),
    ),
}
UNIT = Bins.linear(0, 1, 4)


@pytest.mark.parametrize("name", ["unequal-0", "unequal-1", "log-0", "log-1", "masked-0"])
@pytest.mark.parametrize("family", FAMILIES)
def test_rows_match_brute_force(family, name):
    convert, likelihood = FAMILIES[family]
    assert_rows(convert(bins=BASES[name]), rows_1d(likelihood, BASES[name]))


@pytest.mark.parametrize("family", FAMILIES)
def test_weight_and_subset(family):
    (convert, likelihood), basis = FAMILIES[family], BASES["log-0"]
    found = convert(bins=basis).source.subset(np.array([2, 0])).convert(basis, np.sqrt)
    assert_rows(found, rows_1d(lambda z: likelihood(z) * np.sqrt(z), basis)[[2, 0]])


@pytest.mark.parametrize("family", FAMILIES)
def test_points_alone_and_beside_bins(family):
    convert, likelihood = FAMILIES[family]
    points = np.array([0.0, 0.4, 1.0])
    on_points = np.array([likelihood(point) for point in points]).T
    lk = convert(points=points)
    assert_rows(lk, on_points, rtol=1e-10)
    assert list(lk.bins.labels) == list(points)
    both = np.hstack([on_points[:, :1], absolute(convert(bins=UNIT))])
    assert_rows(convert(bins=UNIT, points=0), both)


def test_outside_fraction_is_the_normalised_likelihood_beyond_the_bins():
    bins = BASES["masked-0"].bins
    for family, total in [("poisson", 1 / 7), ("binomial", 1 / 8), ("student", 1)]:
        lk = FAMILIES[family][0](bins=bins)
        inside = absolute(lk)[1] @ bins.volumes / total
        assert lk.meta["outside_fraction"][1] == pytest.approx(1 - inside, abs=1e-6)


def test_student_t_limits_are_those_of_the_gaussian():
    value, scale = [0.3, 0.5, 0.2], [0.1, 0, np.inf]
    expected = absolute(Likelihoods.from_gaussian(value, scale, UNIT))
    assert_rows(Likelihoods.from_student_t(value, scale, np.inf, UNIT), expected)


@given(st.integers(0, 10), st.floats(0, 1))
def test_a_binomial_likelihood_integrates_to_one_over_trials_plus_one(power, share):
    trials = 10**power
    lk = Likelihoods.from_binomial([round(share * trials)], trials, UNIT)
    assert absolute(lk)[0] @ UNIT.volumes == pytest.approx(1 / (trials + 1), rel=2e-4)


def test_zero_truncation_is_a_selection_on_the_measurement():
    selection = Selection.from_function(lambda rate: -np.expm1(-rate), "on_measurement")
    bins = Bins.log(0.1, 3, 4)
    lk = Likelihoods.from_poisson(np.arange(1, 30), bins, selection=selection)
    tilt, efficiency = lk.selection.on_pieces(lk.basis)
    np.testing.assert_allclose((absolute(lk) * tilt).sum(axis=0) / efficiency, 1, rtol=1e-5)
    rates = np.array([0.5, 2.0, 7.0])
    lk = Likelihoods.from_poisson([1, 4], points=rates, selection=selection)
    np.testing.assert_allclose(lk.selection.on_pieces(lk.basis)[1], -np.expm1(-rates))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Likelihoods.from_poisson([1, -2], UNIT), r"counts is negative.*\[1\] = -2"),
        (lambda: Likelihoods.from_poisson([1.5], UNIT), "whole number"),
        (lambda: Likelihoods.from_poisson([1], UNIT, exposure=0), "exposure"),
        (lambda: Likelihoods.from_poisson([1, np.nan], UNIT), r"No bin.*\[1\]"),
        (lambda: Likelihoods.from_poisson([1, np.nan], points=[1, 2]), r"No bin.*\[1\]"),
        (lambda: Likelihoods.from_poisson([1, 9999], UNIT), r"No bin.*\[1\]"),
        (lambda: Likelihoods.from_poisson([1], points=[-1, 1]), "between 0 and inf"),
        (lambda: Likelihoods.from_poisson([1], points=[1, 1]), "repeats"),
        (lambda: Likelihoods.from_poisson([1], Basis(UNIT, order=1), points=0), "plain"),
        (lambda: Likelihoods.from_binomial([3], 2, UNIT), "exceeds"),
        (lambda: Likelihoods.from_binomial([1], 2, Bins([0, 100])), "between 0 and 1"),
        (lambda: Likelihoods.from_student_t([1], -1, 3, UNIT), "scale"),
        (lambda: Likelihoods.from_student_t([1], 1, 0, UNIT), "df"),
        (lambda: Likelihoods.from_student_t([1, -99], 0.1, 3, UNIT), r"No bin.*\[1\]"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_surgery_rows(data):
    table, theta = pd.read_csv(data / "eb_surgery" / "surg.csv"), np.arange(1, 100) / 100
    lk = Likelihoods.from_binomial(table["s"], table["n"], points=theta)
    s, n = table["s"].to_numpy()[:, None], table["n"].to_numpy()[:, None]
    assert_rows(lk, stats.binom.pmf(s, n, theta), rtol=1e-10, floor=1e-99)
    splines = pd.read_csv(data / "eb_surgery" / "spline_basis.csv").to_numpy()[:, -5:]
    rows = absolute(lk)

    def log_likelihood(a):
        return np.log(rows @ special.softmax(splines @ a)).sum()

    best = optimize.minimize(lambda a: np.linalg.norm(a) - log_likelihood(a), np.ones(5)).x
    assert log_likelihood(best) == pytest.approx(-1967.466, abs=0.002)


def test_tacks_rows(data):
    published = np.load(data / "eb_tacks" / "tacks.npz")["L"]
    lk = Likelihoods.from_binomial(np.arange(1, 10), 9, points=published[-1] ** (1 / 9))
    assert_rows(lk, published, rtol=1e-8)
    np.testing.assert_allclose(lk.bins.centers[[0, -1]], [0.00177, 0.99823], atol=1e-5)


def test_repeated_counts_get_the_rows_of_single_ones():
    counts, bins = np.array([3, 0, np.nan, 9]), Bins([0, 1, 3, 8])
    picks = np.array([3, 0, 0, 1, 3, 1, 0, 3])
    once, repeated = (Likelihoods.from_poisson(counts[i], bins) for i in ([0, 1, 1, 3], picks))
    np.testing.assert_allclose(absolute(repeated), absolute(once)[picks], rtol=1e-12)
    outside = stats.gamma.sf(8, counts[picks] + 1)
    np.testing.assert_allclose(repeated.meta["outside_fraction"], outside)
    with pytest.raises(ValueError, match=r"2 of 10 rows \(first: \[8\], \[9\]\)"):
        Likelihoods.from_poisson(counts[[*picks, 2, 2]], bins)
    assert Likelihoods.from_poisson([], bins).shape == (0, 3)
