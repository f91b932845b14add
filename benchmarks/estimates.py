"""Time maximum likelihood, Laplace and the bootstrap on `survey`, each against its floor.

    OMP_NUM_THREADS=1 python benchmarks/estimates.py [--scale 0.1]

The unit is the time of one gradient: two plain matrix-vector products with the same rows. The
clock covers the model and the fit, from `Likelihoods` in memory. The floors are for scale 1.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from time import process_time
from typing import Any

import numpy as np
from workloads import make

import binference


def timed(call: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the median processor time of some calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        began = process_time()
        result = call()
        seconds.append(process_time() - began)
    return float(np.median(seconds)), result


def catalogue(n: float) -> tuple[binference.Likelihoods, float]:
    """Return the survey with `n` objects, and the seconds for one gradient."""
    likelihoods = binference.Likelihoods(make("survey", int(n)).likelihood)
    rows, flat = likelihoods.values, np.ones(likelihoods.K)
    return likelihoods, timed(lambda: (1 / (rows @ flat)) @ rows, 7)[0]


def show(name: str, seconds: float, unit: float, units: str, floor: int, state: str) -> None:
    """Print one figure beside its floor."""
    verdict = "met" if seconds <= floor * unit else "MISSED"
    cost = f"{seconds / unit:.1f} {units} (at most {floor}: {verdict})"
    print(f"{name}: {seconds:.3g} s = {cost}; {state}", flush=True)


def main() -> None:
    """Print the three figures."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="factor on the number of objects")
    scale = parser.parse_args().scale

    data, gradient = catalogue(1e5 * scale)
    cold, estimate = timed(lambda: binference.infer(data, method="map"), 5)
    gap = f"KKT gap {estimate.kkt_gap:.1e}"
    show(f"Maximum likelihood, N = {data.N}", cold, gradient, "gradients", 50, gap)

    seconds, result = timed(lambda: binference.infer(data, method="bootstrap", rng=0))
    gap = f"largest KKT gap {result.stats['kkt_gap'].max():.1e}"
    show(f"200 bootstrap replicates, N = {data.N}", seconds, cold, "cold fits", 40, gap)

    data, gradient = catalogue(1e6 * scale)
    prior = binference.Dirichlet(1)
    seconds, result = timed(
        lambda: binference.infer(data, prior, method="laplace", rng=0, check=False)
    )
    state = f"ESS {result.info['ess']:.0f}, k-hat {result.info['k_hat']:.2f}"
    state += ", APPROXIMATE" * result.approximate
    show(f"Laplace, N = {data.N}", seconds, gradient, "gradients", 150, state)


if __name__ == "__main__":
    main()
