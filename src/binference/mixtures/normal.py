"""Normal components, in any dimension."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import isqrt
from typing import Any

import numpy as np
from scipy.special import gammaln, log_ndtr, ndtri_exp, roots_sh_legendre

from binference._checks import as_float, as_positive, refuse
from binference._types import Array
from binference.mixtures import matrices
from binference.mixtures.family import Family, Groups
from binference.mixtures.matrices import apply, cholesky, inverse, log_volume, triangle

_gauss_rule = cache(roots_sh_legendre)


@dataclass(frozen=True, eq=False)
class Normal(Family):
    """Normal components with free means and covariances, under a hierarchical base measure.

    With R the width of `limits` along each axis, a component's mean is normal about their
    centre, with standard deviation R. Its precision is ``W(shape, scale)``, and the `scale` that
    all components share is ``W(scale_shape, 100 * scale_shape / shape / R**2)``. Here ``W(c, C)``
    is the Wishart with 2c degrees of freedom and mean c / C; in one dimension, Gamma(c, rate C).

    Parameters
    ----------
    limits : array_like of shape (2,) or (2, ndim), optional
        The lower and the upper end of the plausible values. By default, those of the bins or the
        data. On bins they are in the coordinate of the measure, such as the log of the value.
    shape, scale_shape : float, optional
        By default ``2 + ndim / 2`` and ``ndim / 2``.
    scale : float or array_like of shape (ndim, ndim), optional
        A fixed scale, in place of the learned one.

    Examples
    --------
    >>> Normal(limits=(0, 10)).for_data(np.ones((1, 1)), None).shape
    2.5
    """

    limits: Any = None
    shape: Any = None
    scale_shape: Any = None
    scale: Any = None

    def for_data(self, values: Array, limits: Array) -> Normal:
        """Return the family with every default filled in."""
        ndim = values.shape[1]
        ends = as_float(limits if self.limits is None else self.limits, "limits")
        if ends.shape not in ((2,), (2, ndim)):
            raise ValueError(f"limits must have shape (2,) or (2, {ndim}), not {ends.shape}.")
        ends = ends.reshape(2, -1) + np.zeros(ndim)
        width = ends[1] - ends[0]
        way_out = "Pass prior=MFM(family=Normal(limits=(lower, upper))), with lower < upper."
        refuse(~((width > 1e-100) & (width < 1e100)), width, "The range is unusable", way_out)
        return replace(
            self,
            limits=ends,
            shape=_as_shape(self.shape, "shape", 2 + ndim / 2, ndim),
            scale_shape=_as_shape(self.scale_shape, "scale_shape", ndim / 2, ndim),
            scale=None if self.scale is None else _as_scale(self.scale, ndim),
        )

    @cached_property
    def _centre(self) -> Array:
        return self.limits.mean(axis=0)

    @cached_property
    def _width(self) -> Array:
        return self.limits[1] - self.limits[0]

    @cached_property
    def _scale_rate(self) -> Array:
        return np.diag(100 * self.scale_shape / self.shape / self._width**2)

    def log_density(self, parameters: Array, values: Array) -> Array:
        """Return the log density of each value under each component."""
        mean, covariance = unpack(parameters)
        root, (n, ndim) = cholesky(covariance), mean.shape
        whitening = matrices.invert(root) * np.sqrt(0.5)
        affine = np.concatenate([whitening, -apply(whitening, mean)[..., None]], axis=-1)
        points = np.concatenate([values, np.ones((*values.shape[:-1], 1))], axis=-1).mT
        offsets = (affine.reshape(-1, ndim + 1) if values.ndim == 2 else affine) @ points
        squares = np.square(offsets, out=offsets).reshape(n, ndim, -1)
        logs = squares[:, 0] if ndim == 1 else squares.sum(axis=1)
        peak = -log_volume(root) - ndim * np.log(2 * np.pi) / 2
        return np.subtract(peak[:, None], logs, out=logs)

    def draw_prior(self, hyper: Array, rng: np.random.Generator) -> Array:
        """Draw components from the base measure."""
        mean = self._centre + self._width * rng.standard_normal((len(hyper), len(self._width)))
        shape = np.full(len(hyper), self.shape)
        return pack(mean, inverse(matrices.wishart(shape, self._scales(hyper), rng)))

    def log_prior(self, parameters: Array, hyper: Array) -> Array:
        """Return the log density of the base measure, in the mean and the covariance."""
        (mean, covariance), scale = unpack(parameters), self._scales(hyper)
        ndim = mean.shape[1]
        constant = gammaln(self.shape - np.arange(ndim) / 2).sum()
        constant += ndim * (ndim - 1) / 4 * np.log(np.pi)
        return (
            matrices.log_normal(np.diag(self._width), mean - self._centre)
            + 2 * self.shape * log_volume(cholesky(scale))
            - (2 * self.shape + ndim + 1) * log_volume(cholesky(covariance))
            - np.einsum("tij,tij->t", scale, inverse(covariance))
            - constant
        )

    def spread(self, parameters: Array) -> Array:
        """Return the Cholesky factors of the inverse Fisher information."""
        root = cholesky(unpack(parameters)[1])
        n, ndim, _ = root.shape
        rows, columns, _ = triangle(ndim)
        # A covariance L L' varies as L Z L', for symmetric noise Z with variance 2 on its diagonal.
        left, right = root[:, rows], root[:, columns]
        block = left[..., rows] * right[..., columns] + left[..., columns] * right[..., rows]
        spread = np.zeros((n, parameters.shape[1], parameters.shape[1]))
        spread[:, :ndim, :ndim] = root
        spread[:, ndim:, ndim:] = block * np.where(rows == columns, np.sqrt(0.5), 1.0)
        return spread

    def update(
        self, parameters: Array, hyper: Array, groups: Groups, rng: np.random.Generator
    ) -> Array:
        """Draw each mean given its covariance, and then the covariance."""
        precision = inverse(unpack(parameters)[1])
        pull = apply(precision, groups.sum(groups.values))
        mean = self.draw_means(groups.sizes[:, None, None] * precision, pull, rng)
        return self.with_covariances(mean, hyper, groups, rng)

    def draw_means(self, precision: Array, pull: Array, rng: np.random.Generator) -> Array:
        """Draw means, given the data's total precision and precision-weighted sum."""
        factor = matrices.invert(cholesky(precision + np.diag(self._width**-2)))
        centre = apply(factor, pull + self._centre / self._width**2)
        return apply(factor.mT, centre + rng.standard_normal(pull.shape))

    def with_covariances(
        self, mean: Array, hyper: Array, groups: Groups, rng: np.random.Generator
    ) -> Array:
        """Draw the covariances that go with these means, and return all the parameters."""
        offsets = (groups.values - mean.take(groups.component, axis=0)).T
        rows, columns, place = triangle(len(offsets))
        sums = [groups.sum(offsets[i] * offsets[j]) for i, j in zip(rows, columns, strict=True)]
        rate = self._scales(hyper) + np.array(sums).T[:, place] / 2
        covariance = inverse(matrices.wishart(self.shape + groups.sizes / 2, rate, rng))
        widths = np.diagonal(cholesky(covariance), 0, -2, -1)
        if not (widths > 1e-15 * (np.abs(mean) + self._width)).all():
            raise ValueError(
                "A component has shrunk to a point or a plane, as it can without limit where data "
                "repeat or are collinear. Pass their rounding as errors=, use the Poisson family "
                "for counts, drop redundant columns, or fix Normal(scale=...)."
            )
        return pack(mean, covariance)

    def start_hyper(self) -> Array:
        """Return the prior mean of the scale, unless that is fixed."""
        if self.scale is not None:
            return np.zeros(0)
        return self.scale_shape * inverse(self._scale_rate).ravel()

    def update_hyper(self, hyper: Array, filled: Groups, rng: np.random.Generator) -> Array:
        """Draw the scale of each chain."""
        if self.scale is not None:
            return hyper
        rate = self._scale_rate + filled.sum(inverse(unpack(filled.values)[1]))
        shape = self.scale_shape + filled.sizes * self.shape
        return matrices.wishart(shape, rate, rng).reshape(hyper.shape)

    def blend(self, first: Array, second: Array, share: Array) -> Array:
        """Return the normal with the mean and covariance of a mixture of two."""
        gap = unpack(second - first)[0]
        rows, columns, _ = triangle(gap.shape[1])
        blended = super().blend(first, second, share)
        blended[:, gap.shape[1] :] += share * (1 - share) * gap[:, rows] * gap[:, columns]
        return blended

    def named(self, parameters: Array) -> dict[str, Array]:
        """Return "mean" and "std" in one dimension, and otherwise "mean" and "covariance"."""
        mean, covariance = unpack(parameters)
        if mean.shape[-1] == 1:
            return {"mean": mean[..., 0], "std": np.sqrt(covariance[..., 0, 0])}
        return {"mean": mean, "covariance": covariance}

    def draw_values(self, parameters: Array, rng: np.random.Generator) -> Array:
        """Draw a value from each component."""
        mean, covariance = unpack(parameters)
        return mean + apply(cholesky(covariance), rng.standard_normal(mean.shape))

    def log_masses(self, parameters: Array, edges: Sequence[Array]) -> Array:
        """Return the log probability of each cell of a grid."""
        mean, covariance = unpack(parameters)
        return _log_grid_masses(mean, cholesky(covariance), edges)

    def _scales(self, hyper: Array) -> Array:
        shape = (len(hyper), *self._scale_rate.shape)
        return hyper.reshape(shape) if self.scale is None else np.broadcast_to(self.scale, shape)


