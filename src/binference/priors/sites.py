"""A likelihood summarised bin by bin, near its posterior under a learned concentration."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from binference._types import Array
from binference.priors.base import BARRIER, Evidence
from binference.rows.term import DENSE_LIMIT

_ROUNDS = 25


class Sites(NamedTuple):
    """The approximation ``prod(rho**n * exp(-r * rho))``, in which `n` are effective counts."""

    n: Array
    r: Array

    @classmethod
    def matching(cls, rho: Array, gradient: Array, curvature: Array) -> Sites:
        """Return those with a given gradient and curvature in the logs of the fractions."""
        n = np.maximum(curvature + np.minimum(gradient, 0), np.maximum(gradient, 0))
        return cls(n, (n - gradient) / rho)

    def log_evidence(self, a: Array, base: Array) -> Array:
        """Return the log of their mean under Gamma(a * base, a), for each `a`."""
        alpha, a = np.outer(a, base), a[:, None]
        terms = gammaln(alpha + self.n) - gammaln(alpha) - alpha * np.log1p(self.r / a)
        return (terms - self.n * np.log(a + self.r)).sum(axis=1)


def fit_sites(
    evidence: Evidence, base: Array, grid: Array, log_prior: Array
) -> tuple[Sites, Array, float, float]:
    """Alternate Newton steps in the fractions with updates of u, the log concentration.

    The joint mode would lie in the funnel, so u follows its marginal density on `grid`, from sites
    that match the marginal variances. Those that are returned match the conditional ones.

    Returns
    -------
    sites : Sites
    precision : ndarray
        That of the posterior's log fractions, scaled by the precisions that the sites imply.
    mean, variance : float
        Those of u.
    """
    rho, dense = softmax(evidence.log_values), len(base) <= DENSE_LIMIT
    u, alpha = np.inf, np.full(len(base), BARRIER)
    for _ in range(_ROUNDS if dense else 1):
        gradient, information = evidence.expand(np.log(rho))
        # The data say nothing of a common factor; restore what removing it took from the diagonal.
        detected = rho * evidence.efficiency / (rho @ evidence.efficiency)
        curvature = np.maximum(np.diagonal(information), 0) / np.maximum(1 - detected, 1e-12)
        sites = marginal = Sites.matching(rho, gradient, curvature)
        if dense:
            information = information + curvature.sum() * np.outer(detected, detected)
            variances = np.diagonal(np.linalg.inv(information + np.diag(alpha)))
            marginal = Sites.matching(rho, gradient, 1 / variances - alpha)
        weights = softmax(log_prior + marginal.log_evidence(np.exp(grid), base))
        previous, u = u, float(weights @ grid)
        alpha = np.maximum(np.exp(u) * base, BARRIER)
        if not dense:
            break
        ascent = gradient + alpha - alpha.sum() * rho
        step = np.linalg.solve(information + np.diag(np.maximum(alpha, alpha.sum() * rho)), ascent)
        if ascent @ step < 0.5 and abs(u - previous) < 0.1:
            break
        rho = rho * (1 + step * 0.8 / max(0.8, -step.min()))
        rho /= rho.sum()
    variance = float(weights @ (grid - u) ** 2 + (grid[1] - grid[0]) ** 2 / 12 + 1e-12)
    if not dense:
        return sites, np.ones(len(base)), u, variance
    scale = (curvature + alpha) ** -0.5
    return sites, (information + np.diag(alpha)) * np.outer(scale, scale), u, variance
