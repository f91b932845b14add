"""Summaries of sampled clusters, whose labels mean nothing from one draw to the next.

Partitions are compared by the variation of information (Wade and Ghahramani 2018). That comes from
tables of counts, so nothing here but `similarity` is N x N.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from binference._types import Array
from binference.mixtures.state import blocks
from binference.rows.labels import tally

_STARTS, _ROUNDS = 6, 30
_BLOCK = 1 << 22


class Partition(NamedTuple):
    """An estimate of the partition, with its credible ball. Distances are in bits.

    Attributes
    ----------
    labels : ndarray of int of shape (N,)
        The cluster of each object, from 0 for the largest.
    expected_loss : float
        Its posterior mean variation of information from the true partition.
    radius : float
        The distance within which the true partition lies, at the credible level.
    farthest, coarsest, finest : ndarray of int of shape (N,)
        The ball's horizontal, upper and lower bounds: its most distant sampled partition among all,
        among those with the fewest clusters, and among those with the most.
    """

    labels: Array
    expected_loss: float
    radius: float
    farthest: Array
    coarsest: Array
    finest: Array

    @property
    def n_clusters(self) -> int:
        """The number of clusters in `labels`."""
        return int(self.labels.max()) + 1


def similarity(partitions: Array) -> Array:
    """Return the share of the (draws, n) partitions in which each pair of objects is together."""
    n = partitions.shape[1]
    together, step = np.zeros((n, n)), max(1, _BLOCK // max(n, 1))
    for start in range(0, len(partitions), step):
        block = partitions[start : start + step]
        for label in np.unique(block):
            members = (block == label).astype(np.float32)  # its counts are exact below 2^24
            members = members[members.any(axis=1)]
            together += members.T @ members
    return together / len(partitions)


def distances(labels: Array, partitions: Array) -> Array:
    """Return the variation of information between `labels` and each of `partitions`, in bits.

    Examples
    --------
    >>> distances(np.array([0, 0, 1, 1]), np.array([[1, 1, 0, 0], [0, 0, 0, 0], [0, 1, 0, 1]]))
    array([0., 1., 2.])
    """
    return _distances(_tables(labels, partitions))


def estimate(partitions: Array, level: float) -> Partition:
    """Minimise the mean distance to `partitions`, by descent from coarse and from fine draws."""
    whole = 0 * partitions[0]
    counts = np.count_nonzero(_tables(whole, partitions), axis=(1, 2))
    picks = np.argsort(counts, kind="stable")[np.linspace(0, len(counts) - 1, _STARTS).astype(int)]
    visited: set[bytes] = set()
    found = [_descend(start, partitions, visited) for start in (whole, *partitions[picks])]
    labels = min(found, key=lambda pair: pair[1])[0]
    distance = distances(labels, partitions)
    radius = np.quantile(distance, level, method="inverted_cdf")
    ball = distance <= radius + 1e-12
    among = ball, ball & (counts == counts[ball].min()), ball & (counts == counts[ball].max())
    bounds = (by_size(partitions[np.where(each, distance, -1).argmax()]) for each in among)
    return Partition(labels, float(distance.mean()), float(radius), *bounds)


def by_size(labels: Array) -> Array:
    """Number the clusters from 0 for the largest, with ties in order of appearance."""
    _, first, place, sizes = np.unique(labels, True, True, True)
    return np.argsort(np.lexsort((first, -sizes)))[place]


def matching(features: Array, reference: int) -> Array:
    """Return the order, (draws, k), that makes the (draws, k, F) clusters of all draws alike.

    Each label is given a normal distribution of its features, and each draw the assignment that
    is most likely under those, in turn until nothing changes. The features are
    first replaced by their ranks, so that neither units nor long tails matter. The labels start
    as those of the draw `reference`, and end in the order of the first feature.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import rankdata

    n, k, width = features.shape
    ranks = rankdata(features.reshape(-1, width), axis=0).reshape(features.shape) / (n * k)
    centre, variance, order = ranks[reference], np.ones((k, width)), np.zeros((n, k), int)
    for _ in range(_ROUNDS):
        costs = (1 / variance) @ ranks.mT**2 - 2 * (centre / variance) @ ranks.mT
        previous, order = order, costs.argmin(axis=2)
        for draw in np.flatnonzero(tally(order, k).max(axis=1) > 1):  # two labels want one cluster
            order[draw] = linear_sum_assignment(costs[draw])[1]
        matched = np.take_along_axis(ranks, order[..., None], axis=1)
        centre, variance = matched.mean(axis=0), matched.var(axis=0) + 1e-4
        if (order == previous).all():
            break
    return order[:, np.argsort(centre[:, 0])]


