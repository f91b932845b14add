"""Measure the calibration, and write reports/calibration.md.

Each part keeps its figures in a cache, so one can be measured again without the others.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import warnings
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from string import Template
from typing import Any

from binference import BinferenceWarning

from ..tables import table
from . import cells, healthy, ranks, surgery

HERE = Path(__file__).parent
SEED = 2027


def main() -> None:
    """Measure the parts that were asked for, and write the page from all that are cached."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=["*"], help="such as healthy, 'sbc-*' or cell-flat-100-5")
    add("--list", action="store_true", help="name the parts, and stop")
    add("--write", action="store_true", help="write the page without measuring")
    add("--runs", type=int, help="in place of each part's own number")
    add("--surgery", type=Path, help="the folder with surg.csv and published_g.csv")
    add("--jobs", type=int, default=-1, help="processes; by default one for each core")
    add("--cache", type=Path, default=Path.home() / ".cache" / "binference" / "calibration")
    add("--output", type=Path, default=HERE.with_suffix(".md"))
    options = parser.parse_args()
    parts = _parts(options)
    if options.list:
        return print(*parts, sep="\n")
    if unknown := [glob for glob in options.parts if not any(fnmatch(n, glob) for n in parts)]:
        parser.error(f"no part matches {unknown}: see --list, and --surgery")
    options.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", BinferenceWarning)  # the tables count them
    for name, (measure, row) in parts.items():
        if not options.write and any(fnmatch(name, glob) for glob in options.parts):
            figures = measure()
            (options.cache / f"{name}.json").write_text(json.dumps(figures))
            print(*row(figures), sep=" | ", flush=True)
    cached = {path.stem: json.loads(path.read_text()) for path in options.cache.glob("*.json")}
    options.output.write_text(_page(cached), encoding="utf-8")


def _parts(options: argparse.Namespace) -> dict[str, tuple[Callable, Callable]]:
    shared = {"runs": options.runs, "rng": SEED, "n_jobs": options.jobs}
    parts = {
        f"{prefix}-{item.name}": (partial(part.measure, item, **shared), partial(part.row, item))
        for prefix, part, items in (("cell", cells, cells.CELLS), ("sbc", ranks, ranks.setups()))
        for item in items
    }
    parts["healthy"] = partial(healthy.measure, **shared), healthy.row
    if options.surgery:
        parts["surgery"] = partial(surgery.measure, options.surgery, SEED), surgery.row
    return parts


def _page(cached: dict[str, Any]) -> str:
    def section(part: Any, named: dict[str, tuple]) -> str:
        rows = [part.row(*item, cached[name]) for name, item in named.items() if name in cached]
        missing = [name for name in named if name not in cached]
        lines = [table(part.HEADER, rows)] * bool(rows)
        return "\n\n".join(lines + [f"Not measured: {', '.join(missing)}."] * bool(missing))

    grid = {f"cell-{cell.name}": (cell,) for cell in cells.CELLS}
    short = [
        c.name for n, (c,) in grid.items() if n in cached and "short" in cells.verdict(cached[n])
    ]
    troubles = [
        [attempt["problem"], attempt["outcome"], " ".join(attempt["message"][:120].split())]
        for attempt in cached.get("healthy", [])
        if attempt["outcome"] != "clean"
    ]
    listed = f"\n\n{table(['Problem', 'Outcome', 'Message'], troubles)}" if troubles else ""
    return Template((HERE / "template.md").read_text(encoding="utf-8")).substitute(
        machine=f"a {os.cpu_count()}-core {platform.machine()} machine, one core to a fit",
        cells=section(cells, grid),
        short=f"Cells that fall short: {', '.join(short) or 'none'}.",
        draws=ranks.DRAWS,
        ranks=section(ranks, {f"sbc-{setup.name}": (setup,) for setup in ranks.setups()}),
        hang=healthy.HANG,
        healthy=section(healthy, {"healthy": ()}) + listed,
        surgery=section(surgery, {"surgery": ()}),
    )


if __name__ == "__main__":
    main()
