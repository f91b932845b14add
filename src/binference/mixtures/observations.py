"""What the sampler needs to know about the data, and data that are exact values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from binference._types import Array
from binference.mixtures.family import Family, Groups
from binference.mixtures.state import Clusters, Mixtures, Stack

_BLOCK = 1 << 16  # numbers in a block of components by objects, which then stays in cache
_CELLS = 256  # of each kind, in coarse data


class Observations(ABC):
    """One kind of data.

    Attributes
    ----------
    family : Family
    n_rows : int
    n_objects : float
        The number of detected objects, which for weighted rows is not `n_rows`.
    work : int
        The cost of a pass over them, in exact values.
    complete : bool
        Whether the labels are all that is unknown about the objects.
    coarse : Observations or None
        A cheap approximation, on which many moves can be made for one pass over the data.
    """

    family: Family
    n_rows: int
    n_objects: float
    work: int
    complete = False
    coarse: Observations | None = None

    def imputed(
        self, mixtures: Mixtures, truths: Any, rng: np.random.Generator
    ) -> tuple[Observations, Any]:
        """Return the data that one cycle conditions on, and the `truths` to pass to the next."""
        return self, None

    def of_chains(self, chains: Array) -> Observations:
        """Return the data of some chains, which differ only in what was imputed."""
        return self

    @abstractmethod
    def log_likelihood(self, mixtures: Mixtures) -> Array:
        """Return that of each chain, with the labels summed out; NaN if it has no components."""

    @abstractmethod
    def refit(self, mixtures: Mixtures, rng: np.random.Generator) -> Clusters:
        """Draw the labels, and then the parameters of the components that they fill."""

    @abstractmethod
    def labels(self, mixtures: Mixtures, rng: np.random.Generator) -> Array:
        """Draw each row's component in each chain, as its place in ``parameters[live]``."""

    @abstractmethod
    def positions(self, n: int, rng: np.random.Generator) -> Array:
        """Return rough true values of up to `n` random objects, to start the chains from."""

    @abstractmethod
    def identity(self) -> list[Any]:
        """Return arrays that tell these data from others."""


class Exact(Observations):
    """Values without errors.

    Parameters
    ----------
    family : Family
    values : ndarray of shape (n, ndim)
    """

    complete = True

    def __init__(self, family: Family, values: Array) -> None:
        self.family, self.values = family, values
        self.n_objects = self.n_rows = values.shape[-2]
        self.work = (self.n_rows + values.shape[-1] ** 3) * values.shape[-1]

    def log_likelihood(self, mixtures: Mixtures) -> Array:
        """Return the log-likelihood of each chain."""
        stack, total = Stack(mixtures), np.full(len(mixtures.hyper), np.nan)
        total[stack.chains] = sum(
            self._total(stack, part, stack.log_sum(logs)) for part, logs in self._blocks(stack)
        )
        return total

    def refit(self, mixtures: Mixtures, rng: np.random.Generator) -> Clusters:
        """Draw the labels, and then the parameters of the components that they fill."""
        live = mixtures.live
        chain, labels = np.nonzero(live)[0], self._all_labels(mixtures, rng)
        values, component = self._members(labels)
        sizes = np.bincount(component, minlength=len(chain))
        filled = sizes > 0
        groups = Groups(values, (np.cumsum(filled) - 1).take(component), sizes[filled])
        chain, old = chain[filled], mixtures.parameters[live][filled]
        parameters = self._update(old, mixtures.hyper[chain], groups, rng)
        if len(component) > len(labels) * self.n_rows:
            sizes = np.bincount(labels[:, : self.n_rows].ravel(), minlength=len(sizes))
        return Clusters(chain, parameters, groups.sizes, sizes[filled])

    def labels(self, mixtures: Mixtures, rng: np.random.Generator) -> Array:
        """Draw the component of each object."""
        return self._all_labels(mixtures, rng)[:, : self.n_rows]

    def positions(self, n: int, rng: np.random.Generator) -> Array:
        """Return some of the values."""
        return self.values[rng.permutation(self.n_rows)[:n]]

    def identity(self) -> list[Any]:
        """Return the values."""
        return [self.values]

    def _blocks(self, stack: Stack) -> Iterator[tuple[slice, Array]]:
        """Yield log densities in single precision, whose exponential is four times as fast."""
        n, ndim = self.values.shape[-2:]
        step = max(256, _BLOCK // (len(stack.chain) * ndim))
        for start in range(0, n, step):
            part = slice(start, start + step)
            yield part, self._log_densities(stack, part).astype(np.float32)

    def _all_labels(self, mixtures: Mixtures, rng: np.random.Generator) -> Array:
        stack = Stack(mixtures)
        labels = np.empty((len(stack.chains), self.values.shape[-2]), np.intp)
        for part, logs in self._blocks(stack):
            labels[stack.chains, part] = stack.draw(logs, rng)
        return labels

    def _log_densities(self, stack: Stack, part: slice) -> Array:
        return self.family.log_density(stack.parameters, self.values[part])

    def _total(self, stack: Stack, part: slice, logs: Array) -> Array:
        return logs.sum(axis=1, dtype=float)

    def _members(self, labels: Array) -> tuple[Array, Array]:
        """Return the values of all chains as one list, and the label of each."""
        return np.tile(self.values, (len(labels), 1)), labels.ravel()

    def _update(
        self, parameters: Array, hyper: Array, groups: Groups, rng: np.random.Generator
    ) -> Array:
        return self.family.update(parameters, hyper, groups, rng)


class Coarse(Exact):
    """A few weighted values that stand for many on a line: the median of each cell.

    Among many objects a merge is seldom accepted, so the moves that a fit needs grow with N. A move
    on these values costs the same at any N. They only shape proposals, which the full data judge.
    Cells are cut both at equal steps, which resolves the tails, and at equal counts, which
    resolves narrow groups.
    """

    def __init__(self, family: Family, values: Array) -> None:
        line = np.sort(values[:, 0])
        even = np.searchsorted(line, np.linspace(line[0], line[-1], _CELLS))
        cuts = np.union1d(even, np.arange(_CELLS + 1) * len(line) // _CELLS)
        super().__init__(family, line[(cuts[:-1] + cuts[1:]) // 2, None])
        self.counts = np.diff(cuts).astype(float)

    def _total(self, stack: Stack, part: slice, logs: Array) -> Array:
        return logs @ self.counts[part]
