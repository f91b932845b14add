"""Draws from other samplers, in the form that results hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import refuse
from binference._types import Array
from binference.model import PopulationModel
from binference.optimize.objective import detected_rates, to_logs
from binference.priors.base import as_points


def checked_rates(model: PopulationModel, values: Any, name: str) -> Array:
    """Return the detected rates for a user's values, which must lie in the support."""
    if not isinstance(model, PopulationModel):
        raise TypeError(f"model must be a PopulationModel, not {type(model).__name__}.")
    if uncertain := model.uncertain:
        raise ValueError(
            f"{name} holds no values for the uncertain inputs ({', '.join(uncertain)}). "
            "Pass model.fixed(), which takes them as exact."
        )
    layout, size = model.layout, model.basis.size
    values = as_points(values, name, size + int(layout.free.sum()))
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
    return to_logs(rates.reshape(-1, *rates.shape[-2:]))
