"""`infer_groups`."""

from __future__ import annotations

import warnings
from typing import Any

from binference._types import Seed
from binference.errors import BinferenceWarning, warn
from binference.inference.call import infer
from binference.inputs import Likelihoods
from binference.priors import PopulationPrior
from binference.results.objects.subsets import read_subsets
from binference.samplers.checkpoint import as_generator

_MODEL_OPTIONS = ("selection", "selection_mode", "systematics", "fix_inputs", "rng")


def infer_groups(
    likelihoods: Any,
    groups: Any,
    prior: PopulationPrior | None = None,
    *,
    bins: Any = None,
    interim: Any = None,
    background: Any = None,
    rng: Seed = None,
    **options: Any,
) -> dict[Any, Any]:
    """Infer a separate population for each group of objects, all over the same bins.

    This is for samples of different populations, such as fisheries or surveys. Subsets that were
    cut on the measurement, such as tomographic bins, would be biased: fit their parent catalogue,
    and use ``realized_counts(groups=...)``.

    Parameters
    ----------
    likelihoods, prior, bins, interim, background
        As for `infer`. Each group has its own count of every background.
    groups : array_like, Series, dict or DataFrame
        A label for each object (a missing one means no group), or a boolean mask for each group.
        An empty group, such as an unused pandas category, gets the prior, with a warning.
    rng : int or numpy.random.Generator, optional
    **options
        The other arguments of `infer`, for every group.

    Returns
    -------
    dict
        The result of each group, by its label.

    Examples
    --------
    >>> import numpy as np
    >>> from binference import Likelihoods, infer_groups
    >>> lk = Likelihoods(np.eye(2)[[0, 1, 0, 1]], weights=[900, 100, 200, 800])
    >>> fits = infer_groups(lk, ["north", "north", "south", "south"], rng=0)
    >>> fits["south"].mean.round(1)
    array([0.2, 0.8])
    """
    data = Likelihoods.coerce(likelihoods, bins=bins, interim=interim)
    if "response" in data.meta:
        raise ValueError(
            "The rows of from_binned are measured bins, and a group of them is no sample. Make "
            "Likelihoods.from_binned for each group's counts, and call infer on each."
        )
    if background is not None:
        data = data.with_background(background)
    subsets = read_subsets(groups, data)
    streams = as_generator(rng).spawn(len(subsets))
    return {
        label: _fit(label, data.subset(positions), prior, options | {"rng": stream})
        for (label, positions), stream in zip(subsets.items(), streams, strict=True)
    }


def _fit(
    label: Any, data: Likelihoods, prior: PopulationPrior | None, options: dict[str, Any]
) -> Any:
    """Fit one group, and name it in whatever the fit reports."""
    if not data.N and options.get("method") == "bootstrap":  # it has nothing to resample
        options = {name: options[name] for name in _MODEL_OPTIONS if name in options}
    with warnings.catch_warnings(record=True, action="always", category=BinferenceWarning) as found:
        try:
            result = infer(data, prior, **options)
        except Exception as error:
            error.add_note(f"This was in the fit of the group {label!r}.")
            raise
    for each in found:
        if issubclass(each.category, BinferenceWarning):
            warn(f"Group {label!r}: {each.message}", each.category)
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    return result
