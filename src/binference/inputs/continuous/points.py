"""Populations with mass at given points, alone or beside bins."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from binference._checks import as_float, refuse
from binference._types import Array
from binference.bins import Basis, Bins
from binference.inputs.continuous.outside import OUTSIDE_HINT, warn_of_strays
from binference.inputs.source import Converted, Convertible
from binference.rows.build import assemble, exponentiate
from binference.rows.passes import dense

Built = TypeVar("Built", bound=Convertible)


class Measured(Protocol):
    """A `Source` of noisy measurements, whose likelihoods can be evaluated at single points."""

    @property
    def constructor(self) -> str:
        """The name of the method that made it."""

    def __len__(self) -> int: ...

    def convert(self, basis: Basis, weight: Any = None) -> Converted:
        """Average each likelihood over each piece of `basis`."""

    def subset(self, index: Any) -> Measured:
        """Return the source of the objects at `index`."""

    def log_at(self, points: Array) -> Array:
        """Return (N, points) log-likelihoods, with ``+inf`` where an exact value is met."""

    def distance(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return how many sigma each object is outside a range, and its `loss`."""


def as_grid(bins: Any) -> Basis:
    """Return the basis of `bins`, which must have positions."""
    if bins is None:
        raise TypeError("bins is missing. Pass Bins, such as Bins.linear(0, 3, 30), or a Basis.")
    basis = Basis.coerce(bins)
    basis.bins.require_ordered("A likelihood that is a function of the true value")
    return basis


def build(
    cls: type[Built], source: Measured, bins: Any, points: Any, options: dict[str, Any]
) -> Built:
    """Make the likelihoods of `source` on bins, on points, or on both."""
    if points is None:
        warn_of_strays(*source.distance(*as_grid(bins).bins.extent), options)
        return cls._from_source(source, bins, **options)
    points = _as_points(points)
    basis = None if bins is None else as_grid(bins)
    if basis is not None and not (basis.trivial and basis.bins.ndim == 1):
        raise ValueError("points can only stand beside plain 1-D Bins. Leave out the Basis.")
    span = points if basis is None else np.append(points, basis.bins.edges[0])
    sigmas, lost = source.distance(span.min(keepdims=True), span.max(keepdims=True))
    warn_of_strays(sigmas, lost, options, guardable=False)
    converted = _convert(source, points, basis, lost)
    meta: dict[str, Any] = {"constructor": source.constructor}
    if basis is None:
        labels, positions = points.tolist(), points
    else:
        labels = [f"exactly {point!r}" for point in points.tolist()]
        labels += [basis.bins.describe(k) for k in range(basis.bins.K)]
        positions = np.append(points, basis.bins.centers)
        meta["extents"] = np.hstack([[points, points], basis.bins.bounds[..., 0]])
    converted = replace(converted, meta=meta)
    return cls._from_converted(converted, Bins.categories(labels, positions), **options)


def _as_points(points: Any) -> Array:
    points = np.array(as_float(points, "points"), ndmin=1)
    if points.ndim != 1 or not points.size:
        raise ValueError(f"points must be a number or a 1-D array, not of shape {points.shape}.")
    refuse(~np.isfinite(points), points, "points is not finite", "Remove them.")
    repeated = np.ones(len(points), bool)
    repeated[np.unique(points, return_index=True)[1]] = False
    refuse(repeated, points, "points repeats a value", "Give each point once.")
    return points


def _convert(source: Measured, points: Array, basis: Basis | None, lost: Array) -> Converted:
    def chunk(rows: slice) -> tuple[Array, Array]:
        part = source.subset(rows)
        logs = part.log_at(points)
        if basis is not None:
            binned = part.convert(basis)
            with np.errstate(divide="ignore"):
                logs = np.hstack([logs, np.log(dense(binned.values)) + binned.log_scale[:, None]])
        # An exact value on a point has a probability there, which outweighs any density.
        on_point = (logs == np.inf).any(axis=1)
        logs[on_point] = np.where(logs[on_point] == np.inf, 0.0, -np.inf)
        logs[lost[rows] != 0] = -np.inf
        block, log_scale = exponentiate(logs)
        return block, log_scale + lost[rows]

    width = len(points) + (0 if basis is None else basis.n_pieces)
    return Converted(*assemble(len(source), width, chunk), empty_hint=OUTSIDE_HINT)
