"""Time the whole public interface, and rank the cases by their time over a floor.

    python benchmarks/wide.py [--seed 7] [--tenfold] ["infer(lk, Logistic*" ...]

The cases and their floors are in wide_cases.py. The seed sets the numbers of objects and bins as
well as the data. Every call gets fresh copies of its inputs, so nothing is cached from another. A
case that is cheap, or that imported a module, is timed as the better of two calls, since another
package's first use is not our cost. Its floor is measured in the same run, and ALLOWANCE is added
to that for Python's overhead. Memory is read from /proc, so --tenfold needs Linux.
"""

from __future__ import annotations

import argparse
import ast
import ctypes
import io
import re
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from copy import deepcopy
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from wide_cases import GROWING, INPUTS, OTHERS, SMALL_ONLY, UNITS

import binference

ALLOWANCE, CHEAP = 0.01, 0.4  # seconds
# The ranges of the numbers of objects and of bins.
SMALL, LARGE = ((600, 1000), (9, 15)), ((10_000, 16_000), (30, 50))
MODULES = {
    name.rpartition(".")[2]: name
    for name in [
        *("scipy.sparse", "scipy.special", "scipy.stats", "matplotlib.pyplot", "pandas"),
        *("sklearn.linear_model", "hist", "qp", "astropy.io.fits", "jax", "dask.array"),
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


class Timing(NamedTuple):
    """The processor time of a call, which is a lower limit unless it `ended`."""

    seconds: float
    ended: bool
    notes: list[str]


class Row(NamedTuple):
    """One line of the table."""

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
        folder.mkdir()
        self.seed, self.units = seed, {}
        self.made = {name: getattr(binference, name) for name in binference.__all__}
        self.made["as_objects"] = self.made.pop("estimator").as_objects  # an input takes that name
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
        named = {name: self.made[name] for name in names_in(expression) if name in INPUTS}
        ours = {name: x for name, x in named.items() if type(x).__module__.startswith("binference")}
        return self.made | deepcopy(ours) | {"rng": np.random.default_rng(self.seed)}

    def floor(self, expression: str, limit: float) -> float:
        """Return the seconds of a floor."""
        for name in set(names_in(expression)) - set(self.units):
            times: list[float] = []
            while len(times) < 2 or (len(times) < 3 and sum(times) < 1):
                times.append(self.call(UNITS[name], limit).seconds)
            self.units[name] = min(times)
        return eval(expression, dict(self.units))

    def call(self, expression: str, limit: float, memory: bool = False) -> Timing:
        """Time one call."""
        with time_limit(5 * limit):
            code, scope = compile(expression, "<case>", "eval"), self.scope(expression)
        if memory:
            ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
            Path("/proc/self/clear_refs").write_text("5")
            held = resident_mb("VmRSS")
        began, ended = time.process_time(), False
        with warnings.catch_warnings(record=True) as caught, suppress(OutOfTime), time_limit(limit):
            warnings.simplefilter("always")
            eval(code, scope)
            ended = True
        elapsed = time.process_time() - began
        notes = [f"peak {resident_mb('VmHWM') - held:.0f} MB"] if memory else []
        return Timing(elapsed, ended, notes + sorted({item.category.__name__ for item in caught}))

    def best(self, case: str, limit: float, memory: bool = False) -> Timing:
        """Time a case, and again if the first call may have paid for a first use."""
        with time_limit(5 * limit):
            self.scope(case)
        modules = len(sys.modules)
        first = self.call(case, limit, memory)
        again = first.ended and (first.seconds < CHEAP or len(sys.modules) > modules)
        return min(first, self.call(case, limit, memory)) if again else first


def measure(scene: Scene, case: str, floor: str, limit: float, tenth: Scene | None) -> Row:
    """Run one case, and compare it with any `tenth` of the size. A failure becomes its note."""
    cells = [f"`{case}`", f"{scene.made['n']:,} x {scene.made['k']}"]
    try:
        before = tenth and tenth.best(case, limit)
        elapsed, ended, notes = scene.best(case, limit, memory=tenth is not None)
        least = scene.floor(floor, limit)
    except (Exception, OutOfTime) as error:
        note = f"{type(error).__name__}: {' '.join(str(error).split()):.120}"
        return Row(-1 if isinstance(error, ImportError) else np.inf, [*cells, *[""] * 4, note])
    ratio, over = elapsed / (least + ALLOWANCE), "" if ended else "over "
    notes = [f"grew {elapsed / before.seconds:.1f} times", *notes] if before else notes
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
    for line in ("import binference", "from binference import infer"):
        added = fresh(f"{NEEDED}\nbegan = clock()\n{line}")
        print(f"`{line}` adds {added:.3f} s to `{NEEDED}`.")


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
    parser.add_argument("--limit", type=float, default=120, help="seconds for one case")
    parser.add_argument("--budget", type=float, default=np.inf, help="start no case after this")
    return parser.parse_args()


def main() -> None:
    """Print the table."""
    options, began, rows, left = parse(), time.monotonic(), [], []
    rng = np.random.default_rng(options.seed)
    small, (n, k) = ([int(rng.integers(*ends)) for ends in size] for size in (SMALL, LARGE))
    plans = {"small": (small, [GROWING, OTHERS, SMALL_ONLY]), "large": ((n, k), [GROWING, OTHERS])}
    plan = [((10 * n, k), [GROWING])] if options.tenfold else map(plans.get, options.sizes or plans)
    if not (options.globs or options.tenfold):
        print_start_up()
    # RAIL writes to the working folder, and reports on standard output.
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        redirect_stdout(io.StringIO()),
        threadpool_limits(1),
    ):
        tenth = Scene(n, k, options.seed, Path(folder, "tenth")) if options.tenfold else None
        for size, tables in plan:
            scene = Scene(*size, options.seed, Path(folder, str(size[0])))
            for case, floor in (pair for table in tables for pair in chosen(table, options.globs)):
                if time.monotonic() - began > options.budget:
                    left.append(f"`{case}` at {size[0]:,}")
                else:
                    rows.append(measure(scene, case, floor, options.limit, tenth))
    print(f"Seed {options.seed}. The ratio is the time over the floor plus {1e3 * ALLOWANCE:g} ms.")
    print("\n| Case | Size | ms | Floor | Floor, ms | Ratio | Notes |\n" + "| --- " * 7 + "|")
    for row in sorted(rows, reverse=True):
        print("| " + " | ".join(row.cells) + " |")
    print("\n| Unit | One call of |\n| --- | --- |")
    used = {name for row in rows for name in names_in(row.cells[3])}
    print("\n".join(f"| {name} | `{code}` |" for name, code in UNITS.items() if name in used))
    if left:
        print(f"\nNot run, for lack of time: {', '.join(left)}.")


if __name__ == "__main__":
    main()
