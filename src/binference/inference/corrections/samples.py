"""The correction for few samples per object, and the test that it suffices.

Noise in the rows acts as false information that the population is the interim prior. The term of
`rows.noisy` takes that information away, but not the noise in the likelihood's slope. Where it
was most of the information, as for ripples finer than the errors, the term would let the fit chase
that noise. So it is used only if the noise is minor in every direction; otherwise the columns are
tilted, to undo the bias in just those directions that the data resolve.
"""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from binference._types import Array
from binference.inference.corrections.probe import Probe, Refusal, pilot, worst_bins
from binference.inputs import Likelihoods
from binference.inputs.amendments import Recipe, amend
from binference.inputs.sampled.term import knows_noise, likelihood_term
from binference.model import squares
from binference.rows.term import FixedRows

_TERM = {"few_samples": True}
_SHIFT = 0.3  # in s.d., from which a correction is made
_UNSETTLED = 1.5  # in s.d., on half the samples; under the term a third of this remains in the fit
_MINOR, _MOST = 0.3, 0.65  # shares of the information in one direction
_SIGNIFICANT = 3.0


class _Modes(NamedTuple):
    """Directions in the log rates, each one s.d. long, and the noise's share of the information."""

    directions: Array
    shares: Array

    def pulls(self, probe: Probe, slope: Array) -> Array:
        """Return a change in the likelihood's slope, along each direction."""
        return self.directions @ (slope * probe.centre.rates)

    def step(self, pulls: Array) -> Array:
        """Return the Newton step in the log rates, under the true information alone."""
        return pulls / (1 - np.minimum(self.shares, _MOST)) @ self.directions


def debiased(probe: Probe, given: Likelihoods, refusal: Refusal) -> Probe:
    """Return the probe with the correction for few samples, if that moves the answer.

    `given` is the catalogue before any correction. An engine whose `refusal` is of the term alone
    gets the tilt.
    """
    data, centre = probe.data, probe.centre
    if not knows_noise(data):
        return probe
    few, design = pilot(data, max(500, data.N // 20)), probe.model.layout.design
    terms = likelihood_term(amend(few, _TERM), design), FixedRows(few.rows, design)
    slope = np.subtract(*(term.gradient(centre.rates) for term in terms)) * data.W / few.W
    if probe.shift(probe.newton(slope)).max() < _SHIFT:
        return probe
    exact = probe.amended(_TERM)
    if probe.root.ndim == 1:
        _refuse(
            probe, probe.shift(probe.newton(exact.model.term.gradient(centre.rates) - centre.slope))
        )
        return probe
    true = exact.model.term.expand(centre.rates)
    noise = squares.scaled(centre.curvature - true.curvature, centre.rates)
    shares, turn = np.linalg.eigh(probe.root @ noise @ probe.root.T)
    modes = _Modes(turn.T @ probe.root, shares)
    pulls = modes.pulls(probe, true.slope - centre.slope)
    # The noise alone gives a pull of about the share.
    biased = (shares < _MINOR) | (np.abs(pulls) > _SIGNIFICANT * shares)
    resolved = biased & (shares < _MOST)
    _refuse(probe, probe.shift(probe.change(modes.step(pulls * (biased & ~resolved)))))
    step = modes.step(pulls * resolved)
    if (moved := probe.shift(probe.change(step)).max()) < _SHIFT:
        return probe
    minor = shares.max() < _MINOR
    if data.source is not None:
        rates = centre.rates * np.exp(np.clip(step, -1, 1))
        halves = [likelihood_term(_half(given, data, first), design) for first in (0, 1)]
        # Their mean is free of first-order noise, so that only bias remains.
        slope = np.mean([half.gradient(rates) * data.W / half.total for half in halves], axis=0)
        pulls = modes.pulls(probe, slope - exact.model.term.gradient(rates))
        left = probe.shift(probe.change(modes.step(pulls * resolved)))
        # Where noise is not minor, the bias falls so slowly with the samples that 1.5 times this
        # remains. Where little was removed, it is chance.
        _refuse(probe, left if minor else np.maximum(left, 1.5 * np.minimum(left, moved)))
    if minor and refusal(exact.model) == refusal(probe.model):
        return exact
    return probe.amended(_tilt(probe, step))


def _tilt(probe: Probe, step: Array) -> Recipe:
    """Return the log factors on the columns that move the centre by `step`.

    Factors pull on the log rates through the missing information, the covariance of the counts.
    """
    rates, slope, curvature = probe.centre
    counts = rates * slope
    missing = np.diag(1.01 * counts + 1) - squares.scaled(curvature, rates)
    logs = np.linalg.solve(missing, probe.precision @ step)
    design = probe.model.layout.design
    return {"tilt": np.where(design.factor > 0, logs[design.owner], 0.0).tolist()}


def _refuse(probe: Probe, shift: Array) -> None:
    if shift.max() > _UNSETTLED:
        raise ValueError(
            f"There are too few samples of each object for {probe.data.N} objects. Their noise "
            f"moves the population by {shift.max():.1f} s.d. more than can be corrected (most in "
            f"{worst_bins(probe.data.bins, shift)}). Draw more samples, use wider bins, or fit a "
            "density to each object's samples. corrections=False gives the fit that is biased "
            "towards the interim prior."
        )


def _half(given: Likelihoods, amended: Likelihoods, first: int) -> Likelihoods:
    """Convert every other sample, and leave out the objects that then have no likelihood."""
    source: Any = given.source
    half = copy(given)
    half.source, half.weights = source.every_other(first), amended.weights
    half._convert_again(amended.basis)
    half = amend(half, {"guards": amended.amendments.get("guards", [])} | _TERM)
    return half.subset(half.values @ half._visible(np.zeros(half.shape[1], bool)) > 0)
