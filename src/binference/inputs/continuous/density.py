"""Likelihoods from functions, distributions and quantiles."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from binference._checks import as_choice, as_count
from binference._labels import axis_labels
from binference._types import Array
from binference.bins import Basis, Bins
from binference.bins.density import Distribution
from binference.inputs.continuous.cubature import Accuracy, Integrand
from binference.inputs.continuous.density_source import (
    DistributionSource,
    FunctionSource,
    ListSource,
)
from binference.inputs.continuous.division import Divisor
from binference.inputs.continuous.functions import all_at_once, elementwise, exact_values
from binference.inputs.continuous.outside import warn_of_strays
from binference.inputs.continuous.points import as_grid
from binference.inputs.continuous.quantiles import QuantileSource, checked_quantiles
from binference.inputs.objects import default_ids, leading
from binference.inputs.source import Convertible
from binference.inputs.tables.frames import check_frame


class FromDensity(Convertible):
    """Gives `Likelihoods` its constructors for likelihoods and posteriors of any shape."""

    @classmethod
    def from_density(
        cls,
        f: Any,
        bins: Bins | Basis,
        kind: str | None = None,
        interim: Any = None,
        tol: float = 1e-3,
        max_depth: int = 50,
        n_sub: int | None = None,
        *,
        args: tuple[Any, ...] = (),
        log: bool = False,
        exact: dict[int, Any] | None = None,
        missing: str = "error",
        interim_representation: str | None = None,
        **options: Any,
    ) -> Self:
        """Integrate each object's likelihood or posterior over the bins.

        Parameters
        ----------
        f : callable, SciPy distribution, or list of either
            With `args`, ``f(z, *args)`` works element by element, like a NumPy ufunc: it gets some
            objects' entries, of shape (m,), and z of shape (nodes, m), or (nodes, m, ndim) on a
            grid. Without, ``f(z)`` gets z of shape (n,) or (n, ndim) and returns (N, n), which
            is slower, as all objects share every node. A distribution has parameters of length N.
            A list has one entry per object.
        bins : Bins or Basis
        kind : {"likelihood"}, optional
            Says that `f` is a likelihood. Give this or `interim`.
        interim : "flat", callable, distribution, array_like or Density, optional
            Says that `f` is a posterior under this prior, which is shared or one per object.
        args : tuple of array_like
            Arguments of `f`, each with an entry per object or a single number.
        log : bool
            Whether `f` returns logs, which lets narrow peaks be found from far away.
        exact : dict of int to array_like of shape (N,), optional
            Axes that are measured without error, and their values. `f` is called as with `args`,
            and describes the other measurements.
        missing : {"error", "unmeasured"}
            Whether a NaN in `exact` gives an empty row, or means that the axis was not measured.
        interim_representation : {"mass", "density"}, optional
            What an array given as `interim` holds, if the bins are unequal.
        tol, max_depth : optional
            The relative tolerance of each entry, and the most halvings of a bin on each axis.
        n_sub : int, optional
            The parts per axis that each bin starts in; by default, 128 over all 1-D bins. Raise it
            for spikes under 1/4000 of the range wide that stand on a broader base.
        **options
            The options of `Likelihoods`, such as `weights`, `selection` and `drop_empty`.

        Returns
        -------
        Likelihoods

        Examples
        --------
        >>> import numpy as np
        >>> from binference.bins import Bins
        >>> from binference.inputs import Likelihoods
        >>> def decay(rate, time):
        ...     return rate * np.exp(-rate * time)
        >>> lk = Likelihoods.from_density(decay, Bins([0, 1, 2]), "likelihood", args=([0, 1],))
        >>> lk.toarray().round(3)
        array([[0.333, 1.   ],
               [0.801, 1.   ]])
        """
        grid = as_grid(bins).bins
        as_choice(missing, "missing", ("error", "unmeasured"))
        if not isinstance(args, tuple):
            raise TypeError("args must be a tuple of arrays, such as (value, error) or (value,).")
        if exact is not None and not (isinstance(exact, Mapping) and exact):
            raise TypeError("exact must be a dict from an axis to its values, as in {0: colour}.")
        parameters = (*getattr(f, "args", ()), *f.kwds.values()) if hasattr(f, "kwds") else ()
        labels = (axis_labels(a, 0) for a in (f, *parameters, *args, *(exact or {}).values()))
        ids = next((found for found in labels if found is not None), None)
        default_ids(options, ids)
        settings = (Accuracy(tol, max_depth), None if n_sub is None else as_count(n_sub, "n_sub"))

        def divisor(n: int) -> Divisor:
            return Divisor.read(kind, interim, interim_representation, grid, n, ids)

        source: FunctionSource | DistributionSource | ListSource
        if args or exact is not None:
            if not callable(f):
                raise TypeError("With args or exact, f must be a function f(z, *args).")
            known = None if exact is None else exact_values(exact, grid.ndim, ids, missing)
            integrand, incomplete = elementwise(f, log, args, ids, known)
            source = FunctionSource(divisor(integrand.n), *settings, integrand, incomplete)
        elif isinstance(f, list | tuple) or getattr(f, "dtype", None) == np.object_:
            shared = divisor(len(f))
            entries = [_read(entry, log, grid) for entry in f]
            if any(_count(entry) != 1 for entry in entries):
                raise ValueError("Each entry of f must describe one object.")
            parts = (
                _source(e, shared.subset(np.array([i])), settings) for i, e in enumerate(entries)
            )
            source = ListSource(shared, *settings, tuple(parts))
        else:
            entry = _read(f, log, grid)
            source = _source(entry, divisor(_count(entry)), settings)
        if not isinstance(source, FunctionSource):
            warn_of_strays(*source.distance(*grid.extent), options)
        return cls._from_source(source, bins, **options)

    @classmethod
    def from_quantiles(
        cls,
        quantiles: Any,
        levels: Any,
        bins: Bins | Basis,
        kind: str | None = None,
        interim: Any = None,
        *,
        interim_representation: str | None = None,
        **options: Any,
    ) -> Self:
        """Convert 1-D posteriors or likelihoods that are given by their quantiles.

        Each CDF is linear between its quantiles. Unless the levels reach 0 and 1, it continues as
        the normal CDF through the two outermost quantiles on that side.

        Parameters
        ----------
        quantiles : array_like of shape (N, Q)
            A row per object. Quantiles that cross are sorted.
        levels : array_like of shape (Q,)
            Rising probabilities, which may include 0 and 1.
        bins : Bins or Basis
        kind, interim, interim_representation : optional
            As in `from_density`.
        **options
            The options of `Likelihoods`, such as `weights`, `selection` and `drop_empty`.

        Returns
        -------
        Likelihoods

        Examples
        --------
        >>> from binference.bins import Bins
        >>> from binference.inputs import Likelihoods
        >>> bins = Bins([0, 1, 2, 3])
        >>> Likelihoods.from_quantiles([[0, 1, 3]], [0, 0.5, 1], bins, interim="flat").toarray()
        array([[1. , 0.5, 0.5]])
        """
        grid = as_grid(bins).bins
        if grid.ndim != 1:
            raise ValueError(f"Quantiles describe one axis, but the bins have {grid.ndim}.")
        check_frame(quantiles, "quantiles", headings=levels)
        quantiles, ids = leading(quantiles, "quantiles", options)
        quantiles, levels = checked_quantiles(quantiles, levels)
        divisor = Divisor.read(kind, interim, interim_representation, grid, len(quantiles), ids)
        source = QuantileSource(quantiles, levels, divisor)
        warn_of_strays(*source.distance(*grid.extent), options)
        return cls._from_source(source, bins, **options)


def _read(f: Any, log: bool, bins: Bins) -> Distribution | Integrand:
    """Return a univariate SciPy family as a `Distribution`, and anything else as an `Integrand`."""
    if not hasattr(f, "logpdf"):
        if not callable(f):
            raise TypeError(
                "f must be a function, a continuous distribution or a list of them, not "
                f"{type(f).__name__}. For an array of values, use from_table."
            )
        return all_at_once(f, log, bins)
    if (density := Distribution.read(f, "f", allow_nan=True)) is not None:
        if bins.ndim != 1:
            raise ValueError(
                f"f is a distribution of one variable, but the bins have {bins.ndim} axes. Pass "
                "multivariate distributions or a function."
            )
        return density
    return all_at_once(partial(_log_pdf_rows, f), True, bins)


def _log_pdf_rows(distribution: Any, z: Array) -> Array:
    values = distribution.logpdf(z[:, None] if z.ndim == 1 else z)
    return np.reshape(values, (len(z), -1)).T


def _count(entry: Distribution | Integrand) -> int:
    if isinstance(entry, Integrand):
        return entry.n
    return 1 if entry.n_objects is None else entry.n_objects


def _source(
    entry: Distribution | Integrand, divisor: Divisor, settings: tuple[Accuracy, int | None]
) -> FunctionSource | DistributionSource:
    if isinstance(entry, Integrand):
        return FunctionSource(divisor, *settings, entry, np.zeros(entry.n, bool))
    return DistributionSource(divisor, *settings, entry, _count(entry))
