"""The cells to which the components of a fit on bins are confined."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from binference._types import Array
from binference.bins import Bins
from binference.mixtures.family import Family


class Domain:
    """Cells, of which those that cannot be seen have an `efficiency` of zero.

    Components live in the coordinates ``u`` of the cells' measures, and each is cut off at the
    cells that can be seen and normalised there.
    """

    def __init__(self, cells: Bins, efficiency: Array) -> None:
        self.cells, self.efficiency, self.seen = cells, efficiency, efficiency > 0

    @cached_property
    def limits(self) -> Array:
        """The lower and upper ends in ``u`` of what can be seen: shape (2, ndim)."""
        pairs = zip(self.cells.u_edges, self.cells.axis_index, strict=True)
        ends = [u[[index[self.seen].min(), index[self.seen].max() + 1]] for u, index in pairs]
        return np.sort(ends).T

    def coordinates(self, values: Array) -> Array:
        """Return ``u`` for (n, ndim) values."""
        pairs = zip(self.cells.measures, values.T, strict=True)
        return np.column_stack([measure.forward(column) for measure, column in pairs])

    def log_masses(self, family: Family, parameters: Array) -> Array:
        """Return each component's log mass in the cells that can be seen, before the cut."""
        logs = family.log_masses(parameters, [np.sort(edges) for edges in self.cells.u_edges])
        return np.maximum(logs.reshape(len(logs), -1).take(self._places, axis=1), -1e300)

    def log_shares(self, family: Family, parameters: Array) -> Array:
        """Return the same after the cut."""
        return log_softmax(self.log_masses(family, parameters), axis=1)

    @cached_property
    def _places(self) -> Array:
        """The position of each cell that can be seen, in the grid whose edges all rise."""
        pairs = zip(self.cells.u_edges, self.cells.axis_index, strict=True)
        rising = [index if u[0] < u[-1] else len(u) - 2 - index for u, index in pairs]
        return np.ravel_multi_index(rising, self.cells.shape)[self.seen]
