"""Averages of normal densities over the pieces of one linear axis, in closed form."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial
from scipy.sparse import csr_array
from scipy.special import erfc, gamma

from binference._types import Array, Matrix
from binference.bins.locate import Locator

REACH = 8.6  # in sigma: where the density has fallen to 1e-16 of its peak
MAX_DISTANCE = 25.0  # in sigma: further out, the tail areas come near underflow
# Differences lose 1e-16 / (width / sigma)**(order + 1) of their relative accuracy.
MIN_WIDTH = (1e-6, 1e-3)
# Picking out the edges within reach costs more than it saves above this share of them.
MAX_WINDOW_SHARE = 0.6
MIN_BROAD_SHARE = 0.25  # and picking out the broad rows below this share of them
# The series for broad rows, to v**14, is good to 1e-11 while |v| stays below MAX_SLOPE.
MAX_SLOPE, TERMS = 1.6, 8
_KNOTS = chebyshev.chebpts1(2 * TERMS - 1)
_X, _WEIGHTS = (half[TERMS:] for half in legendre.leggauss(2 * TERMS))
_POWERS = 2 * np.arange(TERMS)[:, None]
_SERIES = _WEIGHTS * _X**_POWERS / gamma(_POWERS + 1)


class NormalRows:
    """Makes rows on the cells between `edges`, with pieces of the given `order`."""

    def __init__(self, edges: Array, order: int) -> None:
        self.direction = np.sign(edges[-1] - edges[0])
        self.edges, self.order = self.direction * edges, order
        self.locate, self.widths = Locator(self.edges), np.diff(self.edges)
        # The kernel gives twice the masses. The padding meets the entry between two objects.
        self.per_width = np.append(0.5 / self.widths, 0.0)
        self.even = order == 0 and np.ptp(self.widths) < 1e-11 * self.widths[0]
        self.even &= 1e-100 < self.widths[0] < 1e100  # their squares must not overflow
        self.centers = np.linspace(0, self.edges[-1] - self.edges[0], 2 * len(edges) - 1)[1::2]
        span, degree = self.edges[-1] - self.edges[0], len(_KNOTS) - 1
        self.knots = (_KNOTS + 1) / 2 * span
        self.interpolate = np.linalg.solve(
            chebyshev.chebvander(_KNOTS, degree).T,
            chebyshev.chebvander(2 * self.centers / span - 1, degree).T,
        )

    def block(self, mean: Array, sigma: Array, sparse: bool) -> tuple[Matrix, Array]:
        """Return the rows, and which of them are meaningless as the closed form fails there."""
        mean, edges = self.direction * mean, self.edges
        distance = np.abs(mean - np.clip(mean, edges[0], edges[-1]))
        regular = distance / MAX_DISTANCE < sigma
        regular &= sigma < self.widths.min() / MIN_WIDTH[self.order]
        regular &= sigma > 1e-14 * np.abs(mean) + 1e-100 * self.widths.max()
        mean, distance = np.where(regular, mean, edges[0]), np.where(regular, distance, 0.0)
        sigma = np.where(regular, sigma, self.widths[0] / REACH if sparse else edges[-1] - edges[0])
        reach = sigma * np.sqrt((distance / sigma) ** 2 + REACH**2)
        low, high = np.maximum(mean - reach, edges[0]), np.minimum(mean + reach, edges[-1])
        scale = np.sqrt(0.5) / sigma
        within_reach = (high - low).mean() / self.widths.mean() + 2
        if sparse or within_reach < MAX_WINDOW_SHARE * len(edges):
            block = self._within_reach(mean, scale, low, high)
            return block if sparse else block.toarray(), ~regular
        farthest = np.maximum(mean - edges[0], edges[-1] - mean) / sigma
        slope = (farthest + 2) * self.widths[0] / (2 * sigma)
        broad = self.even & (farthest < MAX_DISTANCE) & (slope < MAX_SLOPE)
        if broad.all():
            return self._broad(mean - edges[0], sigma), ~regular
        if broad.mean() < MIN_BROAD_SHARE:
            return self._every_cell(mean, scale), ~regular
        block = np.empty((len(mean), len(self.widths)))
        block[broad] = self._broad(mean[broad] - edges[0], sigma[broad])
        block[~broad] = self._every_cell(mean[~broad], scale[~broad])
        return block, ~regular

    def _every_cell(self, mean: Array, scale: Array) -> Array:
        x = self.edges - mean[:, None]
        x *= scale[:, None]
        masses = _doubled_masses(x.ravel(), self.order).reshape(*x.shape, -1)
        masses *= self.per_width[:, None]
        return masses[:, :-1].reshape(len(x), -1)

    def _broad(self, offset: Array, sigma: Array) -> Array:
        """Make broad rows on equal cells with an exponential per entry, at half the cost of erfc.

        With h half a cell in units of sigma, the mean over the cell at t is the density there times
        ``g = integral_0^1 cosh(v x) exp(-(h x)**2 / 2) dx``, where v = t h. The log of that mean is
        nearly a parabola, so a matrix product carries it from a few knots to all the cells.
        """
        h = self.widths[0] / (2 * sigma)
        coefficients = _SERIES @ np.exp(-np.square(np.outer(_X, h)) / 2)
        coefficients /= np.sqrt(2 * np.pi) * sigma
        squares = np.square((self.knots[:, None] - offset) / sigma)
        logs = np.log(polynomial.polyval(squares * h**2, coefficients, tensor=False)) - squares / 2
        rows = logs.T @ self.interpolate
        return np.exp(rows, out=rows)

    def _within_reach(self, mean: Array, scale: Array, low: Array, high: Array) -> Matrix:
        """Evaluate only the edges near each object, laid end to end in one array."""
        cells, pieces = len(self.edges) - 1, self.order + 1
        first = self.locate(low)
        counts = self.locate(high) + 2 - first
        ends = np.cumsum(counts)
        edge = np.arange(ends[-1]) + np.repeat(first - (ends - counts), counts)
        x = self.edges[edge]
        x -= np.repeat(mean, counts)
        x *= np.repeat(scale, counts)
        masses = _doubled_masses(x, self.order)
        masses *= self.per_width[edge][:, None]
        is_cell = np.ones(len(edge), bool)
        is_cell[ends - 1] = False
        columns = edge[is_cell].astype(np.int32)
        if self.order:
            columns = np.column_stack([2 * columns, 2 * columns + 1]).ravel()
            is_cell = np.repeat(is_cell, 2)
        indptr = pieces * np.append(0, np.cumsum(counts - 1)).astype(np.int32)
        return csr_array((masses.ravel()[is_cell], columns, indptr), (len(mean), cells * pieces))


def _doubled_masses(x: Array, order: int) -> Array:
    """Integrate ``2 exp(-x**2) / sqrt(pi)`` from each x to the next, in shape (len(x), order + 1).

    For order 1 the integrand is multiplied by 2 (1 - t) and by 2 t, where t runs from 0 to 1.
    Intervals that do not rise give finite numbers without meaning. For order 0, x is overwritten.
    """
    negative = x < 0
    middle = np.flatnonzero(negative[:-1] > negative[1:])
    # Differences of the area beyond each x keep both tails accurate.
    mass = np.abs(x, out=None if order else x)
    erfc(mass, out=mass)
    across_peak = 2.0 - mass[middle] - mass[middle + 1]
    mass[:-1] -= mass[1:]
    mass[middle] = across_peak
    np.abs(mass, out=mass)
    if order == 0:
        return mass[:, None]
    density = np.exp(-np.minimum(x * x, 700.0)) / np.sqrt(np.pi)
    step = np.diff(x)
    pieces = np.zeros((len(x), 2))
    moment = density[:-1] - density[1:] - x[:-1] * mass[:-1]
    np.divide(2 * moment, step, out=pieces[:-1, 1], where=step > 0)
    np.clip(pieces[:, 1], 0.0, 2 * mass, out=pieces[:, 1])
    pieces[:, 0] = 2 * mass - pieces[:, 1]
    return pieces
