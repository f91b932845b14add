"""The evidence of a fit: when it exists, its closed forms, and the constants of the bridge."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from binference._arrays import evenly
from binference._checks import as_positive
from binference._threads import one_blas_thread
from binference._types import Array, Seed
from binference.conjugate.mixtures import weigh
from binference.errors import ConvergenceWarning, warn
from binference.inference.bridge import Bridge, Estimate
from binference.model import PopulationModel
from binference.model.charts import TOTAL_EXPONENT
from binference.priors.base import FixedPreview
from binference.priors.simplex import log_sum, normalised
from binference.results.pooled import PooledResult, component_models
from binference.results.refit import LogEvidence
from binference.rows.store import Block
from binference.rows.term import Design
from binference.samplers import HMC, joint
from binference.samplers.target import Target

MAX_NDIM = 3000
TOO_ROUGH = 0.1  # an error of the log evidence
_ROUNDING = 1e-14  # of a sum of log-likelihoods, relative to its terms
_FEWEST_DRAWS = 450
_SURROGATE_ERROR, _MAX_REBUILDS = 0.5, 6


def log_evidence(result: Any, target_error: float, rng: Seed) -> LogEvidence:
    """Serve `PopulationResult.log_evidence`."""
    target_error = as_positive(target_error, "target_error")
    if reason := loose_constant(result.model):
        raise ValueError(
            f"This fit has no evidence of its own: {reason}. binference.compare takes fits that "
            "share such a factor."
        )
    return checked_evidence(result, target_error, rng)


def checked_evidence(result: Any, target_error: float, rng: Seed) -> LogEvidence:
    """Return the evidence, with improper factors unnormalised, and warn if it is too rough."""
    generator = None if rng is None else np.random.default_rng(rng)
    found = estimate(result, target_error, generator)
    if found.error > max(target_error, TOO_ROUGH):
        warn(
            f"The error of the log evidence is {found.error:.2g}, even with {found.levels} levels "
            "of tempering. Use fewer bins or uncertain inputs, or a less thin prior.",
            ConvergenceWarning,
        )
    return LogEvidence(found.value, found.error)


def estimate(result: Any, target_error: float, rng: np.random.Generator | None = None) -> Estimate:
    """Return the result's kept estimate, or a new one if that is too rough or `rng` is given."""
    kept = result.info.get("log_evidence")
    if rng is None and kept and (kept["error"] <= target_error or kept["target"] <= target_error):
        return Estimate(kept["value"], kept["error"], kept["levels"])
    if reason := refusal(result.model):
        raise ValueError(f"This fit has no evidence: {reason}.")
    if isinstance(result, PooledResult):
        found = _summed(result, target_error, rng)
    else:
        rng = rng or np.random.default_rng([result._entropy, 1])
        with one_blas_thread(), np.errstate(all="ignore"):
            found = _closed_form(result.model) or _bridged(result, target_error, rng)
    result.info["log_evidence"] = found._asdict() | {"target": min(target_error, 1e300)}
    return found


def refusal(model: PopulationModel) -> str | None:
    """Say why the model's evidence cannot be compared with any other; None if it can."""
    if hasattr(model.bound_prior, "components"):
        return next(filter(None, map(refusal, component_models(model))), None)
    if model.likelihoods.fractional:
        return (
            "the weights are fractional, so the likelihood is not the probability of any data. "
            "Use whole weights"
        )
    if model.cut:
        return (
            "the selection on the measurement is uncertain, and is cut from the data, so there is "
            "no joint model. Take it as exact with fix_inputs=True"
        )
    if not np.all(getattr(model.bound_prior, "rate", 1)):
        return f"the prior {model.prior} is improper. Give it a positive rate"
    if _depends_on_data(model):
        example = "GammaRates(1, ...)" if model.bound_prior.kind == "rates" else "Dirichlet(1)"
        return (
            f"the prior {model.prior} was adapted to the data, which would then count twice. "
            f"Choose one beforehand, such as prior={example}"
        )
    return None


def loose_constant(model: PopulationModel) -> str | None:
    """Say why the evidence has an unknown factor, and how to avoid that; None if it has none."""
    if any(part.guard for part in model.layout.backgrounds):
        return (
            "the population runs past the bins, and its guard cells have improper priors. Widen "
            'the bins; or pass corrections=False or bounds="bins", for the evidence of a '
            "population that lies within them"
        )
    if improper := improper_factors(model):
        return (
            f"the prior on {' and '.join(improper)} is improper. Use GammaRates with a positive "
            "rate, and give each Background a count"
        )
    if "tilt" in model.likelihoods.amendments:
        return (
            "its rows were rescaled to correct for the objects' few samples. Draw more samples, "
            "or pass corrections=False"
        )
    return None


def improper_factors(model: PopulationModel) -> dict[str, float]:
    """Return the power of each count, beside the population's own, whose prior is improper."""
    backgrounds = [part for part in model.layout.backgrounds if part.fixed is None]
    free = {
        f"the count of {part.name!r}": part.gamma[0] for part in backgrounds if not part.gamma[1]
    }
    total = model.has_total and model.bound_prior.kind == "fractions"
    return ({"the total": TOTAL_EXPONENT} if total else {}) | free


