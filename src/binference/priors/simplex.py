"""Sums and normalisation in logs, and isometric log-ratio coordinates."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from binference._types import Array

ASYMPTOTE = 36.0  # beyond plus or minus this, softplus(x) is x or exp(x) in double precision


def helmert(x: Array) -> Array:
    """Map K - 1 coordinates to K numbers that sum to zero, keeping lengths."""
    steps = np.arange(1, x.shape[-1] + 1)
    scaled = x / np.sqrt(steps * (steps + 1.0))
    out = np.zeros((*x.shape[:-1], x.shape[-1] + 1))
    out[..., :-1] = np.cumsum(scaled[..., ::-1], axis=-1)[..., ::-1]
    out[..., 1:] -= steps * scaled
    return out


def helmert_transpose(values: Array) -> Array:
    """Apply the transpose of `helmert`, which inverts it and ignores a common shift."""
    steps = np.arange(1, values.shape[-1])
    contrasts = np.cumsum(values[..., :-1], axis=-1) - steps * values[..., 1:]
    return contrasts / np.sqrt(steps * (steps + 1.0))


def row_sums(values: Array) -> Array:
    """Return the sum over the last axis, kept with length one.

    On short rows a product takes a third of the time of a reduction.
    """
    return values @ _ones(values.shape[-1], values.dtype)


def log_sum(log_values: Array) -> Array:
    """Return the log of the sum over the last axis, kept with length one.

    SciPy's `logsumexp` takes longer than a whole gradient of a small model.
    """
    top = log_values.max(axis=-1, keepdims=True)
    return top + np.log(row_sums(np.exp(log_values - top)))


def normalised(log_values: Array) -> Array:
    """Return the logs of the values over their sum."""
    return log_values - log_sum(log_values)


def through_normalisation(gradient: Array, log_fractions: Array) -> Array:
    """Turn a gradient in ``normalised(y)`` into the gradient in ``y``."""
    return gradient - np.exp(log_fractions) * row_sums(gradient)


def softplus(x: Array) -> tuple[Array, Array]:
    """Return ``log(1 + exp(x))`` and its derivative."""
    grown = np.exp(np.minimum(x, ASYMPTOTE))
    whole = grown + 1
    # The second term restores what adding one rounded away. It is thrice as fast as log1p.
    return np.maximum(np.log(whole) + (grown - (whole - 1)) / whole, x), grown / whole


@lru_cache(16)
def _ones(size: int, dtype: np.dtype) -> Array:
    return np.ones((size, 1), dtype)
