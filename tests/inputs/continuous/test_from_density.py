import pickle

import numpy as np
import pandas as pd
import pytest
from brute_force import BASES, LINES, absolute, assert_rows, rows_1d, rows_2d
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from binference.bins import Basis, Bins
from binference.inputs import Likelihoods

from_density, from_quantiles = Likelihoods.from_density, Likelihoods.from_quantiles
LOC, SCALE = np.array([0.3, 0.42, 1.0]), np.array([0.2, 0.01, 0.1])
FOUR = ["unequal-0", "unequal-1", "log-0", "log-1"]
UNIT = Bins.linear(0, 1, 5)


def logistic(z, loc=LOC, scale=SCALE):
    return 1 / (4 * scale * np.cosh((z - loc) / (2 * scale)) ** 2)


def log_normal(z, mean, sigma):
    return -(((z - mean) / sigma) ** 2) / 2 - np.log(sigma * np.sqrt(2 * np.pi))


def normal(z, mean, sigma):
    return np.exp(log_normal(z, mean, sigma))


FORMS = {
    "args": {"f": logistic, "args": (LOC, SCALE)},
    "logs": {"f": stats.logistic.logpdf, "args": (LOC, SCALE), "log": True},
    "rows": {"f": lambda z: logistic(z, LOC[:, None], SCALE[:, None])},
    "one z": {"f": logistic},
    "frozen": {"f": stats.logistic(LOC, SCALE)},
    "list": {
        "f": [stats.logistic(0.3, 0.2), lambda z: logistic(z, 0.42, 0.01), stats.logistic(1, 0.1)]
    },
}


@pytest.mark.parametrize("name", [*FOUR, "descending-1", "masked-0"])
def test_every_form_matches_brute_force(name):
    basis = BASES[name]
    plain, weighted = rows_1d(logistic, basis), rows_1d(lambda z: z * logistic(z), basis)
    for form in FORMS.values():
        lk = from_density(bins=basis, kind="likelihood", **form)
        assert_rows(lk, plain)
        source = lk.source.subset(np.array([2, 0, 1])).subset(np.array([0, 2]))
        assert_rows(source.convert(basis, lambda z: z), weighted[[2, 1]])


@pytest.mark.parametrize("name", FOUR)
@pytest.mark.parametrize("prior", ["flat", "shared", "each", "array"])
def test_the_interim_prior_is_divided_out_within_the_bins(name, prior):
    basis, rates = BASES[name], np.array([1.0, 2.0, 3.0])
    bins, masses = basis.bins, np.arange(1.0, basis.bins.K + 1)
    interim, pdf = {
        "flat": ("flat", bins.jacobian),
        "shared": (lambda z: 1 + z, lambda z: 1 + z),
        "each": (stats.expon(scale=1 / rates), lambda z: rates * np.exp(-rates * z)),
        "array": (masses, lambda z: (masses / bins.widths)[bins.index(z[None])] * bins.jacobian(z)),
    }[prior]
    expected = rows_1d(lambda z: logistic(z) / pdf(np.asarray(z)), basis)
    for form in ("args", "rows", "frozen", "list"):
        lk = from_density(bins=basis, interim=interim, interim_representation="mass", **FORMS[form])
        assert_rows(lk, expected)


@pytest.mark.parametrize("form", ["args", "one z", "frozen"])
def test_a_subset_survives_pickling(form):
    lk, finer = from_density(bins=UNIT, interim="flat", **FORMS[form]), Basis(UNIT, order=1)
    restored = pickle.loads(pickle.dumps(lk[1:]))
    assert_rows(restored.on_basis(finer), absolute(lk.on_basis(finer))[1:])


def test_where_the_prior_is_zero_the_likelihood_is_unknown():
    lk = from_density(stats.uniform(0, [0.7, 0.7]), UNIT, interim=stats.uniform(0, 0.7))
    np.testing.assert_array_equal(lk.unconstrained, [False] * 4 + [True])
    np.testing.assert_allclose(absolute(lk)[:, :4], 1, rtol=1e-3)
    with pytest.raises(ValueError, match="interim is zero where"):
        from_density(stats.norm([0.5], 0.2), UNIT, interim=stats.uniform(0, 0.7))
    with pytest.raises(ValueError, match="other objects allow"):
        from_density(stats.uniform(0, [0.5, 1]), UNIT, interim=stats.uniform(0, [0.5, 1]))


