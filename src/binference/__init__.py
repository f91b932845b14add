"""Exact population posteriors from catalogues of noisy per-object PDFs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from binference import conjugate, inference, plotting, samplers
from binference.bins import Basis, Bins, Density, Measure
from binference.errors import (
    ApproximationWarning,
    BinferenceWarning,
    ConvergenceWarning,
    DiagnosticsError,
    InputWarning,
)
from binference.inference import compare, infer
from binference.inference.groups import infer_groups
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
    MixturePrior,
    PolyaTree,
    PopulationPrior,
)
from binference.results import PointEstimate, PopulationResult, Rebinned
from binference.results.storage import load

if TYPE_CHECKING:
    from binference import diagnostics, estimator, interop, mixtures, simulate, validation
    from binference.estimator import ClassLikelihoods, PopulationEstimator
    from binference.mixtures import infer_mixture

__version__ = "0.1.0.dev0"

__all__ = [
    "ApproximationWarning",
    "Background",
    "Basis",
    "BinferenceWarning",
    "Bins",
    "ClassLikelihoods",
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
    "MixturePrior",
    "PointEstimate",
    "PolyaTree",
    "PopulationEstimator",
    "PopulationModel",
    "PopulationPrior",
    "PopulationResult",
    "Rebinned",
    "Response",
    "Selection",
    "Systematic",
    "compare",
    "conjugate",
    "diagnostics",
    "estimator",
    "infer",
    "infer_groups",
    "infer_mixture",
    "inference",
    "interop",
    "load",
    "mixtures",
    "plotting",
    "samplers",
    "simulate",
    "validation",
]

# The top layers are imported on first use, which keeps ``import binference`` quick.
_HOMES = {
    "ClassLikelihoods": "estimator",
    "PopulationEstimator": "estimator",
    "infer_mixture": "mixtures",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'binference' has no attribute {name!r}")
    module = import_module(f"binference.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
