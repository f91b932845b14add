"""One object before and after the population informs it."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Array
from binference.bins import Bins
from binference.plotting import style
from binference.plotting.style import BLUE, GREY, VERMILION

_LINES = {
    "population": {"color": GREY, "fill": True, "alpha": 0.25},
    "likelihood": {"color": VERMILION, "linestyle": "--", "linewidth": 1.5},
    "posterior": {"color": BLUE, "linewidth": 1.8},
}


def individual(bins: Bins, masses: dict[str, Array], title: str, ax: Any = None) -> Any:
    """Draw the "likelihood", "posterior" and "population" in `masses`, each scaled to one."""
    style.require_drawable(bins)
    curves = {name: masses[name] / (masses[name].sum() or 1) / bins.volumes for name in _LINES}
    if bins.ndim == 2:
        pair = style.panels(ax, (1, 2), (10.8, 4.4))[0]
        for panel, name in zip(pair, ("likelihood", "posterior"), strict=True):
            style.image(panel, bins, curves[name], f"{name}, as a density", cmap="viridis", vmin=0)
        pair[0].set_title(style.plain(title), loc="left")
        return pair
    if bins.ordered:
        ax = style.axes(ax)
        for name, values in curves.items():
            ax.stairs(bins.unflatten(values, 0), bins.edges[0], label=name, **_LINES[name])
        style.dress_axis(ax, "x", bins, 0)
        ax.set_ylabel("density")
    else:
        ax, row = style.category_axes(ax, bins), np.arange(bins.K)
        ax.barh(row, curves["posterior"], color=BLUE, alpha=0.6, label="posterior")
        ax.plot(curves["likelihood"], row, "o", color=VERMILION, clip_on=False, label="likelihood")
        ax.plot(curves["population"], row, "|", color="black", markersize=9, label="population")
        style.dress_categories(ax, bins)
        ax.set_xlabel("probability")
    ax.set_title(style.plain(title), loc="left", pad=6 if bins.ordered else 26)
    style.legend(ax, above=not bins.ordered)
    return ax
