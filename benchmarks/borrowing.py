"""Time a fit under a robust mixture prior, and an evidence, each against plain fits.

    OMP_NUM_THREADS=1 python benchmarks/borrowing.py [--scale 0.1]

A mixture may cost 2.5 times its components' separate fits, and an evidence one more fit. The
ceilings hold where no tempering is needed; each line says whether it was.
"""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np
from estimates import timed
from scipy import stats

import binference

PROBLEMS = [(5_000, 60, 0.12), (20_000, 30, 0.05), (20_000, 30, 0.15), (300_000, 50, 0.05)]
REFERENCE = 3000  # objects


def catalogue(n: int, n_bins: int, noise: float) -> tuple[binference.Likelihoods, np.ndarray]:
    """Return noisy objects, and the counts of a faithful reference sample."""
    rng, bins = np.random.default_rng(0), binference.Bins.linear(0, 3, n_bins)
    shares = stats.norm.pdf(bins.centers[:, None], [1, 1.9], [0.35, 0.4]) @ [0.6, 0.4] + 0.02
    shares /= shares.sum()
    true = 3 * (rng.choice(n_bins, n, p=shares) + rng.random(n)) / n_bins
    data = binference.Likelihoods.from_gaussian(rng.normal(true, noise), noise, bins)
    return data, rng.multinomial(REFERENCE, shares)


def show(name: str, seconds: float, unit: float, ceiling: float, fits: list) -> None:
    """Print one ratio beside its ceiling."""
    levels = max(fit.info["log_evidence"]["levels"] for fit in fits)
    verdict = "met" if seconds <= ceiling * unit else "MISSED" if levels <= 1 else "exempt"
    state = "no tempering" if levels <= 1 else f"tempered in {levels} levels"
    ratio = f"{seconds / unit:.2f} times {unit:.3g} s (at most {ceiling:g}: {verdict})"
    print(f"  {name}: {seconds:.3g} s = {ratio}; {state}", flush=True)


def main() -> None:
    """Print the ratios for each problem."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="factor on objects and bins")
    scale = parser.parse_args().scale

    for n, n_bins, noise in PROBLEMS:
        data, reference = catalogue(int(n * scale), max(3, int(n_bins * scale)), noise)
        print(f"N = {data.N}, K = {data.K}, noise {noise}")
        fit = partial(binference.infer, data, corrections=False, n_jobs=1, rng=0)
        mixture = binference.MixturePrior.robust(reference)
        priors = [*mixture.components, binference.LogisticRandomWalk(order=2)]
        *parts, smooth = [timed(partial(fit, prior)) for prior in priors]

        seconds, pooled = timed(partial(fit, mixture))
        name = f"mixture, weights good to {pooled.mixture_weight_errors.max():.3f}"
        show(name, seconds, sum(time for time, _ in parts), 2.5, pooled.component_results)
        for name, (unit, result) in {
            "reference": parts[0],
            "vague": parts[-1],
            "smooth": smooth,
        }.items():
            seconds, found = timed(result.log_evidence)
            show(f"evidence, {name} prior, error {found.error:.3f}", seconds, unit, 1, [result])


if __name__ == "__main__":
    main()