def unpack(parameters: Array) -> tuple[Array, Array]:
    """Return the means and covariances in parameters, which hold the mean and a lower triangle."""
    ndim = (isqrt(9 + 8 * parameters.shape[-1]) - 3) // 2
    return parameters[..., :ndim], parameters.take(ndim + triangle(ndim)[2], axis=-1)


def pack(mean: Array, covariance: Array) -> Array:
    """Undo `unpack`."""
    rows, columns, _ = triangle(mean.shape[-1])
    return np.concatenate([mean, covariance[..., rows, columns]], axis=-1)


def _log_grid_masses(mean: Array, root: Array, edges: Sequence[Array]) -> Array:
    """Return the log masses, (T, *shape), of normals with these means and Cholesky factors.

    The first axis is exact. Within each of its intervals, the rest are averaged over Gauss nodes
    in its distribution function (Genz's transformation), so a narrow component loses no mass.
    """
    z = (edges[0] - mean[:, :1]) / root[:, 0, :1]
    tails = log_ndtr(-np.abs(z))
    near, far = np.maximum(tails[:, :-1], tails[:, 1:]), np.minimum(tails[:, :-1], tails[:, 1:])
    logs = near + np.log(-np.expm1(far - near))
    central = (z[:, :-1] < 0) & (z[:, 1:] > 0)
    logs[central] = np.log1p(-np.exp(near[central]) - np.exp(far[central]))
    if len(edges) == 1:
        return logs

    n_nodes = int(np.clip(64 // (logs.shape[1] * (len(edges) - 1) ** 2), 2, 16))
    nodes, weights = _gauss_rule(n_nodes)
    upper = z[:, :-1] >= 0  # these intervals are mirrored into the lower tail
    below = np.where(upper, tails[:, 1:], tails[:, :-1])
    points = ndtri_exp(np.logaddexp(below[..., None], logs[..., None] + np.log(nodes)))
    points[upper] *= -1
    means = mean[:, None, None, 1:] + points[..., None] * root[:, None, None, 1:, 0]
    roots = root[:, 1:, 1:].repeat(points[0].size, axis=0)
    rest = _log_grid_masses(means.reshape(len(roots), -1), roots, edges[1:])
    inner = rest.reshape(*points.shape, -1)
    peak = np.maximum(inner.max(axis=2), -1e300)
    total = logs[..., None] + peak + np.log(weights @ np.exp(inner - peak[:, :, None]))
    return total.reshape(*logs.shape, *rest.shape[1:])


def _as_shape(value: Any, name: str, default: float, ndim: int) -> float:
    shape = default if value is None else as_positive(value, name)
    if shape <= (ndim - 1) / 2:
        raise ValueError(f"{name} must exceed {(ndim - 1) / 2} in {ndim} dimensions, not {shape}.")
    return shape


def _as_scale(value: Any, ndim: int) -> Array:
    scale = as_float(value, "scale")
    scale = scale * np.eye(ndim) if scale.ndim == 0 else scale.copy()
    usable = scale.shape == (ndim, ndim) and np.isfinite(scale).all()
    if not (usable and np.allclose(scale, scale.T, atol=0) and np.linalg.eigvalsh(scale)[0] > 0):
        raise ValueError(
            f"scale must be a positive number or a positive definite {ndim} x {ndim} matrix."
        )
    return scale
