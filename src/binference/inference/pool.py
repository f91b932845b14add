"""Fitting a mixture prior, one component at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from binference._types import Array, Seed
from binference.conjugate.mixtures import weigh
from binference.inference.evidence import estimate, refusal
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.results.pooled import PooledResult, component_models

_WEIGHT_ERROR = 0.015  # the most that one component's evidence should add to a weight's error
_ROUNDS = 6


class Pool:
    """Fit each component of a mixture prior, and pool the fits in proportion to their evidence.

    On noisy rows the components' posteriors hardly overlap, so one chain would stay with the
    component that it started in, whether the indicator is sampled or summed out.

    Parameters
    ----------
    model : PopulationModel
    make : callable
        Returns the engine for a component's model and generator.
    rng : int or numpy.random.Generator, optional
    """

    def __init__(
        self,
        model: PopulationModel,
        make: Callable[[PopulationModel, np.random.Generator], Any],
        rng: Seed = None,
    ) -> None:
        if reason := refusal(model):
            raise ValueError(
                f"A MixturePrior weighs its components by their evidence, but {reason}."
            )
        self.model, models = model, component_models(model)
        self._rng, *streams = np.random.default_rng(rng).spawn(len(models) + 1)
        self._engines = list(map(make, models, streams))

    def run(self, *arguments: Any, **settings: Any) -> PooledResult:
        """Run each component's engine with these arguments, and pool the results."""
        fits = [engine.run(*arguments, **settings) for engine in self._engines]
        prior: Any = self.model.bound_prior
        return PooledResult.pool(self.model, fits, *_weights(fits, prior.log_weights), self._rng)


def _weights(fits: Sequence[PopulationResult], log_prior: Array) -> tuple[Array, Array]:
    """Return the components' probabilities and their errors, tempering only where it matters."""
    targets = np.full(len(fits), np.inf)
    for _ in range(_ROUNDS):
        found = [estimate(fit, target) for fit, target in zip(fits, targets.tolist(), strict=True)]
        values, errors, _ = np.array(found).T
        logs = weigh(log_prior, values)[1]
        # A weight q moves by q (1 - q) times the error. Take the largest within three errors.
        first, second = np.argsort(np.append(-logs, np.inf), kind="stable")[:2] % len(fits)
        rival = np.where(np.arange(len(fits)) == first, second, first)
        gap = np.maximum(np.abs(logs - logs[rival]) - 3 * np.hypot(errors, errors[rival]), 0)
        wanted = _WEIGHT_ERROR / np.maximum(expit(gap) * expit(-gap), 1e-300)
        if len(fits) == 1 or (errors <= wanted).all():
            break
        targets = np.where(errors > wanted, np.maximum(wanted, errors / 5), targets)
    weights = np.exp(logs)
    slopes = np.diag(weights) - np.outer(weights, weights)
    return weights, np.linalg.norm(slopes * errors, axis=1)
