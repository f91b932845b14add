"""A model near its centre: enough to tell how far another model would move the answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from binference._checks import SHOWN
from binference._types import Array
from binference.bins import Bins
from binference.inference.point import MAP
from binference.inputs import Likelihoods
from binference.inputs.amendments import Recipe, amend
from binference.inputs.selection import Factor
from binference.model import PopulationModel, squares
from binference.optimize.centre import find_centre
from binference.results.point import FittedPoint
from binference.rows.term import Expansion

Builder = Callable[[Likelihoods], PopulationModel]
Refusal = Callable[[PopulationModel], str | None]
_FEW_OBJECTS = 3.0  # a shift by fewer is as much the work of the centre's barrier as of the data


class Probe:
    """The Gaussian approximation of a posterior, at the centre that the samplers start from.

    Shifts are taken in the `watched` quantities: the fraction in each bin and, along each ordered
    axis, the cumulative fractions and the mean. Those are often far better known than any bin.

    Parameters
    ----------
    model : PopulationModel
    build : callable
        Makes the model of other likelihoods, with the same prior and options.
    """

    def __init__(self, model: PopulationModel, build: Builder) -> None:
        self.model, self.data, self._build = model, model.likelihoods, build
        self._amended: dict[str, Probe] = {}

    def of(self, data: Likelihoods) -> Probe:
        """Return the probe of other likelihoods."""
        return Probe(self._build(data), self._build)

    def amended(self, recipe: Recipe) -> Probe:
        """Return the probe of the model with a further correction."""
        if (key := repr(recipe)) not in self._amended:
            self._amended[key] = self.of(amend(self.data, recipe))
        return self._amended[key]

    @property
    def centre(self) -> Expansion:
        """The detected rates at the centre, with the likelihood's slope and curvature."""
        return find_centre(self.model.term, self.model.blocks)[0]

    @property
    def precision(self) -> Array:
        """The posterior precision of the log rates there."""
        return find_centre(self.model.term, self.model.blocks)[1]

    @cached_property
    def root(self) -> Array:
        """A root of the covariance of the log rates, as from `squares.inverse_root`."""
        return squares.inverse_root(self.precision)

    @cached_property
    def fractions(self) -> Array:
        """The fractions in the bins at the centre."""
        return self.model.layout.to_bins(self._components)

    @property
    def counts(self) -> Array:
        """The detected objects in each bin at the centre."""
        layout = self.model.layout
        return layout.to_bins(self.centre.rates[: layout.size], layout.detected)

    @cached_property
    def _components(self) -> Array:
        return np.exp(self.model.layout.log_fractions(np.log(self.centre.rates)))

    def change(self, steps: Array) -> Array:
        """Return the change in the fractions under small steps in the log rates."""
        steps, shares = steps[..., : self.model.layout.size], self._components
        return self.model.layout.to_bins(shares * (steps - (steps @ shares)[..., None]))

    @cached_property
    def offsets(self) -> Array:
        """Changes in the fractions whose outer products sum to the posterior covariance."""
        if self.root.ndim == 2:
            return self.change(self.root)
        white = np.random.default_rng(0).standard_normal((100, len(self.root))) / 10
        return self.change(white * self.root)

    @cached_property
    def spread(self) -> Array:
        """The posterior s.d. of the watched quantities."""
        spread = np.linalg.norm(watched(self.model.bins, self.offsets), axis=0)
        return np.hypot(spread, _FEW_OBJECTS / self.model.term.total)

    def shift(self, change: Array) -> Array:
        """Return a change in the fractions, as the size in s.d. of each watched quantity's."""
        return np.abs(watched(self.model.bins, change)) / self.spread

    def shift_to(self, other: Probe) -> Array:
        """Return how far `other` moves each watched quantity, in the larger of the two s.d."""
        scale = np.minimum(1, self.spread / other.spread)
        return self.shift(other.fractions - self.fractions) * scale

    def newton(self, slope: Array) -> Array:
        """Return the change in the fractions, were `slope` added to the likelihood's gradient."""
        white = squares.times(slope * self.centre.rates, self.root.T)
        return self.change(squares.times(white, self.root))

    @cached_property
    def best(self) -> Array:
        """The detected rates of maximum likelihood, which is found to a twentieth in its log."""
        term = self.model.term
        fit = MAP(self.model, use_prior=False, tol=0.05 / max(term.total, 50), max_iter=200)
        return fit.solve(term, self.centre.rates).solution.rates

    @property
    def likeliest(self) -> Array:
        """The fractions in the bins there."""
        return FittedPoint(self.model, self.best).samples[0]

    @cached_property
    def peak(self) -> float:
        """The largest log-likelihood, on a scale that all the models of one catalogue share."""
        value = self.model.term.value(self.best[None])[0] - self.best.sum()
        return float(value + self.data.total_log_scale)


def watched(bins: Bins, fractions: Array) -> Array:
    """Return the watched quantities, which are linear in the fractions; the bins come first."""
    parts = [fractions]
    if bins.ordered:
        grid = bins.unflatten(fractions, 0.0)
        for axis in range(-bins.ndim, 0):
            others = tuple(other for other in range(-bins.ndim, 0) if other != axis)
            cumulative = grid.sum(axis=others).cumsum(axis=-1)
            parts += [cumulative[..., :-1], cumulative.mean(axis=-1, keepdims=True)]
    return np.concatenate(parts, axis=-1)


def worst_bins(bins: Bins, shift: Array) -> str:
    """Name the bins that move most."""
    return "; ".join(bins.describe(k) for k in np.argsort(-shift[: bins.K])[:SHOWN])


def on_measurement(data: Likelihoods) -> Factor | None:
    """Return the part of the selection that acts on the measurement, if there is one."""
    return None if data.selection is None else data.selection.factors.get("on_measurement")


def pilot(data: Likelihoods, size: int) -> Likelihoods:
    """Return some `size` rows in memory, at random but always the same; all if that is similar."""
    if 2 * size > data.N:
        return data.load()
    index = np.sort(np.random.default_rng(0).integers(data.N, size=size))
    return data.subset(index[np.diff(index, prepend=-1) > 0]).load()
