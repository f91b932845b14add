"""The random-walk smoothness prior."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, reduce
from math import prod
from typing import Any

import numpy as np

from binference._checks import as_count, as_positive
from binference._types import Array
from binference.priors.base import Support
from binference.priors.hyperpriors import HalfNormal, as_hyperprior
from binference.priors.logistic import LogisticPrior, field_group, grid_modes, per_bin_modes
from binference.priors.modes import Group

_MAX_GRID = 40_000


@dataclass(frozen=True, repr=False, eq=False)
class LogisticRandomWalk(LogisticPrior):
    """A smooth population: the log density is a random walk along each axis.

    It penalises the square of a derivative in the bins' measure, with each axis scaled to unit
    length. So its meaning does not depend on the number or the widths of the bins.

    Parameters
    ----------
    order : {1, 2, 3}
        The derivative. Where the data end, order 1 goes on level, order 2 as an exponential and
        order 3 as a Gaussian.
    scale : float or hyperprior
        The root-mean-square size of the walk, in e-folds of the density.
    mean : array_like of shape (K,), optional
        The log of the fractions that the walk departs from. By default the density is flat.
    trend_scale : float
        The same size for the polynomial trends that the derivative does not penalise.
    roughness : bool, float or hyperprior, optional
        The standard deviation of an independent term in each bin, which lets sharp features
        through. True means ``HalfNormal(0.5)``.
    rates, level_scale
        As for `LogisticNormal`.

    Examples
    --------
    >>> from binference import Bins, Likelihoods, LogisticRandomWalk, infer
    >>> measured = np.random.default_rng(0).normal(1.5, 0.6, 500)
    >>> data = Likelihoods.from_gaussian(measured, 0.2, Bins.linear(0, 3, 8))
    >>> result = infer(data, LogisticRandomWalk(roughness=True), rng=0)
    >>> round(float(result.mean @ data.bins.centers), 1), sorted(result.hyperparameters)
    (1.5, ['roughness', 'scale'])
    """

    order: int = 2
    scale: Any = field(default=HalfNormal(8.0))
    mean: Any = None
    trend_scale: float = 3.0
    roughness: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if as_count(self.order, "order") > 3:
            raise ValueError(f"order must be 1, 2 or 3, not {self.order}.")
        self._set("order", int(self.order))
        self._set("scale", as_hyperprior(self.scale, "scale"))
        self._set("trend_scale", as_positive(self.trend_scale, "trend_scale"))
        roughness = HalfNormal(0.5) if self.roughness is True else self.roughness
        wanted = np.iterable(roughness) or roughness
        self._set("roughness", as_hyperprior(roughness, "roughness") if wanted else None)

    def _groups(self, support: Support) -> list[Group]:
        support.bins.require_ordered("LogisticRandomWalk")
        basis = support.basis
        if (cells := prod(map(len, basis.knots))) > _MAX_GRID:
            raise ValueError(
                f"LogisticRandomWalk serves grids of at most {_MAX_GRID} cells, masked ones "
                f"included, not {cells}. Use wider bins."
            )
        axes = zip(basis.knots, basis.cells.u_edges, strict=True)
        penalties, shapes = zip(
            *(_axis_modes(k, edges, self.order) for k, edges in axes), strict=True
        )
        penalty = reduce(np.add.outer, penalties)
        walk = grid_modes(support, list(shapes), np.argwhere(penalty > 0))
        walk /= np.sqrt(penalty[penalty > 0] * _mean_square(self.order, penalty.ndim))[:, None]
        if len(walk) > walk.shape[1]:  # masked cells are integrated out
            walk = np.asarray(np.linalg.qr(walk, mode="r"))
        trend = grid_modes(support, list(shapes), np.argwhere(penalty == 0)[1:])
        groups = [
            Group(walk, self.scale, "scale"),
            Group(trend * self.trend_scale / np.sqrt(max(1, len(trend)))),
        ]
        if self.roughness is not None:
            spread = per_bin_modes(support)
            groups.insert(
                0, field_group(spread.T @ spread, self.roughness, "roughness", self.rates)
            )
        return groups


def _axis_modes(knots: Array, edges: Array, order: int) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenfunctions of the integrated squared derivative.

    The axis is scaled to [0, 1], and each function has a mean square of one. The first `order` are
    the polynomials of rising degree, with eigenvalue zero.
    """
    t = (knots - edges[0]) / (edges[-1] - edges[0])
    cells = np.diff(np.concatenate([[0], (t[1:] + t[:-1]) / 2, [1]]))
    root, n_free = np.sqrt(cells), min(order, len(t))
    polynomials = np.linalg.qr(root[:, None] * np.vander(t, n_free, increasing=True))[0]
    # Sum white noise `order` times, undoing one divided difference each time. Unlike the penalty's
    # own matrix, this gives the largest features to full precision on any grid.
    walks = np.eye(max(0, len(t) - order))
    for lag in range(order, 0, -1) if len(walks) else ():
        spans = (t[lag:] - t[:-lag]) / lag
        steps = walks * (np.sqrt(spans) if lag == order else spans)
        walks = np.cumsum(np.pad(steps, ((0, 0), (1, 0))), axis=1)
    walks = walks.reshape(-1, len(t)) * root
    _, sizes, shapes = np.linalg.svd(
        walks - walks @ polynomials @ polynomials.T, full_matrices=False
    )
    penalty = np.append(np.zeros(n_free), (sizes + 1e-100) ** -2.0)
    return penalty, np.vstack([polynomials.T, shapes]) / root


@cache
def _mean_square(order: int, ndim: int) -> float:
    """Return the mean square of the walk with unit increments, on a fixed reference grid."""
    edges = np.linspace(0, 1, (65, 33, 17, 9)[min(ndim, 4) - 1])
    penalty = reduce(
        np.add.outer, ndim * [_axis_modes((edges[1:] + edges[:-1]) / 2, edges, order)[0]]
    )
    return float(np.sum(1 / penalty[penalty > 0]))
