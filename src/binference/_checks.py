"""Conversion of arguments to clean values, with errors that say what is wrong and where."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from binference._types import Array

SHOWN = 3


def as_float(values: Any, name: str) -> Array:
    """Return `values` as a float64 array, with NaN where they are masked or missing.

    The result may share memory with `values`, so it must not be written to.
    """
    try:
        if hasattr(values, "isna"):  # pandas, whose own missing value is not a number
            values = values.to_numpy(na_value=np.nan) if values.isna().any(axis=None) else values
        array = np.asanyarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers, but {error}.") from None


def first_entries(bad: Array, values: Array | None = None, noun: str = "entries") -> str:
    """Say how many entries are `bad`, and where the first few are.

    Examples
    --------
    >>> sigma = np.array([0.1, -1.0, 0.2])
    >>> first_entries(sigma < 0, sigma)
    '1 of 3 entries (first: [1] = -1)'
    """
    bad = np.atleast_1d(bad)
    where = np.flatnonzero(bad)
    shown = []
    for flat in where[:SHOWN]:
        index = np.unravel_index(flat, bad.shape)
        text = "[" + ", ".join(map(str, index)) + "]"
        if values is not None:
            text += f" = {np.broadcast_to(values, bad.shape)[index]:.6g}"
        shown.append(text)
    return f"{where.size} of {bad.size} {noun} (first: {', '.join(shown)})"


def refuse(bad: Array | np.bool_, values: Array | None, problem: str, way_out: str) -> None:
    """Raise "`problem` in <the first bad entries>. `way_out`" if any entry is `bad`."""
    if np.any(bad):
        raise ValueError(f"{problem} in {first_entries(np.asarray(bad), values)}. {way_out}")


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`; whole floats such as 1e4 count."""
    whole = isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()
    if not whole or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def as_positive(value: Any, name: str) -> float:
    """Return a scalar argument that must be positive and finite."""
    number = as_float(value, name)
    if number.ndim or not 0 < number < np.inf:
        raise ValueError(f"{name} must be one positive, finite number, not {brief(value)}.")
    return float(number)


def brief(value: Any) -> str:
    """Describe an argument in a few characters."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict | list | tuple) or np.ndim(value):
        text = repr(value.tolist() if isinstance(value, np.ndarray) else value)
        return text if len(text) <= 40 and "\n" not in text else f"<{len(value)} entries>"
    return repr(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def frozen(array: Array) -> Array:
    """Make an array that we own read-only, and return it."""
    array.flags.writeable = False
    return array
