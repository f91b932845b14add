"""The coordinates in which gradient samplers explore a posterior."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from binference._types import Array
from binference.model import squares
from binference.model.charts import product
from binference.model.softplus import SoftPlus
from binference.priors.base import Chart, Frame
from binference.rows.term import Expansion, Term

_LOG_FLOOR = -460.0  # smaller rates change no likelihood, and their products would underflow


def rates_of(log_rates: Array) -> Array:
    """Return the rates, kept above zero."""
    return np.exp(np.maximum(log_rates, _LOG_FLOOR))


def log_posterior(chart: Chart, term: Term, y: Array) -> Array:
    """Return the log posterior of a batch of points in the coordinates of `chart`."""
    rates = rates_of(chart.transform(y)[0])
    return term.value(rates) - rates.sum(axis=-1) + chart.log_density_unconstrained(y)


def posterior_gradient(chart: Chart, term: Term, y: Array) -> Array:
    """Return the gradient of `log_posterior`, with the likelihood in the precision of `y`."""
    log_rates, pullback = chart.transform(y)
    rates = rates_of(log_rates).astype(y.dtype, copy=False)
    return pullback((term.gradient(rates) - 1) * rates)


class Coordinates:
    """The blocks' charts, whose coordinates are `y`, with `SoftPlus` from `x` to each log count.

    Parameters
    ----------
    frames : sequence of Frame
        One for each block.
    centre : Expansion
        The likelihood near their starting points.

    Attributes
    ----------
    start, covariance : ndarray
        A Gaussian guess at the posterior of `x`. A vector stands for a diagonal covariance.
    dtype : numpy.dtype
        The precision that gradients need.
    log_constant : float
        What `value` leaves out of the prior's normalisation and of the Jacobian: see `Frame`.
    """

    def __init__(self, frames: Sequence[Frame], centre: Expansion) -> None:
        self.chart = product([frame.chart for frame in frames])
        self.exponents = np.concatenate([frame.exponents for frame in frames])
        self.n_exchangeable = frames[0].n_exchangeable
        self.log_constant = sum(frame.log_constant for frame in frames)
        y = np.concatenate([frame.start for frame in frames])
        precision = _data_precision(self.chart, y, centre.curvature)
        precision = squares.scaled(precision, np.arange(len(y)) >= frames[0].n_informed)
        precision += squares.like(squares.joined([frame.precision for frame in frames]), precision)
        covariance = squares.inverse(precision)

        soft = ~np.isnan(self.exponents)
        self._soft = None if soft.all() else np.flatnonzero(soft)
        # A low knee straightens the ridges and sharpens the edge at zero. The best one lies a
        # quarter of the way, in logs, from a count's conditional s.d. to its marginal one.
        conditional = squares.diagonal(precision)[soft] ** -0.5
        marginal = squares.diagonal(covariance)[soft] ** 0.5
        counts = np.exp(y[soft])
        knee = np.maximum(0.7 * counts * conditional**0.75 * marginal**0.25, 1.0)
        self._softplus = SoftPlus(knee, self.exponents[soft], counts)
        self.start = self.fold(y)
        self.covariance = squares.scaled(covariance, 1 / self.stretched(self.start)[1])
        extreme = (
            centre.rates.sum() > 1e7 or (self.exponents[soft] * np.minimum(counts, 1) < 1e-10).any()
        )
        self.dtype = np.dtype(np.float64 if extreme else np.float32)

    def unfold(self, x: Array) -> tuple[Array, Array]:
        """Return `y`, and the log of the Jacobian."""
        y, stretch, _ = self.stretched(x)
        return y, np.log(stretch).sum(axis=-1)

    def fold(self, y: Array) -> Array:
        """Return `x`."""
        if self._soft is None:
            return self._softplus.inverse(y)
        x = y.copy()
        x[..., self._soft] = self._softplus.inverse(y[..., self._soft])
        return x

    def log_rates(self, x: Array) -> Array:
        """Return the logs of the detected rates."""
        return self.chart.transform(self.stretched(x)[0])[0]

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return the hyperparameters, by name."""
        return self.chart.hyperparameters(self.stretched(x)[0])

    def value(self, term: Term, x: Array) -> Array:
        """Return the log posterior of `x` under the likelihood `term`."""
        y, log_jacobian = self.unfold(x)
        return log_posterior(self.chart, term, y) + log_jacobian

    def force(self, term: Term, x: Array) -> Array:
        """Return its gradient. Single precision costs no accuracy: `value` judges every move."""
        y, stretch, bend = self.stretched(x.astype(self.dtype))
        return posterior_gradient(self.chart, term, y) * stretch + bend

    def stretched(self, x: Array) -> tuple[Array, Array, Array]:
        """Return `y`, its derivative, and the derivative of the log of that."""
        if self._soft is None:
            return self._softplus(x)
        y, stretch, bend = x.copy(), np.ones_like(x), np.zeros_like(x)
        if self._soft.size:
            soft = (..., self._soft)
            y[soft], stretch[soft], bend[soft] = self._softplus(x[soft])
        return y, stretch, bend


def _data_precision(chart: Chart, y: Array, curvature: Array) -> Array:
    """Carry the likelihood's curvature in the rates over to the coordinates of `chart`."""
    rates = np.exp(chart.transform(y)[0])
    if curvature.ndim == 2:
        probes = np.diag(rates)
    else:  # random signs give the diagonal on average, and exactly for a diagonal chart
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (32, len(rates)))
        probes *= rates * np.sqrt(curvature)
    pullback = chart.transform(np.broadcast_to(y, (len(probes), len(y))))[1]
    jacobian = pullback(probes) - pullback(0 * probes)
    return jacobian.T @ curvature @ jacobian if curvature.ndim == 2 else (jacobian**2).mean(axis=0)
