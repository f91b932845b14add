"""A Gaussian fit to a posterior, with longer lower tails where bins may be empty."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.model import squares

_PLAIN_ROUNDS, _SKEWED_ROUNDS = 6, 10
_TRIALS = 32
_TRUST = 3.0  # the most that one round may widen a variance, or move the mean in s.d.
_SLOPE = (2 * np.pi) ** -0.5  # the mean of max(-u, 0) for a standard normal u
_MAX_SKEW = 1.5  # below 1 / _SLOPE, so that the map keeps rising


class Skew(NamedTuple):
    """The map ``v + strength * scale * h(u)`` of each coordinate, with ``u = (v - pivot) / scale``.

    Here `h` is ``-min(u, 0)**2 / 2`` less its regression on `u`. It turns a Gaussian lower tail
    into the exponential one that the log of a small count has.
    """

    pivot: Array
    scale: Array
    strength: Array

    def __call__(self, v: Array) -> tuple[Array, Array, Array, Array]:
        """Return the point, its derivative, that of the log of this, and ``scale * h``."""
        u = (v - self.pivot) / self.scale
        below = np.maximum(-u, 0)
        shape = self.scale * (0.25 - _SLOPE * u - below**2 / 2)
        stretch = 1 + self.strength * (below - _SLOPE)
        bend = (u < 0) * (-self.strength / self.scale) / stretch
        return v + self.strength * shape, stretch, bend, shape


class Proposal(NamedTuple):
    """The distribution of ``skew(mean + white @ root)``; a vector `root` stands for a diagonal."""

    mean: Array
    root: Array
    skew: Skew

    def draw(self, n: int, df: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return points with Student-t `white`, and their log density up to a constant."""
        white = rng.standard_normal((n, len(self.mean)))
        if np.isinf(df):
            density = -0.5 * np.vecdot(white, white)
        else:
            white *= np.sqrt(df / rng.chisquare(df, (n, 1)))
            density = -0.5 * (df + len(self.mean)) * np.log1p(np.vecdot(white, white) / df)
        x, stretch, _, _ = self.skew(self.mean + squares.times(white, self.root))
        return x, density - np.log(stretch).sum(axis=1)


def fit_proposal(
    force: Callable[[Array], Array], mean: Array, covariance: Array, rng: np.random.Generator
) -> Proposal:
    """Improve a Gaussian guess until Laplace's two conditions hold on average over the fit.

    That is, the mean gradient vanishes and the mean curvature is the precision (Opper and
    Archambeau 2009). Unlike the mode, this centre allows for skewness and avoids a funnel's neck.
    """
    root = np.sqrt(covariance) if covariance.ndim == 1 else np.linalg.cholesky(covariance).T
    fit = Proposal(mean, root, Skew(mean, np.ones(len(mean)), np.zeros(len(mean))))
    pairs = 500 if root.ndim == 1 else max(500, 4 * len(mean))
    for _ in range(_PLAIN_ROUNDS):
        fit = _improved(fit, force, pairs, 0.0, rng)
    spread = fit.root if root.ndim == 1 else np.linalg.norm(fit.root, axis=0)
    fit = fit._replace(skew=Skew(fit.mean, spread, fit.skew.strength))
    for left in range(_SKEWED_ROUNDS, 0, -1):
        fit = _improved(fit, force, pairs * (3 if left <= 2 else 1), 0.7, rng)
    return fit


def _improved(
    fit: Proposal,
    force: Callable[[Array], Array],
    pairs: int,
    pace: float,
    rng: np.random.Generator,
) -> Proposal:
    """Take one Newton step on the Gaussian, and the share `pace` of one on the skew."""
    white = rng.standard_normal((pairs, len(fit.mean)))
    white = np.vstack([white, -white])
    x, stretch, bend, shape = fit.skew(fit.mean + squares.times(white, fit.root))
    excess = squares.times(force(x) * stretch + bend, fit.root.T) + white
    excess = np.clip(np.nan_to_num(excess), -1e3, 1e3)
    # By Stein's identity, what the force has beyond the Gaussian's own gives the curvature.
    if fit.root.ndim == 1:
        inverse = 1 / fit.root
        change = np.clip(1 - (white * excess).mean(axis=0), 1 / _TRUST, _TRUST**2) ** -0.5
    else:
        inverse, cross = np.linalg.inv(fit.root), white.T @ excess / len(white)
        values, vectors = np.linalg.eigh(np.eye(len(cross)) - (cross + cross.T) / 2)
        change = (vectors / np.sqrt(np.clip(values, 1 / _TRUST, _TRUST**2))).T
    root = squares.times(change, fit.root)
    step = np.clip(squares.times(excess.mean(axis=0), change.T), -_TRUST, _TRUST)

    shape = shape / stretch
    ascent = (squares.times(excess, inverse.T) * shape).mean(axis=0)
    precision = inverse**2 if inverse.ndim == 1 else (inverse**2).sum(axis=1)
    curvature = precision * (shape**2).mean(axis=0) + 0.5 - _SLOPE**2
    strength = np.clip(fit.skew.strength + pace * ascent / curvature, 0, _MAX_SKEW)
    new = Proposal(fit.mean + squares.times(step, root), root, fit.skew._replace(strength=strength))
    # Where the force is lost to underflow, nothing would bring a runaway fit back.
    trial = force(new.skew(new.mean + squares.times(white[:_TRIALS], root))[0])
    return new if np.isfinite(trial).all(axis=1).mean() > 0.5 else fit
