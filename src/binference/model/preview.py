"""A first look at the catalogue, from which the default prior is chosen."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from binference._types import Array
from binference.model.layout import Layout
from binference.rows import passes
from binference.rows.term import DENSE_LIMIT, FixedRows

_EM_STEPS = 30
_ROWS = 5000


class Preview:
    """What a flat start, and a few steps from it, say about each bin.

    Parameters
    ----------
    term : FixedRows
    layout : Layout
    areas : ndarray
        The size of every component of the basis.
    """

    def __init__(self, term: FixedRows, layout: Layout, areas: Array) -> None:
        self._term, self._layout = term, layout
        total, flat = max(term.total, 1.0), areas[layout.active] * layout.efficiency
        guesses = [min(a / b, total) if b else total / 2 for a, b in layout.gammas]
        signal = max(total - layout.fixed.sum() - sum(guesses), total / 10)
        self._flat = np.append(signal * flat / flat.sum(), guesses)

    @cached_property
    def counts(self) -> Array:
        """The detected objects in each bin, were the population flat."""
        columns = self._layout.design(self._flat)
        stacked = columns * self._term.rows.sum(passes.slope, columns)
        return (stacked @ self._layout.groups)[: len(self._layout.unconstrained)]

    @property
    def fitted(self) -> Array:
        """The detected objects in each bin, after a few steps of EM."""
        if self._term.size > DENSE_LIMIT:
            return self.counts
        return self._layout.detected @ self._climbed[1][: self._layout.size]

    @cached_property
    def _climbed(self) -> tuple[FixedRows, Array]:
        term, rates = self._term, self._flat
        if len(term.rows) > (enough := max(_ROWS, 20 * term.size)):
            term = term.thinned(enough)
        for _ in range(_EM_STEPS):
            rates = rates * term.gradient(rates) + 0.5
        return term, rates

    @cached_property
    def resolution(self) -> Array:
        """How well the data fix each bin apart from its neighbours, from 0 to 1.

        It is the share of the variance of a bin's log rate that they remove from a prior variance
        of one: ``1 - diag((I + D H D)^-1)``, for the curvature H at the rates D.
        """
        term, layout = self._term, self._layout
        if term.size > DENSE_LIMIT:
            return np.ones(len(layout.unconstrained))
        term, rates = self._climbed
        precision = term.expand(rates).curvature * rates * rates[:, None] + np.eye(term.size)
        return layout.masses @ (1 - np.diagonal(np.linalg.inv(precision)))[: layout.size]
