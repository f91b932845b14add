"""What a result holds, and its form in a file. The format is set out in docs/mixtures.md."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, NamedTuple, NoReturn

import numpy as np

from binference._archive import storable
from binference._types import Array
from binference.bins import Bins
from binference.inputs import Likelihoods
from binference.mixtures.domain import Domain
from binference.mixtures.family import Family
from binference.mixtures.normal import Normal
from binference.mixtures.poisson import Poisson
from binference.results.storage import bins_from, bins_record

_FAMILIES: dict[str, type[Normal | Poisson]] = {"normal": Normal, "poisson": Poisson}


class Draws(NamedTuple):
    """The draws of a run. The field names are those in a file.

    `weights`, `parameters` and `sizes` list the components of every draw, chain after chain.
    `partitions` has a row of labels for some of the draws. The rest are (chains, draws, ...).
    """

    n_components: Array
    weights: Array
    parameters: Array
    sizes: Array
    hyperparameters: Array
    concentration: Array
    log_likelihood: Array
    partitions: Array

    @classmethod
    def of(cls, draws: list[Draws]) -> Draws:
        """Join the draws of single steps, which have no axis for the draws."""
        counts, *components, hyper, concentration, log_likelihood, labels = zip(*draws, strict=True)
        chain = np.tile(np.arange(len(counts[0])), len(draws)).repeat(np.concatenate(counts))
        order = np.argsort(chain, kind="stable")
        flat = [np.concatenate(part)[order] for part in components]
        stacked = [np.stack(part, axis=1) for part in (hyper, concentration, log_likelihood)]
        return cls._make([np.stack(counts, axis=1), *flat, *stacked, np.concatenate(labels)])

    @property
    def owner(self) -> Array:
        """The draw of each component."""
        return np.arange(self.n_components.size).repeat(self.n_components.ravel())


class Description(NamedTuple):
    """All that a result knows of its data.

    `selection` is None, the scale of a selection on bins, or "function" for one on values.
    """

    family: Family
    ids: Array
    n_objects: float
    names: tuple[Any, ...]
    limits: Array
    selection: str | None
    domain: Domain | None = None
    bins: Bins | None = None
    rows: Likelihoods | None = None


class ForeignFamily(Family):
    """Stands for a user's family in a loaded result, since a file holds no code."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _absent(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(
            f"This needs the family {self.name}, which a file cannot hold. Set result.family to "
            "it first."
        )

    log_density = draw_prior = log_prior = spread = log_masses = _absent

    def __repr__(self) -> str:
        return self.name


def to_record(draws: Draws, description: Description, info: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a file."""
    family, domain = description.family, description.domain
    kinds = {cls: kind for kind, cls in _FAMILIES.items()}
    known = isinstance(family, Normal | Poisson) and type(family) in kinds
    return {
        "draws": draws._asdict(),
        "family": (
            {"kind": kinds[type(family)], "settings": asdict(family)}  # type: ignore[index,call-overload]
            if known
            else {"kind": "other", "name": getattr(family, "name", type(family).__name__)}
        ),
        "ids": storable(description.ids),
        "n_objects": description.n_objects,
        "axis_names": storable(list(description.names)),
        "limits": description.limits,
        "selection": description.selection,
        "cells": None if domain is None else bins_record(domain.cells),
        "efficiency": None if domain is None else domain.efficiency,
        "bins": None if description.bins is None else bins_record(description.bins),
        "info": storable(info),
    }


def from_record(content: dict[str, Any]) -> tuple[Draws, Description, dict[str, Any]]:
    """Undo `to_record`."""
    draws, saved = Draws(*(content["draws"][name] for name in Draws._fields)), content["family"]
    if {len(draws.weights), len(draws.parameters), len(draws.sizes)} != {draws.n_components.sum()}:
        raise ValueError("the components do not match their counts")
    other = saved["kind"] == "other"
    cells, bins = (content[name] and bins_from(content[name]) for name in ("cells", "bins"))
    description = Description(
        ForeignFamily(saved["name"]) if other else _FAMILIES[saved["kind"]](**saved["settings"]),
        content["ids"],
        content["n_objects"],
        tuple(content["axis_names"]),
        content["limits"],
        content["selection"],
        None if cells is None else Domain(cells, content["efficiency"]),
        bins,
    )
    return draws, description, content["info"]
