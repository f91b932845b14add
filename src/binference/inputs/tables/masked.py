"""The columns of a table that lie in masked cells, kept in case the population reaches them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from binference._types import Array
from binference.bins import Basis, Bins
from binference.inputs.source import Converted, Weight
from binference.inputs.tables.reader import Table
from binference.rows.build import exponentiate
from binference.rows.passes import dense

KEY = "masked_log_likelihood"
_MOST_CELLS = 200  # of more masked cells than this, only those near the bins count
_REACH = 3


def masked_cells(bins: Bins) -> Array:
    """Return which cells of the grid are masked, and could serve as guard cells."""
    assert bins.mask is not None
    if np.count_nonzero(~bins.mask) <= _MOST_CELLS:
        return ~bins.mask
    from scipy.ndimage import binary_dilation

    return binary_dilation(bins.mask, iterations=_REACH) & ~bins.mask


def masked_grid(table: Table) -> Bins | None:
    """Return the masked cells that a table in memory has columns for, if there are any."""
    bins = table.bins
    if bins.mask is None or table.shape[1:] != bins.shape or table.lazy or table._is_piece:
        return None
    mask = masked_cells(bins)
    return Bins.grid(*bins.edges, measure=list(bins.measures), mask=mask, names=bins.names)


def with_masked(
    converted: Converted, table: Table, cells: Bins, log_factor: Array | float, log: bool = False
) -> Converted:
    """Keep the table's likelihoods in `cells`. What a mask hides need not be valid numbers."""
    entries = dense(table.on(cells).read(slice(None)))
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = (entries if log else np.log(entries)) + log_factor
    logs[:, ~(logs < np.inf).all(axis=0)] = -np.inf
    return replace(converted, per_object={**converted.per_object, KEY: logs})


@dataclass(frozen=True)
class MaskedColumns:
    """The kept log-likelihoods, as a `Source` of rows in the masked cells of `bins`."""

    logs: Array
    bins: Bins

    def subset(self, index: Array) -> MaskedColumns:
        """Return the source of the objects at `index`."""
        return replace(self, logs=self.logs[index])

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Return the rows in some of the masked cells."""
        wanted = basis.cells.mask
        assert wanted is not None
        return Converted(*exponentiate(self.logs[:, wanted[masked_cells(self.bins)]]))
