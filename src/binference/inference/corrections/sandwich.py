"""Fractional weights: their pseudo-posterior, rescaled to the scatter of the weighted estimate."""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.inference.corrections.probe import Builder
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.optimize.objective import to_logs
from binference.optimize.sqp import full_curvature
from binference.results import PopulationResult
from binference.rows.term import DENSE_LIMIT, FixedRows

_APPROXIMATE = (
    "The weights are fractional, so the draws were rescaled to the sandwich covariance. That is "
    "approximate in bins with few objects."
)


def is_weighted(model: PopulationModel) -> bool:
    """Say whether the rows are weighted objects. Binned counts are counts, whole or not."""
    data = model.likelihoods
    return data.fractional and data._converted.meta.get("constructor") != "from_binned"


def equivalent(model: PopulationModel, build: Builder) -> PopulationModel:
    """Return the model to sample, whose prior meets as many objects as the data are worth.

    A prior on rates would change its meaning, so its model keeps its weights.
    """
    return model if model.bound_prior.kind == "rates" else effective(model, build)


def effective(model: PopulationModel, build: Builder) -> PopulationModel:
    """Scale fractional weights to the effective number of objects, unless a count is given."""
    data = model.likelihoods
    if not is_weighted(model) or any(part.fixed or part.gamma[1] for part in data.backgrounds):
        return model
    weights = data.weights
    return build(data.with_weights(weights * (data.W / (weights @ weights)), True))


def rescaled(result: PopulationResult, model: PopulationModel) -> PopulationResult:
    """Return the draws of the `equivalent` of `model`, with the sandwich covariance.

    The map is linear in the detected rates, along which a deconvolution's ridges are straight.
    With the total as a coordinate the score is uncentred, and the fractions get the centred one.
    """
    fitted, rng = result.model, np.random.default_rng([result._entropy, 2])
    rates = rates_of(result._log_rates)
    if not fitted.has_total:
        totals = rng.standard_gamma(fitted.term.total, len(rates))
        rates = rates * (totals / rates.sum(axis=1))[:, None]
    offsets = rates - rates.mean(axis=0)
    # The few draws that are carried past zero are reflected.
    rates = np.abs(rates + _stretch(fitted, rates.mean(axis=0), offsets))
    logs = to_logs(rates * (model.term.total / fitted.term.total))
    account = [*result.info["corrections"], _APPROXIMATE]
    return result._moved(model, logs, _APPROXIMATE, corrections=account, own_total=True)


def _stretch(model: PopulationModel, mean: Array, offsets: Array) -> Array:
    """Return what to add to the offsets, to turn the covariance C into ``C (J + prior) C``.

    J is the variance of the score. The prior's curvature is what remains of ``1 / C`` after the
    likelihood's, H, so any prior serves; and where J equals H, nothing changes.
    """
    data, design = model.likelihoods, model.layout.design
    terms = [
        FixedRows(own.rows, design) for own in (data, data.with_weights(data.weights**2, True))
    ]
    if design.size > DENSE_LIMIT:  # each rate alone
        usual, scatter = (term.expand(mean).curvature for term in terms)
        prior = np.maximum(1 / (offsets.var(axis=0) + 1e-300) - usual, 0) + 1e-300
        return offsets * (np.sqrt((prior + scatter) / (prior + usual)) - 1)
    scale = offsets.std(axis=0) + 1e-150
    white, sizes, axes = np.linalg.svd(offsets / scale, full_matrices=False)
    norm = np.sqrt(len(offsets))
    root = axes * (sizes / norm)[:, None] * scale
    usual, scatter = (root @ full_curvature(term, mean) @ root.T for term in terms)
    # In these axes the posterior is white and H is diagonal; noise may lift it above one.
    shares, turn = np.linalg.eigh(usual)
    whole = np.sqrt(np.maximum(shares, 1))
    wanted = (turn.T @ scatter @ turn + np.diag(np.maximum(1 - shares, 0))) / np.outer(whole, whole)
    values, vectors = np.linalg.eigh(wanted)
    vectors = turn @ vectors
    return norm * white @ (vectors * (np.sqrt(np.maximum(values, 0)) - 1)) @ vectors.T @ root
