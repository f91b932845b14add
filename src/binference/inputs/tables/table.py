"""Likelihood rows from a table of likelihoods or posteriors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from binference._checks import as_choice
from binference._types import Array, Matrix
from binference.bins import Basis, Bins, Density
from binference.inputs.columns import scale_entries
from binference.inputs.interim import check_kind
from binference.inputs.objects import default_ids
from binference.inputs.source import Converted, Convertible
from binference.inputs.tables.interim import convert_posteriors, read_interim
from binference.inputs.tables.masked import masked_grid, with_masked
from binference.inputs.tables.normalisation import (
    REPRESENTATIONS,
    likelihood_representation,
    posterior_representation,
)
from binference.inputs.tables.reader import Table
from binference.rows.build import exponentiate
from binference.rows.files import stays_lazy

NO_DETAIL = (
    "A table says nothing about the likelihood within its columns, and we do not interpolate. "
    "Give it on basis.cells of an order-0 Basis, or use from_gaussian, from_samples or "
    "from_density."
)


class FromTable(Convertible):
    """The constructors for tables."""

    @classmethod
    def from_log(
        cls,
        log_values: Any,
        bins: Bins | Basis | None = None,
        representation: str = "density",
        *,
        lazy: bool | None = None,
        **options: Any,
    ) -> Self:
        """Build from natural logs of likelihoods, of any magnitude.

        Parameters
        ----------
        log_values : array_like of shape (N, K)
            With ``-inf`` where an object cannot lie.
        bins, representation, lazy, **options
            As for `Likelihoods`.

        Examples
        --------
        >>> from binference.inputs import Likelihoods
        >>> Likelihoods.from_log([[-1e4, -1e4 - 1, float("-inf")]]).values.round(3)
        array([[1.   , 0.368, 0.   ]])
        """
        table, basis = read_table(log_values, bins, "log_values", lazy)
        converted = table.convert(convert_likelihoods, "from_log", representation, True)
        return cls._from_converted(converted, basis, **default_ids(options, table.ids))

    @classmethod
    def from_table(
        cls,
        values: Any,
        bins: Bins | Basis | None = None,
        kind: str | None = None,
        interim: Any = None,
        representation: str | None = None,
        interim_representation: str | None = None,
        *,
        lazy: bool | None = None,
        **options: Any,
    ) -> Self:
        """Build from a table of posteriors, dividing out their prior, or of likelihoods.

        Parameters
        ----------
        values : array_like of shape (N, K) or ``(N, *bins.shape)``
            An array (also on disk, or of Dask), sparse matrix, DataFrame or DataArray.
        bins : Bins or Basis, optional
            By default, one category per column.
        kind : {"likelihood"}, optional
            Says that there is no prior to divide out. Give either this or `interim`.
        interim : optional
            The prior that the posteriors were computed under: "flat", a value per bin, a
            function, a SciPy distribution or a `Density`. For one prior per object, a table
            like `values` or a list of densities. Bins where it is zero for all objects become
            `unconstrained`.
        representation, interim_representation : {"mass", "density"}, optional
            Whether numbers are integrals over the bins or values per unit volume, which only
            matters on unequal bins. Posteriors show it by summing or integrating to one;
            likelihoods are densities by default.
        lazy, **options
            As for `Likelihoods`. With one prior per object, the table is read into memory.

        Examples
        --------
        A classifier trained at 90:10 that answers 90:10 has learned nothing about the object.

        >>> from binference.inputs import Likelihoods
        >>> Likelihoods.from_table([[0.9, 0.1], [0.5, 0.5]], interim=[0.9, 0.1]).values.round(3)
        array([[1.   , 1.   ],
               [0.111, 1.   ]])
        """
        check_kind(kind, interim)
        table, basis = read_table(values, bins, lazy=lazy)
        if interim is None:
            representation = likelihood_representation(table.sample(), table.bins, representation)
            converted = table.convert(convert_likelihoods, "from_table", representation)
        elif table.lazy and (prior := _shared(interim, interim_representation, table, lazy)):
            form = posterior_representation(
                table.sample(), table.bins, representation, "representation"
            )
            converted = table.convert(_convert_piece, prior, prior.log_masses(table.bins), form)
        else:
            table = read_table(values, bins, lazy=False)[0] if table.lazy else table
            converted = convert_posteriors(table, interim, representation, interim_representation)
        return cls._from_converted(converted, basis, **default_ids(options, table.ids))


def read_table(
    values: Any, bins: Bins | Basis | None, name: str = "values", lazy: bool | None = None
) -> tuple[Table, Basis]:
    """Return a table whose columns are the cells of a basis, and that basis."""
    lazy = stays_lazy(values, lazy)
    if bins is None:
        table = Table(values, None, name, lazy)
        return table, Basis.coerce(table.bins)
    basis = Basis.coerce(bins)
    if not basis.trivial and (
        basis.order > 0 or np.shape(values)[1:] in ((basis.bins.K,), basis.bins.shape)
    ):
        raise ValueError(f"The Basis is finer than the columns of {name}. {NO_DETAIL}")
    return Table(values, basis.cells, name, lazy), basis


def convert_likelihoods(
    table: Table, constructor: str, representation: str = "density", log: bool = False
) -> Converted:
    """Turn a table of likelihoods, or of their logs, into bin averages."""
    is_mass = as_choice(representation, "representation", REPRESENTATIONS) == "mass"
    if log and table.is_sparse:
        raise ValueError(
            f"{table.name} is sparse, and its absent entries could mean a log of 0 or of -inf. "
            "Pass a dense table of logs, or a sparse one of likelihoods."
        )
    log_factor = -np.log(table.bins.volumes) if is_mass else None

    def chunk(rows: slice) -> tuple[Matrix, Any]:
        block, missing = table.checked(rows, log)
        log_scale: Array | float = 0.0
        if log:
            block, log_scale = exponentiate(block if log_factor is None else block + log_factor)
        elif log_factor is not None:
            block, log_scale = scale_entries(block, log_factor)
        return block, log_scale + missing

    meta = {"constructor": constructor, "representation": representation}
    converted = Converted(*table.assemble(chunk, threaded=True), meta=meta)
    if (cells := masked_grid(table)) is None:
        return converted
    return with_masked(converted, table, cells, -np.log(cells.volumes) if is_mass else 0.0, log)


def _shared(interim: Any, representation: Any, table: Table, lazy: bool | None) -> Density | None:
    """Return the prior of a lazy table, or None if each object has its own."""
    prior = read_interim(interim, representation, table)
    if prior.n_objects is not None and lazy:
        raise ValueError(
            "lazy=True needs one interim prior for all objects. Divide each object's own prior "
            "out first, and pass kind='likelihood'."
        )
    return prior if prior.n_objects is None else None


@dataclass(frozen=True, eq=False)
class _Masses(Density):
    """A prior that has been integrated over the bins already."""

    logs: Array

    def log_masses(self, bins: Bins) -> Array:
        return self.logs


def _convert_piece(table: Table, prior: Density, logs: Array, representation: str) -> Converted:
    converted = convert_posteriors(table, _Masses(logs), representation, None)
    return replace(converted, meta={**converted.meta, "interim": prior})
