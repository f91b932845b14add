"""Joint draws of the n(z) of several tomographic bins, as every writer needs them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import lcm
from typing import Any

import numpy as np

from binference._checks import as_choice, as_count, as_float, first_entries, refuse
from binference._types import Array
from binference.bins import Basis, Bins
from binference.errors import warn

# Readers take n(z) as points and join them, which blurs it by the width of a row.
_ROWS = 200


@dataclass(frozen=True, eq=False)
class Tomography:
    """The `labels` of T tomographic bins, and the `totals` of their draws, of shape (T, draws).

    Each has its `pieces`, of shape (draws, K, cells, order + 1): the share of the whole that lies
    in each piece of the basis that was fitted on `bins`.
    """

    labels: list[str]
    totals: Array
    bins: Bins
    pieces: list[Array]

    @classmethod
    def read(cls, draws: Any, bins: Bins | None, n_draws: int | None, which: str) -> Tomography:
        """Read the arguments that the writers share."""
        as_choice(which, "which", ("fractions", "rates", "selected"))  # a density is no mass
        entries = _entries(draws)
        bins = _common_bins(entries, bins)
        tables = [_table(entry, label, bins, which) for label, entry in entries.items()]
        # Arrays are joint, and so are the parts of one fit.
        fits = [id(_fit(entry)) for entry in entries.values()]
        if len(set(zip(fits, map(len, tables), strict=True))) > len(set(fits)):
            raise ValueError(
                f"The entries of draws have {[len(table) for table in tables]} rows, so they are "
                "not joint. Take them from one call of realized_counts(groups=...)."
            )
        available = min(map(len, tables))
        n = available if n_draws is None else as_count(n_draws, "n_draws")
        if n > available:
            raise ValueError(f"n_draws is {n}, but there are only {available} draws. Make more.")
        # Separate fits with one seed share their random numbers, so each starts elsewhere.
        starts = [fits.index(fit) * n // len(fits) for fit in fits]
        picks = [
            np.roll(np.arange(n) * len(table) // n, start)
            for table, start in zip(tables, starts, strict=True)
        ]
        counts = np.array([table[rows] for table, rows in zip(tables, picks, strict=True)])
        totals, shapes = counts.sum(axis=-1), map(_shapes, entries.values(), picks)
        fractions = (counts / totals[..., None])[..., None, None]
        pieces = list(map(np.multiply, fractions, shapes))
        return cls([str(label) for label in entries], totals, bins, pieces)

    @property
    def detail(self) -> int:
        """The number of rows in a bin that determine its whole shape."""
        return lcm(*(pieces[0, 0].size for pieces in self.pieces))

    def combined(self, weights: Array) -> Tomography:
        """Return the sums of the draws with each row of `weights`, in which n(z) is linear."""
        pieces = [np.tensordot(weights, each, 1) for each in self.pieces]
        return Tomography(self.labels, self.totals @ weights.T, self.bins, pieces)

    def mean(self) -> Tomography:
        """Return the mean as the only draw."""
        return self.combined(np.full((1, self.totals.shape[1]), 1 / self.totals.shape[1]))

    def densities(self, resolution: int | None) -> tuple[Array, Array]:
        """Return rising edges, with `resolution` rows in a bin, and normalised densities."""
        default = -(-_ROWS // self.bins.shape[0])
        parts = default if resolution is None else as_count(resolution, "resolution")
        edges = Basis(self.bins, resolution=parts).cells.edges[0]
        densities = np.zeros((*self.totals.shape, self.bins.shape[0], parts))
        for rows, pieces in zip(densities, self.pieces, strict=True):
            rows[:, self.bins.axis_index[0]] = _split(pieces, parts)
        densities = densities.reshape(*self.totals.shape, len(edges) - 1)
        densities /= np.abs(np.diff(edges))
        return (edges, densities) if edges[0] < edges[-1] else (edges[::-1], densities[..., ::-1])

    def padded(self, resolution: int | None) -> tuple[Array, Array]:
        """Return the `densities` with an empty row at each end, except below a redshift of zero.

        Trapezoids then keep the whole of the end rows, and CosmoSIS adds no ramp from zero.
        """
        edges, densities = self.densities(resolution)
        below = 2 * edges[0] - edges[1]
        before = [] if edges[0] == 0 else [max(below, 0.0) if edges[0] > 0 else below]
        edges = np.r_[before, edges, 2 * edges[-1] - edges[-2]]
        return edges, np.pad(densities, [(0, 0), (0, 0), (len(before), 1)])


def _shapes(entry: Any, picks: Array) -> Array:
    """Return the shapes of some draws. Arrays and rebinned results are flat in each bin."""
    if not hasattr(entry, "component_draws") or (basis := entry.model.basis).trivial:
        return np.ones((1, 1, 1, 1))
    pieces = entry.component_draws[picks][:, basis.piece_component] * basis.piece_weight + 1e-300
    pieces = pieces.reshape(len(picks), basis.bins.K, basis.resolution, -1)
    return pieces / pieces.sum(axis=(2, 3), keepdims=True)


def _split(pieces: Array, parts: int) -> Array:
    """Return the mass in each of the equal `parts` of each bin."""
    cells, corners = pieces.shape[2:]
    t = np.clip(np.linspace(0, cells, parts + 1) - np.arange(cells)[:, None], 0, 1)
    below = [t] if corners == 1 else [1 - (1 - t) ** 2, t**2]
    return np.tensordot(pieces, np.diff(np.stack(below, axis=1)))


def checked_name(name: str) -> str:
    """Return the name of a sample, if it can be part of the name of a FITS extension."""
    if not (isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= 32):
        raise ValueError(f"name must be up to 32 letters, digits and underscores, not {name!r}.")
    return name


def header_text(label: str) -> str:
    """Percent-encode what a FITS header cannot hold, or would read as a record or as padding."""
    from urllib.parse import quote

    return quote(label, safe="<>=+,()[]" + " " * (not label.endswith(" ")))


def _entries(draws: Any) -> dict[Any, Any]:
    if isinstance(draws, Mapping):
        entries = dict(draws)
    elif isinstance(draws, list | tuple) and all(map(_is_entry, draws)):
        entries = dict(enumerate(draws))
    else:
        entries = {0: draws}
    if not entries:
        raise ValueError("draws is empty. Pass a result or an array for each tomographic bin.")
    return entries


def _fit(entry: Any) -> Any:
    """Return the result that an entry is, or was rebinned from; None for an array."""
    if hasattr(entry, "_source"):
        return _fit(entry._source)
    return entry if hasattr(entry, "bins") else None


def _is_entry(value: Any) -> bool:
    return hasattr(value, "bins") or np.ndim(value) == 2


def _common_bins(entries: dict[Any, Any], bins: Bins | None) -> Bins:
    found = {getattr(entry, "bins", bins) for entry in entries.values()} | {bins} - {None}
    if None in found:
        raise ValueError("draws holds arrays, so pass their bins, such as bins=result.bins.")
    if len(found) > 1:
        raise ValueError(f"All tomographic bins need the same redshift bins, not {list(found)}.")
    (common,) = found
    if not (isinstance(common, Bins) and common.ordered and common.ndim == 1):
        raise ValueError(
            f"n(z) needs Bins along one axis, not {common!r}. On a grid, use result.marginal."
        )
    return common


def _table(entry: Any, label: Any, bins: Bins, which: str) -> Array:
    name = f"draws[{label!r}]"
    if hasattr(entry, "bins"):
        if not hasattr(entry, "draws"):
            raise TypeError(f"{name} has no draws. Pass a posterior, as from infer(likelihoods).")
        if (unseen := entry.unconstrained | entry._partial).any():
            warn(
                f"The data say nothing about all or part of {first_entries(unseen, noun='bins')} "
                f"of {name}. The format has no way to say so, and counts that part as zero."
            )
        entry = entry.draws(which)
    table = as_float(entry, name)
    if table.shape[1:] != (bins.K,) or not len(table):
        raise ValueError(
            f"{name} must have a row for each draw and {bins.K} columns, not shape {table.shape}."
        )
    invalid = ~(np.isfinite(table) & (table >= 0))
    refuse(invalid, table, f"{name} is negative or not finite", "Pass counts or fractions.")
    refuse(~table.any(axis=1), None, f"{name} is empty, and has no n(z),", "Leave that group out.")
    return table
