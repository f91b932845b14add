"""Reading any histogram that follows the Unified Histogram Interface."""

from __future__ import annotations

from dataclasses import dataclass
from inspect import signature
from itertools import product
from typing import Any

import numpy as np

from binference._checks import as_float, refuse
from binference._labels import match_labels
from binference._types import Array
from binference.bins import Bins
from binference.bins.edges import span_text
from binference.inputs.binned.counts import WHOLE
from binference.results.units import among_edges


@dataclass(frozen=True)
class Axis:
    """The edges or the labels of one axis, and whatever it is called."""

    edges: Array | None
    labels: list[Any]
    names: tuple[str, ...]


@dataclass(frozen=True)
class Grid:
    """Some axes of a histogram. Its cells are in C order, with both flow bins on every axis."""

    axes: tuple[Axis, ...]

    @property
    def ordered(self) -> bool:
        """Whether every axis has edges."""
        return all(axis.edges is not None for axis in self.axes)

    @property
    def names(self) -> tuple[str | None, ...]:
        """The name of each axis, if it has one."""
        return tuple(next(iter(axis.names), None) for axis in self.axes)

    @property
    def inner(self) -> Array:
        """Which cells are not flow bins."""
        return np.pad(np.ones([len(axis.labels) for axis in self.axes], bool), 1).ravel()

    def bins(self) -> Bins:
        """Return a grid, or if any axis is discrete, a category for each cell."""
        if self.ordered:
            return Bins.grid(*(axis.edges for axis in self.axes), names=self.names)
        if len(self.axes) == 1:
            return Bins.categories(self.axes[0].labels)
        cells = product(*(axis.labels for axis in self.axes))
        return Bins.categories([", ".join(map(str, cell)) for cell in cells])

    def points(self, bins: Bins, name: str) -> Array:
        """Return a value in each cell, after checking that no cell straddles an edge of `bins`."""
        own = self.bins()
        if own.labels is not None and bins.labels is not None:
            # ROOT keeps every label as text.
            order = match_labels(map(str, bins.labels), map(str, own.labels), name)
            labels = np.full(len(self.inner), None)
            labels[self.inner] = np.fromiter(bins.labels, object)[order]
            return labels
        order = np.arange(own.ndim)
        if None not in own.names and len(set(own.names)) > 1 and set(own.names) == set(bins.names):
            order = match_labels(own.names, bins.names, name)
        edges = [own.edges[a] for a in order] if own.ordered else []
        if len(edges) != len(bins.edges) or not all(map(among_edges, bins.edges, edges)):
            raise ValueError(
                f"{name} has {own!r}, which cannot be merged into {bins!r}. Fill it on the same "
                "edges, or on finer ones that include them."
            )
        ends = [np.sign(e[-1] - e[0]) * np.inf for e in own.edges]
        middles = [
            np.r_[-end, (e[1:] + e[:-1]) / 2, end] for e, end in zip(own.edges, ends, strict=True)
        ]
        points = np.stack(np.meshgrid(*middles, indexing="ij"), -1).reshape(-1, own.ndim)[:, order]
        return points if own.ndim > 1 else points[:, 0]


@dataclass(frozen=True)
class Contents:
    """A copy of a histogram: the sums of the weights and of their squares, with flow bins."""

    name: str
    grid: Grid
    values: Array
    squares: Array | None

    def on(self, bins: Bins, array: Array) -> Array:
        """Sum `array`, which has an entry for each cell, into `bins`."""
        index = bins.index(self.grid.points(bins, self.name))
        return np.bincount(index[index >= 0], array.ravel()[index >= 0], bins.K)

    def variances(self) -> Array:
        """Return the sums of the squared weights, or refuse a histogram that has lost them."""
        if self.squares is None:
            raise ValueError(
                f"{self.name} was weighted or scaled, but holds no sums of squared weights, so its "
                "number of events is unknown. Fill it with Weight storage, or Sumw2 in ROOT. If it "
                "is exact, pass scale= for a response, or sd= for a background."
            )
        return self.squares


def read(histogram: Any, name: str) -> Contents:
    """Copy a histogram of hist, boost-histogram, uproot or any other UHI package."""
    if not all(hasattr(histogram, part) for part in ("kind", "axes", "values", "variances")):
        raise TypeError(
            f"{name} must be a histogram of hist, boost-histogram or uproot, not "
            f"{type(histogram).__name__}. For arrays, use Response and Likelihoods.from_binned."
        )
    if histogram.kind != "COUNT":
        raise ValueError(f"{name} is a profile, which holds means. Pass a histogram of counts.")
    # Flow bins are outside the protocol. uproot has both on every axis, and no traits for them.
    flow = {"flow": True} if "flow" in signature(histogram.values).parameters else {}
    lacking = [
        [int(not getattr(axis.traits, side, bool(flow))) for side in ("underflow", "overflow")]
        if flow
        else [1, 1]
        for axis in histogram.axes
    ]
    values = np.pad(as_float(histogram.values(**flow), name), lacking)
    refuse(~np.isfinite(values), values, f"{name}, with its flow bins, is not finite", "Refill it.")
    squares = histogram.variances(**flow)
    squares = None if squares is None else np.pad(as_float(squares, name), lacking)
    # Without Sumw2, uproot gives the values as the variances, whatever the weights were.
    if squares is None or np.array_equal(squares, values.clip(0)):
        squares = values if (np.abs(values - np.rint(values).clip(0)) <= WHOLE).all() else None
    return Contents(name, Grid(tuple(map(_axis, histogram.axes))), values, squares)


def _axis(axis: Any) -> Axis:
    cells = [axis[i] for i in range(len(axis))]
    if hasattr(axis, "member"):  # uproot, where nearly every axis is named xaxis, yaxis or zaxis
        names = [axis.member("fTitle")]
    else:
        names = [getattr(axis, key, None) for key in ("name", "label", "metadata")]
    named = tuple(dict.fromkeys(name for name in names if name and isinstance(name, str)))
    if axis.traits.discrete:
        return Axis(None, cells, named)
    edges = np.array([cells[0][0], *(high for _, high in cells)], float)
    return Axis(edges, [span_text(*cell) for cell in cells], named)


def split(contents: Contents, truth_axis: Any) -> tuple[Grid, Grid, list[int]]:
    """Return the measured axes, the true ones, and the positions of both in that order."""
    axes, true = contents.grid.axes, []
    for key in truth_axis if isinstance(truth_axis, list | tuple) else [truth_axis]:
        found = [n for n, axis in enumerate(axes) if key in (n, n - len(axes), *axis.names)]
        if len(found) != 1:
            raise ValueError(
                f"truth_axis {key!r} must pick one axis of {contents.name}, whose axes are called "
                f"{contents.grid.names}. Give its name, or its number from 0."
            )
        true += found
    measured = [n for n in range(len(axes)) if n not in true]
    if not (true and measured) or len(set(true)) < len(true):
        raise ValueError(
            f"truth_axis must list each true axis once, and leave at least one of the {len(axes)} "
            f"axes of {contents.name} as measured, but it is {truth_axis!r}."
        )
    return (
        Grid(tuple(axes[n] for n in measured)),
        Grid(tuple(axes[n] for n in true)),
        measured + true,
    )
