"""A population with its credible intervals, on ordered bins, a 2-D grid or categories."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from binference._types import Array
from binference.bins import Bins
from binference.plotting import style
from binference.plotting.style import AXIS_LABELS, BLUE, GREY, HATCH, VERMILION

LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)
_OVERLAYS = {"truth": ("black", "-", "x"), "stack": (VERMILION, "--", "+")}
_LIMIT = "97.5% upper limit"
_SHADES = {
    "cannot be seen": HATCH,
    "seen in part": HATCH | {"hatch": ".."},
    "needs upper_limit()": HATCH | {"hatch": "xx"},
}


class Bands(NamedTuple):
    """What to draw.

    Attributes
    ----------
    quantiles : ndarray of shape (5, K) or (1, K)
        At `LEVELS`, or one estimate.
    limits, unknown : ndarray of bool of shape (K,)
        The bins to draw as upper limits, and those that cannot be seen.
    quantity : {"fractions", "rates", "density", "selected"}
    partial : ndarray of bool of shape (K,), optional
        The bins of which only a part can be seen.
    """

    quantiles: Array
    limits: Array
    unknown: Array
    quantity: str
    partial: Array | None = None

    @property
    def name(self) -> str:
        """What the central value is."""
        return "median" if len(self.quantiles) > 1 else "estimate"

    def shown(self) -> tuple[Array, dict[str, Array]]:
        """Return the central values and the ends of the intervals, with NaN in other bins."""
        values = np.where(self.limits | self.unknown, np.nan, self.quantiles)
        intervals = {"95%": values[::4], "68%": values[1::2]} if len(values) > 1 else {}
        return values[len(values) // 2], intervals

    def shaded(self) -> list[tuple[int, dict[str, Any]]]:
        """Return each bin to hatch, with its style; the first of each kind has a label."""
        awaited = self.limits & np.isnan(self.quantiles[-1])
        kinds = zip(_SHADES.items(), (self.unknown, self.partial, awaited), strict=True)
        return [
            (int(k), shade | {"label": None if n else label})
            for (label, shade), where in kinds
            if where is not None
            for n, k in enumerate(np.flatnonzero(where))
        ]


def population(
    bins: Bins,
    bands: Bands,
    ax: Any = None,
    stack: Any = None,
    truth: Any = None,
    smooth: bool = False,
) -> Any:
    """Draw `bands`, with any `stack` and `truth`, which are masses per bin; return the axes."""
    style.require_drawable(bins)
    given = {"stack": stack, "truth": truth}
    overlays = {name: bins.per_bin(v, name) for name, v in given.items() if v is not None}
    if (smooth and not bins.ordered) or (bins.ndim == 2 and (smooth or overlays)):
        raise ValueError(
            "smooth needs 1-D bins, and stack and truth need those or categories. For a grid, "
            "plot a marginal(...)."
        )
    if bins.ndim == 2:
        return _images(bins, bands, ax)
    if bands.quantity != "rates":
        overlays = {name: _as_fitted(bins, bands, masses) for name, masses in overlays.items()}
    if bins.ordered:
        ax = _line(bins, bands, overlays, style.axes(ax), smooth)
    else:
        ax = _bars(bins, bands, overlays, style.category_axes(ax, bins))
    if len(ax.get_legend_handles_labels()[1]) > 1:
        style.legend(ax, above=not bins.ordered)
    return ax


def _as_fitted(bins: Bins, bands: Bands, masses: Array) -> Array:
    """Rescale fractions as the fit's are: to their total in the bins that are seen."""
    if (seen := np.nansum(masses[~bands.unknown])) > 0:
        masses = masses * (np.nansum(masses) / seen)
    return masses / bins.volumes if bands.quantity == "density" else masses


def _line(bins: Bins, bands: Bands, overlays: dict[str, Array], ax: Any, smooth: bool) -> Any:
    edges, (centre, intervals) = bins.edges[0], bands.shown()
    outline = _curve if smooth else _steps

    def line(values: Array, **options: Any) -> None:
        if smooth:
            ax.plot(*_curve(bins, values), **options)
        else:
            ax.stairs(bins.unflatten(values), edges, baseline=None, **options)

    for (label, (low, high)), alpha in zip(intervals.items(), (0.2, 0.4), strict=False):
        ends = (*outline(bins, low), outline(bins, high)[1])
        ax.fill_between(*ends, color=BLUE, alpha=alpha, linewidth=0, label=label)
    line(centre, color=BLUE, linewidth=1.5, label=bands.name)
    if bands.limits.any():
        at, cell = bands.quantiles[-1, bands.limits], bins.axis_index[0][bands.limits]
        ax.hlines(at, edges[cell], edges[cell + 1], color=BLUE, linewidth=0.8)
        marks = {"marker": 11, "markersize": 4.5, "linestyle": "none", "clip_on": False}
        ax.plot(bins.centers[bands.limits], at, color=BLUE, label=_LIMIT, **marks)
    for k, shade in bands.shaded():
        ax.axvspan(*edges[bins.axis_index[0][k] :][:2], **shade)
    for name, values in overlays.items():
        line(
            values, color=_OVERLAYS[name][0], linestyle=_OVERLAYS[name][1], linewidth=1, label=name
        )
    style.dress_axis(ax, "x", bins, 0)
    ax.set_ylabel(AXIS_LABELS[bands.quantity])
    if ax.get_yscale() == "linear":
        ax.set_ylim(bottom=0, auto=None)
    return ax


