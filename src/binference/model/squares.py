"""Positive definite matrices, where a vector stands for a diagonal one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from binference._types import Array


def diagonal(matrix: Array) -> Array:
    """Return the diagonal."""
    return matrix if matrix.ndim == 1 else np.diagonal(matrix)


def like(matrix: Array, other: Array) -> Array:
    """Return `matrix` in the form of `other`: in full, or its diagonal alone."""
    if other.ndim == 1:
        return diagonal(matrix)
    return np.diag(matrix) if matrix.ndim == 1 else matrix


def scaled(matrix: Array, factors: Array) -> Array:
    """Multiply the rows and the columns by `factors`."""
    return matrix * factors**2 if matrix.ndim == 1 else matrix * factors * factors[:, None]


def times(vectors: Array, matrix: Array) -> Array:
    """Return ``vectors @ matrix``."""
    return vectors * matrix if matrix.ndim == 1 else vectors @ matrix


def joined(matrices: Sequence[Array]) -> Array:
    """Return the block-diagonal matrix."""
    if all(matrix.ndim == 1 for matrix in matrices):
        return np.concatenate(matrices)
    return linalg.block_diag(*(np.diag(m) if m.ndim == 1 else m for m in matrices))


def inverse_root(matrix: Array) -> Array:
    """Return a triangular `root` for which ``root.T @ root`` is the inverse."""
    scale = diagonal(matrix) ** -0.5
    if matrix.ndim == 1:
        return scale
    # The ridge covers the rounding of a matrix with duplicate columns and huge counts.
    unit = scaled(matrix, scale) + 1e-14 * len(scale) * np.eye(len(scale))
    return linalg.lapack.dtrtri(np.linalg.cholesky(unit), lower=True)[0] * scale


def inverse(matrix: Array) -> Array:
    """Return the inverse."""
    root = inverse_root(matrix)
    return times(root.T, root)
