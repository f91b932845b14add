"""The one route from a result up to the engines, for the few methods that fit again."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.priors import Dirichlet, GammaRates, PopulationPrior


def engine(name: str) -> Any:
    """Return an engine or function of `binference.inference`, which itself imports the results."""
    return getattr(import_module("binference.inference"), name)


def fit_again(result: Any, likelihoods: Any, prior: Any, rng: Seed, **options: Any) -> Any:
    """Sample other rows or another prior, with the uncertain inputs of `result`."""
    model = result.model
    systematics = None if model.inputs is None else list(model.inputs.systematics)
    uncertain = model.uncertain or result.info.get("recalibration")
    inputs = {"systematics": systematics, "fix_inputs": not uncertain}
    # The rows carry their corrections with them; only that for fractional weights acts on draws.
    inputs["corrections"] = bool(result.info.get("own_total"))
    return engine("infer")(likelihoods, prior, rng=rng, **inputs, **options)


def with_concentrations(model: PopulationModel, alpha: Array) -> PopulationPrior:
    """Return the model's Dirichlet or Gamma prior with this `alpha`; zero is for unseen bins."""
    alpha = np.where(alpha > 0, alpha, 1e-3 * alpha[alpha > 0].min())
    if isinstance(model.prior, GammaRates):
        return replace(model.prior, shape=alpha)
    return Dirichlet(alpha)
