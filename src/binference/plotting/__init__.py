"""Figures from arrays. They need the `plot` extra."""

from binference.plotting.bands import LEVELS, Bands, population
from binference.plotting.predictive import prior_predictive

__all__ = ["LEVELS", "Bands", "population", "prior_predictive"]
