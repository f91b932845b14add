"""Error, coverage and time of methods that give an estimate and 95% intervals."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

import numpy as np

from ..tables import table

OURS = "binference"


def score(method: Callable, truth: np.ndarray, *data) -> list[float]:
    """Return the mean absolute error, the coverage, the mean width and the seconds of one fit."""
    start = perf_counter()
    estimate, low, high = method(*data)
    seconds = perf_counter() - start
    covered = (low <= truth) & (truth <= high)
    return [np.abs(estimate - truth).mean(), covered.mean(), np.mean(high - low), seconds]


def _mean(values: np.ndarray, form: str) -> str:
    error = f" ± {values.std(ddof=1) / len(values) ** 0.5:{form}}" if len(values) > 1 else ""
    return f"{values.mean():{form}}{error}"


def case(title: str, scores: dict[str, list], form: str) -> str:
    """Return the table of one case from each method's `score` in each run, and who did best."""
    runs = {name: np.array(values).T for name, values in scores.items()}
    rows = [
        [
            name,
            _mean(error, form),
            _mean(cover, ".0%"),
            f"{width.mean():{form}}",
            f"{np.median(time):.2g}",
        ]
        for name, (error, cover, width, time) in runs.items()
    ]
    means = {name: values.mean(axis=1) for name, values in runs.items()}
    losses = {
        "Smaller error": lambda other: other[0] < means[OURS][0],
        "Coverage nearer 95%": lambda other: abs(other[1] - 0.95) < abs(means[OURS][1] - 0.95),
        "Less time": lambda other: other[3] < means[OURS][3],
    }
    peers = {name: mean for name, mean in means.items() if not name.startswith(OURS)}
    lines = []
    for what, beats in losses.items():
        winners = "; ".join(name for name in peers if beats(peers[name]))
        lines.append(f"- {what} than {OURS}'s default: {winners or 'no peer'}.")
    header = ["Method", "Mean absolute error", "Coverage", "Mean width", "Seconds"]
    return f"### {title}\n\n{table(header, rows)}\n\n" + "\n".join(lines)
