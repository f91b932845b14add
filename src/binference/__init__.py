"""Exact population posteriors from catalogues of noisy per-object PDFs."""

from binference import conjugate, diagnostics, inference, plotting, samplers, simulate, validation
from binference.bins import Basis, Bins, Density, Measure
from binference.errors import (
    ApproximationWarning,
    BinferenceWarning,
    ConvergenceWarning,
    DiagnosticsError,
    InputWarning,
)
from binference.inference import infer
from binference.inputs import Background, Likelihoods, Response, Selection, Systematic
from binference.model import PopulationModel
from binference.priors import (
    Dirichlet,
    DirichletTree,
    Fixed,
    Gamma,
    GammaRates,
    GeneralizedDirichlet,
    HalfNormal,
    HierarchicalDirichlet,
    InverseGamma,
    LogisticGP,
    LogisticNormal,
    LogisticRandomWalk,
    LogNormal,
    PolyaTree,
    PopulationPrior,
)
from binference.results import PointEstimate, PopulationResult

__version__ = "0.1.0.dev0"

__all__ = [
    "ApproximationWarning",
    "Background",
    "Basis",
    "BinferenceWarning",
    "Bins",
    "ConvergenceWarning",
    "Density",
    "DiagnosticsError",
    "Dirichlet",
    "DirichletTree",
    "Fixed",
    "Gamma",
    "GammaRates",
    "GeneralizedDirichlet",
    "HalfNormal",
    "HierarchicalDirichlet",
    "InputWarning",
    "InverseGamma",
    "Likelihoods",
    "LogNormal",
    "LogisticGP",
    "LogisticNormal",
    "LogisticRandomWalk",
    "Measure",
    "PointEstimate",
    "PolyaTree",
    "PopulationModel",
    "PopulationPrior",
    "PopulationResult",
    "Response",
    "Selection",
    "Systematic",
    "conjugate",
    "diagnostics",
    "infer",
    "inference",
    "plotting",
    "samplers",
    "simulate",
    "validation",
]
