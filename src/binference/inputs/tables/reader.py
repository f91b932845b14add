"""A user's table, in whatever container, read a few rows at a time and checked on the way."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import SHOWN, as_float, first_entries
from binference._labels import axis_labels, order_axes
from binference._types import Array, Matrix
from binference.bins import Bins
from binference.bins.per_bin import bin_order, shape_hint
from binference.inputs.tables.frames import check_numbers, check_text, is_frame
from binference.rows.build import Chunk, assemble, row_max
from binference.rows.files import readable
from binference.rows.limits import check_size
from binference.rows.passes import dense
from binference.rows.recipe import PerObject, Recipe

SAMPLE_ENTRIES = 1 << 15
_PLACES = 8  # at which a lazy table is sampled; each may cost a whole chunk


class Table:
    """One row per object and one column per bin, without a copy of the caller's numbers.

    Parameters
    ----------
    values : array_like, sparse matrix, DataFrame or DataArray
        Of shape (N, K) or (N, *bins.shape).
    bins : Bins or None
        By default, one category per column.
    name : str
        The argument's name, for errors.
    lazy : bool
        Whether `values` is an array that is read only by the recipe from `convert`.
    """

    def __init__(self, values: Any, bins: Bins | None, name: str, lazy: bool = False) -> None:
        if bins is not None:
            values = order_axes(values, bins.names)
        self.name, self.ids = name, axis_labels(values, 0)
        self.is_sparse = bool(sparse.issparse(values))
        self.is_frame = is_frame(values)
        self.lazy, self._is_piece = lazy, False
        self._data: Any = (
            readable(values) if lazy else (_columns if self.is_frame else _array)(values, name)
        )
        self.shape: tuple[int, ...] = np.shape(values if self.is_frame else self._data)
        self._width = math.prod(self.shape[1:])
        self._order: Array | None = None
        self._faults: dict[str, Array] = {}
        if len(self.shape) < 2 or 0 in self.shape[1:]:
            raise ValueError(
                f"{name} must have one row per object and one column per bin, but has shape "
                f"{self.shape}. Write a single object as [[...]]."
            )
        if not (self.is_sparse or lazy):
            check_size(len(self) * self._width)
        if self.is_frame and len(self):
            check_numbers(values, self.sample(), bins, name)
        labels = [axis_labels(values, axis) for axis in range(1, len(self.shape))]
        self._axis_labels = labels
        if bins is None:
            self.bins = self._categories(labels[0])
        else:
            self.bins, self._order = bins, self._column_order(bins, labels)

    def __len__(self) -> int:
        return self.shape[0]

    def on(self, bins: Bins) -> Table:
        """Return the same grid-shaped table, read in other cells of its grid."""
        new = copy(self)
        new.bins, new._order = bins, self._column_order(bins, self._axis_labels)
        return new

    def convert(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return ``function(table, *args)``, or a `Recipe` that applies it to each piece."""
        if not self.lazy:
            return function(self, *args)
        layout = self._piece(np.empty((0, *self.shape[1:])))  # it travels without the numbers
        recipe = Recipe(len(self), self._width).then(layout._piece, PerObject(self._data))
        return recipe.then(function, *args)

    def _piece(self, data: Any) -> Table:
        """Return the table of some of the rows."""
        new = copy(self)
        new._data, new.shape, new._faults = _array(data, self.name), data.shape, {}
        new.ids, new.lazy, new._is_piece = None, False, True
        return new

    def read(self, rows: Any) -> Matrix:
        """Return float64 rows in the order of the bins. Dense ones must not be written to."""
        if self.is_sparse:
            block = self._data[rows].astype(np.float64)
            block.sum_duplicates()
        elif self.is_frame:
            parts = [column[rows] for column in self._data]
            plain = [p if type(p) is np.ndarray else as_float(p, self.name) for p in parts]
            block = np.ascontiguousarray(np.array(plain, dtype=np.float64).T)
        else:
            block = self._data[rows]
            if type(block) is not np.ndarray or block.dtype.kind not in "biuf":
                block = as_float(block, self.name)
            block = np.ascontiguousarray(block, np.float64).reshape(-1, self._width)
        if self._order is None:
            return block
        return block[:, self._order] if self.is_sparse else block.take(self._order, axis=1)

    def sample(self) -> Array:
        """Return evenly spaced finite rows, dense: enough to tell what kind of table this is."""
        wanted = max(16, SAMPLE_ENTRIES // self._width)
        if self._is_piece:  # the whole table has been judged already
            return np.empty((0, self._width))
        if self.lazy:
            length = wanted // _PLACES
            starts = np.unique(np.linspace(0, max(0, len(self) - length), _PLACES).astype(int))
            runs = [self._data[start : start + length] for start in starts.tolist()]
            block: Matrix = np.vstack([self._piece(run).read(slice(None)) for run in runs])
        else:
            block = self.read(slice(None, None, max(1, len(self) // wanted)))
        block = dense(block)
        return block[np.isfinite(block).all(axis=1)]

    def checked(self, rows: Any, log: bool = False) -> tuple[Matrix, Array | float]:
        """Return usable rows and a log scale, which is NaN for a row with a missing entry.

        Faults are noted for `raise_faults`, so that its message counts the whole table.
        """
        block = self.read(rows)
        entries = block.data if self.is_sparse else block
        # As unsigned integers, the bits of NaN and of negative numbers exceed those of infinity.
        kind = np.float64 if log else np.uint64
        if entries.size == 0 or entries.view(kind).max() < np.float64(np.inf).view(kind):
            return block, 0.0
        block = dense(block)
        missing, top = np.isnan(block).any(axis=1), row_max(block)
        self._note("infinite", rows, np.where(top == np.inf, top, 0.0))
        block = np.where((top < np.inf)[:, None], block, -np.inf if log else 0.0)
        if not log:
            low = -row_max(-block)
            self._note("negative", rows, np.where(low < -self._rounding() * abs(top), low, 0.0))
            np.maximum(block, 0.0, out=block)
        return (sparse.csr_array(block) if self.is_sparse else block), np.where(missing, np.nan, 0)

    def assemble(self, chunk: Chunk, threaded: bool = False) -> tuple[Matrix, Array]:
        """Collect the rows that `chunk` makes from this table, and raise for faults in it."""
        width = self.bins.K
        # Each slice has an overhead, most of all in a sparse matrix or a frame, and holds up the
        # other threads for that long. Longer slices spread it thin.
        row_size = min(width, 256) if self.is_sparse or self.is_frame else width // 2
        assembled = assemble(
            len(self), width, chunk, sparse=self.is_sparse, row_size=row_size, threaded=threaded
        )
        self.raise_faults()
        return assembled

    def _note(self, fault: str, rows: Any, values: Array) -> None:
        """Record the offending value, or zero, of each of `rows`."""
        if values.any():
            self._faults.setdefault(fault, np.zeros(len(self)))[rows] = values

    def raise_faults(self) -> None:
        """Raise for the infinite or negative entries that `checked` has met."""
        ways_out = {
            "infinite": "If they overflowed, pass their logs to Likelihoods.from_log.",
            "negative": "If they are logs, use Likelihoods.from_log; if noise, clip them at zero.",
        }
        for fault, values in sorted(self._faults.items()):
            where = first_entries(values != 0, values, "rows")
            raise ValueError(f"{self.name} has {fault} entries in {where}. {ways_out[fault]}")

    def _rounding(self) -> float:
        """Relative size of rounding errors; float64 tables were often computed in float32."""
        half = getattr(self._data, "dtype", None) == np.float16
        return float(np.finfo(np.float16 if half else np.float32).eps) * self.bins.K**0.5

    def _categories(self, labels: Array | None) -> Bins:
        if len(self.shape) > 2:
            raise ValueError(
                f"{self.name} has shape {self.shape}, so it needs bins=Bins.grid(...)."
            )
        return Bins.categories(self.shape[1] if labels is None else labels)

    def _column_order(self, bins: Bins, labels: list[Array | None]) -> Array | None:
        """Return the flat column of each bin, or None if they are in order already."""
        name = f"the columns of {self.name}"
        if self.shape[1:] == (bins.K,):
            order = bin_order(bins, labels[0], name)
        elif self.shape[1:] == bins.shape:
            axes = [
                bin_order(Bins(edges), along, name)
                for edges, along in zip(bins.edges, labels, strict=True)
            ]
            order = np.ravel_multi_index(
                [axis[index] for axis, index in zip(axes, bins.axis_index, strict=True)], bins.shape
            )
        else:
            raise ValueError(self._mismatch(bins, labels[0]))
        return None if np.array_equal(order, np.arange(self._width)) else order

    def _mismatch(self, bins: Bins, labels: Array | None) -> str:
        if len(self) == bins.K or self.shape[:-1] == bins.shape:
            hint = " It looks transposed: objects come first."
        elif not bins.ordered and labels is not None:
            have, want = set(map(str, labels)), set(map(str, bins.labels or ()))
            hint = (
                f" Missing: {sorted(want - have)[:SHOWN]}; unknown: {sorted(have - want)[:SHOWN]}."
            )
        else:
            hint = shape_hint(bins, self.shape[1:]) or (
                " Pass the bins that it was computed on, or integrate it over the new ones first."
            )
            if self.shape[1:] == (bins.K + 1,):
                hint += " If one column holds ids or totals, remove it."
        return f"{self.name} has shape {self.shape}, but there are {bins.K} bins.{hint}"


def _array(values: Any, name: str) -> Matrix:
    if sparse.issparse(values):
        as_float(np.empty(0, values.dtype), name)  # refuses complex numbers
        return sparse.csr_array(values) if values.ndim == 2 else values
    if isinstance(values, np.ma.MaskedArray):
        return values
    if isinstance(values, list | tuple):
        masked = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values)))
        return as_float(np.ma.array(values) if masked else values, name)
    array = np.asarray(values)
    if (array.ndim == 0 and array.dtype.kind in "OSU") or array.dtype.names:
        raise TypeError(
            f"{name} must be an array or a DataFrame of numbers, not {values!r:.60}. Read a file "
            "first, and turn named columns into a table with pandas.DataFrame."
        )
    return array


def _columns(frame: Any, name: str) -> list[Any]:
    """Take a frame's columns one by one, because joining them would copy the table."""
    check_text(frame, name)
    return [
        column.to_numpy()
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
        else column.array
        for _, column in frame.items()
    ]
