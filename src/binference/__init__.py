"""Exact population posteriors from catalogues of noisy per-object PDFs."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from binference import (
        conjugate,
        diagnostics,
        estimator,
        inference,
        interop,
        mixtures,
        plotting,
        samplers,
        simulate,
        validation,
    )
    from binference.bins import Basis, Bins, Density, Measure
    from binference.errors import (
        ApproximationWarning,
        BinferenceWarning,
        ConvergenceWarning,
        DiagnosticsError,
        InputWarning,
    )
    from binference.estimator import ClassLikelihoods, PopulationEstimator
    from binference.inference import compare, infer
    from binference.inference.groups import infer_groups
    from binference.inputs import Background, Likelihoods, Response, Selection, Systematic
    from binference.mixtures import infer_mixture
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

# Each name is imported on first use, from the lowest of these that has it.
_HOMES = (
    *("errors", "bins", "inputs", "priors", "model", "results", "results.storage"),
    *("inference", "inference.groups", "estimator", "mixtures"),
)


def __getattr__(name: str) -> Any:
    if name.isidentifier() and name[0] != "_" and find_spec(f"binference.{name}"):
        return import_module(f"binference.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'binference' has no attribute {name!r}")
    modules = (vars(import_module(f"binference.{home}")) for home in _HOMES)
    return globals().setdefault(name, next(module[name] for module in modules if name in module))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
