"""The posteriors that a pipeline would publish for each object, and draws from them."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count, refuse
from binference._types import Array
from binference.inputs import Likelihoods
from binference.simulate.shapes import masses

_CELLS = 256  # samples are flat within at least this many cells


def published(
    likelihoods: Likelihoods, interim: Any, n_samples: int | None, rng: np.random.Generator
) -> dict[str, Any]:
    """Return the `posteriors`, `interim` and `samples` of a mock that has no selection yet."""
    if interim is None and n_samples is None:
        return {}
    bins = likelihoods.bins
    interim = masses("flat" if interim is None else interim, bins, bins, "interim")
    found = {"interim": interim, "posteriors": _posteriors(likelihoods, interim)}
    if n_samples is not None:
        found["samples"] = _samples(likelihoods, interim, as_count(n_samples, "n_samples"), rng)
    return found


def _posteriors(likelihoods: Likelihoods, prior: Array) -> Array:
    joint = likelihoods.to_dense().values * prior
    totals = joint.sum(axis=1, keepdims=True)
    refuse(totals[:, 0] == 0, None, "interim rules out the object", "Give every bin some mass.")
    return joint / totals


def _samples(
    likelihoods: Likelihoods, interim: Array, n_samples: int, rng: np.random.Generator
) -> Array:
    bins = likelihoods.bins
    if not bins.ordered:
        index = _choices(_posteriors(likelihoods, interim), n_samples, rng)
        return np.array(bins.labels, object)[index]
    cells, parents = bins.refine(1 + int((_CELLS / bins.K) ** (1 / bins.ndim)))
    index = _choices(_posteriors(likelihoods.on_basis(cells), interim[parents]), n_samples, rng)
    return cells.points(index, rng.random((*index.shape, bins.ndim)))


def _choices(probabilities: Array, n: int, rng: np.random.Generator) -> Array:
    """Draw `n` columns for each row, in random order."""
    counts = rng.multinomial(n, probabilities)
    rows, columns = np.nonzero(counts)
    return rng.permuted(columns.repeat(counts[rows, columns]).reshape(-1, n), axis=1)
