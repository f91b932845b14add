"""Expectation-maximisation: plain, and accelerated by SQUAREM (Varadhan and Roland 2008)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from binference._types import Array
from binference.optimize.objective import Objective, Solution

_LARGEST_FALL = 0.01  # a rate that a leap sent to zero could never return


def plain_em(objective: Objective, rates: Array, n_iter: int) -> Solution:
    """Take exactly `n_iter` EM steps."""
    rates = objective.scaled(rates)
    for _ in range(n_iter):
        rates = objective.update(rates)[0]
    return Solution(rates, objective.gap(rates, objective.term.gradient(rates)), n_iter)


def accelerated_em(objective: Objective, rates: Array, tol: float, max_iter: int) -> Solution:
    """Climb by `squarem` until the gap is `tol`, never lowering the objective."""

    def update(rates: Array) -> tuple[Array, float]:
        return objective.update(objective.scaled(rates))

    return squarem(update, update(rates)[0], tol, max_iter, objective.value)


def squarem(
    update: Callable[[Array], tuple[Array, float]],
    counts: Array,
    tol: float,
    max_iter: int,
    value: Callable[[Array], float] = lambda _: 0.0,
) -> Solution:
    """Find the fixed point of a map of counts, by extrapolating from pairs of its steps.

    `update` returns the next counts, and the gap before it. A leap that lowers `value` is undone.
    """
    height, reach = value(counts), 4.0
    for n_iter in range(max_iter + 1):
        first, gap = update(counts)
        if gap <= tol or n_iter == max_iter:
            break
        second = update(first)[0]
        # In square roots every count has the same noise, so no bin sets the length for all.
        origin = np.sqrt(counts)
        step = np.sqrt(first) - origin
        bend = np.sqrt(second) - origin - 2 * step
        length = np.clip(np.sqrt(step @ step / (bend @ bend + 1e-300)), 1, reach)
        leap = np.maximum(origin + 2 * length * step + length**2 * bend, 0) ** 2
        leap = update(np.maximum(leap, _LARGEST_FALL * second))[0]
        reached = value(leap)
        if reached >= height - 1e-14 * (abs(height) + counts.sum()):
            counts, height, reach = leap, reached, reach * (4 if length == reach else 1)
        else:
            counts, height, reach = second, value(second), max(length / 4, 1.0)
    return Solution(counts, gap, n_iter)
