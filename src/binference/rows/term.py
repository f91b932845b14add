"""The log-likelihood as samplers see it, and its form for fixed rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.rows import passes
from binference.rows.sampling import SAMPLE_ENTRIES, thin
from binference.rows.store import Rows

DENSE_LIMIT = 1200  # above this many rates, no square matrix is formed
SPARSE_PENALTY = 8  # the time for a CSR entry, in dense entries
WIDE = 128  # the columns from which sparse rows can outrun dense ones


class Expansion(NamedTuple):
    """Slope and curvature (minus the Hessian) of a term at `rates`.

    Above `DENSE_LIMIT` rates, `curvature` holds the diagonal alone.
    """

    rates: Array
    slope: Array
    curvature: Array


class Term(Protocol):
    """A log-likelihood of batches of non-negative rates, of shape (n, size)."""

    @property
    def cost(self) -> float:
        """The multiplications in one value, as of dense rows."""

    def value(self, rates: Array) -> Array:
        """Return the log-likelihood, up to a constant."""

    def gradient(self, rates: Array) -> Array:
        """Return its gradient, to the precision of `rates`."""

    def expand(self, rates: Array) -> Expansion:
        """Return the slope and curvature at one point."""


@dataclass(frozen=True)
class Design:
    """The vector that multiplies the rows, as ``rates[owner] * factor + offset``.

    Attributes
    ----------
    size : int
        The number of rates.
    owner, factor, offset : ndarray
        One entry for each column of the rows.
    """

    size: int
    owner: Array
    factor: Array
    offset: Array

    @classmethod
    def identity(cls, size: int) -> Design:
        """Return the design in which the columns are the rates."""
        return cls(size, np.arange(size), np.ones(size), np.zeros(size))

    @cached_property
    def is_identity(self) -> bool:
        """Whether the columns are the rates."""
        same = np.array_equal(self.owner, np.arange(self.size))
        return bool(same and (self.factor == 1).all() and not self.offset.any())

    @cached_property
    def matrix(self) -> Matrix:
        """The linear part, of shape (columns, size)."""
        width = len(self.owner)
        return sparse.csr_array((self.factor, (np.arange(width), self.owner)), (width, self.size))

    @cached_property
    def _transpose(self) -> Matrix:
        """Kept, because SciPy would build it anew for every ``dense @ matrix``."""
        return self.matrix.T

    def __call__(self, rates: Array) -> Array:
        """Return the vector over the columns."""
        return rates if self.is_identity else rates[..., self.owner] * self.factor + self.offset

    def collect(self, columns: Matrix) -> Matrix:
        """Apply the transpose to the last axis."""
        if self.is_identity:
            return columns
        if sparse.issparse(columns):
            return columns @ self.matrix
        if columns.ndim == 1:  # without SciPy's overhead
            return np.bincount(self.owner, columns * self.factor, self.size)
        return (self._transpose @ columns.T).T


class FixedRows:
    """The term ``sum_i w_i log(L_i . design(rates))``."""

    plain = True  # whether the rows alone define it
    found: Any = None  # the memo of `optimize.centre`

    def __init__(self, rows: Rows, design: Design) -> None:
        self.rows, self.design = rows, design
        self.size, self.total = design.size, rows.total
        self.cost = float(rows.entries * (SPARSE_PENALTY if rows.is_sparse else 1))

    def on(self, design: Design) -> FixedRows:
        """Return the same term under another design."""
        return FixedRows(self.rows, design)

    def value(self, rates: Array) -> Array:
        """Return the log-likelihood of each of a batch of rates."""
        columns = self.design(rates)
        scale = columns.sum(axis=-1)
        return self._log_likelihood(columns / scale[:, None]) + self.total * np.log(scale)

    def _log_likelihood(self, unit: Array) -> Array:
        return self.rows.sum(passes.log_likelihood, unit)

    def gradient(self, rates: Array) -> Array:
        """Return the gradient at one point or a batch."""
        return self.design.collect(self.rows.sum(passes.slope, self.design(rates)))

    def expand(self, rates: Array) -> Expansion:
        """Return the slope and curvature at one point."""
        design = self.design
        both = partial(self.rows.sum, passes.with_slope)
        if self.size > DENSE_LIMIT:
            matrix = None if design.is_identity else design.matrix
            slope, curvature = both(passes.curvature_diagonal, design(rates), matrix)
        elif self.rows.width > DENSE_LIMIT:
            slope, part = both(passes.curvature, design(rates), design.matrix)
            curvature = design.collect(part.T)
        else:
            slope, square = both(passes.curvature, design(rates))
            curvature = design.collect(design.collect(square).T)
        return Expansion(rates, design.collect(slope), curvature)

    def curvature_rows(self, rates: Array, which: slice) -> Array:
        """Return some rows of the curvature, without forming the others."""
        part = self.rows.sum(passes.curvature, self.design(rates), self.design.matrix[:, which])
        return self.design.collect(part.T)

    def thinned(self, n_rows: int) -> FixedRows:
        """Return a rough copy with about `n_rows` rows and the same total weight."""
        if self.rows.lazy:
            n_rows = min(n_rows, SAMPLE_ENTRIES * len(self.rows) // self.rows.entries)
        return FixedRows(thin(self.rows, n_rows), self.design)
