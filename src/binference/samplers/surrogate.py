"""The gradient samplers' options and warm-up, which tunes the surrogate and the moves on it."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from math import ceil
from numbers import Real
from typing import Any

import numpy as np

from binference._archive import Path
from binference._checks import as_count
from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.results.checks import TARGET_ESS
from binference.samplers.adaptation import Adaptation, Memory
from binference.samplers.driver import WARM_UP, Position
from binference.samplers.dynamics import (
    Metric,
    State,
    Transition,
    Tuning,
)
from binference.samplers.joint import refusal, target_of
from binference.samplers.kernel import MAX_STEPS, Exact, Moves, SurrogateKernel
from binference.samplers.progress import count
from binference.samplers.sampler import Sampler
from binference.samplers.starts import SUPERCHAINS, far_apart, scattered
from binference.samplers.target import Target, surrogate_cost, surrogate_size
from binference.samplers.trace import Trace

_N_WARMUP = 50
_TOLERANCE = 0.5  # of the surrogate's error in log-likelihood: about 80% of draws are accepted
_MAX_REBUILDS = 6
_WORTH_SAVING = 1.5e10  # multiplications: about a second


class SurrogateSampler(Sampler):
    """Base class of the gradient samplers: a subclass supplies the `Transition` on the surrogate.

    The arguments are those of `HMC`.
    """

    n_warmup: int
    target_accept: float
    surrogate_rows: int | None

    @abstractmethod
    def _transition(self) -> Transition: ...

    def __init__(
        self,
        model: PopulationModel,
        n_chains: int | None = None,
        *,
        n_warmup: int | None = None,
        target_accept: float = 0.88,
        surrogate_rows: int | None = None,
        n_jobs: int = -1,
        checkpoint: Path | None = None,
        rng: Seed = None,
        progress: bool = False,
    ) -> None:
        super().__init__(model, n_chains, rng, progress, n_jobs, checkpoint)
        if self.n_chains >= 64 and self.n_chains % SUPERCHAINS == 0:
            self.n_superchains = SUPERCHAINS
        if not isinstance(target_accept, Real) or not 0 < target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}.")
        self.target_accept = target_accept
        usual = int(_N_WARMUP * np.sqrt(32 / min(32, self.n_chains)))
        self.n_warmup = usual if n_warmup is None else as_count(n_warmup, "n_warmup", 20)
        if surrogate_rows is not None:
            surrogate_rows = as_count(surrogate_rows, "surrogate_rows")
        self.surrogate_rows = surrogate_rows

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return why this sampler cannot serve `model`, or None if it can."""
        return refusal(model)

    def positions(self, rng: np.random.Generator) -> tuple[Target, Array]:
        """Return a target, and a short run in its coordinates, of shape (n_chains, draws, ndim)."""
        with self._working():
            kernel, state = self._warm_up(rng, 1, None)
            path = []
            for _ in range(self._needed(TARGET_ESS, kernel.autocorrelation_time) // 2):
                state = kernel.step(state, rng)[0]
                path.append(state.x)
        return kernel.moves.target, np.stack(path, axis=1)

    def _default_chains(self) -> int:
        term = self.model.term
        gradient = surrogate_cost(term, surrogate_size(term)) + 2 * min(self.model.ndim, 1200) ** 2
        if term.rows.lazy or term.cost > max(5e6, 50 * gradient):
            return 64  # the exact pass is bound by memory, and a wide batch shares its cost
        # R-hat needs about 100 draws of every chain, so more chains pay only while Python's
        # overhead outweighs their arithmetic.
        work = term.cost + 30 * gradient
        return 48 if work < 1.5e6 else 32 if work < 4e6 else 16

    def _warm_up(
        self, rng: np.random.Generator, effort: int, previous: tuple[Any, Any] | None
    ) -> tuple[SurrogateKernel, Exact]:
        moves, x = (previous[0].moves, previous[1].x) if previous else self._start(rng)
        if previous and self._can_gather:
            self.n_superchains = SUPERCHAINS
        length, accept = effort * self.n_warmup, 1 - (1 - self.target_accept) / np.sqrt(effort)
        with np.errstate(all="ignore"):
            for _ in range(_MAX_REBUILDS):
                moves, state, memory = self._tune(moves, x, length, accept, rng)
                exact = moves.enter(state)
                errors = np.abs(exact.error - np.median(exact.error))
                accurate = errors.std() + errors.mean() < _TOLERANCE / effort
                if accurate or not moves.target.adjustable:
                    break
                # A chain can lose itself where the surrogate is far off; restart it from another.
                found = np.flatnonzero(errors <= 10 + 10 * np.median(errors))
                x, length = state.x[np.resize(found, len(x))], max(20, length // 2)
                moves = replace(moves, target=moves.target.improved(exact.log_rates[found], rng))
                exact = moves.enter(State.at(moves.target, x))
        kernel = SurrogateKernel(moves, memory, exact.error)
        for _ in range(kernel.n_settling):
            exact = kernel.step(exact, rng)[0]
        return kernel, exact

    def _start(self, rng: np.random.Generator) -> tuple[Moves, Array]:
        target = target_of(self.model, self.surrogate_rows, rng)
        start = target.coordinates.start
        metric = Metric(target.transfer.shortened(target.coordinates.covariance))
        groups = self.n_superchains or self.n_chains
        x = np.repeat(scattered(target, metric, groups, rng), self.n_chains // groups, axis=0)
        return Moves(target, self._transition(), Tuning(metric, 0.5 * len(start) ** -0.25)), x

    @property
    def _can_gather(self) -> bool:
        return self.n_chains >= 16 and self.n_chains % SUPERCHAINS == 0

    def _shortcut(self, position: Position, target_ess: float) -> Position:
        """Gather the chains and start the draws afresh, if that saves time."""
        kernel: Any = position.kernel
        if self.n_superchains or not self._can_gather:
            return position
        time = kernel.autocorrelation_time * position.wanted / position.promised
        wanted, settling = self._needed(target_ess, time, SUPERCHAINS), ceil(3 * time)
        # A checkpoint's plan may have been for a higher ESS.
        left = min(position.wanted, self._needed(target_ess, time)) - position.trace.length
        afresh = wanted + settling
        if left < 1.5 * afresh or (left - afresh) * self.n_chains * kernel.cost < _WORTH_SAVING:
            return position
        state = self._gathered(position).state
        with self._working():
            for done in count(0, settling, "warm-up", self.progress):
                state = kernel.step(state, self._stream(WARM_UP, 0, done))[0]
        self.n_superchains, trace = SUPERCHAINS, Trace([], room=position.trace.room)
        return position._replace(state=state, trace=trace, wanted=wanted)

    def _gathered(self, position: Position) -> Position:
        """Put the chains in groups, at some of their own positions.

        Split R-hat asks for 100 effective draws of every chain, which a hard problem cannot afford
        of so many. Nested R-hat asks that the groups forget these starting points.
        """
        if not self._can_gather:
            return position
        kernel: Any = position.kernel
        chains = far_apart(position.state, position.trace.kept, kernel.slowest)
        chains = chains.repeat(self.n_chains // SUPERCHAINS)
        return position._replace(state=Exact(*(part[chains] for part in position.state)))

    def _tune(
        self, moves: Moves, x: Array, length: int, accept: float, rng: np.random.Generator
    ) -> tuple[Moves, State, Memory]:
        state = State.at(moves.target, x)
        adaptation = Adaptation(moves.tuning, length, accept, moves.target.transfer.shortened)
        for done in count(0, length, "warm-up", self.progress):
            if rng.random() < moves.sweep_chance:
                state = moves.sweep(state, rng)
            state, glide = moves.glide(state, rng, 20 if 4 * done < length else MAX_STEPS)
            adaptation.update(state.x, glide)
            moves = Moves(moves.target, moves.transition, adaptation.tuning)
        return moves, state, adaptation.memory()
