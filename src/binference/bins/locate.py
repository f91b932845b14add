"""Finding the bins that values lie in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from binference._checks import as_float
from binference._labels import order_coordinates
from binference._types import Array

if TYPE_CHECKING:
    from binference.bins.bins import Bins

CHUNK = 2**14
LARGEST_TABLE = 2**16


def find_labels(labels: tuple[Any, ...], values: Any) -> Array:
    """Return the position of each of `values` among `labels`, or -1."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        distinct, copies = np.unique(np.asarray(values), return_inverse=True)
        return find_labels(labels, distinct.tolist())[copies].reshape(np.shape(values))
    position = {label: k for k, label in enumerate(labels)}
    given = np.asarray(values, dtype=object)
    return np.array([position.get(label, -1) for label in given.flat], np.intp).reshape(given.shape)


def find_points(bins: Bins, values: Any) -> Array:
    """Return the ordered bin of each of `values`, or -1."""
    z = as_float(order_coordinates(values, bins.names), "values")
    if bins.ndim > 1 and z.shape[-1:] != (bins.ndim,):
        raise ValueError(
            f"values must have shape (..., {bins.ndim}) on this grid, not {z.shape}. "
            "Put the axes last, as numpy.column_stack does."
        )
    flat = z.reshape(-1, bins.ndim)
    index = np.empty(len(flat), np.intp)
    for start in range(0, len(flat), CHUNK):
        index[start : start + CHUNK] = _find_chunk(bins, flat[start : start + CHUNK])
    return index.reshape(z.shape if bins.ndim == 1 else z.shape[:-1])


def _find_chunk(bins: Bins, z: Array) -> Array:
    index = bins._locators[0](z[:, 0])
    for axis in range(1, bins.ndim):
        along = bins._locators[axis](z[:, axis])
        index = np.where((index | along) < 0, -1, index * bins.shape[axis] + along)
    return index if bins.mask is None else np.where(index < 0, -1, bins._numbers.take(index))


class Locator:
    """Finds the bin of each value on one axis, exactly as a binary search would.

    A bin holds its lower edge, and the highest bin its upper edge too. Where no bin is much
    narrower than the axis, a table over half-bin steps names the nearest edge, and one
    comparison with that edge settles the side, whatever the rounding.
    """

    def __init__(self, edges: Array) -> None:
        self.edges = np.sort(edges)
        order = np.arange(edges.size - 1)
        self.bins = np.r_[-1, order if edges[0] < edges[1] else order[::-1], -1]
        offsets = self.edges - self.edges[0]
        self.step = np.diff(self.edges).min() / 2
        self.nearest = None
        if offsets[-1] < max(LARGEST_TABLE, 4 * edges.size) * self.step:
            middles = (np.arange(int(offsets[-1] / self.step) + 1) + 0.5) * self.step
            self.nearest = np.searchsorted((offsets[:-1] + offsets[1:]) / 2, middles)
        self.edges[-1] = np.nextafter(self.edges[-1], np.inf)

    def __call__(self, values: Array) -> Array:
        """Return the bin of each of a 1-D array of values, or -1."""
        if self.nearest is None:
            return self.bins.take(np.searchsorted(self.edges, values, side="right"))
        # NaN and values too large for an integer are cast to an arbitrary one, so they are
        # first moved to the ends of the axis. NaN then fails the comparison and lands below it.
        position = np.fmax(values, self.edges[0])
        np.minimum(position, self.edges[-1], out=position)
        position -= self.edges[0]
        position /= self.step
        slot = self.nearest.take(position.astype(np.intp), mode="clip")
        slot += values >= self.edges.take(slot, mode="clip")
        return self.bins.take(slot, mode="clip")
