"""What a point estimate maximises, as a function of the detected rates.

The objective is ``term.value(rates) - sum(rates)`` plus a log prior. Its gradient is written as
``gain - cost``, both positive, so that an EM step multiplies each rate by ``gain / cost`` and a
maximum has ``gain <= cost`` everywhere, with equality wherever the rate is positive.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import xlogy

from binference._types import Array
from binference.model import PopulationModel
from binference.model.charts import TOTAL_EXPONENT
from binference.priors.simplex import log_sum
from binference.rows.term import FixedRows

TINY = 1e-150  # stands in for a rate of zero in a quotient
_LOG_ZERO = -1e4  # its exponential is exactly zero, and differences of it are not NaN


class Solution(NamedTuple):
    """Where a solver stopped, and the gap to optimality there."""

    rates: Array
    gap: float
    n_iter: int


@dataclass(frozen=True)
class Objective:
    """The log-likelihood plus ``powers . log(r) - drag . r + degrees . log(sums @ r)``.

    That form holds the flat, Dirichlet and Gamma priors and the backgrounds.

    Attributes
    ----------
    term : FixedRows
    powers, drag : ndarray of shape (size,)
    sums : ndarray of shape (n, size)
    degrees : ndarray of shape (n,)
    has_total : bool
        Whether the scale of the rates is a parameter. If not, they sum to the objects' weight.
    """

    term: FixedRows
    powers: Array
    drag: Array
    sums: Array
    degrees: Array
    has_total: bool
    separable: ClassVar[bool] = True  # whether these describe the whole prior, as mix-SQP needs

    @property
    def total(self) -> float:
        """The weight of the objects, which sets the scale of the rates; one if there are none."""
        return self.term.total or 1.0

    def on(self, term: FixedRows) -> Objective:
        """Return the same objective on other rows."""
        return replace(self, term=term)

    def scaled(self, rates: Array) -> Array:
        """Fix the scale of the rates, unless it is a parameter."""
        if self.has_total:
            return rates
        rates = rates if rates.any() else rates + 1  # nothing favours any bin
        return rates * (self.total / rates.sum())

    def value(self, rates: Array) -> float:
        """Return the objective, up to a constant."""
        data = self.term.value(rates[None])[0] if self.term.total else 0.0
        return float(data - rates.sum() + self._log_prior(rates))

    def balance(self, rates: Array, slope: Array) -> tuple[Array, Array]:
        """Return the gain and the cost of each rate, given the slope of the term."""
        pulls = self.degrees / (self.sums @ rates + TINY)
        gain = slope + self.powers / (rates + TINY) + np.maximum(pulls, 0) @ self.sums
        price = 1.0 if self.has_total else self.term.total / self.total
        return gain + TINY, price + self.drag + np.maximum(-pulls, 0) @ self.sums + TINY

    def update(self, rates: Array) -> tuple[Array, float]:
        """Return the rates after one EM step, and the gap before it."""
        slope = self.term.gradient(rates)
        gain, cost = self.balance(rates, slope)
        moved = (np.where(self.powers > 0, rates + TINY, rates) * gain) / cost
        return self.scaled(moved * (moved > TINY)), self.gap(rates, slope)

    def gap(self, rates: Array, slope: Array) -> float:
        """Return the KKT gap: the largest ``gain / cost - 1``, or any excess of the total."""
        gain, cost = self.balance(rates, slope)
        excess = rates @ (cost - gain) / (rates @ cost + self.total)
        return float(max((gain / cost).max() - 1, excess, 0.0))

    def _log_prior(self, rates: Array) -> float:
        sums = xlogy(self.degrees, self.sums @ rates + TINY).sum()
        return xlogy(self.powers, rates).sum() - self.drag @ rates + sums


@dataclass(frozen=True)
class _ConjugateObjective(Objective):
    """An objective whose population has any conjugate prior on fractions, such as a tree."""

    prior: Any
    efficiency: Array  # at most one
    unconstrained: bool
    separable = False

    def balance(self, rates: Array, slope: Array) -> tuple[Array, Array]:
        gain, cost = super().balance(rates, slope)
        own = np.maximum(rates[: self.prior.size], 1e-10)  # a smaller count is lost beside alpha
        counts = own * slope[: len(own)]
        # With a background the detected total is a parameter of its own, so the population's
        # share of the objects gives both it and the number that the selection missed.
        missed = counts.sum() / own.sum() * own * (1 / self.efficiency - 1)
        shape = self.prior.map_from_counts(counts + missed, None, self.unconstrained)
        shape = shape * self.efficiency
        total = own @ gain[: len(own)] if self.has_total else own.sum()
        gain[: len(own)], cost[: len(own)] = shape / shape.sum() * total / own, 1.0
        return gain, cost

    def update(self, rates: Array) -> tuple[Array, float]:
        slope = self.term.gradient(rates)
        gain, cost = self.balance(rates, slope)
        return self.scaled((rates + TINY) * gain / cost), self.gap(rates, slope)

    def _log_prior(self, rates: Array) -> float:
        logs = np.log((rates[: self.prior.size] + TINY) / self.efficiency)
        logs -= log_sum(logs)
        density = self.prior.log_kernel(logs) - (not self.unconstrained) * logs.sum()
        return super()._log_prior(rates) + density


def objective(model: PopulationModel, space: str | None) -> Objective:
    """Return the objective of a model with fixed inputs.

    Parameters
    ----------
    model : PopulationModel
        Its prior must be conjugate, unless `space` is None.
    space : {"simplex", "unconstrained", None}
        The density whose mode is wanted: that of the values, or that of their logs. None leaves
        out the prior on the population. Where a density of values is unbounded at zero, as that
        of a free background is, it counts as flat.
    """
    layout, prior = model.layout, model.bound_prior
    size, in_logs = layout.size, space == "unconstrained"
    shapes, drag = np.array([(float(not in_logs), 0.0)] * size + layout.gammas).T.copy()
    own_drag = None if space is None else _drag(prior, model.term.total / layout.efficiency)
    if own_drag is not None:
        shapes[:size], drag[:size] = prior.exponents, own_drag / layout.efficiency  # type: ignore[attr-defined]
    powers = np.maximum(shapes - (not in_logs), 0)
    efficiency = layout.efficiency / layout.efficiency.max()
    sums, degrees = np.zeros((2, len(powers))), np.zeros(2)
    sums[:, :size] = 1 / efficiency, np.ones(size)
    if prior.kind == "fractions":
        degrees[:] = -powers[:size].sum(), TOTAL_EXPONENT * (in_logs and model.has_total)
    fields = (model.term, powers, drag, sums, degrees, model.has_total)
    if space is None or own_drag is not None:
        return Objective(*fields)
    return _ConjugateObjective(*fields, prior, efficiency, in_logs)


def flat_start(model: PopulationModel, shape: Array | None = None) -> Array:
    """Return detected rates for a flat population, or one with the components' `shape`."""
    layout = model.layout
    own = (model.basis.areas if shape is None else shape)[layout.active] * layout.efficiency
    total, n_free = model.term.total or 1.0, model.term.size - layout.size
    signal = max(total - layout.fixed.sum(), total / 10) / (1 + n_free)
    return np.append(own * (signal / own.sum()), np.full(n_free, signal))


def to_logs(rates: Array) -> Array:
    """Return finite logs of non-negative rates, whose exponentials keep the exact zeros."""
    return np.log(rates, out=np.full(rates.shape, _LOG_ZERO), where=rates > 0)


def detected_rates(model: PopulationModel, value: Array) -> Array:
    """Return the detected rates for values as `PopulationModel` defines them."""
    layout, size = model.layout, model.basis.size
    own = value[..., :size][..., layout.active] * layout.efficiency
    return np.concatenate([own, value[..., size:]], axis=-1)


def _drag(prior: Any, scale: Array) -> Array | None:
    """Return `b` if the prior's kernel is ``prod(lam**exponents * exp(-b * lam))``, else None."""
    values = (scale + 1) * np.stack([np.ones(prior.size), np.linspace(1, 3, prior.size)])
    lost = prior.exponents - prior.kernel_gradient(np.log(values)) + 0 * values
    if prior.kind == "fractions":
        return np.zeros(prior.size) if (abs(lost) <= 1e-12 * prior.exponents).all() else None
    return np.maximum(lost[0] / values[0], 0)
