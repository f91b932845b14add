"""Fractional weights on more bins than a square matrix is formed for."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse, stats

from binference import GammaRates, Likelihoods, PopulationModel, PopulationResult
from binference.inference.corrections.sandwich import rescaled
from binference.rows.term import DENSE_LIMIT


def test_each_of_many_rates_gets_the_scatter_of_its_sum_of_weights(rng):
    size, each, n_draws = DENSE_LIMIT + 1, 30, 200
    weights = rng.uniform(0.5, 1.5, (size, each)) * np.linspace(1, 5, size)[:, None]
    rows = sparse.eye_array(size, format="csr")[np.arange(size).repeat(each)]
    data = Likelihoods(rows, weights=weights.ravel(), fractional_weights=True)
    model = PopulationModel(data, GammaRates(0.01, 1e-6))
    levels = (np.arange(n_draws)[:, None] + 0.5) / n_draws
    result = PopulationResult.from_samples(model, stats.gamma(weights.sum(1) + 0.01).ppf(levels))
    result.info["corrections"] = []
    spread = rescaled(result, model).rates.std(axis=0)
    # So few quantiles lack 0.7% of the variance.
    assert_allclose(spread, np.linalg.norm(weights, axis=1), rtol=0.01)
