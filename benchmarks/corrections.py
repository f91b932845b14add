"""Time the checks of `infer` on healthy catalogues, as a share of the call. The ceiling is 20%.

    OMP_NUM_THREADS=1 python benchmarks/corrections.py [--scale 0.1]

The same seed gives the same draws with and without the checks, so the difference is their cost.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
from estimates import timed
from scipy import stats

from binference import Bins, Likelihoods, infer

CEILING = 0.2


def catalogues(scale: float) -> Iterator[tuple[str, Likelihoods, int]]:
    """Yield each kind of input, with how often to time it. Noise crosses both edges."""
    rng = np.random.default_rng(0)

    def observed(n: float, sigma: float) -> np.ndarray:
        n = max(100, int(n * scale))
        return 3 * rng.beta(2, 3, n) + sigma * rng.standard_normal(n)

    coarse, usual, fine = (Bins.linear(0, 3, n) for n in (10, 30, 100))
    yield "Gaussians", Likelihoods.from_gaussian(observed(300, 0.2), 0.2, coarse), 9
    values = observed(2e4, 0.1)
    gaussians = Likelihoods.from_gaussian(values, 0.1, usual)
    yield "Gaussians", gaussians, 3
    yield "densities", Likelihoods.from_density(stats.norm(values, 0.1), usual, "likelihood"), 3
    prior = stats.norm(1.2, 0.8)
    table = gaussians.toarray() * prior.pdf(usual.centers)
    table = (table / table.sum(axis=1, keepdims=True)).round(4)
    yield "rounded table", Likelihoods.from_table(table, usual, interim=prior), 3
    samples = rng.normal(observed(1000, 0.1)[:, None], 0.1, (max(100, int(1000 * scale)), 2000))
    yield "2000 samples", Likelihoods.from_samples(samples, usual, "flat", min_samples=0), 3
    yield "Gaussians", Likelihoods.from_gaussian(observed(1e6, 0.05), 0.05, fine), 1


def main() -> None:
    """Print the cost of the checks for each catalogue."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="factor on the number of objects")
    infer(np.eye(2), rng=0)  # loads what the first fit would
    for name, likelihoods, repeats in catalogues(parser.parse_args().scale):
        plain = checked = np.inf
        for _ in range(2 * repeats):  # in turn, so that a slow spell of the machine hits both
            plain = min(plain, timed(partial(infer, likelihoods, corrections=False, rng=0), 1)[0])
            seconds, result = timed(partial(infer, likelihoods, rng=0), 1)
            checked = min(checked, seconds)
        verdict = "met" if checked <= (1 + CEILING) * plain else "MISSED"
        print(
            f"{name}, {likelihoods.N} x {likelihoods.K}: {plain:.3g} s, with the checks "
            f"{checked / plain - 1:+.0%} ({' '.join(result.info['corrections']) or verdict})",
            flush=True,
        )


if __name__ == "__main__":
    main()
