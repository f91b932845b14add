"""Mean-field variational Bayes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import digamma

from binference import conjugate
from binference._checks import as_count
from binference._threads import one_blas_thread
from binference._types import Array, Seed
from binference.inference.engine import Approximation
from binference.model import PopulationModel
from binference.model.charts import TOTAL_EXPONENT
from binference.model.coordinates import rates_of
from binference.optimize.objective import flat_start
from binference.priors.base import as_positive
from binference.priors.simplex import log_sum
from binference.results import PopulationResult
from binference.results.independent import IndependentResult
from binference.rows.build import check_size
from binference.samplers.registry import register

_CAVEAT = (
    "Mean-field VB is an approximation. Its intervals are too narrow, many times so where the "
    'likelihoods are broad: use method="auto" for uncertainties.'
)


@register
class VB(Approximation):
    """Mean-field variational Bayes, as in RAIL's ``VarInfStackSummarizer``.

    It takes the population to be independent of the objects' bins, so its intervals are those of
    exactly measured objects: too narrow. The exact mean of its fit is in ``info["mean"]``, as
    fractions or rates of the components that can be seen.

    Parameters
    ----------
    model : PopulationModel
        Its prior must be conjugate.
    n_iter : int, optional
        Make exactly this many updates from a flat population, converged or not.
    tol : float
        Stop once an update moves no count by more than this many standard deviations.
    max_iter : int
    rng : int or numpy.random.Generator, optional

    Examples
    --------
    >>> from binference import Dirichlet, Likelihoods, infer
    >>> counts = Likelihoods(np.eye(2), weights=[1, 7])
    >>> result = infer(counts, Dirichlet(1), method="vb", check=False)
    >>> result.info["mean"], result.approximate
    (array([0.2, 0.8]), True)
    """

    method = "vb"

    def __init__(
        self,
        model: PopulationModel,
        *,
        n_iter: int | None = None,
        tol: float = 1e-4,
        max_iter: int = 10_000,
        rng: Seed = None,
    ) -> None:
        super().__init__(model)
        self.n_iter = None if n_iter is None else as_count(n_iter, "n_iter")
        self.tol, self.max_iter = as_positive(tol, "tol"), as_count(max_iter, "max_iter")
        self._rng, self._size = np.random.default_rng(rng), model.layout.size
        self._prior: Any = model.bound_prior
        self._fractions = self._prior.kind == "fractions"
        efficiency = model.layout.efficiency
        self._efficiency = efficiency / efficiency.max() if self._fractions else efficiency
        gammas = [part.gamma for part in model.layout.backgrounds if part.fixed is None]
        self._shapes, self._rates = np.reshape(gammas, (-1, 2)).T

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Say why VB cannot serve `model`; None if it can."""
        return (
            super().refusal(model) if model.bound_prior.conjugate else "it needs a conjugate prior"
        )

    def run(self, n_samples: int | None = None, *, check: bool = True) -> PopulationResult:
        """Return `n_samples` draws, by default 2000; if `check`, with an `ApproximationWarning`."""
        n_samples = as_count(2000 if n_samples is None else n_samples, "n_samples")
        check_size(n_samples * self.model.term.size)
        with one_blas_thread():
            counts, complete, info = self._ascend()
        info |= {"mean": self._prior.posterior_mean(complete, self._efficiency)}
        result = IndependentResult(
            self.model,
            self._draw(counts, complete, n_samples)[None],
            method=self.method,
            approximate=True,
            info=info | {"approximation": _CAVEAT},
            rng=self._rng,
        )
        return self._announced(result, check)

    def _ascend(self) -> tuple[Array, Array, dict[str, Any]]:
        """Return the expected detected counts, and the population's counts with those missed."""
        size, efficiency, rates = self._size, self._efficiency, flat_start(self.model)
        mean, previous = rates[:size] / efficiency, rates + np.inf
        for n_iter in range(1, 1 + (self.n_iter or self.max_iter)):
            counts = rates * self.model.term.gradient(rates)
            complete, found = counts[:size], counts[:size].sum()
            if self._fractions:
                complete = complete + found * mean * (1 - efficiency) / (mean @ efficiency)
            state = np.append(complete, counts[size:])
            if (
                self.n_iter is None
                and (abs(state - previous) <= self.tol * np.sqrt(1 + state)).all()
            ):
                return counts, complete, {"n_iter": n_iter}
            mean, previous = self._prior.posterior_mean(complete, efficiency), state
            logs = self._prior.expected_logs(complete, efficiency) + np.log(efficiency)
            if self._fractions:
                logs += digamma(found + TOTAL_EXPONENT) - np.log(mean @ efficiency)
            others = digamma(self._shapes + counts[size:]) - np.log1p(self._rates)
            rates = rates_of(np.append(logs, others))
        failure = {"failure": f"VB did not converge in {n_iter} updates. Raise max_iter."}
        return counts, complete, {"n_iter": n_iter} | ({} if self.n_iter else failure)

    def _draw(self, counts: Array, complete: Array, n: int) -> Array:
        rng, size = self._rng, self._size
        logs = self._prior.posterior_logs(np.tile(complete, (n, 1)), rng, self._efficiency)
        logs += np.log(self._efficiency)
        shapes = np.append(counts[:size].sum() + TOTAL_EXPONENT, self._shapes + counts[size:])
        gammas = conjugate.log_gamma_draws(np.tile(shapes, (n, 1)), rng=rng)
        if self._fractions:
            logs += gammas[:, :1] - log_sum(logs)
        return np.hstack([logs, gammas[:, 1:] - np.log1p(self._rates)])
