"""Writes reports/comparison.md: run ``python -m reports.comparison --help``."""
