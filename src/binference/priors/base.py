"""What every prior offers: to users, to the model and to the samplers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import accumulate, pairwise
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from binference._checks import as_count, as_float, brief, refuse
from binference._types import Array, Seed
from binference.bins import Basis, Bins
from binference.conjugate.arguments import on_simplex

Pullback: TypeAlias = Callable[[Array], Array]

# The centre counts each prior exponent as at least this, which keeps it off the boundary.
BARRIER = 0.5


class Chart(Protocol):
    """Unconstrained coordinates `x`, of shape (n, ndim), for a vector of positive values."""

    @property
    def ndim(self) -> int:
        """The number of coordinates."""

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """Return the log values, and the function that completes a gradient.

        The function takes the gradient of a log-likelihood in the log values, and returns that
        of the log-likelihood plus `log_density_unconstrained` in `x`.
        """

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the log density of the prior in these coordinates."""

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return the hyperparameters that are inferred, by name."""


class Frame(NamedTuple):
    """A chart chosen for sampling one posterior.

    Attributes
    ----------
    chart : Chart
    start : ndarray of shape (ndim,)
        A point in the bulk of the posterior.
    precision : ndarray of shape (ndim,) or (ndim, ndim)
        The prior's share of the curvature there; a vector stands for a diagonal.
    exponents : ndarray of shape (ndim,)
        For a coordinate that is the log of a count ``c``, the power ``a`` with which the prior
        goes as ``c**(a - 1)`` near zero. NaN for any other coordinate.
    n_exchangeable : int
        How many leading coordinates are the logs of the leading rates, up to a common factor.
    n_informed : int
        For how many leading coordinates `precision` holds the likelihood's share too.
    log_constant : float
        What normalises the chart's log density, apart from any power of the total of fractions.
    """

    chart: Chart
    start: Array
    precision: Array
    exponents: Array
    n_exchangeable: int = 0
    n_informed: int = 0
    log_constant: float = 0.0


class Preview(Protocol):
    """A first look at the data, for a prior that adapts to them."""

    @property
    def counts(self) -> Array:
        """The stacked count of detected objects in each bin."""

    @property
    def fitted(self) -> Array:
        """The detected objects in each bin, after a few steps of EM."""

    @property
    def resolution(self) -> Array:
        """How well the data fix each bin apart from its neighbours, from 0 to 1."""


class FixedPreview(NamedTuple):
    """A `Preview` whose figures are given."""

    counts: Array
    resolution: Array

    @property
    def fitted(self) -> Array:
        """The same as `counts`."""
        return self.counts


class Evidence(Protocol):
    """What the data say about a prior's values, for choosing a `Frame`.

    Attributes
    ----------
    log_values : ndarray of shape (size,)
        The logs of the true rates at a centre that is almost free of any prior.
    efficiency : ndarray of shape (size,)
        The detected rates are the true ones times this.
    """

    log_values: Array
    efficiency: Array

    def value(self, log_values: Array) -> Array:
        """Return the log-likelihood of a batch, up to a constant. Fractions may have any scale."""

    def expand(self, log_values: Array) -> tuple[Array, Array]:
        """Return its gradient at one point, and a curvature that is positive but for noise."""


@dataclass(frozen=True)
class Support:
    """The components that a prior is bound to.

    Attributes
    ----------
    basis : Basis
    active : ndarray of bool of shape (basis.size,)
        The components in the fit; the others cannot be seen.
    efficiency : ndarray
        The selection of each active component.
    preview : Preview or None
        None where there are no data.
    """

    basis: Basis
    active: Array
    efficiency: Array
    preview: Preview | None = None

    @property
    def bins(self) -> Bins:
        """The bins that results are reported in."""
        return self.basis.bins

    def share(self, per_bin: Array) -> Array:
        """Divide an additive quantity of the bins among the active components."""
        return (per_bin if self.basis.trivial else per_bin @ self.basis.shares)[self.active]


class PopulationPrior(ABC):
    """A prior on the population, before it meets any bins.

    A subclass is a frozen dataclass of its arguments, with a method `_bind`.
    """

    def bind(self, bins: Bins | Basis) -> BoundPrior:
        """Return the prior on the given bins, or on the components of a basis.

        Examples
        --------
        >>> from binference import Bins, Dirichlet
        >>> Dirichlet(2).bind(Bins.categories(3)).sample(5, rng=0).shape
        (5, 3)
        """
        basis = Basis.coerce(bins)
        return self._bind(Support(basis, np.ones(basis.size, bool), np.ones(basis.size)))

    @abstractmethod
    def _bind(self, support: Support) -> BoundPrior: ...

    def __repr__(self) -> str:
        given: Any = self
        shown = [
            f"{field.name}={brief(getattr(self, field.name))}"
            for field in sorted(fields(given), key=lambda field: field.kw_only is True)
            if brief(getattr(self, field.name)) != brief(field.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


class BoundPrior(ABC):
    """A prior on `size` fractions or rates. It is also the `Chart` of its public coordinates.

    Every method takes one point or a batch, with the values or coordinates last.

    Attributes
    ----------
    size, ndim : int
        The numbers of values and of unconstrained coordinates.
    kind : {"fractions", "rates"}
    conjugate : bool
        Whether the posterior given exact counts has the same form.
    has_density : bool
        Whether `log_density` has a closed form.
    """

    size: int
    ndim: int
    kind: str = "fractions"
    conjugate: ClassVar[bool] = False
    has_density: bool = False

    def sample(self, n: int, rng: Seed = None) -> Array:
        """Draw `n` populations from the prior, as an array of shape (n, size)."""
        return np.exp(self.sample_logs(as_count(n, "n", 0), np.random.default_rng(rng)))

    def sample_logs(self, n: int, rng: np.random.Generator) -> Array:
        """Draw the logs of `n` populations."""
        return self.forward(self.sample_unconstrained(n, rng))

    def forward(self, x: Array) -> Array:
        """Return the logs of the fractions or rates at the unconstrained point `x`."""
        return self.transform(x)[0]

    def log_prior_and_grad(self, x: Array) -> tuple[Array, Array]:
        """Return the log density in unconstrained coordinates, and its gradient."""
        log_values, pullback = self.transform(x)
        return self.log_density_unconstrained(x), pullback(np.zeros_like(log_values))

    def log_density(self, value: Any) -> Array:
        """Return the log density of the fractions or rates: ``-inf`` outside the support."""
        value = self._checked(value)
        inside = self.contains(value)
        with np.errstate(divide="ignore"):
            safe = np.where(inside[..., None], value, 1 / self.size)
            return np.where(inside, self._log_density(safe), -np.inf)[()]

    def grad_log_density(self, value: Any) -> Array:
        """Return its gradient; for fractions, only differences between entries have meaning."""
        return self._grad_log_density(self._checked(value))

    def unbounded_density(self) -> bool:
        """Say whether the density is unbounded at the boundary."""
        return False

    def contains(self, value: Array) -> Array:
        """Say which points are non-negative and, for fractions, sum to one."""
        if self.kind == "fractions":
            return np.asarray(on_simplex(value))
        return np.asarray(((value >= 0) & (value < np.inf)).all(axis=-1))

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return the hyperparameters that are inferred, by name."""
        return {}

    def frame(self, evidence: Evidence) -> Frame:
        """Return coordinates that suit the posterior; a `KernelPrior` needs none of its own."""
        return Frame(
            self,
            self.init_from_value(np.exp(evidence.log_values)),
            np.ones(self.ndim),
            np.full(self.ndim, np.nan),
        )

    @abstractmethod
    def sample_unconstrained(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` points of the unconstrained coordinates from the prior."""

    @abstractmethod
    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""

    @abstractmethod
    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the normalised log density in unconstrained coordinates."""

    @abstractmethod
    def init_from_value(self, value: Array) -> Array:
        """Return unconstrained coordinates that give, or come near, the positive `value`."""

    def _log_density(self, value: Array) -> Array:
        raise ValueError(_NO_DENSITY)

    def _grad_log_density(self, value: Array) -> Array:
        raise ValueError(_NO_DENSITY)

    def _checked(self, value: Any) -> Array:
        return as_points(value, "value", self.size)


_NO_DENSITY = (
    "This prior has no closed-form density of the population alone, since its hyperparameters "
    "would have to be integrated out. Use the density in unconstrained coordinates."
)


def as_points(points: Any, name: str, size: int) -> Array:
    """Return one point or a batch as a float array whose last axis has length `size`."""
    array = as_float(points, name)
    if array.shape[-1:] != (size,):
        raise ValueError(f"{name} must have shape (..., {size}), not {array.shape}.")
    refuse(np.isnan(array), None, f"{name} is NaN", "Pass numbers.")
    return array


def slices(sizes: Sequence[int]) -> list[slice]:
    """Return consecutive slices of the given sizes."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
