"""Which simulated objects enter the catalogue."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from binference._types import Array
from binference.bins import Bins
from binference.inputs import Likelihoods, Selection
from binference.simulate.noise import Noise

_GRID = {1: 8192, 2: 1024}  # points per axis on which a selection is convolved with the noise
_MIN_DETECTED = 1e-3


def on_truth(selection: Selection | None, bins: Bins) -> Callable[[Array], Array]:
    """Return the chance of detection at true values; those of categories are their numbers."""
    if selection is None:
        return lambda z: np.ones(len(z))
    if selection.scale != "probability" or selection.mode != "on_truth":
        raise ValueError("selection must be a probability, and in this mock act 'on_truth'.")
    if bins.ordered and selection.truth_function is not None:
        return selection.truth_function
    per_bin = selection.on_pieces(bins)[1]
    return lambda z: per_bin[bins.index(z) if bins.ordered else z]


def detection(
    selection: Selection | None, bins: Bins, noise: Noise
) -> tuple[Callable[[Array, Array], Any], Selection | None]:
    """Return the chance of detection at (true, measured) values, and the selection for a fit."""
    if selection is not None and (selection.scale != "probability" or selection.mode == "combined"):
        raise ValueError("selection must be a probability, and act in one mode.")
    if selection is None or selection.mode == "on_truth":
        chance = on_truth(selection, bins)
        return lambda z, x: chance(z), selection
    factor = selection.factors["on_measurement"]
    if not callable(factor.values):
        raise ValueError(
            "A selection on the measurement must be a function of the measured value, "
            "such as selection=lambda x: x < 2."
        )
    return lambda z, x: factor(x), Selection(_smeared(factor, bins, noise), "on_measurement")


def efficiencies(likelihoods: Likelihoods) -> Array:
    """Return the mean selection in each bin of a catalogue."""
    basis = likelihoods.basis
    if likelihoods.selection is None:
        return np.ones(basis.bins.K)
    pieces = likelihoods.selection.on_pieces(basis, np.zeros(basis.n_pieces, bool))[1]
    return np.bincount(basis.piece_bin, pieces) / np.bincount(basis.piece_bin)


def collect(propose: Callable[[int], tuple[Array, ...]], n: int) -> list[Array]:
    """Propose batches of objects until `n` have been detected."""
    batches: list[tuple[Array, ...]] = []
    found, size = 0, max(n, 10_000)
    while found < n or not batches:
        batches.append(propose(size))
        found += len(batches[-1][0])
        if found + 20 < _MIN_DETECTED * size * len(batches):
            raise ValueError(
                f"selection detects under {_MIN_DETECTED:.1%} of the population. Scale it up, or "
                "use bins that cover only what can be seen."
            )
    return [np.concatenate(parts)[:n] for parts in zip(*batches, strict=True)]


def _smeared(
    chance: Callable[[Array], Array], bins: Bins, noise: Noise
) -> Callable[[Array], Array]:
    """Average a function of the measured value over the errors, at each true value."""
    from scipy.interpolate import RegularGridInterpolator

    low, high = bins.extent
    grids = list(np.linspace(low - noise.reach, high + noise.reach, _GRID[bins.ndim]).T.copy())
    points = np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1)
    smeared = chance(points.reshape(-1, bins.ndim).squeeze()).reshape(points.shape[:-1])
    for axis, grid in enumerate(grids):
        half = int(noise.reach[axis] / (step := grid[1] - grid[0]))
        kernel = np.diff(noise.cdf(np.arange(-half - 0.5, half + 1) * step, axis))
        smeared = np.apply_along_axis(np.correlate, axis, smeared, kernel, "same")
    table = RegularGridInterpolator(grids, smeared, bounds_error=False, fill_value=None)
    return partial(_looked_up, table)


def _looked_up(table: Any, z: Array) -> Array:
    return np.clip(table(z.reshape(-1, len(table.grid))), 0, 1)
