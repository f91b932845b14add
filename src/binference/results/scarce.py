"""What a posterior says about bins with little information: their limits and their support."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import polygamma

from binference._types import Array, Matrix
from binference.model.coordinates import rates_of
from binference.priors.base import BoundPrior
from binference.priors.dirichlet import BoundDirichlet
from binference.priors.rates import BoundGamma
from binference.priors.simplex import log_sum
from binference.results import limits
from binference.results.checks import TARGET_ESS
from binference.results.draws import PopulationDraws
from binference.results.objects.columns import ColumnDraws
from binference.results.refit import fit_again, with_concentrations
from binference.results.report import Report
from binference.rows import passes

_MILD = 0.8  # the relative ESS above which the draws are simply reweighted
# The draws in which bins are integrated out, times those bins and times the entries of the rows.
_BUDGET, _ENTRIES = 60_000, 2_000_000_000
_MOST_DRAWS = 4096  # for the bins that the budget leaves rough
_LONGER = 5  # past so many rough bins, one fit so many times longer is tried before one for each
_FEW = 10  # objects; a prior with no concentrations may hold down a bin with fewer
_N_DRAWS = 2000  # behind each variance of the support


class ScarceBins(PopulationDraws, Report, ColumnDraws):
    """The limits and the support of a posterior's own bins."""

    def _upper_limit(self, level: float, quantity: str, refit: bool) -> Array:
        found = limits.Limits(**self._limit_record)
        upper = self._reweighted_limit(level, quantity, _MILD)
        if refit and (rough := np.flatnonzero(found.rough)).size:
            closer = self._integrated(found.bins[rough], _MOST_DRAWS)
            if closer.rough.sum() > _LONGER:
                ess = _LONGER * TARGET_ESS
                longer = self._fit_under(np.array(self._concentrations), -1, target_ess=ess)
                closer = longer._integrated(closer.bins, 2 * _MOST_DRAWS)
            for n in np.flatnonzero(closer.rough):
                closer.table[n] = self._refitted_limits(closer.bins[n])
            found.table[rough], found.rough[rough] = closer.table, False
        upper[found.bins] = np.maximum(upper[found.bins], found.at(level, quantity))
        upper[found.bins[found.rough]] = np.nan
        return upper

    def _information_ratio(self, masses: Matrix) -> Array:
        """Return the ratio of the variances; NaN for a bin with no component, or with all."""
        prior, masses = self.model.bound_prior, sparse.csr_array(masses)
        filled, ratio = np.flatnonzero(np.diff(masses.indptr)), np.full(masses.shape[0], np.nan)
        if len(filled) > 1 and getattr(prior, "can_sample", True):
            masses, picks = (
                masses[filled],
                slice(0, None, 1 + len(self._log_rates) // _N_DRAWS // 2),
            )
            efficiency = self._record(picks).get("efficiency")
            logs = self.model.layout.log_components(self._log_rates[picks], efficiency)
            posterior = _log_odds(logs, masses).var(axis=0)
            ratio[filled] = posterior / _prior_variance(prior, masses, self._entropy)
        return ratio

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

    @cached_property
    def _limit_record(self) -> dict[str, Array]:
        """The fields of the `Limits`, which new fits improve and a saved result keeps."""
        alpha = self._concentrations
        if alpha is None:
            scarce = (self._occupancy < _FEW) | self._limits
        else:
            scarce = self._tilt_ess < _MILD
        bins = np.flatnonzero(scarce & ~self.unconstrained)
        most = np.clip(_ENTRIES // (self.model.likelihoods.N * self.bins.K + 1), 256, 1024)
        found = self._integrated(bins, int(np.clip(_BUDGET // (len(bins) + 1), 32, most)))
        # Without a concentration to raise, no new fit could do better.
        return found._replace(rough=found.rough & (alpha is not None))._asdict()

    def _integrated(self, bins: Array, n_draws: int) -> limits.Limits:
        picks = self._spread(min(n_draws, len(self._log_rates)))
        efficiency = self._record(picks).get("efficiency")
        return limits.conditional_limits(
            self.model, bins, self._log_rates[picks], efficiency, self._entropy, self._worth
        )

    def _refitted_limits(self, k: int) -> Array:
        """Return the table of bin `k` from a fit in which its concentration is one."""
        alpha = np.array(self._concentrations)
        alpha[k] = 1
        other = self._fit_under(alpha, int(k))
        rates = other.rates if self._has_rates else other.samples
        return limits.sampled_table(other.samples[:, k], rates[:, k], other.selected[:, k])

    def _fit_under(self, alpha: Array, stream: int, **options: Any) -> Any:
        prior, seed = with_concentrations(self.model, alpha), self._entropy + 1 + stream
        return fit_again(self, self.model.likelihoods, prior, seed, **options)


def _prior_variance(prior: BoundPrior, masses: Matrix, seed: int) -> Array:
    """Return the variance of the log odds of each bin, which has these `masses`."""
    if isinstance(prior, BoundGamma) and not (np.ptp(prior.rate) and prior.rate.all()):
        prior = BoundDirichlet(prior.shape)  # its fractions, if the rates are equal or improper
    if isinstance(prior, BoundDirichlet) and (masses.data == 1).all():
        alpha = masses @ prior.alpha
        return np.asarray(polygamma(1, alpha) + polygamma(1, alpha.sum() - alpha))
    logs = prior.sample_logs(_N_DRAWS, np.random.default_rng(seed))
    return _log_odds(logs, masses).var(axis=0)


def _log_odds(logs: Array, masses: Matrix) -> Array:
    """Work in logs throughout: under a thin prior a fraction may round to zero or to one."""
    logs = np.maximum(logs, -1e100)[:, masses.indices] + np.log(masses.data)
    if masses.nnz > masses.shape[0]:
        logs = np.logaddexp.reduceat(logs, masses.indptr[:-1], axis=1)
    top = np.arange(len(logs)), logs.argmax(axis=1)
    logs -= logs[top][:, None]
    logs[top] = -np.inf
    rest = log_sum(logs)
    logs -= np.log(1 + np.exp(rest) - np.exp(logs))
    logs[top] = -rest[:, 0]
    return logs
