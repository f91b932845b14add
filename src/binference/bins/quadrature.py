"""Adaptive averages of one function over the pieces of every cell."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from binference._checks import as_float
from binference._types import Array
from binference.bins.bins import Bins

TOLERANCE = 1e-10
EVALUATIONS = 4_000_000  # spent on refinement at most, unless the first pass alone takes more
CHUNK = 2**16
# Nodes stay this far inside a cell, so that a step or a pole on its edge is not sampled.
INSET = 1e-11


def piece_shapes(t: Array, order: int) -> Array:
    """Return ``g_p du`` for the pieces of a cell at local coordinates `t` of shape (..., ndim).

    The result has shape (..., 1) for order 0 and (..., 2**ndim) for order 1, with the corners in
    C order. Each shape averages to one over the cell.

    Examples
    --------
    >>> piece_shapes(np.array([[0.25]]), order=1)
    array([[1.5, 0.5]])
    """
    shapes = np.ones((*t.shape[:-1], 1))
    for axis in range(t.shape[-1] * order):
        rising = 2 * t[..., axis, None] * shapes
        shapes = np.stack([2 * shapes - rising, rising], axis=-1)
        shapes = shapes.reshape(*t.shape[:-1], 2 ** (axis + 1))
    return shapes


def average(f: Callable[[Array], Array], cells: Bins, order: int = 0) -> Array:
    """Return the mean in ``u`` of ``f(z)`` under each piece of `cells`, cell by cell.

    A box is halved along its roughest axis until its error is negligible for its cell. Steps
    and kinks across an axis come out to about nine digits; oblique steps use up the budget of
    evaluations first, at three or four.
    """
    ndim = cells.ndim
    parts = max(1, int((512 / cells.K) ** (1 / ndim)))
    corners = np.indices((parts,) * ndim).reshape(ndim, -1).T / parts
    cell = np.arange(cells.K).repeat(len(corners))
    lower = np.tile(corners, (cells.K, 1))
    size = np.full(lower.shape, 1 / parts)
    total = np.zeros((cells.K, 2 ** (ndim * order)))
    boxes_left = max(EVALUATIONS // len(_rule(ndim)[0]), 8 * cell.size)
    while cell.size:
        sums, errors = _integrate(f, cells, order, cell, lower, size)
        scale = np.abs(total).mean(axis=1) + np.bincount(cell, np.abs(sums).mean(axis=1), cells.K)
        axis = errors.argmax(axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            error = errors.max(axis=1) / scale[cell]
        rough = np.flatnonzero((error > TOLERANCE) & (size[np.arange(cell.size), axis] > INSET))
        rough = rough[np.argsort(-error[rough])[: boxes_left // 4]]
        boxes_left -= 2 * rough.size
        sums[rough] = 0
        np.add.at(total, cell, sums)
        half = size[rough] / 2 * np.eye(ndim)[axis[rough]]
        cell, size = np.tile(cell[rough], 2), np.tile(size[rough] - half, (2, 1))
        lower = np.concatenate([lower[rough], lower[rough] + half])
    return total.ravel()


@cache
def _rule(ndim: int) -> tuple[Array, Array, Array, Array]:
    """Return a Clenshaw-Curtis rule on the unit box: nodes, weights, face weights, null rules.

    Its nodes include the ends, so no step can hide beside them. The null rules give the two
    highest Chebyshev coefficients along an axis, which a step cannot make vanish together.
    """
    n = 9 if ndim < 3 else 5
    x = -np.cos(np.pi * np.arange(n) / (n - 1))
    coefficients = np.linalg.inv(np.polynomial.chebyshev.chebvander(x, n - 1))
    weights = 1 / (1 - np.arange(0, n, 2) ** 2) @ coefficients[::2]
    nodes = (x[np.indices((n,) * ndim).reshape(ndim, -1).T] + 1) / 2
    face = weights[np.indices((n,) * (ndim - 1))].prod(axis=0).ravel()
    return nodes, np.kron(face, weights), face, coefficients[-2:].T


def _integrate(
    f: Callable[[Array], Array], cells: Bins, order: int, cell: Array, lower: Array, size: Array
) -> tuple[Array, Array]:
    """Return each box's share of its cell's averages, and its error along each axis."""
    nodes, weights, face, null = _rule(cells.ndim)
    sums, errors = np.empty((cell.size, 2 ** (cells.ndim * order))), np.empty(size.shape)
    step = max(1, CHUNK // len(nodes))
    for start in range(0, cell.size, step):
        boxes = slice(start, start + step)
        t = np.clip(lower[boxes, None] + size[boxes, None] * nodes, INSET, 1 - INSET)
        z = cells.points(cell[boxes, None], t)
        values = evaluate(f, z.reshape(-1, *z.shape[2:])).reshape(t.shape[:2])
        with np.errstate(invalid="ignore"):  # non-finite values are for the caller to refuse
            values = values * size[boxes].prod(axis=1, keepdims=True)
            sums[boxes] = np.einsum("bn,bnp->bp", values * weights, piece_shapes(t, order))
            grid = values.reshape(-1, *(len(null),) * cells.ndim)
            for axis in range(cells.ndim):
                tail = np.abs(np.moveaxis(grid, axis + 1, -1).reshape(-1, len(null)) @ null)
                errors[boxes, axis] = tail.sum(axis=1).reshape(len(grid), -1) @ face
    return sums, errors


def evaluate(f: Callable[[Array], Array], z: Array, name: str = "A function of z") -> Array:
    """Return ``f(z)`` as one float for each of the points `z`."""
    values = as_float(f(z), f"{name}'s result")
    if values.shape not in ((), (len(z),)):
        raise ValueError(
            f"{name} must be vectorised and return one number per point, but gave shape "
            f"{values.shape} for z of shape {z.shape}. On a grid, the axes of z are its columns: "
            "z[:, 0], z[:, 1]."
        )
    return np.broadcast_to(values, len(z))
