"""Averages of normal densities over logarithmic cells, by one fixed Gauss rule."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import legendre

from binference._types import Array
from binference.bins import Basis
from binference.bins.quadrature import piece_shapes
from binference.inputs.continuous.normal import REACH

# The rule is good to TOLERANCE, and far better near the peak, on cells up to MAX_WIDTH sigma wide
# and with edges in a ratio up to MAX_RATIO, for a mean up to MAX_DISTANCE sigma outside them.
TOLERANCE, MAX_WIDTH, MAX_RATIO, MAX_DISTANCE = 1e-4, 2.0, 2.0, 3.0
_ROOTS, _WEIGHTS = legendre.leggauss(8)


def log_cell_rows(mean: Array, sigma: Array, basis: Basis) -> tuple[Array, Array]:
    """Return dense rows on 1-D cells, and which of them are zero as the rule is too coarse."""
    cells, edges = basis.cells, np.sort(basis.cells.edges[0])
    passed = np.searchsorted(edges[1:-1], mean + (REACH + 1) * sigma)
    widths = np.where(edges[1:] <= MAX_RATIO * edges[:-1], np.diff(edges), np.inf)
    smooth = np.maximum.accumulate(widths)[passed] < MAX_WIDTH * sigma
    smooth &= np.abs(mean - np.clip(mean, edges[0], edges[-1])) < MAX_DISTANCE * sigma
    smooth &= (sigma > 1e-100 * edges[-1]) & (sigma < np.inf)

    t = (_ROOTS[:, None] + 1) / 2
    nodes = cells.points(np.arange(cells.K), t[:, None])
    scale = np.sqrt(0.5) / sigma[smooth, None]
    sums = np.zeros((basis.pieces_per_cell, len(scale), cells.K))
    for z, weights in zip(nodes, piece_shapes(t, basis.order) * _WEIGHTS[:, None] / 2, strict=True):
        x = z - mean[smooth, None]
        x *= scale
        x *= x
        # The exponential is slow where it underflows, and such entries are zeroed later anyway.
        np.negative(np.minimum(x, 300.0, out=x), out=x)
        sums += np.exp(x, out=x) * weights[:, None, None]
    block = np.zeros((len(mean), cells.K, basis.pieces_per_cell))
    block[smooth] = np.moveaxis(sums * (scale / np.sqrt(np.pi)), 0, -1)
    return block.reshape(len(mean), -1), ~smooth
