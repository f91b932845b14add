"""The rank-based transforms of Vehtari et al. (2021), all from one sort of the draws."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from binference._checks import frozen
from binference._types import Array
from binference.convergence.layout import split

TAIL_PROBABILITIES = (0.05, 0.95)


class RankedDraws:
    """The split chains of a block, sorted once for each variable."""

    def __init__(self, block: Array) -> None:
        self.block = block
        self.halves = split(block)
        self.size = self.halves[0].size
        self.row_starts = np.arange(0, self.halves.size, self.size)[:, None]
        self.order = self.halves.reshape(-1, self.size).argsort() + self.row_starts
        self.sorted = self.halves.take(self.order)

    def bulk(self) -> Array:
        """Return the normal scores of the draws."""
        return self._scores(self.sorted, self.order)

    def folded(self) -> Array:
        """Return the normal scores of the draws' distances from their median."""
        half = self.size // 2
        median = (self.sorted[:, half - 1 : half] + self.sorted[:, half : half + 1]) / 2
        # Read outwards from the median, the distances are two ascending runs, which a stable
        # sort merges in linear time.
        values, order = (
            np.hstack([array[:, half - 1 :: -1], array[:, half:]])
            for array in (self.sorted, self.order)
        )
        distance = np.fmax(np.abs(values - median), 0.0)  # fmax reads inf - inf as zero
        merged = distance.argsort(kind="stable") + self.row_starts
        return self._scores(distance.take(merged), order.take(merged))

    def tails(self) -> list[Array]:
        """Return the indicators of the draws up to the 5% and up to the 95% quantile."""
        odd = self.block.shape[1] % 2  # the quantiles count the middle draws too
        ordered = np.sort(self.block.reshape(len(self.block), -1)) if odd else self.sorted
        positions = (int(p * (ordered.shape[1] - 1)) for p in TAIL_PROBABILITIES)
        return [(self.halves <= ordered[:, i, None, None]).astype(float) for i in positions]

    def _scores(self, ordered: Array, order: Array) -> Array:
        """Score sorted draws, with ties at their mean rank, and put them back in their chains."""
        is_first = np.ones(ordered.shape, dtype=bool)
        np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_first[:, 1:])
        first = np.flatnonzero(is_first)
        length = np.diff(first, append=ordered.size)
        # NumPy divides integers several times faster than it takes their remainder.
        twice_rank = 2 * (first - first // self.size * self.size) + length - 1
        scores = np.empty(ordered.size)
        scores[order.ravel()] = _score_table(self.size).take(twice_rank).repeat(length)
        return scores.reshape(self.halves.shape)


@lru_cache(maxsize=1)
def _score_table(size: int) -> Array:
    """Return Blom's normal scores of the ranks 1, 1.5, 2, ..., `size`."""
    ranks = np.arange(2, 2 * size + 1) / 2
    return frozen(ndtri((ranks - 3 / 8) / (size + 1 / 4)))
