"""Priors with a closed-form density and no hyperparameters to infer."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from binference._types import Array, Seed
from binference.conjugate.arguments import as_counts
from binference.priors.base import BoundPrior, Pullback
from binference.priors.simplex import helmert, helmert_transpose, normalised, through_normalisation
from binference.priors.sliding import WeakBranches


class KernelPrior(BoundPrior):
    """A prior given by its kernel, the density of the logs of the values.

    For rates, the kernel is ``p(lam) * prod(lam)``. For fractions it is
    ``p(rho) * prod(rho) * sum(lam)**degree`` at ``rho = lam / sum(lam)``, with whichever `degree`
    makes it simplest. Its public coordinates are log rates, or isometric log-ratios.

    Attributes
    ----------
    exponents : ndarray of shape (size,)
        The power of each value in the kernel as that value alone tends to zero.
    degree : float
    log_constant : float
        The normalising constant, which `log_kernel` leaves out.
    """

    has_density = True
    exponents: Array
    degree: float = 0.0
    log_constant: float

    @property
    def ndim(self) -> int:  # type: ignore[override]
        """The number of unconstrained coordinates."""
        return self.size - (self.kind == "fractions")

    @abstractmethod
    def log_kernel(self, log_values: Array) -> Array:
        """Return the log of the kernel."""

    @abstractmethod
    def kernel_gradient(self, log_values: Array) -> Array:
        """Return its gradient in the log values, or an array that broadcasts to it."""

    @abstractmethod
    def sample_logs(self, n: int, rng: np.random.Generator) -> Array:
        """Draw the logs of `n` populations, and not through the log-ratios.

        In those, one tiny fraction would round away the others.
        """

    def kernel_precision(self, log_values: Array, floor: float) -> Array:
        """Return the prior's precision of the log values near one point.

        It is a positive vector, standing for a diagonal, or a positive definite matrix. Each
        exponent counts as at least `floor`. For fractions, a common shift has precision about
        `degree`.
        """
        return np.maximum(self.exponents, floor)

    def weak_branches(self) -> WeakBranches | None:
        """Return the sets of values that vanish together more readily than one by one, if any."""
        return None

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        if self.kind == "rates":
            return x, lambda gradient: gradient + self.kernel_gradient(x)
        logs = normalised(helmert(x))
        return logs, lambda gradient: helmert_transpose(
            through_normalisation(gradient + self.kernel_gradient(logs), logs)
        )

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the normalised log density in unconstrained coordinates."""
        volume = 0.5 * np.log(self.size) if self.kind == "fractions" else 0.0
        return self.log_kernel(self.forward(x)) + self.log_constant + volume

    def sample_unconstrained(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` points of the unconstrained coordinates from the prior."""
        return self._from_logs(self.sample_logs(n, rng))

    def init_from_value(self, value: Array) -> Array:
        """Return the unconstrained coordinates of the positive `value`."""
        return self._from_logs(np.log(value))

    def unbounded_density(self) -> bool:
        """Say whether the density is unbounded at the boundary."""
        return bool(self.size > (self.kind == "fractions") and (self.exponents < 1).any())

    def _from_logs(self, logs: Array) -> Array:
        return logs if self.kind == "rates" else helmert_transpose(logs)

    def _grad_log_density(self, value: Array) -> Array:
        return (self.kernel_gradient(np.log(value)) - 1) / value


class ConjugatePrior(KernelPrior):
    """A prior whose posterior, given the number of objects in each bin, has the same form.

    The likelihood of the `counts` n is ``prod(rho**n)`` for fractions, and
    ``prod(lam**n) * exp(-exposure . lam)`` for rates. The counts may be fractional, and have shape
    (..., size). The `exposure`, of shape (size,), is one by default; priors on fractions ignore it.
    """

    conjugate = True

    @abstractmethod
    def posterior_logs(self, counts: Any, rng: Seed, exposure: Array | None = None) -> Array:
        """Draw the logs of one population for each vector of counts; they never underflow."""

    @abstractmethod
    def posterior_mean(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the posterior mean of the values."""

    @abstractmethod
    def expected_logs(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the posterior mean of the logs of the values."""

    @abstractmethod
    def log_marginal(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the log of the prior mean of the likelihood.

        An improper factor of the prior is left unnormalised.
        """

    @abstractmethod
    def _mode(self, counts: Any, exposure: Array | None) -> Array: ...

    def _as_counts(self, counts: Any) -> Array:
        array = as_counts(counts, "counts")
        if array.shape[-1:] != (self.size,):
            raise ValueError(f"counts must have shape (..., {self.size}), not {array.shape}.")
        return array

    def posterior_sample(self, counts: Any, rng: Seed, exposure: Array | None = None) -> Array:
        """Draw one population for each vector of counts."""
        return np.exp(self.posterior_logs(counts, rng, exposure))

    def map_from_counts(
        self, counts: Any, exposure: Array | None = None, unconstrained: bool = False
    ) -> Array:
        """Return the mode of the posterior density, with negative powers raised to zero.

        Where that leaves the density of a set of shares flat, they take their mean. If
        `unconstrained`, it is the mode in unconstrained coordinates, which is the mean throughout.
        """
        return (self.posterior_mean if unconstrained else self._mode)(counts, exposure)

    def sample_logs(self, n: int, rng: np.random.Generator) -> Array:
        """Draw the logs of `n` populations."""
        return self.posterior_logs(np.zeros((n, self.size)), rng, np.zeros(self.size))
