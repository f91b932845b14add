"""Hamiltonian moves on a surrogate, made exact by one Metropolis step for each draw."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.samplers.adaptation import Memory
from binference.samplers.dynamics import Glide, State, Transition, Tuning, choose, metropolis
from binference.samplers.sampler import Draw
from binference.samplers.target import Target

MAX_STEPS = 1023
_MAX_INNER = 40  # glides for each draw


class Exact(NamedTuple):
    """A `State`, with its log rates and the surrogate's error."""

    x: Array
    value: Array
    force: Array
    log_rates: Array
    error: Array


@dataclass(frozen=True)
class Moves:
    """The two reversible moves on the surrogate."""

    target: Target
    transition: Transition
    tuning: Tuning

    @property
    def mean_steps(self) -> float:
        """The leapfrog steps in a glide."""
        return min(MAX_STEPS, self.tuning.duration / self.tuning.step)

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
        self, state: State, rng: np.random.Generator, limit: int = MAX_STEPS
    ) -> tuple[State, Glide]:
        """Make a Hamiltonian transition of at most `limit` leapfrog steps."""
        return self.transition(self.target, state, self.tuning, rng, limit)

    def sweep(self, state: State, rng: np.random.Generator) -> State:
        """Make a series of pair moves."""
        target = self.target
        return State.at(target, target.transfer(target.surrogate, state.x, self.sweep_length, rng))

    def enter(self, state: State) -> Exact:
        """Add the exact pass to a state."""
        log_rates = self.target.coordinates.log_rates(state.x)
        return Exact(*state, log_rates, self.target.error(log_rates))


class SurrogateKernel:
    """Several moves on the surrogate, then one exact test of them all.

    This is Liu's surrogate transition method. Since the moves are reversible under the surrogate,
    accepting with ``exp(new error - old error)`` leaves the exact posterior invariant.

    Parameters
    ----------
    moves : Moves
    memory : Memory
        That of successive glides.
    errors : ndarray
        The surrogate's error in each chain.
    """

    def __init__(self, moves: Moves, memory: Memory, errors: Array) -> None:
        self.moves, self.slowest, target = moves, memory.slowest, moves.target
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
        repeats = np.arange(1, _MAX_INNER + 1)
        correlations = rejection + (1 - rejection) * np.power.outer(memory[:2], repeats)
        of_means, times = (1 + correlations) / (1 - correlations)
        costs = 2000 * size + 2 * leapfrog + exact + leapfrog * (moves.mean_steps + 3) * repeats
        best = np.argmin(costs * np.sqrt(of_means * times))
        self.n_inner, self.autocorrelation_time = int(repeats[best]), 1.05 * float(times[best])
        self.cost = float(costs[best])
        self.info = {
            "step_size": moves.tuning.step,
            "mean_steps": moves.mean_steps,
            "n_inner": self.n_inner,
            "surrogate_rows": target.surrogate.n_rows,
            "n_pairs": len(target.transfer.pairs),
        }

    def step(self, state: Exact, rng: np.random.Generator) -> tuple[Exact, Draw]:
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
