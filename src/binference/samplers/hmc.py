"""The default sampler."""

from __future__ import annotations

import numpy as np

from binference.samplers.dynamics import (
    DIVERGENCE,
    Density,
    Glide,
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


class HMC(SurrogateSampler):
    """Hamiltonian Monte Carlo that reads the catalogue once per draw, and is exact.

    Many chains advance as one array on a cheap surrogate of the likelihood. One pass over the rows
    then accepts or rejects each chain's new point, so a poor surrogate costs time, never accuracy.

    Parameters
    ----------
    model : PopulationModel
    n_chains : int, optional
        By default 16 to 48, or 64 for a very large catalogue. From 64 on, if they divide by four,
        the chains start in four groups and are judged by nested R-hat.
    n_warmup : int, optional
        The transitions that tune the step size and the metric; at least 20.
    target_accept : float
        The share of trajectories to accept. A higher one takes smaller steps.
    surrogate_rows : int, optional
        Fix the rows in the surrogate. By default it grows until it is accurate.
    rng : int or numpy.random.Generator, optional
    progress : bool
        Whether to report progress on standard error.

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
    n_steps = int(tuning.duration / tuning.step * rng.uniform(0.75, 1.25) + rng.random())
    n_steps, n_chains = max(1, min(n_steps, limit, _MAX_STEPS)), len(state.x)
    steps = jittered(tuning.step, n_chains, rng)
    end, error = trajectory(density, state, tuning.metric, steps, n_steps, rng)
    acceptance = np.exp(-np.maximum(error, 0))
    record = Glide(acceptance, error > DIVERGENCE, np.full(n_chains, n_steps), {})
    return choose(metropolis(-error, rng), end, state), record
