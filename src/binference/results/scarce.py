"""What a posterior says about the bins that hold few objects or none."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from binference._types import Array, Matrix
from binference.model.coordinates import rates_of
from binference.results import limits
from binference.results.draws import PopulationDraws
from binference.results.objects.columns import ColumnDraws
from binference.results.refit import fit_again, with_concentrations
from binference.results.report import Report
from binference.results.support import information_ratio
from binference.rows import passes

_MILD = 0.8  # the relative ESS above which the draws are simply reweighted
# The draws in which bins are integrated out, times those bins and times the entries of the rows.
_BUDGET, _ENTRIES = 60_000, 2_000_000_000
_MOST_DRAWS = 4096  # for the bins that the budget leaves rough
_FEW = 10  # objects; a prior with no concentrations may hold down a bin with fewer


class ScarceBins(PopulationDraws, Report, ColumnDraws):
    """The limits and the support of a posterior's own bins."""

    def _upper_limit(self, level: float, quantity: str, refit: bool) -> Array:
        found, upper = self._conditional_limits, self._reweighted_limit(level, quantity, _MILD)
        if refit and (rough := np.flatnonzero(found.rough)).size:
            closer = self._integrated(found.bins[rough], _MOST_DRAWS)
            for n in np.flatnonzero(closer.rough):
                closer.table[n] = self._refitted_limits(closer.bins[n])
            found.table[rough], found.rough[rough] = closer.table, False
        upper[found.bins] = np.maximum(upper[found.bins], found.at(level, quantity))
        upper[found.bins[found.rough]] = np.nan
        return upper

    def _information_ratio(self, masses: Matrix) -> Array:
        return information_ratio(self.model.bound_prior, self._log_fractions, masses, self._entropy)

    @property
    def _masses(self) -> Matrix:
        return self.model.layout.masses

    @property
    def _concentrations(self) -> Array | None:
        return limits.concentrations(self.model)

    @property
    def _tilted_draws(self) -> Array:
        on_rates = self.model.bound_prior.kind == "rates" and self._has_rates
        return self.rates if on_rates else self.samples

    @property
    def _worth(self) -> float:
        """The weight of one effective object, in a fit that was rescaled for fractional weights."""
        data = self.model.likelihoods
        return float(data.weights @ data.weights / data.W) if self.info.get("own_total") else 1.0

    @cached_property
    def _occupancy(self) -> Array:
        layout, logs = self.model.layout, self._log_rates[self._spread(32)]
        if not self.model.has_total:
            logs = logs - logs.max(axis=1, keepdims=True)
        columns = layout.design(rates_of(logs))
        counts = columns * self.model.term.rows.sum(passes.slope, columns)
        return np.asarray(counts.mean(axis=0) @ layout.groups)[: self.bins.K] / self._worth

    @property
    def _conditional_limits(self) -> limits.Limits:
        return limits.Limits(**self._limit_record)

    @cached_property
    def _limit_record(self) -> dict[str, Array]:
        """The fields of the `Limits`, which new fits improve and a saved result keeps."""
        alpha = self._concentrations
        if alpha is None:
            scarce = (self._occupancy < _FEW) | self._limits
        else:
            scarce = limits.tilted(self._tilted_draws, np.maximum(1 - alpha, 0))[1] < _MILD
            scarce &= alpha < 1
        bins = np.flatnonzero(scarce & ~self.unconstrained)
        most = np.clip(_ENTRIES // (self.model.likelihoods.N * self.bins.K + 1), 256, 1024)
        found = self._integrated(bins, int(np.clip(_BUDGET // (len(bins) + 1), 32, most)))
        # Without a concentration to raise, no new fit could do better.
        return found._replace(rough=found.rough & (alpha is not None))._asdict()

    def _integrated(self, bins: Array, n_draws: int) -> limits.Limits:
        picks = self._spread(min(n_draws, len(self._log_rates)))
        efficiency = None if self._efficiency is None else self._efficiency[picks]
        return limits.conditional_limits(
            self.model, bins, self._log_rates[picks], efficiency, self._entropy, self._worth
        )

    def _refitted_limits(self, k: int) -> Array:
        """Return the table of bin `k` from a fit in which its concentration is one."""
        model, alpha = self.model, np.array(self._concentrations)
        alpha[k] = 1
        prior = with_concentrations(model, alpha)
        other = fit_again(self, model.likelihoods, prior, self._entropy + int(k))
        rates = other.rates if self._has_rates else other.samples
        return limits.sampled_table(other.samples[:, k], rates[:, k], other.selected[:, k])
