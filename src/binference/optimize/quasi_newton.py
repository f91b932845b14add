"""L-BFGS in a model's unconstrained coordinates, for priors without a conjugate update."""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.model import PopulationModel, squares
from binference.rows.term import DENSE_LIMIT

_LONGEST_ROUND = 100
_DIFFERENCE = 1e-5


def lbfgs(model: PopulationModel, x: Array, tol: float, max_iter: int) -> tuple[Array, float, int]:
    """Return the mode, its largest gradient per object, and the iterations taken.

    Counts differ by orders of magnitude between bins, so each round of iterations runs in
    coordinates that are whitened by the curvature at its start. A round costs about as much as
    that curvature.
    """
    n_iter, gap = 0, gradient_gap(model, x)
    length = min(_LONGEST_ROUND, 8 + len(x) // 5)
    while gap > tol and n_iter < max_iter:
        x, taken = _round(model, x, tol, min(length, max_iter - n_iter))
        n_iter, gap = n_iter + taken, gradient_gap(model, x)
        if not taken:
            break
    return x, gap, n_iter


def gradient_gap(model: PopulationModel, x: Array) -> float:
    """Return the largest gradient in the unconstrained coordinates, per object."""
    gradient = model.log_density_unconstrained_and_grad(x)[1]
    return float(np.abs(gradient).max(initial=0) / max(1, model.term.total))


def _round(model: PopulationModel, origin: Array, tol: float, max_iter: int) -> tuple[Array, int]:
    from scipy.optimize import minimize

    root = _whitening(model, origin)

    def loss(z: Array) -> tuple[Array, Array]:
        value, gradient = model.log_density_unconstrained_and_grad(origin + squares.times(z, root))
        return -np.maximum(value, -1e30), -squares.times(gradient, root.T)

    # Whitening divides a gradient by up to the square root of the number of objects.
    enough = 0.1 * tol * np.sqrt(max(1, model.term.total))
    options = {"maxiter": max_iter, "maxcor": 30, "ftol": 1e-16, "gtol": enough}
    found = minimize(loss, np.zeros(len(origin)), jac=True, method="L-BFGS-B", options=options)
    x = origin + squares.times(found.x, root)
    if found.nit == max_iter:
        return x, found.nit
    # Rounding in the value ends the line search early; the gradient can still guide a step.
    polished = x - squares.times(found.jac, root)
    if gradient_gap(model, polished) < 0.9 * gradient_gap(model, x):
        return polished, found.nit + 1
    return x, found.nit


def _whitening(model: PopulationModel, x: Array) -> Array:
    if len(x) > DENSE_LIMIT:
        return np.full(len(x), max(1, model.term.total / len(x)) ** -0.5)
    shifts = _DIFFERENCE * np.eye(len(x))
    behind, ahead = model.log_density_unconstrained_and_grad([x - shifts, x + shifts])[1]
    curvature = (behind - ahead) / (2 * _DIFFERENCE)
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return (vectors / np.sqrt(np.maximum(np.abs(values), 1e-2))).T