def _descend(labels: Array, partitions: Array, visited: set[bytes]) -> tuple[Array, float]:
    """Move objects and merge clusters until neither lowers the loss, or another descent is met."""
    best, loss, trials = labels, np.inf, iter([labels])
    while (trial := next(trials, None)) is not None:
        trial = by_size(trial)
        tables = _tables(trial, partitions)
        if (reached := _distances(tables).mean()) < loss - 1e-12:
            best, loss = trial, reached
            if best.tobytes() in visited:
                break
            visited.add(best.tobytes())
            trials = chain(_merged(best, tables), _moved(best, partitions, tables))
    return best, loss


def _merged(labels: Array, tables: Array) -> Iterator[Array]:
    """Yield the partition after the best merge of two clusters, if that is a gain."""
    sizes, terms = tables[0].sum(axis=0), _n_log_n(tables).sum(axis=(0, 1))
    own, change = _n_log_n(sizes), np.zeros((len(sizes), len(sizes)))
    for k in range(1, len(sizes)):
        joined = _n_log_n(tables[..., :k] + tables[..., k, None]).sum(axis=(0, 1))
        shared = (joined - terms[:k] - terms[k]) / len(tables)
        change[k, :k] = _n_log_n(sizes[:k] + sizes[k]) - own[:k] - own[k] - 2 * shared
    first, second = divmod(change.argmin(), len(sizes))
    if change.min() < -1e-9:
        yield np.where(labels == first, second, labels)


def _moved(labels: Array, partitions: Array, tables: Array) -> Iterator[Array]:
    """Yield partitions in which objects take their best cluster, which may be a new one.

    Moves that each gain alone may lose together, so ever fewer are tried, down to the best one.
    """
    tables = np.pad(tables, [(0, 0), (0, 0), (0, 1)])
    (n, columns, k), sizes = tables.shape, tables[0].sum(axis=0)
    joining, leaving = _step(tables).reshape(-1, k), _step(tables - 1)
    join, leave = np.zeros((len(labels), k)), np.zeros(len(labels))
    for block in blocks(n, len(labels) * k):
        places = partitions[block] + columns * np.arange(n)[block, None]
        join += joining.take(places, axis=0).sum(axis=0)
        leave += leaving.take(places * k + labels).sum(axis=0)
    change = _step(sizes) - 2 * join / n - (_step(sizes - 1)[labels] - 2 * leave / n)[:, None]
    change[np.arange(len(labels)), labels] = 0.0
    best, gain = change.argmin(axis=1), change.min(axis=1)
    movers = np.argsort(gain)[: np.count_nonzero(gain < -1e-9)]
    while len(movers):
        trial = labels.copy()
        trial[movers], movers = best[movers], movers[: len(movers) // 2]
        yield trial


def _tables(labels: Array, partitions: Array) -> Array:
    """Cross each partition with `labels`, in counts of shape (draws, its clusters, theirs)."""
    columns, k = int(partitions.max()) + 1, int(labels.max()) + 1
    cells = (partitions[block].astype(np.intp) * k + labels for block in blocks(*partitions.shape))
    return np.concatenate([tally(each, columns * k) for each in cells]).reshape(-1, columns, k)


def _distances(tables: Array) -> Array:
    sizes = tables[0].sum(axis=0)
    others = _n_log_n(np.einsum("dck->dc", tables)).sum(axis=1)
    nats = _n_log_n(sizes).sum() + others - 2 * _n_log_n(tables).sum(axis=(1, 2))
    return nats.clip(0) / sizes.sum() / np.log(2)


def _n_log_n(counts: Array) -> Array:
    """Look up n log n, which is zero below one."""
    every = np.arange(counts.max(initial=0) + 1)
    return xlogy(every, every).take(counts, mode="clip")


def _step(counts: Array) -> Array:
    """Return the rise of n log n from each count to the next."""
    return _n_log_n(counts + 1) - _n_log_n(counts)
