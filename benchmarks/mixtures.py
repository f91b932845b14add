"""Time `infer_mixture` against a plain telescoping sweep, and whole fits against N.

    OMP_NUM_THREADS=1 python benchmarks/mixtures.py [--scale 0.1] [--sizes 1e3 1e4 1e5]

The plain sweep is one chain of vectorised NumPy, and is not charged for its warm-up. Our clock
covers the whole call. Both are judged by the bulk ESS of the number of clusters, on the galaxy
velocities under the model of Richardson and Green. The floors are for scale 1.

The fit to 1e5 objects takes several minutes, so it runs only if `--sizes` asks for it. A run that
fails its check of convergence may grow 2.5 times, so the times vary that much between seeds.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from time import process_time

import numpy as np
from scipy.special import gammaln

from binference.convergence import ess
from binference.mixtures import MFM, infer_mixture

GALAXY = Path(__file__).parents[2] / "shared" / "data" / "mixture_galaxy"


def plain_sweeps(y: np.ndarray, n_sweeps: int, rng: np.random.Generator) -> np.ndarray:
    """Return the number of clusters after each sweep of the sampler as it is usually written."""
    n, centre, width = len(y), (y.max() + y.min()) / 2, np.ptp(y)
    weights, means, precisions = np.full(6, 1 / 6), rng.choice(y, 6), np.ones(6)
    beta, trace = 1.0, np.empty(n_sweeps, int)
    for sweep in range(n_sweeps):
        logs = np.log(weights * np.sqrt(precisions)) - precisions * (y[:, None] - means) ** 2 / 2
        chances = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
        labels = (chances < rng.random((n, 1)) * chances[:, -1:]).sum(axis=1)
        filled, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        trace[sweep] = k = len(filled)

        total = 1 / width**2 + sizes * precisions[filled]
        pull = centre / width**2 + np.bincount(labels, y) * precisions[filled]
        means = rng.normal(pull / total, total**-0.5)
        squares = np.bincount(labels, (y - means[labels]) ** 2)
        precisions = rng.gamma(2 + sizes / 2, 1 / (beta + squares / 2))
        beta = rng.gamma(0.2 + 2 * k, 1 / (10 / width**2 + precisions.sum()))

        grid = np.arange(k, 31)
        logs = gammaln(grid + 1) - gammaln(grid - k + 1) + gammaln(grid) - gammaln(n + grid)
        chances = np.exp(logs - logs.max())
        empty = rng.choice(grid, p=chances / chances.sum()) - k
        means = np.append(means, rng.normal(centre, width, empty))
        precisions = np.append(precisions, rng.gamma(2, 1 / beta, empty))
        weights = rng.dirichlet(np.append(sizes + 1, np.ones(empty)))
    return trace


def against_plain(folder: Path, scale: float) -> None:
    """Print both rates, their ratio, and how far the longer fit is from the reference."""
    y = np.loadtxt(folder / "galaxy.csv", skiprows=1)
    began, n_sweeps = process_time(), int(250_000 * scale)
    trace = plain_sweeps(y, n_sweeps, np.random.default_rng(0))
    seconds = process_time() - began
    plain = float(ess(trace[None, n_sweeps // 20 :])) / (0.95 * seconds)
    print(f"Plain sweep: {1e6 * seconds / n_sweeps:.0f} us each, {plain:.0f} ESS/s", flush=True)

    prior = MFM.richardson_green()
    for target in (400, 20_000 * scale):
        began = process_time()
        result = infer_mixture(y, prior=prior, target_ess=target, rng=0)
        seconds = process_time() - began
        rate = float(ess(result.traces["n_clusters"])) / seconds
        print(
            f"target_ess={target:g}: {seconds:.1f} s, {rate:.0f} ESS/s = {rate / plain:.1f} times",
            flush=True,
        )
    print(f"(at least 10 at the larger target: {'met' if rate >= 10 * plain else 'MISSED'})")
    table = np.loadtxt(folder / "nmix_posterior.csv", delimiter=",", skiprows=1)
    for name, draws, column in (("K", result.n_components, 1), ("K+", result.n_clusters, 3)):
        error = np.abs((draws == table[:, :1]).mean(axis=1) - table[:, column]).max()
        print(f"Largest error in p({name}) against Nmix: {error:.4f} (at most 0.015)", flush=True)


def against_size(sizes: list[float]) -> None:
    """Print the time of a whole default fit to three groups, as N grows."""
    for n in map(int, sizes):
        rng = np.random.default_rng(0)
        y = rng.normal(rng.choice([-3.0, 0.0, 4.0], n), 0.8)
        began = process_time()
        result = infer_mixture(y, rng=0, check=False)
        seconds, info = process_time() - began, result.info
        cycles = info["thin"] * len(result.n_clusters) // result.n_chains
        print(
            f"N = {n}: {seconds:.1f} s = {1e3 * seconds / n:.2f} ms for each object; "
            f"{result.n_chains} chains of {info['n_warmup']} + {cycles} cycles, after "
            f"{info['retunes']} discarded runs\n  {result}",
            flush=True,
        )


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="factor on the galaxy runs")
    parser.add_argument("--sizes", type=float, nargs="*", default=[1e3, 1e4], help="values of N")
    parser.add_argument("--galaxy", type=Path, default=GALAXY, help="the folder of the data")
    options = parser.parse_args()
    against_plain(options.galaxy, options.scale)
    against_size(options.sizes)


if __name__ == "__main__":
    main()
