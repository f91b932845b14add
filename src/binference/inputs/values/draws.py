"""Draws of the objects' true values, given their pieces."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from binference._types import Array
from binference.bins import Basis
from binference.errors import warn
from binference.inputs.continuous.cubature import Accuracy
from binference.inputs.continuous.density_source import FunctionSource
from binference.inputs.continuous.division import Divisor
from binference.inputs.continuous.functions import elementwise
from binference.inputs.continuous.gaussian_source import GaussianSource
from binference.inputs.likelihoods import Likelihoods
from binference.inputs.sampled.importance import SampleSource, SampleSums
from binference.inputs.source import Source, Weight
from binference.inputs.values.normal import NormalDraws
from binference.inputs.values.steps import Steps

_VALUES = 1 << 15  # drawn at once


def draw_values(
    data: Likelihoods,
    index: Array,
    pieces: Array,
    loglike: Callable[[Array, Array], Any] | None,
    rng: np.random.Generator,
) -> Array:
    """Draw values for the objects at `index`, given their `pieces` of shape (draws, objects).

    The result has a further axis on a grid. A background's objects get NaN.
    """
    basis, source, weight = data.basis, data.source, data._truth_function
    if loglike is not None:
        basis.bins.require_ordered("loglike")
        integrand, incomplete = elementwise(loglike, True, (np.arange(data.N),), None, None)
        source = FunctionSource(Divisor(None), Accuracy(), None, integrand, incomplete)
    if not basis.bins.ordered:
        low, high = np.pad(extents(data), [(0, 0), (0, len(data.backgrounds))], "empty")
        if (low < high)[: data.K].any():
            _warn_flat(data)
        low[data.K :] = high[data.K :] = np.nan
        return low[pieces] + rng.random(pieces.shape) * (high - low)[pieces]
    if source is None:
        _warn_flat(data)
    values, steps = np.empty((*pieces.shape, basis.bins.ndim)), Steps(basis)
    normal, other = NormalDraws(basis, weight, steps), partial(_draw, basis, weight, steps)
    step = max(1, _VALUES // len(pieces))
    for start in range(0, len(index), step):
        part = slice(start, start + step)
        own = None if source is None else source.subset(index[part])
        signal = pieces[:, part] < basis.n_pieces
        draw: Any = normal if isinstance(own, GaussianSource) else other
        drawn = draw(own, pieces[:, part] * signal, rng)
        values[:, part] = np.where(signal[..., None], drawn, np.nan)
    return values[..., 0] if basis.bins.ndim == 1 else values


def extents(data: Likelihoods) -> Array:
    """Return the lowest and the highest value of each category: shape (2, K)."""
    if data.bins.positions is None:
        raise ValueError(
            "These categories have no values. Use sample_assignments(), or give them some with "
            "Bins.categories(labels, positions)."
        )
    return np.array(data.meta.get("extents", [data.bins.positions] * 2), float)


def _warn_flat(data: Likelihoods) -> None:
    warn(
        f"The rows from {data.meta.get('constructor', 'this input')} keep nothing about the "
        "likelihood within a bin, so it is taken as flat there. For ordered bins, loglike= can "
        "supply it."
    )


def _draw(
    basis: Basis,
    weight: Weight,
    steps: Steps,
    source: Source | None,
    pieces: Array,
    rng: np.random.Generator,
) -> Array:
    values = np.full((*pieces.shape, basis.bins.ndim), np.nan)
    if isinstance(source, SampleSource):
        values = _resample(source, basis, weight, pieces, rng)
        if not np.isnan(values).any():
            return values
        source = None  # a floor gives mass to pieces that hold no sample
    drawn = steps.draw(source, weight, pieces, rng)
    return np.where(np.isnan(values), drawn, values)


def _resample(
    source: SampleSource, basis: Basis, weight: Weight, pieces: Array, rng: np.random.Generator
) -> Array:
    """Pick among an object's samples by their terms in the piece; NaN if it has none there."""
    n, values = len(source.samples), np.full((*pieces.shape, source.ndim), np.nan)
    sums = SampleSums(source, basis, weight)
    for start in range(0, n, sums.step):
        rows = slice(start, start + sums.step)
        counts, columns, terms, _ = sums.terms(rows)
        z = source.samples.block(rows, source.ndim)
        used = basis.cells.index(z) >= 0
        if source.weights is not None:
            used &= source.weights.block(rows) > 0
        terms = np.ones(columns.size) if terms is None else terms.ravel()
        keys = ((np.arange(len(counts)) * basis.n_pieces).repeat(counts)[:, None] + columns).ravel()
        order = np.flatnonzero(terms > 0)
        order = order[np.argsort(keys[order], kind="stable")]
        if not order.size:
            continue
        keys, terms = keys[order], terms[order]
        # Each piece's terms are scaled to a sum of one, so that none is lost in the running sum.
        running = np.append(0, np.cumsum(terms / np.bincount(keys, terms)[keys]))
        wanted = np.arange(len(counts)) * basis.n_pieces + pieces[:, rows]
        first, stop = keys.searchsorted(wanted), keys.searchsorted(wanted, "right")
        picks = running.searchsorted(running[first] + rng.random(first.shape), "right") - 1
        picked = z[used].reshape(-1, source.ndim)[
            order[np.minimum(picks, stop - 1)] // len(columns.T)
        ]
        values[:, rows] = np.where((stop > first)[..., None], picked, np.nan)
    return values
