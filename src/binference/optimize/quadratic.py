"""The quadratic programme inside each step of mix-SQP."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from binference._types import Array

_RIDGE = 1e-11  # relative to the diagonal; columns may be linearly dependent
_MAX_PIVOTS = 12


def bounded_step(curvature: Array, ascent: Array, rates: Array) -> Array:
    """Maximise ``ascent . d - d . curvature . d / 2`` subject to ``rates + d >= 0``.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the curvature is not positive semi-definite.
    """
    scale = np.sqrt(np.abs(np.diagonal(curvature)))
    matrix = curvature / scale / scale[:, None] + _RIDGE * np.eye(len(scale))
    origin = rates * scale
    target = ascent / scale + matrix @ origin
    free = (rates > 0) | (ascent > 0)
    # Swapping all wrong guesses at once ends in a few rounds, or else tends to cycle.
    for _ in range(_MAX_PIVOTS):
        point = np.zeros(len(rates))
        if free.any():
            _, point[free], failed = linalg.lapack.dposv(matrix[free][:, free], target[free])
            if failed:
                raise np.linalg.LinAlgError("The curvature is indefinite.")
        wrong = np.where(free, point < 0, target > matrix @ point)
        if not wrong.any():
            return point / scale - rates
        free ^= wrong
    from scipy.optimize import nnls

    lower = np.linalg.cholesky(matrix)
    wanted = linalg.solve_triangular(lower, target, lower=True)
    return nnls(lower.T, wanted, maxiter=100 * len(rates))[0] / scale - rates
