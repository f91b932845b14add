"""The passes over the rows, each a function of one block.

`rates` is any non-negative vector over the columns, or a batch of them with the columns last.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.rows.store import Block

_FACTORS = 16
_SMALLEST_PRODUCT = 1e-300


def log_likelihood(block: Block, rates: Array) -> Array:
    """Return ``sum_i w_i log(L_i . rates)`` for a batch of rates that each sum to at most one."""
    mixed = block.values @ rates.T
    if block.unweighted and len(mixed) >= 4 * _FACTORS:
        # One logarithm serves 16 rows. No factor exceeds one, so a product cannot overflow,
        # and one that ends in range was in range all the way.
        whole = len(mixed) - len(mixed) % _FACTORS
        products = mixed[:whole].reshape(_FACTORS, -1, len(rates)).prod(axis=0)
        if products.min() > _SMALLEST_PRODUCT:
            return np.log(products).sum(axis=0) + np.log(mixed[whole:]).sum(axis=0)
    return block.weights @ np.log(mixed, out=mixed)


def slope(block: Block, rates: Array) -> Array:
    """Return the gradient of the log-likelihood, ``sum_i w_i L_i / (L_i . rates)``."""
    mixed = rates @ block.values.T
    return np.divide(block.weights, mixed, out=mixed) @ block.values


def curvature(block: Block, rates: Array, part: Matrix | None = None) -> Array:
    """Return minus the Hessian at one point, or its product with the sparse matrix `part`."""
    scores = _scores(block, rates)
    other = scores if part is None else scores @ part
    if sparse.issparse(scores) and scores.nnz > 0.02 * np.prod(scores.shape) and part is None:
        scores = other = scores.toarray()  # BLAS outruns a sparse product from here on
    return dense(scores.T @ other)


def curvature_diagonal(block: Block, rates: Array, design: Matrix | None) -> Array:
    """Return the diagonal of minus the Hessian, for the columns combined by `design`."""
    scores = _scores(block, rates)
    if design is not None:
        scores = scores @ design
    return (scores * scores).sum(axis=0)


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


def label_counts(block: Block, rates: Array, entropy: int) -> Array:
    """Draw a column for every copy of every object, and count them, for each of `rates`."""
    rng = np.random.default_rng([entropy, block.start])
    values, columns = _packed(block.values)
    single = block.weights == 1
    counts = np.zeros(rates.shape, np.int64)
    for chosen, draw in ((single, _draw_single), (~single, _draw_multiple)):
        if chosen.any():
            at = None if columns is None else columns[:, chosen]
            rows, weights = np.ascontiguousarray(values[:, chosen]), block.weights[chosen]
            for out, rate in zip(counts, rates, strict=True):
                chances = rows * (rate[:, None] if at is None else rate[at])
                out += draw(chances, weights, at, len(rate), rng)
    return counts


def dense(matrix: Matrix) -> Array:
    """Return a dense or sparse matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _scores(block: Block, rates: Array) -> Matrix:
    scores = block.values * (np.sqrt(block.weights) / (block.values @ rates))[:, None]
    return scores.tocsr() if sparse.issparse(scores) else scores


def _packed(values: Matrix) -> tuple[Array, Array | None]:
    """Return the entries with objects last, and for CSR rows, padded, their columns."""
    if not sparse.issparse(values):
        return values.T, None
    lengths = np.diff(values.indptr)
    slots = np.arange(lengths.max(initial=0))[:, None]
    at = np.minimum(values.indptr[:-1] + slots, values.indptr[1:] - 1)
    return np.where(slots < lengths, values.data[at], 0.0), values.indices[at]


def _draw_single(
    chances: Array, weights: Array, columns: Array | None, width: int, rng: np.random.Generator
) -> Array:
    for k in range(1, len(chances)):  # several times faster than cumsum down the columns
        chances[k] += chances[k - 1]
    slot = (chances < chances[-1] * (1 - rng.random(len(weights)))).sum(axis=0, dtype=np.int32)
    labels = slot if columns is None else columns[slot, np.arange(len(weights))]
    return np.bincount(labels, minlength=width)


def _draw_multiple(
    chances: Array, weights: Array, columns: Array | None, width: int, rng: np.random.Generator
) -> Array:
    drawn = rng.multinomial(weights.astype(np.int64), (chances / chances.sum(axis=0)).T).T
    if columns is None:
        return drawn.sum(axis=1)
    return np.bincount(columns.ravel(), drawn.ravel(), width).astype(np.int64)
