"""Time binference and the best installed peer on the standard problems, as a Markdown table.

    python benchmarks/run.py                          # everything
    python benchmarks/run.py small unfold --no-peers

Each measurement is a fresh process on one core (Linux only). ESS is the smallest bulk effective
sample size of the fractions. Our time covers the whole call; a peer's leaves out compilation and
warm-up. Fits of a few seconds are repeated over seeds: speeds are then medians, while R-hat,
divergences and memory are the worst seen. The peers are NumPyro, nutpie with PyMC, and a plain
Gibbs sampler.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from workloads import PROBLEMS

HERE = Path(__file__).parent
ONE_THREAD = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")},
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
NEEDS = {"numpyro": ("numpyro",), "nutpie": ("nutpie", "pymc"), "gibbs": ()}
UNCONVERGED_RHAT = 1.05

# The goal for our speed over the peer's, and the peers with their best settings, fastest first.
RIVALS: dict[str, tuple[int, dict[str, str]]] = {
    "small": (
        1,
        {"numpyro": "--metric dense", "nutpie": "--metric dense", "gibbs": "--draws 10000"},
    ),
    "photoz-narrow": (
        200,
        {
            "numpyro": "--warmup 300 --draws 400",
            "nutpie": "--warmup 300 --draws 400",
            "gibbs": "--warmup 500 --draws 12000",
        },
    ),
    "photoz-broad": (
        200,
        {
            "nutpie": "--metric dense --warmup 200 --draws 200",
            "numpyro": "--warmup 150 --draws 200",
            "gibbs": "--warmup 500 --draws 10000",
        },
    ),
    "smooth": (200, {"nutpie": "--metric dense --accept 0.95 --warmup 400 --draws 800"}),
    "survey": (3000, {"numpyro": "--warmup 100 --draws 120"}),
    "cmd": (
        200,
        {"numpyro": "--warmup 100 --draws 100", "gibbs": "--sparse --warmup 100 --draws 400"},
    ),
    "quantify": (
        20,
        {
            "numpyro": "--metric dense",
            "nutpie": "--metric dense",
            "gibbs": "--warmup 200 --draws 5000",
        },
    ),
    "unfold": (4, {"numpyro": "", "nutpie": "", "gibbs": "--warmup 2000 --draws 40000"}),
    "stocks": (50, {"gibbs": "--warmup 500 --draws 12000"}),
}
# NUTS would take hours on these, so it samples this many objects and is extrapolated.
REDUCED_SIZE = {("survey", "numpyro"): 10_000, ("cmd", "numpyro"): 5_000}

COLUMNS = [
    "Problem (N x K)", "Seconds", "ESS", "R-hat", "Divergences", "ESS/s", "Best peer, ESS/s",
    "Ratio", "Goal", "Peak MB (copies of the rows)", "Default fit, s",
]  # fmt: skip
YARDSTICK_COLUMNS = ["Yardstick, ESS/s", "Ratio to yardstick"]


class Measurements:
    """Runs the scripts for one problem, and keeps their warnings and failures."""

    def __init__(self, name: str, n: int | None, seed: int) -> None:
        self.name, self.n, self.seed = name, n or PROBLEMS[name][0], seed
        self.notes: list[str] = []
        self.failed = False

    def call(self, label: str, *command: object) -> dict[str, Any]:
        """Run a script and return its last line of JSON, which is empty if the script fails."""
        done = subprocess.run(
            [sys.executable, *map(str, command)],
            env=os.environ | ONE_THREAD,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            self.notes.append(f"`{self.name}`, {label}: failed with exit code {done.returncode}.")
            return {}
        line = json.loads(done.stdout.splitlines()[-1])
        self.notes += [f"`{self.name}`, {label}: {text}" for text in line.get("warnings", [])]
        return line

    def ours(self, label: str, *flags: str) -> dict[str, Any]:
        """Time binference."""
        catalogue = "--n", self.n, "--catalogue", self.seed
        line = self.call(label, HERE / "fit.py", self.name, *catalogue, *flags)
        self.failed |= not line
        return line

    def best_peer(self) -> tuple[float | None, str]:
        """Return the best installed peer's ESS per second of sampling, and a label for it."""
        peers = RIVALS[self.name][1]
        peer = next((peer for peer in peers if all(map(find_spec, NEEDS[peer]))), None)
        if peer is None:
            return None, "none installed"
        command = HERE / "peers.py", peer, self.name, "--catalogue", self.seed, *peers[peer].split()
        size = min(self.n, REDUCED_SIZE.get((self.name, peer), self.n))
        line = self.call(peer, *command, "--n", size)
        if not line:
            return None, f"{peer} failed"
        speed, remarks = line["ess_per_s_sampling_only"], [peer]
        if size < self.n:
            # Assume as many gradients per effective draw as at the reduced size.
            full = self.call(peer, *command, "--n", self.n, "--gradient")
            gradients = line["gradients_per_draw"] * line["chains"] * line["draws"]
            speed = line["min_ess_bulk"] / (gradients * full["gradient_s"]) if full else None
            remarks.append("extrapolated")
        if line["max_rhat"] > UNCONVERGED_RHAT:
            remarks.append("unconverged")
        if line["divergences"]:
            remarks.append("with divergences")
        if peer != next(iter(peers)):
            remarks.append(f"{next(iter(peers))} is faster but not installed")
        return speed, ", ".join(remarks)


