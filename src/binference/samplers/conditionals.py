"""The step of a Gibbs sweep that draws the rates, given how many objects each has produced."""

from __future__ import annotations

from typing import cast

import numpy as np

from binference import conjugate
from binference._types import Array
from binference.model import PopulationModel
from binference.model.charts import TOTAL_EXPONENT
from binference.priors.dirichlet import BoundDirichlet
from binference.priors.kernel import ConjugatePrior
from binference.priors.simplex import log_sum, normalised

_MAX_POISSON = 1e15  # NumPy refuses means not far above this


class RatesGivenCounts:
    """Draw the log detected rates of the components, then those of the free backgrounds.

    Given counts n that sum to W, fractions have the density ``p(rho) prod(rho**n) / (S . rho)**W``.
    The last factor is the integral of ``u**(W - 1) exp(-u S . rho)``, so drawing the total u
    restores conjugacy.
    """

    def __init__(self, model: PopulationModel) -> None:
        self.prior, self._size = cast(ConjugatePrior, model.bound_prior), model.layout.size
        self._shape, self._rate = np.reshape(model.layout.gammas, (-1, 2)).T

    def __call__(
        self, log_rates: Array, counts: Array, efficiency: Array, rng: np.random.Generator
    ) -> Array:
        """Return the next log rates; `efficiency` is shared, or has a row for each chain."""
        own, log_efficiency = counts[:, : self._size], np.log(efficiency)
        if self.prior.kind == "rates":
            logs = self.prior.posterior_logs(own, rng, efficiency) + log_efficiency
        else:
            logs = log_rates[:, : self._size] - log_efficiency
            logs = self._fractions(logs, own, efficiency, rng) + log_efficiency
            # The detected total is independent of the fractions. Only a background makes it count.
            total = rng.standard_gamma(own.sum(axis=1, keepdims=True) + TOTAL_EXPONENT)
            logs += np.log(total) - log_sum(logs)
        if not self._shape.size:
            return logs
        others = conjugate.log_gamma_draws(self._shape + counts[:, self._size :], rng=rng)
        return np.hstack([logs, others - np.log1p(self._rate)])

    def _fractions(
        self, logs: Array, counts: Array, efficiency: Array, rng: np.random.Generator
    ) -> Array:
        """Return the logs of new fractions, up to a factor."""
        prior, chance = self.prior, efficiency / efficiency.max(axis=-1, keepdims=True)
        if (chance == 1).all():
            return prior.posterior_logs(counts, rng)
        fractions = np.exp(normalised(logs))
        total = rng.standard_gamma(counts.sum(axis=1)) / (fractions * chance).sum(axis=1)
        if not isinstance(prior, BoundDirichlet):
            missed = missed_counts(total[:, None] * fractions * (1 - chance), rng)
            return prior.posterior_logs(counts + missed, rng)
        # Dirichlet fractions times a Gamma(sum(alpha)) scale are independent Gamma variables, which
        # take the exposure as it is. Imputing missed objects would mix far more slowly.
        scale = conjugate.log_gamma_draws(prior.degree, len(counts), rng)
        with np.errstate(divide="ignore"):
            log_exposure = (np.log(total) - scale)[:, None] + np.log(chance)
        gammas = conjugate.log_gamma_draws(prior.alpha + counts, rng=rng)
        return gammas - np.logaddexp(0, log_exposure)


def missed_counts(expected: Array, rng: np.random.Generator) -> Array:
    """Draw numbers of missed objects. The scatter of a huge one, 3e-8 of it, is left out."""
    drawn = rng.poisson(np.minimum(expected, _MAX_POISSON))
    return np.where(expected < _MAX_POISSON, drawn, expected)
