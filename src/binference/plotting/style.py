"""What all figures share: axes, colours that colour-blind readers can tell apart, and labels."""

from __future__ import annotations

from typing import Any

from binference._optional import require
from binference.bins import Bins

# Okabe & Ito's palette.
BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#999999"


def axes(ax: Any, size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """Return `ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def plain(label: Any) -> str:
    """Return a user's label as text that matplotlib will not read as mathematics."""
    return str(label).replace("$", r"\$")


def dress_axis(ax: Any, letter: str, bins: Bins, axis: int) -> None:
    """Give the axis "x" or "y" the name, range and scale of an axis of `bins`."""
    edges, name = bins.edges[axis], bins.names[axis]
    scale = "log" if bins.measures[axis].name == "log" else "linear"
    label = "true value" if name is None and bins.ndim == 1 else plain(name or f"axis {axis}")
    ax.set(**{f"{letter}scale": scale, f"{letter}lim": edges[[0, -1]], f"{letter}label": label})
