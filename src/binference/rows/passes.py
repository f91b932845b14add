"""The passes over the rows, each a function of one block.

`rates` is any non-negative vector over the columns, or a batch of them with the columns last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.rows.store import Block

_FACTORS = 32
_SMALLEST_PRODUCT = 1e-300


def product(block: Block, columns: Array) -> Array:
    """Return each row's product with a vector, or with each column of a matrix."""
    return block.values @ columns


def log_likelihood(block: Block, rates: Array) -> Array:
    """Return ``sum_i w_i log(L_i . rates)`` for a batch of rates that each sum to at most one."""
    mixed = block.values @ rates.T
    if block.unweighted and len(mixed) >= 4 * _FACTORS:
        # One logarithm serves many rows. No factor exceeds one, so a product cannot overflow,
        # and one that ends in range was in range all the way.
        whole = len(mixed) - len(mixed) % _FACTORS
        products = mixed[:whole].reshape(_FACTORS, -1, len(rates)).prod(axis=0)
        if products.min() > _SMALLEST_PRODUCT:
            return np.log(products).sum(axis=0) + np.log(mixed[whole:]).sum(axis=0)
    return block.weights @ np.log(mixed, out=mixed)


def slope(block: Block, rates: Array) -> Array:
    """Return the gradient of the log-likelihood, ``sum_i w_i L_i / (L_i . rates)``."""
    if sparse.issparse(block.values):  # in this order SciPy builds one transpose, not three
        return (block.values.T @ (block.weights / (block.values @ rates.T).T).T).T
    mixed = rates @ block.values.T
    return np.divide(block.weights, mixed, out=mixed) @ block.values


def curvature(block: Block, rates: Array, part: Matrix | None = None) -> Array:
    """Return minus the Hessian at one point, or its product with the sparse matrix `part`."""
    own = scores(block, rates)
    other = own if part is None else own @ part
    if sparse.issparse(own) and own.nnz > 0.02 * np.prod(own.shape) and part is None:
        own = other = own.toarray()  # BLAS outruns a sparse product from here on
    return dense(own.T @ other)


def curvature_diagonal(block: Block, rates: Array, design: Matrix | None) -> Array:
    """Return the diagonal of minus the Hessian, for the columns combined by `design`."""
    own = scores(block, rates)
    if design is not None:
        own = own @ design
    return (own * own).sum(axis=0)


def with_slope(block: Block, function: Callable[..., Array], rates: Array, *args: Any) -> Any:
    """Return the slope and another `function` of the same rates, while the block is in cache."""
    return slope(block, rates), function(block, rates, *args)


def leverage(block: Block, rates: Array, shifts: Array) -> Array:
    """Return two columns: each row's leverage, and its place among the columns.

    Leverage is the mean squared relative change in the row's likelihood when `rates` moves by
    each of `shifts`. The place is its mean column, which is similar for similar rows.
    """
    sums = block.values @ np.vstack([rates, rates * np.arange(len(rates)), shifts]).T
    sums /= sums[:, :1].copy()
    changes = sums[:, 2:]
    return np.column_stack([np.einsum("ij,ij->i", changes, changes) / len(shifts), sums[:, 1]])


def responsibilities(block: Block, rates: Array, groups: Matrix) -> Array:
    """Return each object's probability of each group of columns, averaged over the batch."""
    step = max(1, (1 << 18) // max(1, len(block.weights)))
    pull = 0.0
    for start in range(0, len(rates), step):
        batch = rates[start : start + step]
        mixed = block.values @ batch.T
        pull = pull + np.reciprocal(mixed, out=mixed) @ batch
    return dense((block.values * (pull / len(rates))) @ groups)


def dense(matrix: Matrix) -> Array:
    """Return a dense or sparse matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def scores(block: Block, rates: Array) -> Matrix:
    """Return ``sqrt(w_i) L_i / (L_i . rates)``, whose Gram matrix is the curvature."""
    own = block.values * (np.sqrt(block.weights) / (block.values @ rates))[:, None]
    return own.tocsr() if sparse.issparse(own) else own
