"""Posteriors and point estimates as plain data."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Self

import numpy as np

from binference._archive import storable
from binference.model import PopulationModel
from binference.results.refit import engine
from binference.results.storage.catalogue import Absent
from binference.results.storage.kinds import Stored
from binference.results.storage.model import (
    SavedModel,
    agree,
    matching_model,
    mismatch,
    model_record,
)

# The name in a file of each value that is worked out once, most of them from the rows, and the
# cached property that holds it.
_FINDINGS = {
    "diagnostics": "diagnostics",
    "occupancy": "_occupancy",
    "limits": "_limits",
    "limit_table": "_limit_record",
    "data_support": "data_support",
    "twin_messages": "_twins",
    "missing_information": "_missing_information",
    "uncertainty_sources": "_sources",
    "detected_totals": "_detected_totals",
    "log_likelihood": "log_likelihood",
    "log_posterior": "log_posterior",
}
_PROFILE_LEVELS = (0.84, (1 + 0.68) / 2, 0.95, 0.975)  # those of summaries, limits and plots


class Saved(Stored):
    """The storage of a `PopulationResult` or a `PointEstimate`."""

    def attach(self, likelihoods: Any, **inputs: Any) -> Self:
        """Give a loaded result its rows back, so that every output works. Returns the result.

        The prior, the basis and a selection that is missing are taken from the result.

        Parameters
        ----------
        likelihoods : Likelihoods, PopulationModel or array_like
            The data of the fit. A model also brings systematics, and a prior of your own class.
        **inputs
            Any `bins`, `interim`, `selection`, `selection_mode`, `background` and `systematics`
            that `infer` was given with them.

        Raises
        ------
        ValueError
            If they are not those of the fit, up to rounding. The result is then unchanged.

        Examples
        --------
        >>> import binference, pathlib, tempfile
        >>> rows = binference.Likelihoods([[1, 0], [1, 1], [0, 1]], weights=[3, 1, 1])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     binference.infer(rows, method="map").save(path := pathlib.Path(folder, "fit.npz"))
        ...     loaded = binference.load(path)
        >>> loaded.attach(rows).assignment_probabilities([1]).round(2)
        array([[0.75, 0.25]])
        """
        content = self._content()
        plugged_in = bool(content["info"].get("plugged_in"))
        model = matching_model(SavedModel(content["model"]), likelihoods, plugged_in, inputs)
        if content["model"]["uncertain"]:
            _check_variations(self._restored(content | {"findings": {}}, model), content)
        attached = self._restored(content, model)
        vars(attached)["info"] = vars(self)["info"]
        self.__dict__ = vars(attached)
        return self

    def _content(self) -> dict[str, Any]:
        result: Any = self
        content = {"model": model_record(result.model), "method": result.method}
        content |= _point(result) if hasattr(result, "kkt_gap") else _draws(result)
        if getattr(result, "_optimum", None) is not None:
            content["profile"] = _profile(result)
        return content | {"findings": _findings(result), "info": storable(result.info)}

    @classmethod
    def _restored(cls, content: dict[str, Any], model: PopulationModel | None = None) -> Self:
        model = model or SavedModel(content["model"])
        if content["log_detected_rates"].shape[-1] != model.layout.design.size:
            raise ValueError("the draws do not match the bins")
        result = (_point_from if "kkt_gap" in content else _draws_from)(cls, model, content)
        if "profile" in content:
            _restore_profile(result, content["profile"])
        for name, value in content["findings"].items():
            if name in _FINDINGS:
                vars(result)[_FINDINGS[name]] = value
        return result


def _findings(result: Any) -> dict[str, Any]:
    found = {}
    for name, attribute in _FINDINGS.items():
        with suppress(Exception):  # an output that fails for this fit must not cost it its draws
            if hasattr(type(result), attribute):
                found[name] = storable(getattr(result, attribute))
    return found


def _draws(result: Any) -> dict[str, Any]:
    by_chain = result._by_chain
    return {
        "fractions": result.chains,
        "log_detected_rates": by_chain(result._log_rates),
        "hyperparameters": {name: by_chain(v) for name, v in result.hyperparameters.items()},
        "nuisances": {name: by_chain(v) for name, v in result.nuisances.items()},
        "stats": storable(result.stats),
        "approximate": bool(result.approximate),
        "seed": result._entropy,
    }


def _draws_from(cls: Any, model: PopulationModel, content: dict[str, Any]) -> Any:
    names = "method", "approximate", "hyperparameters", "nuisances", "stats", "info"
    result = cls(model, content["log_detected_rates"], **{name: content[name] for name in names})
    result._entropy = content["seed"]
    return result


def _point(result: Any) -> dict[str, Any]:
    return {
        "fractions": result.rho,
        "log_detected_rates": result._log_rates[0],
        "hyperparameters": result.hyperparameters,
        "nuisances": {name: draws[0] for name, draws in result.nuisances.items()},
        "kkt_gap": float(result.kkt_gap),
        "n_iter": int(result.n_iter),
        "converged": bool(result.converged),
    }


def _point_from(cls: Any, model: PopulationModel, content: dict[str, Any]) -> Any:
    names = "method", "kkt_gap", "n_iter", "converged", "hyperparameters", "nuisances", "info"
    fitted = model if content["model"]["uncertain"] else model.fixed()
    # Without the inputs that were plugged in, a posterior from this estimate would be too narrow.
    complete = set(content["info"]["plugged_in"]) <= set(model.uncertain)
    return cls(
        fitted,
        np.exp(content["log_detected_rates"]),
        given=model if complete else SavedModel(content["model"]),
        **{name: content[name] for name in names},
    )


def _profile(result: Any) -> dict[str, Any]:
    """Describe the profile-likelihood limits of a bootstrap."""
    for level in _PROFILE_LEVELS:
        result._profile_limits(level)
    limits = [
        {"level": level, "bin": k, "log_detected_rates": point._log_rates[0]}
        for level, points in result._profiles.items()
        for k, point in points.items()
    ]
    return {"detected_rates": result._optimum[1], "limits": limits}


def _restore_profile(result: Any, profile: dict[str, Any]) -> None:
    from binference.results.point import FittedPoint  # which inherits from this module

    model, space, objective = result.model, result.info.get("space"), Absent()
    if not isinstance(model, SavedModel):
        settings = {"use_prior": space is not None, "space": space or "auto"}
        objective = engine("MAP")(model, **settings).objective
    result._optimum = objective, profile["detected_rates"]
    for limit in profile["limits"]:
        point = FittedPoint(model, np.exp(limit["log_detected_rates"]))
        result._profiles.setdefault(limit["level"], {})[limit["bin"]] = point


def _check_variations(result: Any, content: dict[str, Any]) -> None:
    """Refuse uncertain inputs that have the names of the fit's, but not their effects."""
    inputs, drawn = result.model.inputs, result.nuisances
    again = inputs.record({name: drawn[name] for name in inputs.places}, drawn.get("folded"))
    sources = content["findings"].get("uncertainty_sources")
    if not agree(again, {name: drawn.get(name) for name in again}) or (
        sources is not None and not agree(sources, result._sources)
    ):
        raise mismatch("the systematics or the tallies are not the same")
