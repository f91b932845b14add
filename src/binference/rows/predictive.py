"""The passes that predict an object from the others, each a function of one block."""

from __future__ import annotations

import numpy as np

from binference._types import Array, Matrix
from binference.convergence import psis
from binference.rows.passes import dense
from binference.rows.store import Block

_ENTRIES = 1 << 18  # objects times draws at once
# Weights that stay below this multiple of their mean have no tail that smoothing would change.
_NARROW = 3.0


def leave_one_out(block: Block, rates: Array, groups: Matrix, fit_all: bool) -> Array:
    """Return each object's probability of each group, given the other objects alone.

    `rates` are draws, scaled so that ``L_i . rates`` is the density of the object's data. Three
    columns follow the probabilities: those of `weigh_out`.
    """
    n, step = len(block.weights), max(1, _ENTRIES // len(rates))
    table = np.empty((n, groups.shape[1] + 3))
    for start in range(0, n, step):
        values = dense(block.values[start : start + step])
        densities = values @ rates.T
        weights, table[start : start + step, -3:] = weigh_out(densities, fit_all)
        if groups.shape[1]:
            pull = np.divide(weights, densities, out=weights) @ rates
            table[start : start + step, :-3] = (values * pull) @ groups
    return table


def weigh_out(densities: Array, fit_all: bool) -> tuple[Array, Array]:
    """Return the weights of the draws that take one object out, given its density in each.

    The second result has three columns: the log of the object's predictive density; k-hat, which
    for narrow weights is only fitted with `fit_all`; and whether the weights are wide.
    """
    weights = densities.min(axis=1, keepdims=True) / densities
    totals = weights.sum(axis=1)
    weights /= totals[:, None]
    wide, k_hat = _NARROW * totals < weights.shape[1], np.full(len(weights), -np.inf)
    for i in np.flatnonzero(wide | fit_all):
        smoothed, k_hat[i] = psis(-np.log(densities[i]))
        if wide[i]:
            weights[i] = np.exp(smoothed)
    return weights, np.column_stack([np.log(np.vecdot(weights, densities)), k_hat, wide])
