"""Sums over nested runs of consecutive leaves, at a cost that does not grow with their depth."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix

_SMALLEST_SUM = 1e-250  # a weight divided by this does not overflow


class Intervals:
    """The sums of ``values[..., order[start:stop]]``, for each row of `ends`.

    Differences of cumulative sums would lose a small sum beside a large one. Instead, a shallow
    tree is summed directly, and a deep one from aligned blocks whose lengths are powers of two.
    """

    def __init__(self, ends: Array, order: Array) -> None:
        size = len(order)
        if np.diff(ends).sum() <= 2 * size * size.bit_length():
            self._stages = [_Stage(_membership(ends, order))]
        else:
            blocks, cover = _aligned_blocks(ends, size)
            self._stages = [_Stage(_membership(blocks, order)), _Stage(cover)]

    def sum(self, values: Array) -> Array:
        """Return the sum in each interval."""
        for stage in self._stages:
            values = _apply(stage.matrix, values)
        return values

    def spread(self, values: Array) -> Array:
        """Return, for each leaf, the sum of the `values` of the intervals that hold it."""
        for stage in reversed(self._stages):
            values = _apply(stage.transpose, values)
        return values

    def log_sum(self, logs: Array) -> Array:
        """Return the log of the sum of ``exp(logs)`` in each interval."""
        top = logs.max(axis=-1, keepdims=True)
        sums = self.sum(np.exp(logs - top))
        if (sums > _SMALLEST_SUM).all():
            return np.log(sums) + top
        for stage in self._stages:
            logs = stage.log_sum(logs)[0]
        return logs

    def log_sum_gradient(self, logs: Array, weights: Array) -> Array:
        """Return the gradient of ``log_sum(logs) @ weights``."""
        values = np.exp(logs - logs.max(axis=-1, keepdims=True), dtype=float)
        sums = self.sum(values)
        if (sums > _SMALLEST_SUM).all():
            return values * self.spread(weights / sums)
        logs, shares = logs.astype(float), []
        for stage in self._stages:
            logs, share = stage.log_sum(logs)
            shares.append(share)
        for stage in reversed(self._stages):
            weights = _apply(stage.collect, weights[..., stage.rows] * shares.pop())
        return weights


class _Stage:
    """The sums over the rows of a matrix of zeros and ones, none of them empty."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.transpose = matrix, matrix.T.tocsr()
        self.rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        entries = matrix.indices, np.arange(matrix.nnz)
        self.collect = sparse.csr_array((matrix.data, entries), (matrix.shape[1], matrix.nnz))

    def log_sum(self, logs: Array) -> tuple[Array, Array]:
        """Return each row's log sum, scaled by its own largest entry, and the entries' shares."""
        entries, starts = logs[..., self.matrix.indices], self.matrix.indptr[:-1]
        top = np.maximum.reduceat(entries, starts, axis=-1)
        scaled = np.exp(entries - top[..., self.rows])
        sums = np.add.reduceat(scaled, starts, axis=-1)
        return np.log(sums) + top, scaled / sums[..., self.rows]


def _apply(matrix: Matrix, values: Array) -> Array:
    product = matrix @ values.reshape(-1, values.shape[-1]).T
    return product.T.reshape(*values.shape[:-1], matrix.shape[0])


def _membership(ends: Array, order: Array) -> Matrix:
    lengths = ends[:, 1] - ends[:, 0]
    pointers = np.append(0, np.cumsum(lengths))
    positions = np.arange(pointers[-1]) + np.repeat(ends[:, 0] - pointers[:-1], lengths)
    entries = np.ones(len(positions)), order[positions], pointers
    return sparse.csr_array(entries, (len(ends), len(order)))


def _aligned_blocks(ends: Array, size: int) -> tuple[Array, Matrix]:
    """Tile each interval with at most two blocks of each length: return them, and the tiling."""
    start, stop = ends.T.copy()
    tiles = []
    for length in 1 << np.arange(size.bit_length()):
        left = np.flatnonzero((start < stop) & (start & length > 0))
        tiles.append(np.stack([left, start[left], start[left] + length]))
        start[left] += length
        right = np.flatnonzero((start < stop) & (stop & length > 0))
        tiles.append(np.stack([right, stop[right] - length, stop[right]]))
        stop[right] -= length
    rows, first, last = np.hstack(tiles)
    keys, columns = np.unique(first * (size + 1) + last, return_inverse=True)
    cover = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    return np.stack(np.divmod(keys, size + 1), axis=1), cover
