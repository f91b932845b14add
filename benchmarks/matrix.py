"""Time each exact engine to convergence, with no option set, over a matrix of problems.

    python benchmarks/matrix.py                  # every cell
    python benchmarks/matrix.py --max-objects 1000

The last column is the time of method="auto" over that of the best engine. An engine is cut off, and
shown as ">", once it is clearly slower than the best so far. That needs a timer signal, so Unix.
"""

from __future__ import annotations

import argparse
import signal
from time import perf_counter
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

import binference
from binference.samplers import Gibbs

PRIORS = {
    "default": None,
    "Dirichlet(1/K)": binference.Dirichlet.reference(),
    "PolyaTree": binference.PolyaTree(),
    "LogisticRandomWalk": binference.LogisticRandomWalk(),
}
CUT_OFF = 1.2  # times the best so far
LONGEST = 20.0  # seconds, for any one fit
REPEAT_SECONDS = 0.3
MAX_REPEATS = 3


class Cell(NamedTuple):
    """A problem. `noise` is in bin widths, and zero gives one-hot rows."""

    n: int
    k: int
    noise: float
    prior: str


CELLS = [
    Cell(100, 3, 0.0, "default"),
    Cell(100, 3, 1.0, "default"),
    Cell(100, 10, 0.3, "Dirichlet(1/K)"),
    Cell(100, 30, 1.0, "default"),
    Cell(100, 30, 1.0, "PolyaTree"),
    Cell(100, 100, 0.3, "Dirichlet(1/K)"),
    Cell(1000, 3, 0.3, "Dirichlet(1/K)"),
    Cell(1000, 10, 0.0, "PolyaTree"),
    Cell(1000, 10, 0.3, "default"),
    Cell(1000, 10, 1.0, "LogisticRandomWalk"),
    Cell(1000, 30, 3.0, "Dirichlet(1/K)"),
    Cell(1000, 100, 0.0, "default"),
    Cell(1000, 100, 0.3, "PolyaTree"),
    Cell(1000, 100, 1.0, "default"),
    Cell(10_000, 3, 1.0, "PolyaTree"),
    Cell(10_000, 10, 0.1, "default"),
    Cell(10_000, 30, 0.3, "Dirichlet(1/K)"),
    Cell(10_000, 30, 1.0, "PolyaTree"),
    Cell(10_000, 30, 3.0, "default"),
    Cell(10_000, 100, 3.0, "LogisticRandomWalk"),
    Cell(100_000, 3, 0.3, "default"),
    Cell(100_000, 10, 0.0, "Dirichlet(1/K)"),
    Cell(100_000, 30, 1.0, "LogisticRandomWalk"),
    Cell(100_000, 100, 1.0, "default"),
]


def catalogue(cell: Cell) -> binference.Likelihoods:
    """Observe a skewed population whose upper bins are nearly empty."""
    rng, edges = np.random.default_rng(0), np.arange(cell.k + 1.0)
    noise = max(cell.noise, 1e-12)
    seen = rng.normal(cell.k * rng.beta(2, 5, cell.n), noise)
    rows = np.diff(ndtr((edges - seen[:, None]) / noise), axis=1)
    return binference.Likelihoods(rows, binference.Bins(edges))


def give_up(*_: object) -> None:
    """Interrupt the fit."""
    raise TimeoutError


def fit(data: binference.Likelihoods, prior: str, method: str, limit: float) -> tuple[float, str]:
    """Return the median seconds over a few seeds, and the method used or the kind of failure."""
    times: list[float] = []
    while len(times) < MAX_REPEATS and sum(times) < REPEAT_SECONDS:
        began = perf_counter()
        try:
            signal.setitimer(signal.ITIMER_REAL, limit)
            try:
                result = binference.infer(data, PRIORS[prior], method=method, rng=len(times))
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
            times.append(perf_counter() - began)
            note = result.method
        except TimeoutError:
            return np.inf, f"> {limit:.3f}"
        except binference.DiagnosticsError:
            return np.inf, "failed"
    return float(np.median(times)), note


def row(cell: Cell) -> tuple[list[str], float]:
    """Return the table's entries for one cell, and the ratio of auto to the best."""
    data, best, entries = catalogue(cell), np.inf, {"gibbs": "-"}
    methods = ["hmc", "nuts"]
    if not Gibbs.refusal(binference.PopulationModel(data, PRIORS[cell.prior])):
        methods.insert(1, "gibbs")
    for method in methods:
        seconds, note = fit(data, cell.prior, method, min(LONGEST, CUT_OFF * best))
        best, entries[method] = min(best, seconds), f"{seconds:.3f}" if seconds < np.inf else note
    seconds, note = fit(data, cell.prior, "auto", LONGEST)
    auto = f"{seconds:.3f} ({note})" if seconds < np.inf else note
    times = [entries[method] for method in ("hmc", "nuts", "gibbs")]
    return [*map(str, cell), *times, auto], seconds / best


def main() -> None:
    """Print the matrix."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--max-objects", type=int, default=10**9, help="skip larger cells")
    options = parser.parse_args()
    signal.signal(signal.SIGALRM, give_up)
    for method in ("hmc", "nuts", "gibbs"):  # so that no cell pays for imports
        fit(catalogue(CELLS[0]), "default", method, LONGEST)

    heads = ["N", "K", "Noise, bins", "Prior", "hmc, s", "nuts, s", "gibbs, s", "auto, s", "Ratio"]
    print("| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")
    for cell in (cell for cell in CELLS if cell.n <= options.max_objects):
        entries, ratio = row(cell)
        print("| " + " | ".join(entries) + f" | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
