"""The No-U-Turn sampler, for chains that advance as one array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from binference._archive import Path
from binference._checks import as_choice, as_count
from binference._types import Array, Seed
from binference.model import PopulationModel, squares
from binference.rows.term import DENSE_LIMIT
from binference.samplers.dynamics import (
    DIVERGENCE,
    Density,
    Glide,
    Metric,
    State,
    Transition,
    Tuning,
    drift_and_kick,
    jittered,
    metropolis,
)
from binference.samplers.surrogate import SurrogateSampler

_USUAL_DEPTH, _GREATEST_DEPTH = 10, 15
_SUBTREE_NUMBERS = 1 << 21  # the positions held at once; wider subtrees go a few chains at a time
_VALUE_BATCH = 256
_DURATION = 1.5 * np.pi  # of a tree on a Gaussian, which turns back after pi; it prices a draw


class NUTS(SurrogateSampler):
    """The No-U-Turn sampler, which finds the length of each trajectory as it goes.

    It runs on the surrogate of `HMC`, with the same coordinates, warm-up and exact step. The trees
    are multinomial (Betancourt 2017) with Stan's U-turn checks. A draw may take several trees: its
    ``divergences`` and ``n_steps`` in `PopulationResult.stats` count them all, while
    ``tree_depth``, ``reached_max_treedepth``, ``energy`` and ``acceptance_rate`` are the last's.

    Parameters
    ----------
    model : PopulationModel
    n_chains : int, optional
    max_depth : int
        A trajectory doubles at most this often; from 1 to 15.
    metric : {"auto", "diag", "dense"}
        The form of the mass matrix. "auto" is dense wherever that is affordable.
    n_warmup, target_accept, surrogate_rows, n_jobs, checkpoint, rng, progress
        As for `HMC`.

    Examples
    --------
    >>> from binference import Likelihoods, PopulationModel
    >>> from binference.samplers import NUTS
    >>> model = PopulationModel(Likelihoods(np.eye(2), weights=[300, 700]))
    >>> result = NUTS(model, rng=0).run()
    >>> result.mean.round(2), bool(result.stats["reached_max_treedepth"].any())
    (array([0.3, 0.7]), False)
    """

    method = "nuts"

    def __init__(
        self,
        model: PopulationModel,
        n_chains: int | None = None,
        *,
        max_depth: int = _USUAL_DEPTH,
        metric: str = "auto",
        n_warmup: int | None = None,
        target_accept: float = 0.88,
        surrogate_rows: int | None = None,
        n_jobs: int = -1,
        checkpoint: Path | None = None,
        rng: Seed = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            model,
            n_chains,
            n_warmup=n_warmup,
            target_accept=target_accept,
            surrogate_rows=surrogate_rows,
            n_jobs=n_jobs,
            checkpoint=checkpoint,
            rng=rng,
            progress=progress,
        )
        self.max_depth = as_count(max_depth, "max_depth")
        if self.max_depth > _GREATEST_DEPTH:
            raise ValueError(f"max_depth must be at most {_GREATEST_DEPTH}, not {max_depth!r}.")
        self.metric = as_choice(metric, "metric", ("auto", "diag", "dense"))

    def _start(self, rng: np.random.Generator) -> tuple[Any, Array]:
        moves, x = super()._start(rng)
        covariance = moves.tuning.metric.covariance
        if self.metric == "diag":
            covariance = squares.diagonal(covariance)
        elif self.metric == "dense" and covariance.ndim == 1:
            if len(covariance) > DENSE_LIMIT:
                raise ValueError(
                    f'metric="dense" takes at most {DENSE_LIMIT} parameters, not '
                    f'{len(covariance)}. Use metric="auto".'
                )
            covariance = np.diag(covariance)
        tuning = moves.tuning._replace(metric=Metric(covariance), duration=_DURATION)
        return replace(moves, tuning=tuning), x

    def _transition(self) -> Transition:
        return partial(_glide, max_depth=self.max_depth, per_chain=self.model.held is not None)


class _Span(NamedTuple):
    """A stretch of trajectory. Each field has the momentum and the velocity on its first axis."""

    first: Array
    last: Array
    total: Array


class _Subtree(NamedTuple):
    """One doubling: its far end, its candidate, and what it met on the way."""

    end_x: Array
    end_force: Array
    span: _Span
    candidate: State
    energy: Array
    log_weight: Array
    acceptance: Array  # summed over the leaves
    diverged: Array
    turned: Array


def _glide(
    density: Density,
    state: State,
    tuning: Tuning,
    rng: np.random.Generator,
    limit: int,
    max_depth: int,
    per_chain: bool,
) -> tuple[State, Glide]:
    """Double every chain's trajectory until it turns back, and draw a point from it."""
    if limit.bit_length() < _USUAL_DEPTH:  # early warm-up asks for short trajectories
        max_depth = min(max_depth, (limit + 1).bit_length() - 1)
    tree = _Tree(density, per_chain, state, tuning, rng)
    growing = np.arange(len(state.x))
    for depth in range(max_depth):
        n_groups = min(len(growing), ceil((state.x[growing].size << depth) / _SUBTREE_NUMBERS))
        groups = np.array_split(growing, max(1, n_groups))
        growing = np.concatenate([tree.double(chains, depth, rng) for chains in groups])
        if not growing.size:
            break
    n_steps, cut_short = (1 << tree.depth) - 1, np.zeros(len(state.x), bool)
    cut_short[growing] = True
    stats = {"tree_depth": tree.depth, "reached_max_treedepth": cut_short, "energy": tree.energy}
    return tree.choice, Glide(tree.acceptance / n_steps, tree.diverged, n_steps, stats)


