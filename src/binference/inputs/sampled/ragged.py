"""Values of which each object has its own number, such as posterior samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from binference._checks import as_float, refuse
from binference._labels import axis_labels, order_coordinates
from binference._types import Array
from binference.inputs.objects import positions_of


@dataclass(frozen=True)
class Ragged:
    """The rows `index` of `data`: a rectangular array or, if `nested`, an array of arrays.

    `data` stays as it was given, and is converted to float64 one block at a time.
    """

    data: Array
    nested: bool
    index: Array
    counts: Array
    labels: Array | None
    name: str

    @classmethod
    def read(cls, values: Any, name: str, axes: Sequence[Any] = ()) -> Ragged:
        """Wrap an array, a table, or a list, dict or Series of arrays, without copying numbers.

        Coordinates that are labelled with the names in `axes` are put in that order.
        """
        if (first := next(iter(getattr(values, "dims", ())), None)) in ("chain", "draw"):
            raise ValueError(
                f"{name} starts with the dimension {first!r}, but needs a row for each object. "
                "Stack chains and draws into one dimension, and put it after the objects."
            )
        as_array = partial(_as_array, axes=axes)
        labels = axis_labels(values, 0)
        if isinstance(values, Mapping):
            labels, values = np.fromiter(values, object, len(values)), list(values.values())
        if not isinstance(values, list | tuple):
            values = as_array(values)
        nested = isinstance(values, list | tuple) or (values.ndim == 1 and values.dtype == object)
        data: Any = np.fromiter(map(as_array, values), object, len(values)) if nested else values
        if data.ndim < 2 and not (nested and all(map(np.ndim, data))):
            raise ValueError(
                f"{name} must hold an array of values for each object: a list of arrays, or an "
                f"array with a row for each object. For a single object, pass [{name}]."
            )
        n = len(data)
        counts = np.fromiter(map(len, data), np.intp, n) if nested else np.full(n, data.shape[1])
        return cls(data, nested, np.arange(n), counts, labels, name)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def item_shapes(self) -> set[tuple[int, ...]]:
        """The shapes that single values have."""
        if not self.nested:
            return {self.data.shape[2:]}
        return {shape[1:] for shape in set(map(np.shape, self.data)) if shape[0]}

    def copy(self) -> Ragged:
        """Return the same values in memory of our own."""
        if not self.nested:
            return replace(self, data=self.data.copy())
        return replace(self, data=np.fromiter(map(copy, self.data), object, len(self.data)))

    def subset(self, index: Array) -> Ragged:
        """Return the objects at `index`, sharing the data."""
        return replace(self, index=self.index[index], counts=self.counts[index], labels=None)

    def every_other(self, first: int) -> Ragged:
        """Return each object's values at the even positions, or from `first` = 1 the odd ones."""
        if self.nested:
            data = np.fromiter((own[first::2] for own in self.data), object, len(self.data))
        else:
            data = self.data[:, first::2]
        return replace(self, data=data, counts=(self.counts + 1 - first) // 2)

    def aligned(self, samples: Ragged, ids: Array | None) -> Ragged:
        """Return these values in the order of `ids`, after checking for one per sample."""
        order = positions_of(self.labels, ids, self.name)
        values = self if order is None else self.subset(order)
        way_out = "Give one value for each sample, arranged as the samples are."
        if len(values) != len(samples) or values.item_shapes - {()}:
            raise ValueError(f"{self.name} does not match {len(samples)} objects. {way_out}")
        problem = f"{self.name} differs in length from the samples"
        refuse(values.counts != samples.counts, values.counts, problem, way_out)
        return values

    def block(self, rows: Any, ndim: int = 1) -> Array:
        """Return the values of some objects end to end, as (n,) or (n, ndim), NaN if missing."""
        parts = self.data[self.index[rows][self.counts[rows] > 0]]
        if self.nested and len(parts):
            masked = np.ma.MaskedArray in set(map(type, parts))
            concatenate: Any = np.ma.concatenate if masked else np.concatenate
            parts = concatenate(list(parts))
        return as_float(parts, self.name).reshape((-1,) if ndim == 1 else (-1, ndim))


def _as_array(values: Any, axes: Sequence[Any]) -> Array:
    """Return an array of any type, with NaN for the missing values of pandas."""
    values = order_coordinates(values, axes)
    if hasattr(values, "isna") and values.isna().any(axis=None):
        plain = np.asarray(values)
        return plain if plain.dtype.kind == "f" else np.where(values.isna(), np.nan, plain)
    return np.asanyarray(values)


def reduce_rows(operation: np.ufunc, values: Array, counts: Array) -> Array:
    """Reduce each run of `counts` consecutive `values`; an empty run gives zero."""
    result, filled = np.zeros((len(counts), *values.shape[1:])), counts > 0
    result[filled] = operation.reduceat(values, (np.cumsum(counts) - counts)[filled])
    return result
