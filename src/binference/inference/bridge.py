"""The normalising constant of a posterior, by bridge sampling from a Gaussian."""

from __future__ import annotations

from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, logsumexp, softmax

from binference._arrays import evenly
from binference._types import Array
from binference.inference.whitened import Whitened, chunked
from binference.priors.simplex import log_sum
from binference.samplers.dynamics import Metric, State, choose, jittered, metropolis, trajectory
from binference.samplers.target import Target

MAX_LEVELS = 600
_DRAWS = 3000  # the most that the plain bridge uses; it has twice as many proposals
_PATHS = 256  # in each direction of a tempered bridge
_BATCHES = 32  # of consecutive draws, whose means are taken as independent
_EXACT_BATCH, _EXACT_BATCHES = 64, 32
_DURATION, _MAX_STEPS = 1.3, 12  # of a trajectory, in whitened coordinates
_NO_OVERLAP = 0.3  # an error from which on a few points carry the estimate


class Estimate(NamedTuple):
    """A log integral, its standard error, and the levels of the bridge: one without tempering."""

    value: float
    error: float
    levels: int


class Bridge:
    """Bridge sampling (Meng and Wong 1996) between a Gaussian and a posterior.

    Where the two overlap too little, points travel from each to the other through tempered
    densities, and the bridge joins those paths (Bennett 1976, Neal 2001). All this reads the
    surrogate alone. The bridge function may be any function, so the estimate is exact once the
    proposals are reweighted by the surrogate's error, and a small sample of them gives that factor.

    Parameters
    ----------
    target : Target
    draws : ndarray of shape (n, ndim)
        From the exact posterior, chain after chain. The first third fit the Gaussian.
    rng : numpy.random.Generator
    """

    def __init__(self, target: Target, draws: Array, rng: np.random.Generator) -> None:
        self._target, self._rng, self._ndim = target, rng, draws.shape[1]
        first, rest = np.split(draws, [len(draws) // 3])
        self._space = Whitened.fitted(target, evenly(first, max(1000, 8 * self._ndim)))
        self._pilot = self._space.fold(evenly(first, 64))
        self._draws = self._space.fold(evenly(rest, _DRAWS))

    def estimate(self, target_error: float) -> Estimate:
        """Return the log of the integral, with as many levels as `target_error` takes."""
        found, gap = self._bridged(self._draws, 2 * len(self._draws), 1, 0.0, target_error)
        step = None
        while found.error > target_error and found.levels < MAX_LEVELS:
            step = step or self._tuned_step()
            # The gap between the two directions' log weights is about their variance. It falls as
            # one over the levels, and so does the squared error once the paths overlap well.
            wanted = 1.6 * (found.error / target_error) ** 2
            if found.levels == 1 or found.error > _NO_OVERLAP:
                wanted = 3 * gap / (2 * _PATHS * target_error**2)
            levels = min(MAX_LEVELS, ceil(found.levels * np.clip(wanted, 2, 100)))
            starts = evenly(self._draws, _PATHS)
            found, gap = self._bridged(starts, _PATHS, levels, step, target_error)
        return found

    def _bridged(
        self, draws: Array, n_proposals: int, levels: int, step: float, target_error: float
    ) -> tuple[Estimate, float]:
        """Return an estimate, and the gap between the typical log weights of the directions."""
        powers = np.sin(np.linspace(0, np.pi / 2, levels + 1)) ** 2
        proposals = self._rng.standard_normal((n_proposals, self._ndim))
        ends, forward = self._travel(proposals, powers, step)
        backward = -self._travel(draws, powers[::-1], step)[1]
        value, ahead, behind = _balanced(forward, backward)
        batches = np.array([part.mean() for part in np.array_split(behind, _BATCHES)])
        variance = ahead @ ahead - 1 / len(ahead)
        variance += batches.var(ddof=1) / batches.mean() ** 2 / _BATCHES
        gap = max(0.0, float(np.median(backward) - np.median(forward)))
        if variance > _NO_OVERLAP**2:
            variance = max(variance, gap**2 / 16)
        wanted = max(variance, min(target_error, 0.04) ** 2 / 4) / 3
        correction, noise = self._correction(ends, ahead, wanted)
        value += self._space.log_constant + correction
        return Estimate(float(value), float(np.sqrt(variance + noise)), levels), gap

    def _correction(self, z: Array, weights: Array, wanted: float) -> tuple[float, float]:
        """Return the log of the weighted mean of exact over surrogate, and its variance."""
        errors = np.zeros(0)
        for _ in range(_EXACT_BATCHES):
            x = self._space.unfold(z[self._rng.choice(len(z), _EXACT_BATCH, p=weights)])[0]
            errors = np.append(errors, self._target.error(self._target.coordinates.log_rates(x)))
            shares = softmax(errors)
            if (variance := max(0.0, shares @ shares - 1 / len(shares))) <= wanted:
                break
        return float(logsumexp(errors) - np.log(len(errors))), variance

    def _travel(self, z: Array, powers: Array, step: float) -> tuple[Array, Array]:
        """Move points through the densities with these `powers`; return them and their weights."""
        excess = chunked(self._space.excess, z)
        log_weights = (powers[1] - powers[0]) * excess
        for power, after in pairwise(powers[1:]):
            state, _ = self._moved(z, excess, power, step)
            z, excess = state.x, (state.value + 0.5 * np.vecdot(state.x, state.x)) / power
            log_weights += (after - power) * excess
        return z, log_weights

    def _moved(self, z: Array, excess: Array, power: float, step: float) -> tuple[State, Array]:
        """Make one Hamiltonian transition; return the state and the energy errors."""
        density, rng = _Tempered(self._space, power), self._rng
        state = State(z, power * excess - 0.5 * np.vecdot(z, z), density.force(z))
        steps, n_steps = jittered(step, len(z), rng), min(_MAX_STEPS, ceil(_DURATION / step))
        momentum, metric = rng.standard_normal(z.shape), Metric(np.ones(self._ndim))
        end, _, error = trajectory(density, state, momentum, metric, steps, n_steps)
        return choose(metropolis(-error, rng), end, state), error

    def _tuned_step(self) -> float:
        step, excess = self._ndim**-0.25, self._space.excess(self._pilot)
        for _ in range(8):
            errors = self._moved(self._pilot, excess, 1.0, step)[1]
            step = min(1.0, step * np.exp(1.5 * (np.exp(-np.maximum(errors, 0)).mean() - 0.8)))
        return float(step)


class _Tempered(NamedTuple):
    """The Gaussian to the power ``1 - power``, times the surrogate posterior to `power`."""

    space: Whitened
    power: float

    def value(self, x: Array) -> Array:
        return self.power * self.space.excess(x) - 0.5 * np.vecdot(x, x)

    def force(self, x: Array) -> Array:
        return self.power * self.space.excess_gradient(x) - x


def _balanced(forward: Array, backward: Array) -> tuple[float, Array, Array]:
    """Return the optimal bridge's estimate from log weights, and each point's share in it.

    Meng and Wong's iteration oscillates where there is no overlap, so its steps are damped.
    """
    value, shift = float(np.median(backward)), np.log(len(backward) / len(forward))
    for _ in range(100):
        ahead, behind = log_expit(forward - value + shift), log_expit(value - backward - shift)
        imbalance = (log_sum(ahead) - log_sum(behind)).item()
        value += 0.75 * imbalance
        if abs(imbalance) < 1e-7:
            break
    return value, softmax(ahead), softmax(behind)
