"""All that a catalogue holds beside its rows, and a fingerprint of those."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from binference._archive import storable
from binference._checks import frozen
from binference._types import Array
from binference.bins import Basis, Bins
from binference.inputs import Background, Likelihoods, Selection
from binference.inputs.selection import Factor
from binference.results.storage.bins import bins_from, bins_record
from binference.rows.store import Block

GROUPS = 1024  # of objects, each with its own sums in the fingerprint
_GOLDEN = 0.6180339887498949


class Absent:
    """Stands for something made of the rows: it has the `known` attributes, and refuses others."""

    def __init__(self, **known: Any) -> None:
        vars(self).update(known)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # copy, pickle and NumPy probe for these
            raise AttributeError(name)
        raise ValueError(
            "This needs the likelihood rows, which a saved result does not hold. Call "
            "attach(likelihoods) on it first, with the data of the fit."
        )


class SavedLikelihoods(Absent):
    """The catalogue that `catalogue_record` described."""

    def __init__(self, record: dict[str, Any]) -> None:
        self._objects = objects = record["objects"]
        self.bins = bins_from(record["bins"])
        self.basis = Basis(self.bins, record["basis"]["order"], record["basis"]["resolution"])
        self.selection = _selection_from(record["selection"], self.basis)
        self.backgrounds = tuple(map(SavedBackground, record["backgrounds"]))
        self.unconstrained = frozen(record["unconstrained_pieces"])
        self.N, self.K, self._labelled = objects["count"], self.bins.K, objects["labelled"]
        weights = objects["weights"]
        self.W = float(self.N if weights is None else weights.sum())
        self.fractional = weights is not None and bool(np.any(weights != np.rint(weights)))
        self.shape = self.N, self.basis.n_pieces + len(self.backgrounds)
        self.amendments, self.id_names = record["amendments"], objects["id_names"]
        self.meta = {"dropped_ids": frozen(objects["dropped_ids"])}

    @cached_property
    def ids(self) -> Array:
        """The names of the objects."""
        ids = self._objects["ids"]
        return frozen(np.arange(self.N) if ids is None else ids)

    @cached_property
    def weights(self) -> Array:
        """How many objects each row stands for."""
        weights = self._objects["weights"]
        return frozen(np.broadcast_to(1.0, self.N) if weights is None else weights)

    def __len__(self) -> int:
        return int(self.N)

    def __repr__(self) -> str:
        return f"Likelihoods(N={self.N}, K={self.K}, rows not attached)"


class SavedBackground(Background):
    """A background without a density for each object, which is a column of the rows."""

    def __init__(self, record: dict[str, Any]) -> None:
        self.name, self.guard, self.ids = record["name"], record["guard"], None
        self.fixed, self._log_density = record["fixed_count"], record["log_density"]
        self.gamma = record["gamma_shape"], record["gamma_rate"]

    @property
    def log_likelihood(self) -> Any:
        """The log density, if it is one for all objects."""
        return Absent().rows if self._log_density is None else np.array(self._log_density)


def catalogue_record(data: Likelihoods) -> dict[str, Any]:
    """Describe a catalogue, with one pass over its rows."""
    basis, weights = data.basis, data.weights
    unweighted = weights.min(initial=1) == weights.max(initial=1) == 1
    return {
        "bins": bins_record(data.bins, basis.resolution),
        "basis": {"order": basis.order, "resolution": basis.resolution},
        "selection": _selection_record(data.selection, basis),
        "backgrounds": [
            {
                "name": part.name,
                "guard": part.guard,
                "log_density": _common_log_density(part),
                "fixed_count": part.fixed,
                "gamma_shape": part.gamma[0],
                "gamma_rate": part.gamma[1],
            }
            for part in data.backgrounds
        ],
        "amendments": storable(data.amendments),
        "unconstrained_pieces": data.unconstrained,
        "objects": {
            "count": data.N,
            "labelled": data._labelled,
            "ids": None if numbered(data) else storable(data.ids),
            "id_names": None if data.id_names is None else storable(list(data.id_names)),
            "dropped_ids": storable(data.meta["dropped_ids"]),
            "weights": None if unweighted else weights,
            "log_scale": data.total_log_scale,
            "fingerprint": _fingerprint(data),
        },
    }


def _common_log_density(part: Background) -> float | None:
    return None if part.guard or part.log_likelihood.ndim else float(part.log_likelihood)


def numbered(data: Likelihoods) -> bool:
    """Say whether the ids are the positions, without making them for rows on disk."""
    if data._labelled:
        return False
    # The ids of lazy rows increase, so the last one tells.
    at = np.arange(max(data.N - 1, 0) if data.rows.lazy else 0, data.N)
    return np.array_equal(data._ids_at(at), at)


def _fingerprint(data: Likelihoods) -> Array:
    """Return sums of projections of the rows, whose definition is part of the file format.

    Unlike a hash of the bytes, they can be compared up to rounding, so that rows still attach
    when they were computed again on another machine, or are stored in another way.
    """
    squares = np.arange(1.0, data.shape[1] + 1) ** 2
    probes = np.column_stack([np.cos(squares), np.sin(squares)])
    return np.asarray(data.rows.sum(_block_fingerprint, probes, min(GROUPS, data.N)))


def _block_fingerprint(block: Block, probes: Array, n_groups: int) -> Array:
    index = block.start + np.arange(len(block.weights))
    marks = (block.values @ probes).T * (1 + index * _GOLDEN % 1)
    return np.column_stack([np.bincount(index % GROUPS, mark, n_groups) for mark in marks])


class SavedSelection(Selection):
    """A selection that was a function, as its averages over the pieces of one basis."""

    def __init__(self, factors: dict[str, Factor], record: dict[str, Any], basis: Basis) -> None:
        self.factors, self.tallied = factors, record["tallied"]
        self._record, self._basis = record, basis

    def on_pieces(self, basis: Bins | Basis, occupied: Array | None = None) -> tuple[Array, Array]:
        """Return the averages that were saved, which serve only the basis of the fit."""
        basis, own = Basis.coerce(basis), self._basis
        if (basis.order, basis.cells._key) != (own.order, own.cells._key):
            _not_saved()
        return self._record["tilt"].copy(), self._record["efficiency"].copy()


def _selection_record(selection: Selection | None, basis: Basis) -> dict[str, Any] | None:
    """Describe a selection on the pieces of `basis`, and each of its factors."""
    if selection is None:
        return None
    # Likelihoods has checked that occupied pieces have injections.
    tilt, efficiency = selection.on_pieces(basis, occupied=basis.piece_bin < 0)
    factors = {mode: _factor(factor, basis) for mode, factor in selection.factors.items()}
    averages = {"tilt": tilt, "efficiency": efficiency}
    return averages | {"factors": factors, "tallied": selection.tallied}


def _selection_from(record: dict[str, Any] | None, basis: Basis) -> Selection | None:
    """Return the selection that `_selection_record` described."""
    if record is None:
        return None
    factors = {mode: _factor_from(part, basis) for mode, part in record["factors"].items()}
    if any(callable(factor.values) for factor in factors.values()):
        return SavedSelection(factors, record, basis)
    return Selection._from_factors(factors, record["tallied"])


def _factor(factor: Factor, basis: Basis) -> dict[str, Any]:
    if callable(factor.values):
        form, values = "function", None
    elif factor.basis is not None:
        form, values = "response", factor.on_pieces(basis, None)
    else:
        grid = factor.grid(basis)[0]
        form, values = "bins" if grid.K == basis.bins.K else "cells", grid.per_bin(factor.values)
    tallies = {"injected": factor.injected, "found": factor.found}
    return {"form": form, "values": values, "scale": factor.scale} | tallies


def _factor_from(record: dict[str, Any], basis: Basis) -> Factor:
    form, values, scale = record["form"], record["values"], record["scale"]
    if form == "function":
        return Factor(_not_saved, scale)
    if form == "response":
        return Factor(values, scale, basis)
    grid = basis.bins if form == "bins" else basis.cells
    return Factor(values, scale, None, grid, record["injected"], record["found"])


def _not_saved(z: Any = None) -> NoReturn:
    raise ValueError(
        "This needs the selection function, of which the saved result holds only the averages. "
        "Pass Likelihoods that were made with that selection."
    )
