"""The N x K matrix with its weights, read in blocks that fit in the processor's cache."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix

BLOCK_ROWS = 2048
BLOCK_ENTRIES = 1 << 20
THREADED_ENTRIES = 1 << 19  # a pass over fewer is done before threads have started

_n_threads = ContextVar("n_threads", default=1)


@contextmanager
def threads(n_threads: int) -> Iterator[None]:
    """Share the blocks of every large pass among threads. The results do not change at all."""
    token = _n_threads.set(n_threads)
    try:
        yield
    finally:
        _n_threads.reset(token)


class Block(NamedTuple):
    """Consecutive rows, dense or CSR. `start`, the index of the first, seeds their draws."""

    values: Matrix
    weights: Array
    start: int
    unweighted: bool


class Rows:
    """Non-negative rows of at most one, with a weight each.

    Parameters
    ----------
    values : ndarray or csr_array of shape (N, K)
        Used as it is, without a copy.
    weights : ndarray of shape (N,)
        The power to which each row's likelihood is raised.
    """

    def __init__(self, values: Matrix, weights: Array) -> None:
        self.values, self.weights = values, weights
        self.is_sparse = bool(sparse.issparse(values))
        self.width = int(values.shape[1])
        self.entries = int(values.nnz if self.is_sparse else values.size)
        self.total = float(weights.sum())

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def _blocks(self) -> list[Block]:
        per_row = max(1, self.entries // max(1, len(self)))
        step = int(np.clip(BLOCK_ENTRIES // per_row // 16 * 16, 16, BLOCK_ROWS))
        blocks = []
        for start in range(0, max(1, len(self)), step):
            weights = self.weights[start : start + step]
            values = _row_view(self.values, start, start + len(weights))
            blocks.append(Block(values, weights, start, bool((weights == 1).all())))
        return blocks

    def map(self, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """Yield ``function(block, *args)`` for each block in turn; there is at least one."""
        n_threads = min(_n_threads.get(), len(self._blocks))
        if n_threads > 1 and self.entries >= THREADED_ENTRIES:
            return _threaded(lambda block: function(block, *args), self._blocks, n_threads)
        return (function(block, *args) for block in self._blocks)

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """Add up `function`, which returns an array or a tuple of arrays, over the blocks."""
        parts = self.map(function, *args)
        total = next(parts)
        for part in parts:
            total = tuple(map(np.add, total, part)) if isinstance(part, tuple) else total + part
        return total

    def stack(self, function: Callable[..., Array], *args: Any) -> Array:
        """Collect a dense `function` with one entry or row per object into one array."""
        out = None
        for block, part in zip(self._blocks, self.map(function, *args), strict=True):
            if out is None:
                out = np.empty((len(self), *part.shape[1:]), part.dtype)
            out[block.start : block.start + len(part)] = part
        assert out is not None
        return out

    def take(self, index: Any) -> Rows:
        """Return the rows at `index`."""
        return Rows(self.values[index], self.weights[index])


def _threaded(
    function: Callable[[Block], Any], blocks: list[Block], n_threads: int
) -> Iterator[Any]:
    """Yield the results in order. Few are under way, which bounds memory and the wait on Ctrl-C."""
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for block in blocks:
            # The context carries the caller's `numpy.errstate`.
            pending.append(pool.submit(copy_context().run, function, block))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _row_view(values: Matrix, start: int, stop: int) -> Matrix:
    """Slice rows without a copy, which SciPy's own slicing of a CSR matrix would make."""
    if not sparse.issparse(values):
        return values[start:stop]
    first, last = values.indptr[start], values.indptr[stop]
    view = sparse.csr_array((stop - start, values.shape[1]), dtype=values.dtype)
    view.data, view.indices = values.data[first:last], values.indices[first:last]
    view.indptr = values.indptr[start : stop + 1] - first
    return view
