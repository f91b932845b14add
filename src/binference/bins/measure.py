"""The coordinate in which a population is flat within a bin."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from binference._checks import as_choice, as_float, refuse
from binference._types import Array

Function = Callable[[Array], Array]


@dataclass(frozen=True, init=False, repr=False)
class Measure:
    """A strictly monotone coordinate ``u = T(z)``, in which the population is flat within a bin.

    Parameters
    ----------
    forward, inverse : callable
        Vectorised ``T(z)`` and its inverse. `Bins` negates a decreasing transform, which
        describes the same measure, so that ``bins.measures`` always increase.
    derivative : callable, optional
        ``T'(z)``. By default it is found by finite differences.
    name : str, optional
        Shown in the repr of the bins.

    Examples
    --------
    >>> import numpy as np
    >>> from binference.bins import Bins, Measure
    >>> Bins([0, 4, 16], measure=Measure(np.sqrt, np.square)).centers
    array([1., 9.])
    """

    _forward: Function
    _inverse: Function
    _derivative: Function | None
    name: str
    _sign: float
    _scale: float = field(compare=False)

    def __init__(
        self,
        forward: Function,
        inverse: Function,
        derivative: Function | None = None,
        name: str = "custom",
    ) -> None:
        if not (callable(forward) and callable(inverse)):
            raise TypeError("A Measure needs two functions: a transform and its inverse.")
        vars(self).update(
            _forward=forward,
            _inverse=inverse,
            _derivative=derivative,
            name=name,
            _sign=1.0,
            _scale=1.0,
        )

    @classmethod
    def linear(cls) -> Measure:
        """Return the measure ``u = z``."""
        return cls(np.asarray, np.asarray, np.ones_like, "linear")

    @classmethod
    def log(cls) -> Measure:
        """Return the measure ``u = ln z``."""
        return cls(np.log, np.exp, np.reciprocal, "log")

    @classmethod
    def from_density(cls, density: Function, lo: float, hi: float) -> Measure:
        """Return the integral from `lo` of a density that is positive up to `hi`.

        Within each bin the population then follows `density`. The integral is tabulated to
        about seven digits, and continues as a straight line beyond `lo` and `hi`.

        Examples
        --------
        >>> from binference.bins import Measure
        >>> volume = Measure.from_density(lambda r: 3 * r**2, 0, 2)
        >>> volume.forward([1, 2]).round(6)
        array([1., 8.])
        """
        if not -np.inf < lo < hi < np.inf:
            raise ValueError(f"lo and hi must be finite with lo < hi, not {lo} and {hi}.")
        z, u = _tabulate_integral(density, lo, hi)
        key = (density, lo, hi)
        return cls(_Interpolant(z, u, key), _Interpolant(u, z, key), density, "density")

    @classmethod
    def coerce(cls, value: Any, points: Array) -> Measure:
        """Return the increasing measure that `value` describes on an axis through `points`.

        `value` is None, "linear", "log", a Measure, ``(T, inverse[, derivative])``, a density
        function or a SciPy distribution. `points` must be sorted, in either direction.
        """
        if value is None or isinstance(value, str):
            name = as_choice("linear" if value is None else value, "measure", ("linear", "log"))
            measure = cls.linear() if name == "linear" else cls.log()
        elif isinstance(value, Measure):
            measure = value
        elif isinstance(value, tuple | list) and len(value) in (2, 3):
            measure = cls(*value)
        elif isinstance(value, np.ufunc):
            raise ValueError(
                f"measure={value.__name__} could be a transform or a density. Pass 'log', a pair "
                "(transform, inverse), or Measure.from_density(density, lo, hi)."
            )
        elif hasattr(value, "pdf") or callable(value):
            measure = cls.from_density(getattr(value, "pdf", value), points.min(), points.max())
        else:
            raise TypeError(
                "measure must be 'linear', 'log', a Measure, a pair (transform, inverse) or a "
                f"density, not {value!r}."
            )
        return measure._fitted_to(points)

    def _fitted_to(self, points: Array) -> Measure:
        """Check the transform at `points`, and return it increasing and aware of their spacing."""
        if self.is_linear:
            return self
        with np.errstate(all="ignore"):
            u = self.forward(points)
        way_out = "Keep the bins where it is defined (above zero for 'log')."
        refuse(~np.isfinite(u), points, f"The {self.name} measure is not finite", way_out)
        slope = np.diff(u) * np.sign(np.diff(points))
        problem = "measure is not strictly monotone between the edges"
        refuse(np.sign(slope) * np.sign(slope[0]) <= 0, points[1:], problem, "Check the transform.")
        close = np.abs(self.inverse(u) - points) <= 1e-4 * np.abs(np.gradient(points))
        problem = "The inverse of measure does not undo its transform at the edges"
        refuse(~close, points, problem, "Pass the pair as (transform, inverse).")
        fitted = copy(self)
        vars(fitted).update(_sign=self._sign * np.sign(slope[0]), _scale=np.abs(slope).min())
        return fitted

    @property
    def is_linear(self) -> bool:
        """Whether ``u = z``."""
        return self._forward is np.asarray

    def forward(self, z: Any) -> Array:
        """Return ``u = T(z)``."""
        u = np.asarray(self._forward(as_float(z, "z")))
        return u if self._sign > 0 else -u

    def inverse(self, u: Any) -> Array:
        """Return the ``z`` at which ``T(z) = u``."""
        u = as_float(u, "u")
        return np.asarray(self._inverse(u if self._sign > 0 else -u))

    def derivative(self, z: Any) -> Array:
        """Return ``du / dz``."""
        z = as_float(z, "z")
        if self._derivative is not None:
            return self._sign * np.broadcast_to(self._derivative(z), z.shape)
        # Steps are taken in u, where the bins set a scale, and to one side at the domain's ends.
        u = self.forward(z)
        step = 1e-5 * self._scale + 1e-9 * np.abs(u)
        with np.errstate(all="ignore"):
            above, below = self.inverse(u + step) - z, z - self.inverse(u - step)
            return step / np.where(
                np.isnan(above + below), np.fmax(above, below), (above + below) / 2
            )

    def __repr__(self) -> str:
        return f"Measure({self.name})"


@dataclass(frozen=True)
class _Interpolant:
    """A piecewise-linear function, equal to any other that was tabulated from the same `key`."""

    x: Array = field(compare=False)
    y: Array = field(compare=False)
    key: tuple[Any, ...]

    def __call__(self, x: Array) -> Array:
        return np.interp(x, self.x, self.y)


def _tabulate_integral(density: Function, lo: float, hi: float) -> tuple[Array, Array]:
    """Return knots between which `density` is nearly constant, and its integral up to each."""
    z = np.linspace(lo, hi, 1025)
    gauss = 0.5 + np.array([[-0.5], [0.5]]) / np.sqrt(3)
    for depth in range(31):
        step = np.diff(z)
        nodes = (z[:-1] + gauss * step).ravel()
        values = np.broadcast_to(as_float(density(nodes), "measure"), nodes.shape)
        bad = ~(np.isfinite(values) & (values >= 0))
        if bad.any():
            raise ValueError(
                f"The density given as measure is {values[bad][0]:.6g} at {nodes[bad][0]:.6g}, but "
                "must be positive. Pass a transform as the pair (transform, inverse)."
            )
        left, right = values.reshape(2, -1)
        mean = (left + right) / 2
        # A step can hide from a cell's own nodes, but not from the contrast with its neighbours.
        jumps = np.abs(np.diff(mean)) > 1e-3 * mean[1:]
        rough = (np.abs(left - right) > 3e-4 * mean) | np.r_[jumps, False] | np.r_[False, jumps]
        if not rough.any() or depth == 30 or z.size > 2**19:
            break
        z = np.union1d(z, (z[:-1] + step / 2)[rough])
    u = np.r_[0.0, np.cumsum(mean * step)]
    reach = 1e3 * (hi - lo)
    slope = np.where(mean[[0, -1]] > 0, mean[[0, -1]], u[-1] / (hi - lo))
    return np.r_[lo - reach, z, hi + reach], np.r_[-reach * slope[0], u, u[-1] + reach * slope[1]]
