"""The bootstrap of a point estimate."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from binference._checks import as_choice, as_count
from binference._threads import one_blas_thread
from binference._types import Array, Seed
from binference.inference.engine import Approximation
from binference.inference.point import MAP, Fit
from binference.model import PopulationModel
from binference.optimize.objective import Objective, flat_start, to_logs
from binference.optimize.sqp import full_curvature, newton, together
from binference.results import PopulationResult
from binference.results.independent import BootstrapResult
from binference.rows.limits import check_size
from binference.rows.replicates import Replicate, slopes
from binference.rows.term import FixedRows
from binference.samplers.registry import register

_BATCH_NUMBERS = 25_000_000  # the weights and curvatures of a batch of replicates: 200 MB


@register
class Bootstrap(Approximation):
    """Refit `MAP` to resampled catalogues: a sampling distribution, not a posterior.

    Whole weights are multiplicities, so objects are resampled, not rows. Where the total is a
    parameter, the number of objects varies too.

    Parameters
    ----------
    model : PopulationModel
    scheme : {"nonparametric", "bayesian"}
        Multinomial (or Poisson) weights, or Dirichlet (or Gamma) weights.
    use_prior, space, tol, max_iter
        As for `MAP`: with no prior, the estimate is that of maximum likelihood.
    rng : int or numpy.random.Generator, optional

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> counts = Likelihoods(np.eye(2), weights=[50, 50])
    >>> infer(counts, method="bootstrap", n_samples=400, rng=0).std.round(2)
    array([0.05, 0.05])
    """

    method = "bootstrap"

    def __init__(
        self,
        model: PopulationModel,
        *,
        scheme: str = "nonparametric",
        use_prior: bool | None = None,
        space: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(model)
        self.scheme = as_choice(scheme, "scheme", ("nonparametric", "bayesian"))
        self._map = MAP(model, use_prior=use_prior, space=space, tol=tol, max_iter=max_iter)
        self._rng = np.random.default_rng(rng)

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Say why the bootstrap cannot serve `model`; None if it can."""
        return super().refusal(model) or (None if model.term.total else "there are no objects")

    def run(self, n_samples: int | None = None, *, check: bool = True) -> PopulationResult:
        """Return `n_samples` replicates, by default 200; if `check`, warn of any that failed."""
        n_samples = as_count(200 if n_samples is None else n_samples, "n_samples")
        model, fit = self.model, self._map
        check_size(n_samples * model.term.size)
        profiled = fit.objective if fit.algorithm == "mix-SQP" else None
        with one_blas_thread():
            best = fit.solve(model.term, None).solution.rates
            start = 0.999 * best + 0.001 * flat_start(model)
            if profiled is not None and model.term.plain:
                fits = self._fit_batches(profiled, start, n_samples)
            else:
                fits = [fit.solve(self._replicate(), start) for _ in range(n_samples)]
        solutions, records, _ = zip(*fits, strict=True)
        gaps = np.array([solution.gap for solution in solutions])
        info = {"scheme": self.scheme, "estimator": fit.estimator, "space": fit.space}
        if failed := sum(not fit.converged(solution) for solution in solutions):
            info["failure"] = (
                f"{failed} of {n_samples} replicates did not converge (largest KKT gap: "
                f"{gaps.max():.2g}). Raise max_iter."
            )
        result = BootstrapResult(
            model,
            to_logs(np.array([[solution.rates for solution in solutions]])),
            method=self.method,
            approximate=True,
            hyperparameters={name: np.array([[r[name] for r in records]]) for name in records[0]},
            stats={"kkt_gap": gaps[None]},
            info=info,
            rng=self._rng,
        )
        result._optimum = None if profiled is None else (profiled, best)
        return self._announced(result, check)

    def _fit_batches(self, objective: Objective, start: Array, n_samples: int) -> list[Fit]:
        """Fit replicates in step, so that one product of matrices gives all their slopes."""
        term, fit = self.model.term, self._map
        curvature = full_curvature(term, start)
        patience = 12 if term.cost > 1e5 else 1  # a curvature is dear beside a share of a batch
        width = max(1, _BATCH_NUMBERS // (len(term.rows) + term.size**2))
        solutions = []
        for done in range(0, n_samples, width):
            weights = np.array([self._weights() for _ in range(min(width, n_samples - done))])
            climbs = [
                newton(
                    objective.on(Replicate(term, own)),
                    start,
                    curvature,
                    tol=fit.tol,
                    max_iter=fit.max_iter,
                    patience=patience,
                )
                for own in weights
            ]
            solutions += together(climbs, partial(slopes, term, weights))
        return [Fit(solution, {}, {}) for solution in solutions]

    def _replicate(self) -> FixedRows:
        term: Any = self.model.term
        weights = self._weights()
        return Replicate(term, weights).copied() if term.plain else term.reweighted(weights)

    def _weights(self) -> Array:
        """Draw the weights of one replicate."""
        data, rng = self.model.likelihoods, self._rng
        copies = 1.0 * (data.weights > 0) if data.fractional else data.weights
        n_objects = int(copies.sum())
        if self.scheme == "bayesian":
            drawn: Array = rng.standard_gamma(copies)
        elif self.model.has_total:
            drawn = rng.poisson(copies)
        elif (copies == 1).all():  # several times faster than a multinomial draw
            drawn = np.bincount(rng.integers(n_objects, size=n_objects), minlength=n_objects)
        else:
            drawn = rng.multinomial(n_objects, copies / n_objects)
        weights = drawn * (data.weights if data.fractional else 1.0)
        return weights if self.model.has_total else weights * (data.W / weights.sum())
