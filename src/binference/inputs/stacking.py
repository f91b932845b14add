"""Sums over the catalogue at given fractions, which need no fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import refuse
from binference._types import Array
from binference.bins import Basis, Density
from binference.inputs.catalogue import Catalogue
from binference.rows.passes import slope


def stack(catalogue: Catalogue, interim: Any) -> Array:
    """Return the mean of the objects' posteriors under `interim`."""
    basis, bins = catalogue.basis, catalogue.bins
    if catalogue.N == 0:
        raise ValueError("There are no objects to stack.")
    masses = bins.widths if interim is None else Density.coerce(interim, bins, "mass").masses(bins)
    rates = _spread(basis, masses) * _tilt(catalogue) * ~catalogue.unconstrained
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = np.append(rates / rates.sum(), np.ones(len(catalogue.backgrounds)))
        counts = (rates * catalogue.rows.sum(slope, rates))[: basis.n_pieces]
    if not np.isfinite(counts).all():
        raise ValueError("interim is zero wherever some objects can lie. Pass a wider one.")
    if not counts.any():
        raise ValueError("There are no objects to stack: all of them are background.")
    return np.bincount(basis.piece_bin, counts, bins.K) / counts.sum()


def sample_variance(catalogue: Catalogue, rho: Any) -> float:
    """Return sum w_i^2 e_i, where e_i is the relative variance of object i's likelihood."""
    if catalogue.N == 0:
        return 0.0
    variances = getattr(catalogue.source, "sample_variance", None)
    counts = catalogue._converted.cell_counts
    if variances is None and counts is None:
        raise ValueError(
            "sample_variance needs rows from Likelihoods.from_samples that were not compressed; "
            "with components, also keep_samples=True. Other inputs have no Monte Carlo error."
        )
    rho = catalogue.bins.per_bin(rho, "rho")
    refuse(~np.isfinite(rho) | (rho < 0), rho, "rho is negative or not finite", "Pass fractions.")
    basis, weight = catalogue.basis, catalogue._truth_function
    rates = _spread(basis, rho)
    if variances is not None:
        each = variances(basis, rates * (_tilt(catalogue) if weight is None else 1.0), weight)
    else:
        assert counts is not None
        each = counts.variance(catalogue.values, basis, rates * _tilt(catalogue))
    return float(catalogue.weights**2 @ each)


def _spread(basis: Basis, masses: Array) -> Array:
    """Share each bin's mass among its pieces, so that the density is flat within the bin."""
    flat = basis.areas[basis.piece_component] * basis.piece_weight
    return flat * (masses / np.bincount(basis.piece_bin, flat))[basis.piece_bin]


def _tilt(catalogue: Catalogue) -> Array | float:
    if catalogue.selection is None:
        return 1.0
    # Injections were checked against the occupied pieces when the selection was attached.
    none = np.zeros(catalogue.basis.n_pieces, bool)
    return catalogue.selection.on_pieces(catalogue.basis, none)[0]
