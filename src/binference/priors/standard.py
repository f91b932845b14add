"""Coordinates in which Gamma variables have about unit scale, whatever their shapes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln

from binference._types import Array
from binference.priors.simplex import log_sum, row_sums, softplus


class StandardGammas:
    """Variables ``G`` near Gamma(alpha + n), as smooth functions of coordinates `z` near N(0, 1).

    With ``q = alpha + n`` and ``x = z + q / sqrt(q + 1) - log(1 + 1 / q)``,

        log G = log(sqrt(q + 1) softplus(x)) - depth softplus(onset - x).

    The first term is ``G = q + sqrt(q) z`` for large q, which removes the funnel there and keeps
    the ridges of a deconvolution straight. The second folds the tail of length ``1 / alpha`` in
    log G. It follows `alpha` alone, since noisy objects can leave a bin for its neighbours.

    Only the proportions of G are used, so its sum is free: it is given the Gamma(sum(q)) density,
    under which exact counts `n` leave the variables independent.

    Attributes
    ----------
    logs : ndarray
        log G.
    """

    def __init__(self, z: Array, alpha: Array, n: Array) -> None:
        self._alpha, self._q = alpha, alpha + n
        self._scale = np.sqrt(self._q + 1)
        x = z + self._q / self._scale - np.log1p(1 / self._q)
        self._depth = 1 / (alpha * (1 + alpha))
        soft, self._rise = softplus(x)
        self._fold, self._fall = softplus(-np.log1p(1 / alpha) - x)
        self._slope = self._rise / soft
        self._stretch = self._slope + self._depth * self._fall
        self.logs = np.log(self._scale * soft) - self._depth * self._fold
        self._shape = row_sums(self._q)

    def log_density(self) -> Array:
        """Return the log of the Jacobian and of the density of the log sum."""
        total = self._shape * self._log_total - np.exp(self._log_total) - gammaln(self._shape)
        return np.log(self._stretch).sum(axis=-1) + total[..., 0]

    @cached_property
    def pullback(self) -> Callable[[Array], tuple[Array, Array, Array]]:
        """Given a gradient in `logs`, return it plus that of `log_density`, in z, alpha and n."""
        q, depth, fall, slope = self._q, self._depth, self._fall, self._slope
        own = np.exp(self.logs - self._log_total) * (self._shape - np.exp(self._log_total))
        turn = depth * fall * (1 - fall) / self._stretch
        bend = slope * (1 - self._rise - slope) / self._stretch - turn
        drift = (q + 2) / (2 * self._scale * (q + 1)) + 1 / (q * (q + 1))
        by_shape = self._log_total - digamma(self._shape)
        shrink = (1 + 2 * self._alpha) * depth  # minus the derivative of log(depth)

        def pullback(gradient: Array) -> tuple[Array, Array, Array]:
            gradient = gradient + own
            by_z = gradient * self._stretch + bend
            by_n = by_z * drift + gradient / (2 * (q + 1)) + by_shape
            by_depth = gradient * self._fold - fall / self._stretch
            by_onset = turn - gradient * depth * fall
            return by_z, by_n + depth * (shrink * by_depth + by_onset), by_n

        return pullback

    @cached_property
    def _log_total(self) -> Array:
        return log_sum(self.logs)
