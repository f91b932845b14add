"""Log densities of the Dirichlet and multinomial, and their marginal likelihoods."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from binference._checks import refuse
from binference._types import Array
from binference.conjugate.arguments import (
    as_counts,
    as_outcome,
    as_positives,
    as_trials,
    as_vectors,
    broadcast,
    on_simplex,
    whole_counts,
)
from binference.conjugate.normalisers import (
    beta_remainder,
    coefficient_remainder,
    ln_multinomial_coefficient,
)
from binference.conjugate.stirling import SMALLEST, deviance, gamma_remainder


def dirichlet_log_pdf(alpha: ArrayLike, x: ArrayLike) -> Array:
    """Return the log density of Dirichlet(alpha) at `x`.

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Positive concentrations.
    x : array_like of shape (..., K)
        Fractions. A sum within 1e-6 of one is rescaled to one.

    Returns
    -------
    float or ndarray of shape (...)
        ``-inf`` off the simplex. A zero fraction gives ``-inf`` if its concentration is above
        one, and failing that ``inf`` if it is below one.

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(dirichlet_log_pdf([2, 1], [0.75, 0.25])).round(6))
    1.5
    """
    alpha, x = as_vectors(alpha=as_positives(alpha, "alpha"), x=as_outcome(x, "x"))
    inside = on_simplex(x)
    x = np.where(inside[..., None], x, 1 / x.shape[-1])
    # At a zero with a concentration of one, this floor cancels the one in the deviance.
    log_x = np.log(np.maximum(x, SMALLEST)) - np.log(x.sum(axis=-1, keepdims=True))
    value = -deviance(alpha, x) - log_x.sum(axis=-1) - beta_remainder(alpha)
    vanishes, diverges = (((x == 0) & side).any(axis=-1) for side in (alpha > 1, alpha < 1))
    return np.select([~inside | vanishes, diverges], [-np.inf, np.inf], value)[()]


def multinomial_log_pmf(p: ArrayLike, counts: ArrayLike) -> Array:
    """Return the log probability of `counts` in ``sum(counts)`` draws with probabilities `p`.

    Parameters
    ----------
    p : array_like of shape (..., K)
        Probabilities. A sum within 1e-6 of one is rescaled to one.
    counts : array_like of shape (..., K)

    Returns
    -------
    float or ndarray of shape (...)
        ``-inf`` if a count is negative or not whole.

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(multinomial_log_pmf([0.5, 0.5, 0], [2, 1, 0])).round(6))
    0.375
    """
    p, counts = as_vectors(p=as_counts(p, "p"), counts=as_outcome(counts, "counts"))
    refuse(~on_simplex(p), p.sum(axis=-1), "The sum of p is not one", "Divide p by its sum.")
    counts, possible = whole_counts(counts)
    possible = possible & ((p > 0) | (counts == 0)).all(axis=-1)
    return np.where(possible, coefficient_remainder(counts) - deviance(counts, p), -np.inf)[()]


def dirichlet_multinomial_log_marginal(alpha: ArrayLike, counts: ArrayLike) -> Array:
    """Return the log probability of a count vector, given its total, under a Dirichlet prior.

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Positive concentrations.
    counts : array_like of shape (..., K)

    Returns
    -------
    float or ndarray of shape (...)
        ``-inf`` if a count is negative or not whole.

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(dirichlet_multinomial_log_marginal([1, 1], [2, 1])).round(6))
    0.25
    """
    alpha, counts = as_vectors(
        alpha=as_positives(alpha, "alpha"), counts=as_outcome(counts, "counts")
    )
    counts, possible = whole_counts(counts)
    return np.where(possible, _count_marginal(alpha, counts), -np.inf)[()]


def dirichlet_categorical_log_marginal(alpha: ArrayLike, counts: ArrayLike) -> Array:
    """Return the log probability of one sequence with these counts under a Dirichlet prior.

    This is log B(alpha + counts) - log B(alpha), the evidence of a catalogue of exact labels.

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Positive concentrations.
    counts : array_like of shape (..., K)
        Not negative; may be fractional.

    Returns
    -------
    float or ndarray of shape (...)

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(dirichlet_categorical_log_marginal([1, 1], [2, 1])).round(6))
    0.083333
    """
    alpha, counts = as_vectors(
        alpha=as_positives(alpha, "alpha"), counts=as_counts(counts, "counts")
    )
    return _count_marginal(alpha, counts) - ln_multinomial_coefficient(counts)


def beta_binomial_log_marginal(a: ArrayLike, b: ArrayLike, k: ArrayLike, n: ArrayLike) -> Array:
    """Return the log probability of `k` successes in `n` trials under a Beta(a, b) prior.

    Parameters
    ----------
    a, b : array_like
        Positive concentrations of success and of failure.
    k, n : array_like
        The numbers of successes and of trials.

    Returns
    -------
    float or ndarray
        ``-inf`` unless `k` is a whole number from zero to `n`.

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(beta_binomial_log_marginal(1, 1, 2, 3)).round(6))
    0.25
    """
    n = as_counts(n, "n")
    refuse(n != np.floor(n), n, "n is not whole", "For weights, use beta_bernoulli_log_marginal.")
    a, b, k, n = broadcast(
        a=as_positives(a, "a"), b=as_positives(b, "b"), k=as_outcome(k, "k"), n=n
    )
    return dirichlet_multinomial_log_marginal(np.stack([a, b], -1), np.stack([k, n - k], -1))


def beta_bernoulli_log_marginal(
    a: ArrayLike, b: ArrayLike, successes: ArrayLike, failures: ArrayLike
) -> Array:
    """Return the log probability of one sequence of outcomes under a Beta(a, b) prior.

    Parameters
    ----------
    a, b : array_like
        Positive concentrations of success and of failure.
    successes, failures : array_like
        Not negative; may be fractional.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> import numpy as np
    >>> print(np.exp(beta_bernoulli_log_marginal(1, 1, 2, 1)).round(6))
    0.083333
    """
    a, b, successes, failures = as_trials(a, b, successes, failures)
    return dirichlet_categorical_log_marginal(
        np.stack([a, b], -1), np.stack([successes, failures], -1)
    )


def _count_marginal(alpha: Array, counts: Array) -> Array:
    """Evaluate p(counts | q) p(q) / p(q | counts) at the posterior mean q.

    There the posterior's deviance vanishes, and the other two have the same sign.
    """
    posterior = alpha + counts
    total = posterior.sum(axis=-1)
    mean = posterior / total[..., None]
    # Subtracting by category lets the large remainders of tiny concentrations cancel exactly.
    change = (gamma_remainder(posterior) - gamma_remainder(alpha)).sum(axis=-1)
    change -= gamma_remainder(total) - gamma_remainder(alpha.sum(axis=-1))
    return coefficient_remainder(counts) + change - deviance(counts, mean) - deviance(alpha, mean)
