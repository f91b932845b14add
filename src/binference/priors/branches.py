"""The Dirichlet tree on a table of branches: the one implementation behind every tree prior."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from binference import conjugate
from binference._types import Array, Seed
from binference.priors.dirichlet import BoundDirichlet, expected_log_shares, modal_shares, shares_or
from binference.priors.intervals import Intervals
from binference.priors.kernel import ConjugatePrior
from binference.priors.sliding import WeakBranches
from binference.rows.term import DENSE_LIMIT


class Branches(NamedTuple):
    """A tree whose nodes are runs ``order[start:stop]`` of its leaves.

    Attributes
    ----------
    order : ndarray of int of shape (size,)
        The leaves, from left to right.
    child, parent : ndarray of int of shape (n, 2)
        The start and stop of the node at each end of each branch.
    alpha : ndarray of shape (n,)
        The concentration of each branch.
    """

    order: Array
    child: Array
    parent: Array
    alpha: Array

    def subdivided(self, owner: Array, shares: Array) -> Branches:
        """Replace each leaf by the leaves whose `owner` it is, which share its concentration."""
        place = np.argsort(self.order)[owner]
        order = np.argsort(place, kind="stable")
        place = place[order]
        moved = place.searchsorted(np.arange(len(self.order) + 1))
        alpha, is_leaf = np.ones(len(self.order)), np.diff(self.child)[:, 0] == 1
        alpha[self.child[is_leaf, 0]] = self.alpha[is_leaf]
        return Branches(
            order,
            np.vstack([moved[self.child], np.arange(len(order))[:, None] + [0, 1]]),
            moved[np.vstack([self.parent, place[:, None] + [0, 1]])],
            np.append(self.alpha, alpha[place] * shares[order]),
        ).simplified()

    def simplified(self) -> Branches:
        """Drop the branches that hold nothing, or all of their parent."""
        keep = (self.child[:, 0] < self.child[:, 1]) & (self.child != self.parent).any(axis=1)
        return Branches(self.order, self.child[keep], self.parent[keep], self.alpha[keep])

    def bind(self, active: Array) -> ConjugatePrior:
        """Return the prior on the `active` leaves.

        Each branch loses the part of its concentration that the others held on average. The means
        then keep their proportions, and a tree that is a Dirichlet prior is pruned as one.
        """
        if active.sum() == 1:
            return BoundDirichlet(np.ones(1))
        whole = BoundTree(self)
        if active.all():
            return whole
        log_mean, kept = whole.log_mean(), active[self.order]
        moved = np.append(0, np.cumsum(kept))
        seen, both = (whole.below.log_sum(log_mean + lost) for lost in (-1e300 * ~active, 0))
        order = (np.cumsum(active) - 1)[self.order[kept]]
        alpha = np.maximum(self.alpha * np.exp(seen - both), 1e-300)
        return BoundTree(Branches(order, moved[self.child], moved[self.parent], alpha).simplified())


class BoundTree(ConjugatePrior):
    """Independent Dirichlet priors on the way that each node divides its mass among its children.

    The kernel is ``prod(mass**power)`` over all nodes but the root. A node's power is the
    concentration of its own branch less those of its children's.

    Parameters
    ----------
    branches : Branches
        With at least two children at every node that is not a leaf.
    """

    def __init__(self, branches: Branches) -> None:
        order, child, parent, self._alpha = self.branches = branches
        self.size, self.below = len(order), Intervals(child, order)
        self._n_leaves = child[:, 1] - child[:, 0]
        key = np.array([self.size + 1, 1])
        nodes, node, widths = np.unique(parent @ key, return_inverse=True, return_counts=True)
        # Nodes with equally many children are handled together, as the rows of one array.
        by_node = np.argsort(node, kind="stable")
        self._families = [
            by_node[widths[node[by_node]] == width].reshape(-1, width)
            for width in np.unique(widths)
        ]
        outflow, is_leaf = np.bincount(node, self._alpha), self._n_leaves == 1
        self.degree = float(outflow[nodes.searchsorted(self.size)])
        self.log_constant = -sum(
            float(conjugate.ln_multivariate_beta(self._alpha[family]).sum())
            for family in self._families
        )
        self.exponents = np.empty(self.size)
        self.exponents[order[child[is_leaf, 0]]] = self._alpha[is_leaf]
        inner, inflow = child[~is_leaf], self._alpha[~is_leaf]
        powers = inflow - outflow[nodes.searchsorted(inner @ key)]
        matters = np.abs(powers) > 1e-13 * inflow
        self._inner, self._inflow, self._powers = inner[matters], inflow[matters], powers[matters]
        self._nodes = Intervals(self._inner, order) if matters.any() else None

    def log_kernel(self, log_values: Array) -> Array:
        """Return the log of the kernel."""
        leaves = log_values @ self.exponents
        if self._nodes is None:
            return leaves
        return leaves + self._nodes.log_sum(log_values) @ self._powers

    def kernel_gradient(self, log_values: Array) -> Array:
        """Return its gradient in the log values."""
        if self._nodes is None:
            return self.exponents
        return self.exponents + self._nodes.log_sum_gradient(log_values, self._powers)

    def kernel_precision(self, log_values: Array, floor: float) -> Array:
        """Return the precision that gives each branch's log share its concentration."""
        if self._nodes is None or self.size > DENSE_LIMIT:
            return super().kernel_precision(log_values, floor)
        order, child, parent, alpha = self.branches

        def slopes(ends: Array) -> Array:
            log_mass = Intervals(ends, order).log_sum(log_values)
            return np.exp(np.where(self._inside(ends), log_values - log_mass[:, None], -np.inf))

        alpha, total = np.maximum(alpha, floor), slopes(np.array([[0, self.size]]))
        root = np.sqrt(alpha)[:, None] * (slopes(child) - slopes(parent))
        return root.T @ root + alpha[np.diff(parent)[:, 0] == self.size].sum() * total.T @ total

    def weak_branches(self) -> WeakBranches | None:
        """Return the branches with less concentration than those directly below them, if any."""
        weak = np.flatnonzero(self._powers < 0)
        if not len(weak) or self.size > DENSE_LIMIT:
            return None
        weak = weak[np.argsort(-np.diff(self._inner[weak])[:, 0], kind="stable")]
        inside = self._inside(np.vstack([[0, self.size], self._inner[weak]]))
        inflow = np.append(self.degree, self._inflow[weak])
        return WeakBranches(inside, inflow, inflow - np.append(0, self._powers[weak]))

    def unbounded_density(self) -> bool:
        """Say whether any branch has less concentration than it has leaves."""
        return bool((self._alpha < self._n_leaves * (1 - 1e-13)).any())

    def log_mean(self) -> Array:
        """Return the log of the prior mean, which may be too small to hold itself."""
        return self._descend(_log_mean_shares, self._alpha)

    def posterior_logs(self, counts: Any, rng: Seed, exposure: Array | None = None) -> Array:
        """Draw the logs of one population for each vector of counts."""
        generator = np.random.default_rng(rng)
        return self._descend(
            lambda alpha: conjugate.log_dirichlet_draws(alpha, rng=generator), self._updated(counts)
        )

    def posterior_mean(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the posterior mean of the fractions."""
        return np.exp(self._descend(_log_mean_shares, self._updated(counts)))

    def expected_logs(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the posterior mean of their logs."""
        return self._descend(expected_log_shares, self._updated(counts))

    def log_marginal(self, counts: Any, exposure: Array | None = None) -> Array:
        """Return the log probability of one sequence of objects with these counts."""
        nodes = self._by_node(self._alpha, self._counts_below(counts))
        return np.sum([conjugate.dirichlet_categorical_log_marginal(*n).sum(-1) for n in nodes], 0)

    def _mode(self, counts: Any, exposure: Array | None) -> Array:
        with np.errstate(divide="ignore"):
            shares = self._per_branch(modal_shares, self._updated(counts), self._n_leaves)
            return np.exp(self.below.spread(np.log(shares)))

    def _log_density(self, value: Array) -> Array:
        # An empty node's shares are taken at their mean, as the density has no single limit there.
        shares = self._per_branch(shares_or, self.below.sum(value), self._alpha)
        terms = xlogy(self._alpha - self._n_leaves, shares)
        vanishes = (terms == -np.inf).any(axis=-1, keepdims=True)
        return np.where(vanishes, -np.inf, terms).sum(axis=-1) + self.log_constant

    def _inside(self, ends: Array) -> Array:
        place = np.argsort(self.branches.order)
        return (ends[:, :1] <= place) & (place < ends[:, 1:])

    def _counts_below(self, counts: Any) -> Array:
        return self.below.sum(self._as_counts(counts))

    def _updated(self, counts: Any) -> Array:
        return self._alpha + self._counts_below(counts)

    def _by_node(self, *arrays: Array) -> Iterator[list[Array]]:
        return ([array[..., family] for array in arrays] for family in self._families)

    def _per_branch(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Apply a function of the last axis to the branches of each node."""
        out = np.empty(arrays[0].shape)
        for family, parts in zip(self._families, self._by_node(*arrays), strict=True):
            out[..., family] = function(*parts)
        return out

    def _descend(self, log_shares: Callable[[Array], Array], alpha: Array) -> Array:
        """Sum the branches' log shares along the path to each leaf."""
        return self.below.spread(self._per_branch(log_shares, alpha))


def _log_mean_shares(alpha: Array) -> Array:
    return np.log(alpha) - np.log(alpha.sum(axis=-1, keepdims=True))
