"""A user's table, in whatever container, read a few rows at a time and checked on the way."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import as_float, first_entries
from binference._labels import axis_labels, match_labels
from binference._types import Array, Matrix
from binference.bins import Bins
from binference.inputs.frames import check_numbers, check_text, numeric_labels
from binference.rows.build import row_max

SAMPLE_ENTRIES = 1 << 15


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
    """

    def __init__(self, values: Any, bins: Bins | None, name: str) -> None:
        self.name, self.ids = name, axis_labels(values, 0)
        self.is_sparse = bool(sparse.issparse(values))
        self._is_frame = hasattr(values, "columns") and hasattr(values, "iloc")
        self._data = _columns(values, name) if self._is_frame else _array(values, name)
        self.shape: tuple[int, ...] = values.shape if self._is_frame else self._data.shape
        self._order: Array | None = None
        self._faults: dict[str, Array] = {}
        if len(self.shape) < 2 or 0 in self.shape[1:]:
            raise ValueError(
                f"{name} must have one row per object and one column per bin, but has shape "
                f"{self.shape}. Write a single object as [[...]]."
            )
        if self._is_frame and len(self):
            check_numbers(values, self.sample(), bins, name)
        labels = [axis_labels(values, axis) for axis in range(1, len(self.shape))]
        if bins is None:
            self.bins = self._categories(labels[0])
        else:
            self.bins, self._order = bins, self._column_order(bins, labels)

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, rows: Any) -> Matrix:
        """Return float64 rows in the order of the bins. Dense ones must not be written to."""
        if self.is_sparse:
            block = self._data[rows].astype(np.float64)
            block.sum_duplicates()
        elif self._is_frame:
            parts = [column[rows] for column in self._data]
            plain = [p if type(p) is np.ndarray else as_float(p, self.name) for p in parts]
            block = np.ascontiguousarray(np.array(plain, dtype=np.float64).T)
        else:
            block = self._data[rows]
            if type(block) is not np.ndarray or block.dtype.kind not in "biuf":
                block = as_float(block, self.name)
            block = np.ascontiguousarray(block, np.float64).reshape(-1, np.prod(self.shape[1:]))
        return block if self._order is None else block[:, self._order]

    def sample(self) -> Array:
        """Return evenly spaced finite rows, dense: enough to tell what kind of table this is."""
        wanted = max(16, SAMPLE_ENTRIES // int(np.prod(self.shape[1:])))
        block = self.read(slice(None, None, max(1, len(self) // wanted)))
        block = block.toarray() if self.is_sparse else block
        return block[np.isfinite(block).all(axis=1)]

    def checked(self, rows: Any, log: bool = False) -> tuple[Matrix, Array | float]:
        """Return usable rows and a log scale, which is NaN for a row with a missing entry.

        Faults are noted for `raise_faults`, so that its message counts the whole table.
        """
        block = self.read(rows)
        entries = block.data if self.is_sparse else block
        if entries.size == 0 or (entries.max() < np.inf and (log or entries.min() >= 0)):
            return block, 0.0
        block = block.toarray() if self.is_sparse else block
        missing, top = np.isnan(block).any(axis=1), row_max(block)
        self.note("infinite", rows, np.where(top == np.inf, top, 0.0))
        block = np.where((top < np.inf)[:, None], block, -np.inf if log else 0.0)
        if not log:
            low = -row_max(-block)
            self.note("negative", rows, np.where(low < -self._rounding() * abs(top), low, 0.0))
            np.maximum(block, 0.0, out=block)
        return (sparse.csr_array(block) if self.is_sparse else block), np.where(missing, np.nan, 0)

    def note(self, fault: str, rows: Any, values: Array) -> None:
        """Record the offending value, or zero, of each of `rows`."""
        if values.any():
            self._faults.setdefault(fault, np.zeros(len(self)))[rows] = values

    def raise_faults(self) -> None:
        """Raise for the infinite or negative entries that `checked` has met."""
        ways_out = {
            "infinite": "If they overflowed, pass their logs to Likelihoods.from_log.",
            "negative": "If they are logs, use Likelihoods.from_log; if noise, clip them at zero.",
        }
        for fault, values in self._faults.items():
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
        if bins.ordered and self.shape[1:] == bins.shape:
            axes = [_axis_order(*axis) for axis in zip(labels, bins.edges, strict=True)]
            order = np.ravel_multi_index(np.ix_(*axes), bins.shape).ravel()
            order = order if bins.mask is None else order[bins.mask.ravel()]
        elif self.shape[1:] != (bins.K,):
            raise ValueError(self._mismatch(bins, labels[0]))
        elif bins.ordered or labels[0] is None:
            return None
        else:
            order = _category_order(labels[0], bins, f"the columns of {self.name}")
        return None if np.array_equal(order, np.arange(np.prod(self.shape[1:]))) else order

    def _mismatch(self, bins: Bins, labels: Array | None) -> str:
        width = self.shape[1] if len(self.shape) == 2 else -1
        if len(self) == bins.K or self.shape[:-1] == bins.shape or self.shape[:0:-1] == bins.shape:
            hint = "It looks transposed: objects come first, then the axes of the bins in order."
        elif bins.ordered and width == bins.K + 1:
            hint = (
                "If the edges of the bins are really the columns' centres, use "
                "Bins.from_centers; if one column holds ids or totals, remove it."
            )
        elif bins.ordered and width == bins.K - 1:
            hint = "If edges were given to Bins.from_centers, use Bins(edges)."
        elif not bins.ordered and labels is not None:
            have, want = set(map(str, labels)), set(map(str, bins.labels))
            hint = f"Missing: {sorted(want - have)[:3]}; unknown: {sorted(have - want)[:3]}."
        else:
            hint = "Pass the bins that the table was computed on."
        return f"{self.name} has shape {self.shape}, but there are {bins.K} bins. {hint}"


def _array(values: Any, name: str) -> Matrix:
    if sparse.issparse(values) and values.dtype.kind != "c":
        return sparse.csr_array(values) if values.ndim == 2 else values
    if isinstance(values, np.ma.MaskedArray):
        return values
    if isinstance(values, list | tuple):
        masked = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values)))
        return as_float(np.ma.array(values) if masked else values, name)
    return np.asarray(values)


def _columns(frame: Any, name: str) -> list[Any]:
    """Take a frame's columns one by one, because joining them would copy the table."""
    check_text(frame, name)
    return [
        column.to_numpy()
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
        else column.array
        for _, column in frame.items()
    ]


def _is_numbered(labels: Array, first: int = 0) -> bool:
    return [str(label) for label in labels] == [str(first + k) for k in range(len(labels))]


def _category_order(labels: Array, bins: Bins, name: str) -> Array:
    """Match columns to categories by label, unless one side only has numbers for names."""
    have, want = np.array(list(map(str, labels))), np.array(list(map(str, bins.labels)))
    if set(have) != set(want) and (_is_numbered(have) or _is_numbered(want)):
        return np.arange(bins.K)
    return match_labels(have, want, name)


def _axis_order(labels: Array | None, edges: Array) -> Array:
    """Match columns to bins by label if the labels are central points, one in each bin."""
    order = np.arange(len(edges) - 1)
    points = None if labels is None else numeric_labels(labels)
    if labels is None or points is None or _is_numbered(labels) or _is_numbered(labels, 1):
        return order
    matched = np.argsort(points)[:: 1 if edges[0] < edges[-1] else -1]
    within = (points[matched] - edges[:-1]) / np.diff(edges)
    return matched if np.all((within > -0.01) & (within < 1.01)) else order
