"""True populations to simulate from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from binference._checks import as_choice
from binference._types import Array
from binference.bins import Bins, Density

_CELLS = 2048  # true values are drawn flat within about this many cells, or 8 times more on a grid


def _peak(t: Array, centre: float, width: float) -> Array:
    return np.exp(-0.5 * ((t - centre) / width) ** 2) / width


def _spikes(t: Array) -> Array:
    spikes = ((0.2, 0.22), (0.3, 0.41), (0.15, 0.47), (0.1, 0.73))
    return 0.25 * _peak(t, 0.45, 0.2) + sum(mass * _peak(t, at, 0.01) for mass, at in spikes)


# Densities of t, which rises from 0 to 1 along an axis, in the measure of the bins.
_SHAPES: dict[str, Callable[[Array], Array]] = {
    "flat": np.ones_like,
    "skewed": lambda t: t**2 * np.exp(-((t / 0.2) ** 1.5)),
    "narrow": lambda t: _peak(t, 0.25, 0.06),
    "top hat": lambda t: 1.0 * (np.abs(t - 0.4) < 0.2),
    "bimodal": lambda t: 0.6 * _peak(t, 0.3, 0.08) + 0.4 * _peak(t, 0.7, 0.06),
    "spiky": _spikes,
    "outlying": lambda t: 0.98 * _peak(t, 0.3, 0.08) + 0.02 * _peak(t, 0.85, 0.03),
    "falling": lambda t: 10 ** (-4 * t),
}


def population(shape: Any, bins: Bins) -> Array:
    """Return the fractions of a population in each bin.

    Parameters
    ----------
    shape : str, array_like of shape (K,), mapping, callable, distribution or Density
        The mass in each bin, a density, which is cut to the bins, or one of these, which span
        the bins and apply to each axis of a grid: "flat"; "skewed", like a survey's redshifts;
        "narrow"; "top hat"; "bimodal"; "spiky"; "outlying", with a distant group of 2%; and
        "falling", over four decades. The mocks take the same forms.
    bins : Bins

    Returns
    -------
    ndarray of shape (K,)

    Examples
    --------
    >>> population("top hat", Bins.linear(0, 1, 5)).round(2)
    array([0. , 0.5, 0.5, 0. , 0. ])
    """
    if not isinstance(bins, Bins):
        raise TypeError(f"bins must be Bins, like Bins.linear(0, 3, 30), not {bins!r:.60}.")
    cells, parents = fine_cells(bins)
    return np.bincount(parents, masses(shape, bins, cells, "population"), bins.K)


def fine_cells(bins: Bins) -> tuple[Bins, Array]:
    """Return cells within which a population may be taken as flat, and the bin of each."""
    if not bins.ordered:
        return bins, np.arange(bins.K)
    per_bin = _CELLS * (1 if bins.ndim == 1 else 8) // bins.K
    return bins.refine(1 + int(per_bin ** (1 / bins.ndim)))


def masses(shape: Any, bins: Bins, cells: Bins, name: str) -> Array:
    """Return the normalised mass in each of `cells`, of a distribution on `bins`."""
    if isinstance(shape, str):
        density = _SHAPES[as_choice(shape, name, _SHAPES)]
        if not bins.ordered:
            shape = density((np.arange(bins.K) + 0.5) / bins.K)
        elif shape != "flat":
            shape = partial(stretched, lambda t: density(t).prod(axis=-1), bins)
    if bins.ordered:
        found = Density.coerce(shape, bins, "mass", name).masses(cells)
    else:
        found = bins.per_bin(shape, name)
    if found.ndim != 1 or not (np.all(found >= 0) and 0 < found.sum() < np.inf):
        raise ValueError(f"{name} must be one distribution, with some mass inside the bins.")
    return found / found.sum()


@dataclass(frozen=True)
class Smooth(Density):
    """A density on the unit cube, stretched over `bins`, that changes little in a fine cell."""

    density: Callable[[Array], Array]
    bins: Bins

    def masses(self, bins: Bins) -> Array:
        """Integrate by Gauss's rule of two points on each axis."""
        nodes = product(0.5 + np.array([-0.5, 0.5]) / np.sqrt(3), repeat=bins.ndim)
        points = (bins.points(np.arange(bins.K), np.array(t)) for t in nodes)
        values = [stretched(self.density, self.bins, z) / abs(bins.jacobian(z)) for z in points]
        return np.mean(values, axis=0) * bins.widths


def stretched(density: Callable[[Array], Array], bins: Bins, z: Array) -> Array:
    """Evaluate a density on the unit cube, with the axes last, at values `z` of the bins."""
    columns = [z] if bins.ndim == 1 else np.moveaxis(z, -1, 0)
    t = [
        np.abs(measure.forward(column) - u.min()) / np.ptp(u)
        for column, measure, u in zip(columns, bins.measures, bins.u_edges, strict=True)
    ]
    return density(np.stack(t, axis=-1)) * np.abs(bins.jacobian(z))
