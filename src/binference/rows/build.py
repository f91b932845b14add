"""Build the matrix a few rows at a time, so that it exists once and no temporary rivals it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from binference._threads import ordered_map
from binference._types import Array, Matrix
from binference.rows.limits import check_size

CHUNK_ENTRIES = 1 << 16
_RUN = 32  # chunks in one thread's task
# Smaller entries cannot matter, and their products would be subnormal numbers, which are slow.
NEGLIGIBLE = 1e-100

Chunk = Callable[[slice], tuple[Matrix, Any]]


def assemble(
    n: int,
    width: int,
    chunk: Chunk,
    *,
    sparse: bool | None = None,
    row_size: int | None = None,
    threaded: bool = False,
) -> tuple[Matrix, Array]:
    """Collect blocks of rows into one matrix whose rows have a maximum of one.

    Parameters
    ----------
    n, width : int
        The shape of the matrix.
    chunk : callable
        Takes a slice of rows and returns ``(block, log_scale)``: finite non-negative values,
        dense or CSR, and the log of a factor that each row has lost. A dense block is only
        read; a CSR block may be overwritten.
    sparse : bool, optional
        Whether to return CSR. By default the first block decides.
    row_size : int, optional
        How many numbers `chunk` handles per row, if not `width`. It sets the length of a slice.
    threaded : bool
        Whether `chunk` may run on several threads at once.

    Returns
    -------
    values : ndarray or csr_array of shape (n, width)
    log_scale : ndarray of shape (n,)
        The log of each row's true maximum, which is ``-inf`` for a row of zeros.
    """
    if n == 0:
        return (csr_array((0, width)) if sparse else np.empty((0, width))), np.empty(0)
    step = max(1, CHUNK_ENTRIES // max(1, width if row_size is None else row_size))
    slices = [slice(start, min(start + step, n)) for start in range(0, n, step)]
    first = chunk(slices[0])

    def made(rows: slice) -> tuple[Matrix, Any]:
        return chunk(rows) if rows.start else first

    if issparse(first[0]) if sparse is None else sparse:
        return _collect_sparse(n, width, ((rows, *made(rows)) for rows in slices))
    return _collect_dense(n, width, made, slices, threaded)


def exponentiate(log_block: Array) -> tuple[Array, Array]:
    """Return ``(block, log_scale)`` for rows of logs, without overflow or underflow."""
    top = row_max(log_block)
    top[top == -np.inf] = 0.0
    block = log_block - top[:, None]
    # The exponential is many times slower where it underflows.
    np.maximum(block, np.log(NEGLIGIBLE) - 1, out=block)
    np.exp(block, out=block)
    block *= block >= NEGLIGIBLE
    return block, top


def row_max(block: Matrix) -> Array:
    """Return the largest entry of each row of a dense or a non-negative CSR block."""
    if issparse(block):
        top = np.zeros(block.shape[0])
        filled = np.flatnonzero(np.diff(block.indptr))
        top[filled] = np.maximum.reduceat(block.data, block.indptr[filled])
        return top
    # Along a short last axis, NumPy's argmax is several times faster than its max.
    return block[np.arange(len(block)), block.argmax(axis=1)]


def _divisors(block: Matrix) -> tuple[Array, Array]:
    """Return what to divide each row by, and the log of its maximum."""
    top = row_max(block).astype(np.float64, copy=False)
    with np.errstate(divide="ignore"):
        log_top = np.log(top)
    top[top == 0] = 1.0
    return top, log_top


def _collect_dense(
    n: int, width: int, chunk: Chunk, slices: list[slice], threaded: bool
) -> tuple[Array, Array]:
    check_size(n * width)
    values, log_scale = np.empty((n, width)), np.empty(n)

    def fill(run: list[slice]) -> None:
        for rows in run:
            given, log_factor = chunk(rows)
            block = given.toarray() if issparse(given) else given
            top, log_top = _divisors(block)
            out = np.divide(block, top[:, None], out=values[rows])
            # Zeros are common, and two comparisons cost less than a product with a mask.
            if np.count_nonzero(out < NEGLIGIBLE) > np.count_nonzero(out == 0):
                out *= out >= NEGLIGIBLE
            log_scale[rows] = log_top + log_factor

    runs = [slices[start : start + _RUN] for start in range(0, len(slices), _RUN)]
    list((ordered_map if threaded else map)(fill, runs))
    return values, log_scale


def _collect_sparse(n: int, width: int, blocks: Iterator[Any]) -> tuple[Matrix, Array]:
    data, indices = np.empty(0), np.empty(0, np.int32)
    indptr, log_scale = np.zeros(n + 1, np.int32), np.empty(n)
    for rows, given, log_factor in blocks:
        block = csr_array(given, dtype=np.float64)
        block.sum_duplicates()
        top, log_top = _divisors(block)
        block.data /= np.repeat(top, np.diff(block.indptr))
        block.data *= block.data >= NEGLIGIBLE
        block.eliminate_zeros()
        start = int(indptr[rows.start])
        stop = start + block.nnz
        check_size(stop)
        if stop > len(data):  # growing in place spares the second copy that joining would make
            data.resize(stop + stop // 8, refcheck=False)
            indices.resize(len(data), refcheck=False)
        data[start:stop], indices[start:stop] = block.data, block.indices
        indptr[rows.start + 1 : rows.stop + 1] = block.indptr[1:] + start
        log_scale[rows] = log_top + log_factor
    data.resize(indptr[-1], refcheck=False)
    indices.resize(indptr[-1], refcheck=False)
    return csr_array((data, indices, indptr), shape=(n, width)), log_scale
