import numpy as np
import pandas as pd
import pytest
from agreement import Marginals, limit, mean_z, worst_z, z_limit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

import binference as bi
from binference import Bins, Dirichlet, Likelihoods, MixturePrior, PopulationModel, infer
from binference.conjugate import BetaMixture
from binference.rows import surrogate
from binference.validation import exact_posterior

ROWS = Likelihoods([[1, 0.3, 0.1], [0.4, 1, 0.5], [0.1, 0.4, 1]], weights=[40, 25, 15])
PARTS, WEIGHTS = [Dirichlet([20, 14, 6]), Dirichlet(1)], np.array([0.3, 0.7])


@pytest.fixture(scope="module")
def pooled():
    return infer(ROWS, MixturePrior(PARTS, WEIGHTS), rng=0)


def test_the_pool_matches_quadrature(pooled):
    exact = [exact_posterior(ROWS, part) for part in PARTS]
    joint = np.log(WEIGHTS) + [part.log_evidence for part in exact]
    weights, errors = softmax(joint), pooled.mixture_weight_errors
    assert 0.2 < weights[0] < 0.8
    assert np.all(np.abs(pooled.mixture_weights - weights) < limit(8) * errors)
    assert errors.max() < 0.005
    found = pooled.log_evidence()
    assert abs(found.value - logsumexp(joint)) < limit(8) * found.error
    means = np.array([part.mean for part in exact])
    squares = means**2 + np.array([part.std for part in exact]) ** 2
    assert mean_z(pooled.chains, weights @ means).max() < limit(8)
    assert mean_z(pooled.chains**2, weights @ squares).max() < limit(8)
    assert mean_z(pooled.chains, weights[::-1] @ means).max() > limit(8)


def test_it_is_an_ordinary_result(pooled, tmp_path):
    assert isinstance(pooled, bi.PopulationResult)
    assert pooled.check() == []
    within = [fit.diagnostics["rhat"] for fit in pooled.component_results]
    assert_array_equal(pooled.diagnostics["rhat"], np.max(within, axis=0))
    assert_allclose(pooled.stats["component"].mean(), pooled.mixture_weights[1], atol=1e-3)
    assert "Probability" in str(pooled.summary())
    each = [fit.assignment_probabilities() for fit in pooled.component_results]
    assert_allclose(
        pooled.assignment_probabilities(), np.tensordot(pooled.mixture_weights, each, 1), atol=0.02
    )
    assert_array_equal(pooled.realized_counts(5, rng=0).sum(axis=1), 80)
    assert np.all(pooled.upper_limit() > pooled.mean)
    assert_allclose(pooled.best.rho.sum(), 1)
    assert np.isfinite(pooled.log_density_unconstrained).all()

    pooled.save(tmp_path / "fit.npz")
    loaded = bi.load(tmp_path / "fit.npz")
    assert str(loaded.summary()) == str(pooled.summary())
    assert loaded.log_evidence() == pooled.log_evidence()
    assert_array_equal(loaded.mixture_weight_errors, pooled.mixture_weight_errors)
    part = loaded.attach(ROWS).component_results[1]
    assert_allclose(part.assignment_probabilities(), each[1])


def test_the_limit_of_an_empty_bin_borrows_too(rng):
    data = Likelihoods(np.eye(2), weights=[0, 14])
    result = infer(data, MixturePrior([Dirichlet([5, 1000]), Dirichlet([2, 100])]), rng=rng)
    exact = BetaMixture([0.5, 0.5], [5, 2], [1000, 100]).update(0, 14)
    error = np.sqrt(0.95 * 0.05 / result.diagnostics["ess_tail"][0])
    assert abs(exact.cdf(result.upper_limit()[0]) - 0.95) < limit(1) * error
    assert result.info["auto_method"] == "gibbs"
    assert result._missing_information is None


def test_a_thin_component_does_not_hold_a_limit_down(rng):
    data = Likelihoods(np.eye(2), weights=[0, 1000])
    result = infer(data, MixturePrior([Dirichlet(0.01), Dirichlet(0.02)]), rng=rng)
    assert_allclose(result.upper_limit()[0], stats.beta.isf(0.05, 1, 1000), rtol=0.05)


@pytest.mark.parametrize(
    "prior",
    [
        MixturePrior([Dirichlet(2), Dirichlet([1, 9])], [1, 0]),
        MixturePrior([Dirichlet(2), Dirichlet([1e3, 1e6])]),
        MixturePrior([MixturePrior([Dirichlet(2)]), Dirichlet([1e3, 1e6])]),
    ],
    ids=["prior", "posterior", "nested"],
)
def test_weights_of_zero_and_one(prior, rng):
    result = infer(Likelihoods(np.eye(2), weights=[300, 10]), prior, rng=rng)
    assert result.mixture_weights.tolist() == [1, 0]
    assert result.mixture_weight_errors.tolist() == [0, 0]
    assert_array_equal(result.samples, result.component_results[0].samples)
    assert worst_z(result.chains, Marginals(stats.beta([302, 12], [12, 302]))) < z_limit(2, 3)


def test_without_objects_the_weights_are_the_priors():
    with pytest.warns(bi.InputWarning, match="no objects"):
        result = infer(Likelihoods(np.zeros((0, 3))), MixturePrior(PARTS, WEIGHTS), rng=0)
    assert_allclose(result.mixture_weights, WEIGHTS)


