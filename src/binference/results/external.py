"""Draws from other samplers, in the form that results hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import refuse
from binference._labels import axis_labels
from binference._types import Array
from binference.bins.per_bin import bin_order
from binference.model import PopulationModel
from binference.optimize.objective import detected_rates, to_logs
from binference.priors.base import as_points


def require_model(model: Any) -> None:
    """Raise unless `model` is a `PopulationModel`."""
    if not isinstance(model, PopulationModel):
        raise TypeError(
            f"model must be a PopulationModel, not {type(model).__name__}: "
            "pass PopulationModel(likelihoods, prior)."
        )


def checked_rates(model: PopulationModel, values: Any, name: str) -> Array:
    """Return the detected rates for a user's values, which must lie in the support."""
    require_model(model)
    if uncertain := model.uncertain:
        raise ValueError(
            f"{name} holds no values for the uncertain inputs ({', '.join(uncertain)}). "
            "Pass model.fixed(), which takes them as exact."
        )
    layout, size = model.layout, model.basis.size
    labels = axis_labels(values, -1)
    values = as_points(values, name, size + int(layout.free.sum()))
    if labels is not None and model.basis.trivial:
        order = bin_order(model.bins, labels[:size], name)
        values = np.concatenate([values[..., order], values[..., size:]], axis=-1)
    way_out = "Pass fractions or rates; model.to_value converts unconstrained coordinates."
    refuse((values < 0) | np.isinf(values), values, f"{name} is negative or infinite", way_out)
    unseen = (values[..., :size] > 0) & ~layout.active
    refuse(unseen, None, f"{name} fills a bin that cannot be seen", "Such bins must hold zero.")
    rates = detected_rates(model, values)
    if model.has_total:
        return rates
    sums = values.sum(axis=-1)
    refuse(abs(sums - 1) > 1e-5, sums, f"The sum of {name} over the bins is not one", way_out)
    return rates * ((model.term.total or 1) / rates.sum(axis=-1, keepdims=True))


def external_log_rates(model: PopulationModel, samples: Any) -> Array:
    """Return the log detected rates of some draws, with shape (n_chains, n_draws, rates)."""
    rates = checked_rates(model, samples, "samples")
    if rates.ndim not in (2, 3) or not rates.size:
        raise ValueError(
            "samples must have shape (n_draws, K) or (n_chains, n_draws, K), with at least one "
            f"draw, not {np.shape(samples)}."
        )
    sums = np.asarray(samples, float).sum(axis=-1)
    if model.has_total and sums.size > 1 and (abs(sums - 1) < 1e-6).all():
        raise ValueError(
            "Every draw in samples sums to one, but this model has a total. Pass rates, as "
            "model.to_value gives them, not fractions."
        )
    return to_logs(rates.reshape(-1, *rates.shape[-2:]))
