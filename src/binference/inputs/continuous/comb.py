"""Normal densities on one axis as sums of narrower ones, the teeth of a comb, that all share.

With ``sigma**2 = s**2 + r**2``, ``N(z; m, sigma)`` is the integral over x of
``N(x; m, r) N(z; x, s)``, and the trapezium rule for it converges exponentially. So only the teeth
need cubature, whatever the measure and the pieces, and the rows are a matrix product. Every term is
positive, which keeps the tails accurate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.bins import Basis
from binference.rows.build import CHUNK_ENTRIES, row_max

WIDER = 2**0.5  # so that r >= s
MARGIN = 9  # by how many times their width the teeth run past the bins
FAINT = 1e-6  # a row so far below its peak density may need teeth beyond the margin
CUT = 1e-17  # entries so far below the peak of their row are zero
TEETH_PER_CUBATURE = 2000  # a sum over so many costs as much as an object's own integrals
MAX_ENTRIES = 1 << 22  # in the rows of the teeth


class Comb(NamedTuple):
    """Teeth of s.d. `width` at `centers`, for densities that are WIDER times as wide or more."""

    centers: Array
    spacing: float
    width: float

    @classmethod
    def cheapest(cls, sigma: Array, basis: Basis, tol: float) -> Comb | None:
        """Return the comb that saves the most work on these objects, if any saves some."""
        low, high = basis.cells.extent[:, 0]
        # The rule errs by 2 exp(-(pi s / spacing)**2) at most, which is held far below tol.
        step = np.pi / np.sqrt(np.log(2e4 / tol))
        widths = np.sort(sigma[(sigma > 1e-9 * max(-low, high)) & (sigma < np.inf)]) / WIDER
        teeth = np.ceil(((high - low) / widths + 2 * MARGIN) / step) + 1
        served = np.arange(len(widths), 0, -1)
        saving = served * (1 - teeth / TEETH_PER_CUBATURE) - teeth
        saving[teeth * basis.n_pieces > MAX_ENTRIES] = 0
        if saving.max(initial=0) <= 0:
            return None
        width, count = widths[saving.argmax()], teeth[saving.argmax()]
        centers = low + width * (step * np.arange(count) - MARGIN)
        return cls(centers, step * width, width)

    def rows(self, teeth: Array, mean: Array, sigma: Array) -> tuple[Array, Array, Array]:
        """Sum the rows of the `teeth`, which have been multiplied by the spacing.

        Returns a dense block, its log scale, and which rows are meaningless as the comb fails them.
        """
        block, log_scale = np.zeros((len(mean), teeth.shape[1])), np.zeros(len(mean))
        served = np.flatnonzero((sigma / WIDER >= self.width) & np.isfinite(sigma + mean))
        for rows in np.array_split(served, 1 + len(served) * len(teeth) // CHUNK_ENTRIES):
            rest = sigma[rows] * np.sqrt(1 - (self.width / sigma[rows]) ** 2)
            x = self.centers - mean[rows, None]
            x *= 0.5**0.5 / rest[:, None]
            np.negative(np.square(x, out=x), out=x)
            block[rows] = np.exp(x, out=np.zeros_like(x), where=x > np.log(FAINT * CUT)) @ teeth
            log_scale[rows] = -np.log(np.sqrt(2 * np.pi) * rest)
        top = row_max(block)
        block *= block > CUT * top[:, None]
        return block, log_scale, top < FAINT
