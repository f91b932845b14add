"""One chart for the population and the uncertain inputs together."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from binference._types import Array
from binference.model.coordinates import rates_of
from binference.model.layout import Layout
from binference.model.uncertain import UncertainInputs
from binference.priors.base import Chart, Pullback, slices
from binference.priors.simplex import log_sum
from binference.rows.term import Design, FixedRows


class Point(NamedTuple):
    """A batch of points of a `Joint` chart, evaluated.

    Attributes
    ----------
    values : ndarray
        What the likelihood term takes.
    excess : ndarray
        Their sum less the expected number of objects, which a Poisson likelihood has in its place.
    own, log_rates : ndarray
        The coordinates of the population's chart, and the logs of the detected rates.
    """

    values: Array
    excess: Array
    own: Array
    log_rates: Array
    pullback: Pullback


class Joint:
    """The coordinates of the population, then the inputs' parameters, then the response's cells.

    Its values are those of `joint_term`: the expected counts in the measured bins if the spectra
    are uncertain, and otherwise the rates that multiply the fixed rows.

    Parameters
    ----------
    chart : Chart
        The detected rates under the nominal inputs.
    inputs : UncertainInputs
    layout : Layout
    fractions : bool
        Whether the prior is on fractions. The chart's total is then that of the detected objects
        under the present inputs, so that its prior does not tilt theirs.
    sheared : bool
        Whether the chart starts with the logs of the rates. They are then given as detected under
        the present inputs, which the data fix however loose the efficiency is. The Jacobian is one.
    held : ndarray, optional
        The parameters that are not inferred, for each chain. A longer batch repeats the chains.
    """

    def __init__(
        self,
        chart: Chart,
        inputs: UncertainInputs,
        layout: Layout,
        fractions: bool,
        sheared: bool = False,
        held: Array | None = None,
    ) -> None:
        self._chart, self.inputs, self._layout = chart, inputs, layout
        self._fractions, self._sheared, self._held = fractions, sheared, held
        self.parts = slices([chart.ndim, int((~inputs.held).sum()), inputs.n_cells])
        self.ndim = self.parts[-1].stop
        self._columns, self._pieces = layout.columns, slice(int(layout.seen.sum()))
        self._owners = (self._columns.matrix != 0).astype(float)
        self._by_rate = on_rates(inputs, layout)

    def transform(self, y: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        point = self.evaluate(y)
        return np.log(point.values), point.pullback

    def log_density_unconstrained(self, y: Array) -> Array:
        """Return the log density of the prior, plus `Point.excess`."""
        return self.log_prior(y, self.evaluate(y))

    def log_prior(self, y: Array, point: Point) -> Array:
        """Return `log_density_unconstrained`, given the evaluated point."""
        inputs = self.inputs.log_prior(self._parameters(y), y[:, self.parts[2]])
        return self._chart.log_density_unconstrained(point.own) + inputs + point.excess

    def hyperparameters(self, y: Array) -> dict[str, Array]:
        """Return those of the population's prior."""
        return self._chart.hyperparameters(self.evaluate(y).own)

    def draw(
        self, y: Array, keep_response: bool
    ) -> tuple[Array, dict[str, Array], dict[str, Array]]:
        """Return the log detected rates, the hyperparameters, and the record of the inputs."""
        point, inputs = self.evaluate(y), self.inputs
        folded = None if inputs.folding is None else point.values
        record = inputs.record(inputs.named(self._parameters(y)), folded)
        if keep_response and inputs.folding is not None and inputs.n_cells:
            tallied = inputs.folding.tallied(y[:, self.parts[2]])
            record["response matrix"] = tallied[:, : len(inputs.folding.rows)]
        return point.log_rates, self._chart.hyperparameters(point.own), record

    def evaluate(self, y: Array) -> Point:
        """Evaluate a batch of shape (n, ndim)."""
        inputs, pieces, columns = self.inputs, self._pieces, self._columns
        factors, cells = inputs.factors(self._parameters(y)), y[:, self.parts[2]]
        gains = np.exp(factors.truth + factors.measurement)
        own_gains = columns.collect(gains)
        own, unshear = self._shear(y[:, self.parts[0]], own_gains[:, : self._layout.size])
        logs, to_own = self._chart.transform(own)
        nominal = columns(rates_of(logs.astype(float)))
        detected, log_rates = nominal * gains, logs + np.log(own_gains)
        if self._fractions:
            total = nominal[:, pieces].sum(axis=1, keepdims=True)
            scale = total / detected[:, pieces].sum(axis=1, keepdims=True)
            detected[:, pieces] *= scale
            log_rates[:, : self._layout.size] += np.log(scale)

        if inputs.folding is not None:
            values, unfold = inputs.folding(cells, factors.bends, detected)
            values = np.maximum(values, np.finfo(values.dtype).tiny ** 0.5)
        else:  # the rows are those of the nominal selection on the measurement
            weighed = detected * np.exp(-factors.measurement)
            values = weighed @ self._owners if self._by_rate else weighed

        def pullback(gradient: Array) -> Array:
            slope, to_cells, to_bends = gradient / values + 1, cells, np.zeros_like(factors.bends)
            if inputs.folding is not None:
                to_cells, to_bends, slope = unfold(slope)
                to_cells += inputs.concentrations.astype(cells.dtype) - np.exp(cells)
            else:
                slope = slope @ self._owners.T if self._by_rate else slope
                slope = slope * np.exp(-factors.measurement)
            to_gains = (slope - 1) * detected
            to_nominal = to_gains.copy()
            if self._fractions:
                pull = to_gains[:, pieces].sum(axis=1, keepdims=True) / total
                to_gains[:, pieces] -= pull * detected[:, pieces]
                to_nominal[:, pieces] = to_gains[:, pieces] + pull * nominal[:, pieces]
            to_y, to_own_gains = unshear(to_own(to_nominal @ self._owners))
            if to_own_gains is not None:
                owner, share = columns.owner[pieces], columns.factor[pieces]
                to_gains[:, pieces] += to_own_gains[:, owner] * share * gains[:, pieces]
            to_parameters = factors.pullback(to_gains, to_bends)[:, ~inputs.held]
            return np.concatenate([to_y, to_parameters, to_cells], axis=1, dtype=y.dtype)

        excess = values.sum(axis=1) - detected.sum(axis=1) + self._layout.fixed.sum()
        return Point(values, excess, own, log_rates, pullback)

    def _parameters(self, y: Array) -> Array:
        inputs = self.inputs
        parameters = np.tile(inputs.start, (len(y), 1))
        parameters[:, ~inputs.held] = y[:, self.parts[1]]
        if self._held is not None:
            parameters[:, inputs.held] = self._held[np.arange(len(y)) % len(self._held)]
        return parameters

    def _shear(
        self, y: Array, gains: Array
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array | None]]]:
        """Return the chart's coordinates, and the map of a gradient back to `y` and `gains`."""
        if not self._sheared:
            return y, lambda gradient: (gradient, None)
        rates, own = slice(gains.shape[1]), y.astype(float)
        own[:, rates] -= np.log(gains)
        if self._fractions:
            own[:, rates] += log_sum(y[:, rates]) - log_sum(own[:, rates])

        def pullback(gradient: Array) -> tuple[Array, Array]:
            direct = gradient[:, rates].copy()
            if self._fractions:
                pull = direct.sum(axis=1, keepdims=True)
                direct -= pull * softmax(own[:, rates], axis=1)
                gradient[:, rates] = direct + pull * softmax(y[:, rates], axis=1)
            return gradient, -direct / gains

        return own, pullback


def on_rates(inputs: UncertainInputs, layout: Layout) -> bool:
    """Say whether the likelihood depends on the inputs through the detected rates alone."""
    return inputs.folding is None and inputs.fixed_offsets and layout.seen.sum() == layout.size


def joint_term(term: FixedRows, inputs: UncertainInputs, layout: Layout) -> FixedRows:
    """Return the likelihood of the values of a `Joint` chart, given that of the rates."""
    if inputs.folding is not None:
        return inputs.folding.term
    if on_rates(inputs, layout):
        return term
    used = np.append(layout.seen, np.ones(len(layout.fixed), bool))
    factor = used.astype(float)
    factor[: len(layout.seen)][layout.seen] = (
        layout.piece_tilt[layout.seen] / layout.piece_efficiency[layout.seen]
    )
    owner = np.maximum(np.cumsum(used) - 1, 0)
    return term.on(Design(int(used.sum()), owner, factor, 0 * factor))
