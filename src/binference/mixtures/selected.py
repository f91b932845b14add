"""Values that passed a selection function.

The chance of detection depends on the weights and on the empty components, so the conditional of
K given a partition of the detected objects alone is wrong. Each cycle therefore imputes the
missed objects, and treats them and the true values of the others as exact data.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import refuse
from binference._types import Array
from binference.inputs import Selection
from binference.mixtures.family import Family
from binference.mixtures.noisy import Noisy
from binference.mixtures.observations import Exact
from binference.mixtures.state import Mixtures, Stack

LEAST_CHANCE = 1e-3


class Completed(Exact):
    """Each chain's own values, (chains, n, ndim): the `n_rows` detected, then its missed ones."""

    def __init__(self, family: Family, values: Array, present: Array, n_rows: int) -> None:
        super().__init__(family, values)
        self.present, self.n_rows = present, n_rows

    def of_chains(self, chains: Array) -> Completed:
        """Return the values of some chains."""
        return Completed(self.family, self.values[chains], self.present[chains], self.n_rows)

    def _log_densities(self, stack: Stack, part: slice) -> Array:
        return self.family.log_density(stack.parameters, self.values[stack.chain, part])

    def _total(self, stack: Stack, part: slice, logs: Array) -> Array:
        return logs.sum(axis=1, dtype=float, where=self.present[stack.chains, part])

    def _members(self, labels: Array) -> tuple[Array, Array]:
        return self.values[self.present], labels[self.present]


class Selected(Exact):
    """Exact or noisy values, and a selection that is a function of the true value."""

    def __init__(self, detected: Exact, selection: Selection) -> None:
        super().__init__(detected.family, detected.values)
        self.detected, self.selection = detected, selection
        self.work = 3 * detected.work
        self._at_values = self._chance(self.values)

    def identity(self) -> list[Any]:
        """Return the data, and the selection at them."""
        return [*self.detected.identity(), self._at_values, self.selection.mode]

    def log_likelihood(self, mixtures: Mixtures) -> Array:
        """Return the log-likelihood without the selection, which has no closed form."""
        return self.detected.log_likelihood(mixtures)

    def imputed(
        self, mixtures: Mixtures, truths: Any, rng: np.random.Generator
    ) -> tuple[Completed, Array]:
        """Update the true values of the detected objects, and draw the missed ones."""
        if truths is None:
            truths = np.broadcast_to(self.values, (len(mixtures.hyper), *self.values.shape))
        if isinstance(self.detected, Noisy):
            parameters = mixtures.parameters[mixtures.live][self.detected.labels(mixtures, rng)]
            trial = self.detected.draw_truths(parameters, rng)
            if (tilt := self.selection.truth_function) is not None:
                old, new = (_at(tilt, each) for each in (truths, trial))
                trial = np.where((rng.random(old.shape) * old < new)[..., None], trial, truths)
            truths = trial
        chain, missed = self._missed(mixtures, rng)
        counts = self.n_rows + np.bincount(chain, minlength=len(truths))
        present = np.arange(counts.max()) < counts[:, None]
        values = np.tile(self.values[0], (*present.shape, 1))
        values[:, : self.n_rows] = truths
        values[:, self.n_rows :][present[:, self.n_rows :]] = missed
        return Completed(self.family, values, present, self.n_rows), truths

    def _missed(self, mixtures: Mixtures, rng: np.random.Generator) -> tuple[Array, Array]:
        """Simulate each chain until it detects as many as the data; return its misses in order."""
        live = mixtures.live
        parameters, stops = mixtures.parameters[live], np.cumsum(live.sum(axis=1))
        cumulative = np.cumsum(np.exp(mixtures.log_weights[live]))  # chain c spans c to c + 1
        wanted, chains, missed = np.full(len(live), self.n_rows), [], []
        while (active := np.flatnonzero(wanted > 0)).size:
            shape = len(active), max(256, self.n_rows * len(live) // len(active) // 2)
            drawn = np.searchsorted(cumulative, active[:, None] + rng.random(shape))
            drawn = np.minimum(drawn, stops[active, None] - 1)
            values = self.family.draw_values(parameters.take(drawn.ravel(), axis=0), rng)
            found = rng.random(shape) < self._chance(values).reshape(shape)
            kept = ~found & (found.cumsum(axis=1) < wanted[active, None])
            wanted[active] -= found.sum(axis=1)
            chains.append(active.repeat(kept.sum(axis=1)))
            missed.append(values[kept.ravel()])
        chain = np.concatenate(chains)
        return chain, np.concatenate(missed)[np.argsort(chain, kind="stable")]

    def _chance(self, values: Array) -> Array:
        chance = np.prod([_at(factor, values) for factor in self.selection.factors.values()], 0)
        refuse(
            chance < LEAST_CHANCE,
            values[:, 0],
            f"selection is below {LEAST_CHANCE} at true values that the model allows,",
            "An unseen component there could take any weight. Fit Likelihoods on bins that cover "
            "what can be seen, or give the function a floor.",
        )
        return chance


def _at(function: Any, values: Array) -> Array:
    """Call a function of true values as `Selection` does, for values of shape (..., ndim)."""
    flat = values.reshape(-1, values.shape[-1])
    return function(flat[:, 0] if flat.shape[1] == 1 else flat).reshape(values.shape[:-1])