@given(st.floats(0.01, 0.99), st.floats(-10, -2), st.booleans())
def test_narrow_peaks_are_found(mean, log_sigma, log):
    sigma = 10 ** (log_sigma if log else max(log_sigma, -6))
    f = log_normal if log else normal
    lk = from_density(f, UNIT, "likelihood", args=([mean, 0.4 + sigma], sigma), log=log)
    expected = absolute(Likelihoods.from_gaussian([mean, 0.4 + sigma], sigma, UNIT))
    assert_rows(lk, expected, rtol=1e-4, floor=1e-9)


def test_a_peak_that_cannot_be_found_is_an_error():
    with pytest.raises(ValueError, match=r"\[1\].*log=True"):
        from_density(stats.norm.pdf, UNIT, "likelihood", args=([0.5, 0.123456], [0.1, 1e-12]))


def test_a_second_mode_and_a_spike_on_a_base_are_kept(rng):
    def two_modes(z, second):
        return np.logaddexp(log_normal(z, 0.1, 1e-6), log_normal(z, second, 1e-6))

    def spike(z, second):
        return 1 + normal(z, second, 1 / 4000)

    second = rng.uniform(0.3, 0.9, 50)
    for f, log in ((two_modes, True), (spike, False)):
        lk = from_density(f, UNIT, "likelihood", args=(second,), log=log)
        np.testing.assert_allclose(absolute(lk) @ UNIT.volumes, 2, rtol=1e-4)


def test_steps_and_poles():
    basis = Basis(UNIT, order=1)
    for dist in (
        stats.beta([0.5], [0.5]),
        stats.uniform([0.333], 1e-9),
        stats.gamma([0.3], 0, 0.1),
    ):
        halves = absolute(from_density(dist, basis, "likelihood")).reshape(5, 2)
        np.testing.assert_allclose(halves.mean(axis=1) / 5, np.diff(dist.cdf(UNIT.edges[0])), 2e-3)
    with pytest.raises(ValueError, match="max_depth=3"):
        from_density(lambda z: z**-0.5, UNIT, "likelihood", max_depth=3)


