"""What all figures share: axes, colours that colour-blind readers can tell apart, and labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._optional import require
from binference._types import Array
from binference.bins import Bins

# Okabe & Ito's palette.
BLUE, VERMILION, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#999999"
HATCH = {"facecolor": "none", "edgecolor": GREY, "hatch": "//", "linewidth": 0}
AXIS_LABELS = {
    "fractions": "fraction",
    "rates": "expected number",
    "density": "density",
    "selected": "fraction of detections",
}


def axes(ax: Any, size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """Return `ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def panels(ax: Any, shape: tuple[int, ...], size: tuple[float, float], **options: Any) -> Any:
    """Return `ax` as an array of this `shape`, or the axes of a new figure."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(*shape, figsize=size, layout="constrained", **options)[1]
    if np.size(ax) != np.prod(shape):
        raise ValueError(f"ax must hold {np.prod(shape)} axes for this figure, not {np.size(ax)}.")
    return np.reshape(ax, shape)


def label_text(label: Any) -> str:
    """Return a label as text; that of a nested unit is its path."""
    return " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def plain(label: Any) -> str:
    """Return a user's label as text that matplotlib will not read as mathematics."""
    return label_text(label).replace("$", r"\$")


def dress_axis(ax: Any, letter: str, bins: Bins, axis: int) -> None:
    """Give the axis "x" or "y" the name, range and scale of an axis of `bins`."""
    edges, name = bins.edges[axis], bins.names[axis]
    scale = "log" if bins.measures[axis].name == "log" else "linear"
    label = "true value" if name is None and bins.ndim == 1 else plain(name or f"axis {axis}")
    ax.set(**{f"{letter}scale": scale, f"{letter}lim": edges[[0, -1]], f"{letter}label": label})
    if scale == "log" and edges.min() > 1e-3 and edges.max() < min(100 * edges.min(), 1e5):
        _number_log_axis(getattr(ax, f"{letter}axis"), edges.max() / edges.min())


def _number_log_axis(axis: Any, ratio: float) -> None:
    """Put plain numbers on an axis too short for its powers of ten to be a guide."""
    from matplotlib import ticker

    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if ratio > 6 else ticker.AutoLocator())
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def dress_categories(ax: Any, bins: Bins) -> None:
    """List the categories down the y axis."""
    named = np.arange(0, bins.K, 1 + bins.K // 130)
    ax.set_yticks(named, [plain((bins.labels or ())[k]) for k in named])
    ax.set_ylim(bins.K - 0.4, -0.6)


def category_axes(ax: Any, bins: Bins) -> Any:
    """Return `ax`, or new axes that are tall enough for the categories."""
    return axes(ax, (6.4, min(30, 1.6 + 0.22 * bins.K)))


def legend(ax: Any, above: bool) -> None:
    """Add the legend, `above` the axes if the data leave no corner free."""
    place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 3} if above else {}
    ax.legend(edgecolor="none", fontsize="small", **place)


def image(ax: Any, bins: Bins, values: Array, label: str, **options: Any) -> Any:
    """Draw one value for each bin of a 2-D grid, with a colour bar; NaN is left blank."""
    mesh = ax.pcolormesh(*bins.edges, bins.unflatten(values).T, rasterized=True, **options)
    ax.figure.colorbar(mesh, ax=ax, label=label)
    dress_axis(ax, "x", bins, 0)
    dress_axis(ax, "y", bins, 1)
    return mesh


def require_drawable(bins: Bins) -> None:
    """Raise for a grid of more than two axes."""
    if bins.ndim > 2:
        raise ValueError(f"{bins} has too many axes to draw. Plot a marginal(...) of one or two.")