class _Tree:
    """Every chain's trajectory so far: its two ends, and the point chosen from it."""

    def __init__(
        self,
        density: Density,
        per_chain: bool,
        state: State,
        tuning: Tuning,
        rng: np.random.Generator,
    ) -> None:
        self._per_chain = per_chain
        self._density, self._metric, n_chains = density, tuning.metric, len(state.x)
        momentum = tuning.metric.momentum(state.x.shape, rng)
        # All chains wait for the one with the smallest step, so after warm-up they share a step.
        steps = jittered(tuning.step, 1 if tuning.final else n_chains, rng)
        self._steps = np.resize(steps, n_chains)
        self._total = np.stack([momentum, tuning.metric.velocity(momentum)])
        self._x, self._force = np.stack([state.x] * 2), np.stack([state.force] * 2)
        self._motion = np.stack([self._total] * 2, axis=1)
        kinetic = 0.5 * np.vecdot(*self._total)
        self._start, self._log_weight = kinetic - state.value, np.zeros(n_chains)
        self.choice, self.energy = State(*(part.copy() for part in state)), self._start.copy()
        self.depth, self.acceptance = np.zeros(n_chains, int), np.zeros(n_chains)
        self.diverged = np.zeros(n_chains, bool)

    def double(self, chains: Array, depth: int, rng: np.random.Generator) -> Array:
        """Add ``2**depth`` steps at a random end of `chains`; return those that may go on."""
        side = rng.integers(2, size=len(chains))
        old = _Span(
            self._motion[:, 1 - side, chains], self._motion[:, side, chains], self._total[:, chains]
        )
        edge = self._x[side, chains], old.last[0], self._force[side, chains]
        steps = self._steps[chains] * (2 * side - 1)
        density = self._density
        if self._per_chain:
            density = _SomeChains(density, self.choice.x, chains)
        leaves = _leapfrog(density, self._metric, edge, steps, 1 << depth)
        new = _subtree(density, self._metric, leaves, self._start[chains], rng)
        self.depth[chains] += 1
        self.acceptance[chains] += new.acceptance
        self.diverged[chains] = new.diverged

        # The bias towards the new half keeps detailed balance, which the exact step relies on: the
        # flow between points i and j of sibling halves is w_i w_j / max(their halves' weights).
        sound = ~(new.diverged | new.turned)
        take = sound & metropolis(new.log_weight - self._log_weight[chains], rng)
        for mine, part in zip(
            (*self.choice, self.energy), (*new.candidate, new.energy), strict=True
        ):
            mine[chains[take]] = part[take]
        self._log_weight[chains] = np.logaddexp(self._log_weight[chains], new.log_weight)
        self._x[side, chains], self._force[side, chains] = new.end_x, new.end_force
        whole, turned = _joined(old, new.span)
        self._motion[:, side, chains], self._total[:, chains] = whole.last, whole.total
        return chains[sound & ~turned]


