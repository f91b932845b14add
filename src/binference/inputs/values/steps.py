"""Each object's posterior within the pieces, on steps much finer than the cells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from binference._types import Array
from binference.bins import Basis
from binference.bins.quadrature import piece_shapes
from binference.inputs.source import Source, Weight
from binference.rows.passes import dense

_STEPS, _STEPS_PER_CELL = 1024, 16  # at least so many in all, and in each cell
_ENTRIES = 1 << 18


class Steps:
    """A refinement of the cells of a basis, equal in ``u``.

    Attributes
    ----------
    bins : Bins
        The steps.
    of_cell : ndarray of int of shape (cells, steps per cell)
    """

    def __init__(self, basis: Basis) -> None:
        cells = basis.cells
        resolution = np.ceil(max(_STEPS / cells.K, _STEPS_PER_CELL) ** (1 / cells.ndim))
        self._fine, self._basis = Basis(cells, resolution=int(resolution)), basis
        self.bins = self._fine.cells
        self.of_cell = np.argsort(self._fine.piece_bin, kind="stable").reshape(cells.K, -1)
        middles = cells.local(np.zeros_like(self.of_cell[0]), self.bins.centers[self.of_cell[0]])
        self._shapes = piece_shapes(middles, basis.order).T

    def parts(self, n: int) -> Iterator[Array]:
        """Yield the positions of `n` objects, so many at a time that `chances` stays small."""
        step = max(1, _ENTRIES // (self.bins.K * self._basis.pieces_per_cell))
        return (np.arange(start, min(start + step, n)) for start in range(0, n, step))

    def chances(self, source: Source | None, weight: Weight, index: Array) -> Array:
        """Return the probability of each step, given the piece: (objects, pieces, steps per cell).

        Without a source, or where its likelihood is zero throughout, a piece keeps its own shape.
        """
        rows = np.ones((len(index), self.bins.K))
        if source is not None:
            rows = dense(source.subset(index).convert(self._fine, weight).values)
        by_cell = rows[:, self.of_cell]
        by_cell[by_cell.max(axis=-1) < 1e-300] = 1.0
        chances = by_cell[:, :, None] * self._shapes
        chances /= chances.sum(axis=-1, keepdims=True)
        return chances.reshape(len(index), self._basis.n_pieces, -1)


def exact_values(source: Any, ndim: int) -> Array | None:
    """Return the values, (objects, ndim), that are measured without error; NaN for the others."""
    if hasattr(source, "sigma"):
        return np.where(source.sigma == 0, source.mean, np.nan)
    if hasattr(source, "_exact"):
        return source._exact().reshape(-1, ndim)
    return getattr(getattr(source, "integrand", None), "exact", None)
