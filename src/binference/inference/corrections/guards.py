"""Guard cells, for a population that runs past the bins.

Noise that crosses an edge is harmless. Objects that truly lie beyond it pile up in the last bin and
empty its neighbours. A guard cell is a free background whose column is the objects' likelihood in
a cell beyond the bins, so the fractions remain those within them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from binference._checks import as_float
from binference._types import Array
from binference.bins import Basis, Bins
from binference.inference.corrections.probe import Probe, on_measurement
from binference.inputs import Likelihoods
from binference.inputs.amendments import Recipe, guard_cells, guard_columns, outer_source
from binference.inputs.tables.masked import masked_cells
from binference.model import squares
from binference.rows.build import CHUNK_ENTRIES

_GAIN = 3.0  # in log-likelihood, beyond one for each guard cell that is used
_SUSPECT = 5.0  # twice the predicted gain from one cell, at which the fit is made
_LEAST_COUNT = 2.0  # objects from beyond an edge would be counted in the bins along it
_REACH = 4  # of the guard cells, in ranges of the bins
_GROWTH = 1.5  # of their widths


class Side(NamedTuple):
    """The cells beyond one edge, and the bins along it; `axis` is None for the masked cells."""

    edges: list[Array]
    mask: Array
    border: Array
    axis: int | None

    def record(self) -> Recipe:
        """Return the cells as plain data."""
        edges = [axis.tolist() for axis in self.edges]
        return {"edges": edges, "cells": np.flatnonzero(self.mask).tolist()}

    def trimmed(self, used: Array) -> Side:
        """Keep the cells that are `used`, and those between them and the bins."""
        mask = np.zeros_like(self.mask)
        mask[self.mask] = used
        if self.axis is not None:
            inwards = np.flip(mask, self.axis)
            mask = np.flip(np.logical_or.accumulate(inwards, self.axis), self.axis)
        return self._replace(mask=mask)


def read_bounds(bounds: Any, bins: Bins) -> Array | None:
    """Return the least and greatest true value on each axis; None if nothing lies off the bins."""
    if bounds is None:
        return np.tile([-np.inf, np.inf], (bins.ndim, 1))
    if isinstance(bounds, str) and bounds == "bins":
        return None
    bins.require_ordered("bounds")
    given = np.array(bounds, object)
    if given.shape != (bins.ndim, 2) and (given.shape, bins.ndim) != ((2,), 1):
        raise ValueError(
            f"bounds must be 'bins', or a pair (low, high) for each of the {bins.ndim} axes, with "
            f"None for no limit; not {bounds!r:.60}."
        )
    limits = as_float(np.where(np.equal(given, np.array(None)), [-np.inf, np.inf], given), "bounds")
    limits = limits.reshape(-1, 2)
    for (low, high), edges in zip(limits, bins.edges, strict=True):
        slack = 1e-9 * np.ptp(edges)
        if not (low <= edges.min() + slack and high >= edges.max() - slack):
            raise ValueError(
                f"bounds from {low:g} to {high:g} do not hold the bins, which run from "
                f"{edges.min():g} to {edges.max():g}. End the bins at the bounds."
            )
    return limits


def guarded(probe: Probe, limits: Array | None) -> Probe:
    """Return the probe with guard cells wherever they clearly raise the likelihood."""
    data, factor = probe.data, on_measurement(probe.data)
    # Beyond a tabulated selection on the measurement, certain detection gives the least gain.
    unknown = factor is not None and not callable(factor.values)
    if limits is None or outer_source(data) is None or not data.bins.ordered:
        return probe
    if factor is not None and unknown and factor.scale != "probability":
        return probe
    limits = np.clip(limits, *getattr(data.source, "domain", (-np.inf, np.inf)))
    sides = [] if data.source is None else list(_edges(data.basis, limits))
    sides = [side for side in sides + _holes(data) if _suspect(probe, side)]
    if not sides:
        return probe
    wide = probe.amended({"guards": [side.record() for side in sides]})
    sizes = [int(side.mask.sum()) for side in sides]
    used = wide.best[-sum(sizes) :] > 0.1
    if not (used.any() and wide.peak - probe.peak - used.sum() > _GAIN):
        return probe
    parts = zip(sides, np.split(used, np.cumsum(sizes)[:-1]), strict=True)
    sides = [side.trimmed(own) for side, own in parts if own.any()]
    if factor is not None and unknown:
        _require_complete(factor.on_pieces(data.basis, data.basis.piece_bin < 0), probe, sides)
    return probe.amended({"guards": [side.record() for side in sides]})


def _edges(basis: Basis, limits: Array) -> Iterator[Side]:
    # Guard cells are flat, so beside a finer basis they start narrower than its own cells.
    bins, parts = basis.bins, 1 if basis.trivial else 2 * basis.resolution
    for axis, index in enumerate(bins.axis_index):
        for last in (False, True):
            edges = list(bins.edges)
            edges[axis] = _beyond(bins, axis, last, limits[axis], parts)
            if len(edges[axis]) > 1:
                everywhere = np.ones([len(own) - 1 for own in edges], bool)
                yield Side(edges, everywhere, index == last * (bins.shape[axis] - 1), axis)


def _holes(data: Likelihoods) -> list[Side]:
    """Return the masked cells, which for a table are its own columns."""
    grid = data.basis.cells if data.source is None else data.bins
    if data.bins.mask is None:
        return []
    from scipy.ndimage import binary_dilation

    border = data.bins.flatten(binary_dilation(~data.bins.mask))
    return [Side(list(grid.edges), masked_cells(grid), border, None)]


def _beyond(bins: Bins, axis: int, last: bool, limits: Array, parts: int) -> Array:
    """Return edges that run outwards from one end, with ever wider cells, up to the limits."""
    outwards = slice(None, None, 1 if last else -1)
    u, z = bins.u_edges[axis][outwards], bins.edges[axis][outwards]
    step = (u[-1] - u[-2]) / parts
    distances = np.cumsum(np.maximum(1, _GROWTH ** np.arange(-1, 24)))
    distances = distances[: distances.searchsorted(_REACH * np.ptp(u) / abs(step)) + 1]
    with np.errstate(all="ignore"):
        edges = np.append(
            z[-1], np.clip(bins.measures[axis].inverse(u[-1] + step * distances), *limits)
        )
        advances = np.diff(bins.measures[axis].forward(edges)) / step > 1e-6
    return edges[: 1 + np.logical_and.accumulate(advances & np.isfinite(edges[1:])).sum()]


def _suspect(probe: Probe, side: Side) -> bool:
    """Say whether any one cell promises a gain, from the objects that reach the edge alone."""
    data = probe.data
    if probe.counts[side.border].sum() < _LEAST_COUNT:
        return False
    columns = np.append(side.border[data.basis.piece_bin], np.zeros(len(data.backgrounds)))
    outside = data._converted.per_object.get("outside_fraction", 0.0)
    # Samples may lie beyond an edge and leave the bin beside it empty.
    gappy = hasattr(data.source, "overlaps") and outside > 0
    near = np.flatnonzero((data.values @ columns > 1e-4) | gappy)
    try:
        (cells,) = guard_cells(data.bins, [side.record()])
        parts = np.array_split(near, 1 + len(near) * cells.K // (16 * CHUNK_ENTRIES))
        sums = [sum(terms) for terms in zip(*(_sums(probe, cells, i) for i in parts), strict=True)]
    except (ValueError, IndexError, ArithmeticError):
        return False  # the likelihood, the measure or the selection is not defined there
    score, information, cross, gain = sums
    centre = probe.centre
    white = squares.times(cross * centre.rates, probe.root.T)
    # The score test, with the other rates refitted by a Newton step.
    score = score - 1 - white @ squares.times(centre.rates * (centre.slope - 1), probe.root.T)
    information = np.maximum(information - (white**2).sum(axis=1), 1e-12 * information) + 1e-300
    doubled = np.maximum(np.maximum(score, 0) ** 2 / information, 2 * (gain - 1))
    return bool(doubled.max() > _SUSPECT + 2 * np.log(side.border.sum()))


def _sums(probe: Probe, cells: Bins, index: Array) -> tuple[Array, Array, Array, Array]:
    """Return each cell's score, its variance and covariances, and the gain from one object."""
    data, design = probe.data, probe.model.layout.design
    values, weights = data.values[index], data.weights[index]
    mixed = values @ design(probe.centre.rates)
    source = outer_source(data)
    assert source is not None
    logs = guard_columns(source.subset(index), data.selection, cells)
    if "outside_fraction" not in data._converted.per_object and np.isnan(logs).any():
        raise ValueError("A function of the user's is not a likelihood in these cells.")
    logs -= (np.log(mixed) + data.log_scale[index])[:, None]
    ratios = np.exp(np.minimum(np.fmax(logs, -300.0), 30.0))
    cross = design.collect((ratios * (weights / mixed)[:, None]).T @ values)
    return weights @ ratios, weights @ ratios**2, cross, weights @ np.log1p(ratios)


def _require_complete(efficiency: Array, probe: Probe, sides: list[Side]) -> None:
    border = np.any([side.border for side in sides], axis=0)
    if efficiency[border[probe.data.basis.piece_bin]].min() < 0.99:
        raise ValueError(
            "The population runs past the bins, which would distort them, and the selection on "
            "the measurement is unknown there. Widen the bins and the selection, or give it as a "
            "function. If nothing can lie beyond the bins, pass bounds='bins'."
        )
