"""Changes to the columns of the matrix that leave every row with a maximum of one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from binference._arrays import sparse_where
from binference._types import Array, Matrix
from binference.inputs.source import Converted
from binference.rows.build import CHUNK_ENTRIES, assemble, exponentiate, row_max


def scale_entries(block: Matrix, log_factor: Array) -> tuple[Matrix, Array | float]:
    """Return ``block * exp(log_factor)`` as a block and a log scale, at any magnitude of either.

    `log_factor` has one entry per column or, for a dense block, one per entry.
    """
    if log_factor.ndim == 1 and np.isfinite(log_factor[0]) and np.all(log_factor == log_factor[0]):
        return block, log_factor[0]
    if log_factor.ndim == 1 and not sparse.issparse(block) and np.isfinite(log_factor.max()):
        scaled = block * np.exp(relative := log_factor - log_factor.max())
        # A plain product serves if whatever may have underflowed is negligible in every row.
        if relative[relative > -np.inf].min() > -600 and np.all(row_max(scaled) > 1e-200):
            return scaled, log_factor.max()
    with np.errstate(divide="ignore"):
        if not sparse.issparse(block):
            return exponentiate(np.log(block) + log_factor)
        block.data = np.log(block.data) + log_factor[block.indices]
    top = row_max(block)
    top[top == -np.inf] = 0.0
    block.data = np.exp(block.data - np.repeat(top, np.diff(block.indptr)))
    return block, top


def log_reciprocal(log_values: Array) -> Array:
    """Return the log of one over each value, taking one over zero as zero."""
    return np.where(log_values > -np.inf, -log_values, -np.inf)


def entries_per_row(values: Matrix) -> int:
    """Return how many numbers a row stores on average."""
    return int(values.size) // max(1, values.shape[0]) + 1


def entries_from(block: Matrix, least: float) -> Matrix:
    """Return a CSR block in which the entries below `least` are left out."""
    if sparse.issparse(block):
        return block.multiply(block >= least) if least else block.copy()
    return sparse_where(block, block >= least if least else block > 0)


def divide_columns(converted: Converted, divisor: Array) -> Converted:
    """Divide each column by its `divisor`; those with a divisor of zero become zero."""
    values = converted.values
    with np.errstate(divide="ignore"):
        log_factor = log_reciprocal(np.log(divisor))

    def chunk(rows: slice) -> tuple[Matrix, Array]:
        block, log_scale = scale_entries(values[rows], log_factor)
        return block, log_scale + converted.log_scale[rows]

    divided, log_scale = assemble(
        values.shape[0], len(divisor), chunk, row_size=entries_per_row(values)
    )
    return replace(converted, values=divided, log_scale=log_scale)


def append_columns(converted: Converted, log_columns: Array) -> Converted:
    """Append columns of shape (N, B), given as logs on the scale of the unnormalised rows."""
    values = converted.values

    def chunk(rows: slice) -> tuple[Matrix, Array]:
        own = converted.log_scale[rows]
        missing = np.isnan(own) | np.isnan(log_columns[rows]).any(axis=1)
        logs = np.column_stack([own, log_columns[rows]])
        logs[missing] = -np.inf
        factors, top = exponentiate(logs)
        top[missing] = np.nan
        if sparse.issparse(values):
            parts = [values[rows].multiply(factors[:, :1]), sparse.csr_array(factors[:, 1:])]
            return sparse.hstack(parts, format="csr"), top
        return np.hstack([values[rows] * factors[:, :1], factors[:, 1:]]), top

    n, width = values.shape
    joined, log_scale = assemble(
        n,
        width + log_columns.shape[1],
        chunk,
        sparse=sparse.issparse(values),
        row_size=entries_per_row(values),
    )
    return replace(converted, values=joined, log_scale=log_scale)


def take_rows(converted: Converted, index: Array, in_place: bool = False) -> Converted:
    """Return the objects at the integer positions `index`.

    With `in_place`, `index` must increase, and a dense matrix that is still writable (so not yet
    shared) closes ranks without a second copy.
    """
    values, counts = converted.values, converted.cell_counts
    if not in_place or sparse.issparse(values) or not values.flags.writeable:
        values = values[index]
    else:
        kept, step = values[: len(index)], max(1, CHUNK_ENTRIES // values.shape[1])
        for start in range(0, len(index), step):
            kept[start : start + step] = values[index[start : start + step]]
        values = kept
    return replace(
        converted,
        values=values,
        log_scale=converted.log_scale[index],
        per_object={key: value[index] for key, value in converted.per_object.items()},
        cell_counts=None if counts is None else counts.subset(index),
    )
