"""A Gauss-Legendre product rule on the unit box that knows where it is wrong."""

from __future__ import annotations

from functools import cache, reduce

import numpy as np
from numpy.polynomial import legendre

from binference._types import Array

_ROOTS, _GAUSS_WEIGHTS = legendre.leggauss(5)
# Two nodes without weight lie just inside the ends. They see the flank of a peak that sits in the
# next box, but not a step or a pole that sits exactly on the boundary.
_ENDS = np.array([-1.0, 1.0]) * (1 - 2e-6)
NODES = (np.concatenate([_ENDS[:1], _ROOTS, _ENDS[1:]]) + 1) / 2
_WEIGHTS = np.pad(_GAUSS_WEIGHTS / 2, 1)
# Applied to values at the nodes: the polynomial through the inner ones, minus the ends' values.
_EXTRAPOLATE = legendre.legvander(_ENDS, 4) @ np.linalg.inv(legendre.legvander(_ROOTS, 4))
_MISMATCH = np.column_stack([[-1.0, 0.0], _EXTRAPOLATE, [0.0, -1.0]])
# A step in the box costs the rule about this share of the mismatch; a smooth function far less.
_ERROR_PER_MISMATCH = 0.25


@cache
def unit_nodes(free: tuple[bool, ...]) -> Array:
    """Return the product of `NODES` over the `free` axes, in shape (ndim, nodes)."""
    axes = [NODES if is_free else np.zeros(1) for is_free in free]
    return np.reshape(np.meshgrid(*axes, indexing="ij"), (len(free), -1))


@cache
def _moment_weights(free: tuple[bool, ...], order: int) -> Array:
    powers = np.arange(order + 1)[:, None]
    factors = [_WEIGHTS * NODES**powers if is_free else 0.0**powers for is_free in free]
    return reduce(np.kron, factors)


def piece_means(
    values: Array, free: tuple[bool, ...], order: int, low: Array, width: Array
) -> Array:
    """Average a function times each piece of a cell over boxes within the cell.

    Parameters
    ----------
    values : ndarray of shape (nodes, boxes, functions)
        Values at the product of `NODES` over the `free` axes, in C order.
    free : tuple of bool
        False for an axis on which the boxes have no width.
    order : int
        The order of the basis.
    low, width : ndarray of shape (ndim, boxes)
        Where the boxes lie in their cells, which run from 0 to 1.

    Returns
    -------
    ndarray of shape (pieces per cell, boxes, functions)
    """
    moments = _moment_weights(free, order) @ values.reshape(len(values), -1)
    moments = moments.reshape(-1, *values.shape[1:])
    for axis in range(len(free) * order):
        pair = moments.reshape(2**axis, 2, -1, *values.shape[1:])
        rising = 2 * (low[axis, :, None] * pair[:, 0] + width[axis, :, None] * pair[:, 1])
        pair[:, 0] = np.maximum(2 * pair[:, 0] - rising, 0.0)
        pair[:, 1] = rising
    return moments


def axis_errors(values: Array, free: tuple[bool, ...]) -> Array:
    """Estimate each axis's share of the error in the mean, in shape (ndim, boxes, functions)."""
    errors = np.zeros((len(free), *values.shape[1:]))
    for position, axis in enumerate(np.flatnonzero(free)):
        lines = values.reshape(len(NODES) ** position, len(NODES), -1)
        mismatch = np.abs(_MISMATCH @ lines).reshape(-1, *values.shape[1:])
        errors[axis] = _ERROR_PER_MISMATCH * mismatch.mean(axis=0)
    return errors
