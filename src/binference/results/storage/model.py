"""A saved model: as plain data, without its rows, and with rows that are shown to be its own."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from binference._archive import storable
from binference._checks import first_entries
from binference._labels import match_labels
from binference.bins import Basis
from binference.inputs import Likelihoods
from binference.inputs.amendments import amend
from binference.model import PopulationModel
from binference.model.layout import Layout
from binference.priors.base import BoundPrior, PopulationPrior, Support
from binference.priors.rates import BoundGamma
from binference.results.storage.bins import bins_record
from binference.results.storage.catalogue import (
    GROUPS,
    Absent,
    SavedLikelihoods,
    catalogue_record,
    numbered,
)
from binference.results.storage.priors import SavedPrior, bound_from, prior_from, prior_record

_ROUNDING = 1e-6  # single precision passes
_ROW_ERROR = 1e-4  # of an entry, whose row has a maximum of one: the accuracy of the converters


class SavedModel(PopulationModel):
    """The model that `model_record` described. All that needs rows raises an error."""

    def __init__(self, record: dict[str, Any]) -> None:
        data: Any = SavedLikelihoods(record)
        self.record, self.likelihoods, self.prior = record, data, prior_from(record["prior"])
        self.bins, self.basis, self.selection = data.bins, data.basis, data.selection
        self.layout = layout = Layout(data)
        self.has_total = record["prior"]["on"] == "rates" or bool(layout.backgrounds)
        self.uncertain, self.keep_response = tuple(record["uncertain"]), record["keep_response"]
        self.held = self.surrogates = None
        self.support = Support(self.basis, layout.active, layout.efficiency)
        self._background_prior = BoundGamma(*np.array(layout.gammas).T) if layout.gammas else None
        vars(self).update(
            term=Absent(total=data.W, size=layout.design.size, design=layout.design),
            inputs=Absent() if self.uncertain else None,
        )

    @cached_property
    def bound_prior(self) -> BoundPrior:  # type: ignore[override]
        """The prior on the bins that can be seen; binding a smooth one takes a while."""
        return bound_from(self.record["prior"]["evaluated"], self.prior, self.support)

    def with_prior(self, prior: PopulationPrior, bound_prior: BoundPrior) -> PopulationModel:
        """Return the model under another prior, which its record then describes."""
        model = super().with_prior(prior, bound_prior)
        described = prior_record(prior, bound_prior, self.support)
        vars(model)["record"] = self.record | {"prior": described}
        return model


def model_record(model: PopulationModel) -> dict[str, Any]:
    """Describe a model, but for its rows."""
    if isinstance(model, SavedModel):
        return model.record
    return catalogue_record(model.likelihoods) | {
        "prior": prior_record(model.prior, model.bound_prior, model.support),
        "uncertain": list(model.uncertain),
        "keep_response": bool(model.keep_response),
    }


def matching_model(
    saved: SavedModel, given: Any, plugged_in: bool, inputs: dict[str, Any]
) -> PopulationModel:
    """Return the model with rows; `given` and `inputs` are the arguments of `attach`."""
    prior, systematics = saved.prior, inputs.pop("systematics", None)
    if isinstance(given, PopulationModel):
        if systematics is None and given.inputs is not None:
            systematics = given.inputs.systematics
        parts = getattr(prior, "components", [prior])
        lost = any(isinstance(part, SavedPrior) for part in parts)
        if lost and _family(given.prior) == _family(prior):
            prior = given.prior
        given = given.likelihoods
    data = _in_order(_as_fitted(saved, given, **inputs), saved)
    _compare(saved.record, catalogue_record(data))
    model = PopulationModel(
        data,
        prior,
        systematics=systematics,
        fix_inputs=not (saved.uncertain or plugged_in),
        keep_response=saved.keep_response,
    )
    if saved.uncertain and sorted(model.uncertain) != sorted(saved.uncertain):
        raise mismatch(
            f"the fit had the uncertain inputs {list(saved.uncertain)}, and these have "
            f"{list(model.uncertain)}"
        )
    bound = bound_from(saved.record["prior"]["evaluated"], prior, model.support)
    return model.with_prior(prior, bound)


def mismatch(difference: str) -> ValueError:
    """Return the error for data that are not those of the fit."""
    return ValueError(
        f"These are not the data of the fit: {difference}. Pass attach the data and any interim, "
        "selection, background and systematics that infer had. For other objects, use "
        "predict_proba."
    )


def agree(first: Any, second: Any) -> bool:
    """Say whether two records are equal, up to the rounding of their numbers."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(agree(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(agree, first, second))
    if isinstance(first, float | np.ndarray) and isinstance(second, float | np.ndarray):
        if np.shape(first) != np.shape(second):
            return False
        noise = 1e-12 * np.abs(np.asarray(first, float)).max(initial=0)
        return bool(np.allclose(first, second, _ROUNDING, np.nan_to_num(noise), equal_nan=True))
    return bool(np.all(first == second))


