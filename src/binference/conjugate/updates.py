"""Posteriors and predictive probabilities given counts."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from binference._types import Array
from binference.conjugate.arguments import as_counts, as_positives, as_trials, as_vectors


def dirichlet_posterior(alpha: ArrayLike, counts: ArrayLike) -> Array:
    """Return the concentrations of the posterior, ``alpha + counts``.

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Positive concentrations.
    counts : array_like of shape (..., K)
        Not negative; may be fractional.

    Returns
    -------
    ndarray of shape (..., K)

    Examples
    --------
    >>> dirichlet_posterior([0.5, 0.5, 0.5], [12, 3, 0])
    array([12.5,  3.5,  0.5])
    """
    alpha, counts = as_vectors(
        alpha=as_positives(alpha, "alpha"), counts=as_counts(counts, "counts")
    )
    return alpha + counts


def beta_posterior(
    a: ArrayLike, b: ArrayLike, successes: ArrayLike, failures: ArrayLike
) -> tuple[Array, Array]:
    """Return the parameters of the posterior, ``(a + successes, b + failures)``.

    Parameters
    ----------
    a, b : array_like
        Positive concentrations of success and of failure.
    successes, failures : array_like
        Not negative; may be fractional.

    Returns
    -------
    a, b : float or ndarray

    Examples
    --------
    >>> print(*beta_posterior(1, 1, 7, 2))
    8.0 3.0
    """
    a, b, successes, failures = as_trials(a, b, successes, failures)
    return a + successes, b + failures


def dirichlet_predictive(alpha: ArrayLike, counts: ArrayLike) -> Array:
    """Return the probability that the next draw falls in each category.

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Positive concentrations.
    counts : array_like of shape (..., K)
        Not negative; may be fractional.

    Returns
    -------
    ndarray of shape (..., K)

    Examples
    --------
    >>> dirichlet_predictive([1, 1], [2, 0])
    array([0.75, 0.25])
    """
    posterior = dirichlet_posterior(alpha, counts)
    return posterior / posterior.sum(axis=-1, keepdims=True)


def dirichlet_log_predictive(alpha: ArrayLike, counts: ArrayLike) -> Array:
    """Return the log of `dirichlet_predictive`, which stays finite where that underflows.

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Positive concentrations.
    counts : array_like of shape (..., K)
        Not negative; may be fractional.

    Returns
    -------
    ndarray of shape (..., K)

    Examples
    --------
    >>> dirichlet_log_predictive([1, 1e-300], [1e100, 0]).round()
    array([   0., -921.])
    """
    return log_softmax(np.log(dirichlet_posterior(alpha, counts)), axis=-1)
