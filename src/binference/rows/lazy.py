"""Rows that are never all in memory, behind the passes of those that are."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from binference._types import Array, Matrix
from binference.rows.files import CHANGED
from binference.rows.limits import check_size
from binference.rows.recipe import Pieces, Recipe
from binference.rows.store import Block, Job, Rows

_READ_WHOLE = "This needs all the rows at once. Take a subset, or use what streams them."


class LazyRows(Rows):
    """Rows that a `Recipe`, whose pieces are `Rows`, makes anew in every pass.

    `values` and `weights` are read into memory when they are first asked for.
    """

    lazy = True

    def __init__(self, recipe: Recipe, width: int) -> None:
        self.recipe, self.width = recipe, width
        self._read: dict[str, Array] = {}
        self._checked = False

    def described(self, total: float, entries: int, is_sparse: bool, unweighted: bool) -> LazyRows:
        """Record what a first pass has found, after which no row may be empty."""
        self.total, self.entries, self.is_sparse = total, entries, is_sparse
        self._unweighted, self._checked = unweighted, True
        return self

    def __len__(self) -> int:
        return len(self.recipe)

    @property
    def passes(self) -> int:  # type: ignore[override]
        """The passes over the input, by these rows and all that were derived from it."""
        return self.recipe.passes[0]

    @cached_property
    def values(self) -> Matrix:
        """The whole matrix."""
        check_size(len(self) * self.width, way_out=_READ_WHOLE)
        return self.take(np.arange(len(self))).values

    @cached_property
    def weights(self) -> Array:  # type: ignore[override]
        """The weights, which take no memory if all are one."""
        return np.broadcast_to(1.0, len(self)) if self._unweighted else self.stack(_weights)

    def companion(self, name: str) -> Array:
        """Return one of the dense arrays that go with the rows."""
        if name not in self._read:
            self._read[name] = self.stack(_companion, name)
        return self._read[name]

    def take(self, index: Any) -> Rows:
        """Return the rows at the positions `index`, in memory."""
        return self.recipe.at(picked(index, len(self)))

    def _each_run(self, job: Job) -> Iterator[Any]:
        return self.recipe.map(partial(_on_blocks, job, self._checked))

    def _total(self, job: Job) -> Any:
        return self.recipe.sum(partial(_on_blocks, job, self._checked))


def picked(index: Any, n: int) -> Array:
    """Return ``np.arange(n)[index]`` without an array of length `n`."""
    if isinstance(index, slice) or index is ...:
        return np.arange(*(slice(None) if index is ... else index).indices(n))
    shape = np.broadcast_to(False, n)[index].shape  # raises NumPy's own IndexError
    index = np.asarray(index)
    positions = np.flatnonzero(index) if index.dtype == bool else index.astype(np.intp) % max(1, n)
    return positions.reshape(shape)


def _on_blocks(job: Job, checked: bool, pieces: Pieces) -> Any:
    return job(_blocks(pieces, checked))


def _blocks(pieces: Pieces, checked: bool) -> Iterator[Block]:
    for rows, first in pieces:
        if checked and not np.isfinite(rows.companions["log_scale"]).all():
            raise ValueError(CHANGED.format(first))  # a Dask array, which has no checksums
        yield from rows.blocks(first)


def _companion(block: Block, name: str) -> Array:
    return block.companions[name]


def _weights(block: Block) -> Array:
    return block.weights
