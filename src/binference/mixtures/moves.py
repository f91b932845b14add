"""Metropolis moves on whole mixtures, with the objects' labels summed out.

The Gibbs sweep changes a cluster's size by about its square root, and fills new components only
from the prior, so alone it changes the number of clusters ever more slowly as N grows. These moves
trade one *parent* for a *keeper* and a *child* with the same total weight and moments, which the
data barely notice. Given the parent, the child and its share w, the keeper is determined, and the
Jacobian of its P parameters is ``(1 - w)^-P``. A split may also take only a part of w out of the
moments.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, log_softmax

from binference._types import Array
from binference.mixtures.matrices import apply, log_normal, log_volume, square_norm, whiten
from binference.mixtures.prior import MFM
from binference.mixtures.state import Mixtures
from binference.rows.thinning import search
from binference.samplers.dynamics import choose

_LIBRARY_SIZE, _CANDIDATES = 64, 12
_LIBRARY_SCALES = np.array([0.5, 1.4, 4.0])  # in standard errors given the labels


class Library(NamedTuple):
    """Components that the chains held in warm-up. Splits propose children near them.

    No blind proposal finds a real cluster among many objects or in many dimensions.
    """

    log_weights: Array
    parameters: Array

    @classmethod
    def of(cls, mixtures: Mixtures, n_objects: float, rng: np.random.Generator) -> Library:
        """Sample the components that are probably filled."""
        chances = _filled(mixtures.log_weights, n_objects).ravel()
        place = rng.choice(len(chances), _LIBRARY_SIZE, p=chances / chances.sum())
        parameters = mixtures.parameters.reshape(len(chances), -1)
        return cls(mixtures.log_weights.take(place), parameters[place])


class Children:
    """A proposal for the log share and the parameters of each parent's child.

    It is an equal mixture of three: a draw from the prior, a component like the parent, and one
    like an entry of the library. In the first two the share is uniform, or uniform in its log.
    """

    def __init__(
        self, moves: Moves, parent: Array, log_total: Array, hyper: Array, rng: np.random.Generator
    ) -> None:
        self.family, self.parent, self.hyper = moves.family, parent, hyper
        self.root = self.family.spread(parent)
        self.reach = np.log(4 * moves.n_objects)
        # Two components that the data cannot tell apart differ by about N^(-1/4).
        finest = 0.5 * (moves.n_objects * parent.shape[1]) ** -0.25
        self.scales = finest * (1.5 / finest) ** (np.arange(5) / 4)

        # Only an entry that is lighter than the parent, and lies within it, can be a part of it.
        entries = rng.integers(_LIBRARY_SIZE, size=(len(parent), _CANDIDATES))
        offsets = whiten(self.root[:, None], moves.library.parameters[entries] - parent[:, None])
        lighter = moves.library.log_weights[entries] < log_total[:, None] - 0.1
        chances = (lighter + 0.01) / (2 + square_norm(offsets)) ** 2
        entry = entries[np.arange(len(parent)), search(chances, rng)]
        log_weight, known = (part[entry] for part in moves.library)
        self.known = np.column_stack([log_weight - log_total, known])
        self.known_root = np.zeros((len(parent), self.known.shape[1], self.known.shape[1]))
        self.known_root[:, 0, 0], self.known_root[:, 1:, 1:] = 1.0, moves.library_roots[entry]
        self.known_root /= np.sqrt(4 + moves.n_objects * np.exp(log_weight))[:, None, None]

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return log shares and parameters; either may be out of range."""
        n = len(self.parent)
        kind, uniform = rng.integers(6, size=n), 1 - rng.random(n)
        log_share = np.where(kind % 2, np.log(uniform), -self.reach * uniform)
        similar = self.parent + _ladder_draw(self.root, self.scales, rng)
        child = np.where(kind[:, None] < 2, self.family.draw_prior(self.hyper, rng), similar)
        known = self.known + _ladder_draw(self.known_root, _LIBRARY_SCALES, rng)
        drawn = np.where(kind[:, None] < 4, np.column_stack([log_share, child]), known)
        return drawn[:, 0], drawn[:, 1:]

    def log_density(self, log_share: Array, child: Array, log_prior: Array) -> Array:
        """Return the log density of `draw`, given the child's `log_prior`."""
        share = np.log((np.exp(log_share) + (log_share > -self.reach) / self.reach) / 2)
        similar = _ladder_density(self.root, self.scales, child - self.parent)
        offsets = np.column_stack([log_share, child]) - self.known
        known = _ladder_density(self.known_root, _LIBRARY_SCALES, offsets)
        return np.logaddexp(share + np.logaddexp(log_prior, similar), known) - np.log(3)


