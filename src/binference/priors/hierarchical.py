"""The Dirichlet prior whose concentration, and perhaps whose mean, is inferred."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from binference import conjugate
from binference._types import Array
from binference.conjugate.draws import SMALLEST_SHAPE
from binference.priors.base import (
    BoundPrior,
    Evidence,
    Frame,
    PopulationPrior,
    Pullback,
    Support,
)
from binference.priors.dirichlet import BoundDirichlet, base_masses, checked
from binference.priors.hyperpriors import Fixed, Hyperprior, LogNormal, as_hyperprior
from binference.priors.simplex import (
    helmert,
    helmert_transpose,
    normalised,
    row_sums,
    through_normalisation,
)
from binference.priors.sites import Sites, fit_sites
from binference.priors.standard import StandardGammas


@dataclass(frozen=True, repr=False, eq=False)
class HierarchicalDirichlet(PopulationPrior):
    """The prior ``Dirichlet(a * m)``, where the data decide how closely the population follows m.

    The result holds the draws of `a` as the hyperparameter "concentration". With a `reference`, it
    holds those of `m`, for the bins that can be seen, as "base".

    Parameters
    ----------
    concentration : hyperprior or float, optional
        The prior on `a`. By default ``LogNormal(log(K), 2)``.
    base : "flat", Density, SciPy distribution, callable or array_like, optional
        A fixed `m`; an array holds the mass of each bin. By default it is flat.
    reference : array_like of shape (K,) or mapping, optional
        In place of `base`, the counts of a reference sample: ``m ~ Dirichlet(beta + reference)``.
    beta : float, array_like of shape (K,) or mapping, optional
        The concentration of `m` before the reference sample; by default 1.

    Examples
    --------
    >>> from binference import HierarchicalDirichlet, Likelihoods, infer
    >>> exact = Likelihoods(np.eye(4), weights=[400, 300, 200, 100])
    >>> result = infer(exact, HierarchicalDirichlet(reference=[41, 28, 22, 9]), rng=0)
    >>> result.hyperparameters["base"].mean(axis=0).round(1)
    array([0.4, 0.3, 0.2, 0.1])
    """

    concentration: Any = None
    base: Any = None
    reference: Any = None
    beta: Any = None

    def __post_init__(self) -> None:
        if self.reference is not None and self.base is not None:
            raise ValueError(
                "Give base for a fixed mean or reference for an uncertain one, not both."
            )
        if self.reference is None and self.beta is not None:
            raise ValueError("beta is added to a reference sample: give reference too.")
        if self.concentration is not None:
            as_hyperprior(self.concentration, "concentration")
        for name in ("reference", "beta"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked(value, name, zero=True))
        if not callable(self.base):
            object.__setattr__(self, "base", deepcopy(self.base))

    def _bind(self, support: Support) -> BoundPrior:
        bins, uncertain = support.bins, self.reference is not None
        if uncertain:
            beta = 1.0 if self.beta is None else self.beta
            weights = bins.per_bin(beta, "beta") + bins.per_bin(self.reference, "reference")
            weights = support.share(checked(weights, "beta + reference"))
        else:
            weights = support.share(base_masses("flat" if self.base is None else self.base, bins))
        given = LogNormal(np.log(bins.K), 2) if self.concentration is None else self.concentration
        concentration = as_hyperprior(given, "concentration")
        if isinstance(concentration, Fixed) and not uncertain:
            return BoundDirichlet(concentration.value * weights / weights.sum())
        return BoundHierarchical(concentration, weights, uncertain)


class BoundHierarchical(BoundPrior):
    """``Dirichlet(a * m)``, where m is `weights` normalised or, if `uncertain`, Dirichlet(weights).

    Its public coordinates are the isometric log-ratios of the fractions, then log a unless it is
    fixed, then the log-ratios of m if it is uncertain.
    """

    def __init__(self, concentration: Hyperprior, weights: Array, uncertain: bool) -> None:
        self.concentration, self.weights, self.uncertain = concentration, weights, uncertain
        self.size, self.learned = len(weights), not isinstance(concentration, Fixed)
        self.ndim = (self.size - 1) * (1 + uncertain) + self.learned
        self.log_base = np.log(weights) - np.log(weights.sum())
        self._log_constant = -float(conjugate.ln_multivariate_beta(weights)) if uncertain else 0.0

    def sample_logs(self, n: int, rng: np.random.Generator) -> Array:
        """Draw the logs of `n` populations."""
        return self._draw(n, rng)[0]

    def sample_unconstrained(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` points of the unconstrained coordinates from the prior."""
        return self._to_public(*self._draw(n, rng))

    def init_from_value(self, value: Array) -> Array:
        """Return the coordinates of the positive `value`, with typical hyperparameters."""
        u = np.full((*value.shape[:-1], 1), self.log_concentrations(np.array([0.5]))[0])
        return self._to_public(np.log(value), u, np.broadcast_to(self.log_base, value.shape))

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        logs, u, log_base = self._from_public(x)
        alpha = np.exp(u + log_base)
        by_u, by_base = self.hyper_gradient(u, log_base, logs - digamma(alpha))
        by_base = through_normalisation(by_base, log_base)
        return logs, lambda gradient: self._to_public(
            through_normalisation(gradient + alpha, logs), by_u, by_base
        )

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the normalised log density in unconstrained coordinates."""
        volume = (1 + self.uncertain) * 0.5 * np.log(self.size)
        return self.log_joint(*self._from_public(x)) + self._log_constant + volume

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return "concentration" and "base", as far as they are inferred."""
        return self.named(*self._from_public(x)[1:])

    def frame(self, evidence: Evidence) -> Frame:
        """Return coordinates that are standardised given the hyperparameters and the data."""
        low, high = grid = self.log_concentrations(np.array([0.001, 0.999]))
        grid = np.clip(np.linspace(low - 4, high + 4, 150) if self.learned else grid, -25, 25)
        prior = self.concentration.log_density(grid)
        sites, precision, u, variance = fit_sites(evidence, np.exp(self.log_base), grid, prior)
        chart, zeros = _Standardised(self, sites), np.zeros(self.size)
        diagonal = self.join(zeros, np.array([1 / variance]), zeros + 1)
        full = np.diag(diagonal) if precision.ndim == 2 else diagonal
        full[(slice(self.size),) * precision.ndim] = precision
        exponent = np.array([self.concentration.exponent])
        exponents = self.join(zeros + np.nan, exponent, zeros + np.nan)
        start = self.join(zeros, np.array([u]), zeros)
        constant = self._log_constant
        return Frame(chart, start, full, exponents, n_informed=chart.ndim, log_constant=constant)

    def log_concentrations(self, q: Array) -> Array:
        """Return the logs of the prior's quantiles of the concentration."""
        return np.log(np.clip(self.concentration.quantile(q), 1e-100, 1e100))

    def log_joint(self, logs: Array, u: Array, log_base: Array) -> Array:
        """Return the log density of the logs of the fractions, of a and of m, up to a constant."""
        alpha = np.exp(u + log_base)
        density = (alpha * logs - gammaln(alpha)).sum(axis=-1) + gammaln(np.exp(u[..., 0]))
        density = density + self.concentration.log_density(u[..., 0])
        return density + log_base @ self.weights if self.uncertain else density

    def hyper_gradient(self, u: Array, log_base: Array, by_alpha: Array) -> tuple[Array, Array]:
        """Complete the gradient of `log_joint` in log a and log m, from the part through a * m."""
        by_logs, a = np.exp(u + log_base) * by_alpha, np.exp(u)
        by_u = row_sums(by_logs) + a * digamma(a)
        return by_u + self.concentration.gradient(u), by_logs + self.weights

    def named(self, u: Array, log_base: Array) -> dict[str, Array]:
        """Return the hyperparameters that are inferred, from their logs."""
        named = {"concentration": np.exp(u[..., 0])} if self.learned else {}
        return named | ({"base": np.exp(log_base)} if self.uncertain else {})

    def join(self, own: Array, u: Array, base: Array) -> Array:
        """Concatenate the coordinates of the fractions, and of a and m if they are inferred."""
        return np.concatenate([own, *[u] * self.learned, *[base] * self.uncertain], axis=-1)

    def split(self, x: Array, width: int) -> tuple[Array, Array, Array]:
        """Undo `join`, where the fractions have `width` coordinates."""
        own, u, base = x[..., :width], x[..., width : width + 1], x[..., width + self.learned :]
        if isinstance(self.concentration, Fixed):
            u = np.full((*x.shape[:-1], 1), np.log(self.concentration.value))
        return own, u, base

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        u, log_base = self.concentration.sample_logs(n, rng)[:, None], self.log_base
        if self.uncertain:
            log_base = conjugate.log_dirichlet_draws(self.weights, n, rng)
        alpha = np.maximum(np.exp(np.clip(u, -200, 200) + log_base), SMALLEST_SHAPE)
        return conjugate.log_dirichlet_draws(alpha, rng=rng), u, log_base

    def _to_public(self, logs: Array, u: Array, log_base: Array) -> Array:
        return self.join(helmert_transpose(logs), u, helmert_transpose(log_base))

    def _from_public(self, x: Array) -> tuple[Array, Array, Array]:
        own, u, base = self.split(x, self.size - 1)
        log_base = normalised(helmert(base)) if self.uncertain else self.log_base
        return normalised(helmert(own)), u, log_base


