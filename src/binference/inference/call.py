"""`infer`."""

from __future__ import annotations

from typing import Any

from binference._checks import as_choice
from binference._types import Seed
from binference.bins import Basis, Bins
from binference.errors import ConvergenceWarning, DiagnosticsError, warn
from binference.model import PopulationModel
from binference.priors import PopulationPrior
from binference.results import PopulationResult
from binference.results.checks import TARGET_ESS
from binference.samplers import HMC

_ENGINES = {"auto": HMC, "hmc": HMC}


def infer(
    likelihoods: Any,
    prior: PopulationPrior | None = None,
    *,
    bins: Bins | Basis | None = None,
    interim: Any = None,
    selection: Any = None,
    selection_mode: str | None = None,
    background: Any = None,
    method: str = "auto",
    n_samples: int | None = None,
    target_ess: float = TARGET_ESS,
    max_samples: int | None = None,
    rng: Seed = None,
    progress: bool = False,
    check: bool = True,
    **engine_kwargs: Any,
) -> PopulationResult:
    """Infer the population behind a catalogue of noisy objects.

    It samples the exact posterior until, in every bin, R-hat is at most 1.01 and the bulk and tail
    effective sample sizes (ESS) reach `target_ess`.

    Parameters
    ----------
    likelihoods : Likelihoods or array_like of shape (N, K)
        A bare table whose rows all sum to one is refused without `interim`, since it most likely
        holds posteriors.
    prior : PopulationPrior, optional
        By default `Dirichlet.adaptive`.
    bins : Bins or Basis, optional
        The bins of a bare table; by default, one category for each column.
    interim : optional
        The prior under which the rows of a bare table are posteriors: see `Likelihoods.from_table`.
    selection, selection_mode, background : optional
        As for `Likelihoods`.
    method : {"auto", "hmc"}
    n_samples : int, optional
        Make this many draws in each chain, converged or not.
    target_ess : float
        The ESS to reach, over all chains together.
    max_samples : int, optional
        The draws per chain at which to give up: see `binference.samplers.Sampler.run`.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same draws.
    progress : bool
        Whether to report progress on standard error.
    check : bool
        If false, return the result whatever its diagnostics, without a warning.
    **engine_kwargs
        Options of the engine: see `binference.samplers.HMC`.

    Returns
    -------
    PopulationResult

    Raises
    ------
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
    engine = _ENGINES[as_choice(method, "method", _ENGINES)]
    model = PopulationModel(
        likelihoods,
        prior,
        bins=bins,
        interim=interim,
        selection=selection,
        selection_mode=selection_mode,
        background=background,
    )
    sampler = engine(model, rng=rng, progress=progress, **engine_kwargs)
    result = sampler.run(n_samples, target_ess=target_ess, max_samples=max_samples)
    if check and (problems := result._sampler_problems()):
        if n_samples is None:
            advice = "This error's `result` holds the draws so far; check=False returns them."
            raise DiagnosticsError("\n".join([*problems, advice]), result)
        for problem in problems:
            warn(problem, ConvergenceWarning)
    return result
