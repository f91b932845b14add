"""Outputs in unusual models, where a weight or a volume that is mostly one has a known effect."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from binference import (
    Bins,
    Dirichlet,
    GammaRates,
    Likelihoods,
    PopulationModel,
    PopulationResult,
    Response,
    interop,
)


def quantiles(law, n):
    return law.ppf((np.arange(n) + 0.5) / n)


def test_an_object_that_is_left_out_still_counts_towards_the_total():
    """Of counts (2, 1), the last has the density 1 / E[total / its rate] in the full posterior."""
    rest = PopulationModel(Likelihoods([[1, 0]], weights=[2]), GammaRates(1, [0.25, 4]))
    first, second = stats.gamma(3, scale=1 / 1.25), stats.gamma(1, scale=1 / 5)
    draws = np.stack(np.meshgrid(quantiles(first, 60), quantiles(second, 60)), -1).reshape(-1, 2)
    fit = PopulationResult.from_samples(rest, draws)
    log_density = fit._left_out(Likelihoods([[0, 1]]), rest.layout.groups)[1]
    exact = 1 / (1 + first.mean() * stats.invgamma(2, scale=5).mean())
    assert np.exp(log_density) == pytest.approx(exact, rel=0.01)


def test_empty_measured_bins_share_a_prediction_as_their_dirichlet_does(rng):
    response = Response.from_labels([0] * 34, np.repeat(np.arange(4), [20, 10, 3, 1]))
    model = PopulationModel(Likelihoods.from_binned(response, [30, 5, 0, 0]))
    result = interop.from_unconstrained(model, rng.normal(size=(1, 8, model.ndim)))
    found = np.exp(result.log_predictive(Likelihoods.from_binned(response, [1, 1, 1, 1])))
    assert found[2] / found[3] == pytest.approx((3 + 0.25) / (1 + 0.25))


def test_a_limit_on_the_density_is_per_unit_of_the_true_value():
    data = Likelihoods([[1, 0]], Bins.log(1, 100, 2), weights=[9])
    second = quantiles(stats.beta(1, 10), 2000)
    draws = np.column_stack([1 - second, second])
    result = PopulationResult.from_samples(PopulationModel(data, Dirichlet(1)), draws)
    exact = stats.beta([10, 1], [1, 10]).ppf(0.95) / [9, 90]
    assert_allclose(result.upper_limit(0.95, "density"), exact, rtol=0.005)
