"""Figures from arrays. They need the `plot` extra."""

from binference.plotting.bands import LEVELS, Bands, population

__all__ = ["LEVELS", "Bands", "population"]
