"""Likelihoods of measurements with Gaussian errors."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any, Self

import numpy as np

from binference._checks import as_choice, refuse
from binference._labels import axis_labels, order_coordinates
from binference._types import Array
from binference.bins import Basis, Bins
from binference.inputs.continuous.cubature import Accuracy
from binference.inputs.continuous.gaussian_source import GaussianSource
from binference.inputs.continuous.outside import find_strays, report_strays
from binference.inputs.continuous.points import as_grid, build
from binference.inputs.objects import align, default_ids, leading, per_object
from binference.inputs.source import Convertible
from binference.inputs.streamed import LazySource
from binference.rows.files import is_stored, readable, stays_lazy
from binference.rows.recipe import PerObject, Pieces, Recipe
from binference.rows.store import add


class FromGaussian(Convertible):
    """Gives `Likelihoods` its constructor for Gaussian errors."""

    @classmethod
    def from_gaussian(
        cls,
        mean: Any,
        sigma: Any = None,
        bins: Bins | Basis | None = None,
        cov: Any = None,
        tol: float = 1e-3,
        max_depth: int = 50,
        *,
        points: Any = None,
        missing: str = "error",
        lazy: bool | None = None,
        **options: Any,
    ) -> Self:
        """Convert measurements with Gaussian errors.

        ``values * exp(log_scale)`` is the density of each measurement, averaged over each bin.
        Entries below 1e-16 of a row's peak may be zero, and large tables of narrow rows are sparse.

        Parameters
        ----------
        mean : array_like of shape (N,) or (N, ndim)
            The measured values. One over 50 sigma outside the bins, or a placeholder such as -99
            over 3 sigma outside, gives an empty row: an error, unless ``drop_empty=True``. A
            background may explain the first, but not a placeholder or a NaN.
        sigma : array_like, optional
            Standard deviations that broadcast against `mean`. Zero marks an exact value, and
            ``inf`` one that was not measured.
        bins : Bins or Basis
        cov : array_like of shape (ndim, ndim) or (N, ndim, ndim), optional
            Covariance matrices, in place of `sigma`.
        tol, max_depth : optional
            The relative tolerance and the most halvings of a bin, where there is no closed form.
        points : float or array_like, optional
            True values that carry mass of their own, in 1-D, beside or in place of `bins`. The
            result is on categories: the points, then the bins, at ``bins.centers``.
        missing : {"error", "unmeasured"}
            Whether a NaN gives an empty row, or means that this axis was not measured.
        lazy : bool, optional
            Whether to make the rows anew in every pass, and not store them. By default that is
            done if `mean` is a Dask array, or is on disk and the rows hold over 4.2 million
            numbers (268 million if they have no closed form). Not with `points`.
        **options
            The options of `Likelihoods`, such as `weights`, `selection` and `drop_empty`.

        Returns
        -------
        Likelihoods

        Examples
        --------
        >>> from binference.bins import Bins
        >>> from binference.inputs import Likelihoods
        >>> lk = Likelihoods.from_gaussian([1.0, 0.5], [0.2, 0.0], Bins([0, 1, 2]))
        >>> lk.toarray().round(3)  # one on the middle edge, one exact
        array([[1., 1.],
               [1., 0.]])
        """
        as_choice(missing, "missing", ("error", "unmeasured"))
        if (sigma is None) == (cov is None):
            raise TypeError("Pass either sigma (standard deviations) or cov (covariance matrices).")
        names = (None,) if points is not None else as_grid(bins).bins.names
        mean, sigma = _match_axes(mean, sigma, names)
        settings = len(names), missing, Accuracy(tol, max_depth)
        if points is None and _stays_lazy(mean, lazy, as_grid(bins), cov, options):
            lazy_source = _lazy_source(mean, sigma, cov, settings, as_grid(bins), options)
            return cls._from_source(lazy_source, as_grid(bins), **options)
        if lazy and points is not None:
            raise ValueError("lazy=True cannot serve points. Leave out one of the two.")
        return build(cls, _source(mean, sigma, cov, settings, options), bins, points, options)


def _source(
    mean: Any, sigma: Any, cov: Any, settings: Any, options: dict[str, Any] | None = None
) -> GaussianSource:
    """Check the measurements, and return a copy of them."""
    ndim, missing, accuracy = settings
    mean, ids = leading(mean, "mean", {} if options is None else options)
    _check_shapes(mean.shape, cov, ndim)
    if cov is None:
        sigma = per_object(sigma, "sigma", ids, mean.shape)
        refuse(sigma < 0, sigma, "sigma is negative", "Use NaN for a missing measurement.")
    else:
        cov = per_object(cov, "cov", ids, (len(mean), ndim, ndim))
        variance = np.diagonal(cov, axis1=1, axis2=2)
        refuse(variance < 0, variance, "cov has a negative variance", "Check its diagonal.")
        sigma = np.sqrt(variance)
    mean, sigma = _mark_missing(mean.reshape(-1, ndim), sigma.reshape(-1, ndim), missing)
    return GaussianSource(mean, sigma, None if cov is None else _correlation(cov, sigma), accuracy)


def _check_shapes(shape: tuple[int, ...], cov: Any, ndim: int) -> None:
    if shape[1:] != (ndim,) and (ndim, len(shape)) != (1, 1):
        raise ValueError(
            f"mean has shape {shape}, but bins with {ndim} axes need (N, {ndim}): "
            "a row for each object."
        )
    if cov is not None and np.shape(cov)[-2:] != (ndim, ndim):
        raise ValueError(
            f"cov has shape {np.shape(cov)}. Pass one ({ndim}, {ndim}) matrix or one for "
            "each object; for independent errors, pass sigma."
        )


def _stays_lazy(mean: Any, lazy: Any, basis: Basis, cov: Any, options: dict[str, Any]) -> bool:
    selection = options.get("selection")
    weighted = callable(selection) or getattr(selection, "truth_function", None) is not None
    costly = weighted or cov is not None or not basis.cells.is_linear
    return stays_lazy(mean, lazy, basis.n_pieces, costly)


def _lazy_source(
    mean: Any, sigma: Any, cov: Any, settings: Any, basis: Basis, options: dict[str, Any]
) -> LazySource:
    ids, mean, ndim = axis_labels(mean, 0), readable(mean), settings[0]
    default_ids(options, ids)
    _check_shapes(mean.shape, cov, ndim)
    n = mean.shape[0]
    if cov is None:
        sigma = _lazy_argument(sigma, "sigma", ids, mean.shape)
    else:
        cov = _lazy_argument(cov, "cov", ids, (n, ndim, ndim))
    recipe = Recipe(n, basis.n_pieces).then(_source, PerObject(mean), sigma, cov, settings)
    strays, between = recipe.sum(partial(_strays, basis.bins))
    report_strays(strays, between, n, options)
    return LazySource(recipe)


def _lazy_argument(values: Any, name: str, ids: Array | None, shape: tuple[int, ...]) -> Any:
    """Return an argument with an entry for each object, or the one entry that all share."""
    if is_stored(values):
        values, ids = readable(align(values, ids, name)), None
        if len(values.shape) == len(shape) and values.shape[0] == shape[0]:
            return PerObject(values)
        values = values[...]
    array = per_object(values, name, ids, shape)
    return PerObject(array) if array.strides[0] else array[0]


def _strays(bins: Bins, pieces: Pieces) -> Any:
    distances = ((source.distance(*bins.extent), first) for source, first in pieces)
    return reduce(add, (find_strays(sigmas, lost, first) for (sigmas, lost), first in distances))


def _match_axes(mean: Any, sigma: Any, names: tuple[str | None, ...]) -> tuple[Any, Any]:
    """Put columns that are named after the axes in their order."""
    ordered = order_coordinates(mean, names), order_coordinates(sigma, names)
    labels = axis_labels(sigma, -1)
    known = np.isscalar(sigma) or (labels is not None and set(labels) == set(names))
    if ordered[0] is not mean and not known:
        raise ValueError(
            f"The columns of mean are not in the order of the bins' axes, {list(names)}, so the "
            "order of sigma or cov is unclear. Put all of them in that order."
        )
    return ordered


def _mark_missing(mean: Array, sigma: Array, missing: str) -> tuple[Array, Array]:
    """Give an absent axis an infinite sigma, and a NaN mean unless it counts as unmeasured."""
    absent = np.isnan(mean) | np.isnan(sigma)
    unmeasured = sigma == np.inf
    mean[absent] = np.nan if missing == "error" else 0.0
    mean[unmeasured] = 0.0
    return mean, np.where(absent, np.inf, sigma)


def _correlation(cov: Array, sigma: Array) -> Array | None:
    """Return the correlation matrices of the measured axes, or None if all are independent."""
    identity = np.eye(sigma.shape[1])
    measured = sigma < np.inf
    pairs = measured[:, :, None] & measured[:, None, :] & (identity == 0) & (cov != 0)
    if not pairs.any():
        return None
    with np.errstate(all="ignore"):
        correlation = np.where(pairs, cov / sigma[:, :, None] / sigma[:, None, :], identity)
    mirrored = correlation.swapaxes(1, 2)
    indefinite = "cov is not positive definite"
    way_out = "Correlations must lie strictly between -1 and 1, and be 0 for an exact axis."
    refuse(~(np.abs(correlation) <= 1).all(axis=(1, 2)), None, indefinite, way_out)
    asymmetric = (np.abs(correlation - mirrored) > 1e-5).any(axis=(1, 2))
    refuse(asymmetric, None, "cov is not symmetric", "Fill in both triangles.")
    correlation = (correlation + mirrored) / 2
    refuse(np.linalg.eigvalsh(correlation)[:, 0] < 1e-12, None, indefinite, way_out)
    return correlation
