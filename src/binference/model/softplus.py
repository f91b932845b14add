"""Coordinates that are linear in a large count and logarithmic in a small one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.priors.simplex import softplus

_ASYMPTOTE = 36.0  # beyond plus or minus this, softplus(x) is x or exp(x) in double precision


class _Constants(NamedTuple):
    log_knee: Array
    depth: Array
    onset: Array


class SoftPlus:
    """The map ``y = log(knee * softplus(x)) - depth * softplus(onset - x)`` to log counts.

    The ridges of a deconvolution are straight in the counts and bent in their logs, so the map is
    linear above the knee. Below it, a prior exponent ``a < 1`` leaves a tail of length ``1 / a``
    in `y`. The second term folds that into a length ``log(1 / a)`` in `x`, and then runs straight
    again, so that the force is bounded and no trajectory meets a wall.

    Parameters
    ----------
    knee, exponents, counts : ndarray
        For each coordinate: the knee, the prior's exponent, and a typical count.
    """

    def __init__(self, knee: Array, exponents: Array, counts: Array) -> None:
        exponents = np.minimum(exponents, 1)
        self._folded = bool((exponents < 1).any())
        onset = np.log(exponents) + np.minimum(0, np.log(counts / knee))
        double = _Constants(np.log(knee), 1 / exponents - 1, onset)
        with np.errstate(over="ignore"):
            single = _Constants(*(part.astype(np.float32) for part in double))
        self._constants = {np.dtype(np.float64): double, np.dtype(np.float32): single}

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """Return `y`, its derivative, and the derivative of the log of that."""
        log_knee, depth, onset = self._constants[x.dtype]
        soft, sigmoid = softplus(x)
        y = np.log(soft) + log_knee
        stretch = sigmoid / soft
        bend = 1 - sigmoid - stretch
        if not self._folded:
            return y, stretch, bend
        soft, sigmoid = softplus(onset - x)
        tail = depth * sigmoid
        total = stretch + tail
        return y - depth * soft, total, (stretch * bend - tail * (1 - sigmoid)) / total

    def inverse(self, y: Array) -> Array:
        """Return `x`, by Newton's method, which rises steadily on this concave map."""
        log_knee, depth, onset = self._constants[y.dtype]
        level = y - log_knee
        inner = np.maximum(level, -_ASYMPTOTE)
        count = np.exp(inner)
        x = count + np.log(-np.expm1(-count)) + (level - inner)
        if not self._folded:
            return x
        lowest = np.maximum(x, (level + depth * onset) / (1 + depth))
        guess = np.minimum(0, onset + np.log(depth / (1 + np.abs(level)) + 1e-300))
        x = np.where(guess > onset, np.maximum(lowest, guess), lowest)
        for _ in range(60):
            reached, stretch, _ = self(x)
            step = (y - reached) / stretch
            x = np.maximum(lowest, x + step)
            if not (np.abs(step) > 1e-6 * (1 + np.abs(x))).any():
                break
        return x
