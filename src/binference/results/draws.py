"""The draws of the population, in each of the quantities that users ask for."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from binference._checks import frozen
from binference._types import Array
from binference.model import PopulationModel
from binference.priors.simplex import normalised
from binference.results.breakdown import Breakdown, breakdown, sources_of
from binference.results.statistics import Statistics
from binference.rows.limits import check_size


class PopulationDraws(Statistics):
    """The draws of a model's population."""

    model: PopulationModel
    _log_rates: Array  # of shape (n_draws, rates), chain after chain
    _entropy: int
    nuisances: dict[str, Array]
    info: dict[str, Any]

    @cached_property
    def samples(self) -> Array:  # type: ignore[override]
        """The fractions, of shape (n_draws, K). Each row sums to one."""
        return frozen(self.model.layout.to_bins(np.exp(self._log_fractions)))

    @property
    def component_draws(self) -> Array:
        """The fractions of the components of the basis, of shape (n_draws, basis.size)."""
        draws = np.zeros((len(self._log_rates), self.model.basis.size))
        draws[:, self.model.layout.active] = np.exp(self._log_fractions)
        return draws

    @cached_property
    def rates(self) -> Array:
        """The expected number of objects in each bin, detected or not: shape (n_draws, K)."""
        return frozen(self.model.layout.to_bins(self._component_rates()))

    @property
    def total(self) -> Array:
        """The sum of `rates`, of shape (n_draws,)."""
        return self.rates.sum(axis=1)

    @property
    def selected(self) -> Array:
        """The fractions of the detected population, of shape (n_draws, K)."""
        layout = self.model.layout
        if self._efficiency is not None:
            pieces = layout.to_pieces(np.exp(self._log_fractions)) * self._efficiency
            counts = pieces @ layout.groups[: len(layout.seen), : self.model.bins.K]
            return counts / counts.sum(axis=1, keepdims=True)
        logs = normalised(self._log_rates[:, : layout.size])
        return layout.to_bins(np.exp(logs), layout.detected)

    @property
    def background(self) -> dict[str, Array]:
        """Draws of the expected number of detections from each background, by name."""
        layout = self.model.layout
        counts = layout.background_counts(self._log_rates, self.nuisances.get("background")).T
        return {part.name: draws for part, draws in zip(layout.backgrounds, counts, strict=True)}

    @property
    def outside(self) -> Array:
        """Draws of the share of the population's detections that lie beyond the bins.

        It is zero unless the fit has guard cells there.
        """
        layout, counts = self.model.layout, self.background
        inside = np.exp(self._log_rates[:, : layout.size]).sum(axis=1)
        guards = [counts[part.name] for part in layout.backgrounds if part.guard]
        return sum(guards) / (sum(guards) + inside) if guards else np.zeros(len(inside))

    def uncertainty_breakdown(self, which: str = "fractions") -> Breakdown:
        """Split each bin's uncertainty into statistics, each tallied input and each systematic.

        A source's part is the variance that goes once its parameters are known, by regression on
        the draws. "statistics" is what remains, from the data and the prior. Where the data
        correlate two sources, the earlier one gets what they share. Monte Carlo noise makes parts
        under about a tenth of the total unreliable, or a fifth with `samplers.Cut`.

        Examples
        --------
        >>> from binference import Likelihoods, Selection, Systematic, infer
        >>> depth = Systematic("depth", Selection([1, 0.6], "on_truth"))
        >>> nominal = Selection([1, 0.5], "on_truth")
        >>> lk = Likelihoods(np.eye(2), weights=[2000, 1000], selection=nominal)
        >>> infer(lk, systematics=depth, rng=0).uncertainty_breakdown()["statistics"].round(2)
        array([0.01, 0.01])
        """
        check_size(self.bins.K**2, "The covariances", "Merge bins with rebin(...) first.")
        return breakdown(self.draws(which), self._sources)

    @cached_property
    def _sources(self) -> dict[str, Array]:
        record = dict(self.nuisances)
        if not record or (inputs := self.model.inputs) is None:
            return {}
        detected = inputs.detected(self._log_rates, record)
        return sources_of(inputs, record, detected, self.info.get("n_groups"))

    @cached_property
    def _detected_totals(self) -> Array:
        # The detected total is Gamma(W), whatever the fractions. It is drawn in the order of the
        # draws, so that extending the chains leaves the earlier totals as they were.
        shape = len(self._log_rates) // self.n_chains, self.n_chains
        rng = np.random.default_rng(self._entropy)
        return rng.standard_gamma(self.model.term.total, shape).T.ravel()

    @property
    def _beside_bins(self) -> dict[str, Array]:
        """The draws of the backgrounds, with all guard cells as one share."""
        guards = {part.name for part in self.model.layout.backgrounds if part.guard}
        others = {name: draws for name, draws in self.background.items() if name not in guards}
        return others | ({"share outside the bins": self.outside} if guards else {})

    @property
    def _has_rates(self) -> bool:
        model = self.model
        relative = model.selection is not None and model.selection.scale == "relative"
        return not relative and bool(model.has_total or model.term.total)

    @property
    def _efficiency(self) -> Array | None:
        return self.nuisances.get("efficiency")

    @property
    def _log_fractions(self) -> Array:
        return self.model.layout.log_fractions(self._log_rates, self._efficiency)

    def _component_rates(self) -> Array:
        model = self.model
        if model.selection is not None and model.selection.scale == "relative":
            raise ValueError(
                'Rates need the size of the selection, but it has scale="relative". '
                "Use the fractions, or give probabilities or exposures."
            )
        if model.has_total or self.info.get("own_total"):
            return np.exp(model.layout.log_components(self._log_rates, self._efficiency))
        if not model.term.total:
            raise ValueError(
                "Without objects the total is undetermined: use prior=GammaRates(...)."
            )
        fractions = np.exp(self._log_fractions)
        seen = np.vecdot(fractions, model.layout.efficiencies(self._efficiency))
        return fractions * (self._detected_totals / seen)[:, None]
