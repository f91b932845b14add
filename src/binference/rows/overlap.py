"""Which columns the data can hardly tell apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.rows.term import Expansion, FixedRows

_PARTNERS = 4


class Pairs(NamedTuple):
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


def closest_pairs(term: FixedRows, centre: Expansion, size: int) -> Pairs:
    """Pair each of the first `size` rates with the few among them that it most resembles."""
    square = centre.curvature.ndim == 2
    diagonal = (np.diag(centre.curvature) if square else centre.curvature)[:size]
    norm = np.sqrt(diagonal) + 1e-150
    count, step = min(_PARTNERS, size - 1), max(1, (1 << 22) // term.rows.width)
    partners, cosines = np.zeros((size, count), np.intp), np.zeros((size, count))
    for start in range(0, size if count else 0, step):
        which = slice(start, min(start + step, size))
        rows = centre.curvature[which] if square else term.curvature_rows(centre.rates, which)
        cosine = rows[:, :size] / norm[which, None] / norm
        np.fill_diagonal(cosine[:, which], -1)
        partners[which] = np.argpartition(-cosine, count - 1, axis=1)[:, :count]
        cosines[which] = np.take_along_axis(cosine, partners[which], axis=1)
    index = np.sort(np.column_stack([np.arange(size).repeat(count), partners.ravel()]), axis=1)
    _, once = np.unique(index @ [size, 1], return_index=True)
    index, cosine = index[once], cosines.ravel()[once]
    contrast = diagonal[index].sum(axis=1) - 2 * cosine * norm[index].prod(axis=1)
    return Pairs(index, cosine, np.maximum(contrast, 0))
