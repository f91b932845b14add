"""Which columns the data can hardly tell apart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.rows.passes import scores
from binference.rows.store import Block
from binference.rows.term import Expansion, FixedRows

_PARTNERS = 4
_ENTRIES = 1 << 22  # of the curvature, held at once


class Overlaps(NamedTuple):
    """Pairs of rates, with the curvature's verdict on each.

    Attributes
    ----------
    members : ndarray of int of shape (n, 2)
    cosine : ndarray of shape (n,)
        The cosine between the two columns: one where they are proportional.
    contrast : ndarray of shape (n,)
        The curvature along a transfer from one to the other: zero where they are equal.
    """

    members: Array
    cosine: Array
    contrast: Array


def closest_pairs(term: FixedRows, centre: Expansion, size: int) -> Overlaps:
    """Pair each of the first `size` rates with the few among them that it most resembles."""
    square = centre.curvature.ndim == 2
    diagonal = (np.diag(centre.curvature) if square else centre.curvature)[:size]
    norm = np.sqrt(diagonal) + 1e-150
    found = [(np.zeros(0, np.intp),) * 2 + (np.zeros(0),)]
    for start, rows in _curvature_rows(term, centre, size) if size > 1 else ():
        own, other, cosine = _nearest(rows[:, :size], start, norm)
        found.append((np.minimum(own, other), np.maximum(own, other), cosine))
    first, second, cosine = map(np.concatenate, zip(*found, strict=True))
    _, once = np.unique(first * size + second, return_index=True)
    index, cosine = np.column_stack([first, second])[once], cosine[once]
    contrast = diagonal[index].sum(axis=1) - 2 * cosine * norm[index].prod(axis=1)
    return Overlaps(index, cosine, np.maximum(contrast, 0))


def _curvature_rows(term: FixedRows, centre: Expansion, size: int) -> Iterator[tuple[int, Matrix]]:
    """Yield the curvature a few rows at a time, each with its first; sparse if the term is."""
    if centre.curvature.ndim == 2:
        yield 0, centre.curvature[:size]
        return
    rows, design = term.rows, term.design
    per_row = min(rows.width, 4 * rows.entries**2 / max(1, len(rows)) / rows.width)
    step = max(1, int(_ENTRIES / max(1, per_row)))
    for start in range(0, size, step):
        part = design.matrix[:, start : min(start + step, size)]
        yield start, design.collect(rows.sum(_gram, design(centre.rates), part).T)


def _gram(block: Block, rates: Array, part: Matrix) -> Matrix:
    values = scores(block, rates)
    return values.T @ (values @ part)


def _nearest(rows: Matrix, start: int, norm: Array) -> tuple[Array, Array, Array]:
    """Return both members and the cosine of the best pairs, for the curvature's `rows`."""
    if sparse.issparse(rows):
        entries = rows.tocoo()
        own, other = entries.row.astype(np.intp) + start, entries.col.astype(np.intp)
        cosine = np.where(own == other, -1, entries.data / norm[own] / norm[other])
        order = np.lexsort([-cosine, own])
        rank = np.arange(len(order)) - own[order].searchsorted(own[order])
        best = order[(rank < _PARTNERS) & (cosine[order] >= 0)]
        return own[best], other[best], cosine[best]
    own, count = np.arange(start, start + len(rows)), min(_PARTNERS, len(norm) - 1)
    cosine = rows / norm[own, None] / norm
    np.fill_diagonal(cosine[:, start:], -1)
    other = np.argpartition(-cosine, count - 1, axis=1)[:, :count]
    return own.repeat(count), other.ravel(), np.take_along_axis(cosine, other, axis=1).ravel()
