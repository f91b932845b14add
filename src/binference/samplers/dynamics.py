"""Hamiltonian dynamics for chains that advance as one array."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from binference._types import Array
from binference.model import squares

DIVERGENCE = 1000.0  # the energy error that marks a trajectory as lost
Fields = TypeVar("Fields", bound=tuple[Array, ...])


class Density(Protocol):
    """A log density of a batch of points, and a force that is close to its gradient."""

    def value(self, x: Array) -> Array:
        """Return the log density."""

    def force(self, x: Array) -> Array:
        """Return the force."""


class State(NamedTuple):
    """The chains' positions, with the log density and the force there."""

    x: Array
    value: Array
    force: Array

    @classmethod
    def at(cls, density: Density, x: Array) -> State:
        """Evaluate `density` at `x`."""
        return cls(x, density.value(x), density.force(x))


class Metric:
    """The inverse mass matrix `covariance`; a vector stands for a diagonal."""

    def __init__(self, covariance: Array) -> None:
        self.covariance, self._root = covariance, squares.inverse_root(covariance)
        self._rough = covariance.astype(np.float32 if covariance.size > 10_000 else float)

    def momentum(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Draw momenta."""
        return squares.times(rng.standard_normal(shape), self._root)

    def velocity(self, momentum: Array) -> Array:
        """Return the rate of change of the position."""
        return squares.times(momentum, self.covariance)

    def drift(self, momentum: Array) -> Array:
        """Return the velocity, in single precision where that is faster.

        A leapfrog step is reversible and keeps volume with any odd function of the momentum.
        """
        return squares.times(momentum.astype(self._rough.dtype, copy=False), self._rough)


class Tuning(NamedTuple):
    """The metric, the longest step, a trajectory's mean duration, and whether these are final."""

    metric: Metric
    step: float
    duration: float = 1.8  # a little over a quarter period of a well-matched Gaussian
    final: bool = False


class Glide(NamedTuple):
    """The record of one Hamiltonian transition; each array has an entry for each chain."""

    acceptance: Array
    diverged: Array
    n_steps: Array
    stats: dict[str, Array]


Transition: TypeAlias = Callable[
    [Density, State, Tuning, np.random.Generator, int], tuple[State, Glide]
]  # its last argument limits the leapfrog steps


def jittered(step: float, n_chains: int, rng: np.random.Generator) -> Array:
    """Return a step for each chain. A few are small, and reach corners that the rest cannot."""
    return 1.05 * step - 0.85 * step * rng.random(n_chains) ** 10


def drift_and_kick(step: Array) -> tuple[Array, Array]:
    """Return how long a leapfrog step, of a size below pi, drifts and kicks.

    The textbook takes `step` for both. With these, a Gaussian that matches the metric is rotated
    exactly by the angle `step`, so only the departure from a Gaussian limits it.
    """
    return np.sin(step), 2 * np.tan(step / 2)


def trajectory(
    density: Density, state: State, momentum: Array, metric: Metric, step: Array, n_steps: int
) -> tuple[State, Array, Array]:
    """Take leapfrog steps, of a size `step` for each chain.

    Return the end, its momentum, and the energy error.
    """
    drift, kick = (part[:, None].repeat(state.x.shape[1], axis=1) for part in drift_and_kick(step))
    x, kick = state.x.copy(), kick * drift
    stride = drift * momentum + 0.5 * kick * state.force  # the momentum times the drift
    for left in range(n_steps, 0, -1):
        x += metric.drift(stride)
        force = density.force(x)
        stride += (kick if left > 1 else 0.5 * kick) * force
    value, final = density.value(x), stride / drift
    # The change in kinetic energy, as a difference of two squares.
    gained = 0.5 * np.vecdot(final - momentum, metric.velocity(final + momentum))
    error = gained - (value - state.value)
    return State(x, value, force), final, np.where(np.isfinite(error), error, np.inf)


def metropolis(log_ratio: Array, rng: np.random.Generator) -> Array:
    """Decide which chains accept; NaN rejects."""
    return rng.standard_exponential(len(log_ratio)) > -log_ratio


def choose(take: Array, new: Fields, old: Fields) -> Fields:
    """Return the named tuple with the chains of `new` where `take`, and of `old` elsewhere."""
    parts = (np.where(take, a.T, b.T).T for a, b in zip(new, old, strict=True))
    return type(new)(*parts)
