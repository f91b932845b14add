"""The prior that posteriors were computed under: reading it, and what its zeros mean.

Where the prior is zero the posterior is too, and 0 / 0 hides the likelihood. A cell that is hidden
for every object is left out of the fit. A prior that excludes a cell for its own object only is
usually a range drawn around that object's likelihood, which is then zero beyond it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from binference._checks import as_choice, first_entries
from binference._labels import axis_labels
from binference._types import Array, Matrix
from binference.bins import Basis, Bins, Density
from binference.inputs.objects import align, positions_of
from binference.rows.build import CHUNK_ENTRIES
from binference.rows.passes import dense

WAY_OUT = "Pass the prior that the posteriors were computed with"
# A likelihood is cut off if it is above EDGE of its peak beside a hidden cell. That only shows if
# the cells resolve it: it must be above VISIBLE in more than SPAN of them per axis.
EDGE, VISIBLE, SPAN = 0.3, 0.1, 2


def check_kind(kind: Any, interim: Any) -> None:
    """Require an input to be declared either likelihoods or posteriors with their prior."""
    if kind is not None:
        as_choice(kind, "kind", ("likelihood", "posterior"))
    if (kind == "likelihood") != (interim is None):
        raise ValueError(
            "Say what the input holds: either kind='likelihood', or interim= with the prior "
            "that its posteriors were computed under ('flat' if it was uniform)."
        )


def first_entry(container: Any) -> Any:
    """Return the first element or row of a container, or None."""
    if isinstance(container, Mapping):
        return next(iter(container.values()), None)
    filled = isinstance(container, list | tuple) or np.ndim(container) > 0
    return getattr(container, "iloc", container)[0] if filled and len(container) else None


def read_prior(
    interim: Any, representation: str | None, bins: Bins | None, n: int, ids: Array | None
) -> Density:
    """Return one prior for all `n` objects, or one for each in the order of `ids`."""
    first = first_entry(interim)
    if callable(first) or hasattr(first, "pdf"):
        interim = list(align(interim, ids, "interim"))
    elif np.ndim(first) > 0 and (isinstance(interim, Mapping) or getattr(interim, "ndim", 0) == 1):
        interim = np.stack(list(align(interim, ids, "interim")))
    parts = [*interim.args, *interim.kwds.values()] if hasattr(interim, "kwds") else [interim]
    labels = next((found for part in parts if (found := axis_labels(part, 0)) is not None), None)
    return in_order(Density.coerce(interim, bins, representation), labels, n, ids)


def in_order(prior: Density, labels: Array | None, n: int, ids: Array | None) -> Density:
    """Match priors with these `labels` to `n` objects; a shared prior needs no matching."""
    if prior.n_objects is None:
        return prior
    if (order := positions_of(labels, ids, "interim")) is not None:
        return prior.subset(order)
    if prior.n_objects != n:
        raise ValueError(
            f"interim has {prior.n_objects} priors for {n} objects. Pass one for each object, "
            "or a single one."
        )
    return prior


def coverage(prior: Density, basis: Basis) -> Array:
    """Return the share of each piece that a shared prior covers in part, and 1 for the others.

    Dividing by it gives such a piece the average of the likelihood over the part that is known.
    """
    if prior.n_objects is not None or not basis.bins.ordered or prior.is_flat_on(basis.cells):
        return np.ones(basis.n_pieces)
    covered = basis.average(lambda z: prior.log_pdf(z[:, None], np.zeros(1, int))[:, 0] > -np.inf)
    return np.where((covered > 0) & (covered < 1 - 1e-6), covered, 1.0)


def unconstrained_pieces(prior: Density, values: Matrix, log_scale: Array, basis: Basis) -> Array:
    """Return the pieces that every prior excludes, and refuse rows that their own one cuts off."""
    cells = basis.cells
    if prior.n_objects is None:
        return (prior.log_masses(cells) == -np.inf)[basis.piece_cell]

    def chunks(objects: Array) -> Any:
        step = max(1, CHUNK_ENTRIES // basis.n_pieces)
        for start in range(0, len(objects), step):
            rows = objects[start : start + step]
            yield rows, prior.subset(rows).log_masses(cells) == -np.inf

    used = np.flatnonzero(np.isfinite(log_scale))
    always, zeros = np.full(cells.K, used.size > 0), np.zeros(len(log_scale), int)
    for rows, zero in chunks(used):
        always &= zero.all(axis=0)
        zeros[rows] = zero.sum(axis=1)
    cut_off = zeros > always.sum()
    if cells.ordered and cut_off.any():
        neighbors = cells.neighbors()
        for rows, zero in chunks(np.flatnonzero(cut_off)):
            block = dense(values[rows]).reshape(len(rows), cells.K, -1).max(axis=2)
            high_at_edge = (((zero & ~always) @ neighbors > 0) & (block > EDGE)).any(axis=1)
            cut_off[rows] = high_at_edge & ((block > VISIBLE).sum(axis=1) > SPAN**cells.ndim)
    if cut_off.any():
        raise ValueError(
            f"interim is zero for {first_entries(cut_off, noun='objects')} in bins that other "
            "objects allow and that their data do not rule out, which leaves their likelihood "
            "unknown there. If they cannot lie there, give their prior any positive value, as with "
            "np.where(interim > 0, interim, 1e-300); if they can, remove those bins with "
            "Bins(..., mask=...)."
        )
    return always[basis.piece_cell]
