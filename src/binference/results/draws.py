"""The draws of the population, in each of the quantities that users ask for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from binference._checks import as_choice, as_float, frozen, refuse
from binference._types import Array
from binference.model import PopulationModel
from binference.priors.simplex import log_sum
from binference.results.breakdown import Breakdown, breakdown, sources_of

QUANTITIES = {
    "fractions": "fractions",
    "fraction": "fractions",
    "rates": "rates",
    "rate": "rates",
    "density": "density",
    "densities": "density",
    "selected": "selected",
}


class PopulationDraws:
    """The draws of a result and their summaries.

    Each method's `which` is "fractions" of the population, "rates" (expected numbers of objects,
    detected or not), "density" (fractions per unit volume) or "selected" (fractions of the
    detected objects).
    """

    model: PopulationModel
    n_chains: int
    _log_rates: Array  # of shape (n_draws, rates), chain after chain
    _entropy: int
    nuisances: dict[str, Array]
    info: dict[str, Any]

    @cached_property
    def samples(self) -> Array:
        """The fractions, of shape (n_draws, K). Each row sums to one."""
        return frozen(self.model.layout.to_bins(np.exp(self._log_fractions)))

    @property
    def chains(self) -> Array:
        """The fractions, of shape (n_chains, draws per chain, K)."""
        return self._by_chain(self.samples)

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
        logs = self._log_rates[:, : layout.size]
        return layout.to_bins(np.exp(logs - log_sum(logs)), layout.detected)

    @property
    def background(self) -> dict[str, Array]:
        """Draws of the expected number of detections from each background, by name."""
        layout = self.model.layout
        counts = layout.background_counts(self._log_rates, self.nuisances.get("background")).T
        return {part.name: draws for part, draws in zip(layout.backgrounds, counts, strict=True)}

    @property
    def mean(self) -> Array:
        """The posterior mean of each fraction."""
        return self.samples.mean(axis=0)

    @property
    def median(self) -> Array:
        """The posterior median of each fraction. Medians need not sum to one."""
        return np.median(self.samples, axis=0)

    @property
    def std(self) -> Array:
        """The posterior standard deviation of each fraction."""
        return self.samples.std(axis=0)

    def density(self) -> Array:
        """Return the fractions per unit volume, of shape (n_draws, K)."""
        return self.samples / self.model.bins.volumes

    def draws(self, which: str = "fractions") -> Array:
        """Return the draws of a quantity, of shape (n_draws, K)."""
        quantity = QUANTITIES[as_choice(which, "which", QUANTITIES)]
        if quantity == "density":
            return self.density()
        return self.samples if quantity == "fractions" else getattr(self, quantity)

    def cov(self, which: str = "fractions") -> Array:
        """Return the posterior covariance between the bins, of shape (K, K)."""
        return np.atleast_2d(np.cov(self.draws(which), rowvar=False))

    def corr(self, which: str = "fractions") -> Array:
        """Return their correlations; NaN for a bin that does not vary."""
        covariance = self.cov(which)
        spread = np.sqrt(np.diagonal(covariance))
        spread = np.where(spread > 0, spread, np.nan)
        return covariance / spread / spread[:, None]

    def quantile(self, q: Any, which: str = "fractions") -> Array:
        """Return the quantiles `q`, between 0 and 1, of each bin: shape ``(*q.shape, K)``."""
        q = as_float(q, "q")
        refuse(~((q >= 0) & (q <= 1)), q, "q is not between 0 and 1", "Write 0.95 for 95%.")
        return np.quantile(self.draws(which), q, axis=0)

    def interval(
        self, level: float = 0.68, kind: str = "central", which: str = "fractions"
    ) -> Array:
        """Return the lower and upper ends of each bin's credible interval: shape (2, K).

        Parameters
        ----------
        level : float
            The probability inside the interval.
        kind : {"central", "hdi"}
            Equal tails, or the shortest interval.
        which : str

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods(np.eye(2), weights=[30, 70]), rng=0)
        >>> lower, upper = result.interval(0.95)
        >>> lower.round(1), upper.round(1)
        (array([0.2, 0.6]), array([0.4, 0.8]))
        """
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level!r}. Write 0.95 for 95%.")
        if as_choice(kind, "kind", ("central", "hdi")) == "central":
            return self.quantile([(1 - level) / 2, (1 + level) / 2], which)
        ordered = np.sort(self.draws(which), axis=0)
        span = ceil(level * len(ordered)) - 1
        first = np.argmin(ordered[span:] - ordered[: len(ordered) - span], axis=0)
        return np.take_along_axis(ordered, np.stack([first, first + span]), axis=0)

    def functional(self, f: Callable[[Array], Any], which: str = "fractions") -> Array:
        """Return ``f(draw)`` for every draw, where a draw has shape (K,).

        Examples
        --------
        >>> from binference import Bins, Likelihoods, infer
        >>> bins = Bins([0, 2, 4])
        >>> result = infer(Likelihoods(np.eye(2), bins, weights=[500, 500]), rng=0)
        >>> result.functional(lambda rho: rho @ bins.centers).mean().round(1)
        np.float64(2.0)
        """
        return np.array([f(draw) for draw in self.draws(which)])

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
        inputs, record = self.model.inputs, dict(self.nuisances)
        if inputs is None or not record:
            return breakdown(self.draws(which), {})
        detected = inputs.detected(self._log_rates, record)
        sources = sources_of(inputs, record, detected, self.info.get("n_groups"))
        return breakdown(self.draws(which), sources)

    @property
    def _efficiency(self) -> Array | None:
        return self.nuisances.get("efficiency")

    @property
    def _log_fractions(self) -> Array:
        return self.model.layout.log_fractions(self._log_rates, self._efficiency)

    def _by_chain(self, draws: Array) -> Array:
        return draws.reshape(self.n_chains, -1, *draws.shape[1:])

    def _component_rates(self) -> Array:
        model = self.model
        if model.selection is not None and model.selection.scale == "relative":
            raise ValueError(
                'Rates need the size of the selection, but it has scale="relative". '
                "Use the fractions, or give probabilities or exposures."
            )
        if model.has_total:
            return np.exp(model.layout.log_components(self._log_rates, self._efficiency))
        if not model.term.total:
            raise ValueError(
                "Without objects the total is undetermined: use prior=GammaRates(...)."
            )
        # The detected total is Gamma(W), whatever the fractions. It is drawn in the order of the
        # draws, so that extending the chains leaves the earlier totals as they were.
        shape = len(self._log_rates) // self.n_chains, self.n_chains
        detected = np.random.default_rng(self._entropy).standard_gamma(model.term.total, shape)
        fractions = np.exp(self._log_fractions)
        seen = np.vecdot(fractions, model.layout.efficiencies(self._efficiency))
        return fractions * (detected.T.ravel() / seen)[:, None]
