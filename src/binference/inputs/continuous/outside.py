"""Measurements that lie outside the bins, or stand for no measurement at all.

A likelihood from far outside is a steep slope within the bins, which would put the whole object
in the edge bin. That is right for a rare large error, and wrong for a placeholder such as -99.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Array
from binference.bins import Bins
from binference.errors import warn
from binference.inputs.objects import first_positions

# Distances from the range of the bins, in standard deviations or their equivalent.
IMPOSSIBLE, IMPLAUSIBLE, PLACEHOLDER = 50.0, 8.0, 3.0
NINES = np.array([9.99, 9.999, 99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 99999, 999999])
OUTSIDE_HINT = (
    f"A measurement gives an empty row if it is NaN, exact and outside the bins, over "
    f"{IMPOSSIBLE:g} sigma outside them, or a placeholder such as -99. Widen the bins if the "
    "values are real."
)


def loss(sigmas: Array, values: Array) -> Array:
    """Return what to add to the log scale of measurements that lie `sigmas` outside the bins.

    It is 0 for one that counts, ``-inf`` for one too far away, which a background may still
    explain, and NaN for one that is missing or a placeholder, which nothing can.
    """
    missing = np.isnan(sigmas) | ~np.isfinite(values)
    doubtful = np.nonzero(sigmas > PLACEHOLDER)
    nines = np.isclose(np.abs(values[doubtful])[:, None], NINES, rtol=1e-6, atol=0)
    missing[doubtful] |= nines.any(axis=1)
    return np.where(missing, np.nan, np.where(sigmas > IMPOSSIBLE, -np.inf, 0.0))


def apply_loss(block: Array, log_scale: Any, lost: Array) -> tuple[Array, Array]:
    """Empty the rows of a dense `block` that have a `loss`, and give them it as their log scale."""
    block[lost != 0] = 0.0
    return block, np.where(lost == 0, log_scale, lost)


def warn_of_strays(
    sigmas: Array, lost: Array, options: dict[str, Any], guardable: bool = True
) -> None:
    """Name the objects that are kept although they are implausibly far outside the bins."""
    report_strays(*find_strays(sigmas, lost), len(sigmas), options, guardable)


def find_strays(sigmas: Array, lost: Array, first: int = 0) -> tuple[list[int], int]:
    """Return their positions, counted from `first`, and how many others lead up to them."""
    strays = first + np.flatnonzero((sigmas > IMPLAUSIBLE) & (lost == 0))
    between = np.count_nonzero((sigmas > IMPLAUSIBLE / 2) & (sigmas <= IMPLAUSIBLE))
    return strays.tolist(), int(between)


def report_strays(
    strays: list[int], between: int, n: int, options: dict[str, Any], guardable: bool = True
) -> None:
    """Warn, unless others lead up to the strays, as in a population that runs past the edge."""
    if strays and options.get("background") is None and not (guardable and between > 2):
        warn(
            f"The measurement is over {IMPLAUSIBLE:g} sigma outside the bins for "
            f"{first_positions(strays, n, 'objects')}, which a fit will put in guard cells or "
            "the nearest bin. Widen the bins, or remove these objects if their values are "
            "placeholders."
        )


def stretches(bins: Bins) -> Array:
    """Return the two ends of each unbroken run of 1-D `bins`."""
    active = np.ones(bins.shape, bool) if bins.mask is None else bins.mask
    ends = np.flatnonzero(np.diff(active, prepend=False, append=False))
    return bins.edges[0][ends].reshape(-1, 2)