class _SomeChains:
    """A density that differs between chains, and so must see them all, for `chains` alone."""

    def __init__(self, density: Density, x: Array, chains: Array) -> None:
        self._density, self._x, self._chains = density, x.copy(), chains

    def value(self, x: Array) -> Array:
        """Return the log density of any number of leaves, one after another."""
        leaves = np.split(x, len(x) // len(self._chains))
        return np.concatenate([self._among_all(self._density.value, leaf) for leaf in leaves])

    def force(self, x: Array) -> Array:
        """Return the force."""
        return self._among_all(self._density.force, x)

    def _among_all(self, function: Callable[[Array], Array], x: Array) -> Array:
        self._x[self._chains] = x
        return function(self._x)[self._chains]


def _subtree(
    density: Density, metric: Metric, leaves: Array, start: Array, rng: np.random.Generator
) -> _Subtree:
    """Judge all the leaves of a doubling at once, against the energy at the `start`."""
    x, momentum, force = leaves
    points, shape = x.reshape(-1, x.shape[-1]), x.shape[:2]
    batch = shape[1] * max(1, _VALUE_BATCH // shape[1])
    parts = [density.value(points[i : i + batch]) for i in range(0, len(points), batch)]
    value = np.concatenate(parts).reshape(shape)
    velocity = metric.velocity(momentum.reshape(points.shape)).reshape(x.shape)
    energy = 0.5 * np.vecdot(momentum, velocity) - value
    error = np.where(np.isfinite(energy), energy - start, np.inf)
    at = np.argmax(rng.gumbel(size=shape) - error, axis=0), np.arange(shape[1])
    span, turned = _merged(np.stack([momentum, velocity]))
    return _Subtree(
        x[-1],
        force[-1],
        span,
        candidate=State(x[at], value[at], force[at]),
        energy=energy[at],
        log_weight=np.logaddexp.reduce(-error, axis=0),
        acceptance=np.exp(-np.maximum(error, 0)).sum(axis=0),
        diverged=np.asarray((error > DIVERGENCE).any(axis=0)),
        turned=turned,
    )


def _leapfrog(
    density: Density, metric: Metric, edge: tuple[Array, Array, Array], steps: Array, n_steps: int
) -> Array:
    """Return the position, momentum and force after each step, from those at `edge`."""
    x, momentum, force = edge
    drift, kick = (part[:, None].repeat(x.shape[1], axis=1) for part in drift_and_kick(steps))
    xs, halfway, forces = leaves = np.empty((3, n_steps, *x.shape))
    momentum = momentum + 0.5 * kick * force
    for leaf in range(n_steps):
        x = x + drift * metric.drift(momentum)
        xs[leaf], halfway[leaf], forces[leaf] = x, momentum, density.force(x)
        momentum += kick * forces[leaf]
    halfway += 0.5 * kick * forces
    return leaves


def _merged(motion: Array) -> tuple[_Span, Array]:
    """Join leaves in pairs, level by level; return the whole, and whether any part turns back."""
    spans, turned = _Span(motion, motion, motion), np.zeros(motion.shape[2], bool)
    while spans.total.shape[1] > 1:
        spans, turns = _joined(*(_Span(*(part[:, i::2] for part in spans)) for i in (0, 1)))
        turned |= turns.any(axis=0)
    return _Span(*(part[:, 0] for part in spans)), turned


def _joined(left: _Span, right: _Span) -> tuple[_Span, Array]:
    """Join two neighbours, and say whether they turn back.

    Besides the whole, each half is checked with the nearest leaf of the other. That catches a
    trajectory that has come full circle.
    """
    whole = _Span(left.first, right.last, left.total + right.total)
    onward = (
        _onward(left.first, right.last, whole.total[0])
        & _onward(left.first, right.first, left.total[0] + right.first[0])
        & _onward(left.last, right.last, left.last[0] + right.total[0])
    )
    return whole, ~onward


def _onward(first: Array, last: Array, momentum: Array) -> Array:
    return (np.vecdot(first[1], momentum) > 0) & (np.vecdot(last[1], momentum) > 0)
