"""Coordinates, fitted to draws, in which a posterior is close to the standard normal."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg

from binference._types import Array
from binference.model import squares
from binference.samplers.target import Target

CHUNK = 256  # points per evaluation: wide enough for BLAS, narrow enough for the cache
_MAX_SKEW = 0.8  # below one, so that the map keeps rising


class Whitened:
    """The surrogate posterior in coordinates `z`, which are linear in ``u + c * sqrt(1 + u**2)``.

    Here `u` is each of the sampler's coordinates, standardised, and `c` takes out its skewness.

    Parameters
    ----------
    target : Target
    draws, forces : ndarray of shape (n, ndim)
        Points from the posterior, and the gradients there.
    skewed : bool
        If false, `c` is zero.

    Attributes
    ----------
    log_constant : float
        The log integral of the surrogate posterior, less the log normal mean of ``exp(excess)``.
    """

    def __init__(self, target: Target, draws: Array, forces: Array, skewed: bool) -> None:
        self._target, self._centre, self._scale = target, draws.mean(axis=0), draws.std(axis=0)
        u = (draws - self._centre) / self._scale
        self._skew = _unskewing(u) if skewed else None
        even = self._evened(draws)
        _, stretch, bend = self._restored(even)
        guess = target.coordinates.covariance
        self._mean, self._root = _gaussian(even, forces * stretch + bend, guess)
        dense = self._root.ndim == 2
        self._inverse = np.linalg.inv(self._root) if dense else 1 / self._root
        volume = np.linalg.slogdet(self._root)[1] if dense else np.log(self._root).sum()
        self._level = float(np.median(target.value(draws[:32])))
        self.log_constant = self._level + volume + 0.5 * len(self._mean) * np.log(2 * np.pi)

    @classmethod
    def fitted(cls, target: Target, draws: Array) -> Whitened:
        """Return the better fit: removing skewness suits many small counts, but bends ridges."""
        forces = np.nan_to_num(chunked(target.force, draws))
        probes = draws[:: 1 + len(draws) // CHUNK]
        fits = [cls(target, draws, forces, skewed) for skewed in (False, True)]
        return min(fits, key=lambda fit: fit.excess(fit.fold(probes)).std())

    def fold(self, x: Array) -> Array:
        """Return `z`."""
        return squares.times(self._evened(x) - self._mean, self._inverse)

    def unfold(self, z: Array) -> tuple[Array, Array, Array]:
        """Return the sampler's point, and the derivatives that `_restored` gives with it."""
        return self._restored(self._mean + squares.times(z, self._root))

    def excess(self, z: Array) -> Array:
        """Return the log of the surrogate posterior over the standard normal."""
        x, stretch, _ = self.unfold(z)
        logs = self._target.value(x) - self._level + np.log(stretch).sum(axis=-1)
        return np.where(np.isfinite(logs), logs + 0.5 * np.vecdot(z, z), -1e300)

    def excess_gradient(self, z: Array) -> Array:
        """Return the gradient of `excess`."""
        x, stretch, bend = self.unfold(z)
        return squares.times(self._target.force(x) * stretch + bend, self._root.T) + z

    def _evened(self, x: Array) -> Array:
        if self._skew is None:
            return x
        u = (x - self._centre) / self._scale
        return self._scale * (u + self._skew * np.sqrt(1 + u * u))

    def _restored(self, even: Array) -> tuple[Array, Array, Array]:
        """Invert `_evened`; return also the derivative, and the derivative of the log of that."""
        if (c := self._skew) is None:
            return even, np.ones(1), np.zeros(1)
        v, rest = even / self._scale, 1 - c * c
        root = np.sqrt(v * v + rest)
        stretch = (1 - c * v / root) / rest
        x = self._centre + (v - c * root) * (self._scale / rest)
        return x, stretch, -c / self._scale / (root * root * root * stretch)


def _unskewing(u: Array) -> Array:
    """Return the `c` for each standardised column, by Newton steps with the slope of a normal."""
    curve, skew = np.sqrt(1 + u * u), np.zeros(u.shape[1])
    for _ in range(4):
        v = u + skew * curve
        v -= v.mean(axis=0)
        square = v * v
        skewness = (square * v).mean(axis=0) / square.mean(axis=0) ** 1.5
        skew = np.clip(skew - skewness / 1.7, -_MAX_SKEW, _MAX_SKEW)
    return skew


def _gaussian(x: Array, forces: Array, guess: Array) -> tuple[Array, Array]:
    """Return the mean, and a root of the covariance, of a Gaussian fit to points and forces.

    The covariance is the geometric mean of the points' and of the inverse of the forces'. For a
    Gaussian that is exact from ``ndim + 1`` points, where the points' alone would need many times
    ``ndim**2`` to lose as little overlap.
    """
    (n, ndim), mean, pull = x.shape, x.mean(axis=0), forces.mean(axis=0)
    x, forces = x - mean, forces - pull
    if guess.ndim == 1:
        root = np.sqrt(x.std(axis=0) / forces.std(axis=0))
        return mean + pull * root**2, root
    # A few points of the guess keep both matrices positive definite.
    guess = squares.scaled(guess, x.std(axis=0) / np.sqrt(np.diagonal(guess)))
    share = 2 + max(0, 2 * ndim - n)
    spread = (x.T @ x + share * guess) / (n + share)
    lower = np.linalg.cholesky((forces.T @ forces + share * squares.inverse(guess)) / (n + share))
    values, vectors = np.linalg.eigh(lower.T @ spread @ lower)
    root = linalg.solve_triangular(lower.T, vectors * np.abs(values) ** 0.25).T
    return mean + pull @ root.T @ root, root


def chunked(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a batched function to the rows of `x`, a few at a time."""
    return np.concatenate([function(x[i : i + CHUNK]) for i in range(0, len(x), CHUNK)])
