"""Reporting units: named groups of bins, which may be nested."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from binference._arrays import indicator
from binference._checks import as_count, as_float
from binference._labels import axis_labels, first_labels, plain_labels
from binference._types import Array, Matrix
from binference.bins import Bins
from binference.bins.per_bin import bin_order

Path = tuple[Any, ...]  # the names of a bin's units, from the outermost level inwards


class Units(NamedTuple):
    """A partition of K bins.

    Attributes
    ----------
    bins : Bins
        The units: categories, or coarser ordered bins.
    index : ndarray of int of shape (K,)
        The unit of each bin; -1 for those outside a slice.
    """

    bins: Bins
    index: Array  # type: ignore[assignment]

    @property
    def matrix(self) -> Matrix:
        """The sparse (K, units) matrix that sums bins into units: ``values @ matrix``."""
        return indicator(self.index, self.bins.K)


def read_units(bins: Bins, units: Any, depth: int | None = None) -> Units:
    """Read `units` in any form of `PopulationResult.rebin`.

    Examples
    --------
    >>> stocks = Bins.categories(["a", "b", "c"])
    >>> nested = {"north": {"coast": ["c"], "inland": ["a"]}, "south": {"coast": ["b"]}}
    >>> read_units(stocks, nested).bins.labels
    (('north', 'coast'), ('north', 'inland'), ('south', 'coast'))
    >>> read_units(stocks, nested, depth=1).index
    array([0, 1, 0])
    """
    if isinstance(units, tuple) and units and isinstance(units[0], Bins):
        units = units[0]  # as `Bins.coarsen` returns them
    if isinstance(units, Bins):
        return _coarser(bins, units)
    listed = isinstance(units, Mapping) and any(map(_is_collection, units.values()))
    paths, order = _from_members(bins, units) if listed else _from_bins(bins, units)
    depth = None if depth is None else as_count(depth, "depth")
    distinct = list(dict.fromkeys(path[:depth] for path in order))
    number = {unit: u for u, unit in enumerate(distinct)}
    labels = [unit[0] for unit in distinct] if max(map(len, distinct)) == 1 else distinct
    return Units(Bins.categories(labels), np.array([number[path[:depth]] for path in paths]))


def along_axes(bins: Bins, axes: Iterable[int | str], kept: Array) -> Units:
    """Return the grid of some `axes`, into which the `kept` bins are summed."""
    bins.require_ordered("A marginal")
    numbers = [axis_number(bins, axis) for axis in axes]
    if not numbers or len(set(numbers)) < len(numbers):
        raise ValueError(f"At least one axis of {bins} must be kept, and each only once.")
    where = tuple(bins.axis_index[axis] for axis in numbers)
    mask = np.zeros([bins.shape[axis] for axis in numbers], bool)
    mask[tuple(index[kept] for index in where)] = True
    grid = Bins.grid(
        *(bins.edges[axis] for axis in numbers),
        measure=[bins.measures[axis] for axis in numbers],
        mask=mask,
        names=[bins.names[axis] for axis in numbers],
    )
    return Units(grid, np.where(kept, grid.unflatten(np.arange(grid.K), -1)[where], -1))


def sliced(bins: Bins, given: Mapping[int | str, Any]) -> Units:
    """Return the other axes of a grid, where those in `given` have a value or lie in a range."""
    if not isinstance(given, Mapping):
        raise TypeError(f"given must map axes to values, as {{0: 1.5}} does, not {given!r:.60}.")
    bins.require_ordered("A conditional")
    kept, fixed = np.ones(bins.K, bool), [axis_number(bins, axis) for axis in given]
    for axis, (key, value) in zip(fixed, given.items(), strict=True):
        line, value = Bins(bins.edges[axis]), as_float(value, "given")
        if not value.ndim:
            inside = np.arange(line.K) == line.index(value)
        elif value.shape == (2,) and among_edges(value, line.edges[0]):
            inside = (line.centers > value.min()) & (line.centers < value.max())
        else:
            raise ValueError(
                f"given[{key!r}] must be one value or two edges of {line}, not {value}."
            )
        kept &= inside[bins.axis_index[axis]]
    if not kept.any():
        raise ValueError(f"given={given!r} picks no bin of {bins}.")
    return along_axes(bins, [axis for axis in range(bins.ndim) if axis not in fixed], kept)


def axis_number(bins: Bins, axis: int | str) -> int:
    """Return the number of an axis that is given by its name or its number."""
    known: Any = bins.names if isinstance(axis, str) else range(bins.ndim)
    if axis not in known:
        raise ValueError(f"{bins} has no axis {axis!r}. Give its name, or its number from 0.")
    return int(known.index(axis))


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _members(units: Any, path: Path = ()) -> Iterator[tuple[Any, Path]]:
    if isinstance(units, Mapping):
        for unit, inner in zip(plain_labels(units), units.values(), strict=True):
            yield from _members(inner, (*path, unit))
    else:
        for member in plain_labels(units if _is_collection(units) else [units]):
            yield member, path


def _from_members(bins: Bins, units: Any) -> tuple[list[Path], list[Path]]:
    """Return each bin's path, and the paths as they were listed."""
    listed = list(_members(units))
    members, order = [member for member, _ in listed], [path for _, path in listed]
    if bins.ordered and (absent := sorted(set(range(bins.K)) - set(members))):
        raise ValueError(
            f"units leaves out the bins {first_labels(absent)}. List every bin number in one "
            'unit; those of no interest can share one, such as "other".'
        )
    return [order[k] for k in bin_order(bins, members, "units", strict=True)], order


