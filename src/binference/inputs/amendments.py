"""The changes that the corrections make to a catalogue, as plain data that can be replayed.

A recipe may hold the "order" and "resolution" of a finer basis; "guards", a list of grids beyond
the bins, each with its "edges" and the flat numbers of the "cells" in use; and for noisy rows
either "few_samples", which asks for the term of `rows.noisy`, or "tilt", a log factor per column.
"""

from __future__ import annotations

from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from binference._types import Array
from binference.bins import Basis, Bins
from binference.inputs.background import Guard
from binference.inputs.columns import divide_columns
from binference.inputs.selection import Selection
from binference.inputs.source import Source
from binference.inputs.tables import masked
from binference.rows.passes import dense

if TYPE_CHECKING:
    from binference.inputs.likelihoods import Likelihoods

Recipe = dict[str, Any]


def amend(data: Likelihoods, recipe: Recipe) -> Likelihoods:
    """Give objects the columns and the likelihood of a corrected fit.

    Parameters
    ----------
    data : Likelihoods
        With the selection and the backgrounds that the fit was given.
    recipe : dict
        The `amendments` of the fit's model. Whatever of it `data` has already is left as it is.
    """
    done = data.amendments
    if not (wanted := {key: value for key, value in recipe.items() if done.get(key) != value}):
        return data
    beyond = outer_source(data)
    if beyond is None and set(wanted) - {"few_samples", "tilt"}:
        raise ValueError(
            "The fit looked within or beyond the bins (see its corrections), and these objects "
            "are known only on the bins. Convert them as the catalogue was converted, or fit "
            "with corrections=False."
        )
    if {"order", "resolution"} & set(wanted):
        data = data.on_basis(Basis(data.bins, recipe["order"], recipe["resolution"]))
    new, guarded = copy(data), any(part.guard for part in data.backgrounds)
    grids = [] if guarded else guard_cells(data.bins, recipe.get("guards", []))
    new.backgrounds += tuple(
        Guard(f"outside {cells.describe(k)}") for cells in grids for k in range(cells.K)
    )
    columns = partial(_joined, grids, data.selection, None if data.source is not None else beyond)
    new = new._amended(done | recipe, columns if grids else None)
    if "tilt" in wanted and data._converted.meta.get("constructor") == "from_samples":
        new._converted = divide_columns(new._converted, np.exp(np.negative(recipe["tilt"])))
        new._sealed()
    return new


def outer_source(data: Likelihoods) -> Source | None:
    """Return what gives the objects' likelihoods beyond the bins, if anything does."""
    logs = data._converted.per_object.get(masked.KEY)
    return data.source if logs is None else masked.MaskedColumns(logs, data.basis.cells)


def guard_cells(bins: Bins, records: list[Recipe]) -> list[Bins]:
    """Return the grids that `records` describe, in the measures of `bins`."""
    grids = []
    for record in records:
        mask = np.zeros([len(edges) - 1 for edges in record["edges"]], bool)
        mask.flat[record["cells"]] = True
        grids.append(Bins.grid(*record["edges"], measure=list(bins.measures), mask=mask))
    return grids


def guard_columns(source: Source, selection: Selection | None, cells: Bins) -> Array:
    """Return the log density of the objects' data, were they detected from each of `cells`.

    A selection on the truth only changes how many objects a cell sends, which is free anyway.
    """
    basis = Basis(cells)
    factor = None if selection is None else selection.factors.get("on_measurement")
    with np.errstate(all="ignore"):
        converted = source.convert(basis)
        logs = np.log(dense(converted.values)) + converted.log_scale[:, None]
        if factor is not None and callable(factor.values):
            efficiency = factor.on_pieces(basis, None)
            logs -= np.where(efficiency > 0, np.log(efficiency), np.inf)
    return logs


def _joined(
    grids: list[Bins], selection: Selection | None, kept: Source | None, source: Source
) -> Array:
    """Return all the guard columns. Far from a grid, a real 9.99 passes for a placeholder."""
    columns = np.hstack([guard_columns(kept or source, selection, cells) for cells in grids])
    return np.fmax(columns, -np.inf)
