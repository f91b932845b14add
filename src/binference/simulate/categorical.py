"""A catalogue of objects in classes that overlap."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import logsumexp

from binference._checks import as_count, as_float
from binference._types import Array, Seed
from binference.bins import Bins
from binference.inputs import Likelihoods, Selection
from binference.simulate.detection import on_truth
from binference.simulate.mock import Mock, published, truth_of
from binference.simulate.noise import as_share
from binference.simulate.shapes import masses


def mock_categorical(
    n: int = 2000,
    bins: Bins | int = 5,
    *,
    population: Any = None,
    separation: Any = 3.0,
    outliers: float = 0.0,
    selection: Any = None,
    selection_mode: str | None = None,
    interim: Any = None,
    n_samples: int | None = None,
    rng: Seed = None,
) -> Mock:
    """Simulate the features of objects in classes, and the scores of a perfect classifier.

    Parameters
    ----------
    n : int
        The number of objects in the catalogue, after any selection.
    bins : Bins or int
        Categories, or their number.
    population : optional
        See `population`. By default the fractions fall as 1, 1/2, 1/3 and so on.
    separation : float or array_like of shape (K, n_features)
        The distance between any two classes, or the centre of each. Features have unit variance.
    outliers : float
        The share of the objects whose features are those of a class picked at random.
    selection, selection_mode : optional
        The probability of detection in each class, and "on_truth".
    interim : optional
        Also compute the posteriors of a classifier that was trained at these prevalences.
    n_samples : int, optional
        Also draw this many labels from each posterior.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    Mock

    Examples
    --------
    >>> mock = mock_categorical(100, 2, population=[0.5, 0.5], interim=[0.9, 0.1], rng=0)
    >>> mock.posteriors.shape
    (100, 2)
    """
    n, generator = as_count(n, "n", 0), np.random.default_rng(rng)
    bins = bins if isinstance(bins, Bins) else Bins.categories(bins)
    if bins.ordered:
        raise ValueError(f"bins must be categories, like Bins.categories(5), not {bins}.")
    centers, outliers = _centers(separation, bins.K), as_share(outliers, "outliers")
    population = 1 / np.arange(1, bins.K + 1) if population is None else population
    rho = masses(population, bins, bins, "population")
    selection = Selection.coerce(selection, selection_mode)
    detected = rho * on_truth(selection, bins)(np.arange(bins.K))
    if not detected.any():
        raise ValueError("selection is zero wherever the population is not, so nothing is found.")
    labels = generator.choice(bins.K, n, p=detected / detected.sum())
    shown = np.where(generator.random(n) < outliers, generator.integers(bins.K, size=n), labels)
    features = generator.standard_normal((n, centers.shape[1]))
    features += centers[shown]
    logs = features @ centers.T
    logs -= (np.vecdot(centers, centers) + np.log(2 * np.pi) * centers.shape[1]) / 2
    logs -= np.vecdot(features, features)[:, None] / 2
    if outliers:
        anywhere = logsumexp(logs, axis=1, keepdims=True) + np.log(outliers / bins.K)
        with np.errstate(divide="ignore"):
            logs = np.logaddexp(logs + np.log1p(-outliers), anywhere)
    mock = Mock(Likelihoods.from_log(logs, bins), bins, truth_of(bins, rho, labels), features)
    return published(mock, selection, interim, n_samples, generator)


def _centers(separation: Any, n_classes: int) -> Array:
    given = as_float(separation, "separation")
    centers = np.eye(n_classes) * given / np.sqrt(2) if given.ndim == 0 else given
    if centers.ndim != 2 or len(centers) != n_classes or not np.isfinite(centers).all():
        raise ValueError(
            f"separation must be a finite number, or centres of shape ({n_classes}, n_features), "
            f"not {separation!r:.60}."
        )
    return centers
