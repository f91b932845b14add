"""The passes over the rows, each a function of one block.

`rates` is any non-negative vector over the columns, or a batch of them with the columns last.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger

from binference._types import Array, Matrix
from binference.rows.store import BLOCK_ROWS, Block

_FACTORS = 16
_SMALLEST_PRODUCT = 1e-300
_SEARCH_ENTRIES = 1 << 15  # objects times rates in one search, which then stays in cache
_FEW_COPIES = 32  # up to here, drawing each copy is faster than a multinomial
_MULTINOMIAL_ENTRIES = 1 << 18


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
    """Draw a column for every copy of every object, and count them, for each of `rates`.

    An object takes column k with probability proportional to ``L_ik * rates_k``. The weights are
    whole numbers. The draws are seeded by `entropy` and the block's place in the catalogue.
    """
    rng = np.random.default_rng([entropy, block.start])
    if block.unweighted:
        return tally(_draw(block.values, rates, rng), rates.shape[1])
    weights, counts = block.weights.astype(np.int64), np.zeros(rates.shape, np.int64)
    many = weights > _FEW_COPIES
    copies = np.repeat(np.arange(len(weights)), np.where(many, 0, weights))
    for part in _parts(copies, BLOCK_ROWS):
        counts += tally(_draw(block.values[part], rates, rng), rates.shape[1])
    for part in _parts(np.flatnonzero(many), _MULTINOMIAL_ENTRIES // rates.shape[1]):
        counts += _count_many(block.values[part], weights[part], rates, rng)
    return counts


def labels(block: Block, rates: Array, entropy: int) -> Array:
    """Draw the column of one copy of every object: shape (objects, len(rates))."""
    return _draw(block.values, rates, np.random.default_rng([entropy, block.start])).T


def tally(columns: Array, width: int) -> Array:
    """Count how often each of `width` columns occurs in each row of `columns`."""
    flat = columns + np.arange(0, len(columns) * width, width)[:, None]
    return np.bincount(flat.ravel("K"), minlength=len(columns) * width).reshape(-1, width)


def split(copies: Array, chances: Array, rng: np.random.Generator) -> Array:
    """Share out `copies` over the last axis, in proportion to `chances`."""
    return rng.multinomial(copies, chances / chances.sum(axis=-1, keepdims=True))


def dense(matrix: Matrix) -> Array:
    """Return a dense or sparse matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _scores(block: Block, rates: Array) -> Matrix:
    scores = block.values * (np.sqrt(block.weights) / (block.values @ rates))[:, None]
    return scores.tocsr() if sparse.issparse(scores) else scores


def _parts(array: Array, length: int) -> list[Array]:
    length = max(1, length)
    return [array[start : start + length] for start in range(0, len(array), length)]


def _draw(values: Matrix, rates: Array, rng: np.random.Generator) -> Array:
    """Invert each row's distribution function; return columns of shape (len(rates), objects)."""
    n = max(1, values.shape[0])
    if sparse.issparse(values):
        batches = _parts(rates, 4 * _SEARCH_ENTRIES // n)
        return np.concatenate([_search_sparse(values, batch, rng) for batch in batches])
    by_column, batches = (
        np.ascontiguousarray(values.T),
        _parts(rates, _SEARCH_ENTRIES // n),
    )
    return np.concatenate([_search_dense(by_column, batch, rng) for batch in batches])


def _thresholds(totals: Array, width: int, rng: np.random.Generator) -> Array:
    """Return a uniform share of each total, so far short of it that no rounding can overrun."""
    totals *= rng.random(totals.shape)
    totals *= 1 - 4e-16 * width
    return totals


def _search_dense(by_column: Array, rates: Array, rng: np.random.Generator) -> Array:
    """Take each column's chance off the threshold, and count the columns that leave some."""
    width = len(by_column)
    left = _thresholds(rates @ by_column, width, rng)
    found, beyond = np.zeros(left.shape, np.min_scalar_type(width)), np.empty(left.shape, bool)
    turned, ones = left.T, beyond.view(np.uint8)
    for column, rate in zip(by_column[:-1], rates.T.copy(), strict=False):
        dger(-1.0, column, rate, a=turned, overwrite_a=True)  # in place, with no temporary
        np.greater_equal(left, 0.0, out=beyond)
        found += ones
    return found


def _search_sparse(values: Matrix, rates: Array, rng: np.random.Generator) -> Array:
    """Do the same along the stored entries of all rows together."""
    by_column = np.ascontiguousarray(rates.T)
    left = _thresholds(values @ by_column, rates.shape[1], rng)
    passed = np.zeros(left.shape, np.int32)
    lengths = np.diff(values.indptr)
    order = np.argsort(-lengths, kind="stable")  # so that the rows with a j-th entry come first
    left, starts = left[order], values.indptr[order]
    longer = len(lengths) - np.cumsum(np.bincount(lengths))[1:-1]
    for slot, n in enumerate(longer.tolist()):
        at = starts[:n] + slot
        chances = by_column.take(values.indices.take(at), axis=0)
        chances *= values.data.take(at)[:, None]
        left[:n] -= chances
        passed[:n] += left[:n] >= 0
    found = np.empty(left.shape, values.indices.dtype)
    found[order] = values.indices.take(passed + starts[:, None])
    return found.T


def _count_many(values: Matrix, weights: Array, rates: Array, rng: np.random.Generator) -> Array:
    """Return the counts of rows that each stand for many objects."""
    columns = None
    if sparse.issparse(values):
        lengths = np.diff(values.indptr)[:, None]
        slots = np.arange(lengths.max())
        at = values.indptr[:-1, None] + np.minimum(slots, lengths - 1)
        values, columns = np.where(slots < lengths, values.data[at], 0.0), values.indices[at]
    counts = []
    for batch in _parts(rates, _MULTINOMIAL_ENTRIES // values.size):
        if columns is None:
            counts += [*split(weights, values * batch[:, None], rng).sum(axis=1)]
        else:
            drawn = split(weights, values * batch[:, columns], rng)
            counts += [np.bincount(columns.ravel(), one.ravel(), rates.shape[1]) for one in drawn]
    return np.array(counts, np.int64)
