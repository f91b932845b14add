"""Checks of the edges and the mask of a grid."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from binference._checks import as_float, frozen, refuse
from binference._types import Array

MAX_CELLS = 10**7


def as_monotone(values: Any, name: str) -> Array:
    """Return a read-only copy of at least two finite, strictly monotone values."""
    points = np.array(as_float(values, name))
    if points.ndim != 1 or points.size < 2:
        hint = (
            "For a grid use Bins.grid(edges_x, edges_y, ...); for (lower, upper) pairs pass "
            "every lower edge and then the last upper one."
            if points.ndim > 1
            else "For n equal bins use Bins.linear(lo, hi, n), for classes Bins.categories."
        )
        raise ValueError(
            f"{name} must be 1-D with at least two values, not of shape {points.shape}. {hint}"
        )
    refuse(~np.isfinite(points), points, f"{name} is not finite", "Every bin needs a finite width.")
    steps = np.diff(points)
    repeated = np.r_[False, steps == 0]
    way_out = "A bin cannot have zero width: remove the repeats, as numpy.unique does."
    refuse(repeated, points, f"{name} has repeated values", way_out)
    direction = 1 if np.sign(steps).sum() >= 0 else -1
    way_out = "They must rise or fall throughout: sort them, and any table that goes with them."
    refuse(np.r_[False, steps * direction < 0], points, f"{name} is unsorted", way_out)
    return frozen(points)


def check_cells(cells: int) -> int:
    """Return the number of `cells`, unless it is too large."""
    if cells > MAX_CELLS:
        raise ValueError(f"{cells:,} bins are more than the limit of {MAX_CELLS:,}. Use fewer.")
    return cells


def as_mask(mask: Any, shape: tuple[int, ...]) -> Array | None:
    """Return a read-only boolean mask of the grid, or None if it keeps every cell."""
    if mask is None:
        return None
    values = as_float(mask, "mask")
    if values.shape not in (shape, (math.prod(shape),)) or not np.isin(values, (0, 1)).all():
        hint = " It looks transposed." if values.shape == shape[::-1] != shape else ""
        raise ValueError(
            f"mask must be True (keep) or False for each cell of the shape {shape}, but has "
            f"shape {values.shape} and type {np.asarray(mask).dtype}.{hint}"
        )
    if not values.any():
        raise ValueError("mask leaves no bin. It must be True for the bins to keep.")
    return None if values.all() else frozen(values.reshape(shape) == 1)


def span_text(start: float, stop: float) -> str:
    """Write an interval with enough digits to show its width, and no rounding residue at zero."""
    width = abs(stop - start)
    digits = min(17, 4 + max(0, int(np.log10(max(abs(start), abs(stop)) / width))))
    ends = (0.0 if abs(end) < 1e-12 * width < 1e-10 else end for end in (start, stop))
    return " to ".join(f"{end:.{max(digits, 5)}g}" for end in ends)
