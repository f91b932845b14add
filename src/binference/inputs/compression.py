"""Merging of identical rows into one row with their total weight."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from binference._types import Array
from binference.inputs.columns import entries_per_row
from binference.inputs.source import Converted
from binference.rows.build import assemble
from binference.rows.store import Block, Rows

MIXERS = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)  # those of SplitMix64


def group_rows(rows: Rows, decimals: int | None = None) -> tuple[Array, Array]:
    """Return the first row of each group of equal rows, in order, and the group of each row."""
    keys = np.random.default_rng(0).integers(2**64, size=(rows.width, 2), dtype=np.uint64)
    prints = rows.stack(_fingerprints, keys | np.uint64(1), decimals)
    order = prints[:, 0].argsort()
    starts = np.ones(len(order), bool)
    starts[1:] = np.diff(prints[order, 0]) | np.diff(prints[order, 1])
    leader = np.empty_like(order)
    leader[order] = np.minimum.reduceat(order, np.flatnonzero(starts))[np.cumsum(starts) - 1]
    leads = leader == np.arange(len(order))
    return np.flatnonzero(leads), (np.cumsum(leads) - 1)[leader]


def merge_rows(converted: Converted, weights: Array, group: Array) -> tuple[Converted, Array]:
    """Return each group's weighted mean row and its total weight.

    The mean is exact for equal rows. For nearly equal ones it cancels the first-order error in
    the log-likelihood and, unlike a rounded row, never makes a possible bin impossible.
    """
    totals = np.bincount(group, weights)
    shares = (weights / totals[group], (group, np.arange(len(group))))
    mean = sparse.csr_array(shares, shape=(len(totals), len(group)))
    values = converted.values
    merged, log_scale = assemble(
        len(totals),
        values.shape[1],
        lambda rows: (mean[rows] @ values, mean[rows] @ converted.log_scale),
        sparse=sparse.issparse(values),
        row_size=entries_per_row(values),
    )
    converted = replace(converted, per_object={}, cell_counts=None)
    return replace(converted, values=merged, log_scale=log_scale), totals


def _fingerprints(block: Block, keys: Array, decimals: int | None) -> Array:
    """Hash each row to 128 bits, which sort far faster than the rows themselves."""
    values = block.values
    data = values.data if sparse.issparse(values) else values
    # Adding zero makes a copy, and turns -0.0 into 0.0, which the mixing leaves at zero.
    bits = ((data if decimals is None else data.round(decimals)) + 0.0).view(np.uint64)
    for mixer in MIXERS:
        bits ^= bits >> np.uint64(30)
        bits *= mixer
    if sparse.issparse(values):
        bits = sparse.csr_array((bits, values.indices, values.indptr), values.shape)
    return bits @ keys
