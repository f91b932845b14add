"""Upper limits, against closed forms and quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from binference import (
    Background,
    Basis,
    Bins,
    Dirichlet,
    GammaRates,
    Likelihoods,
    LogisticRandomWalk,
    PolyaTree,
    PopulationModel,
    PopulationResult,
    Selection,
    infer,
    load,
)
from binference.results import scarce

# Rates are tabulated to 1%, and the draws that are used leave under 1% more in these cases.
RTOL = 0.03
N_DRAWS = 20_000
COUNTS = np.array([400, 3, 1, 0, 0])


def exact_fit(prior, draws, **options):
    rows = Likelihoods(np.eye(5), weights=COUNTS, **options)
    return PopulationResult.from_samples(PopulationModel(rows, prior), draws, rng=0)


def weighted_quantile(values, weights, level):
    return np.quantile(values.ravel(), level, weights=weights.ravel(), method="inverted_cdf")


@pytest.mark.parametrize("alpha", [0.001, 0.1, 0.6, 1])
@pytest.mark.parametrize("level", [0.68, 0.95])
def test_exact_counts_give_the_beta_limit(alpha, level, rng):
    result = exact_fit(Dirichlet(alpha), rng.dirichlet(COUNTS + alpha, N_DRAWS))
    exact = stats.beta(COUNTS + 1, COUNTS.sum() - COUNTS + 4 * alpha).ppf(level)
    assert_allclose(result.upper_limit(level), exact, rtol=RTOL)
    assert_allclose(result.upper_limit(level, "selected"), exact, rtol=RTOL)
    assert (result.quantile(level)[-1] < (1 - RTOL) * exact[-1]) == (alpha < 1)


def test_limits_on_rates_follow_the_selection_and_the_prior(rng):
    seen, rate = np.array([0.9, 0.5, 0.2, 0.01, 1]), 0.05
    draws = rng.gamma(COUNTS + 0.02, 1 / (seen + rate), (N_DRAWS, 5))
    result = exact_fit(GammaRates(0.02, rate), draws, selection=Selection(seen, "on_truth"))
    exact = stats.gamma(COUNTS + 1, scale=1 / (seen + rate)).ppf(0.95)
    assert_allclose(result.upper_limit(which="rates"), exact, rtol=RTOL)


@pytest.mark.parametrize("seen", [0.3, 1e-3])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_fraction_under_selection_and_overlap_matches_quadrature(seen, sparse):
    values, weights = np.array([[1, 0.01], [1, 0.5], [0.02, 1]]), np.array([60, 8, 1])
    rows = Likelihoods(values, weights=weights, selection=Selection([1, seen], "on_truth"))
    rows = rows.to_sparse() if sparse else rows
    result = infer(rows, Dirichlet([2, 0.05]), rng=0, target_ess=1000)
    rho = (np.arange(20_000) + 0.5) / 20_000
    detected = np.array([1 - rho, seen * rho])
    density = np.exp(weights @ np.log(values @ detected / detected.sum(axis=0))) * (1 - rho)
    assert_allclose(result.upper_limit()[1], weighted_quantile(rho, density, 0.95), rtol=RTOL)


@pytest.mark.parametrize("n", [0, 6])
def test_a_known_background_gives_the_limit_of_a_counting_experiment(n):
    background = Background([0, 1], count=4)
    rows = Likelihoods(np.eye(2), weights=[50, n], background=background)
    limit = infer(rows, GammaRates(0.02, 0), rng=0).upper_limit(0.9, "rates")[1]
    # Helene (1983): the Poisson tail with the signal, over that without it.
    assert_allclose(stats.poisson.cdf(n, limit + 4) / stats.poisson.cdf(n, 4), 0.1, rtol=2 * RTOL)


@pytest.mark.slow
def test_a_bin_that_trades_off_is_fitted_again(tmp_path):
    twins = Likelihoods([[1, 0, 0], [0, 1, 1]], weights=[2000, 2000])
    result = infer(twins, Dirichlet([1, 5, 0.05]), rng=0)
    exact = 0.5 * stats.beta(1, 5).ppf(0.95)
    table = result.summary(0.9)
    assert np.isnan(table["upper"][2])
    assert "upper_limit()" in str(table)
    assert np.isnan(result.rebin(["a", "a", "b"]).summary()["upper"][1])
    # The 95% quantile of Beta(1, 5) from 400 draws has a relative error of 5%.
    assert_allclose(result.upper_limit()[2], exact, rtol=0.2)
    assert result.quantile(0.95)[2] < 0.5 * exact
    result.save(tmp_path / "fit.npz")
    assert_allclose(load(tmp_path / "fit.npz").summary(0.9)["upper"][2], result.upper_limit()[2])


@pytest.mark.slow
def test_many_bins_that_trade_off_share_one_longer_fit(monkeypatch):
    twins = Likelihoods(np.eye(8).repeat(2, axis=1), weights=np.full(8, 14))
    result = infer(twins, Dirichlet([5, 0.05] * 8), rng=0, n_samples=4, check=False)
    assert np.isnan(result.summary(0.9)["upper"][1::2]).sum() > 5
    fits = []
    fit_again = scarce.fit_again
    monkeypatch.setattr(scarce, "fit_again", lambda *a, **k: fits.append(k) or fit_again(*a, **k))
    # The pair's total and its split are independent Beta variables.
    exact = np.quantile(
        np.random.default_rng(0).beta([20, 1], [133.35, 5], (10**6, 2)).prod(1), 0.95
    )
    assert_allclose(result.upper_limit()[1::2], exact, rtol=0.2)
    assert 0 < len(fits) < 4


@pytest.mark.slow
@pytest.mark.parametrize("weight", [0.01, 50.5])
def test_the_limit_of_a_weighted_sample_is_three_of_its_objects(weight):
    table = np.eye(30)[np.arange(200) % 2]
    rows = Likelihoods(table, weights=np.full(200, weight), fractional_weights=True)
    result = infer(rows, Dirichlet(0.01), rng=0)
    assert_allclose(result.upper_limit()[2:], stats.beta(1, 200.29).ppf(0.95), rtol=RTOL)
    assert_allclose(result.upper_limit(which="rates")[2:], -np.log(0.05) * weight, rtol=RTOL)
    assert result.summary()["status"][:3].tolist() == ["", "", "limit"]


def test_a_trade_off_is_seen_on_a_finer_basis_too(rng):
    basis = Basis(Bins([0, 1, 2]), resolution=2)
    model = PopulationModel(
        Likelihoods.from_gaussian(np.ones(2000), 50, basis), Dirichlet([5, 0.05])
    )
    log_rates = np.log(rng.dirichlet(model.bound_prior.alpha, (1, 500)) + 1e-300)
    table = PopulationResult(model, log_rates, method="external", rng=0).summary(0.9)
    # The data say nothing, so the limit is that of Beta(1, 5), or else it must be left out.
    assert table["status"][1] == "limit"
    assert not table["upper"][1] < 0.8 * stats.beta(1, 5).ppf(0.95)


def test_a_prior_without_concentrations_is_never_fitted_again(rng):
    rows = Likelihoods([[1, 0, 0], [0, 1, 1]], Bins([0, 1, 2, 3]), weights=[2000, 2000])
    twins = PopulationModel(rows, PolyaTree())
    share = rng.beta(0.3, 1, 200) / 2
    draws = np.column_stack([0.5 + 0 * share, 0.5 - share, share])
    result = PopulationResult.from_samples(twins, draws, rng=0)
    assert result.upper_limit()[2] >= result.quantile(0.95)[2]


@pytest.mark.parametrize(
    ("prior", "order"), [(LogisticRandomWalk(), 0), (PolyaTree(), 0), (None, 0), (None, 1)]
)
@pytest.mark.slow
def test_no_prior_takes_an_empty_bin_below_three_objects(prior, order):
    bins = Basis(Bins.linear(0, 8, 8), order)
    rows = Likelihoods.from_gaussian(np.linspace(0.5, 2.5, 60), 0.2, bins)
    result = infer(rows, prior, rng=0, n_samples=40, check=False)
    limits = result.upper_limit(which="rates")
    # A prior on fractions shares the 60 objects with at most one pseudo-object for each bin.
    assert (limits[-3:] > 60 * stats.beta(1, 67).ppf(0.95)).all()
    assert (limits >= result.quantile(0.95, "rates") * (1 - RTOL)).all()


@pytest.mark.slow
def test_limits_beside_noisy_neighbours_agree_with_a_new_fit(rng):
    x = rng.gamma(6, 0.13, 600).clip(0, 1.6) + 0.1 * rng.normal(size=600)
    rows = Likelihoods.from_gaussian(x, 0.1, Bins.linear(0, 3, 15))
    result = infer(rows, rng=0, corrections=False)
    alpha = result.model.bound_prior.alpha
    for k in np.flatnonzero(alpha < 0.5)[:2]:
        other = infer(
            rows,
            Dirichlet(np.where(np.arange(15) == k, 1, alpha)),
            rng=1,
            target_ess=3000,
            corrections=False,
        )
        # The 95% quantile of n exponential draws has a relative error of 1.45 / sqrt(n).
        exact, error = other.quantile(0.95)[k], 1.45 / np.sqrt(3000)
        assert_allclose(result.upper_limit()[k], exact, rtol=4 * error + RTOL)
        assert result.quantile(0.95)[k] < (1 - 4 * error - RTOL) * exact


def test_without_objects_the_limit_is_that_of_the_prior(rng):
    with pytest.warns(UserWarning, match="no objects"):
        model = PopulationModel(Likelihoods(np.zeros((0, 30))), Dirichlet(0.2))
    result = PopulationResult.from_samples(model, rng.dirichlet([0.2] * 30, 500), rng=0)
    assert_allclose(result.upper_limit().mean(), stats.beta(1, 5.8).ppf(0.95), rtol=RTOL)


def test_a_unit_has_one_pseudo_object_however_many_bins_it_holds(rng):
    result = exact_fit(Dirichlet(0.01), rng.dirichlet(COUNTS + 0.01, N_DRAWS))
    limits = result.rebin(["many", "few", "few", "none", "none"]).upper_limit()
    assert_allclose(limits[1:], stats.beta([5, 1], [400, 404]).ppf(0.95), rtol=RTOL)


def test_one_bin_and_unseen_bins():
    assert infer(Likelihoods([[1.0]]), Dirichlet(0.1), rng=0).upper_limit().tolist() == [1]
    rows = Likelihoods([[1, 0, 0]], weights=[9], selection=Selection([1, 0, 1], "on_truth"))
    assert np.isnan(infer(rows, rng=0).upper_limit()).tolist() == [False, True, False]


@pytest.mark.parametrize("on_rates", [False, True])
def test_hundreds_of_scarce_bins_each_get_their_own_limit(on_rates, rng):
    counts = np.r_[5000, np.arange(299) % 3 == 0]
    alpha, rate = rng.uniform(0.001, 0.02, 300), rng.uniform(0, 3, 300) * on_rates
    rows = Likelihoods(np.eye(300)[counts > 0], weights=counts[counts > 0])
    draws = rng.gamma(counts + alpha, 1 / (1 + rate), (64, 300))
    if on_rates:
        model, exact = PopulationModel(rows, GammaRates(alpha, rate)), stats.gamma(counts + 1)
        found = PopulationResult.from_samples(model, draws).upper_limit(which="rates") * (1 + rate)
    else:
        model = PopulationModel(rows, Dirichlet(alpha))
        exact = stats.beta(counts + 1, (counts + alpha).sum() - counts - alpha)
        fractions = draws / draws.sum(axis=1, keepdims=True)
        found = PopulationResult.from_samples(model, fractions, rng=rng).upper_limit()
    assert_allclose(found[1:], exact.ppf(0.95)[1:], rtol=RTOL)
