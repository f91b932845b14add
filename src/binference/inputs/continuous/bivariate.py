"""Masses of correlated normal distributions in the cells of a 2-D grid, by Owen's T function."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array
from scipy.special import owens_t

from binference._types import Array, Matrix
from binference.bins import Bins
from binference.inputs.continuous.normal import REACH

NOISE = 1e-15  # the masses are sums of terms of order one, and so have an absolute error
MIN_PEAK = 1e-5  # a row whose largest mass is below this has too few digits


def bivariate_masses(mean: Array, sigma: Array, rho: Array, cells: Bins) -> Matrix:
    """Return a CSR row of masses per object, which is empty unless it is noisy on both axes.

    With s = sqrt(1 - rho**2), the CDF is, up to terms in h or k alone (Owen 1956),
    ``sign(h) sign(k) / 4 - T(h, (k - rho h) / (h s)) - T(k, (h - rho k) / (k s))``.
    """
    usable = np.flatnonzero(((sigma > 1e-100) & (sigma < 1e100) & np.isfinite(mean)).all(axis=1))
    (h, rows), (k, columns) = (
        _edges_within_reach(mean[usable, axis], sigma[usable, axis], edges)
        for axis, edges in enumerate(cells.edges)
    )
    h, k, rho = h[:, :, None], k[:, None, :], rho[usable, None, None]
    s = np.sqrt(1 - rho**2)
    owen = owens_t(h, (k - rho * h) / (h * s)) + owens_t(k, (h - rho * k) / (k * s))
    steps = np.diff(np.sign(h), axis=1) * np.diff(np.sign(k), axis=2) / 4
    masses = np.abs(steps - np.diff(np.diff(owen, axis=1), axis=2))
    owner, i, j = np.nonzero(masses > NOISE)
    cell = cells.unflatten(np.arange(cells.K), fill=-1)[rows[owner, i], columns[owner, j]]
    active = cell >= 0
    entries = (masses[owner, i, j][active], (usable[owner][active], cell[active]))
    return csr_array(entries, shape=(len(mean), cells.K))


def _edges_within_reach(mean: Array, sigma: Array, edges: Array) -> tuple[Array, Array]:
    """Return standardised edges near each mean, padded by repeating the last, and their indices."""
    direction = np.sign(edges[-1] - edges[0])
    ends = direction * mean + np.outer([-REACH, REACH], sigma)
    first = np.searchsorted(direction * edges[1:-1], ends[0], side="left")
    last = np.searchsorted(direction * edges[1:-1], ends[1], side="right") + 1
    index = np.minimum(first[:, None] + np.arange((last - first).max(initial=1) + 1), last[:, None])
    standardised = np.clip((edges[index] - mean[:, None]) / sigma[:, None], -2 * REACH, 2 * REACH)
    return np.where(np.abs(standardised) < 1e-100, 1e-100, standardised), index
