"""Time and peak memory of the converters: python benchmarks/converters.py [--scale 0.1].

A floor is the one NumPy or SciPy call that a plain implementation could not do without. The memory
ratio is only meaningful for outputs far above the few MB of working space. The output is the rows,
and for from_samples also the copy of the samples, unless keep_samples=False.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from functools import partial

import numpy as np
from scipy import sparse, stats
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from binference.bins import Basis, Bins
from binference.inputs import Likelihoods

BINS = Bins.linear(0, 3, 100)
UNEQUAL = Bins(3 * np.linspace(0, 1, 101) ** 1.5)
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def seconds(call, repeats):
    """Return the shortest time of several calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def memory(call):
    """Return the bytes of the rows that `call` makes, and how far it raises the resident memory.

    It runs in a forked process, which starts with a new high-water mark. tracemalloc would count
    a sparse matrix twice while it grows in place.
    """
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def measure():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        made = call()
        rows = made.values
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        parts = (rows.data, rows.indices, rows.indptr) if sparse.issparse(rows) else (rows,)
        if hasattr(made.source, "samples"):
            parts += (made.source.samples.data,)
        results.put((sum(part.nbytes for part in parts), peak * RSS_UNIT))

    process = context.Process(target=measure)
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"The memory measurement ended with code {process.exitcode}.")
    return results.get()


def measured(rng, n, noise):
    """Return noisy values, and errors that vary by a factor of three."""
    sigma = noise * rng.uniform(0.5, 1.5, n)
    return rng.normal(rng.uniform(0.2, 2.8, n), sigma), sigma


def cases_with_floors(rng, scale):
    """Yield a name, the number of objects, the conversion and its floor."""
    n = max(1, int(1e6 * scale))
    for name, noise, bins in (
        ("broad", 0.5, BINS),
        ("medium", 0.1, BINS),
        ("narrow", 0.01, BINS),
        ("mixed", 10 ** rng.uniform(-2, 0, n), BINS),
        ("broad, unequal", 0.5, UNEQUAL),
    ):
        mean, sigma = measured(rng, n, noise)
        convert = partial(Likelihoods.from_gaussian, mean, sigma, bins)
        standardised = (bins.centers - mean[:, None]) / sigma[:, None]
        yield f"from_gaussian, {name}", n, convert, partial(ndtr, standardised)
    n = max(1, int(1e5 * scale))
    samples = rng.normal(rng.uniform(0.5, 2.5, (n, 1)), 0.1, (n, 1000))
    for name, keep in (("from_samples, 1,000 kept", True), ("from_samples, not kept", False)):
        convert = partial(Likelihoods.from_samples, samples, BINS, "flat", keep_samples=keep)
        yield name, n, convert, partial(np.searchsorted, BINS.edges[0], samples)


def other_cases(rng, scale):
    """Yield the same for the converters without a floor."""
    n = max(1, int(2e4 * scale))
    mean, sigma = measured(rng, n, 0.1)
    grid, pairs = Bins.grid(*[np.linspace(0, 3, 21)] * 2), rng.uniform(0.2, 2.8, (n, 2))
    exposure, trials = rng.uniform(1, 20, n), rng.integers(1, 50, n)
    counts, successes = rng.poisson(exposure), rng.binomial(trials, 0.3)
    levels = np.linspace(0.01, 0.99, 99)
    quantiles = stats.norm.ppf(levels, mean[:, None], sigma[:, None])
    gaussian, density = Likelihoods.from_gaussian, Likelihoods.from_density
    calls = {
        "from_gaussian, order 1": lambda: gaussian(mean, sigma, Basis(BINS, order=1)),
        "from_gaussian, log bins": lambda: gaussian(mean, sigma, Bins.log(0.1, 3, 100)),
        "from_gaussian, 20 x 20": lambda: gaussian(pairs, 0.1, grid),
        "from_gaussian, 20 x 20, cov": lambda: gaussian(pairs, None, grid, np.eye(2) / 200 + 0.005),
        "from_density, distribution": lambda: density(stats.norm(mean, sigma), BINS, "likelihood"),
        "from_density, skewnorm": lambda: density(
            stats.skewnorm(3, mean, sigma), BINS, "likelihood"
        ),
        "from_density, function": lambda: density(
            lambda z, x, s: -(((z - x) / s) ** 2) / 2,
            BINS,
            "likelihood",
            args=(mean, sigma),
            log=True,
        ),
        "from_quantiles": lambda: Likelihoods.from_quantiles(quantiles, levels, BINS, "likelihood"),
        "from_poisson": lambda: Likelihoods.from_poisson(counts, BINS, exposure),
        "from_binomial": lambda: Likelihoods.from_binomial(
            successes, trials, Bins.linear(0, 1, 100)
        ),
        "from_student_t": lambda: Likelihoods.from_student_t(mean, sigma, 4, BINS),
    }
    for name, call in calls.items():
        yield name, n, call, None


def main():
    """Print one line per converter."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every N")
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many is reported")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    print(f"{'':30}{'N':>10}{'seconds':>10}{'/ floor':>10}{'output MB':>11}{'peak / output':>15}")
    for cases in (cases_with_floors, other_cases):
        for name, n, convert, floor in cases(rng, options.scale):
            size, peak = memory(convert)
            elapsed = seconds(convert, options.repeats)
            ratio = "" if floor is None else f"{elapsed / seconds(floor, options.repeats):.2f}"
            print(
                f"{name:30}{n:10,}{elapsed:10.3f}{ratio:>10}{size / 1e6:11.1f}{peak / size:15.2f}"
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
