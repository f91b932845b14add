"""Named subsets of a catalogue's objects, and the weight of each object in them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import as_float, refuse
from binference._labels import axis_labels, first_labels, plain_labels, refuse_repeats
from binference._types import Array, Matrix
from binference.inputs import Likelihoods
from binference.inputs.objects import as_positions
from binference.results.units import is_missing


def read_subsets(groups: Any, data: Likelihoods) -> dict[Any, Array]:
    """Return the positions of the objects in each group.

    `groups` has a label for each object, or a dict or DataFrame has a mask for each group.

    Examples
    --------
    >>> read_subsets(["b", "a", None, "b"], Likelihoods(np.ones((4, 2))))
    {'a': array([1]), 'b': array([0, 3])}
    """
    if hasattr(groups, "columns"):
        refuse_repeats(list(groups.columns), "groups")
        groups = dict(groups.items())
    if isinstance(groups, Mapping) and any(np.ndim(mask) for mask in groups.values()):
        return {label: _members(mask, data, label) for label, mask in groups.items()}
    given = _per_object(groups, data, "groups")
    seen: dict[Any, int] = {}
    codes = np.array([seen.setdefault(label, len(seen)) for label in plain_labels(given)], np.intp)
    order = np.argsort(codes, kind="stable")
    found = dict(zip(seen, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=False))
    # Unused categories, and groups whose objects were all dropped, are empty and not absent.
    labels = getattr(getattr(groups, "dtype", None), "categories", None)
    if labels is None:
        every = plain_labels(_as_array(groups)) if len(data.meta["dropped_ids"]) else seen
        labels = [label for label in dict.fromkeys(every) if not is_missing(label)]
        with suppress(TypeError):  # labels of mixed types stay in the order in which they come
            labels = sorted(labels)
    return {label: found.get(label, order[:0]) for label in plain_labels(labels)}


def membership(subsets: dict[Any, Array], weights: Any, data: Likelihoods) -> Matrix:
    """Return the CSR matrix, objects by subsets, of each member's weight."""
    rows = np.concatenate([np.zeros(0, np.intp), *subsets.values()])
    columns = np.repeat(np.arange(len(subsets)), [len(part) for part in subsets.values()])
    values = np.ones(len(rows))
    if weights is not None:
        weights = as_float(
            weights if np.isscalar(weights) else _per_object(weights, data), "weights"
        )
        weights = np.broadcast_to(weights, data.N)
        bad = ~np.isfinite(weights) & (np.bincount(rows, minlength=data.N) > 0)
        refuse(bad, weights, "weights is infinite or missing", "Give those objects a weight of 0.")
        values = weights[rows]
    return sparse.csr_array((values, (rows, columns)), (data.N, len(subsets)))


def _members(mask: Any, data: Likelihoods, label: Any) -> Array:
    name = f"groups[{label!r}]"
    kind = np.asarray(mask).dtype.kind
    if kind == "b":
        return np.flatnonzero(_per_object(mask, data, name))
    if not np.size(mask):
        return np.zeros(0, np.intp)
    positions = as_positions(np.asarray(mask), data.N, None) if kind in "iu" else None
    if positions is None or len(np.unique(positions)) < len(positions):
        raise ValueError(
            f"{name} must be a boolean mask, or the positions of distinct objects. For a label "
            "per object, pass one array or Series as groups."
        )
    return positions


def _as_array(values: Any) -> Array:
    if isinstance(values, Mapping):
        values = list(values.values())
    if isinstance(values, list | tuple):  # NumPy would turn mixed labels into text
        return np.fromiter(values, object, len(values))
    if np.ma.is_masked(values):
        return np.ma.filled(values.astype(object), np.nan)
    return np.asarray(values)


def _per_object(values: Any, data: Likelihoods, name: str = "weights") -> Array:
    """Return an entry for each object, from values that may cover dropped objects too."""
    array, ids = _as_array(values), data._labels
    labels = np.fromiter(values, object) if isinstance(values, Mapping) else axis_labels(values, 0)
    by_label = labels is not None and (ids is not None or isinstance(values, Mapping))
    if labels is not None and by_label and array.ndim == 1:
        if np.array_equal(labels, data.ids):
            return array
        given, wanted = plain_labels(labels), plain_labels(data.ids)
        refuse_repeats(given, name)
        position = dict(zip(given, range(len(given)), strict=True))
        if missing := [label for label in wanted if label not in position]:
            raise ValueError(
                f"{name} lacks the ids {first_labels(missing)}. Give an entry for each object, or "
                "a plain array in their order."
            )
        return array[np.array([position[label] for label in wanted], np.intp)]
    if array.shape == (data.N,):
        return array
    original = data.N + len(data.meta["dropped_ids"])
    if ids is None and array.shape == (original,) and (data.ids < original).all():
        return array[data.ids]
    raise ValueError(
        f"{name} must have one entry for each of the {data.N} objects in the fit, not shape "
        f"{array.shape}. If some were left out, pass a Series indexed by their ids."
    )
