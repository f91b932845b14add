"""The parts of a model, each of which owns a slice of the detected rates."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from binference._types import Array
from binference.model import squares
from binference.model.charts import TOTAL_EXPONENT, LogCounts, WithTotal
from binference.priors.base import BoundPrior, Frame
from binference.priors.kernel import KernelPrior
from binference.rows.term import DENSE_LIMIT, Expansion, Term

# The centre counts each prior exponent as at least this, which keeps it off the boundary.
BARRIER = 0.5


class Block(Protocol):
    """A prior on `size` consecutive detected rates."""

    size: int

    def pull(self, rates: Array) -> tuple[Array, Array]:
        """Return the gradient and the precision, in log rates, that place the centre."""

    def frame(self, centre: Expansion, own: slice, term: Term) -> Frame:
        """Return coordinates that suit the posterior, given the likelihood near its centre."""


class KernelBlock:
    """A `KernelPrior`, sampled in the logs of its detected rates.

    Parameters
    ----------
    prior : KernelPrior
    efficiency : ndarray
    free_total : bool
        Whether the prior is on fractions whose total competes with a background.
    """

    def __init__(self, prior: KernelPrior, efficiency: Array, free_total: bool = False) -> None:
        self.size, self._prior, self._efficiency = prior.size, prior, efficiency
        self._free_total = free_total
        self._chart = LogCounts(prior, efficiency)

    def pull(self, rates: Array) -> tuple[Array, Array]:
        """Return the gradient and the precision, in log rates, that place the centre."""
        lift = np.maximum(BARRIER - self._prior.exponents, 0)
        gradient, precision = self._chart.transform(np.log(rates))[1](lift), self._precision(rates)
        if self._free_total:
            share = rates / rates.sum()
            gradient = gradient + (TOTAL_EXPONENT - self._prior.degree) * share
            precision = _with_scale(precision, share, TOTAL_EXPONENT + lift.sum())
        return gradient, precision

    def frame(self, centre: Expansion, own: slice, term: Term) -> Frame:
        """Return coordinates that suit the posterior, given the likelihood near its centre."""
        rates, prior = centre.rates[own], self._prior
        precision = self._precision(rates)
        if not self._free_total:
            return Frame(self._chart, np.log(rates), precision, prior.exponents, self.size)
        # The total gets a coordinate of its own, so that the shape does not collapse with it
        # where there is no signal.
        total = rates.sum()
        scale = prior.degree + total
        return Frame(
            WithTotal(LogCounts(prior, self._efficiency, total), None),
            np.log(np.append(rates * scale / total, total)),
            squares.joined([_with_scale(precision, rates / total, scale), np.array([BARRIER])]),
            np.append(prior.exponents, TOTAL_EXPONENT),
            self.size,
        )

    def _precision(self, rates: Array) -> Array:
        return self._prior.kernel_precision(np.log(rates / self._efficiency), BARRIER)


def population_block(prior: BoundPrior, efficiency: Array, free_total: bool) -> Block:
    """Return the block that samples `prior`."""
    assert isinstance(prior, KernelPrior)
    return KernelBlock(prior, efficiency, free_total)


def _with_scale(precision: Array, share: Array, strength: float) -> Array:
    """Set the precision of the log total to `strength`, and keep that of the proportions."""
    if len(share) > DENSE_LIMIT:
        return precision
    centring = np.eye(len(share)) - share
    return squares.times(centring.T, precision) @ centring + strength * np.outer(share, share)
