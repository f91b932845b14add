"""The table that `summary` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from binference._optional import require
from binference._types import Array
from binference.bins import Bins
from binference.model import PopulationModel

_MAX_LINES = 60


@dataclass(frozen=True, repr=False)
class Summary:
    """A table with one row for each bin. It prints as text, and is indexed by column name.

    Attributes
    ----------
    title : str
    labels : sequence
        The category, or the range of the bin.
    columns : dict of str to ndarray
        ``mean``, ``std``, ``lower``, ``median`` and ``upper`` are NaN where ``status`` is
        "unknown": the bin cannot be seen. Where it is "limit", the bin may well be empty, and only
        the upper end of its interval has meaning.
    notes : sequence of str
        Lines to print below the table.
    """

    title: str
    labels: Sequence[Any]
    columns: dict[str, Array]
    notes: Sequence[str] = ()

    def __getitem__(self, name: str) -> Array:
        return self.to_dict()[name]

    def to_dict(self) -> dict[str, Array]:
        """Return the columns, with the labels first, as ``bin``."""
        return {"bin": np.fromiter(self.labels, object), **self.columns}

    def to_pandas(self) -> Any:
        """Return a DataFrame indexed by bin; needs the `pandas` extra."""
        pandas = require("pandas", "pandas")
        return pandas.DataFrame(self.columns, index=pandas.Index(self.labels, name="bin"))

    def __str__(self) -> str:
        return self._text(range(len(self.labels)))

    def __repr__(self) -> str:
        n, half = len(self.labels), _MAX_LINES // 2
        return (
            str(self) if n <= _MAX_LINES else self._text([*range(half), None, *range(n - half, n)])
        )

    def _text(self, rows: Sequence[int | None]) -> str:
        cells = [
            [name, *("..." if k is None else _cell(name, column[k]) for k in rows)]
            for name, column in self.to_dict().items()
        ]
        widths = [max(map(len, column)) for column in cells]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in zip(*cells, strict=True)
        ]
        return "\n".join([self.title, *lines, *self.notes])


def bin_labels(bins: Bins) -> list[Any]:
    """Return the categories as they were given, or the range of each bin."""
    if bins.labels is None:
        return [bins.describe(k) for k in range(bins.K)]
    return list(bins.labels)


def input_notes(model: PopulationModel, others: list[str]) -> list[str]:
    """Return the notes on a fit's inputs; `others` describes its parameters beside the bins."""
    listed = "; ".join(others[:6]) + ("; ..." if len(others) > 6 else "")
    dropped = len(model.likelihoods.meta["dropped_ids"])
    plugged = model.selection and model.selection.tallied and not model.uncertain
    notes = {
        "unknown: the bin cannot be seen; the rest sum to one.": model.layout.unconstrained.any(),
        f"Also in the model: {listed}.": others,
        f"{dropped} objects with empty rows were left out: see dropped_ids.": dropped,
        "The selection or response was tallied, and is taken here as exact.": plugged,
    }
    return [note for note, applies in notes.items() if applies]


def _cell(column: str, value: Any) -> str:
    if column == "bin" or not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "-"
    return format(value, {"rhat": ".3f", "ess": ".0f", "support": ".2f"}.get(column, ".4g"))
