"""`infer_mixture`."""

from __future__ import annotations

from typing import Any

from binference._checks import as_positive
from binference._types import Seed
from binference.errors import DiagnosticsError
from binference.mixtures.prior import MFM
from binference.mixtures.result import MixtureResult
from binference.mixtures.sampler import Telescoping
from binference.results.checks import TARGET_ESS


def infer_mixture(
    data: Any,
    errors: Any = None,
    *,
    prior: MFM | None = None,
    selection: Any = None,
    selection_mode: str | None = None,
    fix_inputs: bool = False,
    n_samples: int | None = None,
    target_ess: float = TARGET_ESS,
    max_samples: int | None = None,
    rng: Seed = None,
    progress: bool = False,
    check: bool = True,
    **options: Any,
) -> MixtureResult:
    """Infer a population as a mixture, with the number of its components unknown.

    By default it samples until R-hat is at most 1.01, and the bulk and tail ESS reach `target_ess`,
    in the numbers of clusters and of components, the log-likelihood and the concentration.

    Parameters
    ----------
    data : array_like of shape (N,) or (N, ndim), or Likelihoods
        Values in up to 30 dimensions, or likelihoods on ordered bins.
    errors : array_like, optional
        The values' Gaussian errors: standard deviations that broadcast against `data`, or
        covariances of shape (N, ndim, ndim) or (1, ndim, ndim).
    prior : MFM, optional
        By default ``MFM()``: normal components, with the range of the data or of the bins.
    selection, selection_mode : optional
        As for `Likelihoods`. For values it must be a function that gives the probability of
        detection at each true value, and is nowhere below 0.001.
    fix_inputs : bool
        Whether to take injections or a tallied response as exact. Otherwise they are refused.
    n_samples : int, optional
        Take exactly this many draws in each chain. Failed checks are then only warnings.
    target_ess : float
        The ESS to reach, over all chains together.
    max_samples : int, optional
        The draws per chain at which to give up.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same draws.
    progress : bool
        Whether to report progress on standard error.
    check : bool
        If false, return the result whatever its diagnostics, without a warning.
    **options
        `n_chains`, `start`, `n_jobs` and `checkpoint`: see `binference.mixtures.Telescoping`.

    Returns
    -------
    MixtureResult

    Raises
    ------
    DiagnosticsError
        If the chains do not converge within `max_samples`; its `result` holds the draws.

    Examples
    --------
    >>> from binference.mixtures import MFM, Poisson
    >>> prior = MFM(weights="static", family=Poisson())
    >>> infer_mixture([0, 0, 0, 52, 55], prior=prior, rng=0).partition().labels
    array([0, 0, 0, 1, 1])
    """
    target_ess = as_positive(target_ess, "target_ess")
    sampler = Telescoping(
        data,
        errors,
        prior=prior,
        selection=selection,
        selection_mode=selection_mode,
        fix_inputs=fix_inputs,
        rng=rng,
        progress=progress,
        **options,
    )
    if options.get("n_chains") is None:
        sampler.n_chains = sampler._chains_for(target_ess)
    result = sampler.run(n_samples, target_ess=target_ess, max_samples=max_samples)
    if check:
        if n_samples is None and (problems := result._sampler_problems()):
            advice = "This error's `result` holds the draws so far; check=False returns them."
            raise DiagnosticsError("\n".join([*problems, advice]), result)
        result.check()
    return result
