"""Where chains start: far enough apart for R-hat to see a minor mode."""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.model import squares
from binference.samplers.dynamics import Metric
from binference.samplers.kernel import Exact
from binference.samplers.sampler import Draw
from binference.samplers.target import Target
from binference.samplers.transfer import THIN

SUPERCHAINS = 4
_REACH = 8.0  # of an excursion, in standard deviations
_DESCENT = 10.0  # the log density that it may lose


@np.errstate(all="ignore")
def scattered(target: Target, metric: Metric, n: int, rng: np.random.Generator) -> Array:
    """Draw `n` points from the Gaussian guess at the posterior, and send each along a ridge.

    Under a thin prior, a bin that takes all the objects of its look-alikes can be a mode of its
    own, at the far end of the ridge on which it grows. Chains that are tuned without having seen
    that mode step too far ever to enter it.
    """
    start = target.coordinates.start[None]
    offsets = metric.velocity(metric.momentum((n, start.size), rng))
    x = _within(target, start, offsets, start.size + 5)
    if not (thin := np.flatnonzero(target.coordinates.exponents < THIN)).size:
        return x
    axes = np.resize(rng.permutation(thin), n)
    pushes = np.zeros(x.shape)
    pushes[range(n), axes] = (
        rng.uniform(0, _REACH, n) / squares.diagonal(metric.covariance)[axes] ** 0.5
    )
    return _within(target, x, metric.velocity(pushes), _DESCENT)


def _within(target: Target, x: Array, offsets: Array, descent: float) -> Array:
    """Return ``x + offsets``, halving those that lose more than `descent` of the log density."""
    lowest = target.value(x) - descent
    for _ in range(30):
        if not (lost := ~(target.value(x + offsets) > lowest)).any():
            break
        offsets[lost] /= 2
    return x + offsets


def far_apart(state: Exact, draws: list[Draw], slowest: int) -> Array:
    """Return the chain at which to gather each group.

    They span the `slowest` coordinate of warm-up, and the rate on which any draws disagree most.
    """
    ranks = np.linspace(0, len(state.x) - 1, SUPERCHAINS).astype(int)
    chains = np.argsort(state.x[:, slowest])[ranks]
    if draws:
        logs = np.array([draw[0] for draw in draws[:: 1 + len(draws) // 100]])
        between = logs.mean(axis=0).var(axis=0) / (logs.var(axis=(0, 1)) + 1e-300)
        chains[[1, -2]] = np.argsort(state.log_rates[:, between.argmax()])[[0, -1]]
    return chains
