"""A few weighted values that stand for many on a line.

Among many objects a merge is seldom accepted, so the moves that a fit needs grow with N. A move
on these values costs the same at any N. They only shape proposals, which the full data then judge.
"""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.mixtures.family import Family
from binference.mixtures.observations import Exact
from binference.mixtures.state import Stack

FEWEST_OBJECTS = 5000  # below this, a pass over all of them costs little more than a proposal
_CELLS = 256


class Coarse(Exact):
    """The median of each cell, weighted by its count.

    Cells are cut both at equal steps, which resolves the tails, and at equal counts, which
    resolves narrow groups.
    """

    def __init__(self, family: Family, values: Array) -> None:
        line = np.sort(values[:, 0])
        even = np.searchsorted(line, np.linspace(line[0], line[-1], _CELLS))
        cuts = np.union1d(even, np.arange(_CELLS + 1) * len(line) // _CELLS)
        super().__init__(family, line[(cuts[:-1] + cuts[1:]) // 2, None])
        self.counts = np.diff(cuts).astype(float)

    def _total(self, stack: Stack, part: slice, logs: Array) -> Array:
        return logs @ self.counts[part]
