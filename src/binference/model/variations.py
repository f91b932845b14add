"""What a systematic changes, and how that is interpolated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.bins.per_bin import refuse_bins
from binference.inputs import Background, Likelihoods, Response, Selection
from binference.inputs.background import BinnedBackground
from binference.inputs.systematics import Input, Systematic
from binference.model.folding import Folding

_SHARPNESS = 3.0  # makes sqrt(1 + 3 t^2) - 1 equal to one at t = 1


class Change(NamedTuple):
    """The change to each column's log efficiency or count in either mode, and to its spectrum."""

    truth: Array
    measurement: Array
    spectra: Array


def bends(theta: Array) -> tuple[Array, Array]:
    """Return the weights of the odd and then of the even changes, and the latter's derivative.

    The even weight is a smooth ``abs(theta)``, so that extrapolation is linear.
    """
    root = np.sqrt(1 + _SHARPNESS * theta**2)
    return np.concatenate([theta, root - 1], axis=-1), _SHARPNESS * theta / root


class Variations:
    """Reads the alternative inputs of systematics as changes to the nominal columns."""

    def __init__(self, data: Likelihoods, seen: Array, folding: Folding | None) -> None:
        self._data, self._seen, self._folding = data, seen, folding
        self._n_seen = int(seen.sum())

    def __call__(self, systematics: Sequence[Systematic]) -> Change:
        """Return the changes that `bends` weights, stacked."""
        ups = [self._change(part.name, part.up) for part in systematics]
        downs = [self._change(part.name, part.down) if part.down else None for part in systematics]
        stacked = []
        for field, none in enumerate(self._change("", ())):
            up = np.reshape([change[field] for change in ups], (len(ups), *none.shape))
            mirrored = [-u if d is None else d[field] for u, d in zip(up, downs, strict=True)]
            down = np.reshape(mirrored, up.shape)
            stacked.append(np.concatenate([up - down, up + down]) / 2)
        return Change(*stacked)

    def nominal(self, mode: str) -> Array:
        """Return the part of the selection that acts in `mode`, on the pieces that are seen."""
        selection = self._data.selection
        if selection is None or mode not in selection.factors:
            return np.ones(self._n_seen)
        return selection.factors[mode].on_pieces(self._data.basis, self._seen)[self._seen]

    def _change(self, name: str, inputs: Sequence[Input]) -> Change:
        width = self._n_seen + len(self._data.backgrounds)
        height = 0 if self._folding is None else len(self._folding.nominal)
        change = Change(np.zeros(width), np.zeros(width), np.zeros((height, width)))
        label = f"The systematic {name!r}"
        for part in inputs:
            if isinstance(part, Selection):
                self._selection(label, part, change)
            elif isinstance(part, Response):
                self._response(label, part, change)
            else:
                self._background(label, part, change)
        return change

    def _selection(self, label: str, selection: Selection, change: Change) -> None:
        if "on_measurement" in selection.factors and "response" in self._data.meta:
            raise ValueError(
                f"{label} varies a selection on the measurement, but the response already says "
                "what is measured. Vary the Response instead."
            )
        self._efficiency(label, selection, change)

    def _efficiency(self, label: str, selection: Selection, change: Change) -> None:
        basis, nominal = self._data.basis, self._data.selection
        for mode, factor in selection.factors.items():
            own = nominal and nominal.factors.get(mode)
            if factor.scale != (own.scale if own else "probability") or (
                nominal and not own and nominal.replaceable
            ):
                raise ValueError(f"{label} has {selection!r}, which does not vary {nominal!r}.")
            values = factor.on_pieces(basis, self._seen)
            refuse_bins(
                np.bincount(basis.piece_cell, self._seen & (values == 0)) > 0,
                basis.cells,
                f"{label} has an efficiency of zero, unlike the nominal one,",
                "Give it a small positive value, or remove those bins with Bins(..., mask=...).",
            )
            logs = change.truth if mode == "on_truth" else change.measurement
            logs[: self._n_seen] = np.log(values[self._seen] / self.nominal(mode))

    def _response(self, label: str, response: Response, change: Change) -> None:
        folding, columns = self._folding, slice(self._n_seen)
        if folding is None or response.measured_bins != folding.response.measured_bins:
            raise ValueError(
                f"{label} varies a response, so the likelihoods must come from "
                "Likelihoods.from_binned, with the same measured bins."
            )
        self._efficiency(label, response.selection(folding.use), change)
        change.spectra[:, columns] = folding.spectra(response) - folding.nominal[:, columns]

    def _background(self, label: str, background: Background, change: Change) -> None:
        folding, nominal, parts = self._folding, self._data.backgrounds, [background]
        if folding is not None and isinstance(background, BinnedBackground):
            bins = folding.response.measured_bins
            parts = background.on_measured(bins, folding.use, folding.rows)
        names = [part.name for part in nominal]
        for part in parts:
            if part.name not in names:
                raise ValueError(
                    f"{label} varies the background {part.name!r}, but the fit has only {names}."
                )
            own, column = nominal[names.index(part.name)], self._n_seen + names.index(part.name)
            if (part.expected is None) != (own.expected is None):
                raise ValueError(
                    f"{label} has {part!r} for {own!r}. Give both a count, or neither."
                )
            change.truth[column] = np.log((part.expected or 1) / (own.expected or 1))
            if folding is not None and part is not background:
                spectrum = folding.completed(np.exp(part.log_likelihood)[:, None])[:, 0]
                change.spectra[:, column] = spectrum - folding.nominal[:, column]
            elif not np.array_equal(part.log_likelihood, own.log_likelihood):
                raise ValueError(
                    f"{label} changes the density of the background {part.name!r}, but for single "
                    "objects only its count can vary. Add the other density as a second Background."
                )
