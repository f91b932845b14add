"""Time the whole public interface, and rank the cases by their time over a floor.

    python benchmarks/wide.py [--seed 7] [--tenfold] ["infer(lk, Logistic*" ...]

The cases and their floors are in wide_cases.py. The seed sets the numbers of objects and bins as
well as the data. A case is timed once, on its first call, with every module already imported. Its
floor is measured in the same run, and ALLOWANCE is added to it for Python's overhead. Memory is
read from /proc, so --tenfold needs Linux.
"""

from __future__ import annotations

import argparse
import ast
import ctypes
import re
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from wide_cases import GROWING, INPUTS, OTHERS, UNITS

import binference

ALLOWANCE = 0.01  # seconds
# The ranges of the numbers of objects and of bins.
SMALL, LARGE = ((600, 1000), (9, 15)), ((10_000, 16_000), (30, 50))
MODULES = {
    name.rpartition(".")[2]: name
    for name in [
        *("scipy.sparse", "scipy.special", "scipy.stats", "matplotlib.pyplot", "pandas", "xarray"),
        *("sklearn.linear_model", "hist", "qp", "sacc", "astropy.io.fits", "astropy.table"),
    ]
}
README_FIT = """
import binference
mock = binference.simulate.mock_1d(n=5000, rng=0)
began = clock()
bins = binference.Bins.linear(0.0, 3.0, 30, name="redshift")
binference.infer(binference.Likelihoods.from_gaussian(mock.measurements, mock.sigma, bins), rng=42)
"""
NEEDED = "import numpy, scipy.linalg, scipy.sparse, scipy.special"


class OutOfTime(BaseException):
    """Not an Exception, so that the code being timed cannot catch it."""


class Row(NamedTuple):
    """One line of the table; `ratio` is a lower limit if the case was stopped."""

    ratio: float
    cells: list[str]


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise OutOfTime after this long. A timer of processor time would coarsen that clock."""

    def stop(*_: Any) -> None:
        raise OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def names_in(expression: str) -> list[str]:
    """Return the variables of an expression."""
    return [node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)]


def drawn(axes: Any) -> None:
    """Render the figure of some axes, and close it."""
    figure = np.ravel(axes)[0].figure
    figure.canvas.draw()
    import_module("matplotlib.pyplot").close(figure)


def resident_mb(field: str) -> float:
    """Read this process's current ("VmRSS") or peak ("VmHWM") resident set."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


class Scene:
    """The inputs and the units of time at one size, each made when it is first needed."""

    def __init__(self, n: int, k: int, seed: int, folder: Path) -> None:
        self.seed, self.units = seed, {}
        self.made = {name: getattr(binference, name) for name in binference.__all__}
        del self.made["estimator"]  # the name of an input
        self.made |= {"n": n, "k": k, "np": np, "folder": folder, "drawn": drawn}

    def scope(self, expression: str) -> dict[str, Any]:
        """Return the variables of an expression, with a stream that no other case affects."""
        for name in set(names_in(expression)) - set(self.made):
            if name in MODULES:
                self.made[name] = import_module(MODULES[name])
            elif name in INPUTS:
                scope = self.scope(INPUTS[name])
                scope["rng"] = np.random.default_rng([self.seed, *name.encode()])
                self.made[name] = eval(INPUTS[name], scope)
        # A copy of a result does not pass what it caches on to later cases.
        results = binference.PopulationResult | binference.PointEstimate
        scope = {name: copy(x) if isinstance(x, results) else x for name, x in self.made.items()}
        return scope | {"rng": np.random.default_rng(self.seed)}

    def floor(self, expression: str) -> float:
        """Return the seconds of a floor."""
        for name in set(names_in(expression)) - set(self.units):
            times: list[float] = []
            while len(times) < 3 and sum(times) < 1:
                times.append(seconds(UNITS[name], self.scope(UNITS[name])))
            self.units[name] = min(times)
        return eval(expression, dict(self.units))


def seconds(expression: str, scope: dict[str, Any]) -> float:
    """Return the processor time of an expression."""
    code, began = compile(expression, "<case>", "eval"), time.process_time()
    eval(code, scope)
    return time.process_time() - began


