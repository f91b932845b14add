"""Partially centred coordinates for a Gaussian field whose scales are inferred.

A coefficient that the data determine should stay put when its prior scale ``s`` changes, and one
that they leave free should follow it; anything else makes a funnel. If the data give it precision
``g``, its posterior has s.d. ``sigma = (g + 1 / s**2) ** -0.5`` and a mean proportional to
``sigma**2``. We sample the standardised deviation from that mean, which does both. A poor guess at
``g`` costs time only, since the Jacobian is exact.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binference._types import Array
from binference.priors.base import Evidence, Frame, Pullback
from binference.priors.counts import counts_frame, is_spiky
from binference.priors.modes import Groups

_MAX_STEPS = 60
_STEP_LENGTHS = 0.5 ** np.arange(12)
_COUNT = 1e3  # a scale enters the soft-plus map as a count this large, clear of the knee's floor


class _Fit(NamedTuple):
    """The mode of the field at the most probable hyperparameters, and the curvatures there."""

    u: Array
    coefficients: Array
    information: Array
    u_precision: Array


class CentredChart:
    """The standardised coefficients of each group given the earlier groups, then `u`, shifted."""

    def __init__(self, mean: Array, groups: Groups, fit: _Fit) -> None:
        self.mean, self.groups, self.ndim = mean, groups, groups.n_modes + len(fit.u)
        self.shift = np.log(_COUNT) - fit.u
        variances = np.exp(2 * groups.log_scales(fit.u)[0])
        self.modes, coefficients = groups.modes.copy(), fit.coefficients.copy()
        self._precision = np.zeros(groups.n_modes)
        couplings: list[tuple[slice, Array]] = []
        information = fit.information
        for group, own in zip(groups.groups[::-1], groups.own_modes[::-1], strict=True):
            modes = self.modes[own]
            if group.spectrum is None:  # one scale for all, so rotate to independent coefficients
                rotation = np.linalg.eigh(modes @ information @ modes.T)[1].T
                modes[:], coefficients[own] = rotation @ modes, rotation @ coefficients[own]
            coupling = modes @ information
            # Redundant modes share what the data fix, and most of their combinations stay free.
            self._precision[own] = np.abs((coupling * modes).sum(axis=1)) / group.redundancy**2
            couplings.insert(0, (own, coupling))
            if own.start:  # the earlier groups see the data with this one integrated out
                covariance = (modes.T * variances[own]) @ modes
                information = _integrated(information, covariance, information)
        self._couplings = [(own, self.modes[: own.start] @ part.T) for own, part in couplings[1:]]
        self._pull = coefficients * (self._precision + 1 / variances)
        for own, coupling in self._couplings:
            self._pull[own] += coefficients[: own.start] @ coupling

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        z, u = self._split(x)
        coefficients, prior_precision, sigma, through_scales = self.coefficients(z, u)

        def pullback(gradient: Array) -> Array:
            variance = sigma * sigma
            prior_pull = coefficients * prior_precision
            total = gradient @ self.modes.T - prior_pull
            for own, coupling in self._couplings[::-1]:
                total[..., : own.start] -= (total[..., own] * variance[..., own]) @ coupling.T
            by_log_sigma = total * (2 * coefficients - sigma * z) + 1
            by_log_scale = by_log_sigma * variance * prior_precision + coefficients * prior_pull - 1
            by_u = through_scales(by_log_scale) + self.groups.hyper_gradient(u)
            return np.concatenate([total * sigma, by_u], axis=-1)

        return self.mean + coefficients @ self.modes, pullback

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the log density of the prior in these coordinates, up to a constant."""
        z, u = self._split(x)
        coefficients, prior_precision, sigma, _ = self.coefficients(z, u)
        terms = np.log(sigma * sigma * prior_precision) - coefficients**2 * prior_precision
        return 0.5 * terms.sum(axis=-1) + self.groups.hyper_log_density(u)

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return the hyperparameters that are inferred, by name."""
        return self.groups.named(self._split(x)[1])

    def coefficients(self, z: Array, u: Array) -> tuple[Array, Array, Array, Pullback]:
        """Return the coefficients, their prior precision, `sigma`, and the scales' pullback."""
        log_scales, through_scales = self.groups.log_scales(u)
        prior_precision = np.exp(-2 * log_scales)
        variance = 1 / (self._precision + prior_precision)
        sigma = np.sqrt(variance)
        coefficients = variance * self._pull + sigma * z
        for own, coupling in self._couplings:
            coefficients[..., own] -= variance[..., own] * (
                coefficients[..., : own.start] @ coupling
            )
        return coefficients, prior_precision, sigma, through_scales

    def _split(self, x: Array) -> tuple[Array, Array]:
        return x[..., : self.groups.n_modes], x[..., self.groups.n_modes :] - self.shift


