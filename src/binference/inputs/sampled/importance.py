"""Likelihood rows as importance sums over each object's posterior samples.

With sample weights v and the interim prior pi, the row on a piece g_p of the basis is

    L_ip = sum_s v_s g_p(z_s) T'(z_s) / pi(z_s) / sum_s v_s,

where the last sum includes the samples outside the bins. For a flat piece g_p = 1 / du.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import refuse
from binference._types import Array, Matrix
from binference.bins import Basis, Bins, Density
from binference.bins.density import Histogram
from binference.bins.quadrature import evaluate, piece_shapes
from binference.inputs.continuous.outside import NINES
from binference.inputs.interim import coverage, unconstrained_pieces
from binference.inputs.sampled.noise import CellCounts, Overlaps, relative_variance
from binference.inputs.sampled.ragged import Ragged, reduce_rows
from binference.inputs.source import Converted, Weight
from binference.rows.build import CHUNK_ENTRIES, assemble

SPARSE_BELOW = 0.1
# Rounded samples may well be 9.99 or 99.9, so only whole numbers are taken for placeholders.
SENTINELS = np.outer([-1, 1], NINES[NINES % 1 == 0])
FAULTS = {
    "samples has NaN on only some axes": (
        "Remove those samples or, if the axis was not measured, fill it with draws from the "
        "interim prior."
    ),
    "sample_weights is negative, infinite or missing": "Pass the weights, not their logs.",
    "interim is zero, negative or missing at a sample": (
        "It cannot be divided out. Pass the prior that the samples were drawn under, not its log."
    ),
}
PARTIAL, BAD_WEIGHT, BAD_PRIOR = range(3)


@dataclass(frozen=True)
class SampleSource:
    """Samples with their weights and interim prior.

    `categories` is set if the columns are not regions of the sampled quantity. Each then has a
    density among `components`, or else the samples are the categories' positions. Unless the
    source is `kept`, its rows come with their `CellCounts`.
    """

    samples: Ragged
    ndim: int
    interim: Density | Ragged
    weights: Ragged | None
    floor: float
    kept: bool
    categories: Bins | None = None
    components: tuple[Density, ...] = ()

    def subset(self, index: Array) -> SampleSource:
        """Return the source of the objects at `index`, sharing the samples."""
        return replace(
            self,
            samples=self.samples.subset(index),
            interim=self.interim.subset(index),
            weights=None if self.weights is None else self.weights.subset(index),
        )

    def every_other(self, first: int) -> SampleSource:
        """Return the source with half of each object's samples: see `Ragged.every_other`."""
        parts = {name: part for name, part in vars(self).items() if isinstance(part, Ragged)}
        halves: dict[str, Any] = {name: part.every_other(first) for name, part in parts.items()}
        return replace(self, **halves)

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Sum the samples into rows, with ``weight(z)`` in each term if given."""
        sums, n, width = SampleSums(self, basis, weight), len(self.samples), basis.n_pieces
        # A spread of objects predicts the storage, so that sparse rows are never all held dense.
        pilot = np.linspace(0, n - 1, min(n, sums.step)).astype(int)
        thin = n > 0 and _is_thin(sums.rows(pilot)[0])
        counted = n > 0 and not (self.kept or self.components)
        sums.cell_counts, sums.thin = ([] if counted else None), thin
        values, log_scale = assemble(n, width, sums.rows, sparse=thin, row_size=sums.row_size)
        # Without a real sample an object is missing, and not outside: no background explains it.
        log_scale[(sums.drawn == 0) | ((sums.sentinel != 0) & (log_scale == -np.inf))] = np.nan
        for bad, (problem, way_out) in zip(sums.faults, FAULTS.items(), strict=True):
            refuse(bad, None, f"{problem}, counting by object,", way_out)
        if n and _is_thin(values) != thin:
            values = values.toarray() if thin else sparse.csr_array(values)
        prior, counts = sums.prior, sums.cell_counts
        if prior is not None and self.categories is not None:
            prior = Histogram(prior.masses(sums.cells), self.categories)
        return Converted(
            values,
            log_scale,
            None if prior is None else unconstrained_pieces(prior, values, log_scale, basis),
            cell_counts=None if counts is None else CellCounts(counts, sums.drawn, np.arange(n)),
            per_object={
                "outside_fraction": sums.outside_fraction,
                "n_eff": sums.n_eff,
                "sentinel": sums.sentinel,
            },
            meta={
                "constructor": "from_samples",
                "interim": self.interim if isinstance(self.interim, Density) else "one per sample",
            },
            empty_hint="They have no samples, or none inside the bins: widen the bins if so.",
        )

    def sample_variance(self, basis: Basis, piece_values: Array, weight: Weight = None) -> Array:
        """Return the relative Monte Carlo variance of each ``L_i . piece_values``."""
        sums, n = SampleSums(self, basis, weight), len(self.samples)
        factors, variance = piece_values * sums.column_factor, np.empty(n)
        factors = factors / (factors.max() or 1.0)
        for start in range(0, n, sums.step):
            rows = slice(start, start + sums.step)
            counts, columns, terms, _ = sums.terms(rows)
            y = factors[columns] if terms is None else factors[columns] * terms
            variance[rows] = relative_variance(
                _effective_count(_total(y), counts), sums.drawn[rows]
            )
        return variance

    def overlaps(self, basis: Basis, weight: Weight = None) -> Overlaps:
        """Return the second moments of the terms of each row, relative to the row."""
        sums, n, width = SampleSums(self, basis, weight), len(self.samples), basis.n_pieces
        group = width if self.components else basis.pieces_per_cell
        first, second = np.triu_indices(group)
        left, right = ((np.arange(0, width, group)[:, None] + c).ravel() for c in (first, second))
        step, blocks = max(1, sums.step // group), []
        for start in range(0, n, step):
            counts, columns, terms, _ = sums.terms(slice(start, start + step))
            cells = (np.arange(len(counts)) * width).repeat(counts) + columns[:, 0]
            if sums.scattered:
                filled, keys = np.unique(cells // group, return_inverse=True)
            else:
                filled, keys = np.arange(len(counts) * width // group), cells // group
            y = np.ones((1, len(keys))) if terms is None else terms.T
            totals = [np.maximum(np.bincount(keys, part, len(filled)), 1e-150) for part in y]
            ratios = [
                np.bincount(keys, y[a] * y[b], len(filled)) / (totals[a] * totals[b])
                for a, b in zip(first, second, strict=True)
            ]
            place = (filled[:, None] * len(first) + np.arange(len(first))).ravel()
            entries = (np.transpose(ratios).ravel(), np.divmod(place, len(left)))
            blocks.append(sparse.csr_array(entries, (len(counts), len(left))))
            blocks[-1].eliminate_zeros()
        return Overlaps(sparse.vstack(blocks, format="csr"), left, right, sums.drawn)


class SampleSums:
    """One pass over the samples on one basis, which records what it finds about each object."""

    def __init__(self, source: SampleSource, basis: Basis, weight: Weight) -> None:
        self.source, self.order, self.cells, self.weight = source, basis.order, basis.cells, weight
        self.column_factor = 1 / basis.cells.widths[basis.piece_cell]
        fits = basis.bins == source.categories or (
            source.categories is None and len(basis.bins.edges) == source.ndim
        )
        if not fits:
            raise ValueError(f"These samples cannot be converted to {basis.bins}.")
        if source.categories is not None:
            self.cells, self.weight = position_bins(basis.bins), None
            self.column_factor *= 1.0 if weight is None else basis.average(weight)
        # Only a prior over the cells can tell which of them it hides.
        interim, self.piece_cell = source.interim, basis.piece_cell
        self.prior = None if isinstance(interim, Ragged) or source.components else interim
        if self.prior is not None:
            self.column_factor /= coverage(self.prior, basis)
        self.cell_counts: list[Matrix] | None = None
        self.thin = False

        n, self.width = len(source.samples), basis.n_pieces
        terms = source.samples.counts.sum() // max(1, n) + 1
        terms *= len(source.components) or basis.pieces_per_cell
        self.scattered = terms < SPARSE_BELOW * self.width and not source.floor
        self.row_size = int(terms if self.scattered else max(terms, self.width))
        self.step = max(1, CHUNK_ENTRIES // self.row_size)
        self.outside_fraction, self.n_eff, self.drawn, self.sentinel = np.zeros((4, n))
        self.faults = np.zeros((len(FAULTS), n), bool)

    def rows(self, rows: Any) -> tuple[Matrix, Array]:
        """Return a block of rows and their log scale."""
        counts, columns, terms, log_scale = self.terms(rows)
        self.n_eff[rows] = counts if terms is None else _effective_count(_total(terms), counts)
        if self.cell_counts is not None:
            self.cell_counts.append(self._count_in_cells(counts, columns, terms))
        shape = (len(counts), self.width)
        if self.scattered:
            data = self.column_factor[columns] * (1.0 if terms is None else terms)
            starts = np.r_[0, np.cumsum(counts)] * columns.shape[1]
            return sparse.csr_array((data.ravel(), columns.flatten(), starts), shape), log_scale
        keys = (np.arange(shape[0]) * self.width).repeat(counts)[:, None] + columns
        sums = np.bincount(keys.ravel(), None if terms is None else terms.ravel(), np.prod(shape))
        block = sums.reshape(shape) * self.column_factor
        if self.source.floor:
            least = self.source.floor * block.max(axis=1, keepdims=True)
            if self.prior is not None:
                allowed = self.prior.subset(rows).log_masses(self.cells) > -np.inf
                least = least * allowed[..., self.piece_cell]
            np.maximum(block, least, out=block)
        return block, log_scale

    def _count_in_cells(self, counts: Array, columns: Array, terms: Array | None) -> Matrix:
        """Return the effective number of samples of some objects in each cell."""
        shape = (len(counts), self.cells.K)
        keys = (np.arange(shape[0]) * shape[1]).repeat(counts) + self.piece_cell[columns[:, 0]]
        filled, keys = np.unique(keys, return_inverse=True) if self.scattered else (None, keys)
        size = np.prod(shape) if filled is None else len(filled)
        y = None if terms is None else _total(terms)
        m: Array = np.bincount(keys, y, size)
        if y is not None:
            m = m**2 / np.maximum(np.bincount(keys, y * y, size), 1e-300)
        m = m.astype(np.float32)
        if filled is not None:
            return sparse.csr_array((m, np.array(np.divmod(filled, shape[1]), np.int32)), shape)
        return sparse.csr_array(m.reshape(shape)) if self.thin else m.reshape(shape)

    def terms(self, rows: Any) -> tuple[Array, Array, Array | None, Array]:
        """Return the terms of some objects' sums, apart from `column_factor`.

        Returns the number of samples that each object contributes; their columns and terms, of
        shape (samples, columns per sample), where None stands for ones; and each row's log scale.
        """
        source, objects = self.source, _positions(rows, len(self.drawn))
        z, counts = source.samples.block(rows, source.ndim), source.samples.counts[rows]
        v = None if source.weights is None else source.weights.block(rows)
        if source.components:
            cell = np.asarray(np.isfinite(z).reshape(len(z), source.ndim).all(axis=1)) - 1
        else:
            cell = self.cells.index(z)
        used, counts, total = self._screen(z, v, cell >= 0, counts, objects)
        z, cell = z[used], cell[used]

        y, peak = None if v is None else v[used], np.ones(len(counts))
        if isinstance(source.interim, Ragged):
            y = self._divide(y, source.interim.block(rows)[used], z, counts, objects)
        elif not source.interim.is_flat_on(self.cells):
            owners = None if source.interim.n_objects is None else objects.repeat(counts)
            y = self._divide(y, source.interim.pdf(z, owners), z, counts, objects)
        if self.weight is not None:
            y = evaluate(self.weight, z) * (1.0 if y is None else y)
        if y is not None:
            y, peak = _scaled(y, counts)
        log_scale = np.log(peak) - np.log(np.where(total > 0, total, 1.0))

        if source.components:
            shapes = np.column_stack([density.pdf(z) for density in source.components])
            columns = np.broadcast_to(np.arange(self.width), shapes.shape)
        elif self.order:
            shapes = piece_shapes(self.cells.local(cell, z), self.order)
            columns = cell[:, None] * shapes.shape[1] + np.arange(shapes.shape[1])
        else:
            return counts, cell[:, None], None if y is None else y[:, None], log_scale
        return counts, columns, shapes if y is None else shapes * y[:, None], log_scale

    def _screen(
        self, z: Array, v: Array | None, used: Array, counts: Array, objects: Array
    ) -> tuple[Any, Array, Array]:
        """Set aside samples that are missing, weightless or outside, and record the last.

        Returns an index of the rest, their number per object, and each object's total weight.
        """
        if v is not None:
            used &= (v > 0) & (v < np.inf)
        n, aside = len(counts), np.flatnonzero(~used)
        owner = np.searchsorted(np.cumsum(counts), aside, side="right")
        values = z[aside].reshape(len(aside), self.source.ndim)
        weight = np.ones(len(aside)) if v is None else v[aside]
        present, valid = ~np.isnan(values).all(axis=1), (weight >= 0) & (weight < np.inf)
        self.faults[PARTIAL, objects[owner[present & np.isnan(values).any(axis=1)]]] = True
        self.faults[BAD_WEIGHT, objects[owner[present & ~valid]]] = True
        sample, axis = np.nonzero(np.isin(values, SENTINELS) & (weight > 0)[:, None])
        self.sentinel[objects[owner[sample]]] = values[sample, axis]

        weight = np.where(present & valid, weight, 0.0)
        counts, index = (
            counts - np.bincount(owner, minlength=n),
            used if aside.size else slice(None),
        )
        outside = np.bincount(owner, weight, n)
        total = outside + (counts if v is None else reduce_rows(np.add, v[index], counts))
        self.outside_fraction[objects] = outside / np.where(total > 0, total, 1.0)
        self.drawn[objects] = counts + np.bincount(owner, weight > 0, n)
        return index, counts, total

    def _divide(
        self, v: Array | None, prior: Array, z: Array, counts: Array, objects: Array
    ) -> Array:
        """Return ``v T'(z) / prior``, and record where that is impossible."""
        with np.errstate(all="ignore"):
            y = (1.0 if v is None else v) / prior
            if not self.cells.is_linear:
                y *= self.cells.jacobian(z)
        if y.size and not (y.min() >= 0 and y.max() < np.inf):
            bad = ~((y >= 0) & (y < np.inf))
            self.faults[BAD_PRIOR, objects.repeat(counts)[bad]] = True
            y[bad] = 0.0
        return y


