"""The fraction of missing information, which sets the pace of EM and of Gibbs sampling."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Array
from binference.model import PopulationModel
from binference.rows import passes

_FULL = 200  # up to this many rates, one curvature is cheaper than Lanczos' products


def missing_fraction(model: PopulationModel, rates: Array) -> float:
    """Return the top eigenvalue of the imputed counts' covariance over their complete curvature.

    The covariance is ``diag(n) - sum_i w_i r_i r_i'`` for the detected counts `n`, plus
    ``diag(m) + m m' / W`` for the missed ones `m`. The curvature is ``diag(n + m + alpha)``.
    """
    term, layout, size = model.term, model.layout, len(rates)
    prior: Any = model.bound_prior
    if not term.total:
        return 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        counts = rates * term.gradient(rates)
    if not np.isfinite(counts).all():
        raise ValueError("Some object is impossible under rho. Pass a population without zeros.")
    own, missed = slice(layout.size), np.zeros(size)
    found = counts[own].sum() + 1e-300
    if prior.kind == "fractions":
        odds = layout.efficiency.max() / layout.efficiency - 1
        missed[own] = found * odds * rates[own] / (rates[own].sum() + 1e-300)
    shapes = [shape for shape, _ in layout.gammas]
    complete = counts + missed + np.append(prior.exponents, shapes)
    scale = complete**-0.5
    # Fractions ignore the number of missed objects, so its variance is projected away.
    total = np.where(np.arange(size) < layout.size, 1 / scale, 0) * missed.any()
    total /= np.linalg.norm(total) or 1

    def apply(vectors: Array) -> Array:
        vectors = scale[:, None] * (vectors - np.outer(total, total @ vectors))
        part = term.design.matrix @ (rates[:, None] * vectors)
        overlap = term.design.collect(term.rows.sum(passes.curvature, term.design(rates), part).T).T
        spread = (counts + missed)[:, None] * vectors - rates[:, None] * overlap
        spread = scale[:, None] * (spread + np.outer(missed, missed @ vectors) / found)
        return spread - np.outer(total, total @ spread)

    if size <= _FULL:
        return float(np.clip(np.linalg.eigvalsh(apply(np.eye(size)))[-1], 0, 1))
    from scipy.sparse.linalg import LinearOperator, eigsh

    # The shift by one keeps the operator from being zero, as it is for exact measurements.
    shifted = LinearOperator((size, size), lambda v: apply(v.reshape(-1, 1)).ravel() + v.ravel())
    start = np.random.default_rng(0).standard_normal(size)
    top = eigsh(shifted, 1, which="LA", v0=start, tol=1e-4, return_eigenvectors=False)[0]
    return float(np.clip(top - 1, 0, 1))