def centred_frame(mean: Array, groups: Groups, evidence: Evidence, fractions: bool) -> Frame:
    """Return the `CentredChart` around the posterior's mode, or counts for a spiky field."""
    fit = _find_mode(mean, groups, evidence)
    if fractions and is_spiky(groups, fit.u):
        return counts_frame(
            mean, groups, evidence, fit.u, _expand(evidence, evidence.log_values)[1]
        )
    chart, n = CentredChart(mean, groups, fit), groups.n_modes
    moved, prior_precision = chart.coefficients(np.eye(n + 1, n), fit.u)[:2]
    jacobian = moved[:n] - moved[n]
    field = jacobian @ chart.modes
    precision = np.zeros((chart.ndim, chart.ndim))
    precision[:n, :n] = (
        field @ fit.information @ field.T + (jacobian * prior_precision) @ jacobian.T
    )
    precision[n:, n:] = fit.u_precision
    exponents = np.append(np.full(n, np.nan), [prior.exponent for prior in groups.hyperpriors])
    start = np.append(np.zeros(n), fit.u + chart.shift)
    constant = -0.5 * n * np.log(2 * np.pi)
    return Frame(chart, start, precision, exponents, n_informed=chart.ndim, log_constant=constant)


def _find_mode(mean: Array, groups: Groups, evidence: Evidence) -> _Fit:
    """Alternate a Newton step of the field with a step of `u` up its Laplace marginal."""
    modes, u = groups.modes, groups.medians
    variances = np.exp(2 * groups.log_scales(u)[0])
    coefficients = _newton(evidence, mean, evidence.log_values - mean, modes, variances)[0]
    for _ in range(_MAX_STEPS):
        log_scales, through_scales = groups.log_scales(u)
        variances, field = np.exp(2 * log_scales), coefficients @ modes
        newton, determined, information = _newton(evidence, mean, field, modes, variances)
        trials = coefficients + np.append(_STEP_LENGTHS, 0)[:, None] * (newton - coefficients)
        with np.errstate(all="ignore"):
            heights = evidence.value(mean + trials @ modes) - 0.5 * (trials**2 / variances).sum(1)
        best = np.nanargmax(heights)
        coefficients, gain = trials[best], heights[best] - heights[-1]

        ascent = through_scales(newton**2 / variances - determined) + groups.hyper_gradient(u)
        slopes = groups.log_scales(np.tile(u, (groups.n_modes, 1)))[1](np.eye(groups.n_modes))
        own = (groups.hyper_gradient(u - 0.5) - groups.hyper_gradient(u + 0.5)) + 0.5
        u_precision = 2 * (slopes.T * np.abs(determined)) @ slopes + np.diag(own)
        fit = _Fit(u, coefficients, information, u_precision)
        step = np.linalg.solve(u_precision, ascent)
        if gain < 0.05 and ascent @ step < 0.02:
            break
        if gain < 10 + groups.n_modes:  # otherwise the expansion is too far out to judge `u`
            u = u + step / max(1, np.abs(step).max(initial=0))
            coefficients = coefficients * np.minimum(
                1, np.exp(groups.log_scales(u)[0] - log_scales + 1)
            )
    return fit


def _newton(
    evidence: Evidence, mean: Array, field: Array, modes: Array, variances: Array
) -> tuple[Array, Array, Array]:
    """Solve the Gaussian problem that matches the likelihood at `field`.

    Return the coefficients, the share of each one's variance that the data remove, and the
    positive part of the likelihood's curvature.
    """
    gradient, information = _expand(evidence, mean + field)
    terms = np.column_stack([information, information @ field + gradient])
    solved = modes @ _integrated(information, (modes.T * variances) @ modes, terms)
    return variances * solved[:, -1], variances * (solved[:, :-1] * modes).sum(axis=1), information


def _expand(evidence: Evidence, log_values: Array) -> tuple[Array, Array]:
    """Return the likelihood's gradient, and the positive part of its curvature."""
    gradient, curvature = evidence.expand(log_values)
    values, vectors = np.linalg.eigh(curvature)
    return gradient, (vectors * np.maximum(values, 0)) @ vectors.T


def _integrated(information: Array, covariance: Array, terms: Array) -> Array:
    """Return what is left of a precision or pull, once a field of `covariance` can absorb it."""
    return np.linalg.solve(np.eye(len(information)) + information @ covariance, terms)
