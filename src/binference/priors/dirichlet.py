"""The Dirichlet prior, and the rule that makes it the default."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import digamma

from binference import conjugate
from binference._checks import as_count, as_float, as_positive, brief, refuse
from binference._types import Array, Seed
from binference.bins import Bins, Density
from binference.priors.base import PopulationPrior, Support
from binference.priors.kernel import ConjugatePrior


@dataclass(frozen=True, repr=False, eq=False)
class Dirichlet(PopulationPrior):
    """The Dirichlet prior on the fractions.

    Each bin starts with `alpha` pseudo-objects. ``Dirichlet(1)`` is uniform on the simplex, but
    its K pseudo-objects bias a population that leaves many bins empty: see `adaptive`.

    Parameters
    ----------
    alpha : float, array_like of shape (K,) or mapping from label to float
        The concentration of each bin; positive.

    Examples
    --------
    >>> from binference import Bins, Dirichlet
    >>> Dirichlet({"b": 2, "a": 1}).bind(Bins.categories(["a", "b"])).alpha
    array([1., 2.])
    """

    alpha: Any = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.alpha, _Rule):
            object.__setattr__(self, "alpha", checked(self.alpha, "alpha"))

    @classmethod
    def adaptive(cls) -> Dirichlet:
        """Return the default prior, which for categories is ``clip(n_k / 10, 1 / K, 1)``.

        Here ``n_k`` is the stacked count of detected objects in bin k under a flat population.
        This is ``Dirichlet(1)`` when every bin holds ten objects, and adds less than one object
        in all to the bins that hold none. On ordered bins it is thinner where they are finer than
        the data resolve, along a long, sparse tail, and where the selection hides some of them.
        Among over ten categories, it is thinner in those that seem to owe their count to
        look-alikes. It depends on the data, so it can only be bound by a model.

        Examples
        --------
        >>> from binference import Likelihoods, PopulationModel
        >>> exact = Likelihoods(np.eye(4)[:2], weights=[50, 5])
        >>> PopulationModel(exact).bound_prior.alpha
        array([1.  , 0.5 , 0.25, 0.25])
        """
        return cls(_Adaptive())

    @classmethod
    def reference(cls, K: int | None = None) -> Dirichlet:
        """Return the prior with ``alpha = 1 / K`` (Berger, Bernardo & Sun 2015).

        Parameters
        ----------
        K : int, optional
            By default, the number of bins.

        Examples
        --------
        >>> Dirichlet.reference().bind(Bins.categories(4)).alpha
        array([0.25, 0.25, 0.25, 0.25])
        """
        return cls(_Reference() if K is None else 1 / as_count(K, "K"))

    @classmethod
    def from_counts(cls, m: Any, strength: float = 1.0, base: Any = 1.0) -> Dirichlet:
        """Return the prior ``alpha = base + strength * m`` of a reference sample.

        Parameters
        ----------
        m : array_like of shape (K,) or mapping from label to float
            The sample's counts, not normalised.
        strength : float
            What one reference object is worth, in objects of the catalogue.
        base : float, array_like or mapping
            The concentration before the reference sample.

        Examples
        --------
        >>> Dirichlet.from_counts([30, 0], strength=0.1).bind(Bins.categories(2)).alpha
        array([4., 1.])
        """
        if np.ndim(strength):
            raise ValueError(f"strength must be one number, not {brief(strength)}.")
        given = {"m": m, "strength": strength, "base": base}
        return cls(_FromCounts(*(checked(v, name, zero=True) for name, v in given.items())))

    @classmethod
    def from_base_measure(cls, concentration: float = 1.0, base: Any = "flat") -> Dirichlet:
        """Return the prior whose mean is `base`, and which is unchanged by merging bins.

        Parameters
        ----------
        concentration : float
            The sum of the concentrations.
        base : "flat", Density, SciPy distribution, callable or array_like
            The expected population; an array holds the mass of each bin. "flat" is uniform in
            the bins' measure.

        Examples
        --------
        >>> Dirichlet.from_base_measure(8).bind(Bins([0, 1, 4])).alpha
        array([2., 6.])
        """
        return cls(_FromBaseMeasure(as_positive(concentration, "concentration"), base))

    def concentrations(self, support: Support) -> Array:
        """Return the concentration of each bin."""
        if not isinstance(self.alpha, _Rule):
            return support.bins.per_bin(self.alpha, "alpha")
        alpha = self.alpha(support)
        refuse(alpha <= 0, alpha, "The concentration is zero", "Give base a positive value there.")
        return alpha

    def _bind(self, support: Support) -> BoundDirichlet:
        return BoundDirichlet(support.share(self.concentrations(support)))

    def __repr__(self) -> str:
        if isinstance(self.alpha, _Rule):
            return f"Dirichlet.{self.alpha}"
        return f"Dirichlet({brief(self.alpha)})"


class BoundDirichlet(ConjugatePrior):
    """A Dirichlet prior with the concentrations `alpha`."""

    def __init__(self, alpha: Array) -> None:
        self.alpha = self.exponents = alpha
        self.size, self.degree = len(alpha), float(alpha.sum())

    @cached_property
    def log_constant(self) -> float:  # type: ignore[override]
        """The normalising constant."""
        return -float(conjugate.ln_multivariate_beta(self.alpha))

    def log_kernel(self, log_values: Array) -> Array:
        """Return the log of the kernel, ``prod(lam**alpha)``."""
        return log_values @ self.alpha

    def kernel_gradient(self, log_values: Array) -> Array:
        """Return its gradient in the log values."""
        return self.alpha

    def posterior_logs(self, counts: Any, rng: Seed, exposure: Array | None = None) -> Array:
        """Draw the logs of one population for each vector of counts."""
        return conjugate.log_dirichlet_draws(self._updated(counts), rng=rng)

    def posterior_mean(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the posterior mean of the fractions."""
        alpha = self._updated(counts)
        return alpha / alpha.sum(axis=-1, keepdims=True)

    def expected_logs(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the posterior mean of their logs."""
        return expected_log_shares(self._updated(counts))

    def log_marginal(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the log probability of one sequence of objects with these counts."""
        return conjugate.dirichlet_categorical_log_marginal(self.alpha, counts)

    def _mode(self, counts: Any, exposure: Array | None) -> Array:
        return modal_shares(self._updated(counts), 1)

    def _updated(self, counts: Any) -> Array:
        return self.alpha + self._as_counts(counts)

    def _log_density(self, value: Array) -> Array:
        return np.asarray(conjugate.dirichlet_log_pdf(self.alpha, value / value.sum(-1)[..., None]))


def expected_log_shares(alpha: Array) -> Array:
    """Return the mean of the logs of Dirichlet(alpha) shares."""
    return digamma(alpha) - digamma(alpha.sum(axis=-1, keepdims=True))


def modal_shares(alpha: Array, offset: Any) -> Array:
    """Return the peak of ``prod(shares**max(alpha - offset, 0))``, or the mean if it is flat."""
    return shares_or(np.maximum(alpha - offset, 0), alpha)


def shares_or(values: Array, fallback: Array) -> Array:
    """Normalise `values` over the last axis, or `fallback` where they are all zero."""
    values = np.where(values.any(axis=-1, keepdims=True), values, fallback)
    return values / values.sum(axis=-1, keepdims=True)


def checked(value: Any, name: str, *, zero: bool = False) -> Any:
    """Return a private copy of a scalar, array or labelled argument that must be positive."""
    numbers = as_float(list(value.values()) if isinstance(value, dict) else value, name)
    bad = ~np.isfinite(numbers) | (numbers < 0 if zero else numbers <= 0)
    wanted = "non-negative" if zero else "positive"
    refuse(bad, numbers, f"{name} is not {wanted} and finite", f"Pass {wanted} numbers.")
    return deepcopy(value) if numbers.ndim else float(numbers)


def base_masses(base: Any, bins: Bins) -> Array:
    """Return the mass of a base measure in each bin, summing to one."""
    masses = Density.coerce(base, bins, representation="mass", name="base").masses(bins)
    refuse(masses <= 0, masses, "base has no mass", "It must cover every bin.")
    return masses / masses.sum()


class _Rule:
    """Concentrations that depend on the bins or the data."""

    def __call__(self, support: Support) -> Array:
        raise NotImplementedError


class _Adaptive(_Rule):
    def __call__(self, support: Support) -> Array:
        if (preview := support.preview) is None:
            raise ValueError(
                "The default prior depends on the data, and there are none here. "
                "Choose one that does not, such as prior=Dirichlet(1)."
            )
        counts, least = preview.counts, 1 / support.bins.K
        if not counts.any() or (not support.bins.ordered and len(counts) <= 10):
            return np.clip(counts / 10, least, 1)
        if not support.bins.ordered:
            # An absent class owes its stacked count to look-alikes. The odds of the resolution are
            # the exact objects that a class's data are worth.
            worth = preview.resolution / np.maximum(1 - preview.resolution, 1e-9)
            if (most := np.clip(worth / 2, 0.1, 1)).min() < 1:
                most[preview.fitted >= 0.9 * counts] = 1
            return np.maximum(np.minimum(counts / 10, most), least)
        # Pseudo-objects in the bins that are seen well would deny that the others hide anything.
        hidden = _hidden_share(support.efficiency, counts.sum())
        most = np.clip(np.minimum(4 * preview.resolution, 1.2 - 10 * hidden), 0.2, 1)
        for divisor in (10, 14, 20, 28, 40):
            alpha = np.minimum(counts / divisor, most)
            # The square of the most that these pseudo-objects can shift any sum over the bins,
            # in standard deviations.
            if alpha @ (alpha / (counts + 1e-300)) - alpha.sum() ** 2 / counts.sum() < 0.3:
                break
        return np.maximum(alpha, least)

    def __str__(self) -> str:
        return "adaptive()"


def _hidden_share(efficiency: Array, total: float) -> float:
    """Return the share of a flat population that uneven selection puts in empty components."""
    expected = total * efficiency / efficiency.sum()
    return float(np.mean(1 / (1 + expected)) - 1 / (1 + expected.mean()))


class _Reference(_Rule):
    def __call__(self, support: Support) -> Array:
        return np.full(support.bins.K, 1 / support.bins.K)

    def __str__(self) -> str:
        return "reference()"


@dataclass(frozen=True)
class _FromCounts(_Rule):
    m: Any
    strength: float
    base: Any

    def __call__(self, support: Support) -> Array:
        per_bin = support.bins.per_bin
        return per_bin(self.base, "base") + self.strength * per_bin(self.m, "m")

    def __str__(self) -> str:
        return f"from_counts({brief(self.m)}, {brief(self.strength)}, {brief(self.base)})"


@dataclass(frozen=True)
class _FromBaseMeasure(_Rule):
    concentration: float
    base: Any

    def __call__(self, support: Support) -> Array:
        return self.concentration * base_masses(self.base, support.bins)

    def __str__(self) -> str:
        return f"from_base_measure({brief(self.concentration)}, {brief(self.base)})"
