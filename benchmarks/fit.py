"""Time binference on one standard problem and print the result as one line of JSON.

run.py calls this on one core and one thread. The clock runs from the array in memory to the
result. Memory is read from /proc, so this needs Linux.
"""

from __future__ import annotations

import argparse
import json
import re
import warnings
from pathlib import Path
from time import perf_counter
from timeit import repeat
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from workloads import PROBLEMS, Problem, make

import binference

FLOOR_BLOCK = 2048  # rows; one product of all of them would be slower
MAX_REPEATS = 15
REPEAT_SECONDS = 10.0
TARGET_ESS = {"survey": 1000, "cmd": 1000}


def resident_bytes(field: str) -> int:
    """Read this process's current ("VmRSS") or peak ("VmHWM") resident set."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def fit(name: str, problem: Problem, defaults: bool, seed: int) -> Any:
    """Build the inputs and sample, under the problem's own prior or with no option set."""
    likelihoods = binference.Likelihoods(
        problem.likelihood,
        binference.Bins.grid(*problem.edges) if problem.edges else None,
        weights=problem.weights,
        selection=problem.efficiency,
        selection_mode=None if problem.efficiency is None else "on_measurement",
    )
    if name == "smooth":
        prior = binference.LogisticRandomWalk(order=2)
    else:
        prior = None if defaults else binference.Dirichlet(problem.alpha)
    options = {} if defaults else {"target_ess": TARGET_ESS.get(name, 2000)}
    return binference.infer(likelihoods, prior, rng=seed, **options)


def floors(rows: np.ndarray, n_chains: int) -> tuple[float, float]:
    """Return the seconds of a plain gradient, and of the rows' product with all the chains."""
    rates = np.full((n_chains, rows.shape[1]), 1 / rows.shape[1])

    def product() -> None:
        for start in range(0, len(rows), FLOOR_BLOCK):
            rows[start : start + FLOOR_BLOCK] @ rates.T

    calls = (lambda: (1 / (rows @ rates[0] + 1e-300)) @ rows), product
    return tuple(min(repeat(call, number=1, repeat=3)) for call in calls)


def measure(name: str, problem: Problem, defaults: bool, seed: int) -> dict[str, float]:
    """Time one fit, and find its peak memory beyond what was already held."""
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of building the problem
    before, began = resident_bytes("VmRSS"), perf_counter()
    result = fit(name, problem, defaults, seed)
    seconds, peak = perf_counter() - began, resident_bytes("VmHWM") - before
    ess = array_stats.ess(np.moveaxis(result.chains, -1, 0), method="bulk").min()
    n_chains, n_draws = result.chains.shape[:2]
    gradient, product = floors(problem.likelihood, n_chains)
    return {
        "seconds": seconds,
        "gradients": seconds / gradient,
        "products": seconds / (n_draws * product),
        "ess": float(ess),
        "ess_per_s": float(ess / seconds),
        "rhat": float(result.diagnostics["rhat"].max()),
        "divergences": int(result.diagnostics["divergences"]),
        "peak_mb": peak / 1e6,
        "peak_copies": peak / problem.likelihood.nbytes,
    }


def main() -> None:
    """Repeat a short fit over seeds; report median speeds, and the worst of the rest."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problem", choices=PROBLEMS)
    parser.add_argument("--n", type=int, help="number of objects (default: the standard size)")
    parser.add_argument("--catalogue", type=int, default=0, help="seed of the catalogue")
    parser.add_argument("--defaults", action="store_true", help="set no option")
    options = parser.parse_args()

    problem = make(options.problem, options.n, options.catalogue)
    runs: list[dict[str, float]] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        while len(runs) < MAX_REPEATS and sum(run["seconds"] for run in runs) < REPEAT_SECONDS:
            runs.append(measure(options.problem, problem, options.defaults, len(runs) + 1))
    line: dict[str, Any] = {key: max(run[key] for run in runs) for key in runs[0]}
    for key in ("seconds", "gradients", "products", "ess", "ess_per_s"):
        line[key] = np.median([run[key] for run in runs])
    line["shape"] = problem.likelihood.shape
    line["warnings"] = sorted({f"{item.category.__name__}: {item.message}" for item in caught})
    print(json.dumps(line))


if __name__ == "__main__":
    main()
