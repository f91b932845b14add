"""Independent Gamma priors on the rates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from binference import conjugate
from binference._types import Array, Seed
from binference.priors.base import PopulationPrior, Support
from binference.priors.dirichlet import Dirichlet, checked
from binference.priors.kernel import ConjugatePrior


@dataclass(frozen=True, repr=False, eq=False)
class GammaRates(PopulationPrior):
    """Independent Gamma priors on the expected number of objects in each bin.

    Every fit of fractions also has rates. Use this prior where you know something about their
    size. With a selection it is not the same model as a Dirichlet prior on the fractions.

    Parameters
    ----------
    shape : float, array_like of shape (K,) or mapping, optional
        Each bin's pseudo-objects, which add to the total. By default, the concentrations of
        `Dirichlet.adaptive`.
    rate : float, array_like of shape (K,) or mapping, optional
        The pseudo-exposure, in the units of the selection; by default 1e-6 of the mean
        selection. Zero gives an improper prior, which can be fitted but not drawn from.

    Examples
    --------
    >>> from binference import Bins, GammaRates
    >>> prior = GammaRates(shape=200, rate=2).bind(Bins.categories(3))
    >>> prior.sample(100_000, rng=0).mean().round()
    np.float64(100.0)
    """

    shape: Any = None
    rate: Any = None

    def __post_init__(self) -> None:
        for name in ("shape", "rate"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked(value, name, zero=name == "rate"))

    def _bind(self, support: Support) -> BoundGamma:
        if self.shape is None:
            shape = Dirichlet.adaptive().concentrations(support)
        else:
            shape = support.bins.per_bin(self.shape, "shape")
        rate = 1e-6 * support.efficiency.mean() if self.rate is None else self.rate
        rate = support.bins.per_bin(rate, "rate") @ support.basis.masses
        return BoundGamma(support.share(shape), rate[support.active])


class BoundGamma(ConjugatePrior):
    """Independent Gamma priors with the given `shape` and `rate`."""

    kind = "rates"

    def __init__(self, shape: Array, rate: Array) -> None:
        self.shape = self.exponents = shape
        self.rate, self.size = rate, len(shape)
        proper = rate > 0  # an improper factor is left unnormalised
        self.log_constant = float((xlogy(shape, rate) - gammaln(shape))[proper].sum())

    def log_kernel(self, log_values: Array) -> Array:
        """Return the log of the kernel, ``prod(lam**shape * exp(-rate * lam))``."""
        return log_values @ self.shape - np.exp(log_values) @ self.rate

    def kernel_gradient(self, log_values: Array) -> Array:
        """Return its gradient in the log values."""
        return self.shape - self.rate * np.exp(log_values)

    def posterior_logs(self, counts: Any, rng: Seed, exposure: Array | None = None) -> Array:
        """Draw the logs of one population for each vector of counts."""
        shape, rate = self._updated(counts, exposure)
        return conjugate.log_gamma_draws(shape, rng=rng) - np.log(rate)

    def posterior_mean(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the posterior mean of the rates."""
        return np.divide(*self._updated(counts, exposure))

    def expected_logs(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the posterior mean of their logs."""
        shape, rate = self._updated(counts, exposure)
        return digamma(shape) - np.log(rate)

    def log_marginal(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the log of the prior mean of ``prod(lam**counts) * exp(-exposure . lam)``."""
        rate, proper = self._updated(counts, exposure)[1], self.rate > 0
        growth = np.log1p((1.0 if exposure is None else exposure) / np.where(proper, self.rate, 1))
        empty = np.where(
            proper, -self.shape * growth, gammaln(self.shape) - self.shape * np.log(rate)
        )
        found = conjugate.ln_rising_factorial(self.shape, counts) - np.log(rate) * counts
        return (empty + found).sum(axis=-1)

    def _mode(self, counts: Any, exposure: Array | None) -> Array:
        shape, rate = self._updated(counts, exposure)
        return np.maximum(shape - 1, 0) / rate

    def _updated(self, counts: Any, exposure: Array | None) -> tuple[Array, Array]:
        rate = self.rate + (1.0 if exposure is None else exposure)
        if not rate.all():
            raise ValueError("A prior with rate=0 is improper: give a positive rate to draw from.")
        return self.shape + self._as_counts(counts), rate

    def _log_density(self, value: Array) -> Array:
        powers = xlogy(self.shape - 1, value)
        # At a corner where one factor is zero and another infinite, the zero decides.
        powers = np.where((powers == -np.inf).any(axis=-1, keepdims=True), -np.inf, powers)
        return powers.sum(axis=-1) - value @ self.rate + self.log_constant
