"""The move that passes objects between two bins which the data hardly tell apart."""

from __future__ import annotations

from copy import copy

import numpy as np
from scipy.special import betaln

from binference import conjugate
from binference._types import Array
from binference.model import squares
from binference.model.coordinates import Coordinates, log_posterior
from binference.rows.overlap import closest_pairs
from binference.rows.term import Expansion, FixedRows, Term
from binference.samplers.dynamics import metropolis

_RARE = 0.002  # under a smaller exponent, gradients seldom carry a bin between absent and present
THIN = 0.2  # under a smaller exponent, the two ends of a ridge can be separate modes
_LONG_RIDGE, _SHORT_RIDGE = 15.0, 4.0  # in knees


class Transfer:
    """Hold the sum of two detected rates, and propose their split afresh.

    Half of the proposals come from the prior's own Beta distribution. They are accepted wherever
    the likelihood is flat, and so cross between the modes in which one bin or the other holds
    everything. The rest are uniform in the log-odds, down to a fraction of an object. They bring
    back a rare bin that the prior has emptied, and let the first kind empty it again.

    Attributes
    ----------
    pairs : ndarray of int of shape (n, 2)
        The pairs for which the move can help: there may be none.
    need : float
        About how many moves should go with each Hamiltonian transition.
    """

    def __init__(self, coordinates: Coordinates, term: FixedRows, centre: Expansion) -> None:
        self._coordinates = coordinates
        index, cosine, contrast = closest_pairs(term, centre, max(1, coordinates.n_exchangeable))
        exponents, counts = coordinates.exponents[index], centre.rates[index]
        # The log-likelihood that it costs to empty either bin into the other, and what the prior
        # pays back for it.
        cost = 0.5 * counts**2 * contrast[:, None]
        can_empty = cost < 6 - np.log(exponents)
        total = counts.sum(axis=1)
        # How much gradients alone would struggle, from 0 to 1: with a long ridge between two bins
        # that can each take everything, and with the barrier between absent and present.
        sparse = (exponents < THIN).any(axis=1)
        twins = can_empty.all(axis=1) & (cosine > np.where(sparse, 0.9, 0.999))
        rare = (can_empty * np.minimum(1, _RARE / exponents) ** 2).max(axis=1, initial=0)
        need = np.maximum(twins * total / (total + 100), rare * np.maximum(cosine, 0.05))
        useful = (need > 0.003) & (cosine > 1e-3) & (need.sum() > 0.05)
        self.pairs, self._exponents = index[useful], exponents[useful]
        self._log_beta = betaln(*self._exponents.T)
        self.need = float(need[useful].sum())
        self._cumulative = np.cumsum(need[useful]) / self.need
        same = index[twins & (cosine > 1 - 1e-5)]
        lengths = squares.diagonal(coordinates.covariance)[same].min(axis=1, initial=np.inf) ** 0.5
        self._ridges = same[lengths > _LONG_RIDGE]

    def through(self, coordinates: Coordinates) -> Transfer:
        """Return the same moves for `coordinates` that mix the pairs with all the other axes."""
        moves = copy(self)
        moves._coordinates, moves._ridges = coordinates, self._ridges[:0]
        return moves

    def shortened(self, covariance: Array) -> Array:
        """Return a covariance of `x` without the longest ridges, which this move covers alone.

        Between identical columns the posterior is flat up to a sheer edge. Trajectories on the
        scale of such a ridge would all run into it.
        """
        if not len(self._ridges):
            return covariance
        first, second = self._ridges.T
        if covariance.ndim == 1:
            on_ridge = np.isin(np.arange(len(covariance)), self._ridges)
            return np.where(on_ridge, np.minimum(covariance, _SHORT_RIDGE**2), covariance)
        # Condition on each pair's difference, as if it had been measured with an error.
        cross = covariance[first] - covariance[second]
        own = cross[:, first] - cross[:, second] + _SHORT_RIDGE**2 * np.eye(len(cross))
        return covariance - cross.T @ np.linalg.solve(own, cross)

    def __call__(self, term: Term, x: Array, n_moves: int, rng: np.random.Generator) -> Array:
        """Make `n_moves` moves in each chain, between pairs drawn independently."""
        chart, chain = self._coordinates.chart, np.arange(len(x))[:, None]
        y = start = self._coordinates.unfold(x)[0]
        value = log_posterior(chart, term, y)
        picks = self._cumulative[:-1].searchsorted(rng.random((n_moves, len(x))))
        gammas = conjugate.log_gamma_draws(self._exponents[picks], rng=rng)
        for pick, gamma, even in zip(picks, gammas, rng.uniform(-3, 1, picks.shape), strict=True):
            pair = self.pairs[pick]
            logs = y[chain, pair]
            total = np.logaddexp(*logs.T)
            reach = np.logaddexp(total + 1.5, 1)
            odds = np.where(even > -1, even * reach, gamma[:, 0] - gamma[:, 1])
            shares = -np.logaddexp(0, odds[:, None] * [-1, 1])
            proposal = y.copy()
            proposal[chain, pair] = total[:, None] + shares
            new = log_posterior(chart, term, proposal)
            back, forth = self._log_proposal(np.stack([logs - total[:, None], shares]), pick, reach)
            take = metropolis(new - value + back - forth, rng)
            y, value = np.where(take[:, None], proposal, y), np.where(take, new, value)
        before, after = self._coordinates.fold(start), self._coordinates.fold(y)
        return np.where(after == before, x, after)

    def _log_proposal(self, shares: Array, pick: Array, reach: Array) -> Array:
        """Return the log density of the log-odds, from the logs of the two shares."""
        beta = np.einsum("...j,...j->...", shares, self._exponents[pick]) - self._log_beta[pick]
        inside = np.abs(shares[..., 0] - shares[..., 1]) <= reach
        return np.logaddexp(beta, np.where(inside, -np.log(2 * reach), -np.inf))