def _steps(bins: Bins, values: Array) -> tuple[Array, Array]:
    return np.repeat(bins.edges[0], 2)[1:-1], np.repeat(bins.unflatten(values), 2)


def _curve(bins: Bins, values: Array) -> tuple[Array, Array]:
    """Join the centres of each run of drawn bins by a curve that never overshoots them."""
    from scipy.interpolate import PchipInterpolator

    grid, t = bins.unflatten(values), np.linspace(0, 1, 9)
    position = np.arange(len(grid))[:, None] + t
    curve = np.repeat(grid[:, None], len(t), axis=1)
    for start, stop in np.flatnonzero(np.diff(np.r_[0, ~np.isnan(grid), 0])).reshape(-1, 2):
        if stop - start > 1:
            through = PchipInterpolator(np.arange(start, stop) + 0.5, grid[start:stop])
            curve[start:stop] = through(position[start:stop].clip(start + 0.5, stop - 0.5))
    u = np.interp(position.ravel(), np.arange(len(grid) + 1), bins.u_edges[0])
    return bins.measures[0].inverse(u), curve.ravel()


def _bars(bins: Bins, bands: Bands, overlays: dict[str, Array], ax: Any) -> Any:
    row, (centre, intervals) = np.arange(bins.K), bands.shown()
    shown = ~np.isnan(centre)
    ax.barh(row[shown], centre[shown], color=BLUE, alpha=0.3 if intervals else 1, label=bands.name)
    for (label, ends), width in zip(intervals.items(), (1, 3.5), strict=False):
        ax.hlines(row[shown], *ends[:, shown], color=BLUE, linewidth=width, label=label)
    if bands.limits.any():
        at = bands.quantiles[-1, bands.limits], row[bands.limits]
        ax.plot(*at, "<", color=BLUE, markersize=5, clip_on=False, label=_LIMIT)
    for k, shade in bands.shaded():
        ax.axhspan(k - 0.4, k + 0.4, **shade)
    for name, values in overlays.items():
        colour, _, marker = _OVERLAYS[name]
        ax.plot(values, row, marker, color=colour, clip_on=False, label=name)
    style.dress_categories(ax, bins)
    ax.set_xlabel(AXIS_LABELS[bands.quantity])
    if ax.get_xscale() == "linear":
        ax.set_xlim(left=0, auto=None)
    return ax


def _images(bins: Bins, bands: Bands, ax: Any) -> Any:
    centre, intervals = bands.shown()
    n = 1 + bool(intervals and (ax is None or np.size(ax) > 1))
    panels = style.panels(ax, (1, n), (5.4 * n, 4.4))[0]
    values = np.where(bands.limits, bands.quantiles[-1], centre)
    label = f"{bands.name} {AXIS_LABELS[bands.quantity]}"
    # A loose limit must not take the colour scale from the bins that are measured.
    top = np.nanmax(centre, initial=0) or None
    style.image(panels[0], bins, values, label, cmap="viridis", vmin=0, vmax=top)
    if n == 2:
        relative = np.diff(intervals["68%"], axis=0)[0] / (2 * centre + 1e-300)
        label = "half the 68% interval / median"
        top = min(np.nanmax(relative, initial=0), 1) or 1
        style.image(panels[1], bins, relative, label, cmap="cividis", vmin=0, vmax=top)
    for panel in panels:
        _mark_cells(panel, bins, bands)
    if panels[0].get_legend_handles_labels()[1]:
        style.legend(panels[0], above=True)
    return panels[0]


def _mark_cells(ax: Any, bins: Bins, bands: Bands) -> None:
    from matplotlib.patches import Rectangle

    if bands.limits.any():
        size = float(np.clip(70 / max(bins.shape), 1, 5))
        marks = {"color": "white", "markeredgecolor": GREY, "markeredgewidth": 0.5}
        ax.plot(*bins.centers[bands.limits].T, "v", markersize=size, label=_LIMIT, **marks)
    for k, shade in bands.shaded():
        (x, right), (y, top) = (
            e[i[k] :][:2] for e, i in zip(bins.edges, bins.axis_index, strict=True)
        )
        ax.add_patch(Rectangle((x, y), right - x, top - y, **shade))