class Moves:
    """Proposals. Each returns new mixtures, and the log Metropolis ratio but for the likelihood."""

    def __init__(self, prior: MFM, n_objects: float, library: Library) -> None:
        self.prior, self.family, self.n_objects = prior, prior.family, n_objects
        self.library, self.library_roots = library, prior.family.spread(library.parameters)

    def split_or_merge(self, now: Mixtures, rng: np.random.Generator) -> tuple[Mixtures, Array]:
        """Propose one component more or one fewer. Every chain needs a free column."""
        chains = np.arange(len(now.hyper))
        splits = rng.random(len(chains)) < 0.5
        first, second, _ = self._pick_pair(now, rng)
        second = np.where(splits, now.log_weights.argmin(axis=1), second)
        one, two, wide = (chains, first), (chains, second), splits[:, None]

        log_total = np.logaddexp(now.log_weights[one], now.log_weights[two])
        log_share, child = now.log_weights[two] - log_total, now.parameters[two]
        part = self._part(len(chains), child.shape[1], rng)
        merged = self.family.blend(now.parameters[one], child, (part * np.exp(log_share))[:, None])
        parent = np.where(wide, now.parameters[one], merged)
        children = Children(self, parent, log_total, now.hyper, rng)
        drawn_share, drawn = children.draw(rng)
        log_share, child = np.where(splits, drawn_share, log_share), np.where(wide, drawn, child)
        log_rest = np.where(splits, np.log(-np.expm1(log_share)), now.log_weights[one] - log_total)
        taken = part * np.exp(log_share)
        rest = self.family.blend(parent, child, (taken / (taken - 1))[:, None])
        keeper = np.where(wide, rest, now.parameters[one])

        more = _with(now, (one, log_total + log_rest, keeper), (two, log_total + log_share, child))
        fewer = _with(now, (one, log_total, parent), (two, -np.inf, child))
        priors = self._log_priors(now.hyper, parent, keeper, child)
        gain = (
            self.prior.log_weights_prior(more.log_weights, now.concentration)
            - self.prior.log_weights_prior(fewer.log_weights, now.concentration)
            + (priors[1] + priors[2] - priors[0])
            + (log_total + log_share - parent.shape[1] * np.log1p(-taken))
            + np.log(_first_chances(more)[one] * self._second_chances(more, first)[two])
            - np.log(_first_chances(fewer)[one])
            - children.log_density(log_share, child, priors[2])
        )
        # An impossible split has a ratio of NaN or zero, and an impossible merge has no second.
        return choose(splits, more, fewer), np.where(
            first == second, np.nan, np.where(splits, gain, -gain)
        )

    def shift(self, now: Mixtures, rng: np.random.Generator) -> tuple[Mixtures, Array]:
        """Propose another way to divide the parent of two components, which sweeps do slowly."""
        first, second, chance = self._pick_pair(now, rng)
        n, width = len(first), now.parameters.shape[2]
        one, two = (np.arange(n), first), (np.arange(n), second)
        log_total = np.logaddexp(now.log_weights[one], now.log_weights[two])
        odds = now.log_weights[two] - now.log_weights[one]
        old = now.parameters[one], now.parameters[two]
        parent = self.family.blend(*old, np.exp(log_expit(odds))[:, None])

        lengths = self.n_objects ** rng.uniform(-0.4, 0.05, (2, n))
        noise = rng.standard_normal((n, width)) * lengths[0, :, None] / np.sqrt(width)
        child = old[1] + apply(self.family.spread(parent), noise)
        new_odds = odds + 2 * lengths[1] * rng.standard_normal(n)
        keeper = self.family.blend(parent, child, -np.exp(new_odds)[:, None])
        log_weights = log_total + log_expit(np.array([-new_odds, new_odds]))
        new = _with(now, (one, log_weights[0], keeper), (two, log_weights[1], child))

        priors = self._log_priors(now.hyper, keeper, child, *old)
        gamma = self.prior.dirichlet(now.live.sum(axis=1), now.concentration)
        gain = (
            (priors[0] + priors[1] - priors[2] - priors[3])
            + (gamma - width) * (log_weights[0] - now.log_weights[one])
            + gamma * (log_weights[1] - now.log_weights[two])
            + np.log(_first_chances(new)[one] * self._second_chances(new, first)[two] / chance)
        )
        return new, np.where(first == second, np.nan, gain)

    def walk(self, now: Mixtures, rng: np.random.Generator) -> tuple[Mixtures, Array]:
        """Propose a step of one component, for where noise or selection slow the sweep down."""
        chances, counts = _first_chances(now), now.live.sum(axis=1)
        n, width = len(counts), now.parameters.shape[2]
        one = (np.arange(n), search(chances, rng))
        length = self.n_objects ** rng.uniform(-0.5, 0.05, n)
        root = length[:, None, None] * self.family.spread(now.parameters[one])
        step = apply(root, rng.standard_normal((n, width)))
        moved = now.parameters[one] + step
        new = _with(now, (one, now.log_weights[one] + length * rng.standard_normal(n), moved))
        new = new._replace(log_weights=log_softmax(new.log_weights, axis=1))

        priors = self._log_priors(now.hyper, moved, now.parameters[one])
        change = np.where(now.live, new.log_weights - now.log_weights, 0).sum(axis=1)
        return new, (
            (priors[0] - priors[1])
            + self.prior.dirichlet(counts, now.concentration) * change
            + log_normal(length[:, None, None] * self.family.spread(moved), step)
            - log_normal(root, step)
            + np.log(_first_chances(new)[one] / chances[one])
        )

    def _part(self, n: int, width: int, rng: np.random.Generator) -> Array:
        """Draw how much of the child's moments a split takes out of the parent.

        With many parameters, the noise in all of them seldom leaves a keeper that is possible.
        """
        return np.where(rng.random(n) < max(0.5, 2 / width), 1.0, 1 - rng.random(n) ** 2)

    def _log_priors(self, hyper: Array, *components: Array) -> Array:
        hypers = np.concatenate([hyper] * len(components))
        return self.family.log_prior(np.concatenate(components), hypers).reshape(-1, len(hyper))

    def _pick_pair(self, now: Mixtures, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return a keeper, a child (the same, if there is no other), and the chance of both."""
        chains, firsts = np.arange(len(now.hyper)), _first_chances(now)
        first = search(firsts, rng)
        seconds = self._second_chances(now, first)
        second = search(seconds, rng)
        chance = firsts[chains, first] * seconds[chains, second]
        return first, np.where(chance > 0, second, first), chance

    def _second_chances(self, mixtures: Mixtures, first: Array) -> Array:
        """Favour filled components that resemble the first."""
        one = (np.arange(len(first)), first)
        keeper = mixtures.parameters[one]
        offsets = whiten(self.family.spread(keeper)[:, None], mixtures.parameters - keeper[:, None])
        chances = _filled(mixtures.log_weights, self.n_objects)
        chances /= 1 + square_norm(offsets) / keeper.shape[1]
        chances[one] = 0.0
        return chances / chances.sum(axis=1, keepdims=True)


def _with(now: Mixtures, *changes: tuple[tuple[Array, Array], Array | float, Array]) -> Mixtures:
    """Return a copy with a new log weight and new parameters at each of some places."""
    new = now._replace(log_weights=now.log_weights.copy(), parameters=now.parameters.copy())
    for place, log_weight, parameters in changes:
        new.log_weights[place], new.parameters[place] = log_weight, parameters
    return new


def _filled(log_weights: Array, n_objects: float) -> Array:
    """Return roughly the chance that each component holds an object."""
    expected = n_objects * np.exp(log_weights)
    return expected / (1 + expected)


def _first_chances(mixtures: Mixtures) -> Array:
    chances = np.exp(mixtures.log_weights / 2)
    return chances / chances.sum(axis=1, keepdims=True)


def _ladder_draw(root: Array, scales: Array, rng: np.random.Generator) -> Array:
    """Draw from an equal mixture of centred normals, whose factors are `root` times `scales`."""
    scale = scales[rng.integers(len(scales), size=(len(root), 1))]
    return scale * apply(root, rng.standard_normal(root.shape[:2]))


def _ladder_density(root: Array, scales: Array, offsets: Array) -> Array:
    variances = scales[:, None] ** 2
    logs = square_norm(whiten(root, offsets)) / variances
    logs += offsets.shape[1] * np.log(2 * np.pi * variances)
    return np.logaddexp.reduce(-logs / 2) - log_volume(root) - np.log(len(scales))
