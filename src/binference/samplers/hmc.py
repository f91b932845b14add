"""The default sampler: Hamiltonian moves on a surrogate, made exact by a Metropolis step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from binference._checks import as_count
from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.samplers import adaptation
from binference.samplers.driver import Draw, Sampler
from binference.samplers.dynamics import DIVERGENCE, Metric, State, choose, metropolis, trajectory
from binference.samplers.progress import count
from binference.samplers.target import Target, first_size

P = dict(length=2.0, folded_length=4.0, lo=0.4, hi=1.3, warm=80, share=0.3, moves=12, inner=None, tol=0.35)
_MAX_STEPS = 200
_SUPERCHAINS = 4


class HMC(Sampler):
    """Doc."""

    method = "hmc"

    def __init__(
        self,
        model: PopulationModel,
        n_chains: int | None = None,
        *,
        n_warmup: int | None = None,
        target_accept: float = 0.8,
        surrogate_rows: int | None = None,
        rng: Seed = None,
        progress: bool = False,
    ) -> None:
        super().__init__(model, 1 if n_chains is None else n_chains, rng, progress)
        if n_chains is None:
            self.n_chains = _default_chains(model)
        if self.n_chains >= 64 and self.n_chains % _SUPERCHAINS == 0:
            self.n_superchains = _SUPERCHAINS
        if not 0 < target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}.")
        self.target_accept = target_accept
        self.n_warmup = n_warmup and as_count(n_warmup, "n_warmup", 20)
        self.surrogate_rows = surrogate_rows and as_count(surrogate_rows, "surrogate_rows")

    def _warm_up(
        self, rng: np.random.Generator, effort: int, previous: tuple[Any, Any] | None
    ) -> tuple[_Kernel, _Exact]:
        with np.errstate(all="ignore"):
            target = Target(self.model, self.surrogate_rows, rng)
            coordinates = target.coordinates
            metric = Metric(coordinates.covariance)
            groups = self.n_superchains or self.n_chains
            offsets = metric.velocity(metric.momentum((groups, len(coordinates.start)), rng)[0])
            x = coordinates.start + 0.3 * np.repeat(offsets, self.n_chains // groups, axis=0)
            length = P["folded_length"] if coordinates.folded else P["length"]
            moves = _Moves(target, metric, 0.5 * x.shape[1] ** -0.25, length)
            n = effort * (self.n_warmup or P["warm"])
            state, history = State.at(target, x), []
            for i in count(0, n, "warm-up", self.progress):
                if len(target.transfer.pairs) and rng.random() < P["share"]:
                    state = moves.transfer(state, rng)
                state, error, _ = moves.glide(state, rng, 20 if i < n / 4 else _MAX_STEPS)
                acceptance = np.exp(-np.maximum(error, 0)).mean()
                gain = 1.0 if i < 0.85 * n else 0.4
                moves = replace(moves, step=adaptation.adapted_step(moves.step, acceptance, self.target_accept, gain))
                history.append(state)
                if i in (int(0.2 * n), int(0.45 * n), int(0.75 * n)):
                    xs, _, forces = map(np.array, zip(*history[i // 3 :], strict=True))
                    moves = replace(moves, metric=adaptation.adapted_metric(moves.metric, xs, forces))
            correlation = adaptation.slowest_correlation(np.array([s.x for s in history[int(.6 * n):]]))
            kernel = _Kernel(moves, correlation, self.n_chains)
            exact = kernel.enter(state)
            kernel.info["error_sd"] = exact.error.std()
            for _ in range(0 if target.surrogate.exact else 2):
                exact = kernel.step(exact, rng)[0]
        return kernel, exact


@dataclass(frozen=True)
class _Moves:
    """The two reversible moves on the surrogate."""

    target: Target
    metric: Metric
    step: float
    length: float

    def glide(
        self, state: State, rng: np.random.Generator, limit: int = _MAX_STEPS
    ) -> tuple[State, Array, int]:
        """Make a Hamiltonian transition; return the state, the energy errors and the steps."""
        n_steps = min(limit, ceil(self.length * (0.5 + rng.random()) / self.step))
        steps = self.step * rng.uniform(P["lo"], P["hi"], len(state.x))
        end, error = trajectory(self.target, state, self.metric, steps, n_steps, rng)
        return choose(metropolis(-error, rng), end, state), error, n_steps

    def transfer(self, state: State, rng: np.random.Generator) -> State:
        """Make a sweep of pair moves."""
        target = self.target
        n_moves = min(len(target.transfer.pairs), P["moves"])
        return State.at(target, target.transfer(target.surrogate, state.x, n_moves, rng))


class _Exact(NamedTuple):
    """A `State`, with its log rates and the surrogate's error."""

    x: Array
    value: Array
    force: Array
    log_rates: Array
    error: Array


class _Kernel:
    """Several moves on the surrogate, then one exact test of them all (Liu 2001, section 9.4.3)."""

    def __init__(self, moves: _Moves, correlation: float, n_chains: int) -> None:
        self.moves, self.target = moves, moves.target
        surrogate, size = self.target.surrogate, self.target.term.size
        # Costs per chain, in multiplications of a large matrix product.
        leapfrog = surrogate.cost + 800 * size + 8e5 / n_chains
        glide = leapfrog * (moves.length / moves.step + 4)
        per_draw = 8000 * size + (0 if surrogate.exact else self.target.term.cost * (1 + 16 / n_chains))
        repeats = np.arange(1, 41)
        times = (1 + correlation**repeats) / (1 - correlation**repeats)
        best = np.argmin((per_draw + glide * repeats) * (times - 0.4))
        best = best if P["inner"] is None else P["inner"] - 1
        self.n_inner, self.autocorrelation_time = int(repeats[best]), 1.1 * float(times[best])
        self.info = {
            "step_size": moves.step,
            "n_inner": self.n_inner,
            "surrogate_rows": surrogate.n_rows,
            "n_pairs": len(self.target.transfer.pairs),
            "correlation": correlation,
        }

    def enter(self, state: State) -> _Exact:
        """Add the exact pass to a state."""
        log_rates = self.target.coordinates.log_rates(state.x)
        return _Exact(*state, log_rates, self.target.error(log_rates))

    def step(self, state: _Exact, rng: np.random.Generator) -> tuple[_Exact, Draw]:
        """Return the next state and its draw."""
        inner, n_chains = State(*state[:3]), len(state.x)
        diverging, steps = np.zeros(n_chains, bool), 0
        # The exact test needs the whole sequence to be reversible, so the sweeps of pair moves
        # fall at random among the glides.
        sweeps = rng.random(self.n_inner + 1) < P["share"] * self.n_inner / (self.n_inner + 1) * bool(len(self.target.transfer.pairs))
        with np.errstate(all="ignore"):
            for gap, sweep in enumerate(sweeps):
                if gap:
                    inner, error, n_steps = self.moves.glide(inner, rng)
                    diverging, steps = diverging | (error > DIVERGENCE), steps + n_steps
                if sweep:
                    inner = self.moves.transfer(inner, rng)
            proposal = self.enter(inner)
            accepted = metropolis(proposal.error - state.error, rng)
        state = choose(accepted, proposal, state)
        stats = {"accepted": accepted, "diverging": diverging, "n_steps": np.full(n_chains, steps)}
        return state, Draw(state.log_rates, self.target.coordinates.hyperparameters(state.x), stats)


def _default_chains(model: PopulationModel) -> int:
    term = model.term
    gradient = min(term.cost, first_size(term.size) * term.size)
    if term.cost > 2e7 and term.cost > 200 * gradient:
        return 64
    return 32 if gradient < 1e5 else 16
