"""The default sampler."""

from __future__ import annotations

from math import ceil

import numpy as np

from binference._types import Array
from binference.samplers.dynamics import (
    DIVERGENCE,
    Density,
    Glide,
    Metric,
    State,
    Transition,
    Tuning,
    choose,
    jittered,
    metropolis,
    trajectory,
)
from binference.samplers.surrogate import SurrogateSampler

_MAX_STEPS = 200
_REFINEMENT = 4


class HMC(SurrogateSampler):
    """Hamiltonian Monte Carlo that reads the catalogue once per draw, and is exact.

    Many chains advance as one array on a cheap surrogate of the likelihood. One pass over the rows
    then accepts or rejects each chain's new point, so a poor surrogate costs time, never accuracy.
    A trajectory that blows up is repeated in steps a quarter as long, and counts as a divergence if
    it does so again.

    Parameters
    ----------
    model : PopulationModel
    n_chains : int, optional
        By default 16 to 48, or 64 for a very large catalogue. From 64 on, or when a hard problem
        is tuned again, they start in four groups, if they divide so, and R-hat is the nested one.
    n_warmup : int, optional
        The transitions that tune the step size and the metric; at least 20.
    target_accept : float
        The share of trajectories to accept. A higher one takes smaller steps.
    surrogate_rows : int, optional
        Fix the rows in the surrogate. By default it grows until it is accurate.
    rng : int or numpy.random.Generator, optional
    progress : bool
        Whether to report progress on standard error.
    n_jobs : int
        The threads that share each pass over the rows; by default all cores. It changes no draw.
    checkpoint : path, optional
        A folder in which to save the run as it goes. The same call, in a new process, resumes it.

    Examples
    --------
    >>> from binference import Likelihoods, PopulationModel
    >>> from binference.samplers import HMC
    >>> engine = HMC(PopulationModel(Likelihoods(np.eye(3), weights=[20, 30, 50])), rng=0)
    >>> engine.run(100).chains.shape
    (48, 100, 3)
    >>> engine.run(50).chains.shape
    (48, 150, 3)
    """

    method = "hmc"

    def _transition(self) -> Transition:
        return _glide


def _glide(
    density: Density, state: State, tuning: Tuning, rng: np.random.Generator, limit: int
) -> tuple[State, Glide]:
    """Follow a trajectory of about the tuned duration, and accept or reject its end."""
    duration, n_chains = tuning.duration * (0.8 + 0.4 * rng.random()), len(state.x)
    n_steps = min(ceil(duration / tuning.step), limit, _MAX_STEPS)
    steps = jittered(min(tuning.step, duration / n_steps), n_chains, rng)
    momentum = tuning.metric.momentum(state.x.shape, rng)
    end, _, error = trajectory(density, state, momentum, tuning.metric, steps, n_steps)
    diverged = error > DIVERGENCE
    if tuning.final and diverged.any():
        lost = np.flatnonzero(diverged)
        start = State(*(part[lost] for part in state))
        again = _retry(density, start, momentum[lost], tuning.metric, steps[lost], n_steps)
        for whole, part in zip((*end, error, diverged), again, strict=True):
            whole[lost] = part
    acceptance = np.exp(-np.maximum(error, 0))
    record = Glide(acceptance, diverged, np.full(n_chains, n_steps), {})
    return choose(metropolis(-error, rng), end, state), record


def _retry(
    density: Density, state: State, momentum: Array, metric: Metric, steps: Array, n_steps: int
) -> tuple[Array, ...]:
    """Repeat lost trajectories in smaller steps: delayed rejection (Modi et al. 2024).

    Return the fields of the end, the energy error, and whether they were lost again. For the move
    to be reversible, the way back must lose its first attempt too; else its error is infinite.
    """
    finer = steps / _REFINEMENT, n_steps * _REFINEMENT
    end, final, error = trajectory(density, state, momentum, metric, *finer)
    reversible = trajectory(density, end, -final, metric, steps, n_steps)[2] > DIVERGENCE
    return *end, np.where(reversible, error, np.inf), error > DIVERGENCE
