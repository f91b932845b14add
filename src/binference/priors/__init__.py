"""Priors on the population, one module for each family."""

from binference.priors.base import BoundPrior, PopulationPrior
from binference.priors.dirichlet import Dirichlet
from binference.priors.hierarchical import HierarchicalDirichlet
from binference.priors.hyperpriors import Fixed, Gamma, HalfNormal, InverseGamma, LogNormal
from binference.priors.logistic import LogisticNormal
from binference.priors.mixture import MixturePrior
from binference.priors.process import LogisticGP
from binference.priors.random_walk import LogisticRandomWalk
from binference.priors.rates import GammaRates
from binference.priors.trees import DirichletTree, GeneralizedDirichlet, PolyaTree

__all__ = [
    "BoundPrior",
    "Dirichlet",
    "DirichletTree",
    "Fixed",
    "Gamma",
    "GammaRates",
    "GeneralizedDirichlet",
    "HalfNormal",
    "HierarchicalDirichlet",
    "InverseGamma",
    "LogNormal",
    "LogisticGP",
    "LogisticNormal",
    "LogisticRandomWalk",
    "MixturePrior",
    "PolyaTree",
    "PopulationPrior",
]
