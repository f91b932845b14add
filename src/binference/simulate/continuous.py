"""Catalogues of one or two quantities, measured with errors."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count
from binference._types import Array, Seed
from binference.bins import Bins
from binference.inputs import Selection
from binference.simulate.detection import collect, detection
from binference.simulate.mock import Mock, published, truth_of
from binference.simulate.noise import Noise
from binference.simulate.shapes import Smooth, fine_cells, masses


def mock_1d(
    n: int = 5000,
    bins: Bins | None = None,
    *,
    population: Any = None,
    sigma: Any = (0.05, 0.2),
    skew: float = 0.0,
    outliers: float = 0.0,
    selection: Any = None,
    selection_mode: str | None = None,
    interim: Any = None,
    n_samples: int | None = None,
    rng: Seed = None,
) -> Mock:
    """Simulate objects on one axis, each measured with an error of its own size.

    The likelihoods are the right ones for the errors. To see what ignoring their skew or outliers
    does, fit ``Likelihoods.from_gaussian(mock.measurements, mock.sigma, mock.bins)``.

    Parameters
    ----------
    n : int
        The number of objects in the catalogue, after any selection.
    bins : Bins, optional
        By default, 30 from 0 to 3.
    population : str, array_like of shape (K,), callable, distribution or Density, optional
        See `population`. By default "skewed".
    sigma : float or (float, float)
        The standard deviation of the errors, or the range from which each is drawn uniformly.
    skew : float
        The shape parameter of skew-normal errors, whose mean stays zero; 0 is Gaussian.
    outliers : float
        The share of the errors that are five times larger than their `sigma` says.
    selection : callable, array_like of shape (K,) or Selection, optional
        The probability of detection. With ``selection_mode="on_measurement"`` it must be a
        function of the measured value.
    selection_mode : {"on_truth", "on_measurement"}, optional
    interim : "flat", array_like of shape (K,), callable, distribution or Density, optional
        Also compute each object's posterior under the bin masses of this prior.
    n_samples : int, optional
        Also draw this many samples from each posterior. `interim` is then "flat" by default.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    Mock

    Examples
    --------
    >>> mock = mock_1d(200, rng=0)
    >>> mock.likelihoods.shape, int(mock.truth.counts.sum())
    ((200, 30), 200)
    >>> cut = mock_1d(200, selection=lambda x: x < 1, selection_mode="on_measurement", rng=0)
    >>> bool(cut.measurements.max() < 1 < cut.truth.values.max())
    True
    """
    bins = one_axis(bins)
    population = "skewed" if population is None else population
    noise, selection = Noise(sigma, skew, outliers, 1), Selection.coerce(selection, selection_mode)
    return _measured(n, bins, population, noise, selection, interim, n_samples, rng)


def mock_2d(
    n: int = 5000,
    bins: Bins | None = None,
    *,
    population: Any = None,
    sigma: Any = (0.03, 0.08),
    skew: float = 0.0,
    outliers: float = 0.0,
    selection: Any = None,
    selection_mode: str | None = None,
    interim: Any = None,
    n_samples: int | None = None,
    rng: Seed = None,
) -> Mock:
    """Simulate objects in a plane, with an independent error on each axis.

    Parameters
    ----------
    n : int
    bins : Bins, optional
        A grid with two axes; by default 10 by 10 on the unit square.
    population : optional
        See `population`. By default a curved ridge and a clump, like a colour-magnitude diagram.
    sigma : float, (float, float) or array_like of shape (2, 2)
        One standard deviation or range for both axes, or a range for each.
    skew, outliers, selection, selection_mode, interim, n_samples, rng : optional
        As in `mock_1d`. Functions get values of shape (n, 2).

    Returns
    -------
    Mock

    Examples
    --------
    >>> mock = mock_2d(200, rng=0)
    >>> mock.likelihoods.shape, mock.measurements.shape
    ((200, 100), (200, 2))
    """
    bins = Bins.grid(*[np.linspace(0, 1, 11)] * 2) if bins is None else bins
    if not isinstance(bins, Bins) or bins.ndim != 2:
        raise ValueError(f"bins must have two axes, like Bins.grid(x_edges, y_edges), not {bins}.")
    population = Smooth(_ridge, bins) if population is None else population
    noise, selection = Noise(sigma, skew, outliers, 2), Selection.coerce(selection, selection_mode)
    return _measured(n, bins, population, noise, selection, interim, n_samples, rng)


def one_axis(bins: Bins | None) -> Bins:
    """Return the bins of a mock on one axis."""
    bins = Bins.linear(0, 3, 30) if bins is None else bins
    if not isinstance(bins, Bins) or not bins.ordered or bins.ndim != 1:
        raise ValueError(f"bins must be Bins on one axis, like Bins.linear(0, 3, 30), not {bins}.")
    return bins


def _ridge(t: Array) -> Array:
    x, y = t[..., 0], t[..., 1]
    ridge = ((x - 0.45) / 0.2) ** 2 + ((y - 0.2 - 0.8 * x**2) / 0.07) ** 2
    clump = ((x - 0.25) ** 2 + (y - 0.75) ** 2) / 0.06**2
    return np.exp(-ridge / 2) + 0.5 * np.exp(-clump / 2)


def _measured(
    n: int,
    bins: Bins,
    population: Any,
    noise: Noise,
    selection: Selection | None,
    interim: Any,
    n_samples: int | None,
    rng: Seed,
) -> Mock:
    n, generator = as_count(n, "n", 0), np.random.default_rng(rng)
    cells, parents = fine_cells(bins)
    weights = masses(population, bins, cells, "population")
    chance, selection = detection(selection, bins, noise)

    def propose(size: int) -> tuple[Array, ...]:
        index = generator.choice(cells.K, size, p=weights)
        z = cells.points(index, generator.random((size, bins.ndim)))
        x, errors = noise.draw(z, generator)
        found = generator.random(size) < chance(z, x)
        return parents[index[found]], z[found], x[found], errors[found]

    labels, values, measurements, errors = collect(propose, n)
    truth = truth_of(bins, np.bincount(parents, weights, bins.K), labels, values)
    mock = Mock(noise.likelihoods(measurements, errors, bins), bins, truth, measurements, errors)
    return published(mock, selection, interim, n_samples, generator)
