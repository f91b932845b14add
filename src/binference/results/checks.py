"""The diagnostics of a fit, and the messages for those that fail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from binference._checks import SHOWN
from binference._types import Array
from binference.errors import BinferenceWarning, DiagnosticsError, warn
from binference.model import PopulationModel
from binference.rows.overlap import closest_pairs

RHAT_MAX = 1.01
TARGET_ESS = 400
# A divergent trajectory is a rejected move. Every chain also takes much smaller steps, so a region
# goes unexplored only if those fail too, and then far more than this share of all are lost.
DIVERGENCE_SHARE = 0.01
_EBFMI_MIN = 0.3
_TREEDEPTH_SHARE = 0.05


def report(found: dict[type[BinferenceWarning], list[str]], strict: bool, result: Any) -> list[str]:
    """Issue each message as its kind of warning, or if `strict` raise them all; return them."""
    messages = [message for group in found.values() for message in group]
    if strict and messages:
        raise DiagnosticsError("\n".join(messages), result)
    for category, group in found.items():
        for message in group:
            warn(message, category)
    return messages


def trajectory_figures(stats: dict[str, Array]) -> dict[str, Any]:
    """Return the diagnostics of NUTS (Betancourt 2016), where `stats` has their records."""
    figures: dict[str, Any] = {}
    if "energy" in stats and (energy := stats["energy"]).shape[1] > 1:
        figures["ebfmi"] = (np.diff(energy) ** 2).mean(axis=1) / (energy.var(axis=1) + 1e-300)
    if "reached_max_treedepth" in stats:
        figures["max_treedepth_share"] = float(stats["reached_max_treedepth"].mean())
    return figures


def mixing_hint(missing: float | None) -> list[str]:
    """Explain the slow mixing of a Gibbs sampler by its fraction of missing information."""
    if missing is None or missing < 0.9:
        return []
    sweeps = (1 + missing) / max(1 - missing, 1e-12)
    return [
        f"The fraction of missing information is {missing:.4f}, so Gibbs needs about "
        f'{sweeps:.0f} sweeps for each independent draw. Use method="hmc".'
    ]


def stuck_chains(draws: Array) -> Array:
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
