"""Label draws for many similar rates, at a cost that does not grow with the number of columns.

Let ``top`` be the largest value of each rate in the batch. An object gets a table of slots, of
which column k fills ``ceil(c_k)``, with ``c_k`` proportional to ``L_k * top_k``. A uniform slot is
kept with probability ``c_k / ceil(c_k) * rate_k / top_k``. What is kept has probability
proportional to ``L_k * rate_k`` exactly, and one table serves all the rates.
"""

from __future__ import annotations

import numpy as np

from binference._types import Array

_TILE_DRAWS = 1 << 15  # objects times rates that are drawn together, and stay in cache
_ROUNDS, _FEW = 8, 32  # after so many rounds, or for so few draws, a plain search takes over
# Measured break-even points against a search through every column.
_MIN_RATES, _MIN_WIDTH = 96, 48


def pays(values: Array, rates: Array) -> bool:
    """Tell whether the rates are many and similar enough, and the rows wide enough."""
    if len(rates) < _MIN_RATES or rates.shape[1] < _MIN_WIDTH or not len(values):
        return False
    unit = _unit(rates)
    usual, most = np.array([unit.mean(axis=0), unit.max(axis=0)]) @ values.T
    kept = (usual / most).mean()
    return bool(kept > 0.5 and kept * rates.shape[1] >= _MIN_WIDTH)


def draw(values: Array, rates: Array, rng: np.random.Generator) -> Array:
    """Draw a column of each dense row for each of `rates`: shape (len(rates), objects)."""
    unit = _unit(rates)
    top = unit.max(axis=0)
    relative = np.divide(unit, top, out=np.zeros(unit.shape), where=top > 0)
    step, found = max(1, _TILE_DRAWS // len(rates)), np.empty((len(rates), len(values)), np.int32)
    for start in range(0, len(values), step):
        found[:, start : start + step] = _tile(values[start : start + step] * top, relative, rng)
    return found


def search(chances: Array, rng: np.random.Generator) -> Array:
    """Draw a place on the last axis, in proportion to `chances`."""
    running = chances.cumsum(axis=-1)
    return (running > running[..., -1:] * rng.random((*chances.shape[:-1], 1))).argmax(axis=-1)


def _unit(rates: Array) -> Array:
    return rates / rates.sum(axis=1, keepdims=True)


def _tile(chances: Array, relative: Array, rng: np.random.Generator) -> Array:
    n, width = chances.shape
    # A longer table takes longer to fill, and wastes fewer draws on its partly filled slots.
    chances = chances / chances.sum(axis=1, keepdims=True) * (4 * np.sqrt(relative.size))
    slots = np.ceil(chances).astype(np.intp)
    filled, lengths = (chances / np.maximum(slots, 1)).ravel(), slots.sum(axis=1)
    table, starts = np.arange(n * width).repeat(slots.ravel()), np.cumsum(lengths) - lengths

    def attempt(which: Array, row: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the proposed columns, and the flat positions of those that were rejected."""
        place = rng.random(shape)
        place *= lengths[row].astype(float)
        slot = place.astype(np.intp)
        place -= slot  # the fraction is a second uniform number
        slot += starts[row]
        columns = table.take(slot)
        chance = filled.take(columns)
        columns -= row * width
        chance *= relative.take(np.add(columns, which * width, out=slot))
        return columns, np.flatnonzero(place >= chance)

    found, pending = attempt(np.arange(len(relative))[:, None], np.arange(n), (len(relative), n))
    flat = found.reshape(-1)
    for _ in range(_ROUNDS):
        if len(pending) <= _FEW:
            break
        which = pending // n
        flat[pending], rejected = attempt(which, pending - which * n, pending.shape)
        pending = pending[rejected]
    flat[pending] = search(chances[pending % n] * relative[pending // n], rng)
    return found
