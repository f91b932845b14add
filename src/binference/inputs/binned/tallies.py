"""Reading and counting the weighted events of a simulation."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_float, refuse
from binference._labels import axis_labels
from binference._types import Array
from binference.inputs.objects import positions_of


def align_events(array: Array, given: Any, true: Any, n: int, name: str) -> Array:
    """Order `array`, read from the argument `given`, like the `n` events of `true`."""
    if array.shape != (n,):
        raise ValueError(f"{name} must have one entry for each of {n} events, not {array.shape}.")
    order = positions_of(axis_labels(given, 0), axis_labels(true, 0), name)
    return array if order is None else array[order]


def event_flags(found: Any, true: Any, n: int) -> Array:
    """Read `found` as one boolean per event."""
    flags = align_events(as_float(found, "found"), found, true, n, "found")
    refuse(~np.isin(flags, (0, 1)), flags, "found is not boolean", "Pass True or False per event.")
    return flags == 1


def event_weights(weights: Any, true: Any, n: int) -> Array:
    """Read `weights` as one finite number per event; ones by default."""
    if weights is None:
        return np.ones(n)
    values = align_events(as_float(weights, "weights"), weights, true, n, "weights")
    refuse(~np.isfinite(values), values, "weights is not finite", "Remove those events.")
    return values


def effective_counts(index: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """Return the sum of the weights at each index, and Kish's count (sum w)^2 / sum w^2."""
    unit = np.abs(weights).max(initial=0.0) or 1.0  # keeps the squares in range
    total = np.bincount(index, weights, size)
    squares = np.bincount(index, (weights / unit) ** 2, size)
    return total, (total / unit) ** 2 / np.where(squares > 0, squares, 1)
