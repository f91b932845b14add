"""The likelihood term of a catalogue, with the correction for few samples if it asks for one."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from binference.bins import Basis
from binference.inputs.amendments import guard_cells
from binference.inputs.catalogue import Catalogue
from binference.inputs.sampled.noise import Overlaps
from binference.rows.noisy import NoisyRows, Pairs
from binference.rows.store import Rows
from binference.rows.term import SPARSE_PENALTY, Design, FixedRows


def likelihood_term(data: Catalogue, design: Design) -> FixedRows:
    """Return the log-likelihood of the rates that `design` turns into columns."""
    if not (data.amendments.get("few_samples") and data.N and knows_noise(data)):
        return FixedRows(data.rows, design)
    (ratios, left, right, drawn), values = _overlaps(data), data.values
    share = np.where(drawn > 1, 1 / np.maximum(drawn - 1, 1), 0.0)
    entries = sparse.coo_array(ratios)
    row, pair = entries.coords
    entries.data = entries.data * values[row, left[pair]] * values[row, right[pair]]
    entries.data *= (drawn * share)[row] * np.where(left == right, 1, 2)[pair]
    thin = SPARSE_PENALTY * entries.nnz < np.prod(entries.shape)
    companions = {"squares": entries.tocsr() if thin else entries.toarray(), "share": share}
    pairs = Pairs(left, right, 1.0 * np.isin(np.arange(data.rows.width), left))
    return NoisyRows(Rows(values, data.weights, companions), design, pairs)


def knows_noise(data: Catalogue) -> bool:
    """Say whether the rows are means over samples whose scatter can still be found."""
    counted = data._converted.cell_counts is not None and not data.basis.order
    return counted or hasattr(data.source, "overlaps")


def _overlaps(data: Catalogue) -> Overlaps:
    """Return the overlaps of the pieces, and of any guard cells, which are the last columns."""
    find = getattr(data.source, "overlaps", None)
    if find is None:
        assert data._converted.cell_counts is not None
        return data._converted.cell_counts.overlaps(data.basis)
    own: Overlaps = find(data.basis, data._truth_function)
    guards = guard_cells(data.bins, data.amendments.get("guards", []))
    ratios = sparse.hstack([own.ratios, *(find(Basis(cells)).ratios for cells in guards)])
    added = np.arange(len(own.left) - ratios.shape[1], 0) + data.rows.width
    return Overlaps(ratios, np.append(own.left, added), np.append(own.right, added), own.drawn)
