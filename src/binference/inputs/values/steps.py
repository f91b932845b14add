"""Each object's posterior within the pieces, on steps much finer than the cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from binference._types import Array
from binference.bins import Basis
from binference.bins.quadrature import INSET, piece_shapes
from binference.inputs.source import Source, Weight
from binference.rows.passes import dense
from binference.rows.thinning import search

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
        """Yield the positions of `n` objects, so many at a time that their steps stay few."""
        step = max(1, _ENTRIES // (self.bins.K * self._basis.pieces_per_cell))
        return (np.arange(start, min(start + step, n)) for start in range(0, n, step))

    def draw(
        self, source: Source | None, weight: Weight, pieces: Array, rng: np.random.Generator
    ) -> Array:
        """Draw a value in each of `pieces` (draws, objects), with a last axis for the axes."""
        basis, found = self._basis, np.empty(pieces.shape, np.intp)
        for part in self.parts(pieces.shape[1]):
            by_cell, own = self._by_cell(source, weight, part), pieces[:, part]
            chances = by_cell.transpose(2, 0, 1)[:, :, None] * self._shapes
            table = chances.reshape(-1, chances.shape[-1])
            rows = (own + np.arange(len(part)) * basis.n_pieces).ravel()
            batches = np.array_split(rows, 1 + len(rows) * table.shape[1] // _ENTRIES)
            within = np.concatenate([search(table[batch], rng) for batch in batches])
            found[:, part] = self.of_cell[basis.piece_cell[own], within.reshape(own.shape)]
        shape = (*pieces.shape, self.bins.ndim)
        drawn = self.bins.points(found, rng.random(shape)).reshape(shape)
        exact = getattr(source, "exact", None)
        return drawn if exact is None else np.where(np.isnan(exact), drawn, exact)

    def posterior(
        self, source: Source | None, weight: Weight, index: Array, pieces: Array
    ) -> Array:
        """Spread the probabilities of the `pieces` over (cells, steps per cell, objects)."""
        by_cell = self._by_cell(source, weight, index)
        totals = self._shapes @ by_cell
        by_cell *= self._shapes.T @ (pieces.T.reshape(totals.shape) / totals)
        return by_cell

    def extremes(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Return a function's least and greatest value in each piece, at the corners of steps."""
        corners = product([INSET, 1 - INSET], repeat=self.bins.ndim)
        values = [function(self.bins.points(self.of_cell.ravel(), np.array(t))) for t in corners]
        by_cell, cell = np.reshape(values, (-1, *self.of_cell.shape)), self._basis.piece_cell
        return by_cell.min(axis=(0, 2))[cell], by_cell.max(axis=(0, 2))[cell]

    def _by_cell(self, source: Source | None, weight: Weight, index: Array) -> Array:
        """Return the likelihoods, of shape (cells, steps per cell, objects).

        Without a source, or where its likelihood is zero throughout, a cell is flat.
        """
        if source is None:
            return np.ones((*self.of_cell.shape, len(index)))
        by_cell = dense(source.subset(index).convert(self._fine, weight).values).T[self.of_cell]
        by_cell += by_cell.max(axis=1, keepdims=True) < 1e-300
        return by_cell
