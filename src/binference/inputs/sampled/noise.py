"""The Monte Carlo noise of rows that are sums over samples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.bins import Basis
from binference.rows.build import CHUNK_ENTRIES


def relative_variance(effective: Array, drawn: Array) -> Array:
    """Return the relative variance of a mean of `drawn` independent terms y.

    With ``effective = (sum y)^2 / sum y^2`` it is ``(drawn / effective - 1) / (drawn - 1)``. This
    is at most one, the value that a single sample gets.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        relative = np.where(drawn > 1, (drawn / effective - 1) / (drawn - 1), 1.0)
    return np.where(effective > 0, relative.clip(0), 0.0)


class Overlaps(NamedTuple):
    """For the pairs of columns that one sample can reach, ``sum y_a y_b / (sum y_a sum y_b)``.

    These `ratios` do not depend on the scale of any row or column. For a flat cell, the ratio is
    one over its effective number of samples. Each object has `drawn` samples in all.
    """

    ratios: Matrix
    left: Array
    right: Array
    drawn: Array


@dataclass(frozen=True)
class CellCounts:
    """The effective number of samples m of each object in each cell, in single precision.

    A sample lies in one cell, so a sum with the shares r in the cells has ``1 / sum(r^2 / m)``
    effective terms. The `blocks` of consecutive objects stay apart, as joining them takes a copy.
    """

    blocks: list[Matrix]
    drawn: Array
    index: Array

    def subset(self, index: Array) -> CellCounts:
        """Return the counts of the objects at `index`, sharing the blocks."""
        return replace(self, index=self.index[index])

    def overlaps(self, basis: Basis) -> Overlaps:
        """Return the overlaps of the cells of an order-0 `basis`."""
        ratios, cells = self._joined()[self.index].astype(float), np.arange(basis.n_pieces)
        np.reciprocal(ratios.data, out=ratios.data, where=ratios.data > 0)
        return Overlaps(ratios, cells, cells, self.drawn[self.index])

    def _joined(self) -> Matrix:
        return sparse.vstack([sparse.csr_array(block) for block in self.blocks], format="csr")

    def variance(self, values: Matrix, basis: Basis, rates: Array) -> Array:
        """Return the relative variance of ``values @ rates``, for rates flat within each cell."""
        entries = (rates / (rates.max() or 1.0), (np.arange(basis.n_pieces), basis.piece_cell))
        by_cell = sparse.csr_array(entries, shape=(values.shape[1], basis.cells.K))
        counts = self._joined()
        effective, step = np.zeros(len(self.index)), CHUNK_ENTRIES // basis.n_pieces + 1
        for start in range(0, len(effective), step):
            rows = slice(start, start + step)
            m = counts[self.index[rows]].toarray()
            sums = (sparse.csr_array(values[rows]) @ by_cell).toarray() * (m > 0)
            squares = (sums**2 / np.where(m > 0, m, 1)).sum(axis=1)
            effective[rows] = sums.sum(axis=1) ** 2 / np.where(squares > 0, squares, 1.0)
        return relative_variance(effective, self.drawn[self.index])
