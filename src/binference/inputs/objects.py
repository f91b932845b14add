"""Arguments with one entry per object, and the labels and positions that pick objects out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from binference._checks import SHOWN, as_float, first_entries, refuse
from binference._labels import axis_labels, match_labels
from binference._types import Array
from binference.rows.lazy import picked


def positions_of(labels: Array | None, ids: Array | None, name: str) -> Array | None:
    """Return where each of `ids` is among `labels`, or None to match by position."""
    if labels is None or ids is None or np.array_equal(labels, ids):
        return None
    return match_labels(labels, ids, name)


def align(values: Any, ids: Array | None, name: str) -> Any:
    """Put labelled `values` in the order of `ids`."""
    if isinstance(values, Mapping):
        wanted = np.arange(len(values)) if ids is None else ids
        keys = np.fromiter(values, object, len(values))
        return np.array(list(values.values()))[match_labels(keys, wanted, name)]
    order = positions_of(axis_labels(values, 0), ids, name)
    return values if order is None else getattr(values, "iloc", values)[order]


def per_object(values: Any, name: str, ids: Array | None, shape: tuple[int, ...]) -> Array:
    """Return `values` in `shape`, whose first axis is the objects; they may be shared by all."""
    array = as_float(align(values, ids, name), name).copy()
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        shared = f"shape {shape[1:]}" if shape[1:] else "one number"
        raise ValueError(
            f"{name} has shape {array.shape}. Pass shape {shape} for an entry per object, or "
            f"{shared} for all of them."
        ) from None


def leading(values: Any, name: str, options: dict[str, Any]) -> tuple[Array, Array | None]:
    """Return a copy of the argument that defines the objects, and its labels, which become ids."""
    ids = axis_labels(values, 0)
    default_ids(options, ids)
    return np.array(as_float(values, name), ndmin=1), ids


def default_ids(options: dict[str, Any], labels: Array | None) -> dict[str, Any]:
    """Make `labels` the ids among a constructor's `options`, unless it was given others."""
    if options.get("ids") is None:
        options["ids"] = labels
    return options


def as_ids(ids: Any, n: int) -> Array:
    """Return our own copy of `n` ids."""
    ids = np.array(ids)
    if ids.shape != (n,):
        raise ValueError(f"ids must have one entry for each of {n} objects, not shape {ids.shape}.")
    return ids


def as_weights(weights: Any, n: int, ids: Array | None, allow_fractions: bool) -> Array:
    """Return our own copy of `n` weights, which are whole numbers unless `allow_fractions`."""
    if weights is None:
        return np.ones(n)
    weights = as_float(align(weights, ids, "weights"), "weights")
    if weights.shape not in ((), (n,)):
        raise ValueError(
            f"weights must have one entry for each of {n} objects, not shape {weights.shape}."
        )
    weights = np.broadcast_to(weights, n)
    refuse(
        ~np.isfinite(weights) | (weights < 0),
        weights,
        "weights is negative, infinite or missing",
        "Remove those objects; to subtract a contamination, model it with a Background.",
    )
    whole = np.rint(weights)
    fractional = abs(weights - whole) > 1e-12 * weights
    if not fractional.any():
        return whole
    if not allow_fractions:
        raise ValueError(
            f"weights is not a whole number in {first_entries(fractional, weights)}. Weights "
            "count identical objects. Correct for completeness with selection=, or pass "
            "fractional_weights=True to accept a pseudo-likelihood."
        )
    return weights.copy()


def first_positions(positions: Any, n: int, noun: str) -> str:
    """Word increasing `positions` among `n` as `first_entries` words a mask."""
    shown = ", ".join(f"[{position}]" for position in positions[:SHOWN])
    return f"{len(positions)} of {n} {noun} (first: {shown})"


def as_positions(index: Any, n: int, ids: Array | None) -> Array:
    """Return the integer positions that a NumPy index picks from `n` objects."""
    if isinstance(index, tuple):
        if len(index) != 2 or not (index[1] is ... or str(index[1]) == str(slice(None))):
            raise IndexError("Likelihoods can only be indexed by object, as lk[index].")
        index = index[0]
    if getattr(index, "dtype", None) == bool:  # noqa: E721
        index = align(index, ids, "the index")
    try:
        positions = np.atleast_1d(picked(index, n))
    except IndexError as error:
        raise IndexError(
            f"Objects are picked by position or by a boolean mask ({error}). To pick them by id, "
            "pass np.isin(ids, wanted)."
        ) from None
    if positions.ndim != 1:
        raise IndexError(f"The index must have one dimension, not shape {positions.shape}.")
    return positions
