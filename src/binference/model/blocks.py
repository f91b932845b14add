"""The parts of a model, each of which owns a slice of the detected rates."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from scipy.special import gammaln

from binference._types import Array
from binference.model import squares
from binference.model.charts import TOTAL_EXPONENT, Detected, LogCounts, WithTotal
from binference.model.coordinates import rates_of
from binference.priors.base import BARRIER, BoundPrior, Frame
from binference.priors.kernel import KernelPrior
from binference.priors.simplex import normalised
from binference.priors.sliding import sliding_frame
from binference.rows.term import DENSE_LIMIT, Expansion, Term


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
        precision, total = self._precision(rates), rates.sum()
        frame = Frame(self._chart, np.log(rates), precision, prior.exponents, self.size)
        frame = frame._replace(log_constant=prior.log_constant)
        if self._free_total:
            scale = prior.degree + total
            frame = frame._replace(
                chart=LogCounts(prior, self._efficiency, total),
                start=np.log(rates * scale / total),
                precision=_with_scale(precision, rates / total, scale),
                log_constant=prior.log_constant - gammaln(scale),
            )
        if centre.curvature.ndim == 2 and (weak := prior.weak_branches()) is not None:
            frame = sliding_frame(frame, weak, squares.scaled(centre.curvature[own, own], rates))
        return _with_free_total(frame, total) if self._free_total else frame

    def _precision(self, rates: Array) -> Array:
        return self._prior.kernel_precision(np.log(rates / self._efficiency), BARRIER)


class ChartBlock:
    """A prior that chooses its own coordinates, once it has seen the likelihood."""

    def __init__(self, prior: BoundPrior, efficiency: Array, free_total: bool) -> None:
        self.size, self._prior, self._efficiency = prior.size, prior, efficiency
        self._free_total = free_total

    def pull(self, rates: Array) -> tuple[Array, Array]:
        """Return the gradient and the precision of the barrier alone."""
        return np.full(self.size, BARRIER), np.full(self.size, BARRIER)

    def frame(self, centre: Expansion, own: slice, term: Term) -> Frame:
        """Return coordinates that suit the posterior, given the likelihood near its centre."""
        total = float(centre.rates[own].sum()) if self._prior.kind == "fractions" else None
        frame = self._prior.frame(_Evidence(term, centre.rates, own, self._efficiency, total))
        chart = Detected(frame.chart, self._efficiency)
        if total is None or not self._free_total:
            return frame._replace(chart=chart if total is None else WithTotal(chart, total))
        return _with_free_total(frame._replace(chart=chart), total)


def population_block(prior: BoundPrior, efficiency: Array, free_total: bool) -> Block:
    """Return the block that samples `prior`."""
    if isinstance(prior, KernelPrior):
        return KernelBlock(prior, efficiency, free_total)
    return ChartBlock(prior, efficiency, free_total)


class _Evidence:
    """The likelihood of one block's true rates, with the other blocks held at `rates`.

    If `total` is given, the detected rates are scaled to that sum.
    """

    def __init__(
        self, term: Term, rates: Array, own: slice, efficiency: Array, total: float | None
    ) -> None:
        self._term, self._rates, self._own, self._total = term, rates, own, total
        self.log_values, self.efficiency = np.log(rates[own] / efficiency), efficiency

    def value(self, log_values: Array) -> Array:
        rates = self._detected(log_values)
        return self._term.value(rates) - rates.sum(axis=-1)

    def expand(self, log_values: Array) -> tuple[Array, Array]:
        rates, slope, curvature = self._term.expand(self._detected(log_values))
        own, rates = self._own, rates[self._own]
        curvature = np.diag(curvature[own]) if curvature.ndim == 1 else curvature[own, own]
        gradient = rates * slope[own]
        gradient -= rates if self._total is None else rates * gradient.sum() / self._total
        information = squares.scaled(curvature, rates) + np.diag(np.maximum(-gradient, 0))
        if self._total is not None:
            information = _with_scale(information, rates / self._total, 0.0)
        return gradient, information

    def _detected(self, log_values: Array) -> Array:
        logs = log_values + np.log(self.efficiency)
        if self._total is not None:
            logs = normalised(logs) + np.log(self._total)
        rates = np.tile(self._rates, (*logs.shape[:-1], 1))
        rates[..., self._own] = rates_of(logs)
        return rates


def _with_free_total(frame: Frame, total: float) -> Frame:
    """Give the total a coordinate, so that the shape does not collapse with it if it vanishes."""
    return frame._replace(
        chart=WithTotal(frame.chart, None),
        start=np.append(frame.start, np.log(total)),
        precision=squares.joined([frame.precision, np.array([TOTAL_EXPONENT])]),
        exponents=np.append(frame.exponents, TOTAL_EXPONENT),
    )


def _with_scale(precision: Array, share: Array, strength: float) -> Array:
    """Set the precision of the log total to `strength`, and keep that of the proportions."""
    if len(share) > DENSE_LIMIT and precision.ndim == 1:
        return precision
    full = np.diag(precision) if precision.ndim == 1 else precision
    cross = np.outer(full.sum(axis=1), share)
    return full - cross - cross.T + (full.sum() + strength) * np.outer(share, share)
