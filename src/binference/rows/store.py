"""The N x K matrix with its weights, read in blocks that fit in the processor's cache."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from binference._threads import ordered_map
from binference._types import Array, Matrix
from binference.rows.limits import check_size

BLOCK_ROWS = 2048
BLOCK_ENTRIES = 1 << 20
THREADED_ENTRIES = 1 << 21  # a pass over fewer is done before threads have woken
_LONGEST_RUN = 8  # blocks in one task


class Block(NamedTuple):
    """Consecutive rows, dense or CSR. `start`, the index of the first, seeds their draws."""

    values: Matrix
    weights: Array
    start: int
    unweighted: bool
    companions: Mapping[str, Matrix] = {}


Job = Callable[[Iterable[Block]], Any]


class Rows:
    """Non-negative rows of at most one, with a weight each.

    A pass applies a function of one `Block`. Its results are combined in an order that does not
    depend on the number of threads.

    Parameters
    ----------
    values : ndarray or csr_array of shape (N, K)
        Used as it is, without a copy.
    weights : ndarray of shape (N,)
        The power to which each row's likelihood is raised.
    companions : dict of str to ndarray or csr_array, optional
        Further arrays with an entry or a row per object, of which each block gets its part.

    Attributes
    ----------
    lazy : bool
        Whether the rows are read anew in every pass.
    passes : int
        The number of passes made so far.
    """

    lazy = False
    passes = 0

    def __init__(
        self, values: Matrix, weights: Array, companions: Mapping[str, Matrix] | None = None
    ) -> None:
        self.values, self.weights, self.companions = values, weights, companions or {}
        self.is_sparse = bool(sparse.issparse(values))
        self.width = int(values.shape[1])
        self.entries = int(values.nnz if self.is_sparse else values.size)
        self.total = float(weights.sum())

    def __len__(self) -> int:
        return len(self.weights)

    def map(self, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """Yield ``function(block, *args)`` for each block in turn; there is at least one."""
        for results in self._each_run(partial(_listed, function, args)):
            yield from results

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """Add up `function` over the blocks: arrays, lists (which join), or tuples of them."""
        return self._total(partial(_summed, function, args))

    def stack(self, function: Callable[..., Array], *args: Any, out: Any = None) -> Any:
        """Collect a dense `function` with one entry or row per object into one array.

        `out` may be any array that takes slices, such as a memmap or an HDF5 or Zarr array.
        """
        start = 0
        for part in self._each_run(partial(_stacked, function, args)):
            shape = (len(self), *part.shape[1:])
            if out is None:
                way_out = "Pass out= with an array on disk, or ask for fewer objects."
                check_size(len(self) * part[:1].nbytes // 8, "The result", way_out)
                out = np.empty(shape, part.dtype)
            elif start == 0:
                _check_store(out, shape, part.dtype)
            if len(part):
                out[start : start + len(part)] = part
            start += len(part)
        return out

    def take(self, index: Any) -> Rows:
        """Return the rows at the positions `index`, in memory."""
        companions = {name: part[index] for name, part in self.companions.items()}
        return Rows(self.values[index], self.weights[index], companions)

    def blocks(self, first: int = 0) -> Iterator[Block]:
        """Yield the blocks, with the rows numbered from `first`."""
        per_row = max(1, self.entries // max(1, len(self)))
        # Each block also costs a vector over the columns, which short sparse rows must outweigh.
        step = max(block_rows(per_row), min(2 * self.width, BLOCK_ENTRIES) // per_row // 16 * 16)
        for start in range(0, max(1, len(self)), step):
            stop = min(start + step, len(self))
            values, weights = _row_view(self.values, start, stop), self.weights[start:stop]
            others = {name: _row_view(part, start, stop) for name, part in self.companions.items()}
            yield Block(values, weights, first + start, bool((weights == 1).all()), others)

    @cached_property
    def _runs(self) -> list[list[Block]]:
        blocks = list(self.blocks())
        step = min(_LONGEST_RUN, 1 + len(blocks) // 16)
        return [blocks[start : start + step] for start in range(0, len(blocks), step)]

    def _each_run(self, job: Job) -> Iterator[Any]:
        """Yield what `job` makes of each run of consecutive blocks."""
        self.passes += 1
        return (ordered_map if self.entries >= THREADED_ENTRIES else map)(job, self._runs)

    def _total(self, job: Job) -> Any:
        return reduce(add, self._each_run(job))


def block_rows(per_row: int) -> int:
    """Return the length of a block whose rows store `per_row` numbers each."""
    return min(max(BLOCK_ENTRIES // max(1, per_row) // 16 * 16, 16), BLOCK_ROWS)


def add(total: Any, part: Any) -> Any:
    """Add two results of a block function."""
    return tuple(map(add, total, part)) if isinstance(part, tuple) else total + part


def join(parts: Sequence[Matrix]) -> Matrix:
    """Put arrays below one another; the result is sparse if any of them is."""
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _listed(function: Callable[..., Any], args: Any, blocks: Iterable[Block]) -> list[Any]:
    return [function(block, *args) for block in blocks]


def _summed(function: Callable[..., Any], args: Any, blocks: Iterable[Block]) -> Any:
    return reduce(add, (function(block, *args) for block in blocks))


def _stacked(function: Callable[..., Any], args: Any, blocks: Iterable[Block]) -> Array:
    return join(_listed(function, args, blocks))


def _check_store(out: Any, shape: tuple[int, ...], dtype: Any) -> None:
    found = getattr(out, "shape", None)
    if found != shape or not np.can_cast(dtype, out.dtype, "same_kind"):
        kind = type(out).__name__ if found is None else f"shape {found} and type {out.dtype}"
        raise ValueError(f"out must be an array of shape {shape} that holds {dtype}, not {kind}.")


def _row_view(values: Matrix, start: int, stop: int) -> Matrix:
    """Slice rows without a copy, which SciPy's own slicing of a CSR matrix would make."""
    if not sparse.issparse(values):
        return values[start:stop]
    first, last = values.indptr[start], values.indptr[stop]
    view = sparse.csr_array((stop - start, values.shape[1]), dtype=values.dtype)
    view.data, view.indices = values.data[first:last], values.indices[first:last]
    view.indptr = values.indptr[start : stop + 1] - first
    return view
