"""Sequential quadratic programming for mixtures, after Kim et al. (2020).

We differ from them in three ways that save passes over the rows: a large problem starts from the
optimum of a subsample, the curvature is updated by BFGS for as long as that makes progress, and
steps are judged by the slope at their end, so that no logarithm is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TypeAlias

import numpy as np
from scipy import linalg

from binference._types import Array
from binference.optimize.objective import TINY, Objective, Solution
from binference.rows.term import DENSE_LIMIT, FixedRows

Climb: TypeAlias = Generator[Array, Array, Solution]

_MAX_SIZE = 3000
_EM_STEPS = 4
_PROGRESS = 0.3  # the factor by which the gap must fall for the curvature to be kept
_RIDGE = 1e-11  # relative to the diagonal; columns may be linearly dependent
_MAX_PIVOTS = 12


def suits(objective: Objective) -> bool:
    """Say whether mix-SQP applies, and is worth its square matrix: EM is slow on dense rows."""
    term = objective.term
    return objective.separable and term.size <= (DENSE_LIMIT if term.rows.is_sparse else _MAX_SIZE)


def full_curvature(term: FixedRows, rates: Array) -> Array:
    """Return the whole curvature, even where `expand` would keep its diagonal alone."""
    if term.size <= DENSE_LIMIT:
        return term.expand(rates).curvature
    return term.curvature_rows(rates, slice(None))


def mix_sqp(objective: Objective, rates: Array, tol: float, max_iter: int) -> Solution:
    """Maximise a separable objective from positive `rates`, until the gap is `tol`."""
    term, patience = objective.term, 0
    enough = max(5000, 50 * term.size)
    if len(term.rows) > 4 * enough:
        few = objective.on(term.thinned(max(enough, len(term.rows) // 12)))
        # The subsample leaves rare bins empty, and EM can refill only what is not quite so.
        rates, patience = 0.999 * mix_sqp(few, rates, 1e-3, 30).rates + 0.001 * rates, 2
    climb = newton(objective, rates, None, tol=tol, max_iter=max_iter, patience=patience)
    return alone(climb, objective)


def alone(climb: Climb, objective: Objective) -> Solution:
    """Run one climb to its end."""
    return together([climb], lambda points, _: objective.term.gradient(points[0])[None])[0]


def together(climbs: list[Climb], slopes: Callable[[Array, list[int]], Array]) -> list[Solution]:
    """Run climbs in step; ``slopes(points, which)`` serves all that remain with one pass."""
    points = {index: next(climb) for index, climb in enumerate(climbs)}
    solutions = {}
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        while which := list(points):
            found = slopes(np.array([*points.values()]), which)
            for index, slope in zip(which, found, strict=True):
                try:
                    points[index] = climbs[index].send(slope)
                except StopIteration as end:
                    solutions[index] = end.value
                    del points[index]
    return [solutions[index] for index in range(len(climbs))]


def newton(
    objective: Objective,
    rates: Array,
    curvature: Array | None,
    *,
    tol: float,
    max_iter: int,
    patience: int,
) -> Climb:
    """Climb by Newton steps. It yields each point where it needs the term's slope sent back.

    `curvature` is a guess at the term's, if there is one. It is computed afresh after `patience`
    steps without progress.
    """
    rates = objective.scaled(rates)
    slope = yield rates
    for _ in range(_EM_STEPS):  # Newton's method can at most double a rate; EM has no such limit
        gain, cost = objective.balance(rates, slope)
        rates = objective.scaled(rates * gain / cost)
        slope = yield rates
    best, waited = np.inf, 0
    for n_iter in range(max_iter + 1):
        gap = objective.gap(rates, slope)
        if gap <= tol or n_iter == max_iter:
            break
        best, waited = (gap, 0) if gap < _PROGRESS * best else (best, waited + 1)
        fresh = False
        if curvature is None or waited >= patience:
            curvature, best, waited, fresh = full_curvature(objective.term, rates), gap, 0, True
        moved = yield from _advance(objective, rates, slope, curvature)
        if moved is not None:
            curvature = _updated(curvature, moved[0] - rates, slope - moved[1])
            rates, slope = moved
        elif fresh:
            break
        else:
            curvature = None
    return Solution(rates, gap, n_iter)


def _advance(
    objective: Objective, rates: Array, slope: Array, curvature: Array
) -> Generator[Array, Array, tuple[Array, Array] | None]:
    """Return the next point with its slope, or None if there is no way up."""
    ascent = np.subtract(*objective.balance(rates, slope))
    # The damping keeps a column without curvature in range, and vanishes on the optimum's support.
    damping = (np.maximum(-ascent, 0) + 1e-10) / objective.total
    prior = objective.powers / (rates + TINY) ** 2
    try:
        step = bounded_step(curvature + np.diag(prior + damping), ascent, rates)
    except np.linalg.LinAlgError:
        return None
    promised, length = ascent @ step, 1.0
    if not promised > 0:
        return None
    for _ in range(40):
        trial = np.maximum(rates + length * step, 0)
        point = objective.scaled(trial)
        slope = yield point
        # A step that leaves some object without likelihood ends on a cliff, and fails here too.
        ascent = np.subtract(*objective.balance(point, slope))
        remaining = ascent @ step * (point.sum() + TINY) / (trial.sum() + TINY)
        if remaining >= -0.6 * promised:
            return point, slope
        length *= max(0.5, promised / (promised - remaining)) if remaining > -np.inf else 0.75
    return None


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


def _updated(curvature: Array, step: Array, change: Array) -> Array:
    """Apply the BFGS update, unless rounding would dominate it."""
    expected = curvature @ step
    if min(step @ expected, step @ change) <= 1e-6 * (step**2 @ np.diagonal(curvature)):
        return curvature
    gained = np.outer(change, change / (step @ change))
    return curvature + gained - np.outer(expected, expected / (step @ expected))
