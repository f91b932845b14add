"""Expectation-maximisation: plain, and accelerated by SQUAREM (Varadhan and Roland 2008)."""

from __future__ import annotations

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


def squarem(objective: Objective, rates: Array, tol: float, max_iter: int) -> Solution:
    """Extrapolate from pairs of EM steps until the gap is `tol`, never lowering the objective."""
    rates = objective.update(objective.scaled(rates))[0]
    value, reach = objective.value(rates), 4.0
    for n_iter in range(max_iter + 1):
        first, gap = objective.update(rates)
        if gap <= tol or n_iter == max_iter:
            break
        second = objective.update(first)[0]
        # In square roots every count has the same noise, so no bin sets the length for all.
        origin = np.sqrt(rates)
        step = np.sqrt(first) - origin
        bend = np.sqrt(second) - origin - 2 * step
        length = np.clip(np.sqrt(step @ step / (bend @ bend + 1e-300)), 1, reach)
        leap = np.maximum(origin + 2 * length * step + length**2 * bend, 0) ** 2
        leap = objective.update(objective.scaled(np.maximum(leap, _LARGEST_FALL * second)))[0]
        reached = objective.value(leap)
        if reached >= value - 1e-14 * (abs(value) + objective.total):
            rates, value, reach = leap, reached, reach * (4 if length == reach else 1)
        else:
            rates, value, reach = second, objective.value(second), max(length / 4, 1.0)
    return Solution(rates, gap, n_iter)
