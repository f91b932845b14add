"""Warm-up: one step size and one metric, learnt from all chains together."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.model import squares
from binference.samplers.dynamics import Glide, Metric, Tuning

_WINDOW_ENDS = (0.2, 0.45, 0.75)  # as shares of the warm-up


class Memory(NamedTuple):
    """The correlation between successive transitions, where it is largest.

    Attributes
    ----------
    of_means : float
        That of the coordinates, which limits the precision of means.
    of_all : float
        That of the coordinates or their distances from the middle, which limits R-hat.
    slowest : int
        The coordinate with the largest.
    """

    of_means: float
    of_all: float
    slowest: int


class Adaptation:
    """The `Tuning` over a warm-up of `length` transitions.

    With many chains, one transition says enough about the step to act on, and a short window holds
    enough points for a covariance. So warm-up is far shorter than for chains that run alone.
    `shorten` takes out of a covariance what other moves cover.
    """

    def __init__(
        self, tuning: Tuning, length: int, target_accept: float, shorten: Callable[[Array], Array]
    ) -> None:
        self._shorten = shorten
        self.metric, self.step, self.duration, _ = tuning
        self._length, self._target = length, target_accept
        self._positions: list[Array] = []
        self._steps: list[float] = []

    @property
    def tuning(self) -> Tuning:
        """The settings so far."""
        return Tuning(self.metric, self.step, self.duration, len(self._positions) == self._length)

    def update(self, x: Array, glide: Glide) -> None:
        """Learn from the chains' positions after a transition, and its record."""
        self._positions.append(x)
        done = len(self._positions)
        acceptance = glide.acceptance.mean()
        penalty = min(0.3, 6 * glide.diverged.mean())
        gain = 2.0 if done < 0.8 * self._length else 1.0
        self.step = min(1.5, self.step * np.exp(gain * (acceptance - penalty - self._target)))
        self._steps.append(self.step)
        if any(done == int(end * self._length) for end in _WINDOW_ENDS):
            window = np.array(self._positions[done // 3 :])
            x = np.concatenate(window) - window.mean(axis=(0, 1))
            squared = (x * x).sum(axis=0) if self.metric.covariance.ndim == 1 else x.T @ x
            self.metric = _blended(self.metric, self._shorten(squared / len(x)), len(x) / 3)
            if (
                done > 0.3 * self._length
                and _largest(_correlations(window[len(window) // 2 :])) > 0.5
            ):
                self.duration = min(8.0, 1.4 * self.duration)
        if done == self._length:
            self.step = float(np.exp(np.mean(np.log(self._steps[int(0.82 * done) :]))))

    def memory(self) -> Memory:
        """Return what the second half of warm-up says of how fast the chains move."""
        x = np.array(self._positions[len(self._positions) // 2 :])
        plain, folded = _correlations(x), _correlations(np.abs(x - x.mean(axis=(0, 1))))
        worst = _largest(np.append(plain, folded))
        return Memory(_largest(plain), worst, int(np.maximum(plain, folded).argmax()))


def _correlations(x: Array) -> Array:
    """Return the lag-one correlation of each coordinate of (draws, chains, n)."""
    jumps = np.mean(np.diff(x, axis=0) ** 2, axis=(0, 1))
    return 1 - 0.5 * jumps / (x.var(axis=(0, 1)) + 1e-300)


def _largest(correlations: Array) -> float:
    return float(np.clip(np.sort(correlations)[-3:].mean(), 0.05, 0.98))


def _blended(metric: Metric, covariance: Array, effective: float) -> Metric:
    """Take the variances of `effective` points, and their correlations as far as they can tell."""
    old = metric.covariance
    ratio = (effective * squares.diagonal(covariance) / squares.diagonal(old) + 3) / (effective + 3)
    rescaled = squares.scaled(old, np.sqrt(ratio))
    weight = effective / (effective + 2 * len(old))
    return Metric(weight * covariance + (1 - weight) * rescaled)
