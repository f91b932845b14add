"""Coordinates for a Gaussian field whose bins differ by large, independent factors.

Such a field is as spiky as a thin Dirichlet prior. Where the data confuse neighbours, its ridges
are straight in the counts and sharply bent in their logs, so it is sampled as log counts too.
"""

from __future__ import annotations

import numpy as np
from scipy.special import gammaln

from binference._types import Array
from binference.priors.base import BARRIER, Evidence, Frame, Pullback
from binference.priors.modes import Groups
from binference.priors.simplex import log_sum, normalised

_SPIKY = 1.5  # in e-folds, the least s.d. of any mode
_FEWEST_MODES = 6  # fewer leave the scale so uncertain that these coordinates make a funnel


def is_spiky(groups: Groups, u: Array) -> bool:
    """Say whether the field, at `u`, has one scale and large modes that span all fractions."""
    n, size = groups.modes.shape
    if len(groups.groups) != 1 or groups.groups[0].spectrum or n != size - 1 or n < _FEWEST_MODES:
        return False
    spread = np.linalg.norm(groups.modes, axis=1) * np.exp(groups.log_scales(u)[0])
    return bool(spread.min() > _SPIKY)


class CountsChart:
    """The logs of the detected counts, whose free scale is Gamma(`total`), then `u`."""

    def __init__(self, mean: Array, groups: Groups, efficiency: Array, total: float) -> None:
        self._groups, self._total, self._size = groups, total, len(mean)
        self._shift, self.ndim = np.log(efficiency), len(mean) + len(groups.hyperpriors)
        self._mean, self.unmixing = mean + self._shift, np.linalg.pinv(groups.modes)

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        y, u = x[..., : self._size], x[..., self._size :]
        log_scales, through_scales = self._groups.log_scales(u)
        inverse = np.exp(-log_scales)
        white = (y - self._mean) @ self.unmixing * inverse
        own = self._total * np.exp(normalised(y)) - np.exp(y) - (white * inverse) @ self.unmixing.T
        by_u = through_scales(white * white - 1) + self._groups.hyper_gradient(u)
        return y - self._shift, lambda gradient: np.concatenate([gradient + own, by_u], axis=-1)

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the log density of the prior in these coordinates, up to a constant."""
        y, u = x[..., : self._size], x[..., self._size :]
        log_scales = self._groups.log_scales(u)[0]
        white = (y - self._mean) @ self.unmixing * np.exp(-log_scales)
        scale = self._total * log_sum(y)[..., 0] - np.exp(y).sum(axis=-1)
        field = -(0.5 * white * white + log_scales).sum(axis=-1)
        return field + scale + self._groups.hyper_log_density(u)

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return the hyperparameters that are inferred, by name."""
        return self._groups.named(x[..., self._size :])


def counts_frame(
    mean: Array, groups: Groups, evidence: Evidence, u: Array, information: Array
) -> Frame:
    """Return the `CountsChart` around the centre, where the likelihood has `information`.

    The field's own mode lies in a corner, and would hide how far its empty bins can fill.
    """
    counts = np.exp(evidence.log_values) * evidence.efficiency
    size, total = len(mean), float(counts.sum())
    chart = CountsChart(mean, groups, evidence.efficiency, total)
    root = chart.unmixing * np.exp(-groups.log_scales(u)[0])
    precision = np.eye(chart.ndim) * size
    precision[:size, :size] = information + root @ root.T + np.outer(counts, counts / total)
    precision[:size, :size] += BARRIER * np.eye(size)
    # The tail of an empty bin is about as long as the field's s.d.
    exponents = np.append(np.linalg.norm(root, axis=1), np.full(len(u), np.nan))
    volume = np.log(np.linalg.svd(groups.modes, compute_uv=False)).sum() + 0.5 * np.log(size)
    constant = -0.5 * groups.n_modes * np.log(2 * np.pi) - volume - gammaln(total)
    start = np.append(np.log(counts), u)
    return Frame(chart, start, precision, exponents, n_informed=chart.ndim, log_constant=constant)
