"""Likelihoods of counts, successes and heavy-tailed measurements."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from binference._checks import refuse
from binference._types import Array
from binference.bins import Basis, Bins
from binference.inputs.continuous.cubature import Accuracy
from binference.inputs.continuous.families import Binomial, Poisson, StudentT
from binference.inputs.continuous.points import as_grid, build
from binference.inputs.objects import leading, per_object
from binference.inputs.source import Convertible

GAUSSIAN_DF = 1e15  # stands for infinitely many degrees of freedom


class FromMeasurements(Convertible):
    """Gives `Likelihoods` its constructors for Poisson, binomial and Student-t errors."""

    @classmethod
    def from_poisson(
        cls,
        counts: Any,
        bins: Bins | Basis | None = None,
        exposure: Any = 1.0,
        *,
        points: Any = None,
        tol: float = 1e-3,
        max_depth: int = 50,
        **options: Any,
    ) -> Self:
        """Convert counts, each Poisson with a mean of its object's rate times its exposure.

        Parameters
        ----------
        counts : array_like of shape (N,)
        bins : Bins or Basis, optional
            Bins of the rate.
        exposure : float or array_like of shape (N,)
        points : float or array_like, optional
            Rates that carry mass of their own, beside or in place of `bins`. The result is on
            categories: the points, then the bins, at ``bins.centers``.
        tol : float
            The relative tolerance of the integrals over bins.
        max_depth : int
            The most halvings of a bin that may be made to reach it.
        **options
            The options of `Likelihoods`. If objects without counts go unseen, pass the chance of
            being seen, ``1 - exp(-rate * exposure)``, as a selection on the measurement.

        Returns
        -------
        Likelihoods

        Examples
        --------
        >>> from binference.inputs import Likelihoods
        >>> Likelihoods.from_poisson([0, 2], points=[0, 1, 2]).toarray().round(3)
        array([[1.   , 0.368, 0.135],
               [0.   , 0.68 , 1.   ]])
        """
        counts, ids = _first(counts, "counts", bins, options)
        exposure = per_object(exposure, "exposure", ids, counts.shape)
        counts = _whole(counts, "counts")
        bad = (exposure < 0) | np.isinf(exposure) | ((exposure == 0) & (counts > 0))
        refuse(bad, exposure, "exposure is not positive and finite", "Remove those objects.")
        source = Poisson(_stack(counts, exposure), Accuracy(tol, max_depth))
        return build(cls, source, bins, points, options)

    @classmethod
    def from_binomial(
        cls,
        successes: Any,
        trials: Any,
        bins: Bins | Basis | None = None,
        *,
        points: Any = None,
        tol: float = 1e-3,
        max_depth: int = 50,
        **options: Any,
    ) -> Self:
        """Convert numbers of successes, each binomial with its object's probability.

        Parameters
        ----------
        successes : array_like of shape (N,)
        trials : int or array_like of shape (N,)
        bins : Bins or Basis, optional
            Bins of the probability, within 0 to 1.
        points, tol, max_depth, **options : optional
            As in `from_poisson`.

        Returns
        -------
        Likelihoods

        Examples
        --------
        >>> from binference.bins import Bins
        >>> from binference.inputs import Likelihoods
        >>> Likelihoods.from_binomial([0, 1], 1, Bins([0, 0.5, 1])).toarray().round(3)
        array([[1.   , 0.333],
               [0.333, 1.   ]])
        """
        successes, ids = _first(successes, "successes", bins, options)
        trials = _whole(per_object(trials, "trials", ids, successes.shape), "trials")
        successes = _whole(successes, "successes")
        refuse(successes > trials, successes, "successes exceeds trials", "Are the two swapped?")
        source = Binomial(_stack(successes, trials), Accuracy(tol, max_depth))
        return build(cls, source, bins, points, options)

    @classmethod
    def from_student_t(
        cls,
        value: Any,
        scale: Any,
        df: Any,
        bins: Bins | Basis | None = None,
        *,
        points: Any = None,
        tol: float = 1e-3,
        max_depth: int = 50,
        **options: Any,
    ) -> Self:
        """Convert measurements whose error, divided by `scale`, follows Student's t distribution.

        Parameters
        ----------
        value : array_like of shape (N,)
        scale : float or array_like of shape (N,)
            Zero marks an exact value, and ``inf`` one that was not measured.
        df : float or array_like of shape (N,)
            The degrees of freedom; ``inf`` gives Gaussian errors.
        bins : Bins or Basis, optional
        points, tol, max_depth, **options : optional
            As in `from_poisson`.

        Returns
        -------
        Likelihoods

        Examples
        --------
        >>> from binference.bins import Bins
        >>> from binference.inputs import Likelihoods
        >>> lk = Likelihoods.from_student_t([0.0, 3.0], 1.0, 4, Bins([-4, 0, 4]), points=0)
        >>> list(lk.bins.labels)
        ['exactly 0.0', '-4 to 0', '0 to 4']
        """
        value, ids = _first(value, "value", bins, options)
        scale = per_object(scale, "scale", ids, value.shape)
        df = per_object(df, "df", ids, value.shape)
        refuse(scale < 0, scale, "scale is negative", "Use NaN for a missing measurement.")
        refuse(df <= 0, df, "df is not positive", "Use NaN for a missing measurement.")
        value[scale == np.inf] = 0.0
        data = _stack(value, scale, np.minimum(df, GAUSSIAN_DF))
        return build(cls, StudentT(data, Accuracy(tol, max_depth)), bins, points, options)


def _first(values: Any, name: str, bins: Any, options: dict[str, Any]) -> tuple[Array, Any]:
    values, ids = leading(values, name, options)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one entry per object, not shape {values.shape}.")
    if bins is not None and as_grid(bins).bins.ndim != 1:
        raise ValueError(f"{name} measures one axis, but the bins have more. Use from_density.")
    return values, ids


def _whole(counts: Array, name: str) -> Array:
    """Return `counts` without rounding residue; NaN stays."""
    whole = np.rint(counts)
    bad = (counts < 0) | np.isinf(counts) | ~np.isclose(counts, whole, 1e-12, 1e-9, equal_nan=True)
    way_out = "Pass raw counts, with NaN for a missing one."
    refuse(bad, counts, f"{name} is negative or not a whole number", way_out)
    return whole


def _stack(*parameters: Array) -> Array:
    """Join the parameters, making all of an object's NaN if one is."""
    data = np.array(parameters)
    data[:, np.isnan(data).any(axis=0)] = np.nan
    return data