@pytest.mark.parametrize("order", [0, 1])
def test_two_dimensions(order):
    basis = Basis(Bins.grid([0, 0.4, 1], [1, 1.5, 3], measure=["linear", "log"]), order=order)
    dist = stats.multivariate_normal([0.5, 1.6], [[0.02, 0.01], [0.01, 0.05]])
    expected = rows_2d(lambda z: dist.pdf(z)[None] / z[..., 1], basis)
    for form in (
        {"f": [dist]},
        {"f": dist.pdf},
        {"f": lambda z, a: a * dist.pdf(z), "args": ([1],)},
    ):
        assert_rows(from_density(bins=basis, interim=lambda z: z[:, 1], **form), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"f": logistic, "kind": None}, "Say what the input holds"),
        ({"f": logistic, "interim": "flat"}, "Say what the input holds"),
        ({"f": stats.norm.logpdf}, "log=True"),
        ({"f": lambda z: logistic(z[:, None])}, "shape"),
        ({"f": logistic, "args": ([1, 2], [1, 2, 3])}, "lengths"),
        ({"f": logistic, "args": ([0.5, np.nan], 0.1)}, r"No bin.*\[1\]"),
        ({"f": stats.norm([0.5, -99], 0.1)}, r"No bin.*\[1\]"),
        ({"f": [stats.norm(0.5), stats.norm(-99, 10)]}, r"No bin.*\[1\]"),
        ({"f": logistic, "kind": None, "interim": stats.norm([0, 1])}, "2 priors for 3 objects"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        from_density(**{"bins": UNIT, "kind": "likelihood", **arguments})


def test_hipparcos_rows_match_brute_force(data):
    stars = pd.read_csv(data / "cmd_hipparcos" / "hipparcos.csv")
    bins = Bins.grid(np.linspace(-0.3, 3, 21), np.linspace(-2, 14, 21))

    def log_likelihood(z, v, parallax, error):
        return log_normal(parallax, 10 ** ((z[..., 1] - v + 10) / 5), error)

    lk = from_density(
        log_likelihood,
        bins,
        "likelihood",
        args=(stars["Vmag"], stars["Plx"], stars["e_Plx"]),
        log=True,
        exact={0: stars["B_V"]},
        missing="unmeasured",
    )
    assert lk.N == 2719
    chosen = [*range(0, 2719, 300), stars["e_Plx"].argmax(), stars["e_Plx"].argmin()]
    chosen += list(np.flatnonzero(stars["B_V"].isna())[:3])
    v, parallax, error, colour = stars.loc[chosen, ["Vmag", "Plx", "e_Plx", "B_V"]].to_numpy().T
    in_magnitude = rows_1d(
        lambda m: normal(parallax, 10 ** ((m - v + 10) / 5), error),
        Basis(Bins(bins.edges[1])),
    )
    in_colour = [
        np.ones(20) if np.isnan(c) else np.histogram([c], bins.edges[0], density=True)[0]
        for c in colour
    ]
    assert_rows(lk[chosen], np.array(list(map(np.kron, in_colour, in_magnitude))))


QUANTILES, LEVELS = np.array([0.0, 0.2, 0.33, 0.38, 1.2]), np.array([0, 0.1, 0.5, 0.7, 1])


@pytest.mark.parametrize("name", BASES)
@pytest.mark.parametrize("interim", [None, "flat", stats.expon()])
def test_quantiles_match_brute_force(name, interim):
    basis, heights = BASES[name], np.diff(LEVELS) / np.diff(QUANTILES)
    prior = {None: np.ones_like, "flat": basis.bins.jacobian}.get(interim, lambda z: np.exp(-z))

    def likelihood(z):
        return heights[np.searchsorted(QUANTILES, z) - 1] / prior(z)

    lk = from_quantiles([QUANTILES], LEVELS, basis, None if interim else "likelihood", interim)
    assert_rows(lk, rows_1d(likelihood, basis, QUANTILES[1:]), rtol=1e-4)
    weighted = rows_1d(lambda z: z * likelihood(z), basis, QUANTILES[1:])
    assert_rows(lk.source.subset(np.array([0])).convert(basis, lambda z: z), weighted, rtol=1e-4)


@pytest.mark.parametrize("levels", [np.linspace(0.01, 0.99, 99), np.linspace(0, 1, 101)])
def test_quantiles_of_a_normal_give_its_masses_also_in_the_tails(levels):
    lk = from_quantiles([stats.norm.ppf(levels, 0.5, 0.08)], levels, UNIT, interim="flat")
    assert_rows(lk, absolute(Likelihoods.from_gaussian([0.5], 0.08, UNIT)), rtol=3e-3)


@given(st.lists(st.sampled_from([0, 0.1, 0.2, 0.55, 1]), min_size=5, max_size=5))
def test_tied_and_crossing_quantiles_keep_all_the_mass(quantiles):
    for order in (0, 1):
        rows = absolute(from_quantiles([quantiles], LEVELS, Basis(UNIT, order), "likelihood"))
        assert rows.min() >= 0
        assert rows.mean() == pytest.approx(1)


@pytest.mark.parametrize("row", [[-99] * 5, [np.nan, 0, 0, 1, 1]])
@pytest.mark.parametrize("levels", [LEVELS, [0.1, 0.3, 0.5, 0.7, 0.9]])
def test_missing_quantiles_are_named(row, levels):
    with pytest.raises(ValueError, match=r"No bin.*\[1\]"):
        from_quantiles([QUANTILES, row], levels, LINES["unequal"], interim="flat")


def test_only_the_tails_of_quantiles_may_reach_past_their_prior():
    levels, prior = [0.1, 0.5, 0.9], stats.uniform(0, 0.6)
    lk = from_quantiles([[0.3, 0.4, 0.5]], levels, UNIT, interim=prior)
    np.testing.assert_array_equal(lk.values[0] > 0, [True, True, True, False, False])
    with pytest.raises(ValueError, match="interim is zero where"):
        from_quantiles([[0.3, 0.4, 0.7]], levels, UNIT, interim=prior)
