"""Updates whose errors are too small to show in a whole fit, each against its own target."""

import numpy as np
import pytest
from agreement import FALSE_ALARM
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from binference.mixtures import MFM, Family, Normal, Poisson
from binference.mixtures.family import Groups
from binference.mixtures.moves import Library, Moves
from binference.mixtures.noisy import Noisy
from binference.mixtures.normal import pack, unpack
from binference.mixtures.state import Mixtures


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_rescaling_keeps_the_prior_of_a_component_that_noise_hides(ndim, rng):
    n, values, errors = 1500, np.zeros((1, ndim)), 1e12 * np.eye(ndim)[None]
    noisy = Noisy(Normal((-1, 1), shape=3, scale=0.4).for_data(values, None), values, errors)
    mean, hyper = np.zeros((n, ndim)), np.zeros((n, 0))
    groups = Groups(mean, np.arange(n), np.ones(n))
    law = stats.invwishart(6, 0.8 * np.eye(ndim))
    covariance = start = law.rvs(n, random_state=rng).reshape(n, ndim, ndim)
    for _ in range(10):
        covariance = unpack(noisy._rescaled(mean, covariance, hyper, groups, rng))[1]
    assert np.mean(covariance != start) > 0.5
    variance = stats.invgamma(3 - (ndim - 1) / 2, scale=0.4)
    assert stats.kstest(covariance[:, 0, 0], variance.cdf).pvalue > FALSE_ALARM
    mean, covariance = unpack(noisy._update(pack(mean, covariance), hyper, groups, rng))
    assert stats.kstest(covariance[:, -1, -1], variance.cdf).pvalue > FALSE_ALARM
    assert stats.kstest(mean[:, -1], stats.norm(0, 2).cdf).pvalue > FALSE_ALARM


def test_the_default_update_keeps_the_conditional(rng):
    n, family, exact = 4000, Poisson(shape=0.8, rate=0.5), stats.gamma(0.8, scale=1 / 1.5)
    groups = Groups(np.zeros((n, 1)), np.arange(n), np.ones(n))
    means = start = exact.rvs((n, 1), random_state=rng)
    with np.errstate(invalid="ignore"):
        for _ in range(3):
            means = Family.update(family, means, np.zeros((n, 0)), groups, rng)
    assert np.mean(means != start) > 0.5
    assert stats.kstest(means[:, 0], exact.cdf).pvalue > FALSE_ALARM


def test_the_shared_rate_of_counts_is_drawn_from_its_conditional(rng):
    n, means = 2000, np.array([0.5, 4.0])
    filled = Groups(np.tile(means, n)[:, None], np.arange(n).repeat(2), np.full(n, 2))
    family = Poisson(mean=6, shape=2, rate_shape=3)
    drawn = family.update_hyper(np.ones((n, 1)), filled, rng)[:, 0]
    rate = np.linspace(1e-6, 4, 4000)
    density = stats.gamma.pdf(rate, 3, scale=2 / (3 * 6))
    density *= stats.gamma.pdf(means[:, None], 2, scale=1 / rate).prod(axis=0)
    below = cumulative_trapezoid(density, rate, initial=0)
    assert stats.kstest(np.interp(drawn, rate, below / below[-1]), "uniform").pvalue > FALSE_ALARM


def test_a_walk_has_the_hastings_ratio_of_its_proposal(rng):
    """With one object, a mean steps by its root. A component is picked by its weight's root."""
    n, family = 20, Poisson(shape=2, rate=0.01)
    logs, means = np.log(rng.dirichlet([1, 1, 1], n)), rng.uniform(100, 300, (n, 3, 1))
    now = Mixtures(logs, means, np.zeros((n, 0)), np.full(n, 2.0))
    prior = MFM(weights="static", concentration=2.0, family=family)
    new, log_ratio = Moves(prior, 1, Library.of(now, 1, rng)).walk(now, rng)
    moved = new.parameters[..., 0] != now.parameters[..., 0]

    def log_flow(start, end):
        weights, means = np.exp(start.log_weights), start.parameters[..., 0]
        # The weights step in their log ratios, whose Jacobian is their product.
        target = stats.dirichlet.logpdf(weights.T, [2, 2, 2]) + start.log_weights.sum(axis=1)
        target += stats.gamma.logpdf(means, 2, scale=100).sum(axis=1)
        pick = np.sqrt(weights[moved]) / np.sqrt(weights).sum(axis=1)
        step = stats.norm.logpdf(end.parameters[moved, 0], means[moved], np.sqrt(means[moved]))
        return target + np.log(pick) + step

    assert_allclose(log_ratio, log_flow(new, now) - log_flow(now, new), atol=1e-10)


def test_a_shift_keeps_the_mean_and_has_the_jacobian_of_its_keeper(rng):
    """The odds and the child step symmetrically, and the keeper is (mean - w child) / (1 - w)."""
    n, family = 20, Poisson(shape=2, rate=0.01)
    logs, means = np.log(rng.dirichlet([9, 9], n)), rng.uniform(200, 220, (n, 2, 1))
    now = Mixtures(logs, means, np.zeros((n, 0)), np.full(n, 2.0))
    prior = MFM(weights="static", concentration=2.0, family=family)
    new, log_ratio = Moves(prior, 1000, Library.of(now, 1, rng)).shift(now, rng)

    def mean(state):
        return np.vecdot(np.exp(state.log_weights), state.parameters[..., 0])

    def log_flows(state):
        """Return a column for each choice of the keeper."""
        weights, means = np.exp(state.log_weights), state.parameters[..., 0]
        target = stats.dirichlet.logpdf(weights.T, [2, 2]) + state.log_weights.sum(axis=1)
        target += stats.gamma.logpdf(means, 2, scale=100).sum(axis=1)
        pick = np.sqrt(weights) / np.sqrt(weights).sum(axis=1, keepdims=True)
        return target[:, None] + np.log(pick / weights)

    assert_allclose(mean(new), mean(now))
    assert np.abs(log_flows(new) - log_flows(now) - log_ratio[:, None]).min(axis=1).max() < 1e-10
