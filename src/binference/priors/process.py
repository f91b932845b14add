"""The Gaussian-process smoothness prior."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from scipy.special import gammaln

from binference._checks import as_choice, as_count, as_positive
from binference._types import Array
from binference.priors.base import Pullback, Support
from binference.priors.hyperpriors import Fixed, HalfNormal, Hyperprior, InverseGamma, as_hyperprior
from binference.priors.logistic import LogisticPrior, field_group, grid_modes, knot_indices
from binference.priors.modes import Group
from binference.priors.simplex import row_sums

# Each kernel's smoothness, and the basis functions that it needs for each length scale in half of
# the domain (Riutort-Mayol et al. 2023; they give no figure for Matern 1/2).
_KERNELS = {
    "matern12": (0.5, 4.0),
    "matern32": (1.5, 3.42),
    "matern52": (2.5, 2.65),
    "rbf": (np.inf, 1.75),
}
_USUAL_MODES, _MAX_MODES = 1000, 5000


@dataclass(frozen=True, repr=False, eq=False)
class LogisticGP(LogisticPrior):
    """A smooth population: the log density is a stationary Gaussian process.

    With fixed length scales the kernel is exact. Otherwise it is expanded in sines on a larger
    domain (Solin & Sarkka 2020), which leaves out what varies within two bins.

    Parameters
    ----------
    kernel : {"matern32", "matern52", "matern12", "rbf"}
    amplitude : float or hyperprior
        The standard deviation of the log density.
    length_scale : float, hyperprior or a sequence of one for each axis, optional
        In the bins' measure, so in e-folds on a log axis. By default an `InverseGamma` with 1%
        below two bin widths and 1% above the range; pass your own to keep it when you change the
        bins.
    mean : array_like of shape (K,), optional
        The log of the fractions that the process departs from. By default the density is flat.
    n_basis : int or sequence of int, optional
        The sines along each axis. By default, enough for the shortest likely length scale, of
        whose products the 1000 slowest are kept.
    boundary_factor : float
        The size of that larger domain, in units of the range.
    rates, level_scale
        As for `LogisticNormal`.

    Examples
    --------
    >>> from binference import Bins, LogisticGP
    >>> prior = LogisticGP("rbf", amplitude=1, length_scale=1, rates=True, level_scale=0)
    >>> prior.bind(Bins([0, 1, 2])).covariance().round(3)
    array([[1.   , 0.607],
           [0.607, 1.   ]])
    """

    kernel: str = "matern32"
    amplitude: Any = field(default=HalfNormal(2.0))
    length_scale: Any = None
    mean: Any = None
    n_basis: Any = None
    boundary_factor: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.kernel, "kernel", _KERNELS)
        self._set("amplitude", as_hyperprior(self.amplitude, "amplitude"))
        for name, check in (("length_scale", as_hyperprior), ("n_basis", as_count)):
            if np.ndim(value := getattr(self, name)):
                self._set(name, tuple(check(entry, name) for entry in value))
            elif value is not None:
                self._set(name, check(value, name))
        if as_positive(self.boundary_factor, "boundary_factor") <= 1:
            raise ValueError(f"boundary_factor must be above 1, not {self.boundary_factor}.")

    def _groups(self, support: Support) -> list[Group]:
        support.bins.require_ordered("LogisticGP")
        edges = support.bins.u_edges
        given = zip(self._per_axis("length_scale", len(edges)), edges, strict=True)
        lengths: list[Any] = [length or _default_length(axis) for length, axis in given]
        if not all(isinstance(length, Fixed) for length in lengths):
            return [self._sines(support, lengths)]
        axes = zip(support.basis.knots, knot_indices(support), lengths, strict=True)
        points = [knots[at] / length.value for knots, at, length in axes]
        distance = np.sqrt(sum((axis - axis[:, None]) ** 2 for axis in points))
        covariance = _correlation(_KERNELS[self.kernel][0], distance)
        return [field_group(covariance, self.amplitude, "amplitude", self.rates)]

    def _per_axis(self, name: str, ndim: int) -> tuple[Any, ...]:
        value = getattr(self, name)
        if isinstance(value, tuple) and len(value) != ndim:
            raise ValueError(f"{name} has {len(value)} entries, but the bins have {ndim} axes.")
        return value if isinstance(value, tuple) else ndim * (value,)

    def _sines(self, support: Support, lengths: list[Any]) -> Group:
        basis, ndim = support.basis, len(lengths)
        axes = map(
            self._axis, basis.knots, basis.bins.u_edges, lengths, self._per_axis("n_basis", ndim)
        )
        sines, frequencies, shortest = zip(*axes, strict=True)
        which = self._slowest(list(map(np.multiply, frequencies, shortest)))
        squared = np.array([f[at] ** 2 for f, at in zip(frequencies, which.T, strict=True)])
        fixed = np.log([each.value if isinstance(each, Fixed) else 1 for each in lengths])
        free = [k for k, each in enumerate(lengths) if not isinstance(each, Fixed)]
        names = [f"length_scale_{k}" for k in range(ndim)] if ndim > 1 else ["length_scale"]
        return Group(
            grid_modes(support, list(sines), which),
            self.amplitude,
            "amplitude",
            partial(_spectrum, _KERNELS[self.kernel][0], squared, fixed, np.eye(ndim)[free]),
            {names[k]: lengths[k] for k in free},
            self.boundary_factor**ndim,
        )

    def _axis(
        self, knots: Array, edges: Array, length: Hyperprior, count: int | None
    ) -> tuple[Array, Array, float]:
        """Return an axis's sines at the knots, their frequencies, and the shortest length."""
        half = self.boundary_factor * np.ptp(edges) / 2
        shortest = max(float(length.quantile(0.01)), np.ptp(edges) / len(knots))
        enough = min(ceil(_KERNELS[self.kernel][1] * half / shortest) + 2, _USUAL_MODES)
        frequency = np.pi * np.arange(1, min(count or enough, _MAX_MODES + 1) + 1) / (2 * half)
        position = knots - (edges[0] + edges[-1]) / 2 + half
        return np.sin(np.outer(frequency, position)) / np.sqrt(half), frequency, shortest

    def _slowest(self, frequencies: list[Array]) -> Array:
        """Return the products of sines to keep, as one index for each axis."""
        limit = _USUAL_MODES if self.n_basis is None else _MAX_MODES
        if self.n_basis is not None and np.prod([len(f) for f in frequencies], dtype=float) > limit:
            raise ValueError(f"n_basis={self.n_basis} makes over {limit} functions; use fewer.")
        which, speed = np.zeros((1, 0), int), np.zeros(1)
        for frequency in frequencies:
            speeds = np.add.outer(speed, frequency**2)
            kept = np.unravel_index(
                np.argsort(speeds, axis=None, kind="stable")[:limit], speeds.shape
            )
            which, speed = np.column_stack([which[kept[0]], kept[1]]), speeds[kept]
        return which


