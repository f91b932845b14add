"""The steps of a Gibbs sweep for a selection or response that was tallied from a simulation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binference import conjugate
from binference._arrays import indicator
from binference._types import Array
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.priors.kernel import KernelPrior
from binference.priors.simplex import normalised
from binference.rows import labels
from binference.samplers.conditionals import missed_counts
from binference.samplers.dynamics import metropolis

_N_RESCALINGS = 3


class Calibration(NamedTuple):
    """Each chain's draw of the uncertain inputs.

    Attributes
    ----------
    chances : dict of str to ndarray of shape (n_chains, m)
        The chances of detection, by the name of the input.
    response : ndarray of shape (n_chains, measured bins with counts, pieces) or None
        Where a detected object is measured.
    """

    chances: dict[str, Array]
    response: Array | None


class TalliedInputs:
    """Updates of a `Calibration`. Here a piece is one of those that can be seen."""

    def __init__(self, model: PopulationModel, prior: KernelPrior) -> None:
        assert model.inputs is not None
        self._model, self._layout, self._prior = model, model.layout, prior
        self._inputs, layout = model.inputs, model.layout
        self._pieces = np.flatnonzero(layout.seen)
        self._backgrounds = len(layout.seen) + np.arange(len(layout.backgrounds))
        self._owner = layout.design.owner[self._pieces]
        self._components = indicator(self._owner, layout.size)
        self._entries = {
            name: indicator(chance.entry, len(chance.hits))
            for name, chance in self._inputs.chances.items()
        }
        found = (model.basis.piece_weight * layout.piece_efficiency)[self._pieces]
        self._share = found / (found @ self._components)[self._owner]  # of a component's detections

    def start(self, n_chains: int, rng: np.random.Generator) -> Calibration:
        """Return chances drawn from the tallies alone, and the tallied response."""
        chances = {
            name: rng.beta(chance.hits, chance.misses, (n_chains, len(chance.hits)))
            for name, chance in self._inputs.chances.items()
        }
        if (folding := self._inputs.folding) is None:
            return Calibration(chances, None)
        nominal = folding.nominal[: len(folding.counts), : len(self._pieces)]
        return Calibration(chances, np.tile(nominal, (n_chains, 1, 1)))

    def efficiency(self, calibration: Calibration) -> Array:
        """Return the selection of each component."""
        return self._layout.efficiency * self._gains(calibration.chances)[0]

    def columns(self, log_rates: Array, calibration: Calibration) -> Array:
        """Return the vector that multiplies the stored rows."""
        columns = self._layout.design(rates_of(log_rates))
        columns[:, self._pieces] *= self._gains(calibration.chances)[1]
        return columns

    def unfold(
        self, log_rates: Array, calibration: Calibration, rng: np.random.Generator
    ) -> tuple[Calibration, Array]:
        """Trace the measured counts to the stored columns, and redraw the response from them."""
        folding, n_pieces = self._inputs.folding, len(self._pieces)
        assert folding is not None
        traced = labels.split(
            folding.counts.astype(np.int64), self._expected(log_rates, calibration), rng
        )
        tallies = np.tile(folding.concentrations.T, (len(traced), 1, 1))
        tallies[..., : traced.shape[1]] += traced[..., :n_pieces].swapaxes(1, 2)
        response = np.exp(conjugate.log_dirichlet_draws(tallies, rng=rng)).swapaxes(1, 2)
        counts = np.zeros((len(traced), len(self._layout.design.owner)), np.int64)
        counts[:, np.append(self._pieces, self._backgrounds)] = traced.sum(axis=1)
        return calibration._replace(response=response[:, : traced.shape[1]]), counts

    def update(
        self, log_rates: Array, calibration: Calibration, counts: Array, rng: np.random.Generator
    ) -> tuple[Array, Calibration]:
        """Redraw the chances, given the `counts` of the stored columns."""
        chances, counts = calibration.chances, counts[:, self._pieces]
        for name in chances:
            log_rates, chances = self._impute(name, log_rates, chances, counts, rng)
            for _ in range(_N_RESCALINGS):
                chances = self._rescale(name, log_rates, chances, counts, rng)
        return log_rates, calibration._replace(chances=chances)

    def record(self, log_rates: Array, calibration: Calibration) -> dict[str, Array]:
        """Return the nuisances of a draw."""
        if calibration.response is None:
            return self._inputs.record(calibration.chances, None)
        folded = self._expected(log_rates, calibration).sum(axis=-1)
        matrix = {"response matrix": calibration.response} if self._model.keep_response else {}
        return self._inputs.record(calibration.chances, folded) | matrix

    def _gains(self, chances: dict[str, Array]) -> tuple[Array, Array]:
        """Return each component's efficiency, and each piece's share, over their nominal values."""
        gain = np.ones((1, len(self._pieces)))
        for name, chance in self._inputs.chances.items():
            gain = gain * (chances[name] / chance.nominal)[:, chance.entry]
        overall = (gain * self._share) @ self._components
        return overall, gain / overall[:, self._owner]

    def _detected(self, log_rates: Array, chances: dict[str, Array]) -> Array:
        return rates_of(log_rates)[:, self._owner] * self._share * self._gains(chances)[1]

    def _expected(self, log_rates: Array, calibration: Calibration) -> Array:
        """Return the expected count in each measured bin from each piece and background."""
        folding, (chances, response) = self._inputs.folding, calibration
        assert folding is not None
        assert response is not None
        others = folding.nominal[: response.shape[1], len(self._pieces) :]
        others = others * self._layout.background_counts(log_rates)[:, None]
        return np.concatenate([response * self._detected(log_rates, chances)[:, None], others], -1)

    def _impute(
        self,
        name: str,
        log_rates: Array,
        chances: dict[str, Array],
        counts: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, dict[str, Array]]:
        """Hold the true rates, impute the objects that were missed, and add all to the tallies."""
        chance, entries, size = self._inputs.chances[name], self._entries[name], self._layout.size
        detected, logs = self._detected(log_rates, chances), log_rates.copy()
        if self._prior.kind == "fractions":
            # As in `RatesGivenCounts`: a total with the prior 1 / t restores conjugacy.
            detected *= (rng.standard_gamma(counts.sum(axis=1)) / detected.sum(axis=1))[:, None]
        missed = missed_counts((detected @ entries) * (1 / chances[name] - 1), rng)
        new = chances | {name: rng.beta(chance.hits + counts @ entries, chance.misses + missed)}
        logs[:, :size] += np.log(self._gains(new)[0] / self._gains(chances)[0])
        return logs, new

    def _rescale(
        self,
        name: str,
        log_rates: Array,
        chances: dict[str, Array],
        counts: Array,
        rng: np.random.Generator,
    ) -> dict[str, Array]:
        """Hold the detected rates, and propose some of the chances from the tallies alone.

        Imputation crawls when objects outnumber the simulated ones. This move does not, since
        little but the population's prior can object. It takes from one chance to all of them.
        """
        chance, old = self._inputs.chances[name], chances[name]
        some = rng.random(old.shape) < old.shape[1] ** -rng.random((len(old), 1))
        new = np.where(some, rng.beta(chance.hits, chance.misses, old.shape), old)
        before, after = (self._merit(log_rates, chances | {name: c}, counts) for c in (old, new))
        return chances | {name: np.where(metropolis(after - before, rng)[:, None], new, old)}

    def _merit(self, log_rates: Array, chances: dict[str, Array], counts: Array) -> Array:
        """Return the terms of the log density, besides the tallies', that such a move changes."""
        overall, within = self._gains(chances)
        logs = log_rates[:, : self._layout.size] - np.log(self._layout.efficiency * overall)
        if self._prior.kind == "fractions":
            logs = normalised(logs)
        return self._prior.log_kernel(logs) + (counts * np.log(within)).sum(axis=1)
