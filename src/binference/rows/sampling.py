"""A few reweighted rows that stand in for all, drawn in one pass where the rows are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from binference._types import Array
from binference.rows import passes
from binference.rows.store import Block, Rows, join

SAMPLE_ENTRIES = 1 << 23  # the most that a sample of lazy rows holds
_GOLDEN = 0.6180339887498949


def thin(rows: Rows, n: int) -> Rows:
    """Return about `n` rows of equal weight, or multiples of it, that have the same total."""
    values, hits = _draw(rows, 0.5, _hits, n / rows.total)
    return Rows(values, hits * (rows.total / hits.sum()))


def influential(
    rows: Rows, rates: Array, shifts: Array, leverage: float, n: int, phase: float
) -> Rows:
    """Draw about `n` rows in proportion to weight times leverage, whose sum is `leverage`."""
    scales = (n / max(leverage, 1e-300), 0.02 * n / rows.total)
    return Rows(*_draw(rows, phase, _by_leverage, rates, shifts, scales))


def systematic(chances: Array, phase: float) -> Array:
    """Return how often each entry is drawn, which is `chances` on average over the `phase`."""
    return np.diff(np.floor(np.cumsum(chances) + phase), prepend=0)


def _draw(rows: Rows, phase: float, weigh: Callable[..., Array], *args: Any) -> tuple[Any, Array]:
    values, weights = rows.sum(_kept, phase, weigh, args)
    return join(values), join(weights)


def _kept(block: Block, phase: float, weigh: Callable[..., Array], args: Any) -> Any:
    # Each block needs a phase of its own, or short blocks would all be passed over together.
    weights = weigh(block, (phase + _GOLDEN * block.start) % 1, *args)
    kept = np.flatnonzero(weights)
    return [block.values[kept]], [weights[kept]]


def _hits(block: Block, phase: float, per_weight: float) -> Array:
    return systematic(block.weights * per_weight, phase)


def _by_leverage(block: Block, phase: float, rates: Array, shifts: Array, scales: Any) -> Array:
    leverage = passes.leverage(block, rates, shifts)[:, 0]
    chances = np.clip(block.weights * (scales[0] * leverage + scales[1]), 1e-300, 1)
    return systematic(chances, phase) * block.weights / chances
