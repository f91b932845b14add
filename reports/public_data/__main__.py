"""Fit the public data sets, and write reports/public-data.md."""

from __future__ import annotations

import argparse
from pathlib import Path
from string import Template

from ..tables import table
from . import astronomy, others

HERE = Path(__file__).parent
SEED = 2027
CASES = {**astronomy.CASES, **others.CASES}


def main() -> None:
    """Fill in the template with a table for each data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds a folder for each data set")
    parser.add_argument("--output", type=Path, default=HERE.parent / "public-data.md")
    options = parser.parse_args()
    tables = {}
    for name, rows in CASES.items():
        tables[name] = table(
            ["Quantity", "Reference", "binference"], rows(options.data / name, SEED)
        )
        print(name, tables[name], sep="\n", flush=True)
    template = Template((HERE / "template.md").read_text(encoding="utf-8"))
    options.output.write_text(template.substitute(tables), encoding="utf-8")


if __name__ == "__main__":
    main()
