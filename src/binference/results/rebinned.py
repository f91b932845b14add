"""A posterior in merged bins: reporting units, and the marginals and slices of a grid."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from binference._checks import frozen
from binference._types import Array, Matrix
from binference.results import units as parse
from binference.results.report import Report

_LEAST_ESS = 0.3  # relative; a unit with less is empty, and takes its limit from its bins


class Regrouping(Report):
    """A report whose bins can be merged."""

    def rebin(self, units: Any, depth: int | None = None) -> Rebinned:
        """Sum the bins into reporting units, draw by draw.

        Parameters
        ----------
        units
            Any of these; every bin must be in exactly one unit.

            - A dict from each unit to a list of its bins: labels of categories, numbers of ordered
              bins. For nested units, a dict of such dicts.
            - A dict or Series from each bin to its unit, or an array of K units (or of the grid's
              shape). For nested units, a DataFrame with a column for each level, outermost first.
            - Coarser `Bins`, whose edges are among those of the fit.
        depth : int, optional
            How many levels of nested units to keep; by default all, labelled by tuples.

        Returns
        -------
        Rebinned
            With the same summaries, limits and plots, each of which takes `which`.

        Examples
        --------
        >>> from binference import Bins, Likelihoods, infer
        >>> fish = Likelihoods(np.eye(3), Bins.categories(["a", "b", "c"]), weights=[200, 500, 300])
        >>> infer(fish, rng=0).rebin({"north": ["a", "c"], "south": ["b"]}).mean.round(2)
        array([0.5, 0.5])
        """
        return Rebinned(self, parse.read_units(self.bins, units, depth))

    def marginal(self, *axes: int | str) -> Rebinned:
        """Keep these axes of a grid, by name or number, and sum over the others.

        Examples
        --------
        >>> from binference import Bins, Likelihoods, infer
        >>> grid = Bins.grid([0, 1, 2], [0, 1, 2], names=["mass", "age"])
        >>> result = infer(Likelihoods(np.eye(4), grid, weights=[100, 300, 300, 300]), rng=0)
        >>> result.marginal("mass").mean.round(1)
        array([0.4, 0.6])
        >>> result.conditional({"mass": 0.5}).mean.round(2)
        array([0.25, 0.75])
        """
        return Rebinned(self, parse.along_axes(self.bins, axes, np.ones(self.bins.K, bool)))

    def conditional(self, given: Mapping[int | str, Any]) -> Rebinned:
        """Return the population along the other axes of a grid, within a slice of it.

        Its fractions sum to one within the slice, and its rates are those in the slice.

        Parameters
        ----------
        given : mapping
            From an axis, by name or number, to a value, which picks the bin that holds it, or to
            a pair of that axis's edges.
        """
        units = parse.sliced(self.bins, given)
        if self.unconstrained[units.index >= 0].all():
            raise ValueError(f"No bin can be seen at given={given!r}. Choose another slice.")
        return Rebinned(self, units)


class Rebinned(Regrouping):
    """The draws of a result in merged bins, as `rebin`, `marginal` and `conditional` give them.

    Attributes
    ----------
    bins : Bins
        The units.
    unconstrained : ndarray of bool
        The units in which no bin can be seen. One in which only some can is the sum of those: it
        is marked as "partial" in tables and plots, and has no upper limit.
    """

    def __init__(self, source: Report, units: parse.Units) -> None:
        self._source, self._index, self._matrix = source, units.index, units.matrix
        self._sliced = bool((units.index < 0).any())
        self.bins, self.n_chains = units.bins, source.n_chains
        self.unconstrained = frozen(self._sum(~source.unconstrained) == 0)
        self.samples = frozen(self._shares(source.samples))

    @cached_property
    def rates(self) -> Array:
        """The expected number of objects in each unit, detected or not, for each draw."""
        return frozen(self._sum(self._source.draws("rates")))

    @property
    def selected(self) -> Array:
        """The fractions of the detected population, for each draw."""
        return self._shares(self._source.draws("selected"))

    def __repr__(self) -> str:
        return f"Rebinned({self.bins}, from {self._source.bins.K} bins, {len(self.samples)} draws)"

    def _sum(self, values: Array) -> Array:
        return np.ascontiguousarray(values @ self._matrix)

    def _shares(self, values: Array) -> Array:
        if not self._sliced:
            return self._sum(values)
        sums = self._sum(values) + 1e-300 * ~self.unconstrained  # an empty slice may underflow
        return sums / sums.sum(axis=-1, keepdims=True)

    @cached_property
    def _partial(self) -> Array:
        source = self._source
        return (self._sum(source.unconstrained | source._partial) > 0) & ~self.unconstrained

    @property
    def _masses(self) -> Matrix:
        return self._matrix.T @ self._source._masses

    @property
    def _occupancy(self) -> Array:
        return self._sum(self._source._occupancy)

    @property
    def _concentrations(self) -> Array | None:
        alpha = self._source._concentrations
        return None if alpha is None else self._sum(alpha)

    @property
    def _tilted_draws(self) -> Array:
        return self._sum(self._source._tilted_draws)

    def _upper_limit(self, level: float, quantity: str, refit: bool) -> Array:
        """A unit's limit is at least that of each of its bins that may be empty."""
        source, upper = self._source, self._reweighted_limit(level, quantity, _LEAST_ESS)
        if (empty := source._limits & (self._index >= 0)).any():
            floors, unit = source._upper_limit(level, quantity, refit)[empty], self._index[empty]
            if self._sliced and quantity != "rates":
                sums = self._sum(source.draws(quantity))
                others = np.median(sums.sum(axis=1, keepdims=True) - sums, axis=0)
                floors = floors / (floors + others[unit] + 1e-300)
            np.fmax.at(upper, unit, floors)
            upper[unit[np.isnan(floors)]] = np.nan
        return upper

    def _information_ratio(self, masses: Matrix) -> Array:
        return self._source._information_ratio(masses)

    def _mixing(self, chains: Array | None = None) -> dict[str, Array]:
        return self._source._mixing(self.chains if chains is None else chains)

    def _stack(self, quantity: str) -> Array:
        return (self._sum if quantity == "rates" else self._shares)(self._source._stack(quantity))

    def _title(self, contents: str) -> str:
        return self._source._title(contents + " within a slice" * self._sliced)

    def _notes(self) -> list[str]:
        return self._source._notes()
