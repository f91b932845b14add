"""Gaussian measurements as a source of rows: in closed form where possible, else by cubature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.special import ndtr

from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.inputs.continuous.bivariate import MIN_PEAK, bivariate_masses
from binference.inputs.continuous.comb import Comb
from binference.inputs.continuous.cubature import Accuracy, Integrand, integrate
from binference.inputs.continuous.normal import REACH, NormalRows
from binference.inputs.continuous.outside import OUTSIDE_HINT, loss
from binference.inputs.source import Converted, Weight
from binference.rows.build import CHUNK_ENTRIES, NEGLIGIBLE, Chunk, assemble, row_max

SPARSE_SHARE = 0.15
# Cubature looks within WINDOW sigma. If the mask, the range or a weight leaves less than
# exp(-DEFICIT) of the peak there, what lies beyond may matter, and it looks everywhere.
WINDOW, DEFICIT = 10.0, 12.0
# Quadrature nodes cannot resolve a peak that is narrower, relative to its position or its bin.
RESOLUTION = 1e-11
HINT = OUTSIDE_HINT + ' To use the other axes of a partly NaN object, pass missing="unmeasured".'


@dataclass(frozen=True)
class GaussianSource:
    """Normal likelihoods.

    Attributes
    ----------
    mean, sigma : ndarray of shape (N, ndim)
        An axis is exact where sigma is 0 and unmeasured where it is inf. A NaN mean is no object.
    correlation : ndarray of shape (N, ndim, ndim), optional
        Zero between an exact or unmeasured axis and any other.
    accuracy : Accuracy
    """

    mean: Array
    sigma: Array
    correlation: Array | None
    accuracy: Accuracy
    constructor = "from_gaussian"

    def __len__(self) -> int:
        return len(self.mean)

    def subset(self, index: Any) -> GaussianSource:
        """Return the source of the objects at `index`."""
        correlation = None if self.correlation is None else self.correlation[index]
        return GaussianSource(self.mean[index], self.sigma[index], correlation, self.accuracy)

    @property
    def exact(self) -> Array:
        """The values that are measured without error, and NaN for the others."""
        return np.where(self.sigma == 0, self.mean, np.nan)

    def distance(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return how many sigma each object is outside a range, and its `loss`."""
        gap = np.abs(self.mean - np.clip(self.mean, low, high))
        with np.errstate(all="ignore"):
            sigmas = np.divide(gap, self.sigma, out=gap, where=gap != 0)
        return sigmas.max(axis=1), loss(sigmas, self.mean).sum(axis=1)

    def log_at(self, points: Array) -> Array:
        """Return (N, points) log-likelihoods in 1-D, with ``+inf`` where an exact value is met."""
        with np.errstate(over="ignore"):
            logs = self._integrand()[0].log_f(points[:, None], np.arange(len(self))).T
        return np.where(self.sigma == 0, np.where(self.mean == points, np.inf, -np.inf), logs)

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""
        lost = self.distance(*basis.bins.extent)[1]
        kept = self
        if lost.any():
            kept = replace(self, mean=np.where(lost[:, None] == 0, self.mean, np.nan))
        if self.correlation is None and basis.bins.mask is None:
            inside, rows = kept._mass_in_range(basis.bins), kept._rows(basis, weight)
        else:
            rows = kept._rows(basis, weight)
            inside = kept._mass_in_bins(basis, rows if weight is None else None)
        np.add(rows[1], lost, out=rows[1])
        return Converted(
            *rows,
            per_object={"outside_fraction": 1 - np.clip(inside, 0.0, 1.0, out=inside)},
            meta={"constructor": self.constructor},
            empty_hint=HINT,
        )

    def _rows(self, basis: Basis, weight: Weight) -> tuple[Matrix, Array]:
        width = basis.n_pieces
        share = self._share_within_reach(basis.cells) if len(self) * width > CHUNK_ENTRIES else 1.0
        sparse = share < SPARSE_SHARE
        # Slices are longer for sparse rows, but cubature still makes dense blocks of them.
        row_size = int(max(share, 1 / 16) * width) if sparse else width
        chunk = self._chunks(basis, weight, sparse)
        return assemble(len(self), width, chunk, sparse=sparse, row_size=row_size)

    def _share_within_reach(self, cells: Bins) -> float:
        """Estimate the share of the matrix that is not negligible, from some of the objects."""
        some = self.subset(slice(None, None, 1 + len(self) // 4096))
        share = np.ones(len(some))
        for mean, sigma, edges in zip(some.mean.T, some.sigma.T, cells.edges, strict=True):
            ends = np.searchsorted(np.sort(edges)[1:-1], mean + np.outer([-REACH, REACH], sigma))
            share *= (ends[1] - ends[0] + 1) / (len(edges) - 1)
        return float(share.mean())

    def _chunks(self, basis: Basis, weight: Weight, sparse: bool) -> Chunk:
        """Choose the fastest way to the rows."""
        cells = basis.cells
        if weight is None and self.correlation is None:
            if cells.ndim > 1 or cells.mask is not None:
                return self._product_chunks(basis, sparse)
            if cells.is_linear:
                return self._closed_form_chunks(basis, sparse)
            # Behind a step in a weight, a comb would make a row depend visibly on the others.
            if comb := Comb.cheapest(self.sigma, basis, self.accuracy.tol):
                return self._comb_chunks(comb, basis)
        elif weight is None and cells.is_linear and (cells.ndim, basis.order) == (2, 0):
            return self._bivariate_chunks(basis)
        return lambda rows: self.subset(rows)._cubature(basis, weight)

    def _closed_form_chunks(self, basis: Basis, sparse: bool) -> Chunk:
        normal = NormalRows(basis.cells.edges[0], basis.order)

        def chunk(rows: slice) -> tuple[Matrix, Any]:
            block, wrong = normal.block(self.mean[rows, 0], self.sigma[rows, 0], sparse)
            return self._repair(block, 0.0, rows, wrong, basis)

        return chunk

    def _comb_chunks(self, comb: Comb, basis: Basis) -> Chunk:
        centers = comb.centers[:, None]
        teeth = replace(self, mean=centers, sigma=np.full_like(centers, comb.width))
        table, logs, _ = integrate(teeth._integrand(WINDOW)[0], basis, None, self.accuracy)
        table *= np.exp(logs + np.log(comb.spacing))[:, None]

        def chunk(rows: slice) -> tuple[Matrix, Any]:
            block, log_scale, wrong = comb.rows(table, self.mean[rows, 0], self.sigma[rows, 0])
            return self._repair(block, log_scale, rows, wrong, basis)

        return chunk

    def _bivariate_chunks(self, basis: Basis) -> Chunk:
        assert self.correlation is not None
        rho = self.correlation[:, 0, 1]

        def chunk(rows: slice) -> tuple[Matrix, Any]:
            block = bivariate_masses(self.mean[rows], self.sigma[rows], rho[rows], basis.cells)
            inaccurate = row_max(block) < MIN_PEAK
            block.data /= basis.cells.volumes[block.indices]
            return self._repair(block, 0.0, rows, inaccurate, basis)

        return chunk

    def _product_chunks(self, basis: Basis, sparse: bool) -> Chunk:
        """Multiply the rows of independent axes, and pick out the active pieces."""
        cells, corners = basis.cells, basis.order + 1
        factors = []
        for axis, edges in enumerate(cells.edges):
            marginal = replace(self, mean=self.mean[:, [axis]], sigma=self.sigma[:, [axis]])
            line = Basis(Bins(edges, measure=cells.measures[axis]), order=basis.order)
            factors.append(marginal._chunks(line, None, sparse))
        corner = np.indices((corners,) * cells.ndim).reshape(cells.ndim, 1, -1)
        on_axes = (np.array(cells.axis_index)[:, :, None] * corners + corner).reshape(
            cells.ndim, -1
        )
        columns = np.ravel_multi_index(tuple(on_axes), np.multiply(cells.shape, corners))
        in_order = cells.mask is None and not basis.order

        def chunk(rows: slice) -> tuple[Matrix, Any]:
            blocks, log_scales = zip(*(factor(rows) for factor in factors), strict=True)
            blocks = tuple(map(csr_array, blocks)) if sparse else blocks
            tops = np.maximum([row_max(block) for block in blocks], 1e-300)
            block = reduce(_row_products, map(_divide_rows, blocks, tops))
            if not in_order:
                block = block[:, columns] if sparse else block.take(columns, axis=1)
            masked_out = (row_max(block) < 1e-4) & (tops.min(axis=0) > 1e-300)
            log_scale = sum(log_scales) + np.log(tops).sum(axis=0)
            return self._repair(block, log_scale, rows, masked_out, basis)

        return chunk

    def _repair(
        self, block: Matrix, log_scale: Any, rows: slice, wrong: Array, basis: Basis
    ) -> tuple[Matrix, Any]:
        """Replace the `wrong` ones of a slice of rows by cubature."""
        index = np.flatnonzero(wrong)
        if not index.size:
            return block, log_scale
        log_scale = np.full(len(wrong), log_scale)
        better, log_scale[index] = self.subset(rows.start + index)._cubature(basis, None)
        if not issparse(block):
            block[index] = better
            return block, log_scale
        block.data *= np.repeat(~wrong, np.diff(block.indptr))
        row, column = np.nonzero(better)
        repairs = csr_array((better[row, column], (index[row], column)), block.shape)
        return block + repairs, log_scale

    def _cubature(self, basis: Basis, weight: Weight) -> tuple[Array, Array]:
        sigma = self.sigma.copy()
        for axis, edges in enumerate(basis.cells.edges):
            edges, mean = np.sort(edges), self.mean[:, axis]
            width = np.diff(edges)[np.searchsorted(edges[1:-1], mean)]
            unresolved = sigma[:, axis] < RESOLUTION * np.maximum(np.abs(mean), width)
            sigma[unresolved & (mean >= edges[0]) & (mean <= edges[-1]), axis] = 0.0
        source = replace(self, sigma=sigma)
        integrand, log_peak = source._integrand(WINDOW)
        block, log_scale, log_seen = integrate(integrand, basis, weight, self.accuracy)
        again = np.flatnonzero((log_seen < log_peak - DEFICIT) & ~np.isnan(self.mean).any(axis=1))
        if again.size:
            integrand = source.subset(again)._integrand()[0]
            # On a line it is cheap to follow a steep row from far outside all the way down.
            steep = weight is None and basis.cells.ndim == 1
            accuracy = replace(self.accuracy, tail=NEGLIGIBLE) if steep else self.accuracy
            block[again], log_scale[again], _ = integrate(integrand, basis, weight, accuracy)
        return block, log_scale

    def _integrand(self, window: float | None = None) -> tuple[Integrand, Array]:
        """Return the densities, cut off at `window` sigma, and the logs of their peaks."""
        ndim = self.mean.shape[1]
        noisy = (self.sigma > 0) & (self.sigma < np.inf)
        sigma = np.where(noisy, self.sigma, 1.0)
        log_peak = -(np.log(sigma) + noisy * np.log(2 * np.pi) / 2).sum(axis=1)
        whiten: Array = (noisy / sigma)[:, None, :] * np.eye(ndim)
        if self.correlation is not None:
            factor = np.linalg.cholesky(self.correlation)
            log_peak -= np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
            whiten = np.linalg.solve(factor, whiten)

        def log_f(z: Array, objects: Array) -> Array:
            z = z[..., None] if ndim == 1 else z
            offsets = [z[..., a] - self.mean[objects, a] for a in range(ndim)]
            logs = log_peak[objects]
            for a in range(ndim):
                terms = (whiten[objects, a, b] * np.sqrt(0.5) * offsets[b] for b in range(a + 1))
                logs = logs - reduce(np.add, terms) ** 2
            return logs

        bounds = None
        if window is not None:
            reach = window * np.minimum(self.sigma, 1e300)
            bounds = (self.mean - reach, self.mean + reach)
        return Integrand(log_f, len(self), self.exact, bounds), log_peak

    def _mass_in_range(self, bins: Bins) -> Array:
        """Return the mass of independent axes between the outer edges; unmeasured ones count 1."""
        low, high = bins.extent
        with np.errstate(all="ignore"):
            mass = ndtr((high - self.mean) / self.sigma) - ndtr((low - self.mean) / self.sigma)
        mass[(self.sigma == np.inf) | (self.sigma == 0)] = 1.0
        return np.where(np.isnan(self.mean[:, 0]), 0.0, mass.prod(axis=1))

    def _mass_in_bins(self, basis: Basis, rows: tuple[Matrix, Array] | None) -> Array:
        """Return each Gaussian's mass in the bins, from its unweighted `rows` if they tell it."""
        cells = basis.cells
        low, high = cells.extent
        if rows is None or not cells.is_linear:
            basis = Basis.coerce(Bins.grid(*basis.bins.edges, mask=basis.bins.mask))
            rows = self._rows(basis, None)
        volumes = basis.cells.volumes[basis.piece_cell] * basis.cells.K / basis.n_pieces
        flat_length = np.where(self.sigma == np.inf, high - low, 1.0).prod(axis=1)
        return np.exp(rows[1]) * (rows[0] @ volumes) / flat_length


def _divide_rows(block: Matrix, divisors: Array) -> Matrix:
    if not issparse(block):
        return block / divisors[:, None]
    block.data /= np.repeat(divisors, np.diff(block.indptr))
    return block


def _row_products(left: Matrix, right: Matrix) -> Matrix:
    """Return the outer product of each pair of rows, flattened."""
    if not issparse(left):
        return np.einsum("na,nb->nab", left, right).reshape(len(left), -1)
    # One copy of the right row for each entry of the left row.
    copies = right[np.repeat(np.arange(left.shape[0]), np.diff(left.indptr))]
    lengths = np.diff(copies.indptr)
    data = copies.data * np.repeat(left.data, lengths)
    columns = copies.indices + np.repeat(left.indices * right.shape[1], lengths)
    shape = (left.shape[0], left.shape[1] * right.shape[1])
    return csr_array((data, columns, copies.indptr[left.indptr]), shape)
