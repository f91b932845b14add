"""The `Target` of a model whose inputs are uncertain."""

from __future__ import annotations

from copy import copy

import numpy as np

from binference._types import Array
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.model.joint import Joint, joint_term, on_rates
from binference.model.whitening import JointCoordinates
from binference.rows.surrogate import Surrogate
from binference.samplers.dynamics import Metric, State, choose, metropolis, trajectory
from binference.samplers.target import Target

MAX_CELLS = 30_000  # of a tallied response; warm-up keeps some thousand copies of them
_SEARCH, _SEARCH_STEPS = 40, 5


class JointTarget(Target):
    """The posterior of the population and the inputs. Each chain may hold some of those fixed."""

    def __init__(
        self, model: PopulationModel, surrogate_rows: int | None, rng: np.random.Generator
    ) -> None:
        inputs, layout = model.inputs, model.layout
        assert inputs is not None
        super().__init__(model, surrogate_rows, rng)
        base, centre = self.coordinates, self.surrogate.centre
        self._keep_response = model.keep_response
        if not on_rates(inputs, layout):
            self.term, values = joint_term(model.term, inputs, layout), layout.columns(centre.rates)
            if inputs.folding is not None:
                values = inputs.folding.nominal[: self.term.size] @ values
            centre = self.term.expand(values)
            self.surrogate = Surrogate(self.term, centre, values[None], None, rng)
        fractions = model.bound_prior.kind == "fractions"
        arguments = base.chart, inputs, layout, fractions, base.n_exchangeable == layout.size
        self._joint = JointCoordinates(Joint(*arguments), base, centre.curvature)
        self._joint.chart = Joint(*arguments, model.held)
        self.coordinates = self._joint
        self.transfer = self.transfer.through(self._joint)
        self._levels, self._errors, self._to_values = np.zeros(1), np.zeros(1), np.ones((1, 1))
        if model.held is not None:
            self._find_centres(len(model.held), rng)

    def value(self, x: Array) -> Array:
        """Return the log density under the surrogate, on a scale that chains can share."""
        return super().value(x) - np.resize(self._levels, len(x))

    def force(self, x: Array) -> Array:
        """Return its gradient, or NaN, which rejects the move, for only some of the chains."""
        return np.full_like(x, np.nan) if len(x) % len(self._levels) else super().force(x)

    def parameters(self, x: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the prior's hyperparameters, and the parameters of the inputs, by name."""
        return self._joint.chart.draw(self._joint.unfold(x)[0], self._keep_response)[1:]

    def error(self, log_rates: Array) -> Array:
        """Return the exact log-likelihood less the surrogate, in one pass over the rows."""
        return super().error(log_rates + np.log(self._to_values)) - self._errors

    def improved(self, log_rates: Array, rng: np.random.Generator) -> Target:
        """Return the target with a better surrogate for the region of some posterior draws."""
        if len(self._levels) == 1:
            return super().improved(log_rates, rng)
        better, centre = copy(self), self.surrogate.centre
        better._size = 3 * self._size
        shifts = self._values(np.zeros_like(self._joint.centres)) - centre.rates
        better.surrogate = Surrogate(self.term, centre, shifts, better._rows_to_keep(), rng)
        better._follow_centres()
        return better

    def _values(self, x: Array) -> Array:
        return self._joint.chart.evaluate(self._joint.unfold(x)[0]).values

    def _find_centres(self, n_chains: int, rng: np.random.Generator) -> None:
        """Put each chain's origin in its own posterior, which may lie far from the others'.

        The posteriors then nearly coincide, and can share a metric. Short Hamiltonian runs find
        them, since the mode of a hierarchical prior may be nowhere near its mass.
        """
        coordinates = self._joint
        coordinates.centres = np.zeros((n_chains, len(coordinates.start)))
        metric, steps = Metric(np.ones(len(coordinates.start))), np.full(n_chains, 0.2)
        if not self.surrogate.exact:
            x = np.zeros_like(coordinates.centres)
            self._to_values = self._values(x) / rates_of(coordinates.log_rates(x))
        with np.errstate(all="ignore"):
            for length in [_SEARCH // 8] * 4 + [_SEARCH // 2]:
                self._follow_centres()
                state, path = State.at(self, np.zeros_like(coordinates.centres)), []
                for _ in range(length):
                    momentum = rng.standard_normal(state.x.shape)
                    end, _, error = trajectory(self, state, momentum, metric, steps, _SEARCH_STEPS)
                    state = choose(metropolis(-error, rng), end, state)
                    steps = np.minimum(0.4, steps * np.where(error < 1, 1.3, 0.5))
                    path.append(state.x)
                coordinates.centres = coordinates.centres + np.mean(path[length // 3 :], axis=0)
            self._follow_centres()

    def _follow_centres(self) -> None:
        origins = np.zeros_like(self._joint.centres)
        values = self._values(origins)
        self.surrogate = self.surrogate.moved(self.term, values)
        self._levels, self._errors = super().value(origins), super().error(np.log(values))


def target_of(
    model: PopulationModel, surrogate_rows: int | None, rng: np.random.Generator
) -> Target:
    """Return the target that serves `model`."""
    return (JointTarget if model.uncertain else Target)(model, surrogate_rows, rng)


def refusal(model: PopulationModel) -> str | None:
    """Return why gradient samplers cannot serve `model`, or None if they can."""
    if model.cut:
        return "its selection on the measurement is uncertain, which takes samplers.Cut(model)"
    if model.inputs is not None and model.inputs.n_cells > MAX_CELLS:
        return (
            f"its tallied response has {model.inputs.n_cells} cells, and the limit is {MAX_CELLS} "
            "(fix_inputs=True takes the response as exact)"
        )
    return None
