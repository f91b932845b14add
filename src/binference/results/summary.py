"""The table that `summary` returns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from binference._optional import require
from binference._types import Array
from binference.bins import Bins
from binference.model import PopulationModel
from binference.plotting.style import label_text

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
        "unknown": the bin cannot be seen. Where it is "limit", the bin may well be empty, and
        ``upper`` is its `upper_limit`, or NaN while that awaits a new fit. Where it is "partial",
        only the part that can be seen is counted.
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
        index = pandas.Index(self.labels)  # nested units make one of several levels
        index = index.rename("bin") if index.nlevels == 1 else index
        return pandas.DataFrame(self.columns, index=index)

    def __str__(self) -> str:
        return self._text(self._cells(short=False))

    def __repr__(self) -> str:
        return self._text(self._cells(short=True))

    def _repr_html_(self) -> str:
        from html import escape

        head, *body = zip(*self._cells(short=True), strict=True)
        rows = [
            "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in [("th", head), *(("td", row) for row in body)]
        ]
        notes = "".join(f"<br><small>{escape(note)}</small>" for note in self.notes)
        # Notebooks would typeset whatever lies between two dollar signs, but for these classes.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.title)}</b><table>'
            f"<thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>{notes}</div>"
        )

    def _cells(self, short: bool) -> list[list[str]]:
        """Return each column's name and entries, if `short` without the middle of a long table."""
        n, half = len(self.labels), _MAX_LINES // 2
        rows = [*range(half), None, *range(n - half, n)] if short and n > _MAX_LINES else range(n)
        return [
            [name, *("..." if k is None else _cell(name, column[k]) for k in rows)]
            for name, column in self.to_dict().items()
        ]

    def _text(self, cells: list[list[str]]) -> str:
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


def totals(counts: dict[str, Any]) -> dict[str, Any]:
    """Sum the numbered parts of each background, such as those made from a control sample.

    Examples
    --------
    >>> totals({"control 0": 4, "control 1-3": 5, "sky 1": 2})
    {'control (2 parts)': 9, 'sky 1': 2}
    """
    groups: dict[str, list[str]] = {}
    for name in counts:
        groups.setdefault(re.sub(r" \d+(-\d+)?$", "", name), []).append(name)
    return {
        f"{stem} ({len(names)} parts)" if names[1:] else names[0]: sum(counts[n] for n in names)
        for stem, names in groups.items()
    }


def plain_record(result: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return the labels of a result's bins, its prior as text, and copies of some attributes."""
    record = {"bins": bin_labels(result.bins), "prior": repr(result.prior)}
    return record | {name: deepcopy(getattr(result, name)) for name in names}


def _cell(column: str, value: Any) -> str:
    if column == "bin":
        return label_text(value)
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "-"
    return format(value, {"rhat": ".3f", "ess": ".0f", "support": ".2f"}.get(column, ".4g"))
