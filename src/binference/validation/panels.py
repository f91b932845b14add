"""Adaptive Gauss-Legendre quadrature of many integrands at once, in log space."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from binference._types import Array

ORDER = 12
_NODES, _WEIGHTS = legendre.leggauss(ORDER)
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, ORDER - 1)).T
_TO_PROBES = legendre.legvander(np.linspace(-1, 1, 25), ORDER - 1).T
# This bounds the error of the interpolant. That of the integral is nearer to its square.
_TOLERANCE = 1e-5
_MAX_PANELS = 300  # for each integrand; a peak needs about two for each halving of its width
_LOG_ZERO = -1e30


class Panels(NamedTuple):
    """Intervals, each with the integrand that it belongs to and its log at their nodes."""

    owner: Array
    middle: Array
    radius: Array
    logs: Array

    @property
    def nodes(self) -> Array:
        """The abscissae, of shape (n_panels, ORDER)."""
        return self.middle[:, None] + self.radius[:, None] * _NODES

    def log_integrals(self) -> Array:
        """Return the log of each integrand's integral."""
        top = np.full(self.owner.max() + 1, -np.inf)
        np.maximum.at(top, self.owner, self.logs.max(axis=1))
        areas = np.exp(self.logs - top[self.owner, None]) @ _WEIGHTS * self.radius
        return top + np.log(np.bincount(self.owner, areas))

    def shares(self) -> Array:
        """Return each node's share of its integral."""
        density = np.exp(self.logs - self.log_integrals()[self.owner, None])
        return density * _WEIGHTS * self.radius[:, None]

    def cdf(self) -> Callable[[Array], Array]:
        """Return the function that gives the share of a single integral below each limit."""
        series = legendre.legint(self.shares() / _WEIGHTS @ _TO_SERIES, lbnd=-1, axis=1)
        return partial(self._share_below, series.T)

    def _share_below(self, series: Array, limit: Array) -> Array:
        local = np.clip((limit[..., None] - self.middle) / self.radius, -1, 1)
        return np.clip(legendre.legval(local, series, tensor=False).sum(axis=-1), 0, 1)


def integrate(log_integrand: Callable[[Array, Array], Array], n: int, edges: Array) -> Panels:
    """Halve the intervals between `edges` until each of `n` integrands is resolved.

    ``log_integrand(owner, x)`` takes flat arrays: which integrand to evaluate, and where.
    """

    def evaluated(owner: Array, middle: Array, radius: Array) -> Panels:
        panels = Panels(owner, middle, radius, np.empty(0))
        logs = log_integrand(owner.repeat(ORDER), panels.nodes.ravel())
        return panels._replace(logs=np.maximum(logs, _LOG_ZERO).reshape(-1, ORDER))

    radius = np.diff(edges) / 2
    owner = np.arange(n).repeat(len(radius))
    panels = evaluated(owner, np.tile(edges[:-1] + radius, n), np.tile(radius, n))
    while (rough := _unresolved(panels)).any():
        if len(rough) > n * (len(edges) + _MAX_PANELS):
            raise ValueError(
                "The posterior is too sharp or too rough for quadrature. Use smaller weights."
            )
        owner, middle, radius = (part[rough].repeat(2) for part in panels[:3])
        halves = evaluated(owner, middle + np.resize([-0.5, 0.5], len(owner)) * radius, radius / 2)
        pairs = zip(panels, halves, strict=True)
        panels = Panels(*(np.concatenate([old[~rough], new]) for old, new in pairs))
    return panels


def _unresolved(panels: Panels) -> Array:
    """Mark the panels whose interpolant is poor, unless they cannot hold any real mass."""
    top = panels.logs.max(axis=1)
    logs = panels.logs - top[:, None]
    roughness = np.abs(np.exp(logs) @ _TO_SERIES[:, -2:]).sum(axis=1)
    rounding = 100 * np.finfo(float).eps * np.abs(top)
    # A narrow peak falls between the nodes, but its log is smooth and gives it away.
    series = logs @ _TO_SERIES
    probes = series @ _TO_PROBES
    margin = np.abs(np.diff(probes, 2)).max(axis=1) / 2 + 2 * np.abs(series[:, -2:]).sum(axis=1)
    ceiling = top + probes.max(axis=1) + margin
    share = np.exp(np.minimum(ceiling - panels.log_integrals()[panels.owner], 100)) * panels.radius
    return (roughness * share > _TOLERANCE) & (roughness > np.clip(rounding, 1e-9, 0.01))
