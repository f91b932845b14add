"""Priors as plain data: a family from a fixed list, and its public arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from binference import priors
from binference._archive import storable
from binference.priors import dirichlet
from binference.priors.base import BoundPrior, PopulationPrior, Support
from binference.priors.hyperpriors import Hyperprior
from binference.priors.mixture import BoundMixture
from binference.priors.rates import BoundGamma
from binference.results.storage.bins import stored_labels

# Every constructor that a file can name, with the arguments that are stored.
FAMILIES = {
    "Dirichlet": "alpha",
    "Dirichlet.adaptive": "",
    "Dirichlet.reference": "",
    "Dirichlet.from_counts": "m strength base",
    "Dirichlet.from_base_measure": "concentration base",
    "DirichletTree": "tree alpha",
    "GeneralizedDirichlet": "a b order",
    "PolyaTree": "c power base",
    "HierarchicalDirichlet": "concentration base reference beta",
    "GammaRates": "shape rate",
    "LogisticNormal": "mean cov scale rates level_scale",
    "LogisticRandomWalk": "order scale mean trend_scale roughness rates level_scale",
    "LogisticGP": "kernel amplitude length_scale mean n_basis boundary_factor rates level_scale",
    "MixturePrior": "components weights",
    "Fixed": "value",
    "Gamma": "shape rate",
    "HalfNormal": "scale",
    "InverseGamma": "shape scale",
    "LogNormal": "mu sigma",
}
_RULES: dict[type, str] = {
    dirichlet._Adaptive: "Dirichlet.adaptive",
    dirichlet._Reference: "Dirichlet.reference",
    dirichlet._FromCounts: "Dirichlet.from_counts",
    dirichlet._FromBaseMeasure: "Dirichlet.from_base_measure",
}
_MAX_DEPTH = 64  # of a tree: far deeper JSON would exhaust the stack of its reader


@dataclass(frozen=True, repr=False, eq=False)
class SavedPrior(PopulationPrior):
    """What is known of a prior whose code a file cannot hold."""

    record: dict[str, Any]

    def _bind(self, support: Support) -> BoundPrior:
        size, values = int(support.active.sum()), self.record["evaluated"]
        if len(values.get("concentrations", values.get("shapes", ()))) == size:
            return bound_from(values, self, support)
        return _Unknown(size, self.record["on"], repr(self))

    def __repr__(self) -> str:
        return str(self.record["text"])


class _Unknown(BoundPrior):
    can_sample = False

    def __init__(self, size: int, kind: str, text: str) -> None:
        self.size, self.ndim, self.kind, self._text = size, size, kind, text

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"This needs the prior {self._text}, whose code was not saved. Call "
            "attach(PopulationModel(likelihoods, prior)) on the loaded result first."
        )

    sample_unconstrained = transform = log_density_unconstrained = init_from_value = _refuse
    _log_density = _grad_log_density = _refuse


def prior_record(prior: PopulationPrior, bound: BoundPrior, support: Support) -> dict[str, Any]:
    """Describe a prior; its "family" is None if it cannot be built again from data."""
    if isinstance(prior, SavedPrior):
        return prior.record
    try:
        call = _call(prior, support, 0)
    except (TypeError, ValueError):
        call = {"family": None, "arguments": {}}
    return call | {"text": repr(prior), "on": bound.kind, "evaluated": _evaluated(bound)}


def prior_from(record: dict[str, Any]) -> Any:
    """Return the prior that `prior_record` described."""
    try:
        return _built(record)
    except LookupError:
        return SavedPrior(record)


def bound_from(evaluated: dict[str, Any], prior: Any, support: Support) -> BoundPrior:
    """Bind `prior` as it was bound in the fit, whatever the rules that adapt to data are now."""
    if "concentrations" in evaluated:
        return dirichlet.BoundDirichlet(evaluated["concentrations"])
    if "shapes" in evaluated:
        return BoundGamma(evaluated["shapes"], evaluated["rates"])
    if "components" in evaluated and isinstance(prior, priors.MixturePrior):
        parts = zip(evaluated["components"], prior.components, strict=True)
        return BoundMixture([bound_from(*part, support) for part in parts], np.array(prior.weights))
    bound: BoundPrior = prior._bind(support)
    return bound


def _evaluated(bound: BoundPrior) -> dict[str, Any]:
    if type(bound) is dirichlet.BoundDirichlet:
        return {"concentrations": bound.alpha}
    if type(bound) is BoundGamma:
        return {"shapes": bound.shape, "rates": bound.rate}
    if type(bound) is BoundMixture:
        return {"components": list(map(_evaluated, bound.components))}
    return {}


def _call(prior: Any, support: Support, depth: int) -> dict[str, Any]:
    family = type(prior).__name__
    if family not in FAMILIES or type(prior) is not getattr(priors, family):
        raise TypeError(f"{family} is not one of binference's priors.")
    if family == "Dirichlet" and type(prior.alpha) in _RULES:
        family, prior = _RULES[type(prior.alpha)], prior.alpha
    arguments = {name: getattr(prior, name) for name in FAMILIES[family].split()}
    if arguments.get("cov") is not None:
        arguments["cov"] = prior._covariance(support)
    is_density = family != "Dirichlet.from_counts"
    if is_density and not isinstance(base := arguments.get("base"), str | np.ndarray | None):
        arguments["base"] = dirichlet.base_masses(base, support.bins)
    plain = {name: _argument(value, support, depth + 1) for name, value in arguments.items()}
    return {"family": family, "arguments": plain}


def _argument(value: Any, support: Support, depth: int) -> Any:
    bins = support.bins
    if depth > _MAX_DEPTH:
        raise ValueError("The argument is nested too deeply.")
    if isinstance(value, PopulationPrior | Hyperprior):
        try:
            return _call(value, support, depth)
        except TypeError:
            if not isinstance(value, PopulationPrior):
                raise
            return prior_record(value, value._bind(support), support)
    if isinstance(value, list | tuple | range):
        items = [_argument(item, support, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, Mapping) or (np.ndim(value) and not isinstance(value, np.ndarray)):
        values = bins.per_bin(value)
        if bins.ordered:
            return values
        return {"by_label": dict(zip(stored_labels(bins), values.tolist(), strict=True))}
    return storable(value)


def _built(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_built, value))
    if not isinstance(value, dict):
        return value
    if "by_label" in value:
        return value["by_label"]
    if value["family"] is None:
        return SavedPrior(value)
    names = FAMILIES[value["family"]].split()
    constructor: Any = reduce(getattr, value["family"].split("."), priors)
    return constructor(**{name: _built(value["arguments"][name]) for name in names})
