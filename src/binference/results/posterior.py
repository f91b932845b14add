"""The result of a fit by sampling."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from binference import plotting
from binference._checks import frozen
from binference._types import Array, Seed
from binference.convergence import assess
from binference.errors import ConvergenceWarning, DiagnosticsError, InputWarning, warn
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.priors.simplex import log_sum
from binference.results import checks
from binference.results.draws import QUANTITIES, PopulationDraws
from binference.results.objects import ObjectOutputs
from binference.results.summary import Summary, bin_labels


class PopulationResult(PopulationDraws, ObjectOutputs):
    """Draws from the posterior of the population, and what follows from them.

    `infer` and the samplers return one.

    Attributes
    ----------
    model : PopulationModel
    bins, selection, prior
        Those of the model.
    method : str
    approximate : bool
        Whether the draws are from an approximation to the posterior.
    unconstrained : ndarray of bool of shape (K,)
        Bins that cannot be seen. They are left out of the fit, and their draws hold zero: read
        that as unknown, not as empty.
    hyperparameters : dict of str to ndarray
        The draws of the prior's hyperparameters, with shape (n_draws, ...).
    stats : dict of str to ndarray
        The sampler's record of each draw, with shape (n_chains, draws per chain).
    info : dict
        The sampler's settings.

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> result = infer(Likelihoods(np.eye(2), weights=[300, 700]), rng=0)
    >>> result.mean.round(2)
    array([0.3, 0.7])
    >>> result.check()
    []
    """

    def __init__(
        self,
        model: PopulationModel,
        log_rates: Array,
        *,
        method: str,
        approximate: bool = False,
        hyperparameters: dict[str, Array],
        nuisances: dict[str, Array],
        stats: dict[str, Array],
        info: dict[str, Any],
        rng: Seed = None,
    ) -> None:
        self.model, self.method, self.approximate = model, method, approximate
        self.bins, self.selection, self.prior = model.bins, model.selection, model.prior
        self.unconstrained = frozen(model.layout.unconstrained.copy())
        self.n_chains, self.stats, self.info = len(log_rates), stats, info
        self._log_rates = frozen(log_rates.reshape(-1, log_rates.shape[-1]))
        self.hyperparameters, self.nuisances = (
            {name: draws.reshape(-1, *draws.shape[2:]) for name, draws in group.items()}
            for group in (hyperparameters, nuisances)
        )
        self._entropy = int(np.random.default_rng(rng).integers(1 << 63))

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """The checks of the chains.

        ``rhat``, ``ess_bulk`` and ``ess_tail`` have an entry for each bin, and after those one for
        each inferred total, background and hyperparameter, as listed in `monitored`. The ESS is
        that of all chains together. R-hat is the nested one if ``info["n_superchains"]`` is set.
        ``divergences`` counts the trajectories whose energy error passed 1000, and
        ``divergence_share`` is their share of all; ``stuck_chains`` lists chains that stood still.
        """
        watched = np.column_stack([self._watched_bins(), *self._watched_others().values()])
        figures = assess(self._by_chain(watched), self.info.get("n_superchains"))._asdict()
        divergences = int(np.sum(self.stats.get("divergences", 0)))
        return figures | {
            "divergences": divergences,
            "divergence_share": divergences / len(watched) / self.info.get("n_inner", 1),
            "stuck_chains": checks.stuck_chains(self._by_chain(self._log_rates)),
        }

    @property
    def monitored(self) -> list[str]:
        """What each entry of the arrays in `diagnostics` refers to."""
        return [*map(str, bin_labels(self.bins)), *self._watched_others()]

    @property
    def converged(self) -> bool:
        """Whether the chains pass the default checks."""
        return not self._sampler_problems()

    def check(
        self, strict: bool = False, rhat_max: float = checks.RHAT_MAX, ess_min: float | None = None
    ) -> list[str]:
        """Warn of anything that should make you doubt or misread the result.

        Parameters
        ----------
        strict : bool
            Whether to raise `DiagnosticsError` instead.
        rhat_max : float
        ess_min : float, optional
            The least bulk and tail ESS, over all chains together. By default the `target_ess` of
            the run, or 400.

        Returns
        -------
        list of str
            The messages; empty if all is well.
        """
        sampler = self._sampler_problems(rhat_max, ess_min)
        inputs = checks.twin_problems(self.model, rates_of(self._log_rates).mean(axis=0))
        if strict and (sampler or inputs):
            raise DiagnosticsError("\n".join(sampler + inputs), self)
        for messages, category in ((sampler, ConvergenceWarning), (inputs, InputWarning)):
            for message in messages:
                warn(message, category)
        return sampler + inputs

    def summary(self, level: float = 0.68, which: str = "fractions") -> Summary:
        """Return a table of each bin's mean, spread, central interval and diagnostics.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> table = infer(Likelihoods(np.eye(3)[:2], weights=[30, 70]), rng=0).summary()
        >>> table["status"].tolist()
        ['', '', 'limit']
        """
        draws, (lower, upper) = self.draws(which), self.interval(level, which=which)
        figures, n_bins = self.diagnostics, self.bins.K
        numbers = {
            "mean": draws.mean(axis=0),
            "std": draws.std(axis=0),
            "lower": lower,
            "median": np.median(draws, axis=0),
            "upper": upper,
            "rhat": figures["rhat"][:n_bins],
            "ess": np.minimum(figures["ess_bulk"], figures["ess_tail"])[:n_bins],
        }
        columns = {name: np.where(self.unconstrained, np.nan, v) for name, v in numbers.items()}
        columns["status"] = np.select([self.unconstrained, self._limits], ["unknown", "limit"], "")
        title = f"Posterior {QUANTITIES[which]} with {100 * level:g}% intervals, under {self.prior}"
        return Summary(title, bin_labels(self.bins), columns, self._notes())

    def plot(
        self, which: str | None = None, *, ax: Any = None, stack: bool = False, truth: Any = None
    ) -> Any:
        """Draw the population with its 68% and 95% intervals; needs the `plot` extra.

        Bins that may be empty are drawn as upper limits, and bins that cannot be seen are hatched.

        Parameters
        ----------
        which : str, optional
            By default the density on ordered bins, and the fractions of categories.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, a new figure.
        stack : bool
            Whether to add the stacked likelihoods, for comparison.
        truth : array_like of shape (K,) or mapping, optional
            The true fractions (for "rates", the true rates), to add.

        Returns
        -------
        matplotlib.axes.Axes
        """
        which = which or ("density" if self.bins.ordered else "fractions")
        quantiles = self.quantile(plotting.LEVELS, which)
        quantity, data = QUANTITIES[which], self.model.likelihoods
        overlays = {}
        if stack:
            overlays["stack"] = data.stack() * (data.W if quantity == "rates" else 1)
        if truth is not None:
            overlays["truth"] = self.bins.per_bin(truth, "truth")
        if quantity == "density":
            overlays = {name: masses / self.bins.volumes for name, masses in overlays.items()}
        bands = plotting.Bands(quantiles, self._limits, self.unconstrained, quantity)
        return plotting.population(self.bins, bands, overlays, ax)

    def __repr__(self) -> str:
        figures = self.diagnostics
        ess = min(figures["ess_bulk"].min(), figures["ess_tail"].min())
        state = "converged" if self.converged else "NOT CONVERGED"
        return (
            f"PopulationResult({self.model.likelihoods.N} objects, {self.bins.K} bins, "
            f"prior={self.prior}, method={self.method!r}, {len(self._log_rates)} draws, "
            f"R-hat {figures['rhat'].max():.3f}, ESS {ess:.0f}, {state})"
        )

    @cached_property
    def _limits(self) -> Array:
        """The bins that probably hold no object, or whose posterior piles up at zero."""
        mean, spread = self.mean, self.std
        empty = (self._expected_counts() < 0.5) & (mean < 3 * spread)
        return (empty | (mean < 0.95 * spread)) & ~self.unconstrained

    def _watched_bins(self) -> Array:
        """Return the fractions, or for a bin in which they underflow, its largest log fraction."""
        watched, masses = self.samples, self.model.layout.masses
        under = np.flatnonzero((watched.min(axis=0) < 1e-300) & (np.diff(masses.indptr) > 0))
        if under.size:
            watched, logs = watched.copy(), self._log_fractions
            for k in under:
                members = masses.indices[masses.indptr[k] : masses.indptr[k + 1]]
                watched[:, k] = logs[:, members].max(axis=1)
        return watched

    def _watched_others(self) -> dict[str, Array]:
        layout, watched = self.model.layout, {}
        if self.model.has_total:
            watched["total"] = log_sum(layout.log_components(self._log_rates))[:, 0]
        free = (part.name for part in layout.backgrounds if part.fixed is None)
        for name, logs in zip(free, self._log_rates[:, layout.size :].T, strict=True):
            watched[f"background {name}"] = logs
        for name, draws in self.hyperparameters.items():
            for k, column in enumerate(draws.reshape(len(draws), -1).T):
                watched[f"{name}[{k}]" if draws.ndim > 1 else name] = column
        return watched

    def _sampler_problems(
        self, rhat_max: float = checks.RHAT_MAX, ess_min: float | None = None
    ) -> list[str]:
        if ess_min is None:
            ess_min = self.info.get("target_ess", checks.TARGET_ESS)
        return checks.sampler_problems(self.diagnostics, lambda: self.monitored, rhat_max, ess_min)

    def _notes(self) -> list[str]:
        data, others = self.model.likelihoods, {}
        for name, draws in (self.background | self.hyperparameters).items():
            if draws.ndim == 1:
                others[name] = f"{name} = {draws.mean():.4g} +- {draws.std():.2g}"
        listed = "; ".join(list(others.values())[:6]) + ("; ..." if len(others) > 6 else "")
        dropped, tallied = len(self.dropped_ids), self.selection and self.selection.tallied
        notes = {
            "limit: the bin may be empty, so read its upper end alone.": self._limits.any(),
            "unknown: the bin cannot be seen; the rest sum to one.": self.unconstrained.any(),
            f"Also in the model: {listed}.": bool(others),
            f"{dropped} objects with empty rows were left out: see dropped_ids.": dropped,
            "The selection or response was tallied, and is taken here as exact.": tallied,
            "The weights are fractional, so this is a pseudo-posterior.": data.fractional,
            "NOT CONVERGED: see check().": not self.converged,
        }
        return [note for note, applies in notes.items() if applies]
