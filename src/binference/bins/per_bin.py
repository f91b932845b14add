"""One value for each bin, from the containers that users hold, and errors that name bins."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from binference._checks import SHOWN, as_float
from binference._labels import (
    axis_labels,
    first_labels,
    match_labels,
    numeric_labels,
    order_axes,
    plain_labels,
)
from binference._types import Array

if TYPE_CHECKING:
    from binference.bins.bins import Bins


def per_bin(bins: Bins, values: Any, name: str) -> Array:
    """Return a new (K,) array; see `Bins.per_bin`."""
    if isinstance(values, Mapping):
        array = as_float(list(values.values()), name)
        if array.ndim != 1:
            raise ValueError(f"{name} must hold one number for each label.")
        return array[bin_order(bins, list(values), name, strict=True)]
    values = order_axes(values, bins.names)
    array = as_float(values, name)
    if array.ndim == 0:
        return np.full(bins.K, array)
    labels = axis_labels(values, 0)
    if array.ndim == 1 and labels is not None and (array.size == bins.K or not bins.ordered):
        return array[bin_order(bins, labels, name)]
    if array.shape == (bins.K,):
        return array.copy()
    if array.shape != bins.shape:
        raise ValueError(
            f"{name} must have one value for each of the {bins.K} bins, but has shape "
            f"{array.shape}.{shape_hint(bins, array.shape)}"
        )
    return bins.flatten(in_grid_order(bins, values, name))


def in_grid_order(bins: Bins, values: Any, name: str) -> Array:
    """Return `values`, of shape (..., *bins.shape), with labelled axes in the order of the bins."""
    array = as_float(values, name)
    for axis, edges in enumerate(bins.edges, -bins.ndim):
        if (labels := axis_labels(values, axis)) is not None:
            array = array.take(bin_order(type(bins)(edges), labels, name), axis)
    return array


def first_bins(bad: Array, bins: Bins) -> str:
    """Say how many bins are `bad`, and which the first few are."""
    where = np.flatnonzero(bad)
    shown = "; ".join(f"bin {k}, {bins.describe(k)}" for k in where[:SHOWN].tolist())
    return f"{where.size} of {bins.K} bins (first: {shown})"


def refuse_bins(bad: Array, bins: Bins, problem: str, way_out: str) -> None:
    """Raise "`problem` in <the first bad bins>. `way_out`" if any bin is `bad`."""
    if np.any(bad):
        raise ValueError(f"{problem} in {first_bins(bad, bins)}. {way_out}")


def shape_hint(bins: Bins, shape: tuple[int, ...]) -> str:
    """Say which common mistake would give per-bin values this wrong `shape`, if any."""
    if bins.ordered and shape == tuple(n + 1 for n in bins.shape):
        return (
            " That is one for each edge: if the bins were made from centres, use "
            "Bins.from_centers(centers)."
        )
    if bins.ordered and shape == tuple(n - 1 for n in bins.shape):
        return " That is one too few: if edges were given as centres, use Bins(edges)."
    if shape == bins.shape[::-1]:
        return f" It looks transposed: the grid has shape {bins.shape}."
    return f" The grid's shape, {bins.shape}, is accepted too." if bins.shape != (bins.K,) else ""


def bin_order(bins: Bins, labels: Any, name: str, strict: bool = False) -> Array:
    """Return, for each bin, the position of its entry among `labels`.

    Unless `strict`, labels that say nothing about the bins, such as the row numbers of a table,
    leave the entries in their order, as does None.
    """
    if labels is None:
        return np.arange(bins.K)
    labels = _as_numbers(plain_labels(labels), bins)
    numbers = list(range(bins.K))
    if bins.labels is not None:
        numbered = any(isinstance(label, Real) for label in bins.labels)
        if labels == numbers and not (strict or numbered):
            return np.arange(bins.K)
        return match_labels(labels, bins.labels, name)
    whole = all(isinstance(label, Integral) for label in labels)
    if whole and sorted(labels) == numbers:
        if not strict and labels != numbers:
            raise ValueError(
                f"The labels of {name} ({first_labels(labels)}) could be bin numbers, or left over "
                "from sorting a table. Use .sort_index() for the first, .to_numpy() for the second."
            )
        return np.argsort(labels)
    points = np.array([_middle(label) for label in labels])
    if points.dtype.kind in "iuf" and points.shape == bins.centers.shape:
        # Labels may be lower or upper edges, so either side of them may be the bin that is meant.
        nudge = 1e-6 * np.array([np.abs(np.diff(edges)).min() for edges in bins.edges])
        for index in map(bins.index, (points, points + nudge, points - nudge)):
            if np.array_equal(np.sort(index), numbers):
                return np.argsort(index)
    row_numbers = whole and labels == sorted(labels)
    if strict or not (row_numbers or points.dtype.kind == "U"):
        raise ValueError(
            f"The labels of {name} ({first_labels(labels)}) do not pick out each of the {bins.K} "
            f"bins of {bins} once. Label it by bin number or centre, or pass a plain array."
        )
    return np.arange(bins.K)


def _as_numbers(labels: list[Any], bins: Bins) -> list[Any]:
    """Read text such as "2.5", as the headings of a file are, unless the bins' labels are text."""
    given_text, wanted_text = (
        any(isinstance(x, str) for x in xs) for xs in (labels, bins.labels or ())
    )
    numbers = numeric_labels(labels) if given_text and not wanted_text else None
    if numbers is None or not np.isfinite(numbers).all():
        return labels
    return list(map(int, numbers)) if np.all(numbers % 1 == 0) else numbers.tolist()


def _middle(label: Any) -> Any:
    """Replace pandas intervals by their midpoints."""
    return list(map(_middle, label)) if isinstance(label, tuple) else getattr(label, "mid", label)
