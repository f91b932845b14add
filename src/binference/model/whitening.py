"""The coordinates in which gradient samplers explore a population with uncertain inputs."""

from __future__ import annotations

import numpy as np
from scipy import linalg
from scipy.special import digamma, polygamma

from binference._types import Array
from binference.model import squares
from binference.model.coordinates import Coordinates
from binference.model.joint import Joint
from binference.model.softplus import SoftPlus
from binference.priors.base import slices
from binference.rows.term import Term

_DENSE_METRIC = 250  # coordinates, up to which a sampler can learn their correlations
_STEP = 1e-4  # of a central difference, in prior or posterior standard deviations


class JointCoordinates(Coordinates):
    """`Coordinates` for a `Joint` chart, whitened so that a diagonal metric suits them.

    With more objects than tallies, the data tie the population to the inputs along thin ridges.
    Of the cells of a response they see only the sums along its rows and its columns. So where the
    cells are many, one dense matrix whitens the population, the parameters and those sums, and the
    rest keep their prior.

    Parameters
    ----------
    chart : Joint
    base : Coordinates
        Those of the population under the nominal inputs.
    curvature : ndarray
        That of the likelihood in the chart's values, near the centre.

    Attributes
    ----------
    centres : ndarray of shape (1 or n_chains, ndim)
        Where each chain's coordinates have their origin.
    """

    chart: Joint

    def __init__(self, chart: Joint, base: Coordinates, curvature: Array) -> None:
        self.chart, self._base, inputs = chart, base, chart.inputs
        self.dtype, self.n_exchangeable = base.dtype, base.n_exchangeable
        self.exponents = base.exponents
        shapes = inputs.concentrations
        self._softplus, cells, cell_spread = _gamma_coordinates(shapes)
        free = ~inputs.held
        self._origin = np.concatenate([base.start, inputs.start[free], cells])
        own_spread = np.sqrt(squares.diagonal(base.covariance))
        self._spread = np.concatenate([own_spread, inputs.spread[free], cell_spread])
        # Where nothing was missed, the logit has a wall on one side and a long tail on the other.
        # Those are the wall and the tail of the log of the misses, so it takes their coordinates.
        hits, misses = (part[free[: len(part)]] for part in (inputs.hits, inputs.misses))
        sure = np.flatnonzero(misses < 0.5)
        self._sure, self._log_hits = chart.parts[1].start + sure, np.log(hits[sure])
        self._missed, origin, self._spread[self._sure] = _gamma_coordinates(misses[sure])
        self._origin[self._sure] = -origin
        n_dense = chart.ndim if chart.ndim <= _DENSE_METRIC else chart.parts[2].start
        self._dense, self._cells = slices([n_dense, chart.ndim - n_dense])
        self.centres, self.start = np.zeros((1, chart.ndim)), np.zeros(chart.ndim)
        self.covariance = np.ones(chart.ndim)
        self._sums = np.zeros((0, chart.ndim - n_dense), self.dtype)
        self._root = self._inverse = np.ones(self._dense.stop)
        if base.covariance.ndim == curvature.ndim == 2:
            self._sums = self._seen_sums().astype(self.dtype)
            self._root = self._inverse = np.ones(self._dense.stop + len(self._sums))
            self._root = squares.inverse_root(self._precision(curvature))
            self._inverse = np.linalg.inv(self._root)
            if n_dense == chart.ndim:
                self.covariance = np.eye(chart.ndim)
        scales = np.append(self._spread, squares.diagonal(self._root))  # the root is triangular
        self.log_constant = base.log_constant + np.log(scales).sum()

    def fold(self, y: Array) -> Array:
        """Invert `unfold`."""
        own, parameters, cells = (y[:, at] for at in self.chart.parts)
        plain = np.hstack([self._base.fold(own), parameters, self._softplus.inverse(cells)])
        plain[:, self._sure] = -self._missed.inverse(self._log_hits - y[:, self._sure])
        return self._mixed((plain - self._origin) / self._spread, self._inverse) - self._centres(y)

    def log_rates(self, x: Array) -> Array:
        """Return the logs of the detected rates."""
        return self.chart.evaluate(self.stretched(x)[0]).log_rates

    def value(self, term: Term, x: Array) -> Array:
        """Return the log posterior of `x` under the likelihood `term`."""
        y, log_jacobian = self.unfold(x)
        point = self.chart.evaluate(y)
        return term.value(point.values) + self.chart.log_weight(y, point) + log_jacobian

    def force(self, term: Term, x: Array) -> Array:
        """Return its gradient, to the precision `dtype`."""
        y, stretch, bend = self.stretched(x.astype(self.dtype))
        point = self.chart.evaluate(y)
        values = point.values.astype(self.dtype, copy=False)
        gradient = point.pullback((term.gradient(values) - 1) * values) * stretch + bend
        return self._mixed(gradient * self._spread.astype(self.dtype), self._root.T)

    def _centres(self, x: Array) -> Array:
        centres = self.centres.astype(x.dtype)
        return centres if len(centres) == 1 else centres[np.arange(len(x)) % len(centres)]

    def _mixed(self, x: Array, matrix: Array) -> Array:
        """Apply `matrix` to the dense coordinates and the sums of the cells."""
        dense, cells, matrix = self._dense, self._cells, matrix.astype(x.dtype, copy=False)
        if dense.stop == cells.stop:
            return squares.times(x, matrix)
        sums = self._sums.astype(x.dtype, copy=False)
        before = np.hstack([x[:, dense], x[:, cells] @ sums.T])
        after = squares.times(before, matrix)
        return np.hstack([after[:, dense], x[:, cells] + (after - before)[:, dense.stop :] @ sums])

    def stretched(self, x: Array) -> tuple[Array, Array, Array]:
        """Return the chart's coordinates, and their derivatives after the whitening."""
        y = self._mixed(x + self._centres(x), self._root) * self._spread.astype(x.dtype)
        y += self._origin.astype(x.dtype)
        stretch, bend, (own, _, cells) = np.ones_like(y), np.zeros_like(y), self.chart.parts
        y[:, own], stretch[:, own], bend[:, own] = self._base.stretched(y[:, own])
        if cells.stop > cells.start:
            y[:, cells], stretch[:, cells], bend[:, cells] = self._softplus(y[:, cells])
        if (sure := self._sure).size:
            log_misses, stretch[:, sure], turn = self._missed(-y[:, sure])
            y[:, sure], bend[:, sure] = self._log_hits - log_misses, -turn
        return y, stretch, bend

    def _seen_sums(self) -> Array:
        """Return orthonormal rows that span the cells' effects on the expected counts."""
        y, stretch, _ = self.stretched(self.start[None])
        if self._dense.stop == self.chart.ndim:
            return self._sums
        size = self.chart.evaluate(y).values.shape[1]
        pullback = self.chart.evaluate(y.repeat(size, axis=0)).pullback
        effects = pullback(np.eye(size)) - pullback(np.zeros((size, size)))
        return np.linalg.qr((effects * stretch * self._spread)[:, self._cells].T)[0].T

    def _precision(self, curvature: Array) -> Array:
        """Return the Gauss-Newton precision of the coordinates that are to be whitened."""
        own = self.chart.parts[0]
        steps = _STEP * linalg.block_diag(np.eye(self._dense.stop), self._sums)
        ahead, behind = (self.chart.evaluate(self.stretched(x)[0]) for x in (steps, -steps))
        effects = (ahead.values - behind.values) / (2 * _STEP)
        data = effects @ curvature @ effects.T
        # The population's prior is what the data leave unexplained of its nominal precision.
        nominal = squares.inverse(squares.scaled(self._base.covariance, 1 / self._spread[own]))
        levels, axes = linalg.eigh(nominal - data[own, own], nominal)
        root = nominal @ axes * np.sqrt(np.maximum(levels, 1e-9))
        shifts = (ahead.own - behind.own) / (2 * _STEP)
        shifts /= self._base.stretched(self._base.start)[1] * self._spread[own]
        inputs = np.diag(np.arange(len(steps)) >= own.stop)
        return data + (shifts @ root) @ (shifts @ root).T + inputs


def _gamma_coordinates(shapes: Array) -> tuple[SoftPlus, Array, Array]:
    """Return a map to the logs of Gamma variables, and their centre and width before it."""
    softplus = SoftPlus(np.sqrt(np.maximum(shapes, 1)), shapes, np.maximum(shapes, 1))
    centre = softplus.inverse(digamma(shapes))
    return softplus, centre, np.sqrt(polygamma(1, shapes)) / softplus(centre)[1]
