"""Reading a response matrix, whatever its labels, grid shapes and flow bins."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import as_float, refuse
from binference._labels import axis_labels
from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.bins.overlap import grid_places
from binference.bins.per_bin import bin_order, refuse_bins
from binference.inputs.binned.migration import guard_columns
from binference.inputs.tables.frames import check_frame

COLUMN_ROUNDING = 1e-3  # by how much a column of printed probabilities may exceed one


def read_matrix(
    matrix: Any, bins: Bins | Basis | None, measured_bins: Bins | None, scale: str, flow: bool
) -> tuple[Matrix, Basis, Bins, dict[str, Array]]:
    """Return the matrix, basis, measured bins and guards of `Response.from_matrix`."""
    check_frame(matrix, "matrix", None if bins is None else Basis.coerce(bins).cells)
    values = _entries(matrix)
    if values.ndim != 2 and (bins is None or measured_bins is None):
        raise ValueError(f"matrix has shape {values.shape}, so it needs bins and measured_bins.")
    basis = Basis.coerce(_categories(matrix, values, 1) if bins is None else bins)
    if measured_bins is None:
        measured_bins = _categories(matrix, values, 0)
    if basis.order:
        raise ValueError(
            "bins has order 1, but a matrix does not say how the response varies within a "
            "bin. Use order 0, or Response.from_events."
        )
    values = _flatten(values, measured_bins, basis.cells, flow)
    rows = _positions(matrix, values, 0, measured_bins, flow)
    columns = _positions(matrix, values, 1, basis.cells, flow)
    kept = values[rows]
    guards = {}
    if flow and basis.cells.ordered:
        sides = _flow_sides(basis.cells)
        guards = guard_columns(sides, kept * sides.any(axis=1))
    kept = kept[:, columns]
    if scale == "probability":
        kept = _as_probabilities(kept, basis.cells)
    return kept, basis, measured_bins, guards


def _entries(matrix: Any) -> Matrix:
    """Convert `matrix` to float64, dense or CSR, and check its entries."""
    if sparse.issparse(matrix):
        values = sparse.csr_array(matrix, dtype=np.float64, copy=True)
        values.sum_duplicates()
        entries = values.data
    else:
        values = entries = as_float(matrix, "matrix")
    bad = ~np.isfinite(entries) | (entries < 0)
    refuse(bad, entries, "matrix is negative or not finite", "Use 0 where nothing migrates.")
    return values


def _categories(matrix: Any, values: Matrix, axis: int) -> Bins:
    labels = axis_labels(matrix, axis)
    return Bins.categories(values.shape[axis] if labels is None else labels)


def _grid_shape(bins: Bins, flow: bool) -> tuple[int, ...]:
    return tuple(size + 2 * (flow and bins.ordered) for size in bins.shape)


def _flatten(values: Matrix, measured_bins: Bins, cells: Bins, flow: bool) -> Matrix:
    """Check the shape of a matrix, and give it one measured and one true axis."""
    measured, true = _grid_shape(measured_bins, flow), _grid_shape(cells, flow)
    if values.shape in (measured + true, (prod(measured), *true), (*measured, prod(true))):
        return values.reshape(prod(measured), prod(true))
    rows = (prod(measured), prod(measured) if flow else measured_bins.K)
    columns = (prod(true), prod(true) if flow else cells.K)
    if values.ndim == 2 and values.shape[0] in rows and values.shape[1] in columns:
        return values
    if values.shape in (true + measured, (cells.K, measured_bins.K)) or values.shape[0] in columns:
        hint = "It may be transposed: the measured axis comes first."
    elif values.shape[-1] == true[-1] + 2:
        hint = "If it includes under- and overflow bins, pass flow=True."
    else:
        hint = "To change the true bins, give the matrix its own and call rebin."
    raise ValueError(
        f"matrix has shape {values.shape}, but the bins need {measured + true}. {hint}"
    )


def _positions(matrix: Any, values: Matrix, axis: int, bins: Bins, flow: bool) -> Array:
    """Return where each of `bins` is along one axis of the flattened matrix."""
    labels = axis_labels(matrix, axis) if np.ndim(matrix) == 2 else None
    if labels is not None and len(labels) == bins.K:
        return bin_order(bins, labels, f"matrix's {('row', 'column')[axis]} index")
    if values.shape[axis] == bins.K:
        return np.arange(bins.K)
    if flow and bins.ordered:
        return np.flatnonzero(~_flow_sides(bins).any(axis=1))[grid_places(bins)]
    return grid_places(bins)


def _flow_sides(bins: Bins) -> Array:
    """Return the side of each cell of the grid with flow bins, as `guard_columns` takes them."""
    axes = [
        np.r_[-1, np.zeros(edges.size - 1, int), 1] * (1 if edges[-1] > edges[0] else -1)
        for edges in bins.edges
    ]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, bins.ndim)


def _as_probabilities(matrix: Matrix, cells: Bins) -> Matrix:
    """Refuse columns that sum to more than one, and remove any excess that is only rounding."""
    sums = matrix.sum(axis=0)
    refuse_bins(
        sums > 1 + COLUMN_ROUNDING,
        cells,
        f"matrix has true columns that sum to more than 1, up to {sums.max():.6g},",
        "If it holds event counts, divide each column by the number of events generated in that "
        "true bin. If it is transposed, pass matrix.T: rows are measured bins. For an effective "
        "area or exposure, pass scale='exposure'.",
    )
    scaled = matrix * (1 / np.maximum(sums, 1))
    return scaled.tocsr() if sparse.issparse(scaled) else scaled
