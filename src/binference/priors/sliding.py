"""Coordinates in which a whole branch of a tree can slide towards zero.

Under a weak branch above stronger ones, the leaves vanish together with their proportions fixed.
In the leaves' own coordinates, each folded differently, that path is a thin and bent ridge. So the
branch's mass gets a coordinate, and its members keep theirs only as weights that divide it. Their
sum is then redundant, and is held by a Gamma distribution that leaves everything else unchanged.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from binference._types import Array
from binference.priors.base import Chart, Frame, Pullback

_LOOSE = 0.1  # a mass whose log has a smaller variance stays clear of zero


class WeakBranches(NamedTuple):
    """The root, then the branches weaker than those directly below them, the largest first.

    Attributes
    ----------
    inside : ndarray of bool of shape (n, size)
        The leaves under each.
    inflow, outflow : ndarray of shape (n,)
        Its own concentration, and the sum of those directly below.
    """

    inside: Array
    inflow: Array
    outflow: Array


class SlidingChart:
    """The log weights of the leaves of a chart of log counts, and then those of some branches.

    Parameters
    ----------
    chart : Chart
    inside : ndarray of bool of shape (n, chart.ndim)
        The leaves under each branch, the largest first.
    anchors : ndarray of shape (n,)
        The Gamma shape of the sum of the weights that divide each branch.
    """

    def __init__(self, chart: Chart, inside: Array, anchors: Array) -> None:
        self._chart, self._inside, self._anchors = chart, inside.astype(float), anchors
        self._size, self.ndim = chart.ndim, chart.ndim + len(inside)
        self.hyperparameters = chart.hyperparameters
        owner = _owners(inside)
        self._members = np.argsort(owner, kind="stable")[(owner < 0).sum() :]
        self._owners = owner[self._members]
        self._starts = self._owners.searchsorted(np.arange(len(inside)))

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        counts, log_sums, shares = self.divide(x)
        logs, inner = self._chart.transform(counts)

        def pullback(gradient: Array) -> Array:
            leaves = inner(gradient)
            branches = leaves @ self._inside.T
            by_sum = self._anchors - np.exp(log_sums) - branches
            total = np.concatenate([leaves, branches], axis=-1)
            total[..., self._members] += by_sum[..., self._owners] * shares
            return total

        return logs, pullback

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the log density, up to a constant. The Jacobian is one."""
        counts, log_sums, _ = self.divide(x)
        held = log_sums @ self._anchors - np.exp(log_sums).sum(axis=-1)
        return self._chart.log_density_unconstrained(counts) + held

    def divide(self, x: Array) -> tuple[Array, Array, Array]:
        """Return the log counts, the log sum of each branch's weights, and their shares of it."""
        x = x.astype(float)  # single precision would round the proportions of a vanishing branch
        weights = x[..., self._members]
        log_sums = np.logaddexp.reduceat(weights, self._starts, axis=-1)
        counts = x[..., : self._size] + (x[..., self._size :] - log_sums) @ self._inside
        return counts, log_sums, np.exp(weights - log_sums[..., self._owners])


def sliding_frame(frame: Frame, weak: WeakBranches, data: Array) -> Frame:
    """Give a coordinate to each weak branch that the data may leave empty.

    `frame` is one of log counts, with a dense precision; `data` is the likelihood's precision.
    """
    logs = np.where(weak.inside, frame.start, -np.inf)
    log_masses = np.logaddexp.reduce(logs, axis=1)
    slopes = np.exp(logs - log_masses[:, None])
    variances = (slopes.T * np.linalg.solve(data + frame.precision, slopes.T)).sum(axis=0)
    chosen = variances > _LOOSE
    if not chosen[1:].any():
        return frame
    chosen[0] = True  # or the known total would tie the outermost branches together
    inside, log_masses = weak.inside[chosen], log_masses[chosen]
    (n, size), owner = inside.shape, _owners(inside)
    start = np.append(frame.start, log_masses) - np.append(log_masses, 0)[owner]
    members = owner == np.arange(n)[:, None]
    shares = np.exp(np.where(members, start, -np.inf))
    jacobian = np.eye(size + n, size) + (np.eye(n, size + n, size) - shares).T @ inside
    # The weights are independent if their sum's shape adds the objects that tell members apart.
    # Exactly assigned objects would give each weight the precision `objects * share * (1 - share)`.
    told = members @ (jacobian @ data * jacobian).sum(axis=1)
    objects = np.maximum(told, 0) / ((shares * (1 - shares)).sum(axis=1) + 1e-12)
    anchors = weak.outflow[chosen] + objects
    exponents = np.append(frame.exponents, weak.inflow[chosen])
    exponents[size] += data.sum()  # the objects keep the total from zero
    held = (shares.T * np.maximum(anchors, 0.5)) @ shares
    return frame._replace(
        chart=SlidingChart(frame.chart, inside, anchors),
        start=start + np.append(np.log(np.maximum(anchors, 1)), 0)[owner],
        precision=jacobian @ frame.precision @ jacobian.T + held,
        exponents=exponents,
        log_constant=frame.log_constant - gammaln(anchors).sum(),
    )


def _owners(inside: Array) -> Array:
    """Return the nearest branch above each leaf and then each branch, or -1 if there is none."""
    owner = np.full(sum(inside.shape), -1)
    for branch, leaves in enumerate(map(np.flatnonzero, inside)):
        owner[inside.shape[1] + branch] = owner[leaves[0]]
        owner[leaves] = branch
    return owner