def measure(scene: Scene, case: str, floor: str, limit: float, memory: bool) -> Row:
    """Run one case. Any failure, of its inputs too, becomes its note."""
    cells = [f"`{case}`", f"{scene.made['n']:,} x {scene.made['k']}"]
    try:
        with time_limit(5 * limit):
            scope, least = scene.scope(case), scene.floor(floor)
        if memory:
            ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
            Path("/proc/self/clear_refs").write_text("5")
            held = resident_mb("VmRSS")
        began, over = time.process_time(), "over "
        with warnings.catch_warnings(record=True) as caught, suppress(OutOfTime), time_limit(limit):
            warnings.simplefilter("always")
            eval(case, scope)
            over = ""
        elapsed = time.process_time() - began
    except (Exception, OutOfTime) as error:
        note = f"{type(error).__name__}: {' '.join(str(error).split()):.120}"
        return Row(-1 if isinstance(error, ImportError) else np.inf, [*cells, *[""] * 4, note])
    ratio = elapsed / (least + ALLOWANCE)
    notes = [f"peak {resident_mb('VmHWM') - held:.0f} MB"] if memory else []
    notes += sorted({item.category.__name__ for item in caught})
    figures = [f"{over}{1e3 * elapsed:.1f}", floor, f"{1e3 * least:.1f}", f"{over}{ratio:.1f}"]
    return Row(ratio, [*cells, *figures, ", ".join(notes)])


def fresh(code: str) -> float:
    """Return the median time, in five new processes, since `code` started or last set `began`."""
    script = f"from time import perf_counter as clock\nbegan = clock()\n{code}\n"
    command = [sys.executable, "-c", script + "print(clock() - began)"]
    return float(np.median([float(subprocess.check_output(command)) for _ in range(5)]))


def print_start_up() -> None:
    """Print what a first fit and the import cost."""
    fit, stats = fresh(README_FIT), fresh("import scipy.stats")
    print(f"The README's fit takes {fit:.2f} s: {fit / stats:.2f} of `import scipy.stats`.")
    added = fresh(f"{NEEDED}\nbegan = clock()\nimport binference")
    print(f"`import binference` adds {added:.3f} s to `{NEEDED}`.\n")


def chosen(table: dict[str, str], globs: list[str]) -> list[tuple[str, str]]:
    """Return the cases that match any of the globs, each with its floor."""
    lines = [(line.strip(), floor) for floor, text in table.items() for line in text.splitlines()]
    return [
        (case, floor)
        for case, floor in lines
        if case and any(fnmatchcase(case, glob) for glob in globs or ["*"])
    ]


def parse() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("globs", nargs="*", help="run only these cases, and not the start-up")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", nargs="+", choices=("small", "large"), help="default: both")
    parser.add_argument("--tenfold", action="store_true", help="ten times the large catalogue")
    parser.add_argument("--limit", type=float, default=5, help="seconds for one case")
    parser.add_argument("--budget", type=float, default=170, help="start no case after this")
    return parser.parse_args()


def main() -> None:
    """Print the table."""
    options, began, rows, left = parse(), time.monotonic(), [], []
    rng = np.random.default_rng(options.seed)
    small, (n, k) = ([int(rng.integers(*ends)) for ends in size] for size in (SMALL, LARGE))
    sizes = [{"small": small, "large": (n, k)}[s] for s in options.sizes or ("small", "large")]
    cases = chosen(GROWING, options.globs)
    if options.tenfold:
        sizes = [(10 * n, k)]
    else:
        cases += chosen(OTHERS, options.globs)
    if not (options.globs or options.tenfold):
        print_start_up()
    for module in MODULES.values():
        with suppress(ImportError):
            import_module(module)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for size in sizes:
            scene = Scene(*size, options.seed, Path(folder))
            for case, floor in cases:
                if time.monotonic() - began > options.budget:
                    left.append(f"`{case}` at {size[0]:,}")
                else:
                    rows.append(measure(scene, case, floor, options.limit, options.tenfold))
    print(f"Seed {options.seed}. The ratio is the time over the floor plus {1e3 * ALLOWANCE:g} ms.")
    print("\n| Case | Size | ms | Floor | Floor, ms | Ratio | Notes |\n" + "| --- " * 7 + "|")
    for row in sorted(rows, reverse=True):
        print("| " + " | ".join(row.cells) + " |")
    print("\n| Unit | One call of |\n| --- | --- |")
    print("\n".join(f"| {name} | `{expression}` |" for name, expression in UNITS.items()))
    if left:
        print(f"\nNot run, for lack of time: {', '.join(left)}.")


if __name__ == "__main__":
    main()
