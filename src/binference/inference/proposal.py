"""A Gaussian fit to a posterior, and its heavier-tailed twin for importance sampling."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.model import squares

_ROUNDS = 12
_TRUST = 3.0  # the most that one round may scale a variance, or move the mean in s.d.


class Gaussian(NamedTuple):
    """The distribution of ``mean + white @ root``; a vector `root` stands for a diagonal."""

    mean: Array
    root: Array

    def draw(self, n: int, df: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return points of the Student-t with `df`, and their log density up to a constant."""
        white = rng.standard_normal((n, len(self.mean)))
        if np.isinf(df):
            return self.at(white), -0.5 * np.vecdot(white, white)
        white *= np.sqrt(df / rng.chisquare(df, (n, 1)))
        return self.at(white), -0.5 * (df + len(self.mean)) * np.log1p(np.vecdot(white, white) / df)

    def at(self, white: Array) -> Array:
        """Return the points with the given standard coordinates."""
        return self.mean + squares.times(white, self.root)


def fit_gaussian(
    force: Callable[[Array], Array], mean: Array, covariance: Array, rng: np.random.Generator
) -> Gaussian:
    """Improve a guess until Laplace's two conditions hold on average over the Gaussian.

    That is, the mean gradient vanishes and the mean curvature is the precision (Opper and
    Archambeau 2009). Unlike the mode, this centre allows for skewness and avoids a funnel's neck.
    """
    root = np.sqrt(covariance) if covariance.ndim == 1 else np.linalg.cholesky(covariance).T
    fit, size = Gaussian(mean, root), len(mean)
    for done in range(_ROUNDS):
        pairs = 250 if root.ndim == 1 else max(250, 4 * size)
        white = rng.standard_normal((pairs * (3 if done >= _ROUNDS - 2 else 1), size))
        white = np.vstack([white, -white])
        # By Stein's identity, what the force has beyond the Gaussian's own gives the curvature.
        excess = squares.times(force(fit.at(white)), fit.root.T) + white
        excess = np.clip(np.nan_to_num(excess), -1e3, 1e3)
        if root.ndim == 1:
            change = np.clip(1 - (white * excess).mean(axis=0), 1 / _TRUST, _TRUST**2) ** -0.5
            new_root = change * fit.root
        else:
            cross = white.T @ excess / len(white)
            values, vectors = np.linalg.eigh(np.eye(size) - (cross + cross.T) / 2)
            change = (vectors / np.sqrt(np.clip(values, 1 / _TRUST, _TRUST**2))).T
            new_root = change @ fit.root
        step = np.clip(squares.times(excess.mean(axis=0), change.T), -_TRUST, _TRUST)
        fit = Gaussian(fit.mean + squares.times(step, new_root), new_root)
    return fit
