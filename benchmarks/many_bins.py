"""Time and memory with 100,000 categories and 500,000 sparse rows, as in RNA sequencing.

Run ``python benchmarks/many_bins.py [map] [uniform] [default]``; ``--scale 0.2`` makes the problem
five times smaller. Each fit uses one core, so they can run side by side. The last is the slowest.
"""

from __future__ import annotations

import argparse
import resource
from time import perf_counter

import numpy as np
from scipy import sparse

import binference

FITS = {
    "map": ("Maximum likelihood", {"method": "map"}),
    "uniform": ("Posterior, `Dirichlet(1)`", {"prior": binference.Dirichlet(1), "progress": True}),
    "default": ("Posterior, default prior", {"progress": True}),
}


def transcripts(n: int, k: int, rng: np.random.Generator) -> tuple[sparse.csr_array, np.ndarray]:
    """Return reads that fit their transcript, some of its gene's others and, rarely, a stranger."""
    gene = np.cumsum(rng.random(k) < 0.3)  # 3.3 transcripts each, on average
    truth, length = rng.lognormal(0, 1.5, k), rng.lognormal(0, 0.5, k)
    source = rng.choice(k, n, p=truth / truth.sum())
    near = np.clip(source[:, None] + np.arange(-4, 5), 0, k - 1)
    columns = np.column_stack([near, rng.integers(k, size=n)])
    # Two transcripts share a stretch of sequence, which is a smaller part of the longer one.
    shared = 0.3 * np.minimum(1, length[near] / length[source, None])
    fits = (gene[near] == gene[source, None]) & (rng.random(near.shape) < shared)
    fits[:, 4] = True
    fits = np.column_stack([fits, rng.random(n) < 0.02])
    read, column = np.nonzero(fits)[0], columns[fits]
    return sparse.csr_array((1 / length[column], (read, column)), (n, k)), truth / truth.sum()


def main() -> None:
    """Print a line for each fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("fits", nargs="*", help=f"any of {', '.join(FITS)}; by default all")
    arguments = parser.parse_args()
    scale, fits = arguments.scale, [FITS[name] for name in arguments.fits or FITS]
    rows, _ = transcripts(int(5e5 * scale), int(1e5 * scale), np.random.default_rng(0))
    print("| Fit | Seconds | Peak GB of the process | Result |\n| --- | --- | --- | --- |")
    for name, options in fits:
        start = perf_counter()
        result = binference.infer(binference.Likelihoods(rows), rng=0, check=False, **options)
        seconds, peak = perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"| {name} | {seconds:.0f} | {peak / 1e6:.1f} | {result!r} |", flush=True)
        del result


if __name__ == "__main__":
    main()
