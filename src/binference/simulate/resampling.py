"""Catalogues drawn from real objects whose truth is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from binference._checks import as_count, as_float, refuse
from binference._types import Seed
from binference.bins.per_bin import refuse_bins
from binference.inputs import Likelihoods
from binference.inputs.objects import align
from binference.priors import PopulationPrior
from binference.simulate.detection import efficiencies
from binference.simulate.mock import Mock, truth_of
from binference.simulate.shapes import masses


def resampled(
    likelihoods: Likelihoods, true: Any, prevalences: Any, n: int
) -> Callable[[Seed], Mock]:
    """Return a simulator that draws labelled objects, with replacement, at chosen prevalences.

    Mocks have the right likelihoods by construction. With this simulator,
    `binference.validation.coverage` tests your own. The labelled set stands in for all objects of
    its bins, so its own sampling error looks like miscalibration unless it has several times more
    of each bin than a catalogue takes. It must be held out from any training.

    Parameters
    ----------
    likelihoods : Likelihoods
        Those of the labelled objects. Weights set their chances within a bin, and any selection
        thins the prevalences.
    true : array_like of shape (N,) or (N, ndim)
        Their true labels or values. A Series is matched to the ids.
    prevalences : array_like, mapping, PopulationPrior or list of mappings
        The true fractions, in any form of `population`; several, as rows of shape (M, K) or a
        list of mappings, of which each catalogue takes one at random; or a prior to draw from.
    n : int
        The number of objects in each catalogue.

    Returns
    -------
    callable
        ``simulate(rng)`` gives a `Mock`, whose `measurements` are positions in the labelled set.
        Its likelihoods hold each object once, with the number of copies as its weight.

    Examples
    --------
    >>> labelled = Likelihoods([[0.9, 0.2], [0.7, 0.4], [0.1, 0.8]])
    >>> resampled(labelled, [0, 0, 1], [0, 1], n=10)(0).truth.counts
    array([ 0, 10])
    """
    if not isinstance(likelihoods, Likelihoods):
        raise TypeError(
            "likelihoods must be Likelihoods. For a classifier's output, use "
            "Likelihoods.from_table(posteriors, interim=training_prevalences)."
        )
    n, bins, true = as_count(n, "n"), likelihoods.bins, _aligned(true, likelihoods)
    labels = bins.index(true)
    refuse(labels < 0, None, "true is in no bin", "Remove those objects, or correct the labels.")
    held = np.bincount(labels, likelihoods.weights, bins.K)
    within, efficiency = likelihoods.weights / held[labels], efficiencies(likelihoods)
    choices = _choices(prevalences, likelihoods)
    wanted = np.ones(bins.K, bool) if choices is None else choices.any(axis=0)
    missing = wanted & (efficiency > 0) & (held == 0)
    refuse_bins(missing, bins, "There is no labelled object", "Give those bins a prevalence of 0.")
    bound = prevalences.bind(bins) if choices is None else None

    def simulate(rng: Seed = None) -> Mock:
        generator = np.random.default_rng(rng)
        rho = generator.choice(choices) if bound is None else bound.sample(1, generator)[0]
        chances = (rho * efficiency)[labels] * within
        if not chances.any():
            raise ValueError("The selection is zero wherever prevalences is not.")
        index = np.sort(generator.choice(len(labels), n, p=chances / chances.sum()))
        rows, copies = np.unique(index, return_counts=True)
        values = as_float(true, "true")[index] if bins.ordered else None
        truth = truth_of(bins, rho / rho.sum(), labels[index], values)
        return Mock(likelihoods.subset(rows).with_weights(copies), bins, truth, index)

    return simulate


def _aligned(true: Any, likelihoods: Likelihoods) -> Any:
    true = align(true, likelihoods._labels, "true")
    if len(true) != likelihoods.N:
        raise ValueError(
            f"true has {len(true)} entries for {likelihoods.N} objects. Pass one for each that "
            "was kept; `likelihoods.ids` says which those are."
        )
    return true


def _choices(prevalences: Any, likelihoods: Likelihoods) -> Any:
    """Return the prevalences as rows, or None if they are to be drawn from a prior."""
    bins = likelihoods.bins
    if isinstance(prevalences, PopulationPrior):
        return None
    if hasattr(prevalences, "iterrows"):
        prevalences = [row for _, row in prevalences.iterrows()]
    listed = isinstance(prevalences, list | tuple | np.ndarray) and len(prevalences) > 0
    several = listed and not np.isscalar(prevalences[0])
    several = several and not (bins.ndim > 1 and np.shape(prevalences) == bins.shape)
    rows = prevalences if several else [prevalences]
    return np.array([masses(row, bins, bins, "prevalences") for row in rows])
