"""Sampling a model with emcee."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count
from binference._optional import require
from binference._types import Seed
from binference.interop.unconstrained import from_unconstrained, starting_points
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.results.external import require_model


def to_emcee(
    model: PopulationModel, n_walkers: int | None = None, *, rng: Seed = None, **options: Any
) -> tuple[Any, Any]:
    """Return a vectorised ``emcee.EnsembleSampler`` of the model, and its first state.

    Each half of the walkers shares one pass over the rows.

    Parameters
    ----------
    model : PopulationModel
    n_walkers : int, optional
        By default four for each unconstrained coordinate, and at least 32.
    rng : int or numpy.random.Generator, optional
        It seeds both the start and emcee's own moves.
    **options
        For ``emcee.EnsembleSampler``, such as `moves` and `backend`.

    Examples
    --------
    >>> from binference import Likelihoods
    >>> model = PopulationModel(Likelihoods(np.eye(2), weights=[300, 700]))
    >>> sampler, start = to_emcee(model, rng=0)
    >>> state = sampler.run_mcmc(start, 100)
    >>> from_emcee(model, sampler, discard=50).mean.round(1)
    array([0.3, 0.7])
    """
    emcee = require("emcee", "emcee")
    require_model(model)
    wanted = max(32, 4 * model.ndim) if n_walkers is None else n_walkers
    n_walkers, rng = as_count(wanted, "n_walkers", 2 * model.ndim), np.random.default_rng(rng)
    stream = np.random.RandomState(rng.integers(2**32, size=4)).get_state()
    start = emcee.State(starting_points(model, n_walkers, rng), random_state=stream)
    density = model.log_density_unconstrained
    return emcee.EnsembleSampler(n_walkers, model.ndim, density, vectorize=True, **options), start


def from_emcee(
    model: PopulationModel, sampler: Any, *, discard: int, thin: int = 1, rng: Seed = None
) -> PopulationResult:
    """Make a result of the run of `to_emcee`'s sampler, with each walker as a chain.

    Walkers are not independent, so its R-hat and ESS are only a guide.

    Parameters
    ----------
    model : PopulationModel
    sampler : emcee.EnsembleSampler, or its backend
    discard, thin : int
        The steps of burn-in, and the step between the draws that are kept.
    rng : int or numpy.random.Generator, optional
        For the totals that go with fractions.
    """
    discard, thin = as_count(discard, "discard", 0), as_count(thin, "thin")
    if discard + thin > sampler.iteration:
        raise ValueError(
            f"discard={discard} and thin={thin} leave none of the sampler's {sampler.iteration} "
            "steps. Run it for longer."
        )
    steps = sampler.get_chain(discard=discard, thin=thin)
    return from_unconstrained(model, steps.swapaxes(0, 1), rng=rng)
