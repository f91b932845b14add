"""Rows of likelihoods on ordered bins, with any selection."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import log_softmax

from binference._arrays import draw_entropy
from binference._types import Array
from binference.inputs import Likelihoods
from binference.mixtures.domain import Domain
from binference.mixtures.family import Family, random_walk
from binference.mixtures.observations import Observations
from binference.mixtures.state import Clusters, Mixtures, Stack
from binference.model.layout import Layout
from binference.rows import labels, passes
from binference.rows.thinning import search

_FLOOR = 1e-290  # of a cell's mass, so that every row has somewhere to lie


class Binned(Observations):
    """Likelihoods, taken as constant within each cell.

    The rows only ever meet a chain's mass in each cell, so their cost does not grow with K.
    """

    def __init__(self, family: Family, likelihoods: Likelihoods) -> None:
        layout, basis = Layout(likelihoods), likelihoods.basis
        efficiency = np.bincount(basis.piece_cell, layout.piece_efficiency * layout.seen)
        self.domain = Domain(basis.cells, efficiency / basis.pieces_per_cell)
        self.likelihoods, self.rows = likelihoods, likelihoods.rows
        self.n_rows, self.n_objects = likelihoods.N, likelihoods.W
        self.work = self.n_rows + 10 * basis.cells.K * basis.cells.ndim
        seen = self.domain.seen
        self._efficiency = efficiency[seen] / efficiency.max()
        self._cell = np.maximum(np.cumsum(seen) - 1, 0)[basis.piece_cell]
        tilt = layout.piece_tilt * layout.seen
        self._tilt = tilt / (tilt.max() * basis.pieces_per_cell)
        self._counts = self._cell_counts(np.ones((1, seen.sum())), np.random.default_rng(0))[0]
        typical = self.positions(1000, np.random.default_rng(0))
        self.family = family.for_data(typical, self.domain.limits)

    def log_likelihood(self, mixtures: Mixtures) -> Array:
        """Return the log-likelihood of each chain, given how many objects were detected."""
        stack, total = Stack(mixtures), np.full(len(mixtures.hyper), np.nan)
        masses = np.exp(stack.log_sum(self.domain.log_shares(self.family, stack.parameters)))
        rows = self.rows.sum(passes.log_likelihood, self._on_pieces(masses))
        total[stack.chains] = rows - self.n_objects * np.log(masses @ self._efficiency)
        return total

    def refit(self, mixtures: Mixtures, rng: np.random.Generator) -> Clusters:
        """Count each component's detected and missed objects in each cell, and fit those."""
        live, (masses, shares) = mixtures.live, self._masses(mixtures)
        exposure = rng.standard_gamma(self.n_objects, len(live)) / (masses @ self._efficiency)
        expected = exposure[:, None] * masses * (1 - self._efficiency)
        if expected.max() > 1e17:
            raise ValueError(
                "selection is so small in some bins that they could hide any number of objects. "
                "Remove those bins with Bins(..., mask=...)."
            )
        in_cells = np.stack([self._cell_counts(masses, rng), rng.poisson(expected)])
        detected, missed = rng.multinomial(in_cells, shares).swapaxes(2, 3)[:, live]
        filled = (detected + missed).any(axis=1)
        chain, counts = np.nonzero(live)[0][filled], (detected + missed)[filled].astype(float)

        def log_likelihood(parameters: Array) -> Array:
            return np.einsum("tk,tk->t", counts, self.domain.log_shares(self.family, parameters))

        old, hyper, sizes = mixtures.parameters[live][filled], mixtures.hyper[chain], counts.sum(1)
        parameters = random_walk(self.family, old, hyper, log_likelihood, sizes, rng)
        return Clusters(chain, parameters, sizes, detected[filled].sum(axis=1))

    def labels(self, mixtures: Mixtures, rng: np.random.Generator) -> Array:
        """Draw the component of one copy of each row."""
        (masses, shares), live = self._masses(mixtures), mixtures.live
        pieces = self.rows.stack(labels.draw, self._on_pieces(masses), draw_entropy(rng))
        places = np.cumsum(live).reshape(live.shape) - 1
        chains = zip(places, shares, self._cell[pieces.T], strict=True)
        return np.array([place[search(share[cells], rng)] for place, share, cells in chains])

    def positions(self, n: int, rng: np.random.Generator) -> Array:
        """Return points from the stacked likelihoods."""
        cells, size = self.domain.cells, int(min(n, self.n_objects))
        where = rng.choice(np.flatnonzero(self.domain.seen), size, p=self._counts / self.n_objects)
        values = cells.points(where, rng.random((size, cells.ndim)))
        return self.domain.coordinates(values.reshape(size, -1))

    def identity(self) -> list[Any]:
        """Return the cells, the selection, and a draw from the rows."""
        domain = self.domain
        return [list(domain.cells.u_edges), domain.efficiency, self._tilt, self._counts]

    def _masses(self, mixtures: Mixtures) -> tuple[Array, Array]:
        """Return each chain's mass in each cell, and each column's share of it."""
        live = mixtures.live
        logs = np.zeros((*live.shape, len(self._efficiency)))
        logs[live] = self.domain.log_shares(self.family, mixtures.parameters[live])
        logs += mixtures.log_weights[..., None]
        return np.exp(logs).sum(axis=1), np.exp(log_softmax(logs.mT, axis=-1))

    def _on_pieces(self, masses: Array) -> Array:
        return np.maximum(masses, _FLOOR).take(self._cell, axis=1) * self._tilt

    def _cell_counts(self, masses: Array, rng: np.random.Generator) -> Array:
        counts = self.rows.sum(labels.label_counts, self._on_pieces(masses), draw_entropy(rng))
        cells = np.broadcast_to(self._cell, counts.shape)
        return labels.tally(cells, masses.shape[1], counts)
