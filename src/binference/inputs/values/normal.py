"""Draws from Gaussian likelihoods that are cut to a cell."""

from __future__ import annotations

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from binference._types import Array
from binference.bins import Basis
from binference.bins.quadrature import evaluate, piece_shapes
from binference.inputs.continuous.gaussian_source import GaussianSource
from binference.inputs.source import Weight

_SWEEPS = 16
_FLAT = 1e7  # a Gaussian so many times wider than a cell is flat in it


def draw_normal(
    source: GaussianSource, basis: Basis, weight: Weight, pieces: Array, rng: np.random.Generator
) -> Array:
    """Draw a value in each of `pieces` (draws, objects); the result has a last axis for the axes.

    Independent axes in flat, linear cells take one exact draw. Otherwise Gibbs sweeps follow, whose
    Gaussian conditionals a Metropolis step corrects for the measure, the piece and the selection.
    """
    cells, cell = basis.cells, basis.piece_cell[pieces]
    ends = [
        np.sort([edges[index], edges[index + 1]], axis=0)[:, cell]
        for edges, index in zip(cells.edges, cells.axis_index, strict=True)
    ]
    scale = np.where((source.sigma > 0) & (source.sigma < np.inf), source.sigma, 1.0)
    correlation = source.correlation
    if correlation is None:
        correlation = np.broadcast_to(np.eye(cells.ndim), (len(source), cells.ndim, cells.ndim))
    z = np.broadcast_to(source.mean, (*pieces.shape, cells.ndim)).copy()

    def conditional(axis: int, given: int) -> Array:
        """Draw one axis, given the others among the first `given`."""
        precision = np.linalg.inv(correlation[:, :given, :given])[:, axis]
        others = ((z - source.mean) / scale)[..., :given]
        others[..., axis] = 0.0
        shift = np.vecdot(others, precision) / precision[:, axis] * scale[:, axis]
        sigma = source.sigma[:, axis] / np.sqrt(precision[:, axis])
        low, high = ends[axis]
        return _truncated(source.mean[:, axis] - shift, sigma, low, high, rng)

    for axis in range(cells.ndim):
        z[..., axis] = conditional(axis, axis + 1)
    plain = weight is None and not basis.order and all(m.is_linear for m in cells.measures)
    if plain and source.correlation is None:
        return z
    factor = _factor(basis, weight, pieces, z)
    for axis in np.tile(np.arange(cells.ndim), _SWEEPS):
        proposal = z.copy()
        proposal[..., axis] = conditional(axis, cells.ndim)
        proposed = factor if plain else _factor(basis, weight, pieces, proposal)
        kept = rng.random(pieces.shape) * factor <= proposed
        z[kept], factor = proposal[kept], np.where(kept, proposed, factor)
    return z


def _factor(basis: Basis, weight: Weight, pieces: Array, z: Array) -> Array:
    """Return what multiplies the likelihood in the density of `z`, given its piece."""
    cells, flat = basis.cells, pieces.ravel()
    points = z.ravel() if cells.ndim == 1 else z.reshape(-1, cells.ndim)
    shapes = piece_shapes(cells.local(basis.piece_cell[flat], points), basis.order)
    factor = shapes[np.arange(len(flat)), flat % basis.pieces_per_cell] * abs(
        cells.jacobian(points)
    )
    return (factor if weight is None else factor * evaluate(weight, points)).reshape(pieces.shape)


def _truncated(
    mean: Array, sigma: Array, low: Array, high: Array, rng: np.random.Generator
) -> Array:
    """Invert the normal CDF between two ends, in logs and in the lower tail, where it is exact."""
    level = 1 - rng.random(low.shape)
    with np.errstate(all="ignore"):
        signed = np.where(low + high > 2 * mean, -sigma, sigma)
        first, second = (low - mean) / signed, (high - mean) / signed
        below, above = log_ndtr(np.minimum(first, second)), log_ndtr(np.maximum(first, second))
        z = mean + signed * ndtri_exp(above + np.log(level + (1 - level) * np.exp(below - above)))
    z = np.where(sigma > _FLAT * (high - low), low + level * (high - low), z)
    return np.clip(np.where(np.isfinite(z), z, mean), low, high)
