import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma, logsumexp, polygamma

from binference.conjugate import log_dirichlet_draws, log_gamma_draws

FALSE_ALARM = 1e-4


@pytest.mark.parametrize("shape", [1e-3, 0.3, 1.0, 5.0])
def test_log_gammas_follow_their_law_and_no_other(shape, rng):
    draws = log_gamma_draws(shape, 20_000, rng)
    assert stats.kstest(draws, stats.loggamma(shape).cdf).pvalue > FALSE_ALARM
    assert stats.kstest(draws, stats.loggamma(1.2 * shape).cdf).pvalue < FALSE_ALARM


def test_log_fractions_have_the_exact_means(rng):
    alpha = np.array([1e-3, 0.2, 3.0])
    error = np.sqrt((polygamma(1, alpha) - polygamma(1, alpha.sum())) / 20_000)

    def worst_z(drawn_from):
        means = log_dirichlet_draws(drawn_from, 20_000, rng).mean(axis=0)
        return np.max(np.abs(means - digamma(alpha) + digamma(alpha.sum())) / error)

    assert worst_z(alpha) < stats.norm.isf(FALSE_ALARM / 6) < worst_z(1.1 * alpha)


def test_tiny_concentrations_never_underflow(rng):
    draws = log_dirichlet_draws(np.full((2, 50), 1e-300), (100, 2), rng)
    assert draws.shape == (100, 2, 50)
    assert np.isfinite(draws).all()
    assert np.allclose(logsumexp(draws, axis=-1), 0)


def test_the_default_size_is_that_of_the_parameters():
    assert log_dirichlet_draws(np.ones((2, 3)), rng=0).shape == (2, 3)
    assert log_gamma_draws(np.ones(3), rng=0).shape == (3,)
    assert log_gamma_draws(2, rng=0) == log_gamma_draws(2, rng=0)
