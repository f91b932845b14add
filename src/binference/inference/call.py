"""`infer`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from binference._checks import as_choice, as_positive
from binference._types import Seed
from binference.bins import Basis, Bins
from binference.errors import ConvergenceWarning, DiagnosticsError, warn
from binference.inference.bootstrap import Bootstrap
from binference.inference.corrections import (
    corrected,
    equivalent,
    is_weighted,
    read_bounds,
    rescaled,
)
from binference.inference.engine import Approximation
from binference.inference.options import build, refuse_unknown
from binference.inference.point import MAP
from binference.inference.recalibration import with_recalibration
from binference.model import PopulationModel
from binference.priors import PopulationPrior
from binference.results.checks import TARGET_ESS
from binference.samplers import HMC, NUTS, Gibbs
from binference.samplers.checkpoint import as_generator
from binference.samplers.registry import ENGINES, register

register(HMC)
register(NUTS)
register(Gibbs)


def infer(
    likelihoods: Any,
    prior: PopulationPrior | None = None,
    *,
    bins: Bins | Basis | None = None,
    interim: Any = None,
    selection: Any = None,
    selection_mode: str | None = None,
    background: Any = None,
    systematics: Any = None,
    fix_inputs: bool = False,
    keep_response: bool = False,
    corrections: bool = True,
    bounds: Any = None,
    method: str = "auto",
    n_samples: int | None = None,
    target_ess: float = TARGET_ESS,
    max_samples: int | None = None,
    rng: Seed = None,
    progress: bool = False,
    check: bool = True,
    **engine_kwargs: Any,
) -> Any:
    """Infer the population behind a catalogue of noisy objects.

    By default it samples the exact posterior until, in every bin, R-hat is at most 1.01 and the
    bulk and tail effective sample sizes (ESS) reach `target_ess`.

    Parameters
    ----------
    likelihoods : Likelihoods or array_like of shape (N, K)
        A bare table whose rows all sum to one is refused without `interim`, since it most likely
        holds posteriors.
    prior : PopulationPrior, optional
        By default `Dirichlet.adaptive`; for point estimates and the bootstrap, none.
    bins : Bins or Basis, optional
        The bins of a bare table; by default, one category for each column.
    interim : optional
        The prior under which the rows of a bare table are posteriors: see `Likelihoods.from_table`.
    selection, selection_mode, background : optional
        As for `Likelihoods`.
    systematics, fix_inputs, keep_response : optional
        As for `PopulationModel`.
    corrections : bool
        Whether to check for, and correct, a population that runs past the bins or is not flat
        within them, few samples per object, fractional weights, and rounding that a tiny interim
        prior amplifies. ``result.info["corrections"]`` says what was done.
    bounds : "bins", (low, high), or such a pair for each axis, optional
        Hard limits of the true value, with None for no limit. "bins" says that nothing lies
        outside the bins. By default the data decide.
    method : str
        "auto", "hmc", "nuts" and "gibbs" are exact samplers; "laplace" is exact if it passes its
        check; "map" and "em" give a point estimate, which without a prior is that of maximum
        likelihood; "vb" and "bootstrap" are approximations.
    n_samples : int, optional
        Make this many draws in each chain, converged or not. The other engines have one "chain".
    target_ess : float
        The ESS to reach, over all chains together.
    max_samples : int, optional
        The draws per chain at which to give up: see `binference.samplers.Sampler.run`.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same draws.
    progress : bool
        Whether a sampler reports its progress on standard error.
    check : bool
        If false, return the result whatever its diagnostics, without a warning.
    **engine_kwargs
        Options of the engine: see its class in `binference.samplers` or `binference.inference`.

    Returns
    -------
    PopulationResult or PointEstimate

    Raises
    ------
    ValueError
        If the input lacks the information for a correction that it needs.
    DiagnosticsError
        If the chains do not converge within `max_samples`; its `result` holds the draws. With
        `n_samples`, failed checks give a `ConvergenceWarning` instead.

    Examples
    --------
    A classifier that was trained on equal classes sees 400 objects:

    >>> import binference
    >>> posteriors = [[0.9, 0.1]] * 330 + [[0.1, 0.9]] * 70
    >>> binference.infer(posteriors, interim=[0.5, 0.5], rng=0).mean.round(1)
    array([0.9, 0.1])
    """
    if isinstance(method, str) and method.lower() in {"ml", "mle"}:
        raise ValueError("For maximum likelihood, pass method='map' and no prior.")
    engine = ENGINES[as_choice(method, "method", ENGINES)]
    target_ess, rng = as_positive(target_ess, "target_ess"), _generator(rng)
    shared: dict[str, Any] = {
        "prior": prior,
        "systematics": systematics,
        "fix_inputs": fix_inputs,
        "keep_response": keep_response,
    }
    model = PopulationModel(
        likelihoods,
        bins=bins,
        interim=interim,
        selection=selection,
        selection_mode=selection_mode,
        background=background,
        **shared,
    )
    limits, rebuild = read_bounds(bounds, model.bins), partial(PopulationModel, **shared)
    settings: dict[str, Any] = {
        "n_samples": n_samples,
        "max_samples": max_samples,
        "target_ess": None if target_ess == TARGET_ESS else target_ess,
    }
    settings = {name: value for name, value in settings.items() if value is not None}
    refuse_unknown(engine, engine.run, settings)
    options: dict[str, Any] = {"rng": rng} | engine_kwargs
    if prior is not None and issubclass(engine, MAP | Bootstrap):
        options.setdefault("use_prior", True)
    account: list[str] = []
    if corrections:
        model, account = corrected(model, rebuild, limits, engine.refusal)
    # An estimate has no spread to rescale, and the bootstrap's is right as it is.
    weighted = corrections and is_weighted(model) and not issubclass(engine, MAP | Bootstrap)
    fitted = equivalent(model, rebuild) if weighted else model
    if self_checked := issubclass(engine, MAP | Approximation):
        result = build(engine, fitted, options).run(**settings, check=check)
    else:
        result = build(engine, fitted, options | {"progress": progress}).run(**settings)
    result.info["corrections"] = account
    problems = result._sampler_problems() if check and not self_checked else []
    result = rescaled(result, model) if weighted else result
    result = result if fix_inputs else with_recalibration(result)
    if problems and n_samples is None:
        advice = "This error's `result` holds the draws so far; check=False returns them."
        raise DiagnosticsError("\n".join([*problems, advice]), result)
    for problem in problems:
        warn(problem, ConvergenceWarning)
    return result


def _generator(rng: Seed) -> np.random.Generator:
    try:
        return as_generator(rng)
    except (TypeError, ValueError):
        raise ValueError(
            f"rng must be a non-negative integer or a numpy.random.Generator, not {rng!r:.60}."
        ) from None
