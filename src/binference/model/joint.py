"""One chart for the population and the uncertain inputs together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.model.coordinates import rates_of
from binference.model.layout import Layout
from binference.model.uncertain import UncertainInputs
from binference.priors.base import Chart, Pullback, slices
from binference.priors.simplex import row_sums
from binference.rows.term import Design, FixedRows


class Point(NamedTuple):
    """A batch of points of a `Joint` chart, evaluated.

    Attributes
    ----------
    values : ndarray
        What the likelihood term takes.
    detected : ndarray
        The detected rates of the columns, whose sum a Poisson likelihood has in place of theirs.
    own, log_rates : ndarray
        The coordinates of the population's chart, and the logs of the detected rates.
    parameters : ndarray
        Those of the inputs, with any that are held.
    """

    values: Array
    detected: Array
    own: Array
    log_rates: Array
    parameters: Array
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
        columns, self._pieces = layout.columns, slice(int(layout.seen.sum()))
        self._shares = replace(columns, offset=0 * columns.offset)
        self._owners = replace(self._shares, factor=np.sign(columns.factor))
        by_column = Design.identity(len(columns.owner))
        self._outputs = self._owners if on_rates(inputs, layout) else by_column
        self._free = np.flatnonzero(~inputs.held) if inputs.held.any() else slice(None)

    def transform(self, y: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        point = self.evaluate(y)
        return np.log(point.values), point.pullback

    def log_density_unconstrained(self, y: Array) -> Array:
        """Return the log density of the prior, plus the sum of the values less the objects'."""
        point = self.evaluate(y)
        return self.log_weight(y, point) + point.values.sum(axis=1)

    def log_weight(self, y: Array, point: Point) -> Array:
        """Return the log density of the prior at an evaluated point, less the expected objects."""
        inputs = self.inputs.log_prior(point.parameters, y[:, self.parts[2]])
        objects = point.detected.sum(axis=1) - self._layout.fixed.sum()
        return self._chart.log_density_unconstrained(point.own) + inputs - objects

    def hyperparameters(self, y: Array) -> dict[str, Array]:
        """Return those of the population's prior."""
        return self._chart.hyperparameters(self.evaluate(y).own)

    def draw(
        self, y: Array, keep_response: bool
    ) -> tuple[Array, dict[str, Array], dict[str, Array]]:
        """Return the log detected rates, the hyperparameters, and the record of the inputs."""
        point, inputs = self.evaluate(y), self.inputs
        folded = None if inputs.folding is None else point.values
        record = inputs.record(inputs.named(point.parameters), folded)
        if keep_response and inputs.folding is not None and inputs.n_cells:
            tallied = inputs.folding.tallied(y[:, self.parts[2]])
            record["response matrix"] = tallied[:, : len(inputs.folding.rows)]
        return point.log_rates, self._chart.hyperparameters(point.own), record

    def evaluate(self, y: Array) -> Point:
        """Evaluate a batch of shape (n, ndim)."""
        inputs, pieces, size = self.inputs, self._pieces, self._layout.size
        parameters, cells = self._parameters(y), y[:, self.parts[2]]
        factors = inputs.factors(parameters)
        gains = np.exp(factors.truth + factors.measurement)
        own_gains = self._shares.collect(gains)
        own, unshear = self._shear(y[:, self.parts[0]], own_gains[:, :size])
        logs, to_own = self._chart.transform(own)
        nominal = self._layout.columns(rates_of(logs.astype(float, copy=False)))
        detected, log_rates = nominal * gains, logs + np.log(own_gains)
        if self._fractions:
            total = row_sums(nominal[:, pieces])
            scale = total / row_sums(detected[:, pieces])
            detected[:, pieces] *= scale
            log_rates[:, :size] += np.log(scale)

        if inputs.folding is not None:
            values, unfold = inputs.folding(cells, factors.bends, detected)
            values = np.maximum(values, np.finfo(values.dtype).tiny ** 0.5)
        else:  # the rows are those of the nominal selection on the measurement
            undone = np.exp(-factors.measurement)
            values = self._outputs.collect(detected * undone)

        def pullback(gradient: Array) -> Array:
            slope = gradient / values + 1
            if inputs.folding is not None:
                to_cells, to_bends, slope = unfold(slope)
                to_cells += inputs.concentrations.astype(cells.dtype) - np.exp(cells)
            else:
                to_cells, to_bends = cells, np.zeros(factors.bends.shape)
                slope = self._outputs(slope) * undone
            to_gains = (slope - 1) * detected
            to_nominal = to_gains.copy()
            if self._fractions:
                pull = row_sums(to_gains[:, pieces]) / total
                to_gains[:, pieces] -= pull * detected[:, pieces]
                to_nominal[:, pieces] = to_gains[:, pieces] + pull * nominal[:, pieces]
            to_y, to_own_gains = unshear(to_own(self._owners.collect(to_nominal)))
            if to_own_gains is not None:
                to_gains += self._shares(to_own_gains) * gains
            to_parameters = factors.pullback(to_gains, to_bends)[:, self._free]
            return np.concatenate([to_y, to_parameters, to_cells], axis=1, dtype=y.dtype)

        return Point(values, detected, own, log_rates, parameters, pullback)

    def _parameters(self, y: Array) -> Array:
        parameters = np.empty((len(y), len(self.inputs.start)))
        parameters[:] = self.inputs.start
        parameters[:, self._free] = y[:, self.parts[1]]
        if self._held is not None:
            parameters[:, self.inputs.held] = self._held[np.arange(len(y)) % len(self._held)]
        return parameters

    def _shear(
        self, y: Array, gains: Array
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array | None]]]:
        """Return the chart's coordinates, and the map of a gradient back to `y` and `gains`."""
        if not self._sheared:
            return y, lambda gradient: (gradient, None)
        rates, own, factors = slice(gains.shape[1]), y.astype(float), 1 / gains
        if self._fractions:  # the total stays as it is
            before = np.exp(own[:, rates] - own[:, rates].max(axis=1, keepdims=True))
            before /= row_sums(before)
            factors /= row_sums(before * factors)
        own[:, rates] += np.log(factors)

        def pullback(gradient: Array) -> tuple[Array, Array]:
            direct, to_gains = gradient[:, rates], np.zeros((len(y), self._shares.size))
            if self._fractions:
                pull = row_sums(direct) * before
                direct = direct - pull * factors
                gradient[:, rates] = direct + pull
            to_gains[:, rates] = -direct / gains
            return gradient, to_gains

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
    factor, seen = layout.used.astype(float), np.flatnonzero(layout.seen)
    factor[seen] = layout.piece_tilt[seen] / layout.piece_efficiency[seen]
    owner = np.maximum(np.cumsum(layout.used) - 1, 0)
    return term.on(Design(int(layout.used.sum()), owner, factor, 0 * factor))
