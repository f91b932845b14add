"""The steps that turn arrays on disk or on a cluster into rows, applied a piece at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from binference._types import Array
from binference.rows.cluster import DaskParts
from binference.rows.files import FileParts, is_dask
from binference.rows.limits import check_size
from binference.rows.store import block_rows

_PIECE_BLOCKS = 4  # converted at once: enough to spread Python's overhead, few enough for a cache
_PART_ENTRIES = 1 << 25

Pieces = Iterator[tuple[Any, int]]
Steps = tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...]


class PerObject(NamedTuple):
    """An argument of a step that has an entry for each row of the input."""

    array: Any


class _Slot(NamedTuple):
    number: int


@dataclass(frozen=True, eq=False)
class Recipe:
    """A chain of in-memory functions, each applied to the result of the one before.

    A *piece* is what they make of a few thousand consecutive objects. Positions count only the
    objects that are left.

    Attributes
    ----------
    n_input : int
        The length of the arrays.
    width : int
        About how many numbers the steps make for each object.
    removed : ndarray of int
        The rows of the arrays that are left out, in order.
    passes : list of int
        The count of passes, which derived recipes share.
    """

    n_input: int
    width: int
    arrays: tuple[Any, ...] = ()
    steps: Steps = ()
    removed: Array = field(default_factory=lambda: np.empty(0, np.intp))
    passes: list[int] = field(default_factory=lambda: [0])

    def __len__(self) -> int:
        return self.n_input - len(self.removed)

    def then(self, function: Callable[..., Any], *args: Any) -> Recipe:
        """Add a step. Of each `PerObject` among `args`, it will get the entries of the piece."""
        arrays, slots = list(self.arrays), list(args)
        for place, arg in enumerate(args):
            if isinstance(arg, PerObject):
                slots[place] = _Slot(len(arrays))
                arrays.append(arg.array)
        return replace(self, arrays=tuple(arrays), steps=(*self.steps, (function, tuple(slots))))

    def per_object(self, array: Array) -> PerObject:
        """Make an argument of an array in memory, with an entry for each object that is left."""
        return PerObject(np.insert(array, self._gaps, 0) if len(self.removed) else array)

    def without(self, positions: Array) -> Recipe:
        """Leave out the objects at `positions`."""
        return replace(self, removed=np.union1d(self.removed, self.input_rows(positions)))

    def input_rows(self, positions: Array) -> Array:
        """Return where the objects at `positions` are in the arrays."""
        return positions + self._gaps.searchsorted(positions, "right")

    def map(self, job: Callable[[Pieces], Any]) -> Iterator[Any]:
        """Yield, for each part of the arrays, what `job` makes of its (piece, first position)s."""
        task = self._task(job)
        return self._parts.map([(part, task) for part in range(len(self._parts.bounds) - 1)])

    def sum(self, job: Callable[[Pieces], Any]) -> Any:
        """Add up what `map` would yield, where the parts are."""
        return self._parts.sum(self._task(job))

    def at(self, positions: Array) -> Any:
        """Return the piece that holds the objects at `positions`."""
        check_size(len(positions) * self.width, way_out="Ask for fewer objects.")
        rows, bounds = self.input_rows(positions), self._parts.bounds
        order = np.argsort(rows, kind="stable")
        places = np.split(order, rows[order].searchsorted(bounds[1:-1]))
        parts = [part for part, place in enumerate(places) if len(place)]
        tasks = [(part, partial(_picked, rows[places[part]] - bounds[part])) for part in parts]
        self.passes[0] += bool(parts)
        arrays = [np.empty((len(rows), *a.shape[1:]), _float_type(a)) for a in self.arrays]
        for part, picked in zip(parts, self._parts.map(tasks), strict=True):
            for array, entries in zip(arrays, picked, strict=False):
                array[places[part]] = entries
        return _evaluate(self.steps, arrays)

    @cached_property
    def _gaps(self) -> Array:
        """The position of the object that follows each removed row."""
        return self.removed - np.arange(len(self.removed))

    @property
    def _piece_rows(self) -> int:
        return _PIECE_BLOCKS * block_rows(self.width)

    @cached_property
    def _parts(self) -> FileParts | DaskParts:
        arrays = (*self.arrays, _Kept(self.n_input, self.removed))
        longest = max(1, _PART_ENTRIES // self.width // self._piece_rows) * self._piece_rows
        if any(map(is_dask, arrays)):
            return DaskParts(arrays, longest)
        return FileParts(arrays, self._piece_rows, longest)

    def _task(self, job: Callable[[Pieces], Any]) -> Callable[..., Any]:
        self.passes[0] += 1
        bounds = self._parts.bounds
        firsts = bounds - self.removed.searchsorted(bounds)
        return partial(_do, job, self.steps, self._piece_rows, firsts)


class _Kept:
    """Whether each of `n` rows is kept, as an array that exists only a slice at a time."""

    ndim, dtype = 1, np.dtype(bool)

    def __init__(self, n: int, removed: Array) -> None:
        self.shape, self._removed = (n,), removed

    def __getitem__(self, index: Any) -> Array:
        start, stop, _ = np.index_exp[index][0].indices(*self.shape)
        kept = np.ones(stop - start, bool)
        kept[self._removed[slice(*self._removed.searchsorted([start, stop]))] - start] = False
        return kept


def _do(job: Any, steps: Steps, length: int, firsts: Array, part: int, *arrays: Any) -> Any:
    return job(_pieces(steps, length, int(firsts[part]), arrays))


def _pieces(steps: Steps, length: int, first: int, arrays: Sequence[Any]) -> Pieces:
    for start in range(0, len(arrays[-1]), length):
        *given, kept = (array[start : start + length] for array in arrays)
        try:
            piece = _evaluate(steps, given if kept.all() else [array[kept] for array in given])
        except ValueError as error:
            raise ValueError(f"Counting from object {first}: {error}") from error
        yield piece, first
        first += int(kept.sum())


def _evaluate(steps: Steps, arrays: Sequence[Any]) -> Any:
    result: list[Any] = []
    for function, args in steps:
        filled = (arrays[arg.number] if isinstance(arg, _Slot) else arg for arg in args)
        result = [function(*result, *filled)]
    return result[0]


def _picked(rows: Array, part: int, *arrays: Any) -> list[Array]:
    return [np.ma.filled(a[rows].astype(_float_type(a), copy=False), np.nan) for a in arrays]


def _float_type(array: Any) -> Any:
    return array.dtype if array.dtype.kind == "f" else np.float64
