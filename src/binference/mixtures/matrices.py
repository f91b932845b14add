"""Linear algebra on many small matrices at once.

The loops run over the dimension, not the batch, which is many times faster than LAPACK on tiny
matrices. A matrix that is not positive definite gives NaN, and leaves the rest of its batch alone.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from binference._types import Array


@cache
def triangle(size: int) -> tuple[Array, Array, Array]:
    """Return the rows and columns of a lower triangle, and each matrix entry's place in it."""
    rows, columns = np.tril_indices(size)
    place = np.empty((size, size), np.intp)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return rows, columns, place


def cholesky(matrices: Array) -> Array:
    """Return the lower Cholesky factors."""
    if matrices.shape[-1] == 1:
        return np.sqrt(matrices)
    root = np.zeros(matrices.shape)
    for j in range(matrices.shape[-1]):
        column = matrices[..., j:, j] - apply(root[..., j:, :j], root[..., j, :j])
        root[..., j:, j] = column / np.sqrt(column[..., :1])
    return root


def apply(matrices: Array, vectors: Array) -> Array:
    """Multiply vectors by matrices."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0] * vectors
    return np.einsum("...ij,...j->...i", matrices, vectors)


def whiten(root: Array, vectors: Array) -> Array:
    """Solve ``root @ x = vectors`` for lower triangular `root`."""
    solved = vectors / np.diagonal(root, 0, -2, -1)
    for j in range(1, root.shape[-1]):
        solved[..., j] -= apply(root[..., j : j + 1, :j], solved[..., :j])[..., 0] / root[..., j, j]
    return solved


def invert(root: Array) -> Array:
    """Return the inverses of lower triangular matrices."""
    return whiten(root[..., None, :, :], np.eye(root.shape[-1])).mT


def gram(matrices: Array) -> Array:
    """Return ``M' M`` for each matrix M."""
    return matrices * matrices if matrices.shape[-1] == 1 else matrices.mT @ matrices


def inverse(matrices: Array) -> Array:
    """Return the inverses of positive definite matrices."""
    return 1 / matrices if matrices.shape[-1] == 1 else gram(invert(cholesky(matrices)))


def log_volume(root: Array) -> Array:
    """Return the log determinants of triangular matrices."""
    return np.einsum("...i->...", np.log(np.diagonal(root, 0, -2, -1)))


def square_norm(vectors: Array) -> Array:
    """Return the squared lengths of vectors."""
    return np.einsum("...i,...i->...", vectors, vectors)


def log_normal(root: Array, offsets: Array) -> Array:
    """Return the log density at `offsets` of centred normals with these Cholesky factors."""
    constant = root.shape[-1] * np.log(2 * np.pi) / 2
    return -0.5 * square_norm(whiten(root, offsets)) - (log_volume(root) + constant)


def wishart(shape: Array, rate: Array, rng: np.random.Generator) -> Array:
    """Draw matrices X with density proportional to ``|X|^(shape - (d + 1) / 2) exp(-tr(rate X))``.

    In one dimension that is Gamma(shape, rate). This is Bartlett's decomposition.
    """
    size = rate.shape[-1]
    gammas = rng.standard_gamma(shape[:, None] - np.arange(size) / 2)
    if size == 1:
        return gammas[..., None] / rate
    factor = np.triu(rng.normal(0, np.sqrt(0.5), rate.shape), 1)
    factor[:, np.arange(size), np.arange(size)] = np.sqrt(gammas)
    return gram(factor @ invert(cholesky(rate)))
