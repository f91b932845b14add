"""What a simulation returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from binference._checks import as_count, refuse
from binference._types import Array
from binference.bins import Bins
from binference.inputs import Likelihoods, Response, Selection
from binference.priors import PopulationPrior
from binference.simulate.shapes import masses

_CELLS = 256  # samples are flat within at least this many cells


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


def published(
    mock: Mock,
    selection: Selection | None,
    interim: Any,
    n_samples: int | None,
    rng: np.random.Generator,
) -> Mock:
    """Add the posteriors and samples that a pipeline would publish, and then the selection."""
    data = mock.likelihoods
    if interim is not None or n_samples is not None:
        interim = masses("flat" if interim is None else interim, mock.bins, mock.bins, "interim")
        mock = replace(mock, interim=interim, posteriors=_posteriors(data, interim))
    if n_samples is not None:
        mock = replace(mock, samples=_samples(data, interim, as_count(n_samples, "n_samples"), rng))
    return mock if selection is None else replace(mock, likelihoods=data.with_selection(selection))


def _posteriors(likelihoods: Likelihoods, prior: Array) -> Array:
    joint = likelihoods.to_dense().values * prior
    totals = joint.sum(axis=1, keepdims=True)
    refuse(totals[:, 0] == 0, None, "interim rules out the object", "Give every bin some mass.")
    return joint / totals


def _samples(
    likelihoods: Likelihoods, interim: Array, n_samples: int, rng: np.random.Generator
) -> Array:
    bins = likelihoods.bins
    if not bins.ordered:
        index = _choices(_posteriors(likelihoods, interim), n_samples, rng)
        return np.array(bins.labels, object)[index]
    cells, parents = bins.refine(1 + int((_CELLS / bins.K) ** (1 / bins.ndim)))
    index = _choices(_posteriors(likelihoods.on_basis(cells), interim[parents]), n_samples, rng)
    return cells.points(index, rng.random((*index.shape, bins.ndim)))


def _choices(probabilities: Array, n: int, rng: np.random.Generator) -> Array:
    """Draw `n` columns for each row, in random order."""
    counts = rng.multinomial(n, probabilities)
    rows, columns = np.nonzero(counts)
    return rng.permuted(columns.repeat(counts[rows, columns]).reshape(-1, n), axis=1)
