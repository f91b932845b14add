"""Arrays that are read a part at a time: which ones they are, and a pass over them on threads."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from binference._threads import ordered_map
from binference._types import Array
from binference.rows.store import add
from binference.rows.term import DENSE_LIMIT

LAZY_ENTRIES = 1 << 22  # up to here, a file is simply read
_DEAR_ENTRIES = 1 << 28
_LANES = 1021  # of a checksum; a prime, so that a column of a table visits them all

CHANGED = (
    "The input has changed since it was checked, from object {} on. Leave it as it is while it is "
    "in use, or pass lazy=False to copy it into memory."
)

Task = Callable[..., Any]


class FileParts:
    """Arrays with the same first axis, cut into parts at `bounds`.

    A task is called as ``task(number of the part, *arrays of the part)``.
    """

    def __init__(self, arrays: Sequence[Any], piece: int, longest: int) -> None:
        # A compressed chunk is unpacked whole, so no two parts should share one.
        stored = (getattr(arrays[0], "chunks", None) or (1,))[0]
        length, n = min(-(-piece // stored) * stored, longest), arrays[0].shape[0]
        self.arrays = arrays
        self.bounds: Array = np.append(np.arange(0, n, length), n)

    def map(self, tasks: Sequence[tuple[int, Task]]) -> Iterator[Any]:
        """Yield the result of each task on the part with its number."""
        return ordered_map(lambda item: self._run(*item), tasks)

    def sum(self, task: Task) -> Any:
        """Add up one task over all the parts."""
        return reduce(add, self.map([(part, task) for part in range(len(self.bounds) - 1)]))

    def _run(self, part: int, task: Task) -> Any:
        rows = slice(*self.bounds[part : part + 2].tolist())
        return task(part, *(array[rows] for array in self.arrays))


def is_dask(array: Any) -> bool:
    """Whether `array` is a Dask array."""
    return hasattr(array, "to_delayed") and hasattr(array, "rechunk")


def is_stored(values: Any) -> bool:
    """Whether `values` are numbers in a memmap, or in an HDF5, Zarr or Dask array."""
    array = _unlabelled(values)
    chunked = hasattr(array, "chunks") and not hasattr(array, "indexes")
    return (chunked or isinstance(array, np.memmap)) and _is_numeric(array)


def stays_lazy(
    values: Any, lazy: bool | None, width: int | None = None, dear: bool = False
) -> bool:
    """Whether to leave `values` where they are, if each object's row has `width` entries.

    Rows that are `dear` to make, or too wide for a surrogate, are worth far more memory.
    """
    if lazy not in (None, True, False):
        raise ValueError(f"lazy must be True, False or None, not {lazy!r:.60}.")
    array = _unlabelled(values)
    if lazy and not (is_stored(array) or (isinstance(array, np.ndarray) and _is_numeric(array))):
        raise TypeError(
            "lazy=True needs numbers in a NumPy array, a memmap, or an HDF5, Zarr or Dask array, "
            f"not {type(values).__name__}."
        )
    if not (is_stored(array) if lazy is None else lazy) or array.size == 0:
        return False
    width = width or math.prod(array.shape[1:])
    limit = _DEAR_ENTRIES if dear or width > DENSE_LIMIT else LAZY_ENTRIES
    return bool(lazy or is_dask(array) or array.shape[0] * width > limit)


def readable(values: Any) -> Any:
    """Return the array behind `values`, in a form that gives slices of known length."""
    array = _unlabelled(values)
    if is_dask(array):
        return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array
    return _Watched(_Dataset(array) if hasattr(array, "read_direct") else array)


class _Watched:
    """An array that the caller can still write to, and that refuses to give a part two values."""

    def __init__(self, array: Any) -> None:
        self.shape, self.ndim, self.dtype = array.shape, len(array.shape), array.dtype
        self.chunks, self._array = getattr(array, "chunks", None), array
        self._checksums: dict[str, int] = {}

    def __getitem__(self, index: Any) -> Array:
        part = self._array[index]
        checksum = _checksum(part)
        if self._checksums.setdefault(repr(index), checksum) != checksum:
            raise ValueError(CHANGED.format(getattr(np.index_exp[index][0], "start", 0)))
        return part


def _checksum(part: Array) -> int:
    """Return the CRC of sums of the bits, which takes a fraction of the time of that of all."""
    raw = np.ascontiguousarray(part).reshape(-1).view(np.uint8)
    whole = len(raw) - len(raw) % (8 * _LANES)
    sums = raw[:whole].view(np.uint64).reshape(-1, _LANES).sum(axis=0)
    return zlib.crc32(raw[whole:].data, zlib.crc32(sums))


class _Dataset:
    """An HDF5 dataset that outlives its open file, and can be sent to a worker."""

    def __init__(self, dataset: Any) -> None:
        self.shape, self.dtype = dataset.shape, dataset.dtype
        self.chunks, self._name = dataset.chunks, dataset.name
        self._path, self._open = os.path.abspath(dataset.file.filename), dataset

    def __getitem__(self, index: Any) -> Array:
        if self._open:
            return self._open[index]
        with import_module("h5py").File(self._path, "r") as file:
            return file[self._name][index]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": None}


def _unlabelled(values: Any) -> Any:
    """Return the Dask array inside a DataArray; anything else stays as it is."""
    return values.data if hasattr(values, "indexes") and getattr(values, "chunks", None) else values


def _is_numeric(array: Any) -> bool:
    kind = getattr(getattr(array, "dtype", None), "kind", "O")
    return kind in "biuf" and len(array.shape) > 0
