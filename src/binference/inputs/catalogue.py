"""The state behind `Likelihoods`, and the steps that keep its parts in line with one another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from binference._checks import SHOWN, frozen
from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.errors import warn
from binference.inputs.background import Background
from binference.inputs.columns import append_columns, divide_columns, take_rows
from binference.inputs.objects import as_ids, as_weights, first_positions, positions_of
from binference.inputs.selection import Selection
from binference.inputs.source import Converted, Convertible, Source
from binference.rows.passes import dense, product
from binference.rows.recipe import Recipe
from binference.rows.store import Block, Rows


class Catalogue(Convertible):
    """Rows with their weights, ids, selection and backgrounds.

    Private methods change the object, so they are for new ones and fresh copies, and each
    sequence of them ends in `_pruned` or `_sealed`.
    """

    rows: Rows

    @classmethod
    def _blank(cls, lazy: bool) -> Self:
        """Return an empty object of the class that serves rows in memory, or lazy ones."""
        raise NotImplementedError

    @classmethod
    def _from_converted(cls, converted: Converted, bins: Bins | Basis, **options: Any) -> Self:
        selection, new = _pop_selection(options), cls._blank(isinstance(converted, Recipe))
        return new._fill(converted, Basis.coerce(bins), selection=selection, **options)

    @classmethod
    def _from_source(cls, source: Source, bins: Bins | Basis, **options: Any) -> Self:
        basis, selection = Basis.coerce(bins), _pop_selection(options)
        converted = convert(source, basis, selection)
        new = cls._blank(isinstance(converted, Recipe))
        return new._fill(converted, basis, source, selection=selection, **options)

    @property
    def values(self) -> Matrix:
        """The rows, each with a maximum of one."""
        return self._converted.values

    @property
    def log_scale(self) -> Array:
        """The log of what each row was divided by."""
        return self._converted.log_scale

    @property
    def total_log_scale(self) -> float:
        """The sum of `log_scale` over the objects."""
        return float(self.weights @ self.log_scale)

    @property
    def bins(self) -> Bins:
        """The bins in which fractions are reported."""
        return self.basis.bins

    @property
    def unconstrained(self) -> Array:
        """The pieces about which the input says nothing."""
        marked = self._converted.unconstrained
        return frozen(np.zeros(self.basis.n_pieces, bool) if marked is None else marked)

    @property
    def meta(self) -> dict[str, Any]:
        """How the rows were made, and which objects were dropped."""
        return {**self._converted.meta, **self._converted.per_object, "dropped_ids": self._dropped}

    @property
    def amendments(self) -> dict[str, Any]:
        """What the corrections of `infer` have done to the rows, as plain data."""
        return self._converted.meta.get("amendments", {})

    @property
    def fractional(self) -> bool:
        """Whether any weight is not a whole number."""
        return bool(np.any(self.weights != np.rint(self.weights)))

    @property
    def N(self) -> int:
        """The number of rows."""
        return len(self._converted.log_scale)

    @property
    def K(self) -> int:
        """The number of bins."""
        return self.bins.K

    @property
    def W(self) -> float:
        """The number of objects: the sum of the weights."""
        return self.rows.total

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of `values`, which is (N, K) without a finer basis or a background."""
        return self.N, self._converted.values.shape[1]

    @property
    def nnz(self) -> int:
        """The number of entries that are not zero."""
        return int(self.values.nnz if self.rows.is_sparse else np.count_nonzero(self.values))

    def __len__(self) -> int:
        return self.N

    @property
    def _labels(self) -> Array | None:
        """The ids by which to match labelled arguments, or None to match by position."""
        return self.ids if self._labelled else None

    @property
    def _truth_function(self) -> Callable[[Array], Array] | None:
        return None if self.selection is None else self.selection.truth_function

    def _fill(
        self,
        converted: Converted,
        basis: Basis,
        source: Source | None = None,
        /,
        *,
        weights: Any = None,
        selection: Selection | None = None,
        background: Background | Sequence[Background] | None = None,
        drop_empty: bool = False,
        fractional_weights: bool = False,
        ids: Any = None,
    ) -> Self:
        self.basis, self.source = basis, source
        self.selection, self._drop_empty = selection, drop_empty
        self._integrates_selection = source is not None and self._truth_function is not None
        self._labelled, self.id_names = ids is not None, getattr(ids, "names", None)
        n = len(converted if isinstance(converted, Recipe) else converted.log_scale)
        self._start(converted, None if ids is None else as_ids(ids, n))
        self._dropped = self._ids_at(np.empty(0, np.intp))
        self._set_weights(weights, fractional_weights)
        self.backgrounds: tuple[Background, ...] = ()
        self._add_backgrounds(background)
        return self._pruned()

    def _start(self, converted: Converted, ids: Array | None) -> None:
        self._converted = converted
        self.ids = np.arange(len(converted.log_scale)) if ids is None else ids

    def _ids_at(self, positions: Array) -> Array:
        return self.ids[positions]

    def _set_weights(self, weights: Any, allow_fractions: bool) -> None:
        self.weights = as_weights(weights, self.N, self._labels, allow_fractions)

    def _add_backgrounds(self, background: Background | Sequence[Background] | None) -> None:
        if background is None:
            return
        added = tuple(background) if isinstance(background, list | tuple) else (background,)
        checked = tuple(part for part in added if isinstance(part, Background))
        if len(checked) < len(added):
            raise TypeError("background must be a Background, or a list of them.")
        self.backgrounds += checked
        names = [part.name for part in self.backgrounds]
        if len(set(names)) < len(names):
            raise ValueError(f"The backgrounds {names} share a name. Give each its own name=.")
        if checked:
            self._append(checked)

    def _append(self, backgrounds: Sequence[Background]) -> None:
        columns = np.column_stack([self._background_column(part) for part in backgrounds])
        self._converted = append_columns(self._converted, columns)

    def _background_column(self, background: Background) -> Array:
        name, logs = f"background {background.name!r}", background.log_likelihood
        order = positions_of(background.ids, self._labels, name)
        if order is None and logs.shape not in ((), (self.N,)):
            raise ValueError(
                f"{name} has {len(logs)} densities for {self.N} objects. Pass one for each; if "
                "some objects were dropped, pass background= to the constructor."
            )
        return np.broadcast_to(logs if order is None else logs[order], self.N)

    def _convert_again(self, basis: Basis) -> None:
        assert self.source is not None
        converted = convert(self.source, basis, self.selection)
        if self.backgrounds:
            columns = self.values[:, self.basis.n_pieces :]
            with np.errstate(divide="ignore"):
                logs = np.log(dense(columns))
            converted = append_columns(converted, logs + self.log_scale[:, None])
        self._converted, self.basis = converted, basis
        self._integrates_selection = self._truth_function is not None

    def _amended(self, amendments: dict[str, Any], guards: Callable[[Any], Array] | None) -> Self:
        """Record `amendments`, and append the columns whose logs `guards` makes of the source."""
        if guards is not None:
            self._converted = append_columns(self._converted, guards(self.source))
        meta = {**self._converted.meta, "amendments": amendments}
        self._converted = replace(self._converted, meta=meta)
        return self._sealed()

    def _keep(self, index: Array, in_place: bool = False) -> None:
        self._converted = take_rows(self._converted, index, in_place)
        self.weights, self.ids = self.weights[index], self.ids[index]
        self.source = None if self.source is None else self.source.subset(index)

    def _pruned(self) -> Self:
        """Remove rows of weight zero, and drop or refuse those that no population can explain."""
        used, empty = self.weights > 0, ~np.isfinite(self.log_scale)
        self._report_empty(np.flatnonzero(empty & used))
        used &= ~empty
        rows = Rows(self.values, self.weights)
        tallied = self.selection is not None and self.selection.tallied
        visible = self._visible(rows.sum(_column_sums) > 0 if tallied else None)
        if not visible.all():
            undetectable = rows.stack(product, visible) == 0
            self._report_undetectable(np.flatnonzero(undetectable & used))
            used &= ~undetectable
        if not used.all():
            self._keep(np.flatnonzero(used), in_place=True)
        return self._sealed()

    def _check_background_scale(self, selection: Selection) -> None:
        """Refuse a background beside a selection on the measurement that is no probability.

        Such a selection divides the signal's rows and not the background's, so a factor in it
        moves objects between the two. On the truth it also multiplies the rows, and cancels.
        """
        factor = selection.factors.get("on_measurement")
        foreign = any(not part.guard for part in self.backgrounds)
        if foreign and factor and factor.basis is None and factor.scale != "probability":
            raise ValueError(
                f"selection has the scale {factor.scale!r} and acts on the measurement. With a "
                "background it must be the probability of detection, since any other factor in it "
                "would change the split between signal and background. Pass probabilities, and "
                "put an exposure or unknown factor on the truth: Selection.combined("
                f"Selection(factor, 'on_truth', {factor.scale!r}), probabilities)."
            )

    def _visible(self, occupied: Array | None) -> Array:
        """Return one for each column that can be detected; `occupied` ones need injections."""
        visible, pieces = np.ones(self.shape[1]), self.basis.n_pieces
        if self.selection is not None:
            self._check_background_scale(self.selection)
            occupied = None if occupied is None else occupied[:pieces]
            visible[:pieces] = self.selection.on_pieces(self.basis, occupied)[1] > 0
        return visible

    def _report_empty(self, positions: Array) -> None:
        hint = self._converted.empty_hint or "Their rows are all zero, or have a missing value."
        self._report(positions, hint)

    def _report_undetectable(self, positions: Array) -> None:
        hint = "They can only lie where the selection is zero, and yet they were detected."
        self._report(positions, hint)

    def _report(self, positions: Array, hint: str) -> None:
        if not len(positions):
            return
        where, ids = first_positions(positions, self.N, "rows"), self._ids_at(positions)
        if self._labelled:
            where += f", with ids {ids[:SHOWN].tolist()}"
        if not self._drop_empty:
            raise ValueError(
                f"No bin can explain the objects in {where}. {hint} To leave them out, pass "
                "drop_empty=True to the constructor."
            )
        warn(f"Dropped the objects in {where}, which no bin can explain. {hint}")
        self._dropped = np.concatenate([self._dropped, ids])

    def _sealed(self) -> Self:
        values = self.values
        matrix = (values.data, values.indices, values.indptr) if sparse.issparse(values) else ()
        if matrix:
            values.sum_duplicates()  # or SciPy would try to, on read-only arrays
        for array in (*(matrix or [values]), self.log_scale, self.weights, self.ids, self._dropped):
            frozen(array)
        per_object = {key: frozen(part.view()) for key, part in self._converted.per_object.items()}
        self._converted = replace(self._converted, per_object=per_object)
        self.rows = Rows(values, self.weights, {"log_scale": self.log_scale})
        return self


def _pop_selection(options: dict[str, Any]) -> Selection | None:
    return Selection.coerce(options.pop("selection", None), options.pop("selection_mode", None))


def convert(source: Source, basis: Basis, selection: Selection | None) -> Any:
    """Convert with S(z) inside the integrals, less its mean, which the model multiplies in."""
    if selection is None or selection.truth_function is None:
        return source.convert(basis)
    converted = source.convert(basis, selection.truth_function)
    return converted.then(divide_columns, basis.average(selection.truth_function))


def _column_sums(block: Block) -> Array:
    return block.weights @ block.values
