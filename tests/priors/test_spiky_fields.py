"""A logistic-normal prior with a large scale, which is sampled in log counts."""

import numpy as np
import pytest
from agreement import limit

from binference import Likelihoods, LogisticNormal, LogNormal, PopulationModel
from binference.convergence import mcse
from binference.priors import centring
from binference.samplers import HMC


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
