"""Joint draws of the n(z) of several tomographic bins, as every writer needs them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from binference._checks import as_count, as_float, first_entries, refuse
from binference._types import Array
from binference.bins import Basis, Bins
from binference.errors import warn

# Readers take n(z) as points and join them, which blurs it by the width of a row.
_ROWS = 200


@dataclass(frozen=True, eq=False)
class Tomography:
    """The `labels` of T tomographic bins, and their `counts` of shape (T, draws, K) in `bins`."""

    labels: list[str]
    counts: Array
    bins: Bins

    @classmethod
    def read(cls, draws: Any, bins: Bins | None, n_draws: int | None, which: str) -> Tomography:
        """Read the arguments that the writers share."""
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
        picked = [
            table[np.roll(np.arange(n) * len(table) // n, start)]
            for table, start in zip(tables, starts, strict=True)
        ]
        return cls([str(label) for label in entries], np.array(picked), bins)

    @property
    def totals(self) -> Array:
        """The sum of each draw, of shape (T, draws)."""
        return self.counts.sum(axis=-1)

    def densities(self, resolution: int | None) -> tuple[Array, Array]:
        """Return rising edges, with `resolution` rows in a bin, and normalised densities."""
        default = -(-_ROWS // self.bins.shape[0])
        parts = default if resolution is None else as_count(resolution, "resolution")
        edges = Basis(self.bins, resolution=parts).cells.edges[0]
        fractions = self.bins.unflatten(self.counts / self.totals[..., None], 0.0)
        densities = fractions.repeat(parts, axis=-1) / (parts * np.abs(np.diff(edges)))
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


def checked_name(name: str) -> str:
    """Return the name of a sample, if it can be part of the name of a FITS extension."""
    if not (isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= 32):
        raise ValueError(f"name must be up to 32 letters, digits and underscores, not {name!r}.")
    return name


def header_text(label: str) -> str:
    """Percent-encode what a FITS header cannot hold, or would read as a number or a comment."""
    from urllib.parse import quote

    return quote(label, safe=" <>=+,()[]")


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
        if entry.unconstrained.any():
            warn(
                f"The data say nothing about {first_entries(entry.unconstrained, noun='bins')} of "
                f"{name}. The format has no way to say so, and holds zero there."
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
