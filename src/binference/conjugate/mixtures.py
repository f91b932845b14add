"""A finite mixture of conjugate priors, with the indicator summed out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from binference._checks import as_float, frozen, refuse
from binference._types import Array
from binference.conjugate.arguments import as_outcome, as_probabilities

_BISECTIONS = 80


def weigh(log_weights: Array, log_evidences: Array) -> tuple[float, Array]:
    """Return the log evidence of a mixture, and the logs of its components' new weights."""
    top = log_evidences[log_weights > -np.inf].max()
    if top == -np.inf:
        raise ValueError("The data are impossible under every component that has any weight.")
    joint = log_weights + (log_evidences - top)  # a large common term would round the weights
    return float(top + logsumexp(joint)), joint - logsumexp(joint)


class Mixture(ABC):
    """Base class of the mixtures. A subclass has an `update`, which returns the posterior.

    Attributes
    ----------
    weights, log_weights : ndarray of shape (J,)
        The probability of each component.
    log_evidences : ndarray of shape (J,)
        The log probability, under each component, of all the data so far: zero for a prior.
    log_evidence : float
        That under the mixture.
    """

    def __init__(self, weights: ArrayLike) -> None:
        weights = as_probabilities(weights, "weights")
        if weights.ndim != 1:
            raise ValueError(f"weights must have one entry for each component: {weights.shape}.")
        with np.errstate(divide="ignore"):
            self.log_weights = np.log(weights)
        self.log_evidences, self.log_evidence = np.zeros(len(weights)), 0.0

    @property
    def weights(self) -> Array:
        """The probability of each component."""
        return np.exp(self.log_weights)

    @property
    @abstractmethod
    def component_means(self) -> Array:
        """The mean of each component."""

    @property
    @abstractmethod
    def component_variances(self) -> Array:
        """The variance of each component."""

    @property
    def mean(self) -> Array:
        """The mean."""
        return self.weights @ self.component_means

    @property
    def variance_within(self) -> Array:
        """The mean of the components' variances."""
        return self.weights @ self.component_variances

    @property
    def variance_between(self) -> Array:
        """The variance of the components' means."""
        return self.weights @ (self.component_means - self.mean) ** 2

    @property
    def variance(self) -> Array:
        """The sum of `variance_within` and `variance_between`."""
        return self.variance_within + self.variance_between

    @property
    def std(self) -> Array:
        """The standard deviation."""
        return np.sqrt(self.variance)

    def cdf(self, x: ArrayLike) -> Array:
        """Return the probability of a value of at most `x`."""
        return self._tails(as_outcome(x, "x")[..., None], upper=False) @ self.weights

    def sf(self, x: ArrayLike) -> Array:
        """Return the probability of a value above `x`, which stays accurate when it is tiny."""
        return self._tails(as_outcome(x, "x")[..., None], upper=True) @ self.weights

    def quantile(self, q: ArrayLike) -> Array:
        """Return the least value whose `cdf` reaches `q`, with shape ``q.shape + mean.shape``."""
        q = as_float(q, "q")
        refuse(~((q >= 0) & (q <= 1)), q, "q is not between 0 and 1", "Write 0.95 for 95%.")
        return self._quantile(q.reshape(q.shape + (1,) * np.ndim(self.mean)))[()]

    def __repr__(self) -> str:
        weights = np.array2string(self.weights, precision=4, separator=", ")
        return f"<{type(self).__name__} with weights {weights}>"

    @abstractmethod
    def _tails(self, x: Array, upper: bool) -> Array:
        """Return each component's `cdf` or `sf`, with the components last."""

    @abstractmethod
    def _quantile(self, q: Array) -> Array: ...

    def _bisected(
        self, q: Array, low: Array, high: Array, to_value: Callable[[Array], Array]
    ) -> Array:
        """Return the quantiles, which lie between `to_value` of `low` and of `high`."""
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            x = to_value(middle)
            short = np.where(q > 0.5, self.sf(x) > 1 - q, self.cdf(x) < q)
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return to_value(high)

    def _per_component(self, values: Array, name: str, ndim: int = 1) -> Array:
        """Return a private copy of a parameter that has one entry or row for each component."""
        n = len(self.log_weights)
        if ndim == 1 and not values.ndim:
            values = np.full(n, values)
        if values.ndim != ndim or len(values) != n:
            raise ValueError(
                f"{name} must have {'a number' if ndim == 1 else 'a row'} for each of the {n} "
                f"weights, but its shape is {values.shape}."
            )
        return frozen(values.copy())

    def _updated(self, log_evidences: Array, **parameters: Array) -> Self:
        """Return the posterior, given the evidence for each component and their new parameters."""
        new = copy(self)
        log_evidence, new.log_weights = weigh(self.log_weights, log_evidences)
        new.log_evidences = self.log_evidences + log_evidences
        new.log_evidence = self.log_evidence + log_evidence
        vars(new).update(parameters)
        return new

    def _information_lost(
        self, centres: Array, widths: Array, terms: Callable[[Array], tuple[Array, Array, Array]]
    ) -> float:
        """Return what not knowing the component takes from the expected local information ratio.

        Minus the second derivative of a mixture's log density is the mean of the components' less
        the variance of their scores. `terms` returns their log densities and scores, and the log
        Fisher information of one observation, on a grid that resolves each of them.
        """
        grid = np.unique(centres + widths * np.sinh(np.linspace(-10, 10, 8001))[:, None])
        log_densities, scores, log_fisher = terms(grid[:, None])
        logs = log_densities + self.log_weights
        common = logsumexp(logs, axis=1) + log_fisher[:, 0]
        spread = np.zeros(len(grid))
        for c, d in combinations(range(len(centres)), 2):
            with np.errstate(divide="ignore"):
                gap = 2 * np.log(np.abs(scores[:, c] - scores[:, d]))
            spread += np.exp(logs[:, c] + logs[:, d] - common + gap)
        return float(np.trapezoid(spread, grid))
