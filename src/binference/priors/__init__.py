"""Priors on the population, one module for each family."""

from binference.priors.base import BoundPrior, PopulationPrior
from binference.priors.dirichlet import Dirichlet
from binference.priors.rates import GammaRates

__all__ = ["BoundPrior", "Dirichlet", "GammaRates", "PopulationPrior"]
