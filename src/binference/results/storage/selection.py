"""A selection as plain data."""

from __future__ import annotations

from typing import Any, NoReturn

from binference._types import Array
from binference.bins import Basis, Bins
from binference.inputs import Selection
from binference.inputs.selection import Factor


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


def selection_record(selection: Selection | None, basis: Basis) -> dict[str, Any] | None:
    """Describe a selection on the pieces of `basis`, and each of its factors."""
    if selection is None:
        return None
    # Likelihoods has checked that occupied pieces have injections.
    tilt, efficiency = selection.on_pieces(basis, occupied=basis.piece_bin < 0)
    factors = {mode: _factor(factor, basis) for mode, factor in selection.factors.items()}
    averages = {"tilt": tilt, "efficiency": efficiency}
    return averages | {"factors": factors, "tallied": selection.tallied}


def selection_from(record: dict[str, Any] | None, basis: Basis) -> Selection | None:
    """Return the selection that `selection_record` described."""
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
