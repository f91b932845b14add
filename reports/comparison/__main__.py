"""Run binference beside each field's own tools, and write reports/comparison.md.

Each part keeps its figures in a cache, so one can be measured again without the others.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
from importlib import import_module
from pathlib import Path
from string import Template

from threadpoolctl import threadpool_limits

HERE = Path(__file__).parent
PARTS = ("photoz", "unfolding", "quantification")
SEED = 2027


def main() -> None:
    """Measure the parts that were asked for, and write the page from all that are cached."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=PARTS, help=f"some of {', '.join(PARTS)}; all by default")
    add("--data", type=Path, help="the folder of the public data sets")
    add("--write", action="store_true", help="write the page without measuring")
    add("--runs", type=int, help="in place of each part's own number")
    add("--cache", type=Path, default=Path.home() / ".cache" / "binference" / "comparison")
    add("--output", type=Path, default=HERE.with_suffix(".md"))
    options = parser.parse_args()
    if unknown := sorted(set(options.parts) - set(PARTS)):
        parser.error(f"there is no part {unknown}: choose from {PARTS}")
    if not (options.write or options.data):
        parser.error("measuring needs --data")
    options.cache.mkdir(parents=True, exist_ok=True)
    for name in () if options.write else options.parts:
        part = import_module(f".{name}", __package__)
        with threadpool_limits(1):
            figures = part.measure(options.data, SEED, options.runs)
        (options.cache / f"{name}.json").write_text(json.dumps(figures))
        print(part.section(figures), flush=True)
    page = Template((HERE / "template.md").read_text(encoding="utf-8")).substitute(
        machine=f"a {os.cpu_count()}-core {platform.machine()} machine",
        sections="\n\n".join(_section(name, options.cache / f"{name}.json") for name in PARTS),
    )
    options.output.write_text(page, encoding="utf-8")


def _section(name: str, cached: Path) -> str:
    if not cached.exists():
        return f"Not measured: {name}."
    return import_module(f".{name}", __package__).section(json.loads(cached.read_text())).strip()


if __name__ == "__main__":
    main()
