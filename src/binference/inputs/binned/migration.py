"""Tallying where simulated events of each true bin are measured."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from binference._checks import SHOWN, as_float, refuse
from binference._labels import order_coordinates
from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.bins.per_bin import refuse_bins
from binference.bins.quadrature import piece_shapes
from binference.inputs.binned.tallies import (
    align_events,
    effective_counts,
    event_flags,
    event_weights,
)

DENSE_SIZE = 1_000_000  # larger tallies are stored sparse
CANCELLED = 1e-12  # a sum of signed weights this far below zero is rounding


class Migration(NamedTuple):
    """The tallies of a simulation, named as the attributes of `Response`."""

    matrix: Matrix
    trials: Array
    guards: dict[str, Array]
    fakes: Array | None


def _is_typed(values: Any) -> bool:
    """Whether labels are all NumPy numbers or all NumPy text, and so need no loop."""
    return isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biufU"


def missing_labels(values: Any) -> Array:
    """Mark labels that are masked, None, NaN or pandas' missing value."""
    if _is_typed(values):
        return np.asarray(np.ma.filled(values != values, True))  # only NaN differs from itself
    labels: Array = np.ma.filled(np.ma.asarray(values, dtype=object), np.nan)
    # pandas' NA cannot be compared with anything, so go by how they print; the text "None" stays.
    missing = np.isin(labels.astype(str), ("None", "nan", "<NA>"))
    missing[missing] = [not isinstance(label, str) for label in labels[missing]]
    return missing


def locate(values: Any, bins: Bins, name: str) -> tuple[Array, Array]:
    """Return each event's bin (-1 for none), and whether its value is missing."""
    values = order_coordinates(values, bins.names)
    kind = None if _is_typed(values) else object
    array = as_float(values, name) if bins.ordered else np.asarray(values, kind)
    if array.ndim == 0 or array.shape[1:] != (() if bins.ndim == 1 else (bins.ndim,)):
        shape = "(n,)" if bins.ndim == 1 else f"(n, {bins.ndim})"
        raise ValueError(f"{name} must have shape {shape} for these bins, not {array.shape}.")
    if bins.ordered:
        absent = np.isnan(array).reshape(len(array), bins.ndim).any(axis=1)
        return bins.index(array), np.asarray(absent)
    missing = missing_labels(values)
    index = np.where(missing, -1, bins.index(array))
    unknown = (index < 0) & ~missing
    shown = array[unknown][:SHOWN].tolist()
    refuse(unknown, None, f"{name} has unknown labels, such as {shown},", "Add them to the bins.")
    return index, missing


def guard_columns(sides: Array, columns: Matrix) -> dict[str, Array]:
    """Sum the `columns` that lie on the same side of the true bins, and name each sum.

    `sides` has a row per column, and holds -1 below an axis's range, 1 above it and 0 within it.
    """
    ndim = sides.shape[1]
    code = (sides + 1) @ 3 ** np.arange(ndim)
    guards = {}
    for value, first in zip(*np.unique(code, return_index=True), strict=True):
        words = [
            ("underflow" if side < 0 else "overflow") + (f" of axis {axis}" if ndim > 1 else "")
            for axis, side in enumerate(sides[first])
            if side
        ]
        guards[", ".join(words) or "masked"] = columns @ (code == value).astype(float)
    return {name: template for name, template in guards.items() if template.any()}


def _refuse_negative_sums(sums: Matrix, columns: list[str] | Basis, measured_bins: Bins) -> None:
    """Name the cells of a tally, whose last row may hold missed events, that are negative."""
    entries = sparse.coo_array(sums)
    bad = np.flatnonzero(entries.data < -CANCELLED * np.abs(entries.data).max(initial=0))
    if bad.size:
        shown = []
        for row, column in zip(entries.row[bad[:SHOWN]], entries.col[bad[:SHOWN]], strict=True):
            measured = measured_bins.describe(row) if row < measured_bins.K else "nowhere"
            if isinstance(columns, Basis):
                true = "true " + columns.cells.describe(columns.piece_cell[column])
            else:
                true = columns[column]
            shown.append(f"{true}, measured {measured}")
        raise ValueError(
            f"weights have a negative sum in {bad.size} cells (first: {'; '.join(shown)}), which "
            "is not a probability. Use wider bins or more simulated events."
        )


def _tally_inside(
    true: Any, cell: Array, row: Array, weights: Array, basis: Basis, measured_bins: Bins
) -> tuple[Matrix, Array]:
    """Return the response matrix and the effective number of events behind each column."""
    inside = cell >= 0
    piece, row, weights = cell[inside], row[inside], weights[inside]
    if basis.order:
        shares = piece_shapes(basis.cells.local(piece, as_float(true, "true")[inside]), 1)
        corners = shares.shape[1]
        piece = (corners * piece[:, None] + np.arange(corners)).ravel()
        row, weights = np.repeat(row, corners), (weights[:, None] * shares).ravel()
    row = np.where(row < 0, measured_bins.K, row)
    sums = sparse.csr_array((weights, (row, piece)), shape=(measured_bins.K + 1, basis.n_pieces))
    _refuse_negative_sums(sums, basis, measured_bins)
    total, trials = effective_counts(piece, weights, basis.n_pieces)
    refuse_bins(
        np.bincount(basis.piece_cell, total <= 0) > 0,
        basis.cells,
        "The response is unknown, since true has no events with any weight,",
        "Add such events, use wider bins, or remove those bins with Bins(..., mask=...).",
    )
    matrix = sparse.csr_array(sums[:-1].maximum(0).multiply(1 / total))
    return matrix.toarray() if np.prod(matrix.shape) <= DENSE_SIZE else matrix, trials


def tally_events(
    true: Any, measured: Any, basis: Basis, measured_bins: Bins, found: Any, weights: Any
) -> Migration:
    """Tally the events of `Response.from_events`."""
    true = order_coordinates(true, basis.bins.names)
    cell, fake = locate(true, basis.cells, "true")
    row = locate(measured, measured_bins, "measured")[0]
    row = align_events(row, measured, true, cell.size, "measured")
    if found is not None:
        row = np.where(event_flags(found, true, cell.size), row, -1)
    weights = event_weights(weights, true, cell.size)
    matrix, trials = _tally_inside(true, cell, row, weights, basis, measured_bins)

    outside = {}
    entering = np.flatnonzero((cell < 0) & ~fake & (row >= 0))
    if entering.size:
        where = (row[entering], np.arange(entering.size))
        columns = sparse.csr_array((weights[entering], where), (measured_bins.K, entering.size))
        z = as_float(true, "true")[entering].reshape(entering.size, -1)
        low, high = basis.cells.extent
        outside = guard_columns((z > high) * 1 - (z < low), columns)
    fake &= row >= 0
    outside["fakes"] = np.bincount(row[fake], weights[fake], measured_bins.K).astype(float)
    _refuse_negative_sums(np.column_stack([*outside.values()]), [*outside], measured_bins)
    guards = {name: sums.clip(0) for name, sums in outside.items() if sums.max() > 0}
    fakes = guards.pop("fakes", None)
    return Migration(matrix, trials, guards, fakes)
