"""Writes reports/calibration.md: run ``python -m reports.calibration --help``."""
