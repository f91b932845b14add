"""Pareto-smoothed importance sampling (Vehtari et al. 2024)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel, log_softmax, softmax

from binference._checks import as_count, as_float, refuse
from binference._types import Array

MIN_TAIL = 6  # the fit needs a first quartile above the smallest value
PRIOR_SHAPE, PRIOR_DRAWS = 0.5, 10


def psis(log_weights: ArrayLike) -> tuple[Array, float]:
    """Replace the largest importance weights by quantiles of a Pareto tail fitted to them.

    Parameters
    ----------
    log_weights : array_like of shape (draw,)
        Log of target over proposal, up to a constant. ``-inf`` is a weight of zero.

    Returns
    -------
    log_weights : ndarray of shape (draw,)
        Smoothed, and normalised so that the weights sum to one.
    k_hat : float
        The tail's shape; trust the weights if it is below `psis_threshold`. It is ``inf`` if no
        tail can be fitted, as with fewer than 30 draws, and ``-inf`` if the tail is flat.

    Examples
    --------
    >>> import numpy as np
    >>> smoothed, k_hat = psis(np.random.default_rng(0).normal(0, 0.3, size=4000))
    >>> k_hat < psis_threshold(4000)
    True
    """
    logs = _as_log_weights(log_weights)
    logs = logs - logs.max()
    n_tail = int(min(logs.size / 5, 3 * np.sqrt(logs.size)))
    if n_tail < MIN_TAIL:
        return log_softmax(logs), np.inf
    order = np.argsort(logs)
    tail, cutoff = order[-n_tail:], np.exp(logs[order[-n_tail - 1]])
    excess = np.exp(logs[tail]) - cutoff
    if excess[-1] - excess[0] < 1e-12:  # equal but for rounding
        return log_softmax(logs), -np.inf
    shape, scale = _fit_pareto(excess)
    if not np.isfinite(shape):
        return log_softmax(logs), np.inf
    hazard = -np.log1p(-(np.arange(n_tail) + 0.5) / n_tail)
    with np.errstate(over="ignore"):
        smoothed = np.minimum(np.log(cutoff + scale * hazard * exprel(shape * hazard)), 0.0)
    logs[tail] = np.where(np.isneginf(logs[tail]), -np.inf, smoothed)
    return log_softmax(logs), shape


def psis_threshold(n_draws: int) -> float:
    """Return the largest k-hat at which `n_draws` smoothed weights are reliable.

    Parameters
    ----------
    n_draws : int

    Returns
    -------
    float
        ``min(1 - 1 / log10(n_draws), 0.7)``.

    Examples
    --------
    >>> psis_threshold(100), psis_threshold(4000)
    (0.5, 0.7)
    """
    return min(1 - 1 / float(np.log10(as_count(n_draws, "n_draws", minimum=2))), 0.7)


def _as_log_weights(log_weights: ArrayLike) -> Array:
    logs = as_float(log_weights, "log_weights")
    if logs.ndim != 1:
        raise ValueError(f"log_weights must have shape (draw,), not {logs.shape}. Flatten it.")
    refuse(~(logs < np.inf), logs, "log_weights is NaN or +inf", "Use -inf for a weight of zero.")
    if not np.isfinite(logs).any():
        raise ValueError("log_weights must hold a finite value: no draw has any weight.")
    return logs


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _fit_pareto(excess: Array) -> tuple[float, float]:
    """Fit a generalised Pareto's shape and scale to sorted values (Zhang and Stephens 2009).

    The shape is NaN if a quarter of the values are zero.
    """
    size = excess.size
    n_grid = 30 + int(np.sqrt(size))
    quartile = excess[int(size / 4 - 0.5)]
    # theta is minus the shape over the scale; its grid holds quantiles of the method's prior.
    theta = 1 / excess[-1] + (1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-np.outer(theta, excess)).mean(axis=1)
    best = theta @ softmax(size * (np.log(-theta / shapes) - shapes - 1))
    shape = np.log1p(-best * excess).mean()
    shrunk = (size * shape + PRIOR_DRAWS * PRIOR_SHAPE) / (size + PRIOR_DRAWS)
    return float(shrunk), float(-shape / best)
