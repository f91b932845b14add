"""Simulation-based calibration (Talts et al. 2018; Modrak et al. 2023)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Any

import numpy as np
from scipy.special import bdtr, bdtrc

from binference._checks import as_count
from binference._types import Array, Seed
from binference.convergence import ess
from binference.errors import ConvergenceWarning, warn
from binference.model.layout import Layout
from binference.plotting.style import BLUE, GREY, VERMILION, axes, plain
from binference.results.summary import bin_labels
from binference.rows.term import FixedRows
from binference.validation.runs import (
    Fit,
    Functionals,
    Simulator,
    Trial,
    as_functionals,
    complaints_of,
    evaluate,
    repeat,
)

_FALSE_ALARMS = 0.01
_MOST_FITS = 20  # of one catalogue, in search of enough effective draws
_TESTED_RANKS = 100  # the distribution function is tested at no more points than this


@dataclass(frozen=True, eq=False, repr=False)
class SBCResult:
    """The ranks of the truth among posterior draws, and tests of them; `sbc` returns one.

    Attributes
    ----------
    names : list of str
        The quantities: each bin's fraction, "log likelihood", any "total", and the functionals.
    ranks : ndarray of shape (n_simulations, quantities)
        From 0 to `n_draws`; uniform if the fit is right.
    n_draws : int
    seconds : ndarray of shape (n_simulations,)
        The time of each fit.
    complaints : dict of int to list of str
        The warnings and failed checks, by run.
    """

    names: list[str]
    ranks: Array
    n_draws: int
    seconds: Array
    complaints: dict[int, list[str]]

    @cached_property
    def p_values(self) -> Array:
        """Each quantity's test of uniformity, not corrected for their number.

        The statistic is the least binomial tail probability of the ranks' distribution function
        (Sailynoja, Burkner & Vehtari 2022), which sees shifts and wrong widths alike.
        """
        cuts = np.unique(np.linspace(0, self.n_draws - 1, _TESTED_RANKS).round())
        n, shares = len(self.ranks), (cuts + 1) / (self.n_draws + 1)
        counts = np.arange(n + 1)
        tails = np.minimum(bdtr(counts, n, shares[:, None]), bdtrc(counts - 1, n, shares[:, None]))
        below = np.array([(self.ranks <= cut).sum(axis=0) for cut in cuts])
        return _chance_of(np.take_along_axis(tails, below, axis=1).min(axis=0), tails, shares)

    @property
    def p_value(self) -> float:
        """The least of `p_values`, times their number (Bonferroni)."""
        return min(1.0, float(self.p_values.min()) * len(self.names))

    @property
    def flagged(self) -> list[str]:
        """The quantities that fail. A right fit has any in at most 1% of checks."""
        return [name for name, bad in zip(self.names, self._failing, strict=True) if bad]

    @property
    def passed(self) -> bool:
        """Whether no quantity is flagged."""
        return not self.flagged

    def plot(self, *, ax: Any = None) -> Any:
        """Draw each quantity's distribution of ranks less the uniform one, and return the axes.

        A hump or a dip is a posterior that lies too high or too low. A hump and then a dip is
        one that is too narrow, and the reverse one that is too wide.
        """
        from scipy.stats import binom

        n, shares = len(self.ranks), np.linspace(0, 1, self.n_draws + 2)
        below = [np.searchsorted(np.sort(r), np.arange(self.n_draws + 2)) for r in self.ranks.T]
        ax, offsets = axes(ax), np.array(below) / n - shares
        band = np.array(binom.interval(0.95, n, shares)) / n - shares
        handles = {"95% range at each rank": ax.fill_between(shares, *band, fc=GREY, alpha=0.3)}
        flagged = plain(f"flagged: {self._listed(2)}")
        for label, fails, color in (("pass", False, BLUE), (flagged, True, VERMILION)):
            if (chosen := offsets[self._failing == fails]).size:
                handles[label] = ax.plot(shares, chosen.T, color=color, lw=1, alpha=0.7)[0]
        ax.set(xlim=(0, 1), xlabel="rank of the truth among the draws", ylabel="ECDF less uniform")
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
        ax.legend(handles.values(), handles, frameon=False, loc="upper right")
        return ax

    def __repr__(self) -> str:
        state = "passed" if self.passed else f"FLAGGED: {self._listed(5)}"
        return (
            f"SBCResult({len(self.ranks)} simulations, {len(self.names)} quantities, "
            f"p = {self.p_value:.2g}, {state})"
        )

    def _listed(self, most: int) -> str:
        more = len(self.flagged) - most
        return ", ".join(self.flagged[:most]) + f" and {more} more" * (more > 0)

    @property
    def _failing(self) -> Array:
        return self.p_values * len(self.names) < _FALSE_ALARMS


def sbc(
    simulate: Simulator,
    fit: Fit | None = None,
    n_simulations: int = 100,
    n_draws: int = 99,
    functionals: Functionals | None = None,
    *,
    rng: Seed = None,
    n_jobs: int = 1,
    progress: bool = False,
) -> SBCResult:
    """Test whether a fit computes the posterior of the model that made its data.

    If the population is drawn from the prior of the fit, its rank among the posterior draws is
    uniform. This is tested for every fraction, and for the log-likelihood, which catches wrong
    correlations and a fit that ignores the data. It says nothing of whether the prior suits your
    population: for that use `coverage`.

    Parameters
    ----------
    simulate : callable
        ``simulate(rng)`` returns a `Mock`: see `binference.simulate.prior_predictive`.
    fit : callable, optional
        ``fit(mock, rng)`` returns a result with draws. By default `infer` under ``mock.prior``,
        without corrections.
    n_simulations : int
    n_draws : int
        The draws that the truth is ranked among. They are thinned from the fit's, which is
        repeated if its bulk effective sample size is less.
    functionals : dict of str to callable, optional
        More quantities to test: functions from fractions of shape (K,) to a number.
    rng, n_jobs, progress : optional
        As in `coverage`.

    Returns
    -------
    SBCResult

    Examples
    --------
    >>> from binference import Bins, Dirichlet
    >>> from binference.simulate import prior_predictive
    >>> found = sbc(prior_predictive(Dirichlet(1), Bins.categories(2)), n_simulations=2, rng=0)
    >>> found.names, found.ranks.shape
    (['0', '1', 'log likelihood'], (2, 3))
    """
    n_draws = as_count(n_draws, "n_draws")
    measure = partial(_measure, n_draws, as_functionals(functionals))
    runs = repeat(simulate, fit, measure, n_simulations, rng, n_jobs, progress)
    names = runs[0].record[0]
    if any(run.record[0] != names for run in runs):
        raise ValueError("simulate must give the same bins, and the same kind of prior, each time.")
    ranks, seconds = np.array([run.record[1] for run in runs]), np.array([r.seconds for r in runs])
    return SBCResult(names, ranks, n_draws, seconds, complaints_of(runs))


def _measure(n_draws: int, functionals: Functionals, trial: Trial) -> tuple[list[str], Array]:
    _refuse_adaptive(trial.result)
    total, draws = trial.mock.truth.total, _thinned(trial, n_draws)
    fractions = np.vstack([trial.truth, trial.visible(draws[:, :-1])])
    names = [*map(str, bin_labels(trial.mock.bins)), "log likelihood"]
    columns = [fractions, _log_likelihood(trial.mock.likelihoods, fractions)]
    if total is not None:
        names.append("total")
        columns.append(np.append(total * trial.mock.truth.rho[trial.seen].sum(), draws[:, -1]))
    values = np.column_stack([*columns, evaluate(functionals, fractions)])
    # Rounding must not decide the rank of a quantity that is constant.
    tied = np.isclose(values[1:], values[0], rtol=1e-12, atol=0)
    below = ((values[1:] < values[0]) & ~tied).sum(axis=0)
    return [*names, *functionals], below + trial.rng.integers(tied.sum(axis=0), endpoint=True)


def _refuse_adaptive(result: Any) -> None:
    try:
        result.prior.bind(result.model.basis)
    except ValueError:
        if np.any(getattr(result.model.bound_prior, "exponents", 0) != 1):
            raise ValueError(
                f"The fit's prior, {result.prior}, depends on the data, so no population can be "
                "drawn from it. Simulate and fit with one such as prior=Dirichlet(1), and check "
                "the default with coverage()."
            ) from None


def _thinned(trial: Trial, n_draws: int) -> Array:
    """Return nearly independent draws of the fractions, with the total in a last column."""
    chains = trial.result.chains
    effective = np.fmin.reduce(ess(chains), initial=chains[..., 0].size)
    n_fits = ceil(n_draws / max(effective, 1))
    if n_fits > _MOST_FITS:
        warn(
            f"The fit has only {effective:.0f} effective draws, too few for n_draws={n_draws}. "
            "Make it longer.",
            ConvergenceWarning,
        )
    results = [trial.result, *(trial.refit() for _ in range(min(n_fits, _MOST_FITS) - 1))]
    if len(results) > 1 and np.array_equal(results[0].samples, results[1].samples):
        raise ValueError(
            f"fit has {effective:.0f} effective draws for n_draws={n_draws}, and gives the same "
            "ones when repeated. Pass on the rng that it is given, or make it longer."
        )
    rates = trial.mock.truth.total is not None
    pooled = np.vstack(
        [np.c_[r.samples, r.total if rates else np.zeros(len(r.samples))] for r in results]
    )
    return pooled[np.linspace(0, len(pooled), n_draws, endpoint=False).astype(int)]


def _log_likelihood(data: Any, fractions: Array) -> Array:
    """Return that of the simulated rows, whatever the fit made of them.

    Any function of the data and the fractions has uniform ranks, so backgrounds may be held at
    one count each and tallied inputs at their nominal values.
    """
    layout = Layout(data)
    shared = fractions if data.basis.trivial else fractions @ data.basis.shares
    detected = shared[:, layout.active] * layout.efficiency
    detected *= max(data.W, 1) / detected.sum(axis=1, keepdims=True)
    rates = np.hstack([detected, np.ones((len(detected), layout.free.sum()))])
    with np.errstate(divide="ignore"):
        return FixedRows(data.rows, layout.design).value(rates)


def _chance_of(least: Array, tails: Array, shares: Array) -> Array:
    """Return the chance that uniform ranks have a tail probability of at most `least` somewhere.

    The count of ranks up to each cut is a Poisson process, given that it ends at n. Paths are
    followed from cut to cut, and those that enter the tails are added up and removed.
    """
    from scipy.signal import convolve
    from scipy.stats import poisson

    n = tails.shape[1] - 1
    counts, alive, chance = np.arange(n + 1), np.eye(1, n + 1).repeat(len(least), 0), 0 * least
    steps = poisson.pmf(counts, n * np.diff(shares, prepend=0)[:, None])
    endings = poisson.pmf(n - counts, n * (1 - shares[:, None])) / poisson.pmf(n, n)
    for tail, step, ending in zip(tails, steps, endings, strict=True):
        alive = np.maximum(convolve(alive, step[None])[:, : n + 1], 0)
        caught = tail <= least[:, None] * (1 + 1e-9)
        chance += (alive * caught) @ ending
        alive[caught] = 0
    # These bounds hold exactly, and take over where the rounding of the transforms would.
    return np.clip(chance, least, np.minimum(2 * len(shares) * least, 1))
