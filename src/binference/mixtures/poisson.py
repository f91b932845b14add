"""Poisson components, for counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln

from binference._checks import as_positive, refuse
from binference._types import Array
from binference.mixtures.family import Family, Groups

_TINY = 1e-300  # a gamma draw of small shape can underflow, and so can a mass


@dataclass(frozen=True, eq=False)
class Poisson(Family):
    """Poisson components whose means are Gamma(`shape`, `rate`).

    The rate that all components share is Gamma(`rate_shape`, ``rate_shape * mean / shape``).

    Parameters
    ----------
    mean : float, optional
        A typical count; by default, the mean of the data.
    shape, rate_shape : float
    rate : float, optional
        A fixed rate, in place of the learned one.

    Examples
    --------
    >>> Poisson().for_data(np.array([[1.0], [5.0]]), None).mean
    3.0
    """

    mean: Any = None
    shape: float = 0.1
    rate_shape: float = 0.5
    rate: float | None = None

    def for_data(self, values: Array, limits: Array) -> Poisson:
        """Return the family with its mean filled in."""
        if values.shape[1] != 1:
            raise ValueError(f"Poisson takes one count for each object, not {values.shape[1]}.")
        mean = max(values.sum(), 0.5) / len(values) if self.mean is None else self.mean
        return replace(
            self,
            mean=as_positive(mean, "mean"),
            shape=as_positive(self.shape, "shape"),
            rate_shape=as_positive(self.rate_shape, "rate_shape"),
            rate=None if self.rate is None else as_positive(self.rate, "rate"),
        )

    def check_values(self, values: Array) -> None:
        """Raise unless the values are counts."""
        counts, way_out = values[:, 0], "The Poisson family is for counts."
        refuse((counts < 0) | (counts % 1 != 0), counts, "data is negative or not whole", way_out)

    def log_density(self, parameters: Array, values: Array) -> Array:
        """Return the log probability of each count under each component."""
        counts = values[..., 0]
        logs = counts * np.log(parameters)
        logs -= parameters
        logs -= gammaln(counts + 1)
        return logs

    def draw_prior(self, hyper: Array, rng: np.random.Generator) -> Array:
        """Draw means from the base measure."""
        return _gamma(np.full(len(hyper), self.shape), self._rate(hyper), rng)

    def log_prior(self, parameters: Array, hyper: Array) -> Array:
        """Return the log density of the base measure."""
        scaled = self._rate(hyper) * parameters[:, 0]
        return self.shape * np.log(scaled) - scaled - np.log(parameters[:, 0]) - gammaln(self.shape)

    def spread(self, parameters: Array) -> Array:
        """Return the standard deviation of one count."""
        return np.sqrt(parameters)[:, :, None]

    def update(
        self, parameters: Array, hyper: Array, groups: Groups, rng: np.random.Generator
    ) -> Array:
        """Draw the means from their conditionals."""
        shape = self.shape + groups.sum(groups.values[:, 0])
        return _gamma(shape, self._rate(hyper) + groups.sizes, rng)

    def start_hyper(self) -> Array:
        """Return the prior mean of the rate, unless that is fixed."""
        return np.array([self.shape / self.mean] if self.rate is None else [])

    def update_hyper(self, hyper: Array, filled: Groups, rng: np.random.Generator) -> Array:
        """Draw the rate of each chain."""
        if self.rate is not None:
            return hyper
        rate = self.rate_shape * self.mean / self.shape + filled.sum(filled.values[:, 0])
        return _gamma(self.rate_shape + filled.sizes * self.shape, rate, rng)

    def named(self, parameters: Array) -> dict[str, Array]:
        """Return the "mean"."""
        return {"mean": parameters[..., 0]}

    def draw_values(self, parameters: Array, rng: np.random.Generator) -> Array:
        """Draw a count from each component."""
        return rng.poisson(np.minimum(parameters, 1e18)).astype(float)

    def log_masses(self, parameters: Array, edges: Sequence[Array]) -> Array:
        """Return the log probability of each interval, which holds its lower edge."""
        first = np.ceil(edges[0]).clip(0)
        below, above = gammaincc(first, parameters), gammainc(first, parameters)
        masses = np.where(first[1:] < parameters, np.diff(below), -np.diff(above))
        return np.where(np.diff(first) > 0, np.log(np.maximum(masses, _TINY)), -np.inf)

    def _rate(self, hyper: Array) -> Any:
        return hyper[:, 0] if self.rate is None else self.rate


def _gamma(shape: Array, rate: Array, rng: np.random.Generator) -> Array:
    return np.maximum(rng.standard_gamma(shape) / rate, _TINY)[:, None]