def _default_length(edges: Array) -> InverseGamma:
    span = np.ptp(edges)
    return InverseGamma.between(min(2 * np.median(np.abs(np.diff(edges))), span / 4), span)


def _correlation(smoothness: float, distance: Array) -> Array:
    if np.isinf(smoothness):
        return np.exp(-0.5 * distance**2)
    r = np.sqrt(2 * smoothness) * distance
    return (1 + r * (smoothness > 1) + r**2 / 3 * (smoothness > 2)) * np.exp(-r)


def _spectrum(
    nu: float, squared: Array, fixed: Array, free: Array, u: Array
) -> tuple[Array, Pullback]:
    """Return half the log spectral density at the `squared` frequencies, of shape (ndim, modes).

    The log length scales are ``fixed + u @ free``.
    """
    ndim, log_lengths = len(fixed), fixed + u @ free
    lengths_squared = np.exp(2 * log_lengths)
    speed = lengths_squared @ squared
    constant = ndim / 2 * np.log(2 * np.pi)
    if np.isinf(nu):
        # Modes this far down carry nothing, and their precision would overflow.
        decay, rate = np.minimum(speed, 400) / 2, 0.5 * (speed < 400)
    else:
        power = nu + ndim / 2
        constant += gammaln(power) - gammaln(nu) - ndim / 2 * np.log(nu)
        decay, rate = power * np.log(1 + speed / (2 * nu)), power / (2 * nu + speed)

    def pullback(gradient: Array) -> Array:
        falling = lengths_squared * ((gradient * rate) @ squared.T)
        return (0.5 * row_sums(gradient) - falling) @ free.T

    return 0.5 * (constant + row_sums(log_lengths) - decay), pullback
