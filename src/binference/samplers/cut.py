"""Sampling under a selection on the measurement that is itself uncertain."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count
from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.samplers.driver import Kernel, Sampler
from binference.samplers.hmc import HMC
from binference.samplers.surrogate import SurrogateSampler

_GROUP = 2  # chains that share a selection, so that they can be compared


class _Pooled(PopulationResult):
    """A result whose diagnostics see each draw relative to the others under its selection."""

    def _watched_bins(self) -> Array:
        return self._within(super()._watched_bins())

    def _watched_others(self) -> dict[str, Array]:
        return {name: self._within(draws) for name, draws in super()._watched_others().items()}

    def _within(self, draws: Array) -> Array:
        groups = draws.reshape(self.info["n_groups"], -1, *draws.shape[1:])
        ranks = groups.argsort(axis=1).argsort(axis=1) * (np.ptp(groups, axis=1, keepdims=True) > 0)
        return ranks.reshape(draws.shape).astype(float)


class Cut(Sampler):
    """Draw the selection from its prior, fit the population under each draw, and pool the fits.

    Fixed rows cannot inform a selection on the measurement: their likelihood grows without bound
    as the efficiency shrinks. So each draw gets equal weight, as in Plummer (2015). All the fits
    advance together, two chains each, and R-hat and the ESS describe the mixing within them.

    Parameters
    ----------
    model : PopulationModel
        One whose `cut` is true.
    engine : {HMC, NUTS}
    n_groups : int
        The draws of the selection. They are stratified, and their number limits the precision:
        with 100, the selection's share of a standard deviation is good to about 7% or better.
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
            n_groups = as_count(n_chains, "n_chains", 2 * _GROUP) // _GROUP
        self.n_groups, generator = as_count(n_groups, "n_groups", 2), np.random.default_rng(rng)
        super().__init__(model, _GROUP * n_groups, generator, progress, options.get("n_jobs", 1))
        assert model.inputs is not None
        held = model.inputs.draw_held(n_groups, generator).repeat(_GROUP, axis=0)
        self._engine = engine(model.given(held), self.n_chains, progress=progress, **options)
        self._engine.n_superchains = None
        self.method = engine.method  # type: ignore[misc]

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return why this sampler cannot serve `model`, or None if it can."""
        return None if model.cut else "it has no uncertain selection on the measurement"

    def result(self) -> PopulationResult:
        """Return the draws so far."""
        result = super().result()
        result.__class__, result.info["n_groups"] = _Pooled, self.n_groups
        return result

    def _default_chains(self) -> int:
        return _GROUP * self.n_groups

    def _warm_up(
        self, rng: np.random.Generator, effort: int, previous: tuple[Any, Any] | None
    ) -> tuple[Kernel, Any]:
        return self._engine._warm_up(rng, effort, previous)
