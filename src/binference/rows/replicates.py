"""The rows under many sets of weights at once, as a bootstrap needs them."""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.rows.passes import slope
from binference.rows.store import Block, Rows
from binference.rows.term import Expansion, FixedRows


class Replicate(FixedRows):
    """A term with other weights, which holds no copy of the rows; its slopes come from `slopes`."""

    def __init__(self, term: FixedRows, weights: Array) -> None:
        self.design, self.size, self.cost = term.design, term.size, term.cost
        self.total, self._values, self._weights = float(weights.sum()), term.rows.values, weights

    def copied(self) -> FixedRows:
        """Return an ordinary term of the rows that have weight."""
        kept = np.flatnonzero(self._weights)
        return FixedRows(Rows(self._values[kept], self._weights[kept]), self.design)

    def expand(self, rates: Array) -> Expansion:
        """Return the slope and curvature at one point."""
        return self.copied().expand(rates)

    def curvature_rows(self, rates: Array, which: slice) -> Array:
        """Return some rows of the curvature."""
        return self.copied().curvature_rows(rates, which)


def slopes(term: FixedRows, weights: Array, rates: Array, which: list[int]) -> Array:
    """Return the term's gradient at each of `rates`, under the matching ``weights[which]``."""
    return term.design.collect(term.rows.sum(_slopes, term.design(rates), weights, which))


def _slopes(block: Block, rates: Array, weights: Array, which: list[int]) -> Array:
    own = weights[which, block.start : block.start + len(block.weights)]
    # A row without weight may have no likelihood either.
    return slope(block._replace(weights=own), rates + 1e-200)
