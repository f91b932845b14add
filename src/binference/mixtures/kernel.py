"""The telescoping sweep, for all chains at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from binference._types import Array
from binference.conjugate import log_gamma_draws
from binference.mixtures.family import Groups
from binference.mixtures.moves import Library, Moves
from binference.mixtures.observations import Observations
from binference.mixtures.prior import MFM
from binference.mixtures.record import Draws
from binference.mixtures.state import Clusters, Mixtures
from binference.samplers.dynamics import choose, metropolis

_LABELS = 1 << 15  # kept from one draw of all chains, though at least one chain's are

Proposal = Callable[[Mixtures, np.random.Generator], tuple[Mixtures, Array]]


class State(NamedTuple):
    """The mixtures, the detected objects in each of their columns, and any imputed true values."""

    mixtures: Mixtures
    sizes: Array
    truths: Any


class Telescope:
    """A cycle is some moves on the whole mixture, and then some sweeps. A draw is `thin` cycles."""

    def __init__(self, prior: MFM, data: Observations, library: Library) -> None:
        self.prior, self.data, self.moves = prior, data, Moves(prior, data.n_objects, library)
        self.thin, self.autocorrelation_time = 1, 1.0
        self.info: dict[str, Any] = {}
        moves = self.moves
        # Among few objects the sweep does well alone, and costs less than a move.
        self.n_sweeps = 3 if data.complete and data.n_objects < 200 else 1
        self.proposals: list[Proposal] = [moves.split_or_merge]
        if data.coarse is not None:
            self.proposals += [moves.shift, partial(self.excursion, data.coarse)]
        elif data.n_objects >= 200:
            self.proposals += [moves.shift, moves.split_or_merge, moves.shift]
        if not data.complete:
            self.proposals.append(moves.walk)

    def step(self, state: State, rng: np.random.Generator) -> tuple[State, Draws]:
        """Return the next state, and one draw from every chain."""
        for _ in range(self.thin):
            state, data = self.cycle(state, rng)
        mixtures, live = state.mixtures, state.mixtures.live
        return state, Draws(
            live.sum(axis=1),
            np.exp(mixtures.log_weights[live]),
            mixtures.parameters[live],
            state.sizes[live],
            mixtures.hyper,
            mixtures.concentration,
            self.data.log_likelihood(mixtures),
            _partitions(data, mixtures, rng),
        )

    def cycle(self, state: State, rng: np.random.Generator) -> tuple[State, Observations]:
        """Return the next state, and the data with what was imputed for it."""
        data, truths = self.data.imputed(state.mixtures, state.truths, rng)
        mixtures = _moved(state.mixtures, self.proposals, data, rng)[0]
        for _ in range(self.n_sweeps):
            mixtures, sizes = self.sweep(mixtures, data.refit(mixtures, rng), rng)
        return State(mixtures, sizes, truths), data

    def excursion(
        self, coarse: Observations, now: Mixtures, rng: np.random.Generator
    ) -> tuple[Mixtures, Array]:
        """Propose the end of many moves on `coarse` data (Liu 2001, surrogate transitions).

        The moves come in random order, which makes the whole run reversible. Its ratio then only
        undoes the coarse likelihood.
        """
        kinds = [self.moves.split_or_merge] * 2 + [self.moves.shift] * 2 + [self.moves.walk]
        order = rng.integers(len(kinds), size=excursion_length(self.data))
        end, gain = _moved(now, [kinds[kind] for kind in order], coarse, rng)
        return end, -gain

    def sweep(
        self, old: Mixtures, clusters: Clusters, rng: np.random.Generator
    ) -> tuple[Mixtures, Array]:
        """Finish a sweep from its filled components; the empty ones are drawn last."""
        prior, n_filled = self.prior, np.bincount(clusters.chain)
        members = Groups(clusters.parameters, clusters.chain, n_filled)
        hyper = prior.family.update_hyper(old.hyper, members, rng)
        counts = prior.draw_counts(old.live.sum(axis=1), old.concentration, clusters, rng)
        concentration = prior.draw_concentration(counts, old.concentration, clusters, rng)

        columns = np.arange(counts.max() + 1)
        live, filled = columns < counts[:, None], columns < n_filled[:, None]
        parameters = np.zeros((*live.shape, clusters.parameters.shape[1]))
        parameters[filled], empty = clusters.parameters, live & ~filled
        if empty.any():
            parameters[empty] = prior.family.draw_prior(hyper.repeat(counts - n_filled, 0), rng)
        shapes = np.zeros(live.shape) + prior.dirichlet(counts, concentration)[:, None]
        shapes[filled] += clusters.sizes
        log_weights, sizes = np.full(live.shape, -np.inf), np.zeros(live.shape, np.int64)
        log_weights[live], sizes[filled] = log_gamma_draws(shapes[live], rng=rng), clusters.detected
        return Mixtures(log_softmax(log_weights, axis=1), parameters, hyper, concentration), sizes


def excursion_length(data: Observations) -> int:
    """Return the number of moves on coarse data in each cycle."""
    return 0 if data.coarse is None else int(np.sqrt(data.n_objects) / 3)


def partitions_per_draw(n_rows: int, n_chains: int) -> int:
    """Return the number of chains whose labels a draw keeps."""
    return int(np.clip(_LABELS // n_rows, 1, min(n_chains, 64)))


def _partitions(data: Observations, mixtures: Mixtures, rng: np.random.Generator) -> Array:
    """Draw the labels of a few random chains, counted from zero in each."""
    n_chains = len(mixtures.hyper)
    chains = np.sort(rng.permutation(n_chains)[: partitions_per_draw(data.n_rows, n_chains)])
    labels = data.of_chains(chains).labels(mixtures.take(chains), rng)
    labels -= labels.min(axis=1, keepdims=True)
    return labels.astype(np.min_scalar_type(labels.max()))


def _moved(
    mixtures: Mixtures, proposals: Sequence[Proposal], data: Observations, rng: np.random.Generator
) -> tuple[Mixtures, Array]:
    """Take a Metropolis step with each proposal; return the end, and its gain in log-likelihood."""
    first = current = data.log_likelihood(mixtures)
    for propose in proposals:
        mixtures = _widened(mixtures, mixtures.live.sum(axis=1).max() + 1)
        trial, log_ratio = propose(mixtures, rng)
        if (possible := log_ratio > -np.inf).any():
            only_those = np.where(possible[:, None], trial.log_weights, -np.inf)
            reached = data.log_likelihood(trial._replace(log_weights=only_those))
            move = metropolis(log_ratio + reached - current, rng)
            mixtures = choose(move, trial, _widened(mixtures, trial.log_weights.shape[1]))
            current = np.where(move, reached, current)
    return mixtures, current - first


def _widened(mixtures: Mixtures, n_columns: int) -> Mixtures:
    if (more := n_columns - mixtures.log_weights.shape[1]) <= 0:
        return mixtures
    return mixtures._replace(
        log_weights=np.pad(mixtures.log_weights, [(0, 0), (0, more)], constant_values=-np.inf),
        parameters=np.pad(mixtures.parameters, [(0, 0), (0, more), (0, 0)]),
    )