def figure(value: float | None) -> str:
    """Write a number to three significant figures, or a dash for none."""
    return "-" if value is None else f"{float(f'{value:.3g}'):,.10g}"


def ratio(ours: float | None, theirs: float | None) -> str:
    """Write our speed over theirs."""
    return figure(ours / theirs if ours and theirs else None)


def row(measurements: Measurements, options: argparse.Namespace) -> list[str]:
    """Measure one problem and return its cells."""
    name = measurements.name
    ours, default = measurements.ours("own prior"), measurements.ours("default fit", "--defaults")
    speed = ours.get("ess_per_s")
    peer_speed, peer = (None, "not run") if options.no_peers else measurements.best_peer()
    cells = [
        f"`{name}`" + (" ({:,} x {})".format(*ours["shape"]) if ours else ""),
        figure(ours["seconds"]) if ours else "failed",
        figure(ours.get("ess")),
        f"{ours['rhat']:.4f}" if ours else "-",
        figure(ours.get("divergences")),
        figure(speed),
        f"{figure(peer_speed)} ({peer})",
        ratio(speed, peer_speed),
        figure(RIVALS[name][0]),
        f"{figure(ours['peak_mb'])} ({figure(ours['peak_copies'])})" if ours else "-",
        figure(default["seconds"]) + " (warned)" * bool(default["warnings"])
        if default
        else "failed",
    ]
    if name == "survey" and ours and default:
        measurements.notes.append(
            f"`survey` takes {figure(ours['products'])} times one matrix product for each kept "
            f"draw, and its default fit the time of {figure(default['gradients'])} plain gradients."
        )
    if options.yardstick:
        theirs = measurements.call("yardstick", options.yardstick, name).get("ess_per_s")
        cells += [figure(theirs), ratio(speed, theirs)]
    return cells


def parse_options() -> argparse.Namespace:
    """Read and check the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("problems", nargs="*", help=f"any of {', '.join(PROBLEMS)} (default: all)")
    add("--no-peers", action="store_true", help="time binference alone")
    add("--n", type=int, help="number of objects (default: the standard sizes)")
    add("--seed", type=int, default=0, help="seed of the catalogues")
    add("--yardstick", help="a script such that `python SCRIPT problem` prints JSON with ess_per_s")
    options = parser.parse_args()
    if unknown := sorted(set(options.problems) - set(PROBLEMS)):
        parser.error(f"unknown problems {unknown}; choose from {', '.join(PROBLEMS)}")
    if options.yardstick and (options.n or options.seed):
        parser.error("a yardstick runs the standard catalogues, so leave out --n and --seed")
    return options


def main() -> None:
    """Print the table row by row, then any warnings; exit with 1 if one of our fits failed."""
    options = parse_options()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the subprocesses inherit this
    columns = COLUMNS + (YARDSTICK_COLUMNS if options.yardstick else [])
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|", flush=True)
    problems = [
        Measurements(name, options.n, options.seed) for name in options.problems or PROBLEMS
    ]
    for problem in problems:
        print("|", " | ".join(row(problem, options)), "|", flush=True)
    print("".join(f"\n- {note}" for problem in problems for note in problem.notes))
    sys.exit(any(problem.failed for problem in problems))


if __name__ == "__main__":
    main()
