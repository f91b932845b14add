"""The arguments of a fit, as `Observations`."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_float, refuse
from binference._labels import axis_labels, order_coordinates
from binference._types import Array
from binference.inputs import Likelihoods, Selection
from binference.inputs.objects import per_object
from binference.mixtures.binned import Binned
from binference.mixtures.family import Family
from binference.mixtures.noisy import Noisy
from binference.mixtures.normal import Normal
from binference.mixtures.observations import Coarse, Exact, Observations
from binference.mixtures.selected import Selected
from binference.model.uncertain import uncertain_names

MAX_DIMENSIONS = 30  # a normal component then has 495 parameters
MAX_COVARIANCES = 10_000_000  # numbers in those of all errors; each chain works on several copies
FEWEST_COARSE = 5000  # below this, a pass over all objects costs little more than a proposal


def read_values(
    family: Family, data: Any, errors: Any, selection: Any, selection_mode: str | None
) -> Observations:
    """Read exact or noisy values."""
    given = as_float(data, "data")
    if given.ndim not in (1, 2) or not given.size or given[0].size > MAX_DIMENSIONS:
        raise ValueError(
            f"data has shape {given.shape}. Pass Likelihoods, or values of shape (N,) or (N, ndim) "
            f"with at least one object and at most {MAX_DIMENSIONS} dimensions."
        )
    refuse(~np.isfinite(given), given, "data is missing or infinite", "Remove those objects.")
    values = given.reshape(len(given), -1).copy()
    family = family.for_data(values, np.array([values.min(axis=0), values.max(axis=0)]))
    if errors is None:
        family.check_values(values)
        detected = Exact(family, values)
        if values.shape[1] == 1 and len(values) >= FEWEST_COARSE:
            detected.coarse = Coarse(family, values)
        if callable(selection) and selection_mode is None:
            selection_mode = "on_truth"  # without errors, the two modes agree
    elif isinstance(family, Normal):
        detected = Noisy(family, values, _covariances(errors, data, given.shape))
    else:
        raise ValueError(
            f"errors needs the Normal family, not {type(family).__name__}. For another, pass "
            "Likelihoods.from_gaussian(data, errors, bins) as the data."
        )
    if (selection := Selection.coerce(selection, selection_mode)) is None:
        return detected
    functions = all(callable(factor.values) for factor in selection.factors.values())
    if not functions or selection.scale != "probability":
        raise ValueError(
            "For values, selection must be a function that gives the probability of detection. "
            "For one that is per bin, relative or an exposure, pass Likelihoods as the data."
        )
    return Selected(detected, selection)


def read_rows(
    family: Family, data: Likelihoods, selection: Any, selection_mode: str | None, fix_inputs: bool
) -> Binned:
    """Read likelihoods on bins."""
    if selection is not None or selection_mode is not None:
        data = data.with_selection(selection, selection_mode)
    data.bins.require_ordered("infer_mixture")
    if not data.N:
        raise ValueError("data holds no objects, and a mixture needs at least one.")
    if data.fractional:
        raise ValueError(
            "data has fractional weights, but a partition needs whole objects. Model the "
            "incompleteness with selection= instead."
        )
    if data.backgrounds:
        raise ValueError(
            "data has a background, which a mixture cannot fit. Leave it out, so that broad "
            "components take its place, or use infer."
        )
    if not fix_inputs and (uncertain := uncertain_names(data, ())):
        raise ValueError(
            f"A mixture cannot propagate the uncertainty of {', '.join(uncertain)}. Pass "
            "fix_inputs=True to take them as exact."
        )
    return Binned(family, data)


def _covariances(errors: Any, data: Any, shape: tuple[int, ...]) -> Array:
    n, ndim = (*shape, 1)[:2]
    if n * ndim**2 > MAX_COVARIANCES:
        raise ValueError(
            f"With errors in {ndim} dimensions, at most {MAX_COVARIANCES // ndim**2} objects fit "
            f"in memory, not {n}. Fit a random sample of them, or fewer columns."
        )
    if len(shape) == 2 and (columns := axis_labels(data, 1)) is not None:
        errors = order_coordinates(errors, list(columns))
    matrices = np.ndim(errors) == 3
    ids = axis_labels(data, 0) if np.shape(errors)[:1] == (n,) or isinstance(errors, dict) else None
    given = per_object(errors, "errors", ids, (n, ndim, ndim) if matrices else shape)
    way_out = "For objects or axes that were not measured, use Likelihoods.from_gaussian."
    refuse(~np.isfinite(given), given, "errors is missing or infinite", way_out)
    if not matrices:
        refuse(given < 0, given, "errors is negative", "Pass standard deviations.")
        return given.reshape(n, ndim, 1) ** 2 * np.eye(ndim)
    widths = np.sqrt(np.abs(np.diagonal(given, 0, 1, 2))).clip(1e-150)
    scaled = given / widths[:, None] / widths[..., None]
    bad = (np.abs(scaled - scaled.mT).max(axis=(1, 2)) > 1e-5) | (
        np.linalg.eigvalsh(scaled)[:, 0] < -1e-6
    )
    refuse(bad, None, "errors is not a covariance matrix", "Each must be positive semi-definite.")
    return (given + given.mT) / 2
