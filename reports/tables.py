"""Markdown for the reports."""

from __future__ import annotations


def table(header: list[str], rows: list[list]) -> str:
    """Return a table with a line for each of `rows`."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
