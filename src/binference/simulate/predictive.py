"""Catalogues whose population is drawn from a prior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from binference._types import Seed
from binference.bins import Bins
from binference.inputs import Selection
from binference.priors import PopulationPrior
from binference.simulate.categorical import mock_categorical
from binference.simulate.continuous import mock_1d, mock_2d
from binference.simulate.detection import efficiencies
from binference.simulate.mock import Mock

_MOST_OBJECTS = 1e7


def prior_predictive(
    prior: PopulationPrior,
    bins: Bins,
    n: int | None = None,
    *,
    mock: Callable[..., Mock] | None = None,
    **options: Any,
) -> Callable[[Seed], Mock]:
    """Return a simulator that draws a population from `prior`, and then a catalogue from that.

    Parameters
    ----------
    prior : PopulationPrior
        It must be proper, and may not depend on the data as the default does.
    bins : Bins
    n : int, optional
        The number of detected objects; by default 200. A prior on rates draws it too.
    mock : callable, optional
        By default `mock_1d`, `mock_2d` or `mock_categorical`, to suit the bins.
    **options
        For `mock`. Given a selection from injections, the true one is drawn from what they allow.

    Returns
    -------
    callable
        ``simulate(rng)`` gives a `Mock`, as `binference.validation.sbc` needs.

    Examples
    --------
    >>> from binference import Dirichlet
    >>> simulate = prior_predictive(Dirichlet(1), Bins.linear(0, 1, 4), 50, sigma=0.1)
    >>> simulate(0).likelihoods.shape
    (50, 4)
    """
    if not isinstance(prior, PopulationPrior) or not isinstance(bins, Bins):
        raise TypeError("Pass a prior and then bins: prior_predictive(Dirichlet(1), Bins(edges)).")
    bound = prior.bind(bins)
    if bound.kind == "rates" and n is not None:
        raise ValueError(f"prior={prior} sets the number of objects. Leave n out.")
    make = mock or (mock_2d if bins.ndim > 1 else mock_1d if bins.ordered else mock_categorical)
    selection = options.get("selection")

    def simulate(rng: Seed = None) -> Mock:
        generator = np.random.default_rng(rng)
        drawn, true_options = bound.sample(1, generator)[0], dict(options)
        if injected := isinstance(selection, Selection) and selection.tallied:
            true_options["selection"] = _true_selection(options["selection"], generator)
        size, total = 200 if n is None else n, None
        if bound.kind == "rates":
            empty = make(0, bins, population=drawn, rng=generator, **true_options)
            size, total = _n_detected(drawn, empty, generator), float(drawn.sum())
        made = make(size, bins, population=drawn, rng=generator, **true_options)
        data = made.likelihoods.with_selection(selection) if injected else made.likelihoods
        # The fractions are kept as drawn: a thin prior's smallest ones have ranks too.
        truth = replace(made.truth, rho=drawn / drawn.sum(), total=total)
        return replace(made, likelihoods=data, truth=truth, prior=prior)

    return simulate


def _true_selection(selection: Selection, rng: np.random.Generator) -> Selection:
    factor = selection.factors.get(selection.mode)
    if (
        selection.mode != "on_truth"
        or not factor
        or factor.found is None
        or factor.injected is None
    ):
        raise ValueError("A selection from injections can only be simulated 'on_truth'.")
    return Selection(rng.beta(0.5 + factor.found, 0.5 + factor.injected - factor.found), "on_truth")


def _n_detected(rates: Any, empty: Mock, rng: np.random.Generator) -> int:
    if empty.response is not None and empty.response.tallied:
        raise ValueError("A prior on rates needs an exact response. Use a prior on fractions.")
    expected = rates @ efficiencies(empty.likelihoods)
    if not expected <= _MOST_OBJECTS:
        raise ValueError(
            f"The prior drew {expected:.3g} detections, and the limit is {_MOST_OBJECTS:.0e}. "
            "Use a prior that says how many to expect, like GammaRates(shape=2, rate=0.05)."
        )
    return int(rng.poisson(expected))
