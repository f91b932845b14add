"""The noise of a classifier's recalibration, carried into the draws of a fit to its rows.

``meta["recalibration"]`` is the covariance of ``(e, d_1, ..., d_K)``, where the rows might as well
have been ``L_k**(1 + e) * exp(d_k)``. Unlabelled objects must not inform those numbers, or they
would be tuned to sharpen the rows. So, as in the cut, they are drawn from that distribution, and
each draw of the population moves as far as the fit would have moved.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Array
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.optimize.sqp import bounded_step
from binference.priors.dirichlet import BoundDirichlet
from binference.priors.rates import BoundGamma
from binference.priors.simplex import normalised
from binference.results import PopulationResult
from binference.results.pooled import PooledResult
from binference.rows.passes import dense
from binference.rows.store import Block

_NOTE = (
    "The draws were widened by the noise of the classifier's recalibration, to first order. "
    "fix_inputs=True takes it as exact."
)
_WORK = 10**8  # the draws of the recalibration, times the cube of the number of rates
_FEW = 0.5  # objects: a move among fewer does not scale a draw down


def with_recalibration(result: Any) -> Any:
    """Widen the draws of a fit to recalibrated rows. Any other result is returned as it is."""
    if not isinstance(result, PopulationResult):
        return result
    model, logs = result.model, result._log_rates
    if (covariance := model.likelihoods.meta.get("recalibration")) is None or not model.term.total:
        return result
    if not (model.has_total or result.info.get("own_total")):
        logs = normalised(logs) + np.log(model.term.total)
    rng, mean = np.random.default_rng([result._entropy, 1]), rates_of(logs).mean(axis=0)
    n_pairs = int(np.clip(_WORK // len(mean) ** 3, 16, 256))
    errors = rng.multivariate_normal(np.zeros(len(covariance)), covariance, n_pairs, method="eigh")
    nominal, moved = _optima(model, mean, np.vstack([errors, -errors]))
    moved = moved[rng.permutation(len(logs)) % len(moved)]
    # A fall is applied as a factor, so that no draw passes zero.
    logs = logs + np.log(np.minimum((moved + _FEW) / (nominal + _FEW), 1))
    with np.errstate(divide="ignore"):
        logs = np.logaddexp(logs, np.log(np.maximum(moved - nominal, 0)))
    if isinstance(result, PooledResult):
        result._parts = tuple(map(with_recalibration, result._parts))
    return result._moved(model, logs, _NOTE, recalibration=True)


def _optima(model: PopulationModel, mean: Array, errors: Array) -> tuple[Array, Array]:
    """Return the best rates for the rows as they are, and under each of the `errors`.

    The log-likelihood is quadratic about `mean`, and no rate may be negative: a class that the
    data firmly exclude stays out.
    """
    design, n_classes = model.layout.design, model.bins.K
    columns = design(mean)
    sums = model.term.rows.sum(_block_derivatives, columns, n_classes)
    slope, to_power, curvature = sums[0], sums[1], sums[2:]
    to_factors = (np.diag(slope) - columns[:, None] * curvature)[:n_classes]
    pulls = design.collect(errors @ np.vstack([to_power, to_factors]))
    curvature = design.collect(design.collect(curvature).T) + np.diag(_prior_precision(model, mean))
    ascents = design.collect(slope) - 1 + np.vstack([np.zeros(len(mean)), pulls])
    optima = np.maximum([mean + bounded_step(curvature, each, mean) for each in ascents], 0)
    return optima[0], optima[1:]


def _prior_precision(model: PopulationModel, mean: Array) -> Array:
    """Return about one over each rate's prior variance. Without concentrations, they are ones."""
    alpha, prior = np.ones(len(mean)), model.bound_prior
    if isinstance(prior, BoundDirichlet | BoundGamma):
        alpha[: model.layout.size] = prior.exponents
    return (alpha.sum() / mean.sum()) ** 2 / np.maximum(alpha, 1)


def _block_derivatives(block: Block, columns: Array, n_classes: int) -> Array:
    """Return the log-likelihood's slope, the derivative of that in ``e``, and the curvature."""
    values = dense(block.values)
    scores = values / (values @ columns)[:, None]
    logs = np.log(np.maximum(values, 1e-300))
    logs[:, n_classes:] = 0
    logs -= ((scores * logs) @ columns)[:, None]
    weighted = scores * block.weights[:, None]
    return np.vstack([weighted.sum(axis=0), (weighted * logs).sum(axis=0), weighted.T @ scores])
