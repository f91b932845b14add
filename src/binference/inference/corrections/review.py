"""The order of the checks, and the account of what they did."""

from __future__ import annotations

import numpy as np

from binference._threads import one_blas_thread
from binference._types import Array
from binference.inference.corrections.guards import guarded
from binference.inference.corrections.probe import Builder, Probe, Refusal, pilot
from binference.inference.corrections.refinement import finer_basis
from binference.inference.corrections.rounding import require_precision
from binference.inference.corrections.samples import debiased
from binference.inference.corrections.sandwich import effective
from binference.inputs.amendments import amend, outer_source
from binference.inputs.sampled.term import knows_noise
from binference.model import PopulationModel

_LAZY_ENTRIES = 1 << 22  # of the subset by which lazy rows are judged


def corrected(
    model: PopulationModel, build: Builder, limits: Array | None, refusal: Refusal
) -> tuple[PopulationModel, list[str]]:
    """Return the model that the data call for, and a sentence for each change.

    Parameters
    ----------
    model : PopulationModel
    build : callable
        Makes the model of other likelihoods.
    limits : ndarray or None
        The hard bounds, as from `guards.read_bounds`.
    refusal : callable
        The engine's: says why it cannot serve a model.
    """
    data = model.likelihoods
    rounded = "log_resolution" in data._converted.meta
    within = outer_source(data) is not None and data.bins.ordered
    if data.amendments or not data.N or not (rounded or within or knows_noise(data)):
        return model, []
    with one_blas_thread(), np.errstate(all="ignore"):
        few = build(pilot(data, _LAZY_ENTRIES // data.rows.width)) if data.rows.lazy else model
        plain = Probe(effective(few, build), build)
        require_precision(plain)
        probe = debiased(_reshaped(plain, limits, data.N), plain.data, refusal)
        if probe is plain:
            return model, []
        account = _account(plain, probe)
    if plain.model is model:
        return probe.model, account
    return build(amend(data, probe.data.amendments)), account


def _reshaped(plain: Probe, limits: Array | None, n_rows: int) -> Probe:
    probe = guarded(plain, limits)
    if finer := finer_basis(probe, n_rows):
        # Guard cells may only have made up for a slope in the last bin.
        probe = guarded(plain.amended(finer), limits)
    return probe


def _account(plain: Probe, probe: Probe) -> list[str]:
    data, sentences = probe.data, []
    if n_guards := sum(part.guard for part in data.backgrounds):
        outside = probe.centre.rates[-n_guards:].sum()
        share = outside / (outside + probe.counts.sum())
        sentences.append(
            f"The population runs past the bins: about {100 * share:.2g}% of its detected objects "
            f"lie outside, in {n_guards} guard cells. The fractions are those within the bins."
        )
    if data.basis != plain.data.basis:
        shape = "linear" if data.basis.order else "flat"
        sentences.append(
            f"The population is not flat within the bins, so it was fitted as {shape} in "
            + (f"{data.basis.resolution} parts of each." if data.basis.resolution > 1 else "each.")
        )
    if data.amendments.keys() & {"few_samples", "tilt"}:
        tilted = "tilt" in data.amendments
        partly = ", to first order and on the scales that they resolve" if tilted else ""
        sentences.append(f"The noise of each object's few samples was corrected for{partly}.")
    moved = (plain.shift(probe.fractions - plain.fractions)).max()
    return [*sentences, f"This moved the population by up to {moved:.1f} standard deviations."]
