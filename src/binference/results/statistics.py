"""Moments, quantiles and intervals of draws over some bins."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil
from typing import Any

import numpy as np

from binference._checks import as_choice, as_float, refuse
from binference._types import Array
from binference.bins import Bins
from binference.rows.limits import check_size

QUANTITIES = {
    "fractions": "fractions",
    "fraction": "fractions",
    "rates": "rates",
    "rate": "rates",
    "density": "density",
    "densities": "density",
    "selected": "selected",
}


def quantity_of(which: str) -> str:
    """Return the quantity that `which` spells."""
    return QUANTITIES[as_choice(which, "which", QUANTITIES)]


def check_level(level: float) -> None:
    """Raise unless `level` is a probability."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level!r}. Write 0.95 for 95%.")


class Statistics:
    """The draws of a result and their summaries.

    Each method's `which` is "fractions" of the population, "rates" (expected numbers of objects,
    detected or not), "density" (fractions per unit volume) or "selected" (fractions of the
    detected objects).
    """

    bins: Bins
    n_chains: int
    samples: Array

    @property
    def chains(self) -> Array:
        """The fractions, of shape (n_chains, draws per chain, K)."""
        return self._by_chain(self.samples)

    @property
    def mean(self) -> Array:
        """The posterior mean of each fraction."""
        return self._moments("fractions")[0]

    @property
    def median(self) -> Array:
        """The posterior median of each fraction. Medians need not sum to one."""
        return np.median(self.samples, axis=0)

    @property
    def std(self) -> Array:
        """The posterior standard deviation of each fraction."""
        return self._moments("fractions")[1]

    def density(self) -> Array:
        """Return the fractions per unit volume, of shape (n_draws, K)."""
        return self.samples / self.bins.volumes

    def draws(self, which: str = "fractions") -> Array:
        """Return the draws of a quantity, of shape (n_draws, K)."""
        quantity = quantity_of(which)
        if quantity == "density":
            return self.density()
        return self.samples if quantity == "fractions" else getattr(self, quantity)

    def cov(self, which: str = "fractions") -> Array:
        """Return the posterior covariance between the bins, of shape (K, K)."""
        check_size(self.bins.K**2, "The covariances", "Merge bins with rebin(...) first.")
        return np.atleast_2d(np.cov(self.draws(which), rowvar=False))

    def corr(self, which: str = "fractions") -> Array:
        """Return their correlations; NaN for a bin that does not vary."""
        covariance = self.cov(which)
        spread = np.sqrt(np.diagonal(covariance))
        spread = np.where(spread > 0, spread, np.nan)
        return covariance / spread / spread[:, None]

    def quantile(self, q: Any, which: str = "fractions") -> Array:
        """Return the quantiles `q`, between 0 and 1, of each bin: shape ``(*q.shape, K)``."""
        q = as_float(q, "q")
        refuse(~((q >= 0) & (q <= 1)), q, "q is not between 0 and 1", "Write 0.95 for 95%.")
        return np.quantile(self.draws(which), q, axis=0)

    def interval(
        self, level: float = 0.68, kind: str = "central", which: str = "fractions"
    ) -> Array:
        """Return the lower and upper ends of each bin's credible interval: shape (2, K).

        Parameters
        ----------
        level : float
            The probability inside the interval.
        kind : {"central", "hdi"}
            Equal tails, or the shortest interval.
        which : str

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods(np.eye(2), weights=[30, 70]), rng=0)
        >>> lower, upper = result.interval(0.95)
        >>> lower.round(1), upper.round(1)
        (array([0.2, 0.6]), array([0.4, 0.8]))
        """
        check_level(level)
        if as_choice(kind, "kind", ("central", "hdi")) == "central":
            return self.quantile([(1 - level) / 2, (1 + level) / 2], which)
        ordered = np.sort(self.draws(which), axis=0)
        span = ceil(level * len(ordered)) - 1
        first = np.argmin(ordered[span:] - ordered[: len(ordered) - span], axis=0)
        return np.take_along_axis(ordered, np.stack([first, first + span]), axis=0)

    def functional(self, f: Callable[[Array], Any], which: str = "fractions") -> Array:
        """Return ``f(draw)`` for every draw, where a draw has shape (K,).

        Examples
        --------
        >>> from binference import Bins, Likelihoods, infer
        >>> bins = Bins([0, 2, 4])
        >>> result = infer(Likelihoods(np.eye(2), bins, weights=[500, 500]), rng=0)
        >>> result.functional(lambda rho: rho @ bins.centers).mean().round(1)
        np.float64(2.0)
        """
        return np.array([f(draw) for draw in self.draws(which)])

    def _moments(self, which: str) -> tuple[Array, Array]:
        draws = self.draws(which)
        return draws.mean(axis=0), draws.std(axis=0)

    def _by_chain(self, draws: Array) -> Array:
        return draws.reshape(self.n_chains, -1, *draws.shape[1:])
