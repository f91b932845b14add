"""Labels of pandas and xarray objects, and matching by label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from binference._checks import SHOWN
from binference._types import Array


class Labels(np.ndarray[Any, Any]):
    """The labels of an index as an array. The `names` of its levels head the per-object tables."""

    names: tuple[Any, ...] | None = None


def axis_labels(obj: Any, axis: int) -> Array | None:
    """Return a copy of the labels along one axis of a pandas or xarray object, else None."""
    if hasattr(obj, "dims") and hasattr(obj, "indexes"):
        index = obj.indexes.get(obj.dims[axis]) if -obj.ndim <= axis < obj.ndim else None
    elif hasattr(obj, "axes") and hasattr(obj, "iloc"):
        index = obj.axes[axis] if -obj.ndim <= axis < obj.ndim else None
    else:
        index = None
    if index is None:
        return None
    labels = np.array(index).view(Labels)
    labels.names = tuple(index.names)
    return labels


def order_coordinates(points: Any, names: Sequence[Any]) -> Any:
    """Return `points` with their last axis in the order of `names`, if those label it."""
    labels = axis_labels(points, -1) if len(names) > 1 else None
    if labels is None or not _shuffles(labels, names):
        return points
    return points.loc[..., list(names)]


def order_axes(grid: Any, names: Sequence[Any]) -> Any:
    """Return values on a `grid` with their dimensions or index levels in the order of `names`."""
    if hasattr(grid, "dims"):
        return grid.transpose(..., *names) if set(names) <= set(grid.dims) else grid
    if hasattr(grid, "iloc"):
        if _shuffles([index.name for index in grid.axes], names):
            return grid.T
        if _shuffles(grid.axes[-1].names, names):
            return grid.set_axis(grid.axes[-1].reorder_levels(names), axis=grid.ndim - 1)
    return grid


def _shuffles(labels: Any, names: Sequence[Any]) -> bool:
    """Whether `labels` are the `names` of all axes, in another order."""
    if len(labels) != len(names) or None in names:
        return False
    return set(labels) == set(names) and list(labels) != list(names)


def plain_labels(labels: Iterable[Any]) -> list[Any]:
    """Return labels as a list, with NumPy's numbers and strings turned into Python's."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "biufU":
        return labels.tolist()
    return [x.item() if isinstance(x, np.number | np.str_ | np.bool_) else x for x in labels]


def label_array(labels: Sequence[Any]) -> Array:
    """Return the labels as they are: NumPy would make mixed ones text, and tuples rows."""
    uniform = set(map(type, labels)) in ({int}, {float}, {str}, {bool})
    return np.array(labels) if uniform else np.fromiter(labels, object)


def numeric_labels(labels: Any) -> Array | None:
    """Return labels as numbers, or None if any is not one."""
    try:
        return np.array([float(label) for label in labels])
    except (TypeError, ValueError):
        return None


def first_labels(labels: Sequence[Any]) -> str:
    """List the first few labels, for a message."""
    more = f" and {len(labels) - SHOWN} more" if len(labels) > SHOWN else ""
    return ", ".join(map(repr, labels[:SHOWN])) + more


def refuse_repeats(labels: Sequence[Any], name: str) -> None:
    """Raise if any label occurs twice."""
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(
            f"{name} repeats the labels {first_labels(repeated)}. Make each label unique."
        )


def match_labels(have: Iterable[Any], want: Iterable[Any], name: str) -> Array:
    """Return the positions in `have` of the labels `want`; both must hold the same labels.

    Examples
    --------
    >>> match_labels(["b", "c", "a"], ["a", "b", "c"], "prior")
    array([2, 0, 1])
    """
    if isinstance(have, np.ndarray) and isinstance(want, np.ndarray) and np.array_equal(have, want):
        return np.arange(len(have))
    given, needed = plain_labels(have), plain_labels(want)
    if given == needed:
        return np.arange(len(given))
    refuse_repeats(given, name)
    position = dict(zip(given, range(len(given)), strict=True))
    expected = set(needed)
    if position.keys() != expected:
        missing = [label for label in needed if label not in position]
        unknown = [label for label in given if label not in expected]
        problems = [f"lacks the labels {first_labels(missing)}"] if missing else []
        problems += [f"has the unknown labels {first_labels(unknown)}"] if unknown else []
        raise ValueError(
            f"{name} {' and '.join(problems)}. Give one entry for each of {first_labels(needed)}, "
            "or pass a plain array in that order."
        )
    return np.fromiter(map(position.__getitem__, needed), np.intp, len(needed))
