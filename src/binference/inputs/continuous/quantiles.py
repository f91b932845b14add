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
from binference.inputs.continuous.cubature import log_weight
from binference.inputs.continuous.division import Divisor, divide
from binference.inputs.continuous.outside import OUTSIDE_HINT, apply_loss, loss, outside_fraction
from binference.inputs.source import Converted, Weight
from binference.rows.build import assemble, exponentiate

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
    unbounded = np.isin(levels, (0, 1)) & np.isinf(quantiles).any(axis=0)
    quantiles, levels = quantiles[:, ~unbounded], levels[~unbounded]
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
            outside[rows] = outside_fraction(part._below_edge(cells), cells)
            terms = exponentiate(part._log_terms(basis, fine, weight))
            block, log_scale = apply_loss(*terms, part.distance(*cells.extent)[1])
            return (block.reshape(-1, steps) @ shapes).reshape(len(block), -1), log_scale

        rows = assemble(len(outside), basis.n_pieces, chunk, row_size=fine.K + len(self.levels))
        converted = Converted(
            *rows,
            per_object={"outside_fraction": outside},
            meta={"constructor": "from_quantiles"},
            empty_hint=OUTSIDE_HINT,
        )
        return self.divisor.finish(converted, basis)

    def _below_edge(self, cells: Bins) -> Any:
        return lambda edge: self._cdf(_closed(np.array([edge]), cells))[:, 0]

    def _log_terms(self, basis: Basis, fine: Bins, weight: Weight) -> Array:
        """Return the log of each step's contribution to the mean likelihood of its cell."""
        edges = _closed(fine.edges[0], fine)
        rising = slice(None, None, 1 if edges[0] < edges[-1] else -1)
        masses = np.diff(self._cdf(edges[rising]), axis=1)[:, rising][:, fine.axis_index[0]]
        with np.errstate(divide="ignore"):
            logs, z = np.log(np.fmax(masses, 0.0)), fine.centers
        if fine is basis.cells:
            log_prior: Any = self.divisor.log_cell_masses(basis)
        else:
            log_prior = np.log(fine.widths * (fine.K // basis.cells.K) / np.abs(fine.jacobian(z)))
            if self.divisor.prior is not None:
                owners = np.arange(len(logs) if self.divisor.per_object else 1)
                points = z[:, None].repeat(len(owners), axis=1)
                log_prior = log_prior + self.divisor.prior.log_pdf(points, owners).T
        # The tails are our own addition, so they may end where the prior does.
        tails = (z < self.quantiles[:, :1]) | (z > self.quantiles[:, -1:])
        logs[tails & (log_prior == -np.inf)] = -np.inf
        logs = divide(logs, log_prior)
        return logs if weight is None else logs + log_weight(weight, z)

    def _cdf(self, z: Array) -> Array:
        """Return the probability of lying strictly below each of the rising `z`."""
        quantiles, levels = self.quantiles, self.levels
        n, slots = len(quantiles), len(z) + 1
        first_above = np.searchsorted(z, quantiles, side="right") + slots * np.arange(n)[:, None]
        tally = np.bincount(first_above.ravel(), minlength=n * slots).reshape(n, slots)
        below = tally[:, :-1].cumsum(axis=1)
        upper = np.clip(below, 1, len(levels) - 1)
        left, right = (np.take_along_axis(quantiles, i, axis=1) for i in (upper - 1, upper))
        with np.errstate(all="ignore"):
            t = (z - left) / (right - left)
            cdf = levels[upper - 1] + t * np.diff(levels)[upper - 1]
            for beyond, end, inner in ((below == 0, 0, 1), (below == len(levels), -1, -2)):
                # The normal CDF through the two outermost quantiles; a step if they coincide.
                probits, past = ndtri(levels[[end, inner]]), np.abs(t[beyond] + end)
                tail = ndtr(probits[0] + past * (probits[0] - probits[1]))
                cdf[beyond] = np.where(np.isnan(tail), -end, tail)
        return np.maximum.accumulate(cdf, axis=1)


def _closed(edges: Array, bins: Bins) -> Array:
    """Move the highest edge of `bins` up by a hair, so that an atom on it lies inside."""
    return np.where(edges == bins.edges[0].max(), np.nextafter(edges, np.inf), edges)
