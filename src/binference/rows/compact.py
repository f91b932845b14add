"""Copies of dense rows that leave out their zeros, for a term whose value is needed many times."""

from __future__ import annotations

import numpy as np

from binference._arrays import sparse_where
from binference._types import Array, Matrix
from binference.rows import passes
from binference.rows.limits import memory
from binference.rows.store import Block, Rows, join
from binference.rows.term import WIDE, FixedRows

_SAMPLE = 2048  # rows that decide the form
_BANDS = 8  # of columns; one bit for each
_TILE_OVERHEAD = 12_000  # Python's cost for each tile, in entries
_TILED_ENTRIES = 1 << 21  # with fewer, the passes are not the main cost of a fit


def compacted(term: FixedRows) -> FixedRows:
    """Return the term on sparse rows or on tiles, if that makes its value much cheaper."""
    rows = term.rows
    if rows.lazy or rows.is_sparse or not term.plain or 8 * rows.entries > memory() / 4:
        return term
    sample = rows.take(slice(None, None, 1 + len(rows) // _SAMPLE))
    if rows.width >= WIDE and 6 * np.count_nonzero(sample.values) < sample.entries:
        return FixedRows(Rows(join(list(rows.map(_sparse))), rows.weights), term.design)
    if rows.entries < _TILED_ENTRIES:
        return term
    band = np.arange(rows.width) * _BANDS // rows.width
    patterns = sample.stack(_patterns, band)
    overhead = len(np.unique(patterns)) * _TILE_OVERHEAD / rows.entries
    share = np.bitwise_count(patterns).mean() / _BANDS + overhead
    return TiledRows(term, band) if share < 0.6 else term


class TiledRows(FixedRows):
    """A term whose rows are also kept in dense tiles, one for each set of bands that they fill."""

    def __init__(self, term: FixedRows, band: Array) -> None:
        super().__init__(term.rows, term.design)
        patterns, self._tiles = self.rows.stack(_patterns, band), []
        for pattern in np.unique(patterns):
            members = np.flatnonzero(patterns == pattern)
            columns = np.flatnonzero(pattern >> band & 1)
            tile = Rows(self.rows.values[np.ix_(members, columns)], self.rows.weights[members])
            self._tiles.append((columns, tile))
        self.cost = float(sum(tile.entries + _TILE_OVERHEAD for _, tile in self._tiles))

    def _log_likelihood(self, unit: Array) -> Array:
        parts = (tile.sum(passes.log_likelihood, unit[:, at]) for at, tile in self._tiles)
        return sum(parts, np.zeros(len(unit)))


def _patterns(block: Block, band: Array) -> Array:
    """Return a byte for each row, whose bits tell in which bands it is not zero."""
    filled = block.values @ np.eye(_BANDS)[band] > 0
    return np.packbits(filled, bitorder="little")


def _sparse(block: Block) -> Matrix:
    return sparse_where(block.values, block.values != 0)
