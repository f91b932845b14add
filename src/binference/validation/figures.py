"""The figures of the calibration checks."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Array
from binference.plotting.style import BLUE, GREY, VERMILION, axes, plain


def coverage_figure(
    levels: Array, coverage: dict[str, Array], error: dict[str, Array], ax: Any
) -> Any:
    """Draw each quantity's coverage, with its standard error, against the nominal level."""
    ax, order = axes(ax, (5.0, 4.6)), np.argsort(levels)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    ax.set_prop_cycle(color=[BLUE, VERMILION, GREY, "black"] * 2, marker=[*"os^DvP<X"])
    shifts = 0.008 * (np.arange(len(coverage)) - (len(coverage) - 1) / 2)
    lines = [
        ax.errorbar(levels[order] + shift, shares[order], error[name][order], lw=1, ms=4)
        for shift, (name, shares) in zip(shifts, coverage.items(), strict=True)
    ]
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="nominal level", ylabel="share that held")
    ax.legend(lines, map(plain, coverage), frameon=False)
    return ax


def rank_figure(names: list[str], offsets: Array, band: Array, flagged: Array, ax: Any) -> Any:
    """Draw how far each distribution of ranks, a row of `offsets`, is from the uniform one."""
    ax, grid = axes(ax), np.linspace(0, 1, offsets.shape[1])
    handles = [ax.fill_between(grid, *band, color=GREY, alpha=0.3, linewidth=0)]
    labels = ["95% range at each rank"]
    for chosen, color in ((~flagged, BLUE), (flagged, VERMILION)):
        if chosen.any():
            handles.append(ax.plot(grid, offsets[chosen].T, color=color, lw=1, alpha=0.7)[0])
            listed = [plain(name) for name, shown in zip(names, chosen, strict=True) if shown]
            more = f" and {len(listed) - 2} more" * (len(listed) > 2)
            labels.append("pass" if color == BLUE else f"flagged: {', '.join(listed[:2])}{more}")
    ax.set(xlim=(0, 1), xlabel="rank of the truth among the draws", ylabel="ECDF less uniform")
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
    ax.legend(handles, labels, frameon=False, loc="upper right")
    return ax
