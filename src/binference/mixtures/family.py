"""What the sampler needs to know about a family of components."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from binference._types import Array
from binference.mixtures.matrices import apply, log_normal
from binference.samplers.dynamics import metropolis


class Groups(NamedTuple):
    """Values that are shared out among components.

    Attributes
    ----------
    values : ndarray of shape (m, ndim)
    component : ndarray of int of shape (m,)
        The component that holds each value.
    sizes : ndarray of shape (n_components,)
        How many values each holds.
    """

    values: Array
    component: Array
    sizes: Array

    def sum(self, terms: Array) -> Array:
        """Add up `terms`, of shape (m, ...), within each component."""
        columns, size = terms.reshape(len(terms), -1).T, len(self.sizes)
        sums = np.array([np.bincount(self.component, column, size) for column in columns])
        return sums.T.reshape(size, *terms.shape[1:])


class Family(ABC):
    """A kind of component, with the prior on its parameters (the base measure).

    A subclass needs four methods: `log_density`, `draw_prior`, `log_prior` and `spread`. Each
    works on many components at once: `parameters` has shape (T, P), and `hyper`, the
    hyperparameters that each is under, has shape (T, H). Splits and merges keep the weighted mean
    of the parameters, so they work best if those are moments, such as a mean and not a rate.

    Examples
    --------
    Exponential lifetimes, with a standard log-normal prior on each component's mean:

    >>> class Exponential(Family):
    ...     def log_density(self, parameters, values):
    ...         return -np.log(parameters) - values[..., 0] / parameters
    ...     def draw_prior(self, hyper, rng):
    ...         return rng.lognormal(size=(len(hyper), 1))
    ...     def log_prior(self, parameters, hyper):
    ...         logs = np.log(parameters[:, 0])
    ...         return -logs - (logs**2 + np.log(2 * np.pi)) / 2
    ...     def spread(self, parameters):
    ...         return parameters[:, :, None]
    """

    @abstractmethod
    def log_density(self, parameters: Array, values: Array) -> Array:
        """Return a new (T, n) array, for `values` of shape (n, ndim) or (T, n, ndim)."""

    @abstractmethod
    def draw_prior(self, hyper: Array, rng: np.random.Generator) -> Array:
        """Draw the parameters of one component for each row of `hyper`."""

    @abstractmethod
    def log_prior(self, parameters: Array, hyper: Array) -> Array:
        """Return the normalised log density of `draw_prior`; NaN or -inf outside its support."""

    @abstractmethod
    def spread(self, parameters: Array) -> Array:
        """Return roughly how well one value measures the parameters, as (T, P, P) matrices.

        They are lower Cholesky factors, ideally of the inverse Fisher information. They size the
        proposals, and so affect only the speed.
        """

    def for_data(self, values: Array, limits: Array) -> Family:
        """Return this family with its defaults set from typical (n, ndim) values.

        `limits`, of shape (2, ndim), is the range of the data or of their bins.
        """
        return self

    def check_values(self, values: Array) -> None:
        """Raise if exact (n, ndim) values cannot come from this family."""
        return None

    def update(
        self, parameters: Array, hyper: Array, groups: Groups, rng: np.random.Generator
    ) -> Array:
        """Move the parameters, leaving their posterior given `groups` invariant.

        The default takes Metropolis steps. A draw from the conditional is faster.
        """

        def log_likelihood(trial: Array) -> Array:
            logs = self.log_density(trial[groups.component], groups.values[:, None])
            return groups.sum(logs[:, 0])

        return random_walk(self, parameters, hyper, log_likelihood, groups.sizes, rng)

    def start_hyper(self) -> Array:
        """Return the H hyperparameters that chains start from; by default there are none."""
        return np.zeros(0)

    def update_hyper(self, hyper: Array, filled: Groups, rng: np.random.Generator) -> Array:
        """Draw each chain's hyperparameters, given its filled components' parameters."""
        return hyper

    def blend(self, first: Array, second: Array, share: Array) -> Array:
        """Return the component that best replaces a mixture with this (T, 1) `share` of `second`.

        It must be linear in some coordinates of unit Jacobian. A negative share undoes a blend.
        """
        return first + share * (second - first)

    def named(self, parameters: Array) -> dict[str, Array]:
        """Return (..., P) parameters as the user should see them."""
        return {"parameters": parameters}

    def draw_values(self, parameters: Array, rng: np.random.Generator) -> Array:
        """Draw a value from each component, as (T, ndim). Only a selection needs this."""
        self._lacks("A selection", "draw_values")

    def log_masses(self, parameters: Array, edges: Sequence[Array]) -> Array:
        """Return the log probability of each cell of a rising grid, as ``(T, *shape)``."""
        self._lacks("Working on bins", "log_masses")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _lacks(self, purpose: str, method: str) -> NoReturn:
        raise TypeError(f"{purpose} needs the method {method}, which {self!r} does not define.")


def random_walk(
    family: Family,
    parameters: Array,
    hyper: Array,
    log_likelihood: Callable[[Array], Array],
    sizes: Array,
    rng: np.random.Generator,
) -> Array:
    """Take random-walk steps on the parameters of components that hold `sizes` objects."""
    n, width = parameters.shape
    target = family.log_prior(parameters, hyper) + log_likelihood(parameters)
    for _ in range(3):
        # The occasional long step is for components that the bins cut off, or are too coarse for.
        length = (2 / np.sqrt(width * sizes) * rng.lognormal(0, 0.7, n))[:, None, None]
        root = length * family.spread(parameters)
        step = apply(root, rng.standard_normal((n, width)))
        log_prior = family.log_prior(parameters + step, hyper)
        trial = np.where((log_prior > -np.inf)[:, None], parameters + step, parameters)
        reached = log_prior + log_likelihood(trial)
        back = log_normal(length * family.spread(trial), step) - log_normal(root, step)
        move = metropolis(reached - target + back, rng)
        parameters = np.where(move[:, None], trial, parameters)
        target = np.where(move, reached, target)
    return parameters
