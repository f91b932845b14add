"""The log-likelihood of rows that are means over a few samples.

The log of a noisy mean is too low by half its relative variance, so each object adds ``e / 2``.
With y the n terms of ``L . rates``, ``e = (n sum y^2 - (sum y)^2) / ((n - 1) (L . rates)^2)``. The
numerator is a quadratic form, whose coefficients are the rows' companion "squares".
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.rows.passes import dense
from binference.rows.store import Block, Rows
from binference.rows.term import DENSE_LIMIT, Design, Expansion, FixedRows


class Pairs(NamedTuple):
    """The two columns of each of the squares, and a one for each column that is a sample mean."""

    left: Array
    right: Array
    sampled: Array

    def derivative(self, columns: Array) -> Matrix:
        """Return the derivative of the pairs' products, of shape (pairs, columns)."""
        where = (np.tile(np.arange(len(self.left)), 2), np.append(self.left, self.right))
        values = columns[np.append(self.right, self.left)]
        return sparse.csr_array((values, where), (len(self.left), len(columns)))


class NoisyRows(FixedRows):
    """The term ``sum_i w_i (log(L_i . design(rates)) + e_i / 2)``.

    The companions of `rows` are "squares", ``n / (n - 1)`` times the coefficients of
    ``sum y^2``, and "share", ``1 / (n - 1)``; both are zero for an object with one sample.
    """

    plain = False

    def __init__(self, rows: Rows, design: Design, pairs: Pairs) -> None:
        super().__init__(rows, design)
        self.pairs, self.cost = pairs, 3 * self.cost

    def on(self, design: Design) -> NoisyRows:
        """Return the term under another design."""
        return NoisyRows(self.rows, design, self.pairs)

    def reweighted(self, weights: Array) -> NoisyRows:
        """Return the term of the rows that have one of these weights."""
        rows = Rows(self.rows.values, weights, self.rows.companions)
        return NoisyRows(rows.take(np.flatnonzero(weights)), self.design, self.pairs)

    def value(self, rates: Array) -> Array:
        """Return the log-likelihood of each of a batch of rates."""
        columns = self.design(rates)
        unit = columns / columns.sum(axis=-1, keepdims=True)
        return super().value(rates) + self.rows.sum(_value, unit, self.pairs)

    def gradient(self, rates: Array) -> Array:
        """Return the gradient at one point or a batch."""
        columns = np.atleast_2d(self.design(rates.astype(float)))
        slope = self.design.collect(self.rows.sum(_slope, columns, self.pairs))
        return slope.reshape(rates.shape).astype(rates.dtype)

    def expand(self, rates: Array) -> Expansion:
        """Return the slope, and the curvature without its negative part."""
        if max(self.size, self.rows.width) > DENSE_LIMIT:
            return super().expand(rates)
        curvature = self.rows.sum(_curvature, self.design(rates), self.pairs)
        curvature = self.design.collect(self.design.collect(curvature).T)
        scale = np.sqrt(np.abs(np.diagonal(curvature))) + 1e-150
        values, vectors = np.linalg.eigh(curvature / scale / scale[:, None])
        root = vectors * np.sqrt(np.maximum(values, 0)) * scale[:, None]
        return Expansion(rates, self.gradient(rates), root @ root.T)


def _parts(block: Block, columns: Array, pairs: Pairs) -> tuple[Array, Array, Array]:
    """Return ``1 / (L . rates)``, ``sum y / ((n - 1) L . rates)`` and e, each (objects, batch)."""
    mixed = block.values @ columns.T
    inverse = 1 / np.maximum(mixed, 1e-150)
    part = 1.0 if pairs.sampled.all() else block.values @ (columns * pairs.sampled).T * inverse
    share = block.companions["share"][:, None] * part
    excess = block.companions["squares"] @ (columns[:, pairs.left] * columns[:, pairs.right]).T
    return inverse, share, excess * inverse * inverse - share * part


def _value(block: Block, columns: Array, pairs: Pairs) -> Array:
    return block.weights @ _parts(block, columns, pairs)[2] / 2


def _slope(block: Block, columns: Array, pairs: Pairs) -> Array:
    inverse, share, excess = _parts(block, columns, pairs)
    pull = block.weights[:, None] * inverse
    slope = (pull * (1 - excess)).T @ block.values - (pull * share).T @ block.values * pairs.sampled
    by_pair = (pull * inverse).T @ block.companions["squares"] / 2
    np.add.at(slope.T, pairs.left, (by_pair * columns[:, pairs.right]).T)
    np.add.at(slope.T, pairs.right, (by_pair * columns[:, pairs.left]).T)
    return slope


def _curvature(block: Block, columns: Array, pairs: Pairs) -> Array:
    inverse, share, excess = _parts(block, columns[None], pairs)
    weights, squares = block.weights[:, None], block.companions["squares"]
    scores = dense(block.values) * inverse
    sampled = scores * pairs.sampled
    # Half the gradient of e's numerator, over the squared mean.
    numerator = dense(squares @ pairs.derivative(columns)) * inverse**2 / 2 - share * sampled
    half = scores.T @ (weights * (2 * numerator + (1 - 3 * excess) / 2 * scores))
    half += sampled.T @ (weights * block.companions["share"][:, None] / 2 * sampled)
    half[pairs.left, pairs.right] -= (weights * inverse**2)[:, 0] @ squares / 2
    return half + half.T
