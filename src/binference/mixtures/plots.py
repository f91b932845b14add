"""The figures of a mixture."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Array
from binference.mixtures.normal import Normal
from binference.mixtures.poisson import Poisson
from binference.plotting.style import BLUE, GREY, VERMILION, axes, dress_axis, panels, plain


def density(result: Any, ax: Any) -> Any:
    """Draw the density over the bins, or over the range of the data."""
    about = result._description
    if len(about.names) > 2:
        raise ValueError(
            f"plot() draws one or two dimensions, not {len(about.names)}. Use components() or "
            "plot_similarity()."
        )
    ax, grids = axes(ax), _grids(result, 400 if len(about.names) == 1 else 60)
    if len(grids) == 2:
        mean = result.density(np.dstack(np.meshgrid(*grids)), n_draws=500).mean
        ax.figure.colorbar(ax.contourf(*grids, mean, cmap="Blues"), ax=ax, label="density")
    else:
        counts = isinstance(result.family, Poisson)
        mean, *ends = result._density(grids[0], [0.025, 0.975, 0.16, 0.84])
        style = {"color": BLUE, "linewidth": 0, "step": "mid" if counts else None}
        ax.fill_between(grids[0], *ends[:2], label="95%", alpha=0.2, **style)
        ax.fill_between(grids[0], *ends[2:], label="68%", alpha=0.35, **style)
        steps = "steps-mid" if counts else "default"
        ax.plot(grids[0], mean, color=BLUE, drawstyle=steps, label="mean")
        ax.set(ylabel="probability" if counts else "density", ylim=(0, None))
        ax.legend(frameon=False)
    for axis, (letter, name) in enumerate(zip("xy", about.names, strict=False)):
        if about.bins is not None:
            dress_axis(ax, letter, about.bins, axis)
        else:
            unnamed = "true value" if len(grids) == 1 else f"axis {axis}"
            ax.set(**{f"{letter}label": unnamed if name is None else plain(name)})
    return ax


def counts(result: Any, ax: Any) -> Any:
    """Draw the posteriors of K+ and K."""
    ax, shown = axes(ax), np.arange(1, int(np.quantile(result.n_components, 0.99)) + 1)
    ax.bar(shown - 0.2, result.p_clusters[shown], 0.4, color=BLUE, label="clusters, K+")
    ax.bar(shown + 0.2, result.p_components[shown], 0.4, color=VERMILION, label="components, K")
    ax.set(xlabel="number", ylabel="posterior probability")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(frameon=False)
    return ax


def trace(result: Any, ax: Any) -> Any:
    """Draw a chain from each start."""
    ax, starts = panels(ax, (3,), (6.4, 6.0), sharex=True), result.info["start"]
    series = {
        "clusters, K+": result.n_clusters,
        "components, K": result.n_components,
        "smallest cluster": result.diagnostics["smallest_cluster"],
    }
    for panel, (label, values) in zip(ax, series.items(), strict=True):
        for start, chain in zip(*np.unique(starts, return_index=True), strict=True):
            panel.plot(values.reshape(len(starts), -1)[chain], linewidth=0.8, label=str(start))
        panel.set_ylabel(label)
    ax[0].legend(
        title="starting K", ncols=8, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize=7
    )
    ax[2].set(xlabel="draw", yscale="log")
    return ax


def similarity(matrix: Array, labels: Array, ax: Any) -> Any:
    """Draw a similarity matrix, with lines between the clusters."""
    ax = axes(ax, (5.2, 4.2))
    image = ax.imshow(matrix, vmin=0, vmax=1, cmap="Blues", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="probability of sharing a cluster")
    for draw in (ax.hlines, ax.vlines):
        draw(np.flatnonzero(np.diff(labels)) + 0.5, -0.5, len(labels) - 0.5, GREY, linewidth=0.5)
    ax.set(xlabel="objects, by cluster", ylabel="objects, by cluster")
    return ax


def _grids(result: Any, n: int) -> list[Array]:
    about = result._description
    if about.domain is not None:
        pairs = zip(about.domain.cells.measures, about.limits.T, strict=True)
        grids = [measure.inverse(np.linspace(lo, hi, n + 2)[1:-1]) for measure, (lo, hi) in pairs]
    else:
        # Only the normal is known to have a density beyond the data.
        margin = 0.1 * np.ptp(about.limits, axis=0) * isinstance(result.family, Normal)
        grids = list(np.linspace(about.limits[0] - margin, about.limits[1] + margin, n).T)
    return [np.unique(grids[0].round())] if isinstance(result.family, Poisson) else grids
