"""Hamiltonian moves on a surrogate, made exact by one Metropolis step for each draw."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from binference._archive import Path
from binference._checks import as_count
from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.results.checks import TARGET_ESS
from binference.samplers.adaptation import Adaptation
from binference.samplers.dynamics import (
    Glide,
    Metric,
    State,
    Transition,
    Tuning,
    choose,
    metropolis,
)
from binference.samplers.joint import refusal, target_of
from binference.samplers.progress import count
from binference.samplers.sampler import Draw, Sampler
from binference.samplers.target import Target, surrogate_cost, surrogate_size

_WARM_UP = 50
_TOLERANCE = 0.5  # of the surrogate's error in log-likelihood: about 80% of draws are accepted
_MAX_STEPS = 1023
_SUPERCHAINS = 4
_MAX_REBUILDS = 6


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
        if self.n_chains >= 64 and self.n_chains % _SUPERCHAINS == 0:
            self.n_superchains = _SUPERCHAINS
        if not isinstance(target_accept, Real) or not 0 < target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}.")
        self.target_accept = target_accept
        usual = int(_WARM_UP * np.sqrt(32 / min(32, self.n_chains)))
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
    ) -> tuple[_Kernel, _Exact]:
        moves, x = self._restart(*previous) if previous else self._start(rng)
        length, accept = effort * self.n_warmup, 1 - (1 - self.target_accept) / np.sqrt(effort)
        with np.errstate(all="ignore"):
            for _ in range(_MAX_REBUILDS):
                moves, state, correlation = self._tune(moves, x, length, accept, rng)
                exact = moves.enter(state)
                errors = np.abs(exact.error - np.median(exact.error))
                if (
                    errors.std() + errors.mean() < _TOLERANCE / effort
                    or not moves.target.adjustable
                ):
                    break
                # A chain can lose itself where the surrogate is far off; restart it from another.
                found = np.flatnonzero(errors <= 10 + 10 * np.median(errors))
                x, length = state.x[np.resize(found, len(x))], max(20, length // 2)
                moves = replace(moves, target=moves.target.improved(exact.log_rates[found], rng))
                exact = moves.enter(State.at(moves.target, x))
        kernel = _Kernel(moves, correlation, exact.error)
        for _ in range(kernel.n_settling):
            exact = kernel.step(exact, rng)[0]
        return kernel, exact

    def _start(self, rng: np.random.Generator) -> tuple[_Moves, Array]:
        target = target_of(self.model, self.surrogate_rows, rng)
        start, metric = (
            target.coordinates.start,
            Metric(target.transfer.shortened(target.coordinates.covariance)),
        )
        groups = self.n_superchains or self.n_chains
        offsets = metric.velocity(metric.momentum((groups, len(start)), rng)[0])
        with np.errstate(all="ignore"):
            lowest = target.value(start[None]) - len(start) - 5
            for _ in range(30):  # the Gaussian guess can reach far up a wall: come back down
                if not (lost := ~(target.value(start + offsets) > lowest)).any():
                    break
                offsets[lost] /= 2
        x = start + np.repeat(offsets, self.n_chains // groups, axis=0)
        return _Moves(target, self._transition(), Tuning(metric, 0.5 * len(start) ** -0.25)), x

    def _restart(self, kernel: _Kernel, state: _Exact) -> tuple[_Moves, Array]:
        """Gather the chains in groups, at some of their own positions.

        Split R-hat asks for 100 effective draws of every chain, which a hard problem cannot afford
        of so many. Nested R-hat asks that the groups forget these starting points.
        """
        if self.n_chains < 16 or self.n_chains % _SUPERCHAINS:
            return kernel.moves, state.x
        self.n_superchains, size = _SUPERCHAINS, self.n_chains // _SUPERCHAINS
        spread = np.argsort(state.value)[size // 2 :: size]
        return kernel.moves, np.repeat(state.x[spread], size, axis=0)

    def _tune(
        self, moves: _Moves, x: Array, length: int, accept: float, rng: np.random.Generator
    ) -> tuple[_Moves, State, float]:
        state = State.at(moves.target, x)
        adaptation = Adaptation(moves.tuning, length, accept, moves.target.transfer.shortened)
        for done in count(0, length, "warm-up", self.progress):
            if rng.random() < moves.sweep_chance:
                state = moves.sweep(state, rng)
            state, glide = moves.glide(state, rng, 20 if 4 * done < length else _MAX_STEPS)
            adaptation.update(state.x, glide)
            moves = _Moves(moves.target, moves.transition, adaptation.tuning)
        return moves, state, adaptation.correlation()


class _Exact(NamedTuple):
    """A `State`, with its log rates and the surrogate's error."""

    x: Array
    value: Array
    force: Array
    log_rates: Array
    error: Array


