"""Tabulated PDFs and Gaussian mixtures, as a source of rows.

Their masses are exact on any steps. The likelihood in a step is the posterior's mass over the
prior's, which stays finite where an interpolated posterior meets a prior that falls to zero.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from binference._checks import refuse
from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.bins.quadrature import piece_shapes
from binference.inputs.columns import log_reciprocal, scale_entries
from binference.inputs.continuous.cubature import log_weight
from binference.inputs.continuous.division import Divisor
from binference.inputs.interim import WAY_OUT
from binference.inputs.source import Converted, Weight
from binference.inputs.tables.interim import LOG_TINY_PRIOR, rounding_level
from binference.rows.build import assemble

_SLIVER = 1e-4  # of a cell: points this near are the same, even on a grid stored in float32
_NODES = 32  # in each cell, at which shapes and selections are taken
HINT = "A PDF gives an empty row if it has a NaN, is zero, or lies wholly outside the bins."


@dataclass(frozen=True, eq=False)
class Tabulated:
    """Densities that are linear between the points of a `grid`, or else flat between them."""

    grid: Array
    linear: bool
    tail = 0.0

    @property
    def parts(self) -> int:
        """The least number of steps that follow a PDF within a cell."""
        return 8 if self.linear else 1

    @property
    def support(self) -> tuple[float, float]:
        """The range beyond which every PDF is zero."""
        return self.grid[0], self.grid[-1]

    def checked(self, values: Array) -> Array:
        """Return a copy with rows that integrate to one; a row without a PDF is all NaN."""
        table = np.array(values, np.result_type(values.dtype.type, np.float32))
        lowest = table.min(axis=1)
        negative = lowest < -1e-6 * np.abs(table.max(axis=1))
        refuse(negative, lowest, "The PDF is negative", "If that is noise, clip it at zero.")
        np.maximum(table, 0, out=table)
        weights = self.integrator(np.array(self.support)).toarray()[:, 0].astype(table.dtype)
        with np.errstate(all="ignore"):
            table /= (table @ weights)[:, None]
        table[~np.isfinite(table.sum(axis=1))] = np.nan
        return table

    def floor(self, values: Array) -> float:
        """Return the density below which these PDFs were rounded or clipped; 0 if they were not."""
        table = self.checked(values)
        return rounding_level(table[np.isfinite(table[:, 0])])

    def integrator(self, edges: Array) -> Matrix:
        """Return the matrix that takes a table to its masses between the rising `edges`."""
        grid, cuts = self.grid, np.union1d(self.grid, edges)
        cuts = cuts[(cuts >= max(grid[0], edges[0])) & (cuts <= min(grid[-1], edges[-1]))]
        own, step = (np.searchsorted(points, cuts[:-1], "right") - 1 for points in (grid, edges))
        widths, spacing = np.diff(cuts), np.diff(grid)[own]
        t = (cuts[:-1] + widths / 2 - grid[own]) / spacing
        widths[widths < _SLIVER * np.minimum(spacing, np.diff(edges)[step])] = 0.0
        if self.linear:
            widths = np.append(widths * (1 - t), widths * t)
            own, step = np.append(own, own + 1), np.tile(step, 2)
        shape = len(grid) - (not self.linear), len(edges) - 1
        return sparse.csc_array((widths, (own, step)), shape=shape)

    def masses(self, edges: Array) -> Any:
        """Return the function that gives the masses of a table between the rising `edges`."""
        matrix = self.integrator(edges)
        if len(edges) < 64:  # BLAS wins on few columns
            matrix = matrix.toarray()
        return lambda table: table @ matrix


class Mixture:
    """Sums of normal densities, in a table of shape (N, 3, components): mean, s.d., weight."""

    grid = np.empty(0)
    parts = 16
    support = (-np.inf, np.inf)
    tail = 0.01  # a normal never ends, so this much may lie where the prior is zero

    def checked(self, means: Array, stds: Array, weights: Array | None = None) -> Array:
        """Return the table, with weights that sum to one."""
        weights = np.ones(means.shape) if weights is None else weights
        table = np.stack([means, stds, weights], axis=1, dtype=np.float64)
        negative = (table[:, 1:] < 0).any(axis=(1, 2))
        refuse(negative, None, "A width or a weight is negative", "Use NaN for a missing PDF.")
        table.transpose(0, 2, 1)[weights == 0] = 0.0, 1.0, 0.0  # unused components may hold NaN
        with np.errstate(all="ignore"):
            table[:, 2] /= table[:, 2].sum(axis=1, keepdims=True)
        table[~np.isfinite(table).all(axis=(1, 2))] = np.nan
        table[:, 1] = np.maximum(table[:, 1], 1e-100)
        return table

    def masses(self, edges: Array) -> Any:
        """Return the function that gives the masses of a table between the rising `edges`."""

        def masses(table: Array) -> Array:
            total = np.zeros((len(table), len(edges) - 1))
            for mean, std, weight in table.transpose(2, 1, 0)[..., None]:
                x = (edges - mean) / std
                # The CDF less a unit step keeps its digits in both tails.
                above = x > 0
                smooth = ndtr(-np.abs(x)) * (1 - 2 * above)
                total += weight * (np.diff(smooth) + np.diff(above))
            return np.maximum(total, 0.0)

        return masses


@dataclass(frozen=True, eq=False)
class PdfSource:
    """A `table` of PDFs of one `form`. The prior must cover them within `bins`.

    A density below `floor` was rounded or clipped.
    """

    form: Tabulated | Mixture
    table: Array
    divisor: Divisor
    bins: Bins
    floor: float

    @property
    def domain(self) -> tuple[float, float]:
        """Where guard cells may lie. Redshifts are not negative, unless the bins say so."""
        low, high = self.form.support
        return max(low, 0.0 if self.bins.edges[0].min() >= 0 else -np.inf), high

    @property
    def spacing(self) -> float:
        """The width below which the PDFs hold no detail."""
        return float(np.diff(self.form.grid).min()) if self.form.grid.size else 0.0

    def subset(self, index: Any) -> PdfSource:
        """Return the source of the objects at `index`."""
        return replace(self, table=self.table[index], divisor=self.divisor.subset(index))

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""
        steps = self._steps(basis, weight)
        spread, masses_of = _spread(steps, basis, weight), self.form.masses(steps.edges[0])
        shared = None if self.divisor.per_object else _log_prior(self.divisor, steps)
        within, unresolved = basis.bins == self.bins, self._unresolved(steps)
        outside, excluded = np.empty((2, len(self.table)))

        def chunk(rows: slice) -> tuple[Array, Array]:
            masses = masses_of(self.table[rows])
            masses = masses if steps.mask is None else masses[:, steps.mask]
            missing = np.isnan(self.table[rows].reshape(len(masses), -1)[:, 0])
            masses[missing] = 0.0
            if not within:  # a floor over a tiny prior would pass for a population
                masses[masses < unresolved] = 0.0
            log_prior = _log_prior(self.divisor.subset(rows), steps) if shared is None else shared
            outside[rows] = np.clip(1 - masses.sum(axis=1), 0.0, 1.0)
            excluded[rows] = np.vecdot(masses, log_prior == -np.inf)
            block, log_scale = scale_entries(masses, log_reciprocal(log_prior))
            return block @ spread, np.where(missing, np.nan, log_scale)

        rows = assemble(len(outside), basis.n_pieces, chunk, row_size=steps.K)
        if within:  # in guard cells, the likelihood just ends with the prior
            refuse(
                excluded > self.form.tail,
                None,
                "interim is zero where the PDF is not, so it cannot be divided out",
                f"{WAY_OUT}, or remove those bins with Bins(..., mask=...).",
            )
        meta: dict[str, Any] = {"constructor": "from_qp"}
        if shared is not None and unresolved.any() and not basis.order:
            bounds = (unresolved * np.exp(np.minimum(log_reciprocal(shared), 600))) @ spread
            with np.errstate(divide="ignore"):
                meta["log_resolution"] = np.log(bounds)
        converted = Converted(*rows, None, {"outside_fraction": outside}, meta, HINT)
        return self.divisor.finish(converted, basis)

    def _unresolved(self, steps: Bins) -> Array:
        """Return the mass under the floor in each step whose prior is tiny, and zero elsewhere."""
        if not self.floor:
            return np.zeros(steps.K)
        own, inner = (_log_prior(self.divisor, b) - np.log(b.volumes) for b in (steps, self.bins))
        return self.floor * steps.volumes * (own < inner.max() - LOG_TINY_PRIOR)

    def _steps(self, basis: Basis, weight: Weight) -> Bins:
        """Return rising steps within the cells, on which the likelihood is taken as flat."""
        cells = basis.cells
        edges = np.sort(cells.edges[0])
        if weight is not None or self.divisor.subset(slice(1)).log_cell_masses(basis) is None:
            edges = _merged(_merged(edges, self.form.grid), _cuts(cells, self.form.parts))
        active = cells.contains((edges[:-1] + edges[1:]) / 2)
        return Bins(edges, measure=cells.measures[0], mask=None if active.all() else active)


def _log_prior(divisor: Divisor, steps: Bins) -> Array:
    return np.log(steps.volumes) if divisor.prior is None else divisor.prior.log_masses(steps)


def _cuts(cells: Bins, parts: int) -> Array:
    return Basis(cells, resolution=parts).cells.edges[0]


def _merged(edges: Array, extra: Array) -> Array:
    """Add the `extra` points that lie between the rising `edges`, and are none of them."""
    position = np.interp(extra, edges, np.arange(len(edges)))
    return np.union1d(edges, extra[np.abs(position - np.rint(position)) > _SLIVER])


def _spread(steps: Bins, basis: Basis, weight: Weight) -> Matrix:
    """Return what a unit likelihood in each step adds to the average over each piece."""
    cells, per_cell = basis.cells, basis.pieces_per_cell
    edges = steps.edges[0] if weight is None else _merged(steps.edges[0], _cuts(cells, _NODES))
    fine = Bins(edges, measure=cells.measures[0])
    cell = cells.index(fine.centers)
    z, widths, cell = fine.centers[cell >= 0], fine.widths[cell >= 0], cell[cell >= 0]
    shares = widths / cells.widths[cell] * (1 if weight is None else np.exp(log_weight(weight, z)))
    entries = shares[:, None] * piece_shapes(cells.local(cell, z).reshape(-1, 1), basis.order)
    index = (
        steps.index(z).repeat(per_cell),
        (cell[:, None] * per_cell + np.arange(per_cell)).ravel(),
    )
    return sparse.csc_array((entries.ravel(), index), shape=(steps.K, basis.n_pieces))
