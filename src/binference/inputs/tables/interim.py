"""The prior that a table of posteriors was computed under, and its division out of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from binference._checks import SHOWN, as_float, first_entries
from binference._labels import axis_labels
from binference._types import Array, Matrix
from binference.bins import Bins, Density
from binference.inputs.columns import log_reciprocal, scale_entries
from binference.inputs.objects import align, positions_of
from binference.inputs.tables.normalisation import posterior_representation
from binference.inputs.tables.reader import Table, column_order

LogMasses = Callable[[slice], Array]
WAY_OUT = "Pass the prior that the posteriors were computed with"


class SharedInterim:
    """One prior for all objects. Bins where it is zero are `unconstrained`."""

    def __init__(self, density: Density, bins: Bins) -> None:
        log_mass = density.log_masses(bins)
        self.description: Any = density
        self.unconstrained = log_mass == -np.inf
        if self.unconstrained.all():
            raise ValueError(f"interim is zero in every bin. {WAY_OUT}.")
        self._log_factor = log_reciprocal(log_mass - logsumexp(log_mass))
        self._bins, self._clash = bins, np.zeros(bins.K, bool)

    def divide(self, block: Matrix, rows: slice, log_volume: Array) -> tuple[Matrix, Any]:
        """Return posterior mass over prior mass, as a block and a log scale."""
        if self.unconstrained.any():
            self._clash[self.unconstrained] |= (block[:, self.unconstrained] > 0).sum(axis=0) > 0
        return scale_entries(block, log_volume + self._log_factor)

    def raise_faults(self) -> None:
        """Raise if a posterior had mass where the prior has none."""
        if self._clash.any():
            raise ValueError(
                f"interim is zero in {_name_bins(self._clash, self._bins)} where posteriors have "
                f"mass, so it cannot be divided out. {WAY_OUT}, or remove those bins with "
                "Bins(..., mask=...)."
            )


class ObjectInterims:
    """A prior for each object. Bins where all of them are zero are `unconstrained`."""

    description = "one per object"

    def __init__(self, priors: Density | Table, log_masses: LogMasses, table: Table) -> None:
        self._priors, self._log_masses, self._bins = priors, log_masses, table.bins
        self.unconstrained = np.ones(table.bins.K, bool)
        self._ever_zero = np.zeros(table.bins.K, bool)
        self._clash = np.zeros(len(table), bool)
        self._zeros = np.full(len(table), -1)

    def divide(self, block: Matrix, rows: slice, log_volume: Array) -> tuple[Matrix, Any]:
        """Return posterior mass over prior mass, as a block and a log scale."""
        block = block.toarray() if sparse.issparse(block) else block
        log_mass = self._log_masses(rows)
        zero, used = ~(log_mass > -np.inf), block.any(axis=1)
        self._clash[rows] = (zero & (block > 0)).any(axis=1)
        self._zeros[rows] = np.where(used, zero.sum(axis=1), -1)
        self._ever_zero |= zero[used].any(axis=0)
        self.unconstrained &= zero[used].all(axis=0)
        quotient, log_scale = scale_entries(block, log_volume + log_reciprocal(log_mass))
        return quotient, log_scale + np.where(used, logsumexp(log_mass, axis=1), 0.0)

    def raise_faults(self) -> None:
        """Raise for a bad prior, or where it hides the likelihood of some objects only."""
        if isinstance(self._priors, Table):
            self._priors.raise_faults()
        if self._clash.any():
            raise ValueError(
                "interim is zero or NaN where the posterior has mass in "
                f"{first_entries(self._clash, noun='rows')}. {WAY_OUT}."
            )
        self.unconstrained &= self._ever_zero
        hidden = self._zeros > self.unconstrained.sum()
        if hidden.any():
            where = _name_bins(self._ever_zero & ~self.unconstrained, self._bins)
            raise ValueError(
                f"interim is zero for {first_entries(hidden, noun='rows')} in {where} that other "
                "objects allow. There 0/0 leaves their likelihood unknown. If those objects "
                "cannot lie there, give their prior any positive value, as with "
                "np.where(interim > 0, interim, 1e-300); if not, remove those bins with "
                "Bins(..., mask=...)."
            )


def read_interim(
    interim: Any, table: Table, representation: str | None
) -> SharedInterim | ObjectInterims:
    """Return the prior of all objects or of each, whichever `interim` is."""
    bins = table.bins
    shape = _shape(interim)
    on_grid = shape == bins.shape or (hasattr(interim, "dims") and len(shape) == bins.ndim)
    if len(shape) > 1 and not on_grid:
        priors = Table(interim, bins, "interim")
        return ObjectInterims(priors, _from_table(priors, table, representation), table)
    if getattr(interim, "dtype", None) == np.dtype(object) and not np.isscalar(next(iter(interim))):
        interim = list(align(interim, table.ids, "interim"))
    elif shape == (bins.K,) and hasattr(interim, "iloc"):
        order = column_order(bins, axis_labels(interim, 0), "interim")
        interim = as_float(interim, "interim")[order]
    density = Density.coerce(interim, bins, representation)
    if density.n_objects is None:
        return SharedInterim(density, bins)
    _check_length(density.n_objects, table)
    return ObjectInterims(density, lambda rows: density.subset(rows).log_masses(bins), table)


def _shape(interim: Any) -> tuple[int, ...]:
    """Return the shape of an array, or of nested lists without converting them."""
    if isinstance(interim, list | tuple) and interim:
        return (len(interim), *_shape(interim[0]))
    return getattr(interim, "shape", ())


def _check_length(n: int, table: Table) -> None:
    if n != len(table):
        raise ValueError(
            f"interim has {n} priors for {len(table)} objects. Pass one for each object, or a "
            f"single one of shape ({table.bins.K},)."
        )


def _from_table(priors: Table, table: Table, declared: str | None) -> LogMasses:
    order = positions_of(priors.ids, table.ids, "interim")
    if order is None:
        _check_length(len(priors), table)
    bins = table.bins
    kind = posterior_representation(priors.sample(), bins, declared, "interim_representation")
    log_volume = np.log(bins.volumes) if kind == "density" else 0.0

    def log_masses(rows: slice) -> Array:
        block, _ = priors.checked(rows if order is None else order[rows])
        with np.errstate(divide="ignore"):
            return np.log(block.toarray() if priors.is_sparse else block) + log_volume

    return log_masses


def _name_bins(bad: Array, bins: Bins) -> str:
    first = "; ".join(f"bin {k}, {bins.describe(k)}" for k in np.flatnonzero(bad)[:SHOWN].tolist())
    return f"{bad.sum()} of {bins.K} bins (first: {first})"
