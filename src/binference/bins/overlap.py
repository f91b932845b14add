"""Finer and coarser grids, and how the bins of one grid lie in those of another."""

from __future__ import annotations

import math
from functools import reduce
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from binference._checks import as_count
from binference._types import Array, Matrix
from binference.bins.edges import check_cells
from binference.bins.locate import Locator

if TYPE_CHECKING:
    from binference.bins.bins import Bins


def refine(bins: Bins, factor: Any) -> tuple[Bins, Array]:
    """Return finer bins, and the parent of each; see `Bins.refine`."""
    factors = _factors(bins, factor, "refine()")
    check_cells(math.prod(bins.shape) * math.prod(factors))
    edges, parents = [], bins._numbers
    for axis, (u, parts) in enumerate(zip(bins.u_edges, factors, strict=True)):
        places = np.arange((u.size - 1) * parts + 1) / parts
        edges.append(np.array(bins.measures[axis].inverse(np.interp(places, np.arange(u.size), u))))
        edges[axis][::parts] = bins.edges[axis]  # untouched by the round trip through u
        parents = parents.repeat(parts, axis)
    fine = bins.grid(*edges, measure=bins.measures, mask=parents >= 0, names=bins.names)
    return fine, fine.flatten(parents)


def coarsen(bins: Bins, factor: Any) -> tuple[Bins, Array]:
    """Return coarser bins, and the parent of each of `bins`; see `Bins.coarsen`."""
    factors = _factors(bins, factor, "coarsen()")
    if np.any(np.mod(bins.shape, factors)):
        raise ValueError(f"factor {factor} must divide the shape of the bins, {bins.shape}.")
    parents = tuple(i // parts for i, parts in zip(bins.axis_index, factors, strict=True))
    mask = np.zeros(np.floor_divide(bins.shape, factors), bool)
    mask[parents] = True
    edges = [e[::parts] for e, parts in zip(bins.edges, factors, strict=True)]
    coarse = bins.grid(*edges, measure=bins.measures, mask=mask, names=bins.names)
    return coarse, coarse._numbers[parents]


def _factors(bins: Bins, factor: Any, what: str) -> list[int]:
    bins.require_ordered(what)
    factors = [factor] * bins.ndim if isinstance(factor, Real | str) else list(factor)
    if len(factors) != bins.ndim:
        raise ValueError(f"factor has {len(factors)} entries for {bins.ndim} axes.")
    return [as_count(parts, "factor") for parts in factors]


def grid_places(bins: Bins) -> Array:
    """Return each bin's place in the flattened grid, which counts masked cells too."""
    return np.ravel_multi_index(bins.axis_index, bins.shape)


def overlap(parts: Bins, whole: Bins) -> Matrix:
    """Return the share of each bin of `whole`, in its measure, that lies in each of `parts`.

    Examples
    --------
    >>> from binference.bins import Bins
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
