"""Arguments that hold one entry per object."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_float
from binference._labels import axis_labels
from binference._types import Array
from binference.inputs.objects import align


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
    options.setdefault("ids", ids)
    return np.array(as_float(values, name), ndmin=1), ids
