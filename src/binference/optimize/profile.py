"""Upper limits from the profile of an objective."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binference._types import Array
from binference.optimize.objective import Objective
from binference.optimize.sqp import alone, newton


def profile_limit(objective: Objective, best: Array, shares: Array, drop: float) -> Array:
    """Return the rates at which raising one fraction has cost the objective `drop`.

    Pseudo-objects in a bin act as a Lagrange multiplier: the new optimum is the best of all points
    with its fraction. `shares` divides them among the rates of that bin.
    """
    summit, rates, pseudo = objective.value(best), best + 1e-3 * shares, drop
    for _ in range(30):
        degrees = objective.degrees - [pseudo, 0]
        tilted = replace(objective, powers=objective.powers + pseudo * shares, degrees=degrees)
        rates = alone(newton(tilted, rates, None, tol=1e-6, max_iter=200, patience=2), tilted).rates
        # The loss goes as the first power of the pseudo-count in an empty bin, else the second.
        ratio = drop / max(summit - objective.value(rates), drop / 20)
        if abs(np.log(ratio)) < 5e-3:
            break
        pseudo *= ratio**0.8
    return rates
