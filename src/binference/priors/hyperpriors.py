"""Priors on one positive hyperparameter, as densities of its logarithm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from binference import conjugate
from binference._checks import as_float, as_positive, brief
from binference._types import Array


class Hyperprior(ABC):
    """A prior on a positive hyperparameter. A subclass is a frozen dataclass of its arguments."""

    def __post_init__(self) -> None:
        given: Any = self
        for field in fields(given):
            name = f"{type(self).__name__}'s {field.name}"
            object.__setattr__(self, field.name, as_positive(getattr(self, field.name), name))

    @abstractmethod
    def log_density(self, u: Array) -> Array:
        """Return the normalised log density of ``u = log(value)``."""

    @abstractmethod
    def gradient(self, u: Array) -> Array:
        """Return the derivative of `log_density`."""

    @abstractmethod
    def quantile(self, q: Any) -> Array:
        """Return the value below which the prior has probability `q`."""

    def sample_logs(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` values of `u`."""
        return np.log(self.quantile(rng.uniform(2.0**-53, 1, n)))

    @property
    def exponent(self) -> float:
        """The slope of `log_density` as the value tends to zero; NaN if it has no limit."""
        return np.nan


@dataclass(frozen=True)
class HalfNormal(Hyperprior):
    """The size of a normal variable with mean zero and standard deviation `scale`.

    Examples
    --------
    >>> HalfNormal(2).quantile(0.95).round(2)
    np.float64(3.92)
    """

    scale: float = 1.0

    def log_density(self, u: Array) -> Array:
        """Return the normalised log density of ``u = log(value)``."""
        shifted = u - np.log(self.scale)
        return shifted - 0.5 * np.exp(2 * shifted) + 0.5 * np.log(2 / np.pi)

    def gradient(self, u: Array) -> Array:
        """Return the derivative of `log_density`."""
        return 1 - np.exp(2 * u) / self.scale**2

    def quantile(self, q: Any) -> Array:
        """Return the value below which the prior has probability `q`."""
        return self.scale * np.sqrt(2) * special.erfinv(q)

    @property
    def exponent(self) -> float:
        """The slope of `log_density` as the value tends to zero."""
        return 1.0


@dataclass(frozen=True)
class LogNormal(Hyperprior):
    """A value whose logarithm is normal, with mean `mu` and standard deviation `sigma`.

    Examples
    --------
    >>> LogNormal(np.log(3), 0.5).quantile(0.5).round(2)
    np.float64(3.0)
    """

    mu: float = 0.0
    sigma: float = 1.0

    def __post_init__(self) -> None:
        mu = as_float(self.mu, "mu")
        if mu.ndim or not abs(mu) < 700:
            raise ValueError(f"LogNormal's mu must be the log of a value, not {brief(self.mu)}.")
        object.__setattr__(self, "mu", float(mu))
        object.__setattr__(self, "sigma", as_positive(self.sigma, "LogNormal's sigma"))

    def log_density(self, u: Array) -> Array:
        """Return the normalised log density of ``u = log(value)``."""
        return -0.5 * ((u - self.mu) / self.sigma) ** 2 - np.log(self.sigma * np.sqrt(2 * np.pi))

    def gradient(self, u: Array) -> Array:
        """Return the derivative of `log_density`."""
        return (self.mu - u) / self.sigma**2

    def quantile(self, q: Any) -> Array:
        """Return the value below which the prior has probability `q`."""
        return np.exp(self.mu + self.sigma * special.ndtri(q))


@dataclass(frozen=True)
class Gamma(Hyperprior):
    """The Gamma distribution, whose mean is ``shape / rate``.

    Examples
    --------
    >>> Gamma(1, 2).quantile(0.5).round(3)
    np.float64(0.347)
    """

    shape: float
    rate: float = 1.0

    def log_density(self, u: Array) -> Array:
        """Return the normalised log density of ``u = log(value)``."""
        shifted = u + np.log(self.rate)
        return self.shape * shifted - np.exp(shifted) - special.gammaln(self.shape)

    def gradient(self, u: Array) -> Array:
        """Return the derivative of `log_density`."""
        return self.shape - self.rate * np.exp(u)

    def quantile(self, q: Any) -> Array:
        """Return the value below which the prior has probability `q`."""
        return special.gammaincinv(self.shape, q) / self.rate

    def sample_logs(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` values of `u`."""
        return conjugate.log_gamma_draws(self.shape, n, rng) - np.log(self.rate)

    @property
    def exponent(self) -> float:
        """The slope of `log_density` as the value tends to zero."""
        return self.shape


@dataclass(frozen=True)
class InverseGamma(Hyperprior):
    """A value whose reciprocal is ``Gamma(shape, scale)``: it avoids zero and has a long tail.

    Examples
    --------
    >>> InverseGamma.between(2, 30).quantile([0.01, 0.99]).round(6)
    array([ 2., 30.])
    """

    shape: float
    scale: float = 1.0

    @classmethod
    def between(cls, low: float, high: float) -> InverseGamma:
        """Return the one with 1% of its mass below `low` and 1% above `high`."""
        ratio = as_positive(high, "high") / as_positive(low, "low")
        if not 1.05 < ratio < 1e15:
            raise ValueError(f"high must be 1.05 to 1e15 times low, not {ratio:.3g} times.")
        from scipy.optimize import brentq

        def excess(shape: float) -> float:
            return np.diff(np.log(special.gammaincinv(shape, [0.01, 0.99])))[0] - np.log(ratio)

        shape = brentq(excess, 0.1, 1e5)
        return cls(shape, low * special.gammaincinv(shape, 0.99))

    def log_density(self, u: Array) -> Array:
        """Return the normalised log density of ``u = log(value)``."""
        return self._reciprocal.log_density(-u)

    def gradient(self, u: Array) -> Array:
        """Return the derivative of `log_density`."""
        return -self._reciprocal.gradient(-u)

    def quantile(self, q: Any) -> Array:
        """Return the value below which the prior has probability `q`."""
        return self.scale / special.gammainccinv(self.shape, q)

    def sample_logs(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` values of `u`."""
        return -self._reciprocal.sample_logs(n, rng)

    @cached_property
    def _reciprocal(self) -> Gamma:
        return Gamma(self.shape, self.scale)


@dataclass(frozen=True)
class Fixed(Hyperprior):
    """A hyperparameter that is not inferred. A plain number means the same.

    Examples
    --------
    >>> Fixed(2).value
    2.0
    """

    value: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", as_positive(self.value, "A fixed hyperparameter"))

    def log_density(self, u: Array) -> Array:
        """Return zero: there is no coordinate to give a density."""
        return np.zeros_like(u)

    gradient = log_density

    def quantile(self, q: Any) -> Array:
        """Return the value, for every `q`."""
        return np.full(np.shape(q), self.value)


def as_hyperprior(value: Any, name: str) -> Hyperprior:
    """Return a hyperprior as it is, and a number as `Fixed`."""
    if isinstance(value, Hyperprior):
        return value
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(
            f"{name} must be a positive number, or one of binference's HalfNormal, LogNormal, "
            f"Gamma, InverseGamma and Fixed, not {brief(value)}."
        )
    return Fixed(as_positive(value, name))