def _family(prior: Any) -> str:
    return repr(prior).partition("(")[0]


def _as_fitted(
    saved: SavedModel,
    given: Any,
    *,
    bins: Any = None,
    interim: Any = None,
    selection: Any = None,
    selection_mode: str | None = None,
    background: Any = None,
) -> Likelihoods:
    """Prepare the data as the fit did, taking from the saved model what was not given."""
    if not isinstance(given, Likelihoods):
        bins = saved.basis if bins is None else bins
    data = Likelihoods.coerce(given, bins=bins, interim=interim)
    order, resolution = saved.basis.order, saved.basis.resolution
    if not agree(_grid(bins_record(data.bins, resolution)), _grid(saved.record["bins"])):
        raise mismatch(f"the fit had {saved.bins!r}, and these have {data.bins!r}")
    if selection is None and data.selection is None:
        selection = saved.selection
    if selection is not None or selection_mode is not None:
        data = data.with_selection(selection, selection_mode)
    if background is not None:
        data = data.with_background(background)
    data = amend(data, saved.record["amendments"])
    if (data.basis.order, data.basis.resolution) != (order, resolution):
        data = data.on_basis(Basis(data.bins, order, resolution))
    return data


def _grid(record: dict[str, Any]) -> Any:
    """Return what decides the meaning of a column, which names do not."""
    if "labels" in record:
        return list(map(str, record["labels"]))
    return [record["mask"], *([axis["edges"], axis["measure"]] for axis in record["axes"])]


def _in_order(data: Likelihoods, saved: SavedModel) -> Likelihoods:
    """Put the objects in the order of the fit, by their ids."""
    if saved.likelihoods.N != data.N:
        raise mismatch(f"the fit had {saved.likelihoods.N} rows, and these are {data.N}")
    if saved.record["objects"]["ids"] is None and numbered(data):
        return data
    ids = saved.likelihoods.ids
    if np.array_equal(data.ids, ids):
        return data
    have, want = (list(map(str, storable(each).tolist())) for each in (data.ids, ids))
    if have == want:
        return data
    if set(have) != set(want) or len(set(want)) < len(want):
        raise mismatch(f"the ids differ in {first_entries(np.not_equal(have, want), noun='rows')}")
    return data.subset(match_labels(have, want, "ids"))


def _compare(saved: dict[str, Any], fresh: dict[str, Any]) -> None:
    old, new = saved["objects"], fresh["objects"]
    selections = [
        each
        and [each["tilt"], each["efficiency"], {m: f["scale"] for m, f in each["factors"].items()}]
        for each in (saved["selection"], fresh["selection"])
    ]
    # A background's density is among the rows, in whichever form it was given.
    fields = "name", "guard", "fixed_count", "gamma_shape", "gamma_rate"
    backgrounds = [
        [[part[name] for name in fields] for part in each["backgrounds"]] for each in (saved, fresh)
    ]
    weights = [1.0 if each["weights"] is None else each["weights"] for each in (old, new)]
    same = {
        "selection is not the same": agree(*selections),
        "backgrounds are not the same": agree(*backgrounds),
        "corrections are not the same": agree(saved["amendments"], fresh["amendments"]),
        "weights are not the same": np.allclose(weights[0], weights[1], 1e-12, 0),
    }
    for difference, holds in same.items():
        if not holds:
            raise mismatch(f"the {difference}")
    # The errors add up at random within a group of objects.
    tolerance = _ROW_ERROR * np.sqrt(1 + old["count"] / GROUPS)
    if (bad := ~(abs(old["fingerprint"] - new["fingerprint"]) <= tolerance).all(axis=1)).any():
        noun = "rows" if old["count"] <= GROUPS else f"groups of every {GROUPS}th row"
        raise mismatch(f"the likelihoods differ in {first_entries(bad, noun=noun)}")
    if not np.array_equal(saved["unconstrained_pieces"], fresh["unconstrained_pieces"]):
        raise mismatch("the interim prior is zero in other bins")
    total = np.broadcast_to(weights[0], old["count"]).sum()
    if not np.isclose(old["log_scale"], new["log_scale"], _ROUNDING, _ROUNDING * total):
        raise mismatch("the rows have another scale, which would change the evidence")
