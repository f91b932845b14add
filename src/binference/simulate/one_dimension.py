"""A catalogue of one quantity, measured with Gaussian errors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from binference._checks import as_count, as_float
from binference._types import Array, Seed
from binference.bins import Bins, Density
from binference.inputs import Likelihoods, Selection
from binference.simulate.mock import Mock, Truth

_CELLS = 2048  # true values are drawn flat within about this many cells
_GRID = 8192  # points on which a selection is convolved with the noise
_MIN_DETECTED = 1e-3


def mock_1d(
    n: int = 5000,
    bins: Bins | None = None,
    *,
    population: Any = None,
    sigma: Any = (0.05, 0.2),
    selection: Any = None,
    selection_mode: str | None = None,
    interim: Any = None,
    rng: Seed = None,
) -> Mock:
    """Simulate objects on one axis, each measured with a Gaussian error of its own size.

    Parameters
    ----------
    n : int
        The number of objects in the catalogue, after any selection.
    bins : Bins, optional
        By default, 30 from 0 to 3.
    population : array_like of shape (K,), callable, distribution or Density, optional
        The mass in each bin, or a density, which is cut to the bins. By default a smooth peak
        with a long upper tail, like a survey's redshifts.
    sigma : float or (float, float)
        The standard deviation of the errors, or the range from which each is drawn uniformly.
    selection : callable, array_like of shape (K,) or Selection, optional
        The probability of detection. With ``selection_mode="on_measurement"`` it must be a
        function of the measured value.
    selection_mode : {"on_truth", "on_measurement"}, optional
    interim : "flat", array_like of shape (K,), callable, distribution or Density, optional
        Also compute each object's posterior under the bin masses of this prior.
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
    n, generator, noise = as_count(n, "n"), np.random.default_rng(rng), _noise_range(sigma)
    bins = Bins.linear(0, 3, 30) if bins is None else bins
    if not isinstance(bins, Bins) or not bins.ordered or bins.ndim != 1:
        raise ValueError(f"bins must be Bins on one axis, like Bins.linear(0, 3, 30), not {bins}.")
    cells = bins.refine(1 + _CELLS // bins.K)[0]
    population = partial(_skewed, bins) if population is None else population
    masses = _masses(population, bins, cells, "population")
    chance, selection = _detection(Selection.coerce(selection, selection_mode), bins, noise)

    def propose(size: int) -> Array:
        z = cells.points(generator.choice(cells.K, size, p=masses), generator.random((size, 1)))
        errors = generator.uniform(*noise, size)
        x = generator.normal(z, errors)
        return np.stack([z, x, errors])[:, generator.random(size) < chance(z, x)]

    values, measurements, errors = _collect(propose, n)
    labels = bins.index(values)
    rho = np.bincount(bins.index(cells.centers), masses, bins.K)
    truth = Truth(rho, labels, values, np.bincount(labels, minlength=bins.K))
    likelihoods, posteriors = Likelihoods.from_gaussian(measurements, errors, bins), None
    if interim is not None:
        interim = _masses(interim, bins, bins, "interim")
        posteriors = likelihoods.to_dense().values * interim
        posteriors /= posteriors.sum(axis=1, keepdims=True)
    if selection is not None:
        likelihoods = likelihoods.with_selection(selection)
    return Mock(likelihoods, bins, truth, measurements, errors, posteriors, interim)


def _noise_range(sigma: Any) -> tuple[float, float]:
    ends = as_float(sigma, "sigma").ravel()
    if ends.size not in (1, 2) or not 0 < ends[0] <= ends[-1] < np.inf:
        raise ValueError(f"sigma must be a positive number or a range (low, high), not {sigma!r}.")
    return ends[0], ends[-1]


def _skewed(bins: Bins, z: Array) -> Array:
    measure, ends = bins.measures[0], bins.edges[0][[0, -1]]
    low, high = np.sort(measure.forward(ends))
    t = np.abs(measure.forward(z) - low) / (high - low)
    return t**2 * np.exp(-((t / 0.2) ** 1.5)) * np.abs(measure.derivative(z))


def _masses(density: Any, bins: Bins, cells: Bins, name: str) -> Array:
    masses = Density.coerce(density, bins, "mass", name).masses(cells)
    if masses.ndim != 1 or not masses.any():
        raise ValueError(f"{name} must be one distribution, with some mass inside the bins.")
    return masses / masses.sum()


def _detection(
    selection: Selection | None, bins: Bins, noise: tuple[float, float]
) -> tuple[Callable[[Array, Array], Any], Selection | None]:
    """Return the chance of detection at (true, measured) values, and the selection for a fit."""
    if selection is None:
        return lambda z, x: 1.0, None
    if selection.scale != "probability" or selection.mode == "combined":
        raise ValueError("selection must be a probability, and act in one mode.")
    factor = selection.factors[selection.mode]
    if selection.mode == "on_truth":
        if callable(factor.values):
            return lambda z, x: factor(z), selection
        per_bin = selection.on_pieces(bins)[1]
        return lambda z, x: per_bin[bins.index(z)], selection
    if not callable(factor.values):
        raise ValueError(
            "A selection on the measurement must be a function of the measured value, "
            "such as selection=lambda x: x < 2."
        )
    return lambda z, x: factor(x), Selection(_smeared(factor, bins, noise), "on_measurement")


def _smeared(
    chance: Callable[[Array], Array], bins: Bins, noise: tuple[float, float]
) -> Callable[[Array], Array]:
    """Average a function of the measured value over the errors, at each true value."""
    reach, edges = 8 * noise[1], bins.edges[0]
    grid, step = np.linspace(edges.min() - reach, edges.max() + reach, _GRID, retstep=True)
    half = int(reach / step)
    sizes = noise[0] + (noise[1] - noise[0]) * (np.arange(64) + 0.5) / 64
    kernel = np.diff(ndtr(np.arange(-half - 0.5, half + 1)[:, None] * step / sizes).mean(axis=1))
    smeared = np.clip(np.convolve(chance(grid), kernel, "same"), 0, 1)
    return lambda z: np.interp(z, grid, smeared)


def _collect(propose: Callable[[int], Array], n: int) -> Array:
    """Propose batches until `n` objects, on the last axis, have been detected."""
    batches, found, size = [], 0, max(n, 10_000)
    while found < n:
        batches.append(propose(size))
        found += batches[-1].shape[1]
        if found + 20 < _MIN_DETECTED * size * len(batches):
            raise ValueError(
                f"selection detects under {_MIN_DETECTED:.1%} of the population. Scale it up, or "
                "use bins that cover only what can be seen."
            )
    return np.concatenate(batches, axis=1)[:, :n]
