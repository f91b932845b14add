"""What a simulation returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from binference._types import Array
from binference.bins import Bins
from binference.inputs import Likelihoods, Response
from binference.priors import PopulationPrior


@dataclass(frozen=True, eq=False)
class Truth:
    """What a mock catalogue was made from.

    Attributes
    ----------
    rho : ndarray of shape (K,)
        The fractions of the population, before any selection.
    labels, values : ndarray of shape (N,)
        The true bin and the true value of each object in the catalogue. Values on a grid have
        the shape (N, ndim), and those of categories are their `centers`.
    counts : ndarray of shape (K,)
        The histogram of `labels`, which `realized_counts` estimates.
    total : float or None
        The expected number of objects, detected or not, if it was drawn from a prior on rates.
    """

    rho: Array
    labels: Array
    values: Array
    counts: Array
    total: float | None = None


@dataclass(frozen=True, eq=False)
class Mock:
    """A simulated catalogue.

    Attributes
    ----------
    likelihoods : Likelihoods
        Ready for `infer`, with any selection attached in the right mode.
    bins : Bins
    truth : Truth
    measurements : ndarray
        What was measured: each object's value or features, or the counts of an unfolding.
    sigma : ndarray or None
        The standard deviations of the errors of measured values.
    posteriors : ndarray of shape (N, K) or None
        Each object's probability of each bin under `interim`, without regard to selection.
    interim : ndarray of shape (K,) or None
        The mass of that prior in each bin.
    samples : ndarray of shape (N, n_samples) or (N, n_samples, ndim), or None
        Draws from those posteriors.
    response : Response or None
        That of an unfolding, as the fit knows it.
    prior : PopulationPrior or None
        The prior that `prior_predictive` drew the population from.
    """

    likelihoods: Likelihoods
    bins: Bins
    truth: Truth
    measurements: Array
    sigma: Array | None = None
    posteriors: Array | None = None
    interim: Array | None = None
    samples: Array | None = None
    response: Response | None = None
    prior: PopulationPrior | None = None

    def __repr__(self) -> str:
        return f"Mock({self.likelihoods!r})"


def truth_of(bins: Bins, rho: Array, labels: Array, values: Array | None = None) -> Truth:
    """Return the truth of objects in the bins `labels`, by default at their centres."""
    values = bins.centers[labels] if values is None else values
    return Truth(rho, labels, values, np.bincount(labels, minlength=bins.K))
