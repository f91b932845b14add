"""The model of a saved fit, from data that are shown to be those of that fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._archive import storable
from binference._checks import first_entries
from binference._labels import match_labels
from binference.bins import Basis
from binference.inputs import Likelihoods
from binference.inputs.amendments import amend
from binference.model import PopulationModel
from binference.results.storage.bins import bins_record
from binference.results.storage.catalogue import GROUPS, catalogue_record, numbered
from binference.results.storage.model import SavedModel
from binference.results.storage.priors import SavedPrior, bound_from

_ROUNDING = 1e-6  # of an entry, whose row has a maximum of one: single precision passes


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
    # Rounding errors add up at random within a group of objects.
    tolerance = _ROUNDING * np.sqrt(1 + old["count"] / GROUPS) * 4
    if (bad := ~(abs(old["fingerprint"] - new["fingerprint"]) <= tolerance).all(axis=1)).any():
        noun = "rows" if old["count"] <= GROUPS else f"groups of every {GROUPS}th row"
        raise mismatch(f"the likelihoods differ in {first_entries(bad, noun=noun)}")
    if not np.array_equal(saved["unconstrained_pieces"], fresh["unconstrained_pieces"]):
        raise mismatch("the interim prior is zero in other bins")
    total = np.broadcast_to(weights[0], old["count"]).sum()
    if not np.isclose(old["log_scale"], new["log_scale"], _ROUNDING, _ROUNDING * total):
        raise mismatch("the rows have another scale, which would change the evidence")
