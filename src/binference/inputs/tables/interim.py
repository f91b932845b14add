"""Division of a table of posteriors by their prior: L = posterior mass / prior mass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from binference._checks import first_entries
from binference._types import Array, Matrix
from binference.bins import Basis, Bins, Density
from binference.bins.per_bin import first_bins
from binference.inputs.columns import log_reciprocal, scale_entries
from binference.inputs.interim import WAY_OUT, in_order, read_prior, unconstrained_pieces
from binference.inputs.source import Converted
from binference.inputs.tables.masked import masked_grid, with_masked
from binference.inputs.tables.normalisation import posterior_representation
from binference.inputs.tables.reader import Table
from binference.rows.passes import dense

LOG_TINY_PRIOR = np.log(30)  # how far below its peak an interim prior amplifies rounding


def convert_posteriors(
    table: Table, interim: Any, representation: str | None, interim_representation: str | None
) -> Converted:
    """Turn a table of posteriors into likelihoods."""
    bins = table.bins
    kind = posterior_representation(table.sample(), bins, representation, "representation")
    prior = read_interim(interim, interim_representation, table)
    shared = prior.log_masses(bins) if prior.n_objects is None else None
    if shared is not None and np.all(shared == -np.inf):
        raise ValueError(f"interim is zero in every bin. {WAY_OUT}.")
    log_volume = _log_volume(kind, bins)
    log_total = 0.0 if shared is None else logsumexp(shared)
    bad_rows, bad_bins = np.zeros(len(table), bool), np.zeros(bins.K, bool)

    def chunk(rows: slice) -> tuple[Matrix, Any]:
        block, missing = table.checked(rows)
        log_mass = prior.subset(rows).log_masses(bins) if shared is None else shared
        if shared is None and table.is_sparse:
            block = block.toarray()
        if (zero := log_mass == -np.inf).any():
            row, column = ((block > 0) * zero).nonzero()
            bad_rows[rows.start + row] = bad_bins[column] = True
        block, log_scale = scale_entries(block, log_volume + log_reciprocal(log_mass))
        total = logsumexp(log_mass, axis=-1) if shared is None else log_total
        return block, log_scale + total + missing

    values, log_scale = table.assemble(chunk, threaded=shared is not None)
    if isinstance(prior, _Priors):
        prior.table.raise_faults()
    if bad_rows.any():
        raise ValueError(
            f"interim is zero in {first_bins(bad_bins, bins)} where the posterior has mass in "
            f"{first_entries(bad_rows, noun='rows')}, so it cannot be divided out. {WAY_OUT}, "
            "without NaN, or remove those bins with Bins(..., mask=...)."
        )
    unconstrained = unconstrained_pieces(prior, values, log_scale, Basis(bins))
    described = "one per object" if shared is None else prior
    meta: dict[str, Any] = {
        "constructor": "from_table",
        "representation": kind,
        "interim": described,
    }
    converted = Converted(values, log_scale, unconstrained, meta=meta)
    if shared is None:
        return converted
    tiny = (shared < shared.max() - LOG_TINY_PRIOR) & (shared > -np.inf)
    if tiny.any() and (level := rounding_level(table.sample())):
        logs = np.log(level) + log_volume + log_reciprocal(shared) + log_total
        meta["log_resolution"] = np.where(tiny, logs, -np.inf)
    if (cells := masked_grid(table)) is None or _shape(interim) == (bins.K,):
        return converted
    try:
        outer = read_prior(interim, interim_representation, cells, len(table), table.ids)
    except ValueError:
        return converted  # interim was not given for the masked cells
    logs = outer.log_masses(cells)
    # Under a still tinier prior, rounding could pass for a population.
    logs = np.where(logs > shared.max() - 2 * LOG_TINY_PRIOR, -logs, -np.inf)
    return with_masked(converted, table, cells, logs + _log_volume(kind, cells) + log_total)


def rounding_level(sample: Array) -> float:
    """Return the value below which entries were rounded to zero or clipped; 0 if they were not.

    Either leaves a pile of entries at the smallest value, which renormalising blurs a little.
    """
    positive = sample[sample > 0]
    if not positive.size:
        return 0.0
    least, total = positive.min(), np.median(sample.sum(axis=1))
    pile = np.count_nonzero(positive < 1.2 * least)
    if positive.size < sample.size:
        return float(least / 2 * (pile >= 5 and least < 0.011 * total))
    return float(1.2 * least * (pile >= max(5, positive.size / 100) and least < 1.1e-3 * total))


@dataclass(frozen=True, eq=False)
class _Priors(Density):
    """The rows `index` of a second table, which is as large as the first and so is not copied."""

    table: Table
    log_volume: Array
    index: Array

    @property
    def n_objects(self) -> int:
        return len(self.index)

    def subset(self, index: Any) -> Density:
        return replace(self, index=self.index[index])

    def log_masses(self, bins: Bins) -> Array:
        block, _ = self.table.checked(self.index)
        with np.errstate(divide="ignore"):
            return np.log(dense(block)) + self.log_volume


def read_interim(interim: Any, representation: str | None, table: Table) -> Density:
    """Return the prior that all the rows of `table` share, or that of each."""
    bins, shape = table.bins, _shape(interim)
    on_grid = shape == bins.shape or (hasattr(interim, "dims") and len(shape) == bins.ndim)
    if len(shape) < 2 or on_grid:
        return read_prior(interim, representation, bins, len(table), table.ids)
    if shape in ((1, bins.K), (bins.K, 1)) and shape != (len(table), bins.K):
        raise ValueError(
            f"interim has shape {shape}. For one prior that all objects share, drop its axis of "
            "length one with .squeeze()."
        )
    rows = Table(interim, bins, "interim")
    kind = posterior_representation(rows.sample(), bins, representation, "interim_representation")
    priors = _Priors(rows, _log_volume(kind, bins), np.arange(len(rows)))
    return in_order(priors, rows.ids, len(table), table.ids)


def _log_volume(representation: str, bins: Bins) -> Array:
    """Return the log of the factor that turns entries into masses."""
    return np.log(bins.volumes) if representation == "density" else np.zeros(bins.K)


def _shape(interim: Any) -> tuple[int, ...]:
    """Return the shape of an array, or of nested lists without converting them."""
    if isinstance(interim, list | tuple) and interim:
        return (len(interim), *_shape(interim[0]))
    return getattr(interim, "shape", ())
