"""The mass of normals in the cells of a grid, as logarithms that hold far out in the tails."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from binference._types import Array


def log_grid_masses(mean: Array, root: Array, edges: Sequence[Array]) -> Array:
    """Return the log masses, (T, *shape), of normals with these means and Cholesky factors.

    The first axis is exact. Within each of its intervals, the rest are averaged over Gauss nodes
    in its distribution function (Genz's transformation), so a narrow component loses no mass.
    """
    z = (edges[0] - mean[:, :1]) / root[:, 0, :1]
    tails = log_ndtr(-np.abs(z))
    near, far = np.maximum(tails[:, :-1], tails[:, 1:]), np.minimum(tails[:, :-1], tails[:, 1:])
    logs = near + np.log(-np.expm1(far - near))
    central = (z[:, :-1] < 0) & (z[:, 1:] > 0)
    logs[central] = np.log1p(-np.exp(near[central]) - np.exp(far[central]))
    if len(edges) == 1:
        return logs

    n_nodes = int(np.clip(64 // (logs.shape[1] * (len(edges) - 1) ** 2), 2, 16))
    nodes, weights = _gauss(n_nodes)
    upper = z[:, :-1] >= 0  # these intervals are mirrored into the lower tail
    below = np.where(upper, tails[:, 1:], tails[:, :-1])
    points = ndtri_exp(np.logaddexp(below[..., None], logs[..., None] + np.log(nodes)))
    points[upper] *= -1
    means = mean[:, None, None, 1:] + points[..., None] * root[:, None, None, 1:, 0]
    roots = root[:, 1:, 1:].repeat(points[0].size, axis=0)
    rest = log_grid_masses(means.reshape(len(roots), -1), roots, edges[1:])
    inner = rest.reshape(*points.shape, -1)
    peak = np.maximum(inner.max(axis=2), -1e300)
    total = logs[..., None] + peak + np.log(weights @ np.exp(inner - peak[:, :, None]))
    return total.reshape(*logs.shape, *rest.shape[1:])


@cache
def _gauss(n_nodes: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return (1 + nodes) / 2, weights / 2
