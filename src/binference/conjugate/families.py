"""Mixtures of normal, Beta, Dirichlet and discrete priors."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from binference._checks import as_choice, as_float, as_positive, refuse
from binference._types import Array
from binference.conjugate.arguments import as_counts, as_positives, as_probabilities
from binference.conjugate.densities import (
    beta_bernoulli_log_marginal,
    dirichlet_categorical_log_marginal,
)
from binference.conjugate.mixtures import Mixture

_METHODS = ("elir", "moment")
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class NormalMixture(Mixture):
    """A mixture of normal priors on a quantity that is estimated with a known standard error.

    Parameters
    ----------
    weights, means, stds : array_like of shape (J,)
        The probability, mean and standard deviation of each component.

    Examples
    --------
    >>> posterior = NormalMixture([0.7, 0.3], means=0, stds=[0.5, 2]).update(1.0, error=0.5)
    >>> posterior.weights.round(4), posterior.sf(0).round(3)
    (array([0.7379, 0.2621]), np.float64(0.935))
    """

    def __init__(self, weights: ArrayLike, means: ArrayLike, stds: ArrayLike) -> None:
        super().__init__(weights)
        self.means = self._per_component(_finite(means, "means"), "means")
        self.stds = self._per_component(as_positives(stds, "stds"), "stds")

    @property
    def component_means(self) -> Array:
        """The mean of each component."""
        return self.means

    @property
    def component_variances(self) -> Array:
        """The variance of each component."""
        return self.stds**2

    def update(self, estimate: float, error: float) -> Self:
        """Return the posterior, given an `estimate` with the standard error `error`."""
        y = _one(_finite(estimate, "estimate"), "estimate")
        error = as_positive(error, "error")
        spread = np.hypot(self.stds, error)
        return self._updated(
            -0.5 * ((y - self.means) / spread) ** 2 - np.log(spread) - _LOG_ROOT_TWO_PI,
            means=self.means * (error / spread) ** 2 + y * (self.stds / spread) ** 2,
            stds=self.stds / spread * error,
        )

    def effective_sample_size(self, sigma: float, method: str = "elir") -> float:
        """Return the number of observations, each of s.d. `sigma`, that the mixture is worth.

        See `BetaMixture.effective_sample_size` for `method`.

        Examples
        --------
        >>> NormalMixture([1], means=0, stds=0.5).effective_sample_size(sigma=2)
        16.0
        """
        sigma = as_positive(sigma, "sigma")
        if as_choice(method, "method", _METHODS) == "moment":
            return float(sigma**2 / self.variance)

        def terms(x: Array) -> tuple[Array, Array, Array]:
            z = (x - self.means) / self.stds
            return -0.5 * z**2 - np.log(self.stds) - _LOG_ROOT_TWO_PI, -z / self.stds, 0 * x

        lost = self._information_lost(self.means, self.stds, terms)
        return float(sigma**2 * (self.weights @ self.stds**-2 - lost))

    def _tails(self, x: Array, upper: bool) -> Array:
        return special.ndtr((x - self.means) / (-self.stds if upper else self.stds))

    def _quantile(self, q: Array) -> Array:
        each = self.means + self.stds * special.ndtri(q)[..., None]
        return self._bisected(q, each.min(axis=-1), each.max(axis=-1), np.asarray)


class _Shares(Mixture):
    """Shares that are Beta(a, b) within each component; the components are the first axis."""

    a: Array
    b: Array

    @property
    def component_means(self) -> Array:
        """The mean of each component."""
        return self.a / (self.a + self.b)

    @property
    def component_variances(self) -> Array:
        """The variance of each component."""
        total = self.a + self.b
        return (self.a / total) * (self.b / total) / (total + 1)

    def _matching_size(self) -> float:
        """Return the concentration of the single prior with the same mean and total variance."""
        others = self.weights @ (self.b / (self.a + self.b))
        return float(np.sum(self.mean * others) / np.sum(self.variance) - 1)

    def _tails(self, x: Array, upper: bool) -> Array:
        tail = special.betaincc if upper else special.betainc
        return tail(self.a.T, self.b.T, np.clip(x, 0, 1))

    def _quantile(self, q: Array) -> Array:
        limit = np.full(np.shape(self.mean), 745.0)  # log-odds beyond which a share rounds off
        return np.where(q % 1 == 0, q, self._bisected(q, -limit, limit, special.expit))


class BetaMixture(_Shares):
    """A mixture of Beta priors on the chance of a success.

    Parameters
    ----------
    weights, a, b : array_like of shape (J,)
        The probability and the parameters of each component.

    Examples
    --------
    >>> posterior = BetaMixture([0.5, 0.5], a=[4, 1], b=[10, 1]).update(18, 2)
    >>> posterior.weights.round(4), posterior.a
    (array([0.0027, 0.9973]), array([22., 19.]))
    """

    def __init__(self, weights: ArrayLike, a: ArrayLike, b: ArrayLike) -> None:
        super().__init__(weights)
        self.a = self._per_component(as_positives(a, "a"), "a")
        self.b = self._per_component(as_positives(b, "b"), "b")

    def update(self, successes: float, failures: float) -> Self:
        """Return the posterior. The evidence is that of one sequence with these counts."""
        hits = _one(as_counts(successes, "successes"), "successes")
        misses = _one(as_counts(failures, "failures"), "failures")
        log_evidences = beta_bernoulli_log_marginal(self.a, self.b, hits, misses)
        return self._updated(np.asarray(log_evidences), a=self.a + hits, b=self.b + misses)

    def effective_sample_size(self, method: str = "elir") -> float:
        """Return the number of trials that the mixture is worth: ``a + b`` for one component.

        Parameters
        ----------
        method : {"elir", "moment"}
            "elir" is the expected ratio of the prior's local information to one observation's
            (Neuenschwander et al. 2020), here in the log-odds. On average, n observations raise it
            by n. "moment" is the size of the single prior with the same mean and variance; a vague
            component makes that small, however little weight it has.

        Examples
        --------
        >>> robust = BetaMixture([0.8, 0.2], a=[20, 1], b=[60, 1])
        >>> round(robust.effective_sample_size()), round(robust.effective_sample_size("moment"))
        (54, 6)
        """
        if as_choice(method, "method", _METHODS) == "moment":
            return self._matching_size()
        a, b = self.a, self.b
        if any((np.unique(power[self.weights > 0]) <= 1).sum() > 1 for power in (a, b)):
            raise ValueError(
                "The expected local information ratio diverges when a, or b, has two different "
                'values of at most one. Use method="moment".'
            )

        def terms(x: Array) -> tuple[Array, Array, Array]:
            up, down = special.log_expit(x), special.log_expit(-x)
            scores = a * np.exp(down) - b * np.exp(up)
            return a * up + b * down - special.betaln(a, b), scores, up + down

        lost = self._information_lost(np.log(a / b), np.sqrt(1 / a + 1 / b), terms)
        return float(self.weights @ (a + b) - lost)


class DirichletMixture(_Shares):
    """A mixture of Dirichlet priors on fractions. Summaries have an entry for each category.

    Parameters
    ----------
    weights : array_like of shape (J,)
    alpha : array_like of shape (J, K)
        The concentrations of each component, for at least two categories.

    Examples
    --------
    >>> posterior = DirichletMixture([0.5, 0.5], [[50, 30, 20], [1, 1, 1]]).update([9, 7, 4])
    >>> posterior.weights.round(2), posterior.quantile([0.05, 0.95]).shape
    (array([0.88, 0.12]), (2, 3))
    """

    def __init__(self, weights: ArrayLike, alpha: ArrayLike) -> None:
        super().__init__(weights)
        self.a = self._per_component(as_positives(alpha, "alpha"), "alpha", 2)
        if self.a.shape[1] < 2:
            raise ValueError("alpha must have a column for each of at least two categories.")
        self.b = _sum_of_others(self.a)

    @property
    def alpha(self) -> Array:
        """The concentrations of each component."""
        return self.a

    def update(self, counts: ArrayLike) -> Self:
        """Return the posterior. The evidence is that of one sequence with these counts."""
        counts = _vector(as_counts(counts, "counts"), "counts", self.a.shape[1])
        log_evidences = np.asarray(dirichlet_categorical_log_marginal(self.a, counts))
        return self._updated(log_evidences, a=self.a + counts, b=self.b + _sum_of_others(counts))

    def effective_sample_size(self) -> float:
        """Return the concentration of the Dirichlet with the same mean and total variance."""
        return self._matching_size()


class DiscreteMixture(Mixture):
    """A mixture of priors on a finite set of values, such as a grid.

    Parameters
    ----------
    weights : array_like of shape (J,)
    probabilities : array_like of shape (J, M)
        Those of the values under each component.
    values : array_like of shape (M,), optional
        By default 0 to M - 1.

    Examples
    --------
    >>> prior = DiscreteMixture([0.5, 0.5], [[0.8, 0.2, 0], [0.1, 0.6, 0.3]])
    >>> np.exp(prior.update([0.1, 0.4, 0.8]).log_evidences)
    array([0.16, 0.49])
    """

    def __init__(
        self, weights: ArrayLike, probabilities: ArrayLike, values: ArrayLike | None = None
    ) -> None:
        super().__init__(weights)
        table = self._per_component(
            as_probabilities(probabilities, "probabilities"), "probabilities", 2
        )
        size = table.shape[1]
        values = _finite(np.arange(size) if values is None else values, "values")
        self.values = _vector(values, "values", size).copy()
        with np.errstate(divide="ignore"):
            self._logs = np.log(table)

    @property
    def probabilities(self) -> Array:
        """The probabilities of the values under each component."""
        return np.exp(self._logs)

    @property
    def pmf(self) -> Array:
        """The probabilities of the values under the mixture."""
        return self.weights @ self.probabilities

    @property
    def component_means(self) -> Array:
        """The mean of each component."""
        return self.probabilities @ self.values

    @property
    def component_variances(self) -> Array:
        """The variance of each component."""
        return np.vecdot(self.probabilities, (self.values - self.component_means[:, None]) ** 2)

    def update(self, likelihood: ArrayLike, log: bool = False) -> Self:
        """Return the posterior, given the likelihood of each value, or with `log` its logarithm.

        A component under which the data are impossible gets no weight, and keeps its prior.
        """
        given = _vector(as_float(likelihood, "likelihood"), "likelihood", len(self.values))
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = given if log else np.log(given)
            problem = "likelihood is negative, NaN or infinite"
            refuse(~(logs < np.inf), given, problem, "Use log=True for logarithms.")
            log_evidences = special.logsumexp(self._logs + logs, axis=1, keepdims=True)
            new = np.where(log_evidences > -np.inf, self._logs + (logs - log_evidences), self._logs)
        return self._updated(log_evidences[:, 0], _logs=new)

    def effective_sample_size(self, sigma: float) -> float:
        """Return the number of observations, each of s.d. `sigma`, whose mean is as precise."""
        sigma = as_positive(sigma, "sigma")
        return float(sigma**2 / self.variance) if self.variance else np.inf

    def _tails(self, x: Array, upper: bool) -> Array:
        return (self.values > x if upper else self.values <= x) @ self.probabilities.T

    def _quantile(self, q: Array) -> Array:
        order = np.argsort(self.values)
        order = order[self.pmf[order] > 0]
        reached = np.cumsum(self.pmf[order])
        return np.asarray(self.values[order][reached.searchsorted(q * reached[-1] * (1 - 1e-14))])


def _finite(values: ArrayLike, name: str) -> Array:
    array = as_float(values, name)
    refuse(~np.isfinite(array), array, f"{name} is not finite", "Pass finite numbers.")
    return array


def _one(value: Array, name: str) -> float:
    if value.ndim:
        raise ValueError(f"{name} must be one number, but its shape is {value.shape}.")
    return float(value)


def _vector(values: Array, name: str, size: int) -> Array:
    if values.shape != (size,):
        raise ValueError(f"{name} must have shape ({size},), not {values.shape}.")
    return values


def _sum_of_others(values: Array) -> Array:
    """Sum all entries of the last axis but each one, without a subtraction that could cancel."""
    others = np.zeros_like(values)
    others[..., 1:] += np.cumsum(values[..., :-1], axis=-1)
    others[..., :-1] += np.cumsum(values[..., :0:-1], axis=-1)[..., ::-1]
    return others
