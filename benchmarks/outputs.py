"""Time the per-object outputs on `survey`, and trace the memory that they take.

    OMP_NUM_THREADS=1 python benchmarks/outputs.py [--scale 0.1]

The probabilities are set against the fit, and the realised counts against one sweep of the Gibbs
sampler in `peers.py`. Memory is the traced peak beyond the output, in a second run on a tenth of
the objects and on a fiftieth, which shows that it does not grow with their number.
"""

from __future__ import annotations

import argparse
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from estimates import timed
from peers import prepare, run_gibbs
from workloads import make

import binference

DRAWS = 500


def sweep_seconds(n: int) -> float:
    """Return the time of the peer's sweep, with the rows laid out as it likes them."""
    settings = {"workload": "survey", "n": n, "catalogue": 0, "flush": 1e-100, "order": "F"}
    options = argparse.Namespace(
        **settings, sparse=False, gradient=True, coordinates="simplex", seed=1
    )
    seconds = run_gibbs(prepare(options), options)
    assert isinstance(seconds, float)
    return seconds


def spare_megabytes(call: Callable[[], Any]) -> float:
    """Return the peak of traced memory during a call, less the size of its output."""
    tracemalloc.start()
    size = call().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - size) / 1e6


def show(name: str, seconds: float, unit: float, units: str, goal: float) -> None:
    """Print one figure beside its goal."""
    verdict = "met" if seconds <= goal * unit else "MISSED"
    print(f"{name}: {seconds:.3g} s = {seconds / unit:.2f} {units} (at most {goal}: {verdict})")


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="factor on the number of objects")
    n = int(1e6 * parser.parse_args().scale)

    sweep, rows = sweep_seconds(n), make("survey", n).likelihood
    prior = binference.Dirichlet(1)
    fit, result = timed(lambda: binference.infer(binference.Likelihoods(rows), prior, rng=0))
    print(f"N = {n}: fit {fit:.3g} s, {len(result.samples)} draws; sweep {sweep:.3g} s", flush=True)

    seconds = timed(lambda: result.assignment_probabilities().shape)[0]
    show("assignment_probabilities()", seconds, fit, "fits", 2.5)
    seconds = timed(lambda: result.realized_counts(DRAWS, rng=0))[0] / DRAWS
    show("A draw of realized_counts()", seconds, sweep, "sweeps", 0.5)
    groups, weights = np.arange(n) % 5, np.linspace(0.5, 1.5, n)
    seconds = timed(lambda: result.realized_counts(200, 0, groups=groups, weights=weights))[0] / 200
    print(f"The same with five groups and weights: {seconds / sweep:.2f} sweeps", flush=True)

    for size in (n // 50, n // 10):
        model = binference.PopulationModel(result.model.likelihoods[:size], prior)
        part = binference.PopulationResult.from_samples(model, result.samples)
        first, second = map(spare_megabytes, (part.assignment_probabilities, part.realized_counts))
        print(
            f"Beyond the output, N = {size}: probabilities {first:.0f} MB, counts {second:.0f} MB"
        )


if __name__ == "__main__":
    main()
