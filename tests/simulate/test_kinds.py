import numpy as np
import pandas as pd
import pytest
from agreement import FALSE_ALARM
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from binference import Bins, Dirichlet, GammaRates, Likelihoods, Response, Selection
from binference import simulate as sim

LINE, RHO = Bins([0, 0.5, 1.5, 3]), np.array([0.2, 0.3, 0.5])
GRID = Bins.grid([0, 1, 2], [1, 2, 4], measure=[None, "log"], mask=[[True, True], [True, False]])
SHAPES = ["flat", "skewed", "narrow", "top hat", "bimodal", "spiky", "outlying", "falling"]
CUT = {"selection_mode": "on_measurement", "sigma": (0.2, 0.5), "skew": 5, "outliers": 0.1}


def score_p_value(data, rho):
    """Under the true population, the slope of the log-likelihood has mean zero."""
    tilt, seen = data.selection.on_pieces(data.bins) if data.selection else (1, np.ones(data.K))
    rows = data.toarray() * tilt
    scores = (rows / (rows @ rho)[:, None] - seen / (seen @ rho))[:, 1:]
    total = data.weights @ scores
    return stats.chi2.sf(total @ np.linalg.solve(scores.T * data.weights @ scores, total), 2)


@pytest.mark.parametrize(
    ("make", "bins", "options"),
    [
        (sim.mock_1d, LINE, {"selection": lambda x: x < 1.8, **CUT}),
        (sim.mock_2d, GRID, {"sigma": [[0.2, 0.4], [0.1, 0.6]]}),
        (sim.mock_categorical, 3, {"separation": 1.5, "outliers": 0.3}),
        (sim.mock_categorical, 3, {"selection": [1, 0.5, 0.2], "selection_mode": "on_truth"}),
        (sim.mock_unfolding, LINE, {"sigma": 0.4, "skew": -3, "efficiency": lambda z: 1 - z / 4}),
    ],
)
def test_the_rows_are_those_of_the_simulation(make, bins, options, rng):
    mock = make(2000, bins, population=RHO, rng=rng, **options)
    assert_allclose(mock.truth.rho, RHO)
    assert_array_equal(mock.bins.index(mock.truth.values), mock.truth.labels)
    assert score_p_value(mock.likelihoods, RHO) > FALSE_ALARM / 5
    assert score_p_value(mock.likelihoods, np.array([0.3, 0.3, 0.4])) < FALSE_ALARM


@pytest.mark.slow
def test_a_cut_in_the_plane_has_the_efficiency_of_its_errors():
    cut = {"selection": lambda x: x[:, 1] < 2, "selection_mode": "on_measurement"}
    mock = sim.mock_2d(5, GRID, sigma=[[0.1, 0.1], [0.3, 0.3]], rng=0, **cut)
    z = np.column_stack([np.ones(9), np.linspace(1, 4, 9)])
    found = mock.likelihoods.selection.factors["on_measurement"](z)
    assert_allclose(found, stats.norm.cdf(2, z[:, 1], 0.3), atol=0.006)


def test_skewed_errors_are_skew_normal_with_mean_zero(rng):
    mock, shape = sim.mock_1d(1000, LINE, sigma=0.2, skew=6, rng=rng), stats.skewnorm(6)
    errors = (mock.measurements - mock.truth.values) / 0.2
    standard = errors * shape.std() + shape.mean()
    assert stats.ks_2samp(standard, shape.rvs(20_000, random_state=rng)).pvalue > FALSE_ALARM
    assert stats.skewtest(errors).pvalue < FALSE_ALARM
    few, offsets = mock.likelihoods[:8], mock.measurements[:8, None] - LINE.edges[0]
    below = shape.cdf(offsets / 0.2 * shape.std() + shape.mean())
    absolute = few.toarray() * np.exp(few.log_scale)[:, None]
    assert_allclose(absolute, -np.diff(below) / LINE.volumes, rtol=2e-3, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "bins"),
    [(sim.mock_1d, LINE), (sim.mock_2d, GRID), (sim.mock_categorical, Bins.categories([*"abc"]))],
)
def test_samples_follow_the_posteriors(make, bins, rng):
    mock = make(20, bins, interim=[0.7, 0.2, 0.1], n_samples=2000, rng=rng)
    counts = (bins.index(mock.samples)[..., None] == np.arange(3)).sum(axis=1)
    assert stats.binom.cdf(counts, 2000, mock.posteriors).min() > FALSE_ALARM / 180


@given(st.sampled_from(SHAPES), st.integers(1, 40), st.sampled_from(["log", "falling", "classes"]))
def test_a_named_shape_depends_only_on_the_place_in_the_bins(shape, size, kind):
    plain = sim.population(shape, Bins.linear(0, 1, size))
    if kind == "log":
        assert_allclose(sim.population(shape, Bins.log(1, 100, size)), plain, atol=2e-3)
    elif kind == "falling":
        assert_allclose(sim.population(shape, Bins.linear(5, 2, size)), plain[::-1], atol=2e-3)
    else:
        assert sim.population(shape, Bins.categories(size + 2)).sum() == pytest.approx(1)


