"""The state of a catalogue whose input stays on disk or on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from binference._checks import frozen
from binference._labels import axis_labels
from binference._types import Array, Matrix
from binference.bins import Basis
from binference.inputs.background import Background
from binference.inputs.catalogue import Catalogue, convert
from binference.inputs.columns import append_columns
from binference.inputs.objects import as_weights
from binference.inputs.source import Converted, Weight
from binference.rows.files import is_stored, readable
from binference.rows.lazy import LazyRows
from binference.rows.recipe import PerObject, Recipe
from binference.rows.store import Block, Rows


@dataclass(frozen=True)
class LazySource:
    """A `Source` whose `recipe` makes the source of each piece."""

    recipe: Recipe

    def convert(self, basis: Basis, weight: Weight = None) -> Any:
        """Return the recipe of the rows on `basis`."""
        return replace(self.recipe, width=basis.n_pieces).then(_converted_on, basis, weight)

    def subset(self, index: Array) -> Any:
        """Return the source of the objects at the integer positions `index`, in memory."""
        return self.recipe.at(index)


class _Plan(NamedTuple):
    """What makes the rows. Arguments for each object follow the rows of the input."""

    signal: Recipe
    ids: Array | None
    weights: PerObject | float | None = None
    allow_fractions: bool = False
    backgrounds: tuple[PerObject | float | Callable[[Any], Array], ...] = ()
    amendments: dict[str, Any] | None = None


class _Census(NamedTuple):
    """What the first pass finds: positions to remove, and sums over the other objects."""

    unused: list[Array]
    empty: list[Array]
    undetectable: list[Array]
    columns: Any
    total: float
    log_scale: float
    entries: int
    n_sparse: int
    n_weighted: int
    n_fractional: int


class Streamed(Catalogue):
    """A catalogue that holds nothing for each object, unless it was given or asked for.

    `_converted` has no rows, and only describes the columns.
    """

    rows: LazyRows

    @property
    def values(self) -> Matrix:
        """The rows, read into memory."""
        return _frozen_matrix(self.rows.values)

    @property
    def log_scale(self) -> Array:
        """The log of what each row was divided by."""
        return frozen(self.rows.companion("log_scale"))

    @property
    def total_log_scale(self) -> float:
        """The sum of `log_scale` over the objects."""
        return float(self._census.log_scale)

    @property
    def weights(self) -> Array:  # type: ignore[override]
        """How many objects each row stands for."""
        return frozen(self.rows.weights)

    @property
    def ids(self) -> Array:  # type: ignore[override]
        """The names of the objects."""
        return frozen(self._ids_at(np.arange(self.N)))

    @property
    def meta(self) -> dict[str, Any]:
        """How the rows were made. Entries for each object are read when they are looked up."""
        return _Meta({**self._converted.meta, "dropped_ids": self._dropped}, self.rows)

    @property
    def fractional(self) -> bool:
        """Whether any weight is not a whole number."""
        return bool(self._census.n_fractional)

    @property
    def N(self) -> int:
        """The number of rows."""
        return len(self._plan.signal)

    @property
    def nnz(self) -> int:
        """The number of entries that are not zero."""
        return int(self.rows.sum(_count_nonzero))

    def _ids_at(self, positions: Array) -> Array:
        rows = self._plan.signal.input_rows(positions)
        return rows if self._plan.ids is None else self._plan.ids[rows]

    def _start(self, converted: Any, ids: Array | None) -> None:
        self._plan = _Plan(converted, ids)

    def _set_weights(self, weights: Any, allow_fractions: bool) -> None:
        recipe = self._plan.signal
        unread = is_stored(weights) and axis_labels(weights, 0) is None
        if unread and weights.shape == (self.N,) == (recipe.n_input,):
            weights = PerObject(readable(weights))
        elif np.ndim(weights) or hasattr(weights, "keys"):
            weights = recipe.per_object(as_weights(weights, self.N, self._labels, allow_fractions))
        elif weights is not None:
            weights = float(as_weights(weights, 1, None, allow_fractions)[0])
        self._plan = self._plan._replace(weights=weights, allow_fractions=allow_fractions)

    def _append(self, backgrounds: Sequence[Background]) -> None:
        columns = map(self._background_column, backgrounds)
        per_object = self._plan.signal.per_object
        added = [per_object(logs) if any(logs.strides) else float(logs[0]) for logs in columns]
        self._plan = self._plan._replace(backgrounds=(*self._plan.backgrounds, *added))

    def _convert_again(self, basis: Basis) -> None:
        assert self.source is not None
        signal = convert(self.source, basis, self.selection)
        self._plan = self._plan._replace(signal=signal, amendments=None)
        self.basis, self._integrates_selection = basis, self._truth_function is not None

    def _amended(self, amendments: dict[str, Any], guards: Callable[[Any], Array] | None) -> Self:
        backgrounds = (*self._plan.backgrounds, *filter(None, [guards]))
        self._plan = self._plan._replace(backgrounds=backgrounds, amendments=amendments)
        return self._pruned()

    def _recipe(self) -> Recipe:
        """Return the recipe whose pieces are `Converted`, with all their columns."""
        signal, columns = self._plan.signal, self._plan.backgrounds
        if isinstance(self.source, LazySource) and any(map(callable, columns)):
            sources = replace(self.source.recipe, width=signal.width)
            return sources.then(_with_guards, self.basis, self.selection, *columns)
        return signal.then(_with_backgrounds, *columns) if columns else signal

    def _remove(self, positions: Array) -> None:
        self._plan = self._plan._replace(signal=self._plan.signal.without(positions))
        if isinstance(self.source, LazySource):
            self.source = LazySource(self.source.recipe.without(positions))

    def _pruned(self) -> Self:
        """Check every row and learn the totals, all in one pass."""
        plan, selection, recipe = self._plan, self.selection, self._recipe()
        self._converted = recipe.at(np.empty(0, np.intp))
        if plan.amendments is not None:
            meta = {**self._converted.meta, "amendments": plan.amendments}
            self._converted = replace(self._converted, meta=meta)
        rows = LazyRows(recipe.then(_as_rows, plan.weights, plan.allow_fractions), self.shape[1])
        tallied = selection is not None and selection.tallied
        visible = self._visible(np.zeros(rows.width, bool))
        census = _Census(*rows.sum(_survey, None if visible.all() else visible, tallied))
        lost = [np.concatenate([np.empty(0, np.intp), *found]) for found in census[:3]]
        self._report_empty(lost[1])
        self._visible(census.columns > 0 if tallied else None)
        self._report_undetectable(lost[2])
        if len(removed := np.concatenate(lost)):
            self._remove(removed)
            rows.recipe = rows.recipe.without(removed)
        self.rows = rows.described(
            float(census.total), int(census.entries), census.n_sparse > 0, census.n_weighted == 0
        )
        self._census = census._replace(unused=[], empty=[], undetectable=[])
        frozen(self._dropped)
        return self

    def _read_into(self, new: Catalogue, positions: Array) -> Any:
        """Make a blank catalogue that of the objects at `positions`, in memory."""
        rows = self.rows.take(positions)
        per_object = dict(rows.companions)
        log_scale = per_object.pop("log_scale")
        own = ("_plan", "_census")
        vars(new).update({key: value for key, value in vars(self).items() if key not in own})
        new._converted = replace(
            self._converted, values=rows.values, log_scale=log_scale, per_object=per_object
        )
        new.weights, new.ids = rows.weights, self._ids_at(positions)
        new.source = None if self.source is None else self.source.subset(positions)
        return new._sealed()


class _Meta(dict[str, Any]):
    def __init__(self, known: dict[str, Any], rows: LazyRows) -> None:
        super().__init__(known)
        self._rows = rows

    def __missing__(self, key: str) -> Array:
        return frozen(self._rows.companion(key))


def _frozen_matrix(values: Matrix) -> Matrix:
    frozen(values.data if sparse.issparse(values) else values)
    return values


def _converted_on(source: Any, basis: Basis, weight: Weight) -> Converted:
    return source.convert(basis, weight)


def _with_backgrounds(converted: Converted, *logs: Any) -> Converted:
    n = len(converted.log_scale)
    columns = [part if np.ndim(part) else np.full(n, part) for part in logs]
    return append_columns(converted, np.column_stack(columns))


def _with_guards(source: Any, basis: Basis, selection: Any, *columns: Any) -> Converted:
    logs = (part(source) if callable(part) else part for part in columns)
    return _with_backgrounds(convert(source, basis, selection), *logs)


def _as_rows(converted: Converted, weights: Any, allow_fractions: bool) -> Rows:
    weights = as_weights(weights, len(converted.log_scale), None, allow_fractions)
    companions = {"log_scale": converted.log_scale, **converted.per_object}
    return Rows(converted.values, weights, companions)


def _survey(block: Block, visible: Array | None, tallied: bool) -> tuple[Any, ...]:
    """Return the fields of a `_Census`."""
    values, log_scale = block.values, block.companions["log_scale"]
    unused = block.weights == 0
    empty = ~unused & ~np.isfinite(log_scale)
    undetectable = ~(unused | empty) & (visible is not None and values @ visible == 0)
    used = ~(unused | empty | undetectable)
    weights, is_sparse = block.weights[used], sparse.issparse(values)
    lost = (unused, empty, undetectable)
    return (
        *([block.start + np.flatnonzero(mask)] if mask.any() else [] for mask in lost),
        block.weights @ values if tallied else 0.0,
        weights.sum(),
        weights @ log_scale[used],
        np.diff(values.indptr)[used].sum() if is_sparse else len(weights) * values.shape[1],
        int(is_sparse),
        np.count_nonzero(weights != 1),
        np.count_nonzero(weights != np.rint(weights)),
    )


def _count_nonzero(block: Block) -> int:
    return int((block.values != 0).sum())
