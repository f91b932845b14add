"""How the bins of one grid lie in those of another."""

from __future__ import annotations

from functools import reduce

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.bins.bins import Bins
from binference.bins.edges import Locator


def grid_places(bins: Bins) -> Array:
    """Return each bin's place in the flattened grid, which counts masked cells too."""
    return np.ravel_multi_index(bins.axis_index, bins.shape)


def overlap(parts: Bins, whole: Bins) -> Matrix:
    """Return the share of each bin of `whole`, in its measure, that lies in each of `parts`.

    Examples
    --------
    >>> overlap(Bins([0, 1, 3]), Bins([0, 4])).toarray()
    array([[0.25],
           [0.5 ]])
    """
    axes = []
    for inner, outer, measure in zip(parts.edges, whole.edges, whole.measures, strict=True):
        cuts = np.union1d(inner, outer)
        low, high = max(inner.min(), outer.min()), min(inner.max(), outer.max())
        cuts = cuts[(cuts >= low) & (cuts <= high)]
        # The middle of a sliver can round to the highest edge, which a Locator counts as inside.
        row, column = (Locator(edges)((cuts[1:] + cuts[:-1]) / 2) for edges in (inner, outer))
        share = np.abs(np.diff(measure.forward(cuts)) / np.diff(measure.forward(outer))[column])
        axes.append(sparse.csr_array((share, (row, column)), (inner.size - 1, outer.size - 1)))
    return sparse.csr_array(reduce(sparse.kron, axes))[grid_places(parts)][:, grid_places(whole)]
