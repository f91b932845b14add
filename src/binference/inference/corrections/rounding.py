"""The refusal of posteriors whose rounding a tiny interim prior has amplified."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binference._types import Array
from binference.inference.corrections.probe import Probe, worst_bins
from binference.inputs import Likelihoods
from binference.rows.build import assemble
from binference.rows.passes import dense

_SHIFT = 1.0  # in s.d.; the shift is close to the bias, as measured against unrounded tables
_VISIBLE = 0.02  # of a row's peak: a likelihood that is known to be lower is as good as known
_DECAY, _REACH = 0.7, 8


def require_precision(probe: Probe) -> None:
    """Refuse a table if another reading of the entries that it cannot resolve moves the answer."""
    data = probe.data
    log_floor = data._converted.meta.get("log_resolution")
    if log_floor is None or log_floor.max() - np.median(data.log_scale) < np.log(_VISIBLE):
        return
    shift = probe.shift_to(probe.of(_filled(data, log_floor)))
    if shift.max() > _SHIFT:
        raise ValueError(
            "The posteriors are rounded or clipped, and where interim is tiny that hides the "
            f"likelihood. Another reading of those entries moves the population by "
            f"{shift.max():.1f} s.d. (most in {worst_bins(data.bins, shift)}). Store them with "
            "more digits or as logs, or compute them under a wider prior. corrections=False takes "
            "the entries as exact."
        )


def _filled(data: Likelihoods, log_floor: Array) -> Likelihoods:
    """Replace each unresolved entry by half its bound, or by a slow decay from its neighbours."""
    cells, width = data.basis.cells, len(log_floor)
    neighbors = cells.neighbors() if cells.ordered else None

    def chunk(rows: slice) -> tuple[Array, Array]:
        block, log_scale = np.array(dense(data.values[rows])), data.log_scale[rows]
        own, bound = block[:, :width], np.exp(np.minimum(log_floor - log_scale[:, None], 700))
        hidden = own < bound
        hidden &= ~hidden.all(axis=1, keepdims=True)
        own[hidden] = 0.0
        if neighbors is None:
            own += hidden * np.minimum(bound / 2, own.max(axis=1, keepdims=True))
        for _ in range(0 if neighbors is None else _REACH):
            own += (hidden & (own == 0)) * np.minimum(bound / 2, _DECAY * (own @ neighbors))
        return block, log_scale

    values, log_scale = assemble(*data.shape, chunk)
    new = data._stored_as(values)
    new._converted = replace(new._converted, log_scale=log_scale)
    return new