def _from_bins(bins: Bins, units: Any) -> tuple[list[Path], list[Path]]:
    """Return each bin's path, and the paths in rising order of numbers or else as they come."""
    if isinstance(units, Mapping):
        table = np.fromiter(units.values(), object)[bin_order(bins, units, "units", strict=True)]
    else:
        table, labels = np.array(units, object), axis_labels(units, 0)
        if bins.ndim > 1 and sorted(table.shape) == sorted(bins.shape):
            table = table.ravel()[_grid_positions(bins, units)]
        elif table.ndim in (1, 2) and (len(table) == bins.K or labels is not None):
            table = table[bin_order(bins, labels, "units")]
        else:
            raise ValueError(
                f"units must name a unit for each of the {bins.K} bins, but has shape "
                f"{table.shape}. To list each unit's bins, pass a dict of lists."
            )
    paths = [tuple(plain_labels(row)) for row in table.reshape(bins.K, -1)]
    if blank := [bins.describe(k) for k, path in enumerate(paths) if any(map(is_missing, path))]:
        raise ValueError(
            f'units has no unit for the bins {first_labels(blank)}. Give them one, like "other".'
        )
    if all(isinstance(unit, Real) for path in paths for unit in path):
        return paths, sorted(paths)
    outermost = {unit: n for n, unit in enumerate(dict.fromkeys(path[0] for path in paths))}
    return paths, sorted(paths, key=lambda path: outermost[path[0]])


def is_missing(unit: Any) -> bool:
    """Say whether a label is None, NaN, NaT or the missing value of pandas."""
    # NaN differs from itself; pandas' own missing value does not even say whether it does.
    same = unit == unit
    return unit is None or not (same is True or same is np.True_)


def _grid_positions(bins: Bins, grid: Any) -> Array:
    """Return where each bin lies in the flattened `grid`, whose axes may be labelled."""
    positions: Any = np.arange(np.size(grid)).reshape(np.shape(grid))
    if hasattr(grid, "dims"):
        positions = grid.copy(data=positions)
    elif hasattr(grid, "iloc"):
        positions = type(grid)(positions, *grid.axes)
    return bins.per_bin(positions, "units").astype(int)


def _coarser(bins: Bins, coarse: Bins) -> Units:
    for each in (bins, coarse):
        each.require_ordered("Bins as units")
    aligned = coarse.ndim == bins.ndim and all(map(among_edges, coarse.edges, bins.edges))
    if not aligned or (index := coarse.index(bins.centers)).min() < 0:
        raise ValueError(
            f"units is {coarse}, which does not merge whole bins of {bins}. Take its edges from "
            "theirs, the first and the last included, or use bins.coarsen(factor)."
        )
    filled = np.bincount(index, minlength=coarse.K) > 0
    mask = coarse.unflatten(filled, fill=False)
    merged = Bins.grid(*coarse.edges, measure=bins.measures, mask=mask, names=bins.names)
    return Units(merged, (np.cumsum(filled) - 1)[index])


def among_edges(some: Array, edges: Array) -> bool:
    """Whether each of `some` is one of the `edges`, up to rounding."""
    rising = np.sort(edges)
    position = np.interp(some, rising, np.arange(len(rising)))
    inside = np.abs(some - np.clip(some, rising[0], rising[-1])) <= 1e-6 * np.diff(rising).min()
    return bool((inside & (np.abs(position - position.round()) < 1e-4)).all())