def _depends_on_data(model: PopulationModel) -> bool:
    """Say whether the prior differs from what it would be if every bin were well filled."""
    if (exponents := getattr(model.bound_prior, "exponents", None)) is None:
        return False
    filled = FixedPreview(np.full(model.bins.K, 1e100), np.ones(model.bins.K))
    other: Any = model.prior._bind(replace(model.support, preview=filled))
    return not np.array_equal(exponents, other.exponents)


def _summed(result: Any, target_error: float, rng: np.random.Generator | None) -> Estimate:
    """Add the components' evidences. A component of probability q needs an error of 1 / sqrt(q)."""
    targets = target_error / np.sqrt(np.maximum(result.mixture_weights, 1e-300))
    parts = zip(result.component_results, targets.tolist(), strict=True)
    values, errors, levels = np.array([estimate(part, target, rng) for part, target in parts]).T
    total, logs = weigh(result.model.bound_prior.log_weights, values)
    return Estimate(total, float(np.linalg.norm(np.exp(logs) * errors)), int(levels.max()))


def _closed_form(model: PopulationModel) -> Estimate | None:
    """Return the exact evidence, if there are no objects or each has only one possible bin."""
    prior: Any = model.bound_prior
    term, efficiency = model.term, model.layout.efficiency
    if not (term.total or model.has_total):
        return Estimate(0.0, 0.0, 0)
    if not prior.conjugate or model.uncertain or model.layout.backgrounds or not term.plain:
        return None
    if (prior.kind == "fractions" and np.ptp(efficiency)) or term.rows.sum(_undecided, term.design):
        return None
    ones = np.ones(term.size)
    counts = np.rint(term.gradient(ones))
    terms = [term.value(ones[None])[0], model._constant, prior.log_marginal(counts, efficiency)]
    if prior.kind == "rates":
        terms.append(counts @ np.log(efficiency))
    return Estimate(float(sum(terms)), _rounding(model, terms), 0)


def _undecided(block: Block, design: Design) -> int:
    return int(((design.collect(block.values) > 0).sum(axis=1) > 1).sum())


def _rounding(model: PopulationModel, terms: list[Any]) -> float:
    return _ROUNDING * float(np.abs(terms).sum() + model.term.total + model.term.size)


def _bridged(result: Any, target_error: float, rng: np.random.Generator) -> Estimate:
    model = result.model
    if model.ndim > MAX_NDIM:
        raise ValueError(
            f"The model has {model.ndim} parameters, and the limit for an evidence is {MAX_NDIM}. "
            "Use fewer bins, or take uncertain inputs as exact with fix_inputs=True."
        )
    target, draws = _own_draws(result, rng) or HMC(model, rng=rng).positions(rng)
    draws = draws.reshape(-1, draws.shape[-1])
    found = Bridge(target, draws, rng).estimate(target_error)
    terms = [found.value, target.coordinates.log_constant, model._joint_constant]
    if target.surrogate.exact:  # its rows have their own scale, and its error is taken as zero
        centre = target.surrogate.centre.rates[None]
        terms += [target.term.value(centre)[0], -target.surrogate.value(centre)[0]]
    if not model.has_total:
        terms.append(-_log_scale_integral(model, target, draws[:1]))
    error = np.hypot(found.error, _rounding(model, terms))
    return Estimate(float(sum(terms)), float(error), found.levels)


def _log_scale_integral(model: PopulationModel, target: Target, x: Array) -> float:
    """Return what the detected total, which a model of fractions lacks, adds to the integral.

    A kernel's chart leaves it free, with the density ``t**(degree + W - 1) * exp(-t)``. Any other
    chart holds it fixed.
    """
    if (degree := getattr(model.bound_prior, "degree", None)) is not None:
        return float(gammaln(degree + model.term.total))
    log_total = log_sum(target.coordinates.log_rates(x)).item()
    return float(model.term.total * log_total - np.exp(log_total))


def _own_draws(result: Any, rng: np.random.Generator) -> tuple[Target, Array] | None:
    """Return a target and the result's draws in its coordinates, if they serve for the bridge.

    They must be from converged chains, and the log rates must be all of the coordinates.
    """
    model, logs = result.model, result._log_rates
    prior, sampled = model.bound_prior, "n_chains" in result.info and not result.approximate
    plain = prior.conjugate and not model.uncertain and model.has_total == (prior.kind == "rates")
    if not (plain and sampled and len(logs) >= _FEWEST_DRAWS and result.converged):
        return None
    target = joint.target_of(model, None, rng)
    if target.coordinates.chart.ndim != logs.shape[1]:
        return None
    logs = evenly(logs, max(4500, 24 * model.ndim))
    if not model.has_total:  # each sampler has its own scale, which the fractions do not depend on
        totals = rng.standard_gamma(prior.degree + model.term.total, (len(logs), 1))
        logs = normalised(logs) + np.log(totals)
    probes = evenly(logs, 32)
    for _ in range(_MAX_REBUILDS):
        if target.error(probes).std() < _SURROGATE_ERROR:
            break
        target = target.improved(probes, rng)
    return target, target.coordinates.fold(logs)
