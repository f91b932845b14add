"""Time Gibbs and NUTS on the standard problems, on one thread, as Markdown tables.

    python benchmarks/engines.py                 # everything
    python benchmarks/engines.py small unfold

Gibbs is given in sweeps per second, summed over its chains, beside the plain sampler of peers.py.
NUTS is given in smallest bulk ESS per second of the whole call, as in fit.py.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from time import perf_counter

import numpy as np
import peers
from arviz_stats.base import array_stats
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits
from workloads import PROBLEMS, Problem, make

import binference
from binference.samplers import NUTS, Gibbs, Sampler

SPARSE = {"cmd"}
SIZES = {"survey": 100_000}
NUTS_PROBLEMS = ("photoz-narrow", "photoz-broad", "smooth")
NUTS_ESS = 2000
SECONDS = 2.0


def build(name: str, problem: Problem) -> binference.PopulationModel:
    """Return the problem under its own prior."""
    likelihoods = binference.Likelihoods(
        csr_array(problem.likelihood) if name in SPARSE else problem.likelihood,
        binference.Bins.grid(*problem.edges) if problem.edges else None,
        weights=problem.weights,
        selection=problem.efficiency,
        selection_mode=None if problem.efficiency is None else "on_measurement",
    )
    if name == "smooth":
        return binference.PopulationModel(likelihoods, binference.LogisticRandomWalk(order=2))
    return binference.PopulationModel(likelihoods, binference.Dirichlet(problem.alpha))


def repeated(measure: Callable[[int], float]) -> float:
    """Return the median of at least three measurements, each given its own seed."""
    began, values = perf_counter(), list[float]()
    while len(values) < 3 or perf_counter() - began < SECONDS:
        values.append(measure(len(values)))
    return float(np.median(values))


def our_sweeps(name: str, n: int | None) -> tuple[Sampler, float]:
    """Return the sampler, and its sweeps per second."""
    thin = 8
    sampler = Gibbs(build(name, make(name, n)), n_warmup=thin, thin=thin, rng=0)
    draws = sampler.sample(10_000)
    next(draws)

    def measure(_: int) -> float:
        began = perf_counter()
        next(draws)
        return thin * sampler.n_chains / (perf_counter() - began)

    return sampler, repeated(measure)


def peer_sweeps(name: str, n: int | None) -> float:
    """Return the sweeps per second of the plain sampler."""
    options = argparse.Namespace(workload=name, n=n, catalogue=0, seed=1, gradient=True)
    vars(options).update(sparse=name in SPARSE, order="F", flush=1e-100, coordinates="simplex")
    seconds = peers.run_gibbs(peers.prepare(options), options)
    assert isinstance(seconds, float)
    return 1 / seconds


def nuts_speed(name: str, n: int | None) -> float:
    """Return the effective draws per second."""
    problem = make(name, n)

    def measure(seed: int) -> float:
        began = perf_counter()
        result = NUTS(build(name, problem), rng=seed).run(target_ess=NUTS_ESS)
        seconds = perf_counter() - began
        ess = array_stats.ess(np.moveaxis(result.chains, -1, 0), method="bulk").min()
        return float(ess / seconds) if result.converged else np.nan

    return repeated(measure)


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", help=f"any of {', '.join(PROBLEMS)} (default: all)")
    parser.add_argument("--n", type=int, help="number of objects (default: the standard size)")
    options = parser.parse_args()
    names = options.problems or list(PROBLEMS)

    print(
        "| Problem | Rows | Chains | Gibbs, sweeps/s | Peer, sweeps/s | Ratio |\n"
        + "|---" * 6
        + "|"
    )
    for name in (name for name in names if name != "smooth"):
        n = options.n or SIZES.get(name)
        (sampler, ours), theirs = our_sweeps(name, n), peer_sweeps(name, n)
        shape = f"{sampler.model.likelihoods.N} x {sampler.model.bins.K}"
        speeds = f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}"
        print(f"| {name} | {shape} | {sampler.n_chains} | {speeds} |", flush=True)
    print("\n| Problem | NUTS, ESS/s |\n|---|---|")
    for name in (name for name in names if name in NUTS_PROBLEMS):
        print(f"| {name} | {nuts_speed(name, options.n):,.0f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
