"""The passes that draw a column for each object, each a function of one block."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger

from binference._types import Array, Matrix
from binference.rows import thinning
from binference.rows.passes import dense
from binference.rows.store import BLOCK_ROWS, Block

_SEARCH_ENTRIES = 1 << 15  # objects times rates in one search, which then stays in cache
_SPARSE_RATES = 8  # at least so many share one sort of a sparse block
_FEW_COPIES = 32  # up to here, drawing each copy is faster than a multinomial
_MULTINOMIAL_ENTRIES = 1 << 18
_BATCH = 512  # rates whose labels are held at once


def label_counts(block: Block, rates: Array, entropy: int) -> Array:
    """Draw a column for every copy of every object, and count them, for each of `rates`.

    An object takes column k with probability proportional to ``L_ik * rates_k``. The weights are
    whole numbers. The draws are seeded by `entropy` and the block's place in the catalogue.
    """
    rng = _generator(block, entropy)
    if block.unweighted:
        return _count_single(block.values, rates, rng)
    weights, counts = block.weights.astype(np.int64), np.zeros(rates.shape, np.int64)
    many = weights > _FEW_COPIES
    if 2 * many.sum() > len(many):  # the few light rows are not worth a search of their own
        many = weights > 0
    copies = np.repeat(np.arange(len(weights)), np.where(many, 0, weights))
    for part in _parts(copies, BLOCK_ROWS):
        counts += _count_single(block.values[part], rates, rng)
    for part in _parts(np.flatnonzero(many), _MULTINOMIAL_ENTRIES // rates.shape[1]):
        counts += _count_many(block.values[part], weights[part], rates, rng)
    return counts


def subset_counts(block: Block, rates: Array, entropy: int, members: Matrix) -> tuple[Array, Array]:
    """Draw as `label_counts` does, and add up the weights of each subset's objects by column.

    `members` is a CSR matrix with a row for each object of the catalogue, which holds its weight in
    each subset. Returns the subsets that occur in the block, and their sums, of shape
    (len(rates), those subsets, columns).
    """
    rng, weights = _generator(block, entropy), block.weights.astype(np.int64)
    members = members[block.start : block.start + len(weights)]
    present, width = np.unique(members.indices), rates.shape[1]
    members, sums = members[:, present], np.zeros((len(rates), len(present), width))
    wanted, many = np.diff(members.indptr) > 0, weights > _FEW_COPIES
    for part in _parts(np.repeat(np.arange(len(weights)), weights * (wanted & ~many)), BLOCK_ROWS):
        entries = members[part].tocoo()
        offsets = entries.col.astype(np.intp) * width
        for total, found in zip(sums, _each_draw(block.values[part], rates, rng), strict=True):
            keys = found[entries.row] + offsets
            total += np.bincount(keys, entries.data, total.size).reshape(total.shape)
    for part in _parts(np.flatnonzero(wanted & many), _MULTINOMIAL_ENTRIES // width):
        values, owners = dense(block.values[part]), members[part].T
        for total, rate in zip(sums, rates, strict=True):
            total += owners @ split(weights[part], values * rate, rng)
    return present, sums


def draw(block: Block, rates: Array, entropy: int) -> Array:
    """Draw the column of one copy of every object: shape (objects, len(rates))."""
    return np.vstack(list(_batches(block.values, rates, _generator(block, entropy)))).T


def tally(columns: Array, width: int, copies: Array | None = None) -> Array:
    """Count how often each of `width` columns occurs in each row of `columns`."""
    flat = (columns + np.arange(0, len(columns) * width, width)[:, None]).ravel()
    counts = np.bincount(flat, None if copies is None else copies.ravel(), len(columns) * width)
    return counts.astype(np.int64, copy=False).reshape(-1, width)


def split(copies: Array, chances: Array, rng: np.random.Generator) -> Array:
    """Share out `copies` over the last axis, in proportion to `chances`."""
    return rng.multinomial(copies, chances / chances.sum(axis=-1, keepdims=True))


def _parts(array: Array, length: int) -> list[Array]:
    length = max(1, length)
    return [array[start : start + length] for start in range(0, len(array), length)]


def _generator(block: Block, entropy: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([entropy, block.start]))  # NumPy's fastest


def _batches(values: Matrix, rates: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Yield the columns of the objects for some of the rates at a time: shape (some, objects)."""
    n = values.shape[0]
    for batch in np.array_split(rates, -(-len(rates) // _BATCH)):
        step = _SEARCH_ENTRIES // max(1, n)
        if sparse.issparse(values):
            for some in _parts(batch, max(step, _SPARSE_RATES)):
                yield _search_sparse(values, some, rng)
        elif thinning.pays(values, batch):
            yield thinning.draw(values, batch, rng)
        else:
            ordered = _by_column(values).T
            for some in _parts(batch, step):
                beyond = _search_dense(ordered, some, rng).view(np.uint8)
                yield np.unpackbits(beyond, axis=-1, count=n).sum(axis=0, dtype=np.int32)


def _each_draw(values: Matrix, rates: Array, rng: np.random.Generator) -> Iterator[Array]:
    return (found for batch in _batches(values, rates, rng) for found in batch)


def _count_single(values: Matrix, rates: Array, rng: np.random.Generator) -> Array:
    """Return the counts of rows that each stand for one object."""
    n, width = values.shape
    if sparse.issparse(values) or thinning.pays(values, rates):
        return np.vstack([tally(found, width) for found in _batches(values, rates, rng)])
    batches = _parts(rates, _SEARCH_ENTRIES // max(1, n))
    values, beyond = _by_column(values).T, np.zeros((width + 1, len(rates)), np.int64)
    beyond[0] = n
    beyond[1:-1] = np.hstack(
        [np.bitwise_count(_search_dense(values, batch, rng)).sum(axis=-1) for batch in batches]
    )
    return (beyond[:-1] - beyond[1:]).T


def _by_column(values: Array) -> Array:
    """Return the transpose with contiguous rows. Rows stored in Fortran order need no copy."""
    return values.T if values.strides[0] == values.itemsize else np.ascontiguousarray(values.T)


def _short(rates: Array) -> Array:
    """Shrink the rates behind a threshold, so that no rounding lets a search overrun its row."""
    return rates * (1 - 4e-16 * rates.shape[1])


def _search_dense(values: Array, rates: Array, rng: np.random.Generator) -> Array:
    """Invert each row's distribution function, by taking its chances off a uniform threshold.

    The result has one bit for each object: whether it lies beyond a column. Its shape is
    (columns - 1, len(rates), words of 64 objects).
    """
    by_column, n = _by_column(values), len(values)
    left = _short(rates) @ by_column
    left *= rng.random(left.shape)
    flags = np.zeros((len(rates), -(-n // 64) * 64), bool)
    bits = np.empty((len(by_column) - 1, flags.size // 8), np.uint8)
    turned, beyond = left.T, flags[:, :n]
    for out, column, rate in zip(bits if n else (), by_column, rates.T.copy(), strict=False):
        dger(-1.0, column, rate, a=turned, overwrite_a=True)  # in place, with no temporary
        np.greater_equal(left, 0.0, out=beyond)
        out[:] = np.packbits(flags)
    return bits.reshape(len(bits), len(rates), flags.shape[1] // 8).view(np.uint64)


def _search_sparse(values: Matrix, rates: Array, rng: np.random.Generator) -> Array:
    """Do the same along the stored entries; return columns of shape (len(rates), objects)."""
    by_column, lengths = np.ascontiguousarray(rates.T), np.diff(values.indptr)
    order = np.argsort(-lengths, kind="stable")  # so that the rows with a j-th entry come first
    left, starts = (values @ _short(rates).T)[order], values.indptr[order]
    left *= rng.random(left.shape)
    passed = np.zeros(left.shape, np.int32)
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
    if sparse.issparse(values):
        lengths = np.diff(values.indptr)[:, None]
        slots = np.arange(lengths.max())
        at = values.indptr[:-1, None] + np.minimum(slots, lengths - 1)
        values, columns = np.where(slots < lengths, values.data[at], 0.0), values.indices[at]
    else:  # a multinomial stops once its objects are placed, so the likely columns go first
        columns = np.argsort(-values * rates[0], axis=1, kind="stable")
        values = np.take_along_axis(values, columns, axis=1)
    counts = []
    for batch in _parts(rates, _MULTINOMIAL_ENTRIES // values.size):
        drawn = split(weights, values * batch.take(columns, axis=1), rng)
        counts.append(tally(np.tile(columns.ravel(), (len(batch), 1)), rates.shape[1], drawn))
    return np.vstack(counts)
