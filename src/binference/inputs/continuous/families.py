"""Poisson, binomial and Student-t measurements as sources of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import betainc, betaln, gammainc, gammaln, kl_div, stdtr, xlogy

from binference._types import Array
from binference.bins import Basis
from binference.inputs.columns import take_rows
from binference.inputs.compression import group_rows
from binference.inputs.continuous.cubature import Accuracy, Integrand, integrate
from binference.inputs.continuous.outside import OUTSIDE_HINT, loss, stretches
from binference.inputs.source import Converted, Weight
from binference.rows.build import assemble
from binference.rows.store import Rows


@dataclass(frozen=True)
class Family:
    """Likelihoods with one peak. `data` has a row per parameter and a column per object."""

    data: Array
    accuracy: Accuracy

    constructor: ClassVar[str]
    domain: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    def _mode(self) -> Array:
        """Return where each likelihood peaks; any value if it is flat."""
        raise NotImplementedError

    def _log_peak(self) -> Array:
        raise NotImplementedError

    def _log_drop(self, z: Array) -> Array:
        """Return the log of the peak over the likelihood at `z`, whose last axis is objects."""
        raise NotImplementedError

    def _cdf(self, z: float) -> Array:
        """Return the share of each likelihood's integral that lies below `z`."""
        raise NotImplementedError

    @property
    def exact(self) -> Array:
        """The values that are measured without error, and NaN for the others; shape (N, 1)."""
        return np.full((len(self), 1), np.nan)

    def _flat(self) -> Array:
        """Tell which objects have no exposure, trials or precision."""
        return self.data[1] == 0

    def __len__(self) -> int:
        return self.data.shape[1]

    def subset(self, index: Any) -> Self:
        """Return the source of the objects at `index`."""
        return replace(self, data=self.data[:, index])

    def distance(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return how many sigma each object is outside a range, and its `loss`."""
        if low[0] < self.domain[0] or high[0] > self.domain[1]:
            raise ValueError(
                f"The bins or points run from {low[0]:g} to {high[0]:g}, but in {self.constructor} "
                f"the true value lies between {self.domain[0]:g} and {self.domain[1]:g}."
            )
        with np.errstate(all="ignore"):
            mode = self._mode()
            sigmas = np.sqrt(2 * np.abs(self._log_drop(np.clip(mode, low, high))))
        sigmas[((self.exact < low) | (self.exact > high))[:, 0]] = np.inf
        return sigmas, loss(sigmas, self.data[0])

    def log_at(self, points: Array) -> Array:
        """Return (N, points) log-likelihoods, with ``+inf`` where an exact value is met."""
        exact = self.exact
        with np.errstate(all="ignore"):
            logs = (self._log_peak() - self._log_drop(points[:, None])).T
        return np.where(np.isnan(exact), logs, np.where(exact == points, np.inf, -np.inf))

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""
        # Counts repeat, and equal data give equal rows.
        first, copies = group_rows(Rows(self.data.T, np.ones(len(self))))
        if 2 * len(first) <= len(self):
            return take_rows(self.subset(first)._convert(basis, weight), copies)
        return self._convert(basis, weight)

    def _convert(self, basis: Basis, weight: Weight) -> Converted:
        lost, exact = self.distance(*basis.bins.extent)[1], self.exact[:, 0]

        def chunk(rows: slice) -> tuple[Array, Array]:
            part = replace(self, data=np.where(lost[rows] == 0, self.data[:, rows], np.nan))
            integrand = Integrand(part._log_f, len(part), part.exact)
            block, log_scale, _ = integrate(integrand, basis, weight, self.accuracy)
            with np.errstate(all="ignore"):
                return block, log_scale + np.nan_to_num(part._log_peak()) + lost[rows]

        with np.errstate(all="ignore"):
            inside = sum(abs(self._cdf(b) - self._cdf(a)) for a, b in stretches(basis.bins))
        inside = np.where(np.isnan(exact), np.nan_to_num(inside), basis.bins.contains(exact))
        return Converted(
            *assemble(len(self), basis.n_pieces, chunk),
            per_object={"outside_fraction": np.where(self._flat(), 0.0, np.clip(1 - inside, 0, 1))},
            meta={"constructor": self.constructor},
            empty_hint=OUTSIDE_HINT,
        )

    def _log_f(self, z: Array, objects: Array) -> Array:
        return -replace(self, data=self.data.take(objects, axis=1))._log_drop(z)


def _log_poisson_peak(count: Array) -> Array:
    return xlogy(count, count) - count - gammaln(count + 1)


class Poisson(Family):
    """Data: count and exposure. The true value is a rate."""

    constructor = "from_poisson"
    domain = (0.0, np.inf)

    def _mode(self) -> Array:
        return np.nan_to_num(self.data[0] / self.data[1])

    def _log_peak(self) -> Array:
        return _log_poisson_peak(self.data[0])

    def _log_drop(self, z: Array) -> Array:
        return kl_div(self.data[0], self.data[1] * z)

    def _cdf(self, z: float) -> Array:
        return gammainc(self.data[0] + 1, self.data[1] * z)


class Binomial(Family):
    """Data: successes and trials. The true value is a probability."""

    constructor = "from_binomial"
    domain = (0.0, 1.0)

    # A binomial is two Poisson counts, given their sum.
    def _mode(self) -> Array:
        return np.nan_to_num(self.data[0] / self.data[1])

    def _log_peak(self) -> Array:
        successes, trials = self.data
        parts = _log_poisson_peak(successes) + _log_poisson_peak(trials - successes)
        return parts - _log_poisson_peak(trials)

    def _log_drop(self, z: Array) -> Array:
        successes, trials = self.data
        return kl_div(successes, trials * z) + kl_div(trials - successes, trials * (1 - z))

    def _cdf(self, z: float) -> Array:
        successes, trials = self.data
        return betainc(successes + 1, trials - successes + 1, z)


class StudentT(Family):
    """Data: value, scale and degrees of freedom."""

    constructor = "from_student_t"

    def _mode(self) -> Array:
        return self.data[0]

    @property
    def exact(self) -> Array:
        """The values with a scale of zero, and NaN for the others."""
        return np.where(self.data[1] == 0, self.data[0], np.nan)[:, None]

    def _flat(self) -> Array:
        return self.data[1] == np.inf

    def _log_peak(self) -> Array:
        _, scale, df = self.data
        log_peak = -betaln(df / 2, 0.5) - np.log(df) / 2 - np.log(scale)
        return np.where((scale == 0) | (scale == np.inf), 0.0, log_peak)

    def _log_drop(self, z: Array) -> Array:
        value, scale, df = self.data
        offset = (z - value) / np.where(scale == 0, np.inf, scale)
        return (df + 1) / 2 * np.log1p(offset**2 / df)

    def _cdf(self, z: float) -> Array:
        value, scale, df = self.data
        return stdtr(df, (z - value) / scale)
