"""Whether the draws of a result can be trusted."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from binference._types import Array
from binference.convergence import assess
from binference.errors import ApproximationWarning, ConvergenceWarning, InputWarning
from binference.model.coordinates import rates_of
from binference.optimize.information import missing_fraction
from binference.priors.simplex import log_sum
from binference.results import checks
from binference.results.draws import PopulationDraws
from binference.results.statistics import quantity_of
from binference.results.summary import bin_labels


class CheckedDraws(PopulationDraws):
    """Draws with the diagnostics of Markov chains."""

    method: str
    hyperparameters: dict[str, Array]
    stats: dict[str, Array]
    info: dict[str, Any]

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """The checks of the chains.

        ``rhat``, ``ess_bulk`` and ``ess_tail`` have an entry for each bin, and after those one for
        each inferred total, background and hyperparameter, as listed in `monitored`. The ESS is
        that of all chains together. R-hat is the nested one if ``info["n_superchains"]`` is set.
        ``divergences`` counts the trajectories whose energy error passed 1000, and
        ``divergence_share`` is their share of all; ``stuck_chains`` lists chains that stood still.
        NUTS adds ``ebfmi``, for each chain, and ``max_treedepth_share``. Draws that are not from
        Markov chains have an R-hat of NaN; those of `Laplace` add ``k_hat``.
        """
        return self._figures()

    @property
    def monitored(self) -> list[str]:
        """What each entry of the arrays in `diagnostics` refers to."""
        return [*map(str, bin_labels(self.model.bins)), *self._watched_others()]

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
        inputs = self._input_problems()
        found = {ConvergenceWarning: sampler, ApproximationWarning: self._approximations()}
        return checks.report(found | {InputWarning: inputs}, strict, self)

    def _figures(self) -> dict[str, Any]:
        n_draws = len(self._log_rates)
        if running := self.info.get("running"):  # only some of the draws were kept
            ess = running["ess"]
            figures = {"rhat": running["rhat"], "ess_bulk": ess, "ess_tail": ess.clip(max=n_draws)}
        else:
            watched = np.column_stack([self._watched_bins(), *self._watched_others().values()])
            figures = assess(self._by_chain(watched), self.info.get("n_superchains"))._asdict()
        divergences = int(np.sum(self.stats.get("divergences", 0)))
        figures |= checks.trajectory_figures(self.stats)
        return figures | {
            "divergences": divergences,
            "divergence_share": divergences / n_draws / self.info.get("n_inner", 1),
            "stuck_chains": checks.stuck_chains(self._by_chain(self._log_rates)),
        }

    def _moments(self, which: str) -> tuple[Array, Array]:
        if (running := self.info.get("running")) and quantity_of(which) == "fractions":
            return running["mean"].copy(), running["std"].copy()
        return super()._moments(which)

    def _input_problems(self) -> list[str]:
        return list(self._twins)

    @cached_property
    def _twins(self) -> list[str]:
        return checks.twin_problems(self.model, rates_of(self._log_rates).mean(axis=0))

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
        found = checks.sampler_problems(self.diagnostics, lambda: self.monitored, rhat_max, ess_min)
        return found and found + checks.mixing_hint(self._missing_information)

    @cached_property
    def _missing_information(self) -> float | None:
        if "missing_information" in self.info or self.method != "gibbs":
            return self.info.get("missing_information")
        return missing_fraction(self.model, rates_of(self._log_rates).mean(axis=0))

    def _approximations(self) -> list[str]:
        return [self.info["approximation"]] if "approximation" in self.info else []
