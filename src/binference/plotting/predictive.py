"""What a prior expects of the population, before any data."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count
from binference._types import Array, Seed
from binference.bins import Basis, Bins
from binference.model import PopulationModel
from binference.plotting.bands import LEVELS, Bands, population
from binference.plotting.style import GREEN, VERMILION
from binference.priors import BoundPrior, PopulationPrior

_SHOWN = ((VERMILION, "o"), (GREEN, "s"), ("black", "^"))


def prior_predictive(
    prior: PopulationPrior | BoundPrior | PopulationModel,
    bins: Bins | Basis | None = None,
    n_draws: int = 2000,
    rng: Seed = None,
    *,
    ax: Any = None,
) -> Any:
    """Draw a prior's 68% and 95% intervals, and three populations from it.

    It shows rates for a prior on rates, else the density on ordered bins and the fractions of
    categories. A 2-D grid shows the median and the relative uncertainty.

    Parameters
    ----------
    prior : PopulationPrior, BoundPrior or PopulationModel
        The default prior depends on the data: pass the model.
    bins : Bins or Basis, optional
        A model brings its own.
    n_draws : int
        The number of draws behind the intervals.
    rng : int or numpy.random.Generator, optional
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from binference import Bins, PolyaTree
    >>> prior_predictive(PolyaTree(), Bins.linear(0, 3, 16), rng=0).get_ylabel()
    'density'
    """
    bound, bins, masses, unknown = _bound(prior, bins)
    draws = bound.sample(as_count(n_draws, "n_draws", len(_SHOWN)), rng) @ masses.T
    quantity = "density" if bins.ordered and bound.kind == "fractions" else bound.kind
    if quantity == "density":
        draws = draws / bins.volumes
    bands = Bands(np.quantile(draws, LEVELS, axis=0), np.zeros(bins.K, bool), unknown, quantity)
    ax = population(bins, bands, ax)
    if bins.ordered and bins.ndim > 1:
        return ax
    for k, (colour, marker) in enumerate(_SHOWN):
        draw = np.where(unknown, np.nan, draws[k])
        style = {"color": colour, "alpha": 0.8, "label": None if k else "single draws"}
        if bins.ordered:
            ax.stairs(bins.unflatten(draw), bins.edges[0], baseline=None, linewidth=0.9, **style)
        else:
            ax.plot(draw, np.arange(bins.K), marker, markersize=3, clip_on=False, **style)
    low, high = bands.quantiles[[0, -1]][:, ~unknown]
    if quantity == "rates" and high.max() / 1e4 > low.max() > 0:  # a vague level spans decades
        ax.set(**{"yscale" if bins.ordered else "xscale": "log"})
        ax.autoscale(axis="y" if bins.ordered else "x")
    ax.legend(framealpha=0.9, edgecolor="none")  # a prior's bands leave no empty corner
    return ax


def _bound(prior: Any, bins: Any) -> tuple[BoundPrior, Bins, Any, Array]:
    """Return the bound prior, its bins, its masses in them, and the unseen bins."""
    if isinstance(prior, PopulationModel):
        if bins is not None:
            raise ValueError("A model brings its own bins: leave bins out.")
        return prior.bound_prior, prior.bins, prior.layout.masses, prior.layout.unconstrained
    if not isinstance(prior, PopulationPrior | BoundPrior) or bins is None:
        raise TypeError("Pass a prior such as Dirichlet(1) and its bins, or a PopulationModel.")
    basis = Basis.coerce(bins)
    bound = prior.bind(basis) if isinstance(prior, PopulationPrior) else prior
    if bound.size != basis.size:
        raise ValueError(
            f"prior has {bound.size} values, but bins has {basis.size}. If some bins cannot be "
            "seen, pass the model in place of its bound prior."
        )
    return bound, basis.bins, basis.masses, np.zeros(basis.bins.K, bool)
