"""Matching the clusters of different draws."""

from __future__ import annotations

import numpy as np

from binference._types import Array

_ROUNDS = 30


def matching(features: Array, reference: int) -> Array:
    """Return the order, (draws, k), that makes the (draws, k, F) clusters of all draws alike.

    Each label is given a normal distribution of its features, and each draw the assignment that
    is most likely under those, in turn until nothing changes. The features are
    first replaced by their ranks, so that neither units nor long tails matter. The labels start
    as those of the draw `reference`, and end in the order of the first feature.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import rankdata

    n, k, width = features.shape
    ranks = rankdata(features.reshape(-1, width), axis=0).reshape(features.shape) / (n * k)
    centre, variance, order = ranks[reference], np.ones((k, width)), np.zeros((n, k), int)
    for _ in range(_ROUNDS):
        costs = (1 / variance) @ ranks.mT**2 - 2 * (centre / variance) @ ranks.mT
        previous, order = order, np.array([linear_sum_assignment(cost)[1] for cost in costs])
        matched = np.take_along_axis(ranks, order[..., None], axis=1)
        centre, variance = matched.mean(axis=0), matched.var(axis=0) + 1e-4
        if (order == previous).all():
            break
    return order[:, np.argsort(centre[:, 0])]
