"""Into and out of the unconstrained coordinates that other samplers work in."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count, as_float, refuse
from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.results.external import require_model

_SCATTER = 0.01


def starting_points(model: PopulationModel, n_chains: int, rng: Seed = None) -> Array:
    """Return unconstrained points in a small ball around the mode: shape (n_chains, model.ndim).

    Examples
    --------
    >>> from binference import Likelihoods
    >>> model = PopulationModel(Likelihoods(np.eye(2), weights=[300, 700]))
    >>> model.to_rho(starting_points(model, 1, rng=0)).round(1)
    array([[0.3, 0.7]])
    """
    from scipy.optimize import minimize

    require_model(model)
    if not model.ndim:
        raise ValueError("The model has no free parameter, so there is nothing to sample.")

    def loss(x: Array) -> tuple[float, Array]:
        value, gradient = model.log_density_unconstrained_and_grad(x)
        return -float(value), -gradient

    mode = minimize(
        loss, np.zeros(model.ndim), jac=True, method="L-BFGS-B", options={"maxiter": 500}
    ).x
    shape = as_count(n_chains, "n_chains"), model.ndim
    return np.random.default_rng(rng).normal(mode, _SCATTER, shape)


def from_unconstrained(model: PopulationModel, x: Any, *, rng: Seed = None) -> PopulationResult:
    """Make a result of another sampler's draws, with any hyperparameters and uncertain inputs.

    Parameters
    ----------
    model : PopulationModel
    x : array_like of shape (n_chains, n_draws, model.ndim) or (n_draws, model.ndim)
        Unconstrained coordinates, without the warm-up.
    rng : int or numpy.random.Generator, optional
        For the totals that go with fractions.

    Examples
    --------
    >>> from binference import Likelihoods
    >>> from_unconstrained(PopulationModel(Likelihoods(np.eye(2))), [[-1.0], [1.0]]).mean
    array([0.5, 0.5])
    """
    require_model(model)
    x = as_float(x, "x")
    if x.ndim not in (2, 3) or not all(x.shape[:-1]):
        raise ValueError(f"x must have shape (n_chains, n_draws, {model.ndim}), not {x.shape}.")
    refuse(~np.isfinite(x), x, "x is not finite", "Leave out the chains that failed.")
    log_rates, hyperparameters, nuisances = model.to_draw(x)
    if not model.has_total:  # the coordinates give shares, and results hold detected counts
        total = model.term.total or 1
        log_rates = log_rates + np.log(total)
        nuisances = {name: v * total if name == "folded" else v for name, v in nuisances.items()}

    def by_chain(draws: Array) -> Array:
        return draws.reshape(len(draws) // x.shape[-2], x.shape[-2], *draws.shape[1:])

    return PopulationResult(
        model,
        by_chain(log_rates),
        method="external",
        hyperparameters={name: by_chain(v) for name, v in hyperparameters.items()},
        nuisances={name: by_chain(v) for name, v in nuisances.items()},
        rng=rng,
    )