def test_what_cannot_be_pooled_is_refused():
    prior = MixturePrior(PARTS)
    with pytest.raises(ValueError, match="fractional"):
        infer(ROWS.with_weights([1.5, 2, 3], fractional_weights=True), prior)
    with pytest.raises(ValueError, match="adapted to the data"):
        infer(ROWS.with_weights([1, 1, 1]), MixturePrior([Dirichlet(1), Dirichlet.adaptive()]))
    with pytest.raises(ValueError, match="improper"):
        infer(ROWS, MixturePrior([bi.GammaRates(1, 1), bi.GammaRates(1, 0)]))
    with pytest.raises(ValueError, match="a mode for each component"):
        bi.samplers.HMC(PopulationModel(ROWS, prior), rng=0).run(5)
    with pytest.raises(ValueError, match="a mode for each component"):
        infer(ROWS, prior, method="map")


def test_the_spondylitis_trial_matches_rbest(data, rng):
    table = pd.read_csv(data / "borrowing_spondylitis" / "robust_map_prior.csv")
    weights = [0.587382, 0.315142, 0.097476]
    placebo = BetaMixture(table.weight, table.a, table.b).update(1, 5)
    assert_allclose([*placebo.weights, placebo.mean], [*weights, 0.242808], atol=1e-6)
    treatment = stats.beta(14.5, 11)
    assert_allclose(treatment.expect(placebo.cdf), 0.9913233, atol=1e-6)

    prior = MixturePrior(
        [Dirichlet([a, b]) for a, b in zip(table.a, table.b, strict=True)], table.weight
    )
    result = infer(Likelihoods(np.eye(2), weights=[1, 5]), prior, target_ess=2000, rng=rng)
    assert_allclose(result.mixture_weights, weights, atol=1e-6)
    assert_allclose(treatment.sf(result.samples[:, 0]).mean(), 0.9913233, atol=0.005)
    assert mean_z(result.chains[..., :1], 0.242808) < limit(1)


@pytest.mark.slow
def test_unlike_components_with_a_background(rng):
    parts = [bi.LogisticNormal(), Dirichlet([30, 10, 5])]
    data = ROWS.with_weights([5, 3, 2]).with_background(bi.Background(0.4, count=2))
    result = infer(data, MixturePrior(parts), rng=rng)
    totals, n = rng.gamma(8, size=(100_000, 1)), 100_000
    values = []
    for part in parts:
        rates = totals * part.bind(data.bins).sample(n, rng)
        values.append((rates @ ROWS.toarray().T + 0.8) ** data.weights)
    values = np.prod(values, axis=-1) * totals[:, 0] ** -7.5
    errors = np.hypot(
        result.mixture_weight_errors, stats.sem(values, axis=1) / values.mean(1).sum()
    )
    weights = values.mean(axis=1) / values.mean(axis=1).sum()
    assert np.all(np.abs(result.mixture_weights - weights) < limit(3) * errors)
    assert result.monitored[-1] == "total"
    assert not result.hyperparameters


BINS = Bins.linear(0, 3, 60)


def shares(shift=0.0):
    x = BINS.centers - shift
    density = 0.6 * stats.norm.pdf(x, 1, 0.35) + 0.4 * stats.norm.pdf(x, 1.9, 0.4) + 0.02
    return density / density.sum()


@pytest.mark.slow
def test_borrowing_on_noisy_rows(rng, monkeypatch):
    true = BINS.centers[rng.choice(60, 5000, p=shares())] + rng.uniform(-0.025, 0.025, 5000)
    data = Likelihoods.from_gaussian(true + rng.normal(0, 0.12, 5000), 0.12, BINS)
    choices = []
    monkeypatch.setattr(
        surrogate, "_choose", lambda *a, f=surrogate._choose: choices.append(a[3]) or f(*a)
    )

    def fit(prior):
        return infer(data, prior, bounds="bins", rng=rng)

    faithful = fit(MixturePrior.robust(rng.multinomial(3000, shares()), [1]))
    assert choices.count(min(choices)) == 1  # the components share the rows of one surrogate
    widths = [
        np.diff(each.interval(0.95), axis=0).mean()
        for each in (faithful, faithful.component_results[-1])
    ]
    assert widths[0] < 0.4 * widths[1]

    shifted = fit(MixturePrior.robust(3000 * shares(0.25)))
    low, high = shifted.interval(0.95)
    assert np.sum((shares() < low) | (shares() > high)) <= stats.binom.isf(1e-4, 60, 0.05)
    means = [each.samples @ BINS.centers for each in (shifted, shifted.component_results[0])]
    robust, trusting = (abs(mean.mean() - shares() @ BINS.centers) / mean.std() for mean in means)
    assert robust < limit(1) < trusting

    # Prior odds that offset the evidence leave the weights as sensitive to a start as they can be.
    vague, tight = faithful.component_results[::-1]
    values, errors = np.array([vague.log_evidence(0.1), tight.log_evidence(0.1)]).T
    again = fit(MixturePrior([vague.prior, tight.prior], softmax(-values)))
    error = np.hypot(again.mixture_weight_errors[0], np.linalg.norm(errors) / 4)
    assert abs(again.mixture_weights[0] - 0.5) < limit(1) * error < 0.12
