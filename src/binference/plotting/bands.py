"""A population with its credible intervals, on ordered bins, a 2-D grid or categories."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from binference._types import Array
from binference.bins import Bins
from binference.plotting.style import BLUE, GREY, VERMILION, axes, dress_axis, plain

LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)
_LABELS = {
    "fractions": "fraction",
    "rates": "expected number",
    "density": "density",
    "selected": "fraction of detections",
}
_OVERLAYS = {"truth": ("black", "-", "x"), "stack": (VERMILION, "--", "+")}
_HATCH = {"facecolor": "none", "edgecolor": GREY, "hatch": "//", "linewidth": 0}


class Bands(NamedTuple):
    """What to draw.

    Attributes
    ----------
    quantiles : ndarray of shape (5, K)
        At `LEVELS`.
    limits, unknown : ndarray of bool of shape (K,)
        The bins to draw as upper limits, and those that cannot be seen.
    quantity : {"fractions", "rates", "density", "selected"}
    """

    quantiles: Array
    limits: Array
    unknown: Array
    quantity: str


def population(bins: Bins, bands: Bands, overlays: dict[str, Array], ax: Any = None) -> Any:
    """Draw `bands`, and the curves "truth" and "stack" among `overlays`; return the axes."""
    if bands.quantity != "rates":
        overlays = {name: _among_seen(bins, bands, values) for name, values in overlays.items()}
    if not bins.ordered:
        return _bars(bins, bands, overlays, axes(ax, (6.4, min(30, 1.6 + 0.22 * bins.K))))
    if bins.ndim == 1:
        return _steps(bins, bands, overlays, axes(ax))
    if bins.ndim > 2 or overlays:
        raise ValueError("Only 1-D bins, categories and 2-D grids without overlays can be drawn.")
    return _image(bins, bands, axes(ax, (5.6, 4.4)))


def _among_seen(bins: Bins, bands: Bands, values: Array) -> Array:
    """Rescale fractions or densities as the fit's are: to their total in the bins that are seen."""
    masses = values * bins.volumes if bands.quantity == "density" else values
    seen = np.nansum(masses[~bands.unknown])
    return values * (np.nansum(masses) / seen) if seen > 0 else values


def _steps(bins: Bins, bands: Bands, overlays: dict[str, Array], ax: Any) -> Any:
    edges, hidden = bins.edges[0], bands.limits | bands.unknown
    low95, low68, median, high68, high95 = bins.unflatten(np.where(hidden, np.nan, bands.quantiles))
    for low, high, alpha, label in ((low95, high95, 0.2, "95%"), (low68, high68, 0.4, "68%")):
        ends = (np.repeat(edges, 2)[1:-1], np.repeat(low, 2), np.repeat(high, 2))
        ax.fill_between(*ends, color=BLUE, alpha=alpha, linewidth=0, label=label)
    ax.stairs(median, edges, baseline=None, color=BLUE, linewidth=1.5, label="median")
    if bands.limits.any():
        at = bins.centers[bands.limits], bands.quantiles[-1, bands.limits]
        ax.plot(*at, "v", color=BLUE, markersize=4, clip_on=False, label="97.5% upper limit")
    for n, k in enumerate(bins.axis_index[0][bands.unknown]):
        ax.axvspan(edges[k], edges[k + 1], **_HATCH, label=None if n else "cannot be seen")
    for name, values in overlays.items():
        colour, line, _ = _OVERLAYS[name]
        ax.stairs(bins.unflatten(values), edges, baseline=None, color=colour, ls=line, label=name)
    dress_axis(ax, "x", bins, 0)
    ax.set_ylabel(_LABELS[bands.quantity])
    if ax.get_yscale() == "linear":
        ax.set_ylim(bottom=0, auto=None)
    ax.legend(edgecolor="none", fontsize="small")
    return ax


def _bars(bins: Bins, bands: Bands, overlays: dict[str, Array], ax: Any) -> Any:
    row, shown = np.arange(bins.K), ~(bands.limits | bands.unknown)
    low95, low68, median, high68, high95 = bands.quantiles[:, shown]
    ax.barh(row[shown], median, color=BLUE, alpha=0.3, label="median")
    ax.hlines(row[shown], low68, high68, color=BLUE, linewidth=3.5, label="68%")
    ax.hlines(row[shown], low95, high95, color=BLUE, linewidth=1, label="95%")
    if bands.limits.any():
        at = bands.quantiles[-1, bands.limits], row[bands.limits]
        ax.plot(*at, "<", color=BLUE, markersize=5, clip_on=False, label="97.5% upper limit")
    for n, k in enumerate(row[bands.unknown]):
        ax.axhspan(k - 0.4, k + 0.4, **_HATCH, label=None if n else "cannot be seen")
    for name, values in overlays.items():
        colour, _, marker = _OVERLAYS[name]
        ax.plot(values, row, marker, color=colour, clip_on=False, label=name)
    named = row[:: 1 + bins.K // 130]
    ax.set_yticks(named, [plain(bins.describe(k)) for k in named])
    ax.set(xlabel=_LABELS[bands.quantity], ylim=(bins.K - 0.4, -0.6))
    ax.legend(edgecolor="none", fontsize="small")
    return ax


def _image(bins: Bins, bands: Bands, ax: Any) -> Any:
    median = bins.unflatten(np.where(bands.unknown, np.nan, bands.quantiles[2]))
    ax.patch.set(**_HATCH)  # shows through the cells that are masked or cannot be seen
    mesh = ax.pcolormesh(*bins.edges, median.T, cmap="viridis", vmin=0)
    ax.figure.colorbar(mesh, ax=ax, label=f"median {_LABELS[bands.quantity]}")
    dress_axis(ax, "x", bins, 0)
    dress_axis(ax, "y", bins, 1)
    return ax
