"""Compare Markov chains with an exact answer, in Monte Carlo standard errors.

    assert worst_z(result.chains, exact) < z_limit(K)

`exact` comes from `exact_posterior`, `dirichlet` or `Marginals`.
"""

import numpy as np
from scipy import stats
from scipy.special import expit

from binference.convergence import mcse

FALSE_ALARM = 1e-4  # of one test; a suite of a hundred then fails by chance once in a hundred seeds
LEVELS = np.array([0.05, 0.5, 0.95])
CHECKS_PER_BIN = 2 + len(LEVELS)


def limit(n_checks):
    """The z that any of `n_checks` two-sided checks exceeds with probability `FALSE_ALARM`."""
    return stats.norm.isf(FALSE_ALARM / (2 * n_checks))


def z_limit(n_bins=3, n_fits=1):
    """The limit for `worst_z`, in a test that makes `n_fits` fits."""
    return limit(CHECKS_PER_BIN * n_bins * n_fits)


Z_LIMIT = z_limit(3)


class Marginals:
    """Exact marginals from a frozen SciPy distribution with one entry for each bin."""

    def __init__(self, distribution):
        self.mean, self.std, self.cdf = distribution.mean(), distribution.std(), distribution.cdf
        self.quantile = lambda q: distribution.ppf(np.asarray(q)[..., None])


def dirichlet(alpha):
    alpha = np.asarray(alpha, float)
    marginals = Marginals(stats.beta(alpha, alpha.sum() - alpha))

    def quantile(q):
        """Bisect the log-odds: SciPy 1.14's own inverse fails at extreme parameters."""
        odds = np.zeros((*np.shape(q), len(alpha)))
        for step in 350 * 0.5 ** np.arange(50):
            odds += np.where(marginals.cdf(expit(odds)) < np.asarray(q)[..., None], step, -step)
        return expit(odds)

    marginals.quantile = quantile
    return marginals


def mean_z(chains, expected, std=0.0):
    """The error of the mean of (chain, draw, ...) values whose exact s.d. is `std`, if known.

    Chains that miss a rare region also underrate their own error, so that of independent draws
    is a floor.
    """
    offset = np.asarray(chains, float) - expected
    floor = np.maximum(std / np.sqrt(offset.shape[0] * offset.shape[1]), 1e-100)
    return np.abs(offset.mean(axis=(0, 1))) / np.maximum(mcse(offset), floor)


def worst_z(chains, exact):
    """The largest error in a bin's mean, variance or 5%, 50% or 95% quantile."""
    scores = [
        mean_z(chains, exact.mean, exact.std),
        mean_z((chains - exact.mean) ** 2, exact.std**2),
    ]
    # A quantile is judged by the share of draws below it. Under a thin prior it may round to zero
    # or one, and a value that the draws can resolve stands in.
    for value in exact.quantile(LEVELS):
        value = np.where(exact.mean < 1, np.minimum(value, 1 - 1e-12), value).clip(1e-250)
        share = exact.cdf(value)
        scores.append(mean_z(chains <= value, share, np.sqrt(share * (1 - share))))
    return np.max(scores)
