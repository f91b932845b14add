"""Mean-field variational Bayes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import digamma

from binference import conjugate
from binference._checks import as_count, as_positive
from binference._threads import one_blas_thread
from binference._types import Array, Seed
from binference.inference.engine import Approximation
from binference.model import PopulationModel
from binference.model.charts import TOTAL_EXPONENT
from binference.model.coordinates import rates_of
from binference.optimize.em import squarem
from binference.optimize.objective import flat_start
from binference.priors.simplex import log_sum
from binference.results import PopulationResult
from binference.results.independent import IndependentResult
from binference.rows.limits import check_size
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
        Make exactly this many plain updates from a flat population, converged or not. By default
        they are accelerated, as those of `EM` are, and go on until convergence.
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
        self._shapes, self._rates = np.reshape(model.layout.gammas, (-1, 2)).T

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
            counts, info = self._ascend()
        info |= {"mean": self._prior.posterior_mean(counts[: self._size], self._efficiency)}
        result = IndependentResult(
            self.model,
            self._draw(counts, n_samples)[None],
            method=self.method,
            approximate=True,
            info=info | {"approximation": _CAVEAT},
            rng=self._rng,
        )
        return self._announced(result, check)

    def _ascend(self) -> tuple[Array, dict[str, Any]]:
        """Return the `_counts` of the fit, and the record of the climb."""
        rates = flat_start(self.model)
        counts = self._counts(rates, rates[: self._size] / self._efficiency)
        if self.n_iter is not None:
            for _ in range(self.n_iter - 1):
                counts = self._update(counts)[0]
            return counts, {"n_iter": self.n_iter}
        counts, gap, n_iter = squarem(self._update, counts, self.tol, self.max_iter)
        failure = {"failure": f"VB did not converge in {n_iter} iterations. Raise max_iter."}
        return counts, {"n_iter": n_iter} | ({} if gap <= self.tol else failure)

    def _counts(self, rates: Array, mean: Array) -> Array:
        """Return the expected objects in each component, in all those, and in each background.

        Under a prior on fractions the first include those that the selection missed, from the
        population `mean`. Their total does not.
        """
        counts, efficiency = rates * self.model.term.gradient(rates), self._efficiency
        own, found = counts[: self._size], counts[: self._size].sum()
        if self._fractions:
            own = own + found * mean * (1 - efficiency) / (mean @ efficiency)
        return np.concatenate([own, [found], counts[self._size :]])

    def _update(self, counts: Array) -> tuple[Array, float]:
        """Return the next `_counts`, and their largest move in standard deviations."""
        own, totals, efficiency = counts[: self._size], counts[self._size :], self._efficiency
        mean = self._prior.posterior_mean(own, efficiency)
        logs = self._prior.expected_logs(own, efficiency) + np.log(efficiency)
        if self._fractions:
            logs += digamma(totals[0] + TOTAL_EXPONENT) - np.log(mean @ efficiency)
        others = digamma(self._shapes + totals[1:]) - np.log1p(self._rates)
        moved = self._counts(rates_of(np.append(logs, others)), mean)
        return moved, float(np.max(np.abs(moved - counts) / np.sqrt(1 + moved)))

    def _draw(self, counts: Array, n: int) -> Array:
        rng, size = self._rng, self._size
        logs = self._prior.posterior_logs(np.tile(counts[:size], (n, 1)), rng, self._efficiency)
        logs += np.log(self._efficiency)
        shapes = np.append(TOTAL_EXPONENT, self._shapes) + counts[size:]
        gammas = conjugate.log_gamma_draws(np.tile(shapes, (n, 1)), rng=rng)
        if self._fractions:
            logs += gammas[:, :1] - log_sum(logs)
        return np.hstack([logs, gammas[:, 1:] - np.log1p(self._rates)])
