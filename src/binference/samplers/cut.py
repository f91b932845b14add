"""Sampling under a selection on the measurement that is itself uncertain."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count
from binference._types import Array, Seed
from binference.convergence import assess
from binference.model import PopulationModel
from binference.results import PopulationResult, checks
from binference.samplers.driver import SET_UP, Kernel
from binference.samplers.hmc import HMC
from binference.samplers.sampler import Sampler
from binference.samplers.surrogate import SurrogateSampler

_SETS = 2  # of chains. Each has one chain for every selection, and a starting point of its own.


class CutResult(PopulationResult):
    """Pooled fits, whose ESS counts the draws of the selection.

    Longer chains cannot raise that ESS beyond what those draws allow. So convergence is judged on
    ``diagnostics["within_fits"]``, which sees each draw relative to the others of its fit.
    """

    def _figures(self) -> dict[str, Any]:
        watched = np.column_stack([self._watched_bins(), *self._watched_others().values()])
        sets = watched.reshape(_SETS, self.info["n_groups"], -1, watched.shape[1])
        fits = np.concatenate(list(sets), axis=1)
        chains = np.concatenate(np.split(_ranks(fits), _SETS, axis=1))
        rhat, bulk, tail = assess(chains, _SETS)
        # Ranks within a fit leave the gap between the sets as it is, but halve the variance of
        # the chains' means, which can double an ESS.
        within = {"rhat": rhat, "ess_bulk": bulk / _SETS, "ess_tail": tail / _SETS}
        within = super()._figures() | within
        levels = _ranks(watched[None]).reshape(sets.shape) / len(watched)
        tail = np.minimum(_pooled_ess(levels < 0.05), _pooled_ess(levels > 0.95))
        return within | {"ess_bulk": _pooled_ess(levels), "ess_tail": tail, "within_fits": within}

    def _sampler_problems(
        self, rhat_max: float = checks.RHAT_MAX, ess_min: float | None = None
    ) -> list[str]:
        figures = self.diagnostics
        if ess_min is None:
            figures, ess_min = (
                figures["within_fits"],
                self.info.get("target_ess", checks.TARGET_ESS),
            )
        return checks.sampler_problems(figures, lambda: self.monitored, rhat_max, ess_min)

    def _notes(self) -> list[str]:
        note = f"This pools {self.info['n_groups']} fits. For a larger ESS, raise n_groups."
        return [*super()._notes(), note]


def _ranks(draws: Array) -> Array:
    """Rank (groups, draws, variables) within each group; a constant stays constant."""
    ranks = draws.argsort(axis=1).argsort(axis=1)
    return np.where(np.ptp(draws, axis=1, keepdims=True) > 0, ranks, 0.0)


def _pooled_ess(values: Array) -> Array:
    """Return the ESS of (sets, fits, draws, variables), from the scatter of the fits' means."""
    error = values.mean(axis=(0, 2)).var(axis=0, ddof=1) / values.shape[1]
    ess = values.var(axis=(0, 1, 2)) / np.where(error > 0, error, np.nan)
    return np.fmin(ess, values[..., 0].size)


class Cut(Sampler):
    """Draw the selection from its prior, fit the population under each draw, and pool the fits.

    Fixed rows cannot inform a selection on the measurement: their likelihood grows without bound
    as the efficiency shrinks. So each draw gets equal weight, as in Plummer (2015). All the fits
    advance together, with two short chains each. R-hat is the nested one, between the first and
    the second chains. `target_ess` applies within the fits; the reported ESS is that of the pool,
    and can be as low as `n_groups`.

    Parameters
    ----------
    model : PopulationModel
        One whose `cut` is true.
    engine : {HMC, NUTS}
    n_groups : int
        The draws of the selection. They are stratified, which the ESS takes no credit for. With
        100, the selection's share of a standard deviation is good to about 7% or better.
    rng : int or numpy.random.Generator, optional
    progress : bool
    **options
        For `engine`. Passing `n_chains` sets `n_groups` to half of it.

    Examples
    --------
    >>> from binference import Bins, Likelihoods, PopulationModel, Selection
    >>> from binference.samplers import Cut
    >>> bins, found = Bins.categories(2), [True] * 30 + [False] * 10
    >>> selection = Selection.from_injections([0, 1] * 20, found, bins, "on_measurement")
    >>> model = PopulationModel(Likelihoods(np.eye(2), weights=[300, 300], selection=selection))
    >>> Cut(model, rng=0).run().mean.round(1)
    array([0.5, 0.5])
    """

    def __init__(
        self,
        model: PopulationModel,
        engine: type[SurrogateSampler] = HMC,
        *,
        n_groups: int = 100,
        rng: Seed = None,
        progress: bool = False,
        **options: Any,
    ) -> None:
        if not (isinstance(engine, type) and issubclass(engine, SurrogateSampler)):
            raise TypeError(f"engine must be the class HMC or NUTS, not {engine!r}.")
        if (n_chains := options.pop("n_chains", None)) is not None:
            n_groups = as_count(n_chains, "n_chains", 2 * _SETS) // _SETS
        self.n_groups = as_count(n_groups, "n_groups", 2)
        shared = options.pop("n_jobs", -1), options.pop("checkpoint", None)
        super().__init__(model, _SETS * n_groups, rng, progress, *shared)
        self._engine = engine(self._given(), self.n_chains, progress=progress, **options)
        self.n_superchains = self._engine.n_superchains = _SETS

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return why this sampler cannot serve `model`, or None if it can."""
        return None if model.cut else "it has no uncertain selection on the measurement"

    def _result(self, log_rates: Array, **records: Any) -> PopulationResult:
        records["info"]["n_groups"] = self.n_groups
        return CutResult(self.model, log_rates, method=self._engine.method, **records)

    def _default_chains(self) -> int:
        return _SETS * self.n_groups

    def _given(self) -> PopulationModel:
        assert self.model.inputs is not None
        held = self.model.inputs.draw_held(self.n_groups, self._stream(SET_UP))
        return self.model.given(np.tile(held, (_SETS, 1)))

    def _identity(self) -> list[Any]:
        return [self._engine.method, self._engine._identity()]

    def _warm_up(
        self, rng: np.random.Generator, effort: int, previous: tuple[Any, Any] | None
    ) -> tuple[Kernel, Any]:
        if previous is None:  # a checkpoint may have brought its own seed
            self._engine.model = self._given()
        return self._engine._warm_up(rng, effort, previous)
