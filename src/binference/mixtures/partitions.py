"""Summaries of sampled partitions, by the variation of information (Wade and Ghahramani 2018).

Distances come from tables of counts, so nothing here but `similarity` is N x N.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from binference._types import Array

_STARTS = 6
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
    tables = _tables(labels, partitions)
    own, others = _spread(tables[0].sum(axis=1)), _spread(tables.sum(axis=1))
    nats = own + others - 2 * _spread(tables.reshape(len(tables), -1))
    return nats.clip(0) / len(labels) / np.log(2)


def estimate(partitions: Array, level: float) -> Partition:
    """Minimise the mean distance to `partitions`, by descent from coarse and from fine draws."""
    counts = np.array([np.count_nonzero(np.bincount(each)) for each in partitions])
    picks = np.argsort(counts, kind="stable")[np.linspace(0, len(counts) - 1, _STARTS).astype(int)]
    found = [_descend(start, partitions) for start in (0 * partitions[0], *partitions[picks])]
    labels = by_size(min(found, key=lambda pair: pair[1])[0])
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


def _descend(labels: Array, partitions: Array) -> tuple[Array, float]:
    """Move objects and merge clusters until neither lowers the loss."""
    labels = by_size(labels)
    loss = distances(labels, partitions).mean()
    while True:
        tables = _tables(labels, partitions)
        for trial in (*_merged(labels, tables), *_moved(labels, partitions, tables)):
            if (reached := distances(trial, partitions).mean()) < loss - 1e-12:
                labels, loss = by_size(trial), reached
                break
        else:
            return labels, float(loss)


def _merged(labels: Array, tables: Array) -> list[Array]:
    """Return the partition after the best merge of two clusters, if that is a gain."""
    n, sizes = tables.shape[1], tables[0].sum(axis=1, keepdims=True)
    change = np.zeros((n, n))
    for k in range(1, n):
        own, shared = (
            _spread(part[..., :k, :] + part[..., k, None, :])
            - _spread(part[..., :k, :])
            - _spread(part[..., k, None, :])
            for part in (sizes, tables)
        )
        change[k, :k] = own - 2 * shared.mean(axis=0)
    first, second = divmod(change.argmin(), n)
    return [np.where(labels == first, second, labels)] if change.min() < -1e-9 else []


def _moved(labels: Array, partitions: Array, tables: Array) -> list[Array]:
    """Return partitions in which objects take their best cluster, which may be a new one.

    Moves that each gain alone may lose together, so ever fewer are tried, down to the best one.
    """
    tables, objects = np.pad(tables, [(0, 0), (0, 1), (0, 0)]), np.arange(len(labels))
    sizes, joining, leaving = tables[0].sum(axis=1), _step(tables).mT.copy(), _step(tables - 1)
    join, leave = np.zeros((len(labels), len(sizes))), np.zeros(len(labels))
    for partition, to_join, to_leave in zip(partitions, joining, leaving, strict=True):
        join += to_join.take(partition, axis=0)
        leave += to_leave[labels, partition]
    change = _step(sizes) - 2 * join / len(partitions)
    change -= (_step(sizes - 1)[labels] - 2 * leave / len(partitions))[:, None]
    change[objects, labels] = 0.0
    best, gain = change.argmin(axis=1), change.min(axis=1)
    movers, trials = np.argsort(gain)[: np.count_nonzero(gain < -1e-9)], []
    while len(movers):
        trials.append(labels.copy())
        trials[-1][movers], movers = best[movers], movers[: len(movers) // 2]
    return trials


def _tables(labels: Array, partitions: Array) -> Array:
    """Cross `labels` with each partition, in counts of shape (draws, rows, columns)."""
    rows, columns = int(labels.max()) + 1, int(partitions.max()) + 1
    offsets = labels.astype(np.intp) * columns
    counts = [np.bincount(offsets + each, minlength=rows * columns) for each in partitions]
    return np.reshape(counts, (-1, rows, columns))


def _spread(counts: Array) -> Array:
    return xlogy(counts, counts).sum(axis=-1)


def _step(counts: Array) -> Array:
    """Return the rise of n log n from each count to the next."""
    counts = counts.clip(0)
    return xlogy(counts + 1, counts + 1) - xlogy(counts, counts)
