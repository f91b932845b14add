"""Checks of chains, importance weights and point estimates."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Array
from binference.convergence import (
    autocorr_function,
    autocorr_time,
    ess,
    mcse,
    nested_rhat,
    psis,
    psis_threshold,
    rhat,
)
from binference.inference import MAP
from binference.model import PopulationModel
from binference.optimize.information import missing_fraction
from binference.results.external import checked_rates, require_model

__all__ = [
    "autocorr_function",
    "autocorr_time",
    "ess",
    "kkt_gap",
    "mcse",
    "missing_information",
    "nested_rhat",
    "psis",
    "psis_threshold",
    "rhat",
]


def kkt_gap(
    model: PopulationModel, rho: Any, *, use_prior: bool | None = None, space: str = "auto"
) -> float:
    """Return how far a population is from the optimum that `MAP` seeks: zero there, else positive.

    It is ``max(g) - 1`` over all bins, empty ones included, where ``g[k]`` is the factor by which
    an EM step would scale bin k. For maximum likelihood without selection,
    ``g = sum_i w_i L_i / (L_i . rho) / W``, and the log-likelihood is within ``W`` times the gap of
    its maximum.

    Parameters
    ----------
    model : PopulationModel
        With a conjugate prior, unless ``use_prior=False``.
    rho : array_like of shape (K,)
        A value as `PopulationModel` defines it: fractions, or rates for a model with a total.
    use_prior, space
        As for `binference.inference.MAP`.

    Returns
    -------
    float
        Infinite if some object is impossible under `rho`.

    Examples
    --------
    >>> from binference import Likelihoods, PopulationModel
    >>> model = PopulationModel(Likelihoods(np.eye(2), weights=[1, 3]))
    >>> kkt_gap(model, [0.25, 0.75]), kkt_gap(model, [0.5, 0.5])
    (0.0, 0.5)
    """
    rates = _point(model, rho)
    objective = MAP(model, use_prior=use_prior, space=space).objective
    if objective is None:
        raise ValueError("The KKT gap needs a conjugate prior, or use_prior=False.")
    with np.errstate(all="ignore"):
        slope = model.term.gradient(rates)
        return objective.gap(rates, slope) if np.isfinite(slope).all() else np.inf


def missing_information(model: PopulationModel, rho: Any = None) -> float:
    """Return the largest fraction `f` of the information that the objects' errors have lost.

    EM converges as ``f**n``, and Gibbs needs about ``(1 + f) / (1 - f)`` sweeps for an independent
    draw. The objects that a selection missed count as lost, on the scale where its maximum is one.

    Parameters
    ----------
    model : PopulationModel
        With a conjugate prior.
    rho : array_like of shape (K,), optional
        A value as `PopulationModel` defines it. By default, the mode in unconstrained coordinates.

    Examples
    --------
    Half of these objects say nothing about their bin:

    >>> from binference import Dirichlet, Likelihoods, PopulationModel
    >>> rows = Likelihoods([[1, 0], [0, 1], [1, 1]], weights=[500, 500, 1000])
    >>> round(missing_information(PopulationModel(rows, Dirichlet(1))), 2)
    0.5
    """
    rates = None if rho is None else _point(model, rho)
    require_model(model)
    fit = MAP(model.fixed(), space="unconstrained", tol=1e-5)
    if fit.objective is None:
        raise ValueError("The fraction of missing information needs a conjugate prior.")
    if rates is None:
        rates = fit.solve(fit.model.term, None).solution.rates
    return missing_fraction(fit.model, rates)


def _point(model: PopulationModel, rho: Any) -> Array:
    rates = checked_rates(model, rho, "rho")
    if rates.ndim != 1:
        raise ValueError(f"rho must be one population, not an array of shape {np.shape(rho)}.")
    return rates
