"""Corner and trace plots of named draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from binference._types import Array
from binference.plotting.style import BLUE, GREEN, GREY, VERMILION, panels, plain

_CELLS = 40
_CHAINS = (BLUE, VERMILION, GREEN, "black")  # further chains are grey, behind these
_MAX_CHAINS = 32


def corner(named: Sequence[tuple[str, Array]], ax: Any = None) -> Any:
    """Draw each quantity's histogram and each pair's 68% and 95% regions; return the axes."""
    n = len(named)
    grid = panels(ax, (n, n), (1.2 + 1.5 * n,) * 2)
    spans = [_span(draws) for _, draws in named]
    for (row, column), panel in np.ndenumerate(grid):
        if column > row:
            panel.set_axis_off()
            continue
        (name, x), (other, y) = named[column], named[row]
        if row == column:
            panel.hist(x, _CELLS, range=spans[row], density=True, histtype="step", color=BLUE)
            panel.axvspan(*np.quantile(x, [0.16, 0.84]), color=BLUE, alpha=0.15, linewidth=0)
            panel.set_yticks([])
        else:
            _regions(panel, x, y, [spans[column], spans[row]])
            panel.set(ylim=spans[row], ylabel="" if column else plain(other))
        panel.set(xlim=spans[column], xlabel=plain(name) if row == n - 1 else "")
        panel.locator_params(axis="x" if row == column else "both", nbins=3)
        panel.tick_params(labelbottom=row == n - 1, labelleft=not column, labelsize="small")
    return grid


def trace(named: Sequence[tuple[str, Array]], ax: Any = None) -> Any:
    """Draw chains of shape (n_chains, draws per chain), one panel each; return the axes."""
    column = panels(ax, (len(named), 1), (6.4, 0.8 + 1.2 * len(named)), sharex=True)[:, 0]
    for panel, (name, chains) in zip(column, named, strict=True):
        if len(others := chains[len(_CHAINS) : _MAX_CHAINS]):
            panel.plot(others.T, color=GREY, alpha=0.35, linewidth=0.4)
        for chain, colour in zip(chains, _CHAINS, strict=False):
            panel.plot(chain, color=colour, linewidth=0.7)
        panel.set_title(plain(name), loc="left", fontsize="medium")
        panel.margins(x=0)
    column[-1].set_xlabel("draw")
    return column


def _span(draws: Array) -> tuple[float, float]:
    low, high = np.quantile(draws, [0.001, 0.999])
    if high - low > 1e-9 * abs(high) + 1e-200:
        return low, high
    return low - 0.5, high + 0.5


def _regions(ax: Any, x: Array, y: Array, spans: list[tuple[float, float]]) -> None:
    from scipy.ndimage import gaussian_filter

    counts, *edges = np.histogram2d(x, y, _CELLS, spans)
    density = gaussian_filter(counts, 1.3)
    # Levels that enclose the right share of the draws themselves, however much was smoothed.
    order = np.argsort(density, axis=None)[::-1]
    reached = counts.ravel()[order].cumsum().searchsorted([0.95 * len(x), 0.68 * len(x)])
    levels = density.ravel()[order[reached.clip(max=len(order) - 1)]]
    nodes = [np.r_[e[0], (e[1:] + e[:-1]) / 2, e[-1]] for e in edges]
    for level, alpha in zip(levels, (0.2, 0.45), strict=True):
        limits = [level * (1 - 1e-9), 2 * density.max()]
        ax.contourf(*nodes, np.pad(density, 1, "edge").T, limits, colors=[BLUE], alpha=alpha)
