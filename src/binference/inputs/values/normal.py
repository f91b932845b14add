"""Draws from Gaussian likelihoods that are cut to a cell."""

from __future__ import annotations

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from binference._types import Array
from binference.bins import Basis
from binference.bins.quadrature import evaluate, piece_shapes
from binference.inputs.continuous.gaussian_source import GaussianSource
from binference.inputs.source import Weight
from binference.inputs.values.steps import Steps

_SWEEPS = 16
_FLAT = 1e7  # a Gaussian so many times wider than a cell is flat in it
_UNEVEN = 3.0  # the ratio of the measure times the selection, within a cell
_MARGIN = 1.1  # for a maximum that lies between the ends of a step


class NormalDraws:
    """Draws values within the pieces of `basis`, under a selection `weight`.

    Independent axes in flat, linear cells take one exact draw. Otherwise Gibbs sweeps follow, whose
    Gaussian conditionals a Metropolis step corrects for the measure, the piece and the selection.
    On one axis the proposals are independent, so a proposal that would also pass as a rejection
    sample is an exact draw, and ends its chain. That takes about two proposals.
    In an uneven cell the proposals may all miss the target, as behind a cut in the selection, so
    the chains start there from a draw on `steps`.
    """

    def __init__(self, basis: Basis, weight: Weight, steps: Steps) -> None:
        cells = basis.cells
        self._basis, self._weight, self._steps = basis, weight, steps
        self._plain = weight is None and not basis.order and cells.is_linear
        self._ends = np.moveaxis(cells.bounds[:, basis.piece_cell], -1, 0).copy()
        least, most = steps.extremes(self._density)
        self._uneven = most > _UNEVEN * least
        self._ceiling = _MARGIN * basis.pieces_per_cell * most  # a bound on `_factor`

    def __call__(self, source: GaussianSource, pieces: Array, rng: np.random.Generator) -> Array:
        """Draw a value in each of `pieces` (draws, objects), with a last axis for the axes."""
        shape, ndim = pieces.shape, self._basis.cells.ndim
        owners, pieces = np.tile(np.arange(len(source)), len(pieces)), pieces.ravel()
        z = source.mean.take(owners, axis=0)
        for axis in range(ndim):
            normal = _conditional(source, owners, z[:, : axis + 1], axis)
            z[:, axis] = _truncated(*normal, self._ends[axis].take(pieces, axis=1), rng)
        uneven = self._uneven[pieces].reshape(shape)
        if (some := np.flatnonzero(uneven.any(axis=0))).size:
            own = pieces.reshape(shape)[:, some]
            starts = self._steps.draw(source.subset(some), self._weight, own, rng)
            z[uneven.ravel()] = starts[uneven[:, some]]
        if not self._plain or source.correlation is not None:
            self._sweep(source, owners, pieces, z, rng)
        return z.reshape(*shape, ndim)

    def _sweep(
        self,
        source: GaussianSource,
        owners: Array,
        pieces: Array,
        z: Array,
        rng: np.random.Generator,
    ) -> None:
        """Move the values `z`, in place, to their target."""
        at, factor, ndim = np.arange(len(z)), self._factor(pieces, z), z.shape[1]
        for axis in list(range(ndim)) * _SWEEPS:
            proposal = z.take(at, axis=0)
            normal = _conditional(source, owners, proposal, axis)
            proposal[:, axis] = _truncated(*normal, self._ends[axis].take(pieces, axis=1), rng)
            proposed, level = self._factor(pieces, proposal), rng.random(len(at))
            kept = np.flatnonzero(level * factor <= proposed)
            z[at[kept], axis], factor[kept] = proposal[kept, axis], proposed[kept]
            if ndim == 1:
                going = np.flatnonzero(
                    level * np.maximum(self._ceiling[pieces], factor) >= proposed
                )
                at, owners, pieces, factor = (each[going] for each in (at, owners, pieces, factor))
                if not at.size:
                    break

    def _density(self, points: Array) -> Array:
        """Return the measure times the selection."""
        slope = abs(self._basis.cells.jacobian(points))
        return slope if self._weight is None else slope * evaluate(self._weight, points)

    def _factor(self, pieces: Array, z: Array) -> Array:
        """Return what multiplies the likelihood in the density of `z`, given its piece."""
        if self._plain:
            return np.ones(len(z))
        basis, points = self._basis, z[:, 0] if z.shape[1] == 1 else z
        shapes = piece_shapes(basis.cells.local(basis.piece_cell[pieces], points), basis.order)
        return shapes[np.arange(len(z)), pieces % basis.pieces_per_cell] * self._density(points)


def _conditional(source: GaussianSource, owners: Array, z: Array, axis: int) -> tuple[Array, Array]:
    """Return the mean and s.d. of one axis, given the others among the columns of `z`."""
    mean, sigma, given = source.mean[:, axis][owners], source.sigma[:, axis][owners], z.shape[1]
    if source.correlation is None:
        return mean, sigma
    scale = np.where((source.sigma > 0) & (source.sigma < np.inf), source.sigma, 1.0)[:, :given]
    precision = np.linalg.inv(source.correlation[:, :given, :given])[:, axis]
    slopes = precision / precision[:, [axis]] * scale[:, [axis]] / scale
    slopes[:, axis] = 0.0
    offsets = z - source.mean[:, :given].take(owners, axis=0)
    shift = np.einsum("na,na->n", offsets, slopes.take(owners, axis=0))
    return mean - shift, sigma / np.sqrt(precision[:, axis])[owners]


def _truncated(mean: Array, sigma: Array, ends: Array, rng: np.random.Generator) -> Array:
    """Invert the normal CDF between two ends, in logs and in the lower tail, where it is exact."""
    (low, high), level = ends, 1 - rng.random(len(mean))
    with np.errstate(all="ignore"):
        signed = np.where(low + high > 2 * mean, -sigma, sigma)
        first, second = (low - mean) / signed, (high - mean) / signed
        below, above = log_ndtr(np.minimum(first, second)), log_ndtr(np.maximum(first, second))
        z = mean + signed * ndtri_exp(above + np.log(level + (1 - level) * np.exp(below - above)))
    z = np.where(sigma > _FLAT * (high - low), low + level * (high - low), z)
    return np.clip(np.where(np.isfinite(z), z, mean), low, high)
