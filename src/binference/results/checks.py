"""Whether the draws of a fit can be trusted: its diagnostics, and the messages if they fail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from binference._checks import SHOWN
from binference._types import Array
from binference.convergence import assess
from binference.errors import (
    ApproximationWarning,
    BinferenceWarning,
    ConvergenceWarning,
    DiagnosticsError,
    InputWarning,
    warn,
)
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.optimize.information import missing_fraction
from binference.priors.simplex import log_sum
from binference.results.draws import PopulationDraws
from binference.results.statistics import quantity_of
from binference.results.summary import bin_labels
from binference.rows.overlap import closest_pairs

RHAT_MAX = 1.01
TARGET_ESS = 400
# A divergent trajectory is a rejected move. Every chain also takes much smaller steps, so a region
# goes unexplored only if those fail too, and then far more than this share of all are lost.
DIVERGENCE_SHARE = 0.01
_EBFMI_MIN = 0.3
_TREEDEPTH_SHARE = 0.05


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
        self, strict: bool = False, rhat_max: float = RHAT_MAX, ess_min: float | None = None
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
        return report(found | {InputWarning: inputs}, strict, self)

    def _figures(self) -> dict[str, Any]:
        n_draws = len(self._log_rates)
        if running := self.info.get("running"):  # only some of the draws were kept
            ess = running["ess"]
            figures = {"rhat": running["rhat"], "ess_bulk": ess, "ess_tail": ess.clip(max=n_draws)}
        else:
            watched = np.column_stack([self._watched_bins(), *self._watched_others().values()])
            figures = assess(self._by_chain(watched), self.info.get("n_superchains"))._asdict()
        divergences = int(np.sum(self.stats.get("divergences", 0)))
        figures |= _trajectory_figures(self.stats)
        return figures | {
            "divergences": divergences,
            "divergence_share": divergences / n_draws / self.info.get("n_inner", 1),
            "stuck_chains": _stuck_chains(self._by_chain(self._log_rates)),
        }

    def _moments(self, which: str) -> tuple[Array, Array]:
        if (running := self.info.get("running")) and quantity_of(which) == "fractions":
            return running["mean"].copy(), running["std"].copy()
        return super()._moments(which)

    def _input_problems(self) -> list[str]:
        return self._twins

    @cached_property
    def _twins(self) -> list[str]:
        return twin_problems(self.model, rates_of(self._log_rates).mean(axis=0))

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
        self, rhat_max: float = RHAT_MAX, ess_min: float | None = None
    ) -> list[str]:
        if ess_min is None:
            ess_min = self.info.get("target_ess", TARGET_ESS)
        found = sampler_problems(self.diagnostics, lambda: self.monitored, rhat_max, ess_min)
        return found and found + _mixing_hint(self._missing_information)

    @cached_property
    def _missing_information(self) -> float | None:
        if "missing_information" in self.info or self.method != "gibbs":
            return self.info.get("missing_information")
        return missing_fraction(self.model, rates_of(self._log_rates).mean(axis=0))

    def _approximations(self) -> list[str]:
        return [self.info["approximation"]] if "approximation" in self.info else []


def report(found: dict[type[BinferenceWarning], list[str]], strict: bool, result: Any) -> list[str]:
    """Issue each message as its kind of warning, or if `strict` raise them all; return them."""
    messages = [message for group in found.values() for message in group]
    if strict and messages:
        raise DiagnosticsError("\n".join(messages), result)
    for category, group in found.items():
        for message in group:
            warn(message, category)
    return messages


def _trajectory_figures(stats: dict[str, Array]) -> dict[str, Any]:
    """Return the diagnostics of NUTS (Betancourt 2016), where `stats` has their records."""
    figures: dict[str, Any] = {}
    if "energy" in stats and (energy := stats["energy"]).shape[1] > 1:
        figures["ebfmi"] = (np.diff(energy) ** 2).mean(axis=1) / (energy.var(axis=1) + 1e-300)
    if "reached_max_treedepth" in stats:
        figures["max_treedepth_share"] = float(stats["reached_max_treedepth"].mean())
    return figures


def _mixing_hint(missing: float | None) -> list[str]:
    """Explain the slow mixing of a Gibbs sampler by its fraction of missing information."""
    if missing is None or missing < 0.9:
        return []
    sweeps = (1 + missing) / max(1 - missing, 1e-12)
    return [
        f"The fraction of missing information is {missing:.4f}, so Gibbs needs about "
        f'{sweeps:.0f} sweeps for each independent draw. Use method="hmc".'
    ]


def _stuck_chains(draws: Array) -> Array:
    """Return the chains that stood still for a quarter of the run, against very long odds."""
    still = (draws[:, 1:] == draws[:, :-1]).all(axis=-1)
    if not still.any():
        return np.zeros(0, int)
    step = np.arange(1, still.shape[1] + 1)
    longest = (step - np.maximum.accumulate(np.where(still, 0, step), axis=1)).max(axis=1)
    usual = min(np.median(still.mean(axis=1)) + 0.1, 0.95)
    return np.flatnonzero((4 * longest > len(step)) & (usual**longest * still.size < 1e-3))


def sampler_problems(
    diagnostics: dict[str, Any], names: Callable[[], Sequence[str]], rhat_max: float, ess_min: float
) -> list[str]:
    """Return a message for each check of the chains that fails; `names()` labels the arrays."""
    longer = "Run for longer: raise max_samples, or n_samples if you set it."
    problems = []
    rhat = diagnostics["rhat"]
    if (bad := ~(rhat <= rhat_max)).any():
        problems.append(f"R-hat is above {rhat_max} {_worst(bad, -rhat, rhat, names)}. {longer}")
    for kind in ("bulk", "tail"):
        ess = diagnostics[f"ess_{kind}"]
        if (bad := ~(ess >= ess_min)).any():
            worst = _worst(bad, ess, ess, names)
            problems.append(f"The {kind} ESS is below {ess_min:g} {worst}. {longer}")
    if (share := diagnostics["divergence_share"]) > DIVERGENCE_SHARE:
        problems.append(
            f"{diagnostics['divergences']} trajectories ({share:.1%}) diverged, so part of the "
            "posterior may be missing. Raise target_accept, or use a less extreme prior."
        )
    if (stuck := diagnostics["stuck_chains"]).size:
        problems.append(
            f"{stuck.size} chains were stuck for over a quarter of the run (first: "
            f"{stuck[:SHOWN].tolist()}). Raise n_warmup or surrogate_rows."
        )
    # Our chains are many and short, so the lowest of their ratios would fail by chance.
    if (ebfmi := np.median(diagnostics.get("ebfmi", 1.0))) < _EBFMI_MIN:
        problems.append(
            f"The chains' median E-BFMI is {ebfmi:.2f}, below {_EBFMI_MIN}, so the tails may be "
            "unexplored. Raise n_warmup, or use a less extreme prior."
        )
    if (share := diagnostics.get("max_treedepth_share", 0.0)) > _TREEDEPTH_SHARE:
        problems.append(
            f"{share:.0%} of the trajectories were cut short at the largest tree depth. Raise "
            "max_depth or n_warmup."
        )
    return problems


def twin_problems(model: PopulationModel, rates: Array) -> list[str]:
    """Return a message if well-filled bins have columns that the data cannot tell apart."""
    if not model.term.total:
        return []
    index, cosine, _ = closest_pairs(model.term, model.term.expand(rates), model.layout.size)
    total = rates[index].sum(axis=1)
    bins = model.layout.masses.argmax(axis=0)[index]
    # To order of magnitude, total * (1 - cosine) is the log-likelihood at stake in the split.
    twins = (total > 5) & (total * (1 - cosine) < 0.5) & (cosine > 0.999)
    bins = np.unique(bins[twins & (bins[:, 0] != bins[:, 1])], axis=0)
    if not len(bins):
        return []
    named = "; ".join(" and ".join(map(model.bins.describe, pair)) for pair in bins[:SHOWN])
    return [
        f"{len(bins)} pairs of bins have the same or nearly the same likelihood for every object "
        f"(first: {named}). Only the sum of each pair is determined by the data, and its split "
        "comes from the prior. Report the sum."
    ]


def _worst(bad: Array, rank: Array, values: Array, names: Callable[[], Sequence[str]]) -> str:
    known = names()
    order = np.flatnonzero(bad)[np.argsort(rank[bad])][:SHOWN]
    shown = ", ".join(f"{known[k]}: {values[k]:.4g}" for k in order)
    return f"for {bad.sum()} of {len(bad)} quantities (worst: {shown})"
