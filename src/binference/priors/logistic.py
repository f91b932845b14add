"""The logistic-normal prior, and the arguments that all logistic priors share."""

from __future__ import annotations

from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from binference._checks import as_float, as_positive, brief, refuse
from binference._labels import axis_labels, match_labels
from binference._types import Array
from binference.priors.base import BoundPrior, PopulationPrior, Support
from binference.priors.dirichlet import BoundDirichlet
from binference.priors.field import BoundField
from binference.priors.hyperpriors import Fixed, HalfNormal, as_hyperprior
from binference.priors.modes import Group, Groups

MAX_COMPONENTS = 2500  # the set-up takes time in proportion to the cube of their number


@dataclass(frozen=True, repr=False, eq=False)
class LogisticPrior(PopulationPrior):
    """Base class of the priors whose log fractions, or log rates, are a Gaussian field."""

    rates: bool = field(default=False, kw_only=True)
    level_scale: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.rates, bool | np.bool_):
            raise TypeError(f"rates must be True or False, not {brief(self.rates)}.")
        if self.level_scale is not None and not self.rates:
            raise ValueError("level_scale applies to rates alone: add rates=True, or leave it out.")
        if np.iterable(self.level_scale) or self.level_scale:
            as_positive(self.level_scale, "level_scale")
        self._set("mean", deepcopy(self._mean))

    @property
    def _mean(self) -> Any:
        return getattr(self, "mean", None)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @abstractmethod
    def _groups(self, support: Support) -> list[Group]:
        """Return the modes on the active components, from the finest features to the largest."""

    def _bind(self, support: Support) -> BoundPrior:
        size = int(support.active.sum())
        if size > MAX_COMPONENTS:
            raise ValueError(
                f"{type(self).__name__} serves at most {MAX_COMPONENTS} bins or components, not "
                f"{size}. Use wider bins, mask the empty ones, or choose a Dirichlet or tree prior."
            )
        if size == 1 and not self.rates:
            return BoundDirichlet(np.ones(1))
        groups = self._groups(support)
        level = 10.0 if self.level_scale is None else self.level_scale
        if self.rates and level:
            groups.append(Group(np.full((1, size), level)))
        return BoundField(self._log_mean(support), Groups(groups, size), self.rates)

    def _log_mean(self, support: Support) -> Array:
        basis = support.basis
        if self._mean is not None:
            logs = support.bins.per_bin(self._mean, "mean")
            way_out = "It is a log, so add a pseudo-count to the empty bins of a histogram first."
            refuse(~(np.abs(logs) < 300), logs, "mean is not finite, or is beyond 300,", way_out)
            return np.log(support.share(np.exp(logs)))
        stretch = (basis.cells.volumes / basis.cells.widths)[basis.piece_cell]
        volumes = basis.areas * np.bincount(basis.piece_component, basis.piece_weight * stretch)
        volumes = volumes[support.active]
        return np.log(100 * volumes / (volumes @ support.efficiency))


@dataclass(frozen=True, repr=False, eq=False)
class LogisticNormal(LogisticPrior):
    """Fractions whose logs are jointly normal, up to a common shift.

    Parameters
    ----------
    mean : array_like of shape (K,) or mapping, optional
        The log of the expected fractions, such as those of a reference sample. By default the
        density is flat.
    cov : array_like of shape (K, K), optional
        The covariance of the logs, before `scale`. By default they are independent.
    scale : float or hyperprior, optional
        A factor on their standard deviations: by default ``HalfNormal(2)``, or 1 with `cov`.
    rates : bool
        Whether the prior is on the log rates. `mean` is then the log of each bin's expected
        number; by default, such that 100 objects would be detected.
    level_scale : float, optional
        With `rates`, the standard deviation of a shift common to all logs: by default 10, which
        leaves the total to the data. Zero takes `mean` at its word.

    Examples
    --------
    >>> from binference import Likelihoods, LogisticNormal, infer
    >>> data = Likelihoods(np.eye(3), weights=[200, 300, 500])
    >>> result = infer(data, LogisticNormal(), rng=0)
    >>> result.mean.round(1), list(result.hyperparameters)
    (array([0.2, 0.3, 0.5]), ['scale'])
    """

    mean: Any = None
    cov: Any = None
    scale: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        default = HalfNormal(2.0) if self.cov is None else Fixed(1.0)
        self._set("scale", as_hyperprior(default if self.scale is None else self.scale, "scale"))
        self._set("cov", deepcopy(self.cov))

    def _groups(self, support: Support) -> list[Group]:
        spread = per_bin_modes(support)
        covariance = spread.T @ (spread if self.cov is None else self._covariance(support) @ spread)
        return [field_group(covariance, self.scale, "scale", self.rates)]

    def _covariance(self, support: Support) -> Array:
        bins, cov = support.bins, as_float(self.cov, "cov")
        if cov.shape != (bins.K, bins.K):
            raise ValueError(f"cov must have shape ({bins.K}, {bins.K}), not {cov.shape}.")
        for axis in range(2):
            if (labels := axis_labels(self.cov, axis)) is not None and bins.labels is not None:
                cov = cov.take(match_labels(labels, bins.labels, "cov"), axis)
        refuse(~np.isfinite(cov), cov, "cov is not finite", "Pass a covariance matrix.")
        tolerance = 1e-6 * np.abs(cov).max()
        refuse(np.abs(cov - cov.T) > tolerance, cov, "cov is not symmetric", "Pass a covariance.")
        if (lowest := np.linalg.eigvalsh(cov)[0]) < -tolerance * len(cov):
            raise ValueError(f"cov is not a covariance: it has the eigenvalue {lowest:.3g}.")
        return cov


def per_bin_modes(support: Support) -> Array:
    """Return one mode for each bin: one on its components, and a half on those that it shares."""
    return support.basis.masses[:, support.active].toarray()


def field_group(covariance: Array, scale: Any, name: str, rates: bool) -> Group:
    """Return the fewest modes with `covariance`, without a common shift if that would cancel."""
    if not rates:
        covariance = covariance - covariance.mean(axis=0)
        covariance = covariance - covariance.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(covariance)
    keep = values > 1e-14 * len(values) * values.max(initial=0)
    return Group((vectors[:, keep] * np.sqrt(values[keep])).T, scale, name)


def knot_indices(support: Support) -> tuple[Array, ...]:
    """Return, for each axis, the knot of each active component."""
    basis = support.basis
    return np.unravel_index(basis.grid_index[support.active], [len(k) for k in basis.knots])


def grid_modes(support: Support, per_axis: list[Array], which: Array) -> Array:
    """Return products of 1-D modes on the active components.

    Each of `per_axis` has a row for each mode and a column for each knot. Each row of `which`
    picks one mode of every axis.
    """
    knots = knot_indices(support)
    modes = np.ones((len(which), len(knots[0])))
    for axis, picks, at in zip(per_axis, which.T, knots, strict=True):
        modes *= axis[:, at][picks]
    return modes
