"""The mixtures of all chains, sums and draws over their components, and blocks of work."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from binference._types import Array

_BLOCK = 1 << 17


class Mixtures(NamedTuple):
    """One mixture for each chain. A column with a log weight of -inf holds no component.

    Attributes
    ----------
    log_weights : ndarray of shape (chains, columns)
    parameters : ndarray of shape (chains, columns, P)
    hyper : ndarray of shape (chains, H)
    concentration : ndarray of shape (chains,)
    """

    log_weights: Array
    parameters: Array
    hyper: Array
    concentration: Array

    @property
    def live(self) -> Array:
        """The columns that hold a component."""
        return self.log_weights > -np.inf

    def take(self, chains: Any) -> Mixtures:
        """Return the mixtures of some chains."""
        return Mixtures(*(part[chains] for part in self))


class Clusters(NamedTuple):
    """The filled components of all chains, chain after chain.

    `sizes` counts their objects, missed ones included, and `detected` those of the catalogue.
    """

    chain: Array
    parameters: Array
    sizes: Array
    detected: Array


class Stack:
    """The components of all chains as one list, so that no work is spent on padding.

    The chains' first components come first, then their second ones, and so on. With the longest
    chains in front, each of these layers lines up with the start of the one before.

    Attributes
    ----------
    chains : ndarray of int
        The chains that have any component, longest first: the order of this class's results.
    chain, parameters, log_weights : ndarray
        Those of each component.
    """

    def __init__(self, mixtures: Mixtures) -> None:
        live = mixtures.live
        counts = live.sum(axis=1)
        order = np.argsort(-counts, kind="stable")
        layer, rank = np.nonzero(np.arange(counts.max())[:, None] < counts[order])
        stops = np.cumsum(np.bincount(layer)).tolist()
        self._layers = [slice(*ends) for ends in pairwise([0, *stops])]
        self.chains, self.chain = order[: stops[0]], order[rank]
        self._first = np.cumsum(counts) - counts
        place = np.flatnonzero(live)[self._first[self.chain] + layer]
        self.log_weights = mixtures.log_weights.take(place)
        self.parameters = mixtures.parameters.reshape(live.size, -1).take(place, axis=0)

    def log_sum(self, logs: Array) -> Array:
        """Return each chain's log mixture density from its components' (T, n), which it spoils."""
        peak, layers = self._exponentiate(logs)
        total = layers[0]
        for layer in layers[1:]:
            total[: len(layer)] += layer
        return np.log(total, out=total) + peak

    def draw(self, logs: Array, rng: np.random.Generator) -> Array:
        """Draw a component for each of n objects, as its place in ``mixtures.parameters[live]``.

        The sums are in double precision, lest rounding put an object in a distant component.
        """
        layers = [layer.astype(float) for layer in self._exponentiate(logs)[1]]
        for layer, before in pairwise(layers[::-1]):
            before[: len(layer)] += layer
        threshold = layers[0] * rng.random(layers[0].shape)
        passed = np.zeros(threshold.shape, np.min_scalar_type(len(layers)))
        for layer in layers[1:]:
            passed[: len(layer)] += (threshold[: len(layer)] < layer).view(np.uint8)
        return passed + self._first[self.chains, None]

    def _exponentiate(self, logs: Array) -> tuple[Array, list[Array]]:
        """Return the log of each chain's largest weighted density, and the layers divided by it."""
        logs += self.log_weights[:, None].astype(logs.dtype)
        layers = [logs[layer] for layer in self._layers]
        peak = layers[0].copy()
        for layer in layers[1:]:
            np.maximum(peak[: len(layer)], layer, out=peak[: len(layer)])
        for layer in layers:
            layer -= peak[: len(layer)]
        # The exponential is many times slower where it underflows.
        np.exp(np.maximum(logs, -80.0, out=logs), out=logs)
        return peak, layers


def blocks(n: int, width: int) -> Iterator[slice]:
    """Divide `n` items of `width` numbers each into blocks that stay in cache."""
    step = max(1, _BLOCK // max(width, 1))
    return (slice(start, start + step) for start in range(0, n, step))
