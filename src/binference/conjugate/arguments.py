"""Validation of the arguments that the closed forms share."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from binference._checks import as_float, refuse
from binference._types import Array
from binference.conjugate.stirling import SMALLEST

SIMPLEX_TOLERANCE = 1e-6
_ROUNDING = 1e-3  # of the sum of probabilities that were copied from print
LARGEST = 2.5e305  # log Gamma overflows just above


def as_positives(values: ArrayLike, name: str) -> Array:
    """Return concentrations, shapes or other positive numbers as a float array."""
    return at_least(SMALLEST, values, name, "It must be positive, up to 2.5e+305.")


def as_counts(values: ArrayLike, name: str) -> Array:
    """Return counts, which may be fractional, as a float array."""
    return at_least(0, values, name, "It must be from zero to 2.5e+305.")


def at_least(least: float, values: ArrayLike, name: str, way_out: str) -> Array:
    """Return numbers from `least` to `LARGEST` as a float array."""
    array = as_float(values, name)
    if array.size and not least <= array.min() <= array.max() <= LARGEST:
        refuse(~((array >= least) & (array <= LARGEST)), array, f"{name} is out of range", way_out)
    return array


def as_outcome(values: ArrayLike, name: str) -> Array:
    """Return the values to be scored as a float array; they may lie outside the support."""
    array = as_float(values, name)
    refuse(np.isnan(array), None, f"{name} is NaN", "Remove or fill those entries.")
    return array


def as_probabilities(values: ArrayLike, name: str) -> Array:
    """Return probabilities that sum to one over the last axis, mending what rounding has done."""
    array = np.atleast_1d(as_counts(values, name))
    total = array.sum(axis=-1)
    problem = f"The sum of {name} is not one"
    refuse(np.abs(total - 1) > _ROUNDING, total, problem, "Divide them by their sum.")
    return array / total[..., None]


def as_vectors(**arrays: Array) -> tuple[Array, ...]:
    """Broadcast arrays over their leading axes; the last, of categories, must match exactly."""
    lengths = {array.shape[-1] if array.ndim else 0 for array in arrays.values()}
    if len(lengths) > 1 or 0 in lengths:
        found = " and ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The last axis must hold one entry for each category, but {found}.")
    for name, array in arrays.items():
        if array.size and array.max() > LARGEST / array.shape[-1]:
            with np.errstate(over="ignore"):
                total = array.sum(axis=-1, where=np.isfinite(array))
            way_out = f"Stay below {LARGEST}."
            refuse(total > LARGEST, total, f"The sum of {name} is too large", way_out)
    return broadcast(**arrays)


def as_trials(
    a: ArrayLike, b: ArrayLike, successes: ArrayLike, failures: ArrayLike
) -> tuple[Array, ...]:
    """Return a beta prior's parameters and the outcomes' counts, broadcast together."""
    return broadcast(
        a=as_positives(a, "a"),
        b=as_positives(b, "b"),
        successes=as_counts(successes, "successes"),
        failures=as_counts(failures, "failures"),
    )


def broadcast(**arrays: Array) -> tuple[Array, ...]:
    """Broadcast arrays against each other, naming them if they do not fit."""
    try:
        return tuple(np.broadcast_arrays(*arrays.values()))
    except ValueError:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"These shapes must broadcast together: {found}.") from None


def on_simplex(x: Array) -> Array:
    """Say which vectors are non-negative and sum to one, within the tolerance."""
    return (x >= 0).all(axis=-1) & (np.abs(np.clip(x, 0, 2).sum(axis=-1) - 1) <= SIMPLEX_TOLERANCE)


def whole_counts(counts: Array) -> tuple[Array, Array]:
    """Return the counts with impossible entries set to zero, and which vectors have none."""
    whole = (counts >= 0) & (counts < np.inf) & (counts == np.floor(counts))
    return np.where(whole, counts, 0.0), np.asarray(whole.all(axis=-1))
