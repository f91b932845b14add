"""Whether two models give probabilities of the same data, on the same scale."""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.bins import Bins
from binference.inputs import Likelihoods
from binference.model import PopulationModel
from binference.rows.passes import dense, product

_NATS, _NATS_PER_OBJECT = 0.02, 1e-6  # what rounding and quadrature may shift a log-likelihood by
_SAMPLE = 64  # of the objects, whose sources are converted again
_UNLESS = "If you know that they are, pass assume_same_data=True"


def difference(first: PopulationModel, second: PopulationModel, trusted: bool) -> str | None:
    """Say why the likelihoods cannot be compared; None if they can.

    If `trusted`, the rows and the selections are not checked.
    """
    one, other = first.likelihoods, second.likelihoods
    if first.bound_prior.kind != second.bound_prior.kind:
        return (
            "a prior on rates is a model of the number of objects too, and one on fractions takes "
            "that number as given. Use one kind"
        )
    if one.N != other.N or not np.array_equal(one.weights, other.weights):
        return (
            f"they are fits of different objects or weights ({one.W:g} in {one.N} rows, and "
            f"{other.W:g} in {other.N}). Use the same rows, in the same order"
        )
    if one.fractional:
        return "the weights are fractional, so the likelihood is not the probability of any data"
    if any(one.amendments.get(key) != other.amendments.get(key) for key in ("few_samples", "tilt")):
        return (
            "the noise of the objects' few samples was corrected in different ways, which shifts "
            "their likelihoods. Fit one result's model.likelihoods under the other prior, draw "
            "more samples, or pass corrections=False"
        )
    if trusted:
        return None
    if not np.array_equal(one.ids, other.ids):
        return f"the objects' ids are not the same, in the same order. {_UNLESS}"
    measured = [
        data.meta["response"].measured_bins for data in (one, other) if "response" in data.meta
    ]
    if len(measured) == 2 and measured[0] == measured[1]:
        return None  # any response gives probabilities of the same counts
    return _scale_difference(first, second) or _source_difference(one, other)


def _scale_difference(first: PopulationModel, second: PopulationModel) -> str | None:
    """Compare integrals over the regions that the bins share, which no binning can change."""
    one, other = first.likelihoods, second.likelihoods
    if (probes := _shared_probes(one.bins, other.bins)) is None:
        if one.source is None or other.source is None:
            return (
                "their bins have no region in common, so the rows cannot be checked to be "
                f"densities of the same data. {_UNLESS}"
            )
        return None if first.selection is second.selection else f"the selections differ. {_UNLESS}"
    (rows, selection), (other_rows, other_selection) = map(_integrals, (first, second), probes)
    allowed = _NATS + _NATS_PER_OBJECT * one.W
    with np.errstate(invalid="ignore"):
        scale = np.maximum(rows[:, 1], other_rows[:, 1])
        gaps = np.nan_to_num(np.abs(np.exp(rows[:, 0] - scale) - np.exp(other_rows[:, 0] - scale)))
    if one.weights @ gaps > allowed:
        return (
            f"the rows of {(gaps > _NATS_PER_OBJECT).sum()} objects differ, so they may not be "
            f"densities of the same data with the same constant factors. {_UNLESS}"
        )
    if one.W * abs(selection - other_selection) > allowed * max(selection, other_selection):
        return (
            "their selections on the measurement differ, so the likelihoods may not be on the same "
            f"scale. {_UNLESS}"
        )
    return None


def _shared_probes(one: Bins, other: Bins) -> tuple[Array, Array] | None:
    """Return one uneven function on each set of bins: zero outside the regions that they share."""
    if one.labels is not None and other.labels is not None:
        if set(one.labels) != set(other.labels):
            return None
        regions = np.arange(one.K), one.index(np.fromiter(other.labels, object))
    elif one.ordered and other.ordered and one.ndim == other.ndim:
        edges = list(map(_shared_edges, one.edges, other.edges))
        regions = _regions(one, edges), _regions(other, edges)
    else:
        return None
    size = 1 + max(0, *(each.max() for each in regions))
    widths = [
        np.bincount(each[each >= 0], bins.widths[each >= 0], size)
        for bins, each in zip((one, other), regions, strict=True)
    ]
    # A region's width differs where a mask or the measure does.
    alike = (widths[0] > 0) & np.isclose(widths[0], widths[1], rtol=1e-6, atol=0)
    heights = np.append(alike * np.random.default_rng(0).uniform(0.1, 1, size), 0)
    return (heights[regions[0]], heights[regions[1]]) if alike.any() else None


def _shared_edges(one: Array, other: Array) -> Array:
    one, other = np.sort(one), np.sort(other)
    nearest = other[((other[1:] + other[:-1]) / 2).searchsorted(one)]
    return one[np.abs(one - nearest) <= 1e-7 * np.diff(one).min()]


def _regions(bins: Bins, edges: list[Array]) -> Array:
    """Return the cell of each bin in the grid of the shared `edges`, or -1 if it lies outside."""
    region, inside = np.zeros(bins.K, int), np.ones(bins.K, bool)
    for own, shared, index in zip(bins.edges, edges, bins.axis_index, strict=True):
        place = shared.searchsorted((own[index] + own[index + 1]) / 2)
        inside &= (place > 0) & (place < len(shared))
        region = region * (len(shared) + 1) + place
    return np.where(inside, region, -1)


def _integrals(model: PopulationModel, probe: Array) -> tuple[Array, float]:
    """Return the log integrals of each row against `probe` and against one, and the selection's."""
    data, basis, layout = model.likelihoods, model.basis, model.layout
    areas = basis.piece_weight * basis.areas[basis.piece_component]
    columns = np.column_stack([probe[basis.piece_bin] * areas, areas])
    tilt = layout.piece_tilt
    selection = np.divide(layout.piece_efficiency, tilt, out=np.ones_like(tilt), where=tilt > 0)
    weighed = columns * tilt[:, None] if data._integrates_selection else columns
    sums = data.rows.stack(product, np.pad(weighed, [(0, len(layout.backgrounds)), (0, 0)]))
    with np.errstate(divide="ignore"):
        return np.log(sums) + data.log_scale[:, None], float(selection @ columns[:, 0])


def _source_difference(one: Likelihoods, other: Likelihoods) -> str | None:
    """Convert some objects of both on the same basis, which sees within the shared regions."""
    if one.source is None or other.source is None or one.basis == other.basis or not one.N:
        return None
    index, rows = np.unique(np.linspace(0, one.N - 1, _SAMPLE).astype(int)), []
    for source in (one.source, other.source):
        converted = source.subset(index).convert(one.basis)
        rows.append(np.column_stack([dense(converted.values), converted.log_scale]))
    if np.allclose(rows[0], rows[1], rtol=0, atol=1e-4, equal_nan=True):
        return None
    return f"their objects' measurements are not the same. {_UNLESS}"
