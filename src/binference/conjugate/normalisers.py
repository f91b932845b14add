"""Ratios of gamma functions that normalise the conjugate families."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from binference._types import Array
from binference.conjugate.arguments import as_counts, as_positives, as_vectors, broadcast
from binference.conjugate.stirling import entropy, factorial_remainder, gamma_remainder


def ln_rising_factorial(x: ArrayLike, n: ArrayLike) -> Array:
    """Return log Gamma(x + n) - log Gamma(x), accurately also where x is huge.

    Parameters
    ----------
    x : array_like
        Positive.
    n : array_like
        Not negative; may be fractional.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(ln_rising_factorial(3, 2)).round(6))
    12.0
    """
    x, n = broadcast(x=as_positives(x, "x"), n=as_counts(n, "n"))
    end = x + n
    growth = np.where(n < x, np.log1p(np.minimum(n, x) / x), np.log(end) - np.log(x))
    return x * growth + n * (np.log(end) - 1) + (gamma_remainder(end) - gamma_remainder(x))


def ln_multivariate_beta(alpha: ArrayLike) -> Array:
    """Return log B(alpha) = sum(log Gamma(alpha)) - log Gamma(sum(alpha)).

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Positive concentrations.

    Returns
    -------
    float or ndarray of shape (...)

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(ln_multivariate_beta([1, 1, 1])).round(6))
    0.5
    """
    (alpha,) = as_vectors(alpha=as_positives(alpha, "alpha"))
    return beta_remainder(alpha) - entropy(alpha)


def ln_multinomial_coefficient(counts: ArrayLike) -> Array:
    """Return the log of the number of sequences that have these counts.

    Parameters
    ----------
    counts : array_like of shape (..., K)
        Not negative; may be fractional.

    Returns
    -------
    float or ndarray of shape (...)

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(ln_multinomial_coefficient([3, 1, 2])).round(6))
    60.0
    """
    (counts,) = as_vectors(counts=as_counts(counts, "counts"))
    return coefficient_remainder(counts) + entropy(counts)


def beta_remainder(alpha: Array) -> Array:
    """Return log B(alpha) plus the entropy of `alpha`."""
    return gamma_remainder(alpha).sum(axis=-1) - gamma_remainder(alpha.sum(axis=-1))


def coefficient_remainder(counts: Array) -> Array:
    """Return the log multinomial coefficient less the entropy of `counts`."""
    return factorial_remainder(counts.sum(axis=-1)) - factorial_remainder(counts).sum(axis=-1)