def position_bins(categories: Bins) -> Bins:
    """Return unit bins around the positions of `categories`."""
    return Bins(np.arange(categories.K + 1) - 0.5)


def _positions(rows: Any, n: int) -> Array:
    return np.arange(*rows.indices(n)) if isinstance(rows, slice) else rows


def _total(terms: Array) -> Array:
    return terms[:, 0] if terms.shape[1] == 1 else terms @ np.ones(terms.shape[1])


def _scaled(y: Array, counts: Array) -> tuple[Array, Array]:
    """Return `y` at a size that can be squared and summed, and each object's divisor."""
    peak = reduce_rows(np.maximum, y, counts)
    peak[(peak == 0) | ((peak > 1e-50) & (peak < 1e50))] = 1.0
    return (y if np.all(peak == 1) else y / peak.repeat(counts)), peak


def _effective_count(y: Array, counts: Array) -> Array:
    """Return Kish's ``(sum y)^2 / sum y^2`` for each object."""
    y, _ = _scaled(y, counts)
    squares = reduce_rows(np.add, y * y, counts)
    return reduce_rows(np.add, y, counts) ** 2 / np.where(squares > 0, squares, 1.0)


def _is_thin(values: Matrix) -> bool:
    stored = values.count_nonzero() if sparse.issparse(values) else np.count_nonzero(values)
    return bool(stored < SPARSE_BELOW * np.prod(values.shape))