def test_a_tallied_response_scatters_about_the_exact_one(rng):
    exact = sim.mock_unfolding(1, LINE, sigma=0.4, efficiency=[0.9, 0.6, 0.3]).response.matrix
    mock = sim.mock_unfolding(
        1, LINE, sigma=0.4, efficiency=[0.9, 0.6, 0.3], n_simulated=6000, rng=rng
    )
    tallies = np.rint(mock.response.matrix * mock.response.trials)
    assert stats.binom.cdf(tallies, 2000, exact).min() > FALSE_ALARM / 36
    assert stats.binom.sf(tallies - 1, 2000, exact).min() > FALSE_ALARM / 36


def test_the_true_response_is_drawn_from_the_tallies(rng):
    response = Response.from_labels([0, 0, 0, 0, 1], [0, 0, 0, 1, 1])
    mocks = [
        sim.mock_unfolding(3000, population=[1, 0], response=response, rng=rng) for _ in range(60)
    ]
    shares = [mock.measurements[0] / 3000 for mock in mocks]
    assert stats.kstest(shares, stats.beta(3.5, 1.5).cdf).pvalue > FALSE_ALARM


@pytest.mark.slow
def test_a_prior_on_rates_draws_the_number_detected(rng):
    thinned = {"selection": [0.2, 0.2], "selection_mode": "on_truth"}
    simulate = sim.prior_predictive(GammaRates(2, 0.2), Bins.categories(2), **thinned)
    mocks = [simulate(rng) for _ in range(100)]
    expected = 0.2 * sum(mock.truth.total for mock in mocks)
    assert abs(sum(mock.likelihoods.W for mock in mocks) - expected) < 3.3 * np.sqrt(expected)


def test_the_true_selection_is_drawn_from_the_injections(rng):
    bins = Bins.categories(2)
    selection = Selection.from_injections([0, 0, 1, 1], [1, 1, 1, 1], bins, "on_truth")
    simulate = sim.prior_predictive(Dirichlet(1e6), bins, 1000, selection=selection)
    mocks = [simulate(rng) for _ in range(40)]
    assert mocks[0].likelihoods.selection.tallied
    first, second = rng.beta(2.5, 0.5, (2, 5000))
    expected = rng.binomial(1000, first / (first + second))
    assert stats.ks_2samp([m.truth.counts[0] for m in mocks], expected).pvalue > FALSE_ALARM


def test_resampling_matches_labels_by_name_and_follows_weights_and_selection(rng):
    table = pd.DataFrame([[3, 1], [2, 1], [1, 4]], index=[*"xyz"], columns=["a", "b"])
    data = Likelihoods(table, weights=[1, 3, 9], selection=[1, 0.5], selection_mode="on_truth")
    true = pd.Series({"z": "b", "x": "a", "y": "a"})
    mock = sim.resampled(data, true, {"b": 0.8, "a": 0.2}, 6000)(rng)
    assert_allclose(mock.truth.rho, [0.2, 0.8])
    assert stats.chisquare(mock.likelihoods.weights, [500, 1500, 4000]).pvalue > FALSE_ALARM
    several = sim.resampled(data, true, [{"a": 1, "b": 0}, {"a": 0, "b": 1}], 5)
    assert {several(seed).truth.counts[0] for seed in range(12)} == {0, 5}
    assert 0 < sim.resampled(data, true, Dirichlet(1), 5)(rng).truth.rho[0] < 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sim.mock_1d(5, population="tophat"), "population must be one of"),
        (lambda: sim.mock_1d(5, outliers=5), "outliers must be a share"),
        (lambda: sim.mock_1d(5, skew=np.nan), "skew must"),
        (lambda: sim.population("flat", 3), "bins must be Bins"),
        (lambda: sim.mock_unfolding(5, efficiency=lambda z: 0 * z), "sees none"),
        (lambda: sim.prior_predictive(LINE, Dirichlet(1)), "a prior and then bins"),
        (lambda: sim.resampled(np.eye(2), [0, 1], [1, 1], 5), "must be Likelihoods"),
        (lambda: sim.mock_2d(5, LINE), "two axes"),
        (lambda: sim.mock_categorical(5, LINE), "must be categories"),
        (lambda: sim.mock_categorical(5, 2, population=[2, -1]), "one distribution"),
        (lambda: sim.mock_categorical(5, 2, separation=[1, 2]), "separation must"),
        (lambda: sim.prior_predictive(Dirichlet.adaptive(), LINE), r"Dirichlet\(1\)"),
        (lambda: sim.prior_predictive(GammaRates(1, 1), LINE, 10), "Leave n out"),
        (lambda: sim.prior_predictive(GammaRates(9, 1e-9), LINE)(0), "how many to expect"),
        (lambda: sim.resampled(Likelihoods(np.eye(2)), [0, 0], [1, 1], 5), "no labelled object"),
        (lambda: sim.resampled(Likelihoods(np.eye(2)), [0, 7], [1, 0], 5), "in no bin"),
        (lambda: sim.resampled(Likelihoods(np.eye(2)), [0], [1, 0], 5), "1 entries for 2"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
