"""Figures from arrays. They need the `plot` extra."""

from binference.plotting.bands import LEVELS, Bands, population
from binference.plotting.draws import corner, trace
from binference.plotting.objects import individual
from binference.plotting.predictive import prior_predictive

__all__ = ["LEVELS", "Bands", "corner", "individual", "population", "prior_predictive", "trace"]
