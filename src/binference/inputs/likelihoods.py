"""The catalogue as the model sees it: one row of likelihoods for each object."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
from scipy import sparse

from binference._checks import as_count
from binference._types import Array
from binference.bins import Basis, Bins
from binference.inputs.background import Background
from binference.inputs.binned.counts import FromBinned
from binference.inputs.catalogue import Catalogue
from binference.inputs.columns import entries_from, entries_per_row
from binference.inputs.compression import group_rows, merge_rows
from binference.inputs.continuous.density import FromDensity
from binference.inputs.continuous.gaussian import FromGaussian
from binference.inputs.continuous.measurements import FromMeasurements
from binference.inputs.objects import as_positions
from binference.inputs.sampled.samples import FromSamples
from binference.inputs.selection import Selection
from binference.inputs.stacking import sample_variance, stack
from binference.inputs.streamed import Streamed
from binference.inputs.tables.normalisation import is_normalised, refuse_posteriors
from binference.inputs.tables.table import NO_DETAIL, FromTable, convert_likelihoods, read_table
from binference.rows.build import assemble
from binference.rows.files import LAZY_ENTRIES, stays_lazy
from binference.rows.limits import check_size


class Likelihoods(
    Catalogue, FromTable, FromGaussian, FromDensity, FromMeasurements, FromSamples, FromBinned
):
    """How likely each object's data are if its true value lies in each bin.

    The rows must be free of any prior; for posteriors or classifier outputs use `from_table`.
    The arguments from `weights` to `ids`, except `log`, are shared by all constructors. Methods
    return new objects, and stored arrays are read-only.

    Parameters
    ----------
    values : array_like of shape (N, K) or ``(N, *bins.shape)``
        An array (also a memmap, or an HDF5, Zarr or Dask array), sparse matrix, DataFrame or
        DataArray. Each row may have any scale.
    bins : Bins or Basis, optional
        By default, one category per column, named by its label.
    representation : {"density", "mass"}
        Whether `values` are averages of the likelihood over the bins, or integrals.
    weights : array_like of shape (N,), optional
        How many identical objects each row stands for. Rows of weight zero are left out.
    selection, selection_mode : optional
        A `Selection`, or detection probabilities and "on_truth" or "on_measurement".
    drop_empty : bool
        Whether to drop objects whose row is zero or has a NaN, with a warning, or to raise.
    log : bool
        Whether `values` are natural logs.
    fractional_weights : bool
        Whether to accept weights that are not whole, which make a pseudo-likelihood.
    background : Background or list of Background, optional
        Components outside the reported fractions.
    ids : array_like of shape (N,), optional
        Names of the objects. By default a labelled table's index, or else their positions.
    lazy : bool, optional
        Whether to leave `values` where they are, and read them anew in every pass. By default
        that is done for Dask arrays, and for arrays on disk of over 4.2 million numbers
        (268 million with over 1200 columns).

    Attributes
    ----------
    values : ndarray or csr_array
        Rows with a maximum of one. There is a column for each bin (for a `Basis`, each of its
        pieces), and then one for each of `backgrounds`.
    log_scale : ndarray of shape (N,)
        The log of what each row was divided by.
    weights, ids : ndarray of shape (N,)
    bins : Bins
    basis : Basis
    selection : Selection or None
    backgrounds : tuple of Background
    unconstrained : ndarray of bool
        The bins (pieces) about which the input says nothing, as where the interim prior is zero.
    meta : dict
        How the rows were made, and the ``dropped_ids``.

    Examples
    --------
    >>> lk = Likelihoods([[2, 1], [0, 5]], weights=[3, 1])
    >>> lk
    Likelihoods(N=2, K=2, W=4, dense)
    >>> lk.values
    array([[1. , 0.5],
           [0. , 1. ]])
    """

    def __new__(cls, values: Any = None, *args: Any, lazy: Any = None, **options: Any) -> Self:
        """Choose the class that suits `values`."""
        return cls._blank(True) if stays_lazy(values, lazy) else super().__new__(cls)

    @classmethod
    def _blank(cls, lazy: bool) -> Any:
        in_memory = Likelihoods if cls is LazyLikelihoods else cls
        return object.__new__(LazyLikelihoods if lazy else in_memory)

    def __init__(
        self,
        values: Any,
        bins: Bins | Basis | None = None,
        representation: str = "density",
        weights: Any = None,
        selection: Any = None,
        selection_mode: str | None = None,
        drop_empty: bool = False,
        log: bool = False,
        fractional_weights: bool = False,
        *,
        background: Background | Sequence[Background] | None = None,
        ids: Any = None,
        lazy: bool | None = None,
    ) -> None:
        table, basis = read_table(values, bins, lazy=lazy)
        self._fill(
            table.convert(convert_likelihoods, "Likelihoods", representation, log),
            basis,
            weights=weights,
            selection=Selection.coerce(selection, selection_mode),
            background=background,
            drop_empty=drop_empty,
            fractional_weights=fractional_weights,
            ids=table.ids if ids is None else ids,
        )

    @classmethod
    def coerce(cls, data: Any, bins: Bins | Basis | None = None, interim: Any = None) -> Self:
        """Read the data of a fit: `Likelihoods`, or a table with or without an interim prior.

        A table without one is taken as likelihoods, unless its rows all sum or integrate to one.

        Examples
        --------
        >>> Likelihoods.coerce([[0.9, 0.1], [0.4, 0.6]])
        Traceback (most recent call last):
        ValueError: Every row of the table sums or integrates to one ...
        """
        if not isinstance(data, cls):
            if interim is not None:
                return cls.from_table(data, bins, interim=interim)
            table, basis = read_table(data, bins, "the table")
            converted = table.convert(convert_likelihoods, "coerce")
            if is_normalised(table.sample(), table.bins):
                converted = converted.then(refuse_posteriors)
            return cls._from_converted(converted, basis, ids=table.ids)
        if interim is not None:
            raise ValueError(
                "interim is for tables of posteriors, but these Likelihoods are free of a prior "
                "already. Pass it to their constructor, such as Likelihoods.from_table."
            )
        if bins is None or (isinstance(bins, Bins) and bins == data.bins):
            return data
        return data.on_basis(bins)

    def __getitem__(self, index: Any) -> Self:
        folded = isinstance(index, tuple) and len(index) == 2 and index[1] is ...  # scikit-learn
        if folded and self.W > self.N and not self.fractional:
            raise ValueError(
                "These rows stand for several objects each, and cross-validation must split "
                "objects, not rows. Pass binference.estimator.as_objects(likelihoods); to pick "
                "rows, use likelihoods[index]."
            )
        return self.subset(index)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Likelihoods are more than an array. For the matrix alone, use toarray().")

    def __repr__(self) -> str:
        parts = [f"N={self.N}", f"K={self.K}"]
        if self.W != self.N:
            parts.append(f"W={self.W:.10g}")
        stored = f"sparse with {self.rows.entries} entries" if self.rows.is_sparse else "dense"
        parts.append("lazy" if self.rows.lazy else stored)
        if not self.basis.trivial:
            parts.append(f"order={self.basis.order}, resolution={self.basis.resolution}")
        if self.selection is not None:
            parts.append(f"selection={self.selection.mode!r}")
        if self.backgrounds:
            parts.append(f"backgrounds={len(self.backgrounds)}")
        if len(self._dropped):
            parts.append(f"{len(self._dropped)} dropped")
        return f"Likelihoods({', '.join(parts)})"

    def subset(self, idx: Any) -> Self:
        """Return the objects at the positions `idx`, with their ids; ``lk[idx]`` does the same.

        Examples
        --------
        >>> Likelihoods([[1, 0], [1, 1], [0, 1]])[1:].ids
        array([1, 2])
        """
        new = copy(self)
        new._keep(as_positions(idx, self.N, self._labels))
        return new._sealed()

    def compress(self, decimals: int | None = None) -> Self:
        """Merge identical rows into one with their total weight and the first one's id.

        ``meta["row_of_object"]`` gives the new row of each old one. What is known within the bins
        is lost, so choose the basis and the selection first.

        Parameters
        ----------
        decimals : int, optional
            Replace rows whose `values` agree to this many decimals by their mean, which is
            an approximation.

        Examples
        --------
        >>> Likelihoods([[1, 0], [1, 1], [2, 0]]).compress().weights
        array([2., 1.])
        """
        if decimals is not None:
            decimals = as_count(decimals, "decimals", 0)
        first, group = group_rows(self.rows, decimals)
        new = copy(self)
        merged, new.weights = merge_rows(self._converted, self.weights, group)
        new._converted = replace(merged, meta={**merged.meta, "row_of_object": group})
        new.ids, new.source = self.ids[first], None
        return new._sealed()

    def toarray(self) -> Array:
        """Return a dense, writable copy of `values`."""
        check_size(self.N * self.shape[1])
        return self.values.toarray() if sparse.issparse(self.values) else self.values.copy()

    def load(self) -> Likelihoods:
        """Return the likelihoods in memory, where a pass is faster than over lazy rows.

        Examples
        --------
        >>> lazy = Likelihoods(np.eye(2, dtype="float32"), lazy=True)
        >>> lazy, lazy.load()
        (Likelihoods(N=2, K=2, lazy), Likelihoods(N=2, K=2, dense))
        """
        return self

    def to_dense(self) -> Self:
        """Return the same likelihoods in dense storage."""
        return self._stored_as(self.toarray()) if self.rows.is_sparse else self

    def to_sparse(self, rtol: float = 0.0) -> Self:
        """Return the likelihoods in CSR storage, without entries below `rtol` of their row's peak.

        Examples
        --------
        >>> Likelihoods([[1, 1e-9, 0]]).to_sparse(rtol=1e-6).nnz
        1
        """
        if not 0 <= rtol < 1:
            raise ValueError(f"rtol must be at least 0 and below 1, not {rtol!r}.")

        def chunk(rows: slice) -> tuple[Any, float]:
            return entries_from(self.values[rows], rtol), 0.0

        values, _ = assemble(*self.shape, chunk, sparse=True, row_size=entries_per_row(self.values))
        return self._stored_as(values)

    def with_weights(self, weights: Any, fractional_weights: bool = False) -> Self:
        """Replace the weights. The matrix is shared, unless a weight of zero removes a row."""
        new = copy(self)
        new._set_weights(weights, fractional_weights)
        return new._pruned()

    def with_selection(self, selection: Any, selection_mode: str | None = None) -> Self:
        """Replace the selection; the efficiency of a response stays.

        The matrix is shared, unless a function of the true value has to go inside the integrals.
        """
        new = copy(self)
        new.selection = Selection.coerce(selection, selection_mode)
        if self.selection is not None:
            new.selection = self.selection.replaced_by(new.selection)
        if self._integrates_selection or (self.source is not None and new._truth_function):
            if self.source is None:
                raise ValueError(
                    "These rows have a selection function inside them, and their original input "
                    "is gone. Set the selection before compress(), or keep the samples."
                )
            new._convert_again(self.basis)
        return new._pruned()

    def with_background(self, background: Background | Sequence[Background] | None) -> Self:
        """Add one or several backgrounds to any that are there already."""
        new = copy(self)
        new._add_backgrounds(background)
        return new._pruned()

    def on_basis(self, basis: Bins | Basis) -> Self:
        """Convert the original input again, on other bins or a finer basis.

        A table can only move to an order-0 basis whose cells are its columns.

        Examples
        --------
        >>> from binference.bins import Basis, Bins
        >>> fine = Likelihoods([[1, 2, 3, 4]], Bins([0, 1, 2, 3, 4]))
        >>> fine.on_basis(Basis(Bins([0, 2, 4]), resolution=2))
        Likelihoods(N=1, K=2, dense, order=0, resolution=2)
        """
        basis, new = Basis.coerce(basis), copy(self)
        if basis.order == self.basis.order and basis.cells == self.basis.cells:
            new.basis = basis
        elif self.source is None:
            raise ValueError(f"These Likelihoods exist only on {self.basis.cells!r}. {NO_DETAIL}")
        else:
            new._convert_again(basis)
        return new._pruned()

    def stack(self, interim: Any = None) -> Array:
        """Average the posteriors of the catalogue's objects under an interim prior.

        This is one EM step from `interim`, so broad likelihoods leave it biased towards that
        prior, and missed objects are not added back. Use `infer` to estimate the population.

        Parameters
        ----------
        interim : array_like of shape (K,), optional
            Prior mass in each bin, or a density. Flat in the bins' measure by default. Each
            background counts as much as all bins together.

        Returns
        -------
        ndarray of shape (K,)
            Fractions that sum to one.

        Examples
        --------
        >>> Likelihoods([[1, 0], [1, 1]]).stack()  # one certain object, one undecided
        array([0.75, 0.25])
        """
        return stack(self, interim)

    def sample_variance(self, rho: Any) -> float:
        """Return the Monte Carlo variance of the log-likelihood, for rows from `from_samples`.

        Parameters
        ----------
        rho : array_like of shape (K,)
            The fractions at which to take it.
        """
        return sample_variance(self, rho)

    def _stored_as(self, values: Any) -> Self:
        new = copy(self)
        new._converted = replace(self._converted, values=values)
        return new._sealed()


class LazyLikelihoods(Streamed, Likelihoods):
    """`Likelihoods` whose input stays on disk or on a cluster."""

    def load(self) -> Likelihoods:
        """Return the likelihoods in memory."""
        check_size(self.N * self.shape[1], way_out="Take a subset, or leave them where they are.")
        return self._read_into(self._blank(False), np.arange(self.N))

    def subset(self, idx: Any) -> Any:
        """Return the objects at `idx`: in memory if they are few or out of order, else lazy."""
        positions = as_positions(idx, self.N, self._labels)
        if len(positions) * self.shape[1] <= LAZY_ENTRIES or np.any(np.diff(positions) <= 0):
            return self._read_into(self._blank(False), positions)
        new = copy(self)
        new._remove(np.delete(np.arange(self.N), positions))
        return new._pruned()

    def compress(self, decimals: int | None = None) -> Any:
        """Read the rows into memory, and merge identical ones."""
        return self.load().compress(decimals)

    def to_dense(self) -> Any:
        """Read the rows into memory, in dense storage."""
        return self.load().to_dense()

    def to_sparse(self, rtol: float = 0.0) -> Any:
        """Read the rows into memory, in CSR storage."""
        return self.load().to_sparse(rtol)