@dataclass(frozen=True)
class _Moves:
    """The two reversible moves on the surrogate."""

    target: Target
    transition: Transition
    tuning: Tuning

    @property
    def mean_steps(self) -> float:
        """The leapfrog steps in a glide."""
        return min(_MAX_STEPS, self.tuning.duration / self.tuning.step)

    @property
    def sweep_length(self) -> int:
        """The pair moves in a sweep."""
        return min(2 * len(self.target.transfer.pairs), 12)

    @property
    def sweep_chance(self) -> float:
        """The sweeps for each glide."""
        need = self.target.transfer.need  # a few moves are cheap, so a small need gets extra
        return min(1.0, max(need, 2 * need**0.5) / max(1, self.sweep_length))

    def glide(
        self, state: State, rng: np.random.Generator, limit: int = _MAX_STEPS
    ) -> tuple[State, Glide]:
        """Make a Hamiltonian transition of at most `limit` leapfrog steps."""
        return self.transition(self.target, state, self.tuning, rng, limit)

    def sweep(self, state: State, rng: np.random.Generator) -> State:
        """Make a series of pair moves."""
        target = self.target
        return State.at(target, target.transfer(target.surrogate, state.x, self.sweep_length, rng))

    def enter(self, state: State) -> _Exact:
        """Add the exact pass to a state."""
        log_rates = self.target.coordinates.log_rates(state.x)
        return _Exact(*state, log_rates, self.target.error(log_rates))


class _Kernel:
    """Several moves on the surrogate, then one exact test of them all.

    This is Liu's surrogate transition method. Since the moves are reversible under the surrogate,
    accepting with ``exp(new error - old error)`` leaves the exact posterior invariant.

    Parameters
    ----------
    moves : _Moves
    correlation : float
        That between successive glides.
    errors : ndarray
        The surrogate's error in each chain.
    """

    def __init__(self, moves: _Moves, correlation: float, errors: Array) -> None:
        self.moves, target = moves, moves.target
        rejection = np.mean(-np.expm1(-np.abs(errors - errors[:, None]))) / 2
        # The draws that turn a sample of the surrogate into one of the posterior.
        self.n_settling = int(min(50, np.log(0.002) / np.log(rejection))) if rejection > 0 else 0

        # Choose the glides per draw by cost, in multiplications of a large product per chain.
        size, n_chains = len(target.coordinates.start), len(errors)
        leapfrog = (
            target.surrogate.cost
            + moves.tuning.metric.covariance.size
            + 600 * size
            + 8e5 / n_chains
        )
        exact = 0 if target.surrogate.exact else target.term.cost * (1 + 16 / n_chains)
        repeats = np.arange(1, 41)
        memory = rejection + (1 - rejection) * correlation**repeats
        times = (1 + memory) / (1 - memory)
        costs = 8000 * size + 2 * leapfrog + exact + leapfrog * (moves.mean_steps + 3) * repeats
        best = np.argmin(costs * times)
        self.n_inner, self.autocorrelation_time = int(repeats[best]), 1.05 * float(times[best])
        self.info = {
            "step_size": moves.tuning.step,
            "mean_steps": moves.mean_steps,
            "n_inner": self.n_inner,
            "surrogate_rows": target.surrogate.n_rows,
            "n_pairs": len(target.transfer.pairs),
        }

    def step(self, state: _Exact, rng: np.random.Generator) -> tuple[_Exact, Draw]:
        """Return the next state and its draw."""
        moves, inner, n_chains = self.moves, State(*state[:3]), len(state.x)
        divergences = n_steps = np.zeros(n_chains, int)
        # The whole series must be reversible too, so the sweeps fall at random between the glides
        # and at both ends.
        gaps = self.n_inner + 1
        with np.errstate(all="ignore"):
            for gap, luck in enumerate(rng.random(gaps)):
                if gap:
                    inner, glide = moves.glide(inner, rng)
                    divergences, n_steps = divergences + glide.diverged, n_steps + glide.n_steps
                if luck * gaps < moves.sweep_chance * self.n_inner:
                    inner = moves.sweep(inner, rng)
            proposal = moves.enter(inner)
            accepted = metropolis(proposal.error - state.error, rng)
        state = proposal if accepted.all() else choose(accepted, proposal, state)
        stats = {"accepted": accepted, "divergences": divergences, "n_steps": n_steps}
        stats |= {"acceptance_rate": glide.acceptance} | glide.stats  # of the last glide
        return state, Draw(state.log_rates, *moves.target.parameters(state.x), stats)
