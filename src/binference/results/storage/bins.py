"""Bins as plain data."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from binference._archive import storable
from binference._types import Array
from binference.bins import Bins, Measure

_KNOTS = 1 << 13  # of the table of a custom measure, unless the cells alone need more


def bins_record(bins: Bins, resolution: int = 1) -> dict[str, Any]:
    """Describe `bins`. A custom measure is exact at the edges and centres of `resolution` cells."""
    if bins.labels is not None:
        return {"labels": stored_labels(bins), "positions": bins.positions}
    axes = [
        {"name": storable(name), "edges": edges, "measure": _measure(measure, edges, resolution)}
        for name, edges, measure in zip(bins.names, bins.edges, bins.measures, strict=True)
    ]
    return {"axes": axes, "mask": bins.mask}


def bins_from(record: dict[str, Any]) -> Bins:
    """Return the bins that `bins_record` described."""
    if "labels" in record:
        return Bins.categories(record["labels"], record["positions"])
    axes = record["axes"]
    return Bins.grid(
        *(axis["edges"] for axis in axes),
        measure=[_measure_from(axis["measure"]) for axis in axes],
        mask=record["mask"],
        names=[axis["name"] for axis in axes],
    )


def stored_labels(bins: Bins) -> list[Any]:
    """Return the labels as a file holds them, numbered if their texts would be alike."""
    labels = [storable(label) for label in bins.labels or ()]
    distinct = len(set(labels)) == len(labels)
    return labels if distinct else [f"{label} ({k})" for k, label in enumerate(labels)]


def _measure(measure: Measure, edges: Array, resolution: int) -> Any:
    if measure.is_linear or (measure.name == "log" and measure == Measure.log()):
        return "linear" if measure.is_linear else "log"
    edges = np.sort(edges)
    ends = measure.forward(edges)
    steps = 2 * resolution * max(1, _KNOTS // (2 * resolution * len(edges)))
    u = np.append(ends[:-1, None] + np.diff(ends)[:, None] * np.arange(steps) / steps, ends[-1])
    z = np.array(measure.inverse(u), float)
    z[::steps] = edges
    return {"name": str(measure.name), "z": z, "u": u}


def _measure_from(record: Any) -> Any:
    return (
        record if isinstance(record, str) else _Tabulated(record["z"], record["u"], record["name"])
    )


class _Tabulated(Measure):
    """A custom measure after loading, which equals the one that it was tabulated from."""

    _table: tuple[Array, Array]

    def __init__(self, z: Array, u: Array, name: str) -> None:
        vars(self)["_table"] = z, u
        # Straight lines carry the table beyond the edges, where differences are taken too.
        z, u = (np.r_[v[0] - 1e9 * (v[1] - v[0]), v, v[-1] + 1e9 * (v[-1] - v[-2])] for v in (z, u))
        interpolate: Any = np.interp
        forward, inverse = partial(interpolate, xp=z, fp=u), partial(interpolate, xp=u, fp=z)
        super().__init__(forward, inverse, name=name)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Measure):
            return NotImplemented
        z, u = self._table
        with np.errstate(all="ignore"):
            return bool(np.allclose(other.forward(z), u, 0, 1e-9 * np.ptp(u)))
