"""Distributions given by their quantiles, as a source of rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from binference._checks import as_float, refuse
from binference._types import Array
from binference.bins import Basis, Bins
from binference.bins.quadrature import piece_shapes
from binference.inputs.columns import log_reciprocal, scale_entries
from binference.inputs.continuous.cubature import log_weight
from binference.inputs.continuous.division import Divisor, refuse_hidden
from binference.inputs.continuous.outside import OUTSIDE_HINT, apply_loss, loss
from binference.inputs.source import Converted, Weight
from binference.rows.build import assemble

# The density jumps at every quantile, and has an atom where two are equal, which quadrature would
# miss. Masses are exact on any steps, so smooth factors are applied on many small ones.
STEPS_PER_CELL, STEPS = 16, 1024


def checked_quantiles(quantiles: Array, levels: Any) -> tuple[Array, Array]:
    """Return rising rows of finite quantiles, all NaN for a missing object, and their levels."""
    levels = as_float(levels, "levels")
    if levels.ndim != 1 or quantiles.shape[1:] != levels.shape:
        raise ValueError(
            f"quantiles has shape {quantiles.shape} and levels {levels.shape}. Pass a row of "
            "quantiles for each object, and one level for each column."
        )
    outside = ~((levels >= 0) & (levels <= 1))
    refuse(outside, levels, "levels is not between 0 and 1", "Divide percentages by 100.")
    refuse(np.diff(levels, prepend=-1) <= 0, levels, "levels does not rise", "Sort the columns.")
    unbounded = np.isin(levels, (0, 1))
    unbounded[unbounded] = np.isinf(quantiles[:, unbounded]).any(axis=0)
    quantiles, levels = quantiles.compress(~unbounded, axis=1), levels[~unbounded]
    if len(levels) < 2:
        raise ValueError("quantiles needs at least two finite columns.")
    quantiles[~np.isfinite(quantiles).all(axis=1)] = np.nan
    quantiles.sort(axis=1)
    return quantiles, levels


@dataclass(frozen=True)
class QuantileSource:
    """CDFs that are linear between `quantiles` (N, Q) at `levels` (Q,), with Gaussian tails."""

    quantiles: Array
    levels: Array
    divisor: Divisor

    def subset(self, index: Any) -> QuantileSource:
        """Return the source of the objects at `index`."""
        return QuantileSource(self.quantiles[index], self.levels, self.divisor.subset(index))

    def distance(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return how many sigma each object is outside a range, and its `loss`."""
        first, last = self.quantiles[:, 0], self.quantiles[:, -1]
        gap = np.maximum(np.maximum(low - last, first - high), 0.0)
        with np.errstate(all="ignore"):
            sigma = (last - first) / np.ptp(ndtri(self.levels[[0, -1]]))
            sigmas = np.divide(gap, sigma, out=gap, where=gap != 0)
        return sigmas, loss(sigmas, (first + last) / 2)

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""
        cells = basis.cells
        whole = weight is None and self.subset(slice(1)).divisor.log_cell_masses(basis) is not None
        steps = 1 if whole else max(STEPS_PER_CELL, -(-STEPS // cells.K))
        fine = cells if whole else Basis(cells, resolution=steps).cells
        shapes = piece_shapes((np.arange(steps)[:, None] + 0.5) / steps, basis.order)
        outside = np.empty(len(self.quantiles))

        def chunk(rows: slice) -> tuple[Array, Array]:
            part = self.subset(rows)
            masses = part._masses(fine)
            outside[rows] = np.clip(1 - masses @ np.ones(fine.K), 0.0, 1.0)
            terms = scale_entries(masses, part._log_factor(masses, basis, fine, weight))
            block, log_scale = apply_loss(*terms, part.distance(*cells.extent)[1])
            if not whole:
                block = (block.reshape(-1, steps) @ shapes).reshape(len(block), -1)
            return block, log_scale

        rows = assemble(len(outside), basis.n_pieces, chunk, row_size=fine.K + len(self.levels))
        converted = Converted(
            *rows,
            per_object={"outside_fraction": outside},
            meta={"constructor": "from_quantiles"},
            empty_hint=OUTSIDE_HINT,
        )
        return self.divisor.finish(converted, basis)

    def _masses(self, steps: Bins) -> Array:
        """Return each object's probability in each of `steps`."""
        edges = np.sort(steps.edges[0])
        edges[-1] = np.nextafter(edges[-1], np.inf)  # so that an atom on it lies inside
        masses = np.fmax(np.diff(self._cdf(edges), axis=1), 0.0)
        index = steps.axis_index[0]
        return masses.take(index if steps.edges[0][0] == edges[0] else -1 - index, axis=1)

    def _log_factor(self, masses: Array, basis: Basis, fine: Bins, weight: Weight) -> Array:
        """Return the log of what turns each step's mass into its share of its cell's mean."""
        z = fine.centers
        if fine is basis.cells:
            log_prior: Any = self.divisor.log_cell_masses(basis)
        else:
            log_prior = np.log(fine.widths * (fine.K // basis.cells.K) / np.abs(fine.jacobian(z)))
            if self.divisor.prior is not None:
                owners = np.arange(len(masses) if self.divisor.per_object else 1)
                points = z[:, None].repeat(len(owners), axis=1)
                log_prior = log_prior + self.divisor.prior.log_pdf(points, owners).T
                log_prior = log_prior if self.divisor.per_object else log_prior[0]
        if np.any(zero := log_prior == -np.inf):
            # The tails are our own addition, so they may end where the prior does.
            body = (z >= self.quantiles[:, :1]) & (z <= self.quantiles[:, -1:])
            refuse_hidden(zero & body & (masses > 0))
        return log_reciprocal(log_prior) + (0.0 if weight is None else log_weight(weight, z))

    def _cdf(self, z: Array) -> Array:
        """Return the probability of lying strictly below each of the rising `z`."""
        quantiles, levels = self.quantiles, self.levels
        before = z <= quantiles[:, :1]
        cdf = ndtr(np.where(before, self._probits(z, 0, 1), self._probits(z, -1, -2)))
        body = np.flatnonzero(~before & (z <= quantiles[:, -1:]))
        row, column = np.divmod(body, len(z))
        # A binary search, in all rows at once, for the last quantile below each point.
        points, first, lower = z[column], row * len(levels), np.zeros_like(row)
        for jump in 2 ** np.arange((len(levels) - 2).bit_length())[::-1]:
            trial = np.minimum(lower + jump, len(levels) - 1)
            lower += jump * (quantiles.take(first + trial) < points)
        left, right = quantiles.take(first + lower), quantiles.take(first + lower + 1)
        cdf.put(body, levels[lower] + (points - left) / (right - left) * np.diff(levels)[lower])
        return cdf

    def _probits(self, z: Array, end: int, inner: int) -> Array:
        """Return the probits of a tail: the line through two quantiles; a step if it is upright."""
        last, probits = self.quantiles[:, end, None], ndtri(self.levels[[end, inner]])
        with np.errstate(all="ignore"):
            slope = (probits[0] - probits[1]) / (last - self.quantiles[:, inner, None])
            line = probits[0] + (z - last) * slope
        line[~np.isfinite(slope[:, 0]) & ~np.isnan(last[:, 0])] = np.inf if end else -np.inf
        return line
