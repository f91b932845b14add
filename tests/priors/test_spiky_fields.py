"""A logistic-normal prior with a large scale, which is sampled in log counts."""

import numpy as np
import pytest
from agreement import limit
from numpy.testing import assert_allclose
from scipy import special, stats

from binference import Likelihoods, LogisticNormal, LogNormal, PopulationModel
from binference.convergence import mcse
from binference.priors import centring
from binference.samplers import HMC
from binference.samplers.target import Target


def test_the_chart_has_the_density_of_the_prior_and_its_gradient(rng):
    efficiency, scale = np.linspace(1, 0.3, 8), LogNormal(np.log(2.5), 0.2)
    rows = np.eye(8)[[0, 0, 1, 5]] + 0.05
    data = Likelihoods(rows, selection=efficiency, selection_mode="on_measurement")
    model = PopulationModel(data, LogisticNormal(scale=scale))
    target = Target(model, None, rng)
    centre = target.surrogate.centre
    frame = model.blocks[0].frame(centre, slice(8), target.surrogate)
    y, chart = frame.start + rng.normal(0, 0.3, 9), frame.chart

    ratios = np.diff(y[:8] - np.log(efficiency))
    steps = np.diff(np.eye(8), axis=0)
    field = stats.multivariate_normal(cov=np.exp(2 * y[8]) * steps @ steps.T).logpdf(ratios)
    total = stats.loggamma(centre.rates.sum()).logpdf(special.logsumexp(y[:8]))
    expected = field + total + stats.norm(scale.mu, scale.sigma).logpdf(y[8])
    assert_allclose(chart.log_density_unconstrained(y) + frame.log_constant, expected)
    assert_allclose(chart.hyperparameters(y)["scale"], np.exp(y[8]))
    ahead, behind = (chart.log_density_unconstrained(y + h * np.eye(9)) for h in (1e-6, -1e-6))
    assert_allclose(chart.transform(y)[1](np.zeros(8)), (ahead - behind) / 2e-6, atol=1e-6)


@pytest.mark.slow
def test_the_posterior_and_the_evidence_agree_with_importance_sampling(rng, monkeypatch):
    rows, efficiency = np.eye(8)[[0, 0, 1, 5]] + 0.05, np.linspace(1, 0.3, 8)
    data = Likelihoods(rows, selection=efficiency, selection_mode="on_measurement")
    used, frame = [], centring.counts_frame
    monkeypatch.setattr(centring, "counts_frame", lambda *a: (used.append(1), frame(*a))[1])
    prior = LogisticNormal(scale=LogNormal(np.log(2.5), 0.2))
    result = HMC(PopulationModel(data, prior), 16, rng=rng).run(150)
    assert used

    def reference(scale, n=400_000):
        rho = np.exp(rng.standard_normal((n, 8)) * rng.lognormal(np.log(scale), 0.2, (n, 1)))
        rho /= rho.sum(axis=1, keepdims=True)
        weights = (rho @ rows.T).prod(axis=1) / (rho @ efficiency) ** 4
        shares = weights / weights.sum()
        mean = shares @ rho
        error = np.sqrt(shares**2 @ (rho - mean) ** 2)
        z = np.abs(result.mean - mean) / np.hypot(error, mcse(result.chains))
        evidence, noise = result.log_evidence(), weights.std() / weights.mean() / np.sqrt(n)
        return z.max(), abs(evidence.value - np.log(weights.mean())) / np.hypot(
            evidence.error, noise
        )

    assert max(reference(2.5)) < limit(9) < min(reference(1.0))