class _Standardised:
    """The chart in which the fractions follow their conditional posterior as a and m move.

    Under the `Sites`, a fraction is about ``Gamma(a m + n) / (a + r)``. The data reach m through
    the fractions, and so are worth ``n a / (a + r)`` objects to it.
    """

    def __init__(self, prior: BoundHierarchical, sites: Sites) -> None:
        self._prior, (self._n, self._r) = prior, sites
        self.ndim = prior.size * (1 + prior.uncertain) + prior.learned

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        logs, u, log_base, own, base = self._unpack(x)
        alpha, trust = np.exp(u + log_base), self._trust(u)
        direct = logs - digamma(alpha)

        def pullback(gradient: Array) -> Array:
            gradient = through_normalisation(gradient + alpha, logs)
            by_z, by_alpha, _ = own.pullback(gradient)
            by_u, by_base = self._prior.hyper_gradient(u, log_base, by_alpha + direct)
            by_rate = -gradient
            if base is not None:
                by_base, _, by_n = base.pullback(through_normalisation(by_base, log_base))
                by_rate = by_rate + by_n * self._n * (1 - trust)
            by_u = by_u + row_sums(by_rate * trust)
            return self._prior.join(by_z, by_u, by_base)

        return logs, pullback

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the log density of the coordinates, up to a constant."""
        logs, u, log_base, own, base = self._unpack(x)
        density = self._prior.log_joint(logs, u, log_base) + own.log_density()
        return density if base is None else density + base.log_density()

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return "concentration" and "base", as far as they are inferred."""
        return self._prior.named(*self._unpack(x)[1:3])

    def _trust(self, u: Array) -> Array:
        return 1 / (1 + self._r * np.exp(-u))

    def _unpack(
        self, x: Array
    ) -> tuple[Array, Array, Array, StandardGammas, StandardGammas | None]:
        prior, base, log_base = self._prior, None, self._prior.log_base
        z, u, w = prior.split(x.astype(float), prior.size)
        if prior.uncertain:
            base = StandardGammas(w, prior.weights, self._n * self._trust(u))
            log_base = normalised(base.logs)
        own = StandardGammas(z, np.exp(u + log_base), self._n)
        return normalised(own.logs - np.log(np.exp(u) + self._r)), u, log_base, own, base
