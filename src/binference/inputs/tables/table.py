"""Likelihood rows from a table of likelihoods or posteriors."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from binference._checks import as_choice
from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.inputs.columns import scale_entries
from binference.inputs.interim import check_kind
from binference.inputs.source import Converted, Convertible
from binference.inputs.tables.interim import convert_posteriors
from binference.inputs.tables.normalisation import (
    REPRESENTATIONS,
    likelihood_representation,
)
from binference.inputs.tables.reader import Table
from binference.rows.build import exponentiate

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
        **options: Any,
    ) -> Self:
        """Build from natural logs of likelihoods, of any magnitude.

        Parameters
        ----------
        log_values : array_like of shape (N, K)
            With ``-inf`` where an object cannot lie.
        bins, representation, **options
            As for `Likelihoods`.

        Examples
        --------
        >>> from binference.inputs import Likelihoods
        >>> Likelihoods.from_log([[-1e4, -1e4 - 1, float("-inf")]]).values.round(3)
        array([[1.   , 0.368, 0.   ]])
        """
        table, basis = read_table(log_values, bins, "log_values")
        converted = convert_likelihoods(table, "from_log", representation, log=True)
        return cls._from_converted(converted, basis, **{"ids": table.ids, **options})

    @classmethod
    def from_table(
        cls,
        values: Any,
        bins: Bins | Basis | None = None,
        kind: str | None = None,
        interim: Any = None,
        representation: str | None = None,
        interim_representation: str | None = None,
        **options: Any,
    ) -> Self:
        """Build from a table of posteriors, dividing out their prior, or of likelihoods.

        Parameters
        ----------
        values : array_like of shape (N, K) or (N, *bins.shape)
            An array, sparse matrix, DataFrame or DataArray.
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
        **options
            As for `Likelihoods`.

        Examples
        --------
        A classifier trained at 90:10 that answers 90:10 has learned nothing about the object.

        >>> from binference.inputs import Likelihoods
        >>> Likelihoods.from_table([[0.9, 0.1], [0.5, 0.5]], interim=[0.9, 0.1]).values.round(3)
        array([[1.   , 1.   ],
               [0.111, 1.   ]])
        """
        check_kind(kind, interim)
        table, basis = read_table(values, bins)
        if interim is None:
            representation = likelihood_representation(table.sample(), table.bins, representation)
            converted = convert_likelihoods(table, "from_table", representation)
        else:
            converted = convert_posteriors(table, interim, representation, interim_representation)
        return cls._from_converted(converted, basis, **{"ids": table.ids, **options})


def read_table(values: Any, bins: Bins | Basis | None, name: str = "values") -> tuple[Table, Basis]:
    """Return a table whose columns are the cells of a basis, and that basis."""
    if bins is None:
        table = Table(values, None, name)
        return table, Basis.coerce(table.bins)
    basis = Basis.coerce(bins)
    if not basis.trivial and (
        basis.order > 0 or np.shape(values)[1:] in ((basis.bins.K,), basis.bins.shape)
    ):
        raise ValueError(f"The Basis is finer than the columns of {name}. {NO_DETAIL}")
    return Table(values, basis.cells, name), basis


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
    return Converted(*table.assemble(chunk), meta=meta)
