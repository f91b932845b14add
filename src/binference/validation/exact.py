"""The posterior of two or three fractions, by quadrature.

Each bin in turn is broken off the stick first, and the split of the rest is integrated out. A
break is integrated in ``y = arcsinh(logit(share))``, which reaches the fractions of exp(-10000)
that a concentration of 0.001 allows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit

from binference._checks import as_count, as_float, refuse
from binference._types import Array
from binference.model import PopulationModel
from binference.priors import PopulationPrior
from binference.priors.kernel import KernelPrior
from binference.validation.panels import ORDER, Panels, integrate

_CHUNK = 1 << 16
_LOG_TINY = -340.0  # the lowest logit at which a product of two shares does not underflow
_LOST_MASS = 1e-6


class ExactPosterior:
    """The marginal posteriors of the fractions; `exact_posterior` returns one.

    Attributes
    ----------
    mean, std : ndarray of shape (K,)
    cov : ndarray of shape (K, K)
    log_evidence : float
        The log of the prior mean of the likelihood, with the rows on the scale they were given.
    """

    def __init__(self, marginals: list[Panels], log_evidence: float) -> None:
        self._cdfs, self.log_evidence = [part.cdf() for part in marginals], log_evidence
        self.mean, variance = np.array([_moments(part) for part in marginals] or [(1.0, 0.0)]).T
        self.std = np.sqrt(variance)
        # The fractions sum to one, so up to K = 3 their variances fix their covariances.
        self.cov = variance.sum() / 2 - variance - variance[:, None]
        np.fill_diagonal(self.cov, variance)

    def cdf(self, fractions: Any) -> Array:
        """Return each bin's probability of being at most `fractions`, of shape (..., K)."""
        fractions = as_float(fractions, "fractions") * np.ones(len(self.mean))
        if not self._cdfs:
            return 1.0 * (fractions >= 1)
        return self._share_below(np.arcsinh(logit(np.clip(fractions, 0, 1))))

    def quantile(self, q: Any) -> Array:
        """Return the quantiles `q`, between 0 and 1, of each bin: shape ``(*q.shape, K)``."""
        q = as_float(q, "q")
        refuse(~((q >= 0) & (q <= 1)), q, "q is not between 0 and 1", "Write 0.95 for 95%.")
        y = np.zeros((*q.shape, len(self.mean)))
        if not self._cdfs:
            return y + 1
        for step in 2.0 ** np.arange(5, -45, -1):
            y += np.where(self._share_below(y) < q[..., None], step, -step)
        return expit(np.sinh(y))

    def _share_below(self, y: Array) -> Array:
        return np.stack([cdf(y[..., k]) for k, cdf in enumerate(self._cdfs)], -1)


def exact_posterior(
    likelihoods: Any, prior: PopulationPrior | None = None, n_grid: int = 200
) -> ExactPosterior:
    """Compute the posterior of up to three fractions by adaptive quadrature.

    It shares no likelihood code with the samplers, and so can check them. It takes about
    ``10 * n_grid**2`` logarithms for each row. A tallied selection or response is taken as exact.

    Parameters
    ----------
    likelihoods : Likelihoods, array_like of shape (N, K) or PopulationModel
        On plain bins that can all be seen, and without backgrounds.
    prior : PopulationPrior, optional
        A prior on fractions that has a density. A model brings its own.
    n_grid : int
        The nodes on each axis at the start. More are added wherever they are needed.

    Returns
    -------
    ExactPosterior

    Examples
    --------
    >>> from binference import Dirichlet, Likelihoods
    >>> exact = exact_posterior(Likelihoods([[1, 0], [1, 1]]), Dirichlet(1))  # Beta(2, 1)
    >>> exact.mean.round(4), exact.quantile(0.25).round(4)
    (array([0.6667, 0.3333]), array([0.5  , 0.134]))
    >>> print(np.exp(exact.log_evidence).round(6))
    0.5
    """
    n_panels = as_count(n_grid, "n_grid", 4 * ORDER) // ORDER
    model = _as_model(likelihoods, prior)
    log_likelihood, size = _log_likelihood(model), model.bins.K
    if size == 1:
        return ExactPosterior([], float(log_likelihood(np.zeros((1, 1)))[0]))
    log_prior, reach = _log_prior(model)
    edges = np.arcsinh(reach) * np.linspace(-1, 1, n_panels + 1)

    def log_joint(logs: Array) -> Array:
        return log_prior(logs) + log_likelihood(logs)

    marginals = [_marginal(log_joint, k, size, edges) for k in range(size)]
    for part in marginals:
        if part.cdf()(np.arcsinh(-0.9 * np.array(reach))) > _LOST_MASS:
            raise ValueError(
                f"prior={model.prior} puts mass on fractions too small for its density to be "
                "evaluated. Use larger concentrations."
            )
    return ExactPosterior(marginals, float(marginals[0].log_integrals()[0]))


def _as_model(given: Any, prior: PopulationPrior | None) -> PopulationModel:
    if isinstance(given, PopulationModel) and prior is not None:
        raise ValueError("A model has its own prior. Leave prior out, or pass model.likelihoods.")
    model = given if isinstance(given, PopulationModel) else PopulationModel(given, prior)
    needs = {
        f"at most 3 bins, not {model.bins.K}": model.bins.K <= 3,
        "plain bins, not a finer Basis": model.basis.trivial,
        "a catalogue without backgrounds": not model.likelihoods.backgrounds,
        "bins that can all be seen": not model.layout.unconstrained.any(),
        "a prior on fractions": model.bound_prior.kind == "fractions",
        "a prior with a closed-form density": model.bound_prior.has_density,
    }
    for need, met in needs.items():
        if not met:
            raise ValueError(f"exact_posterior needs {need}. For other models use infer.")
    return model


def _log_likelihood(model: PopulationModel) -> Callable[[Array], Array]:
    """Return ``sum_i w_i log(L_i . rho / S . rho)`` as a function of a batch of log fractions."""
    data = model.likelihoods
    tilt = efficiency = np.ones(data.K)
    if data.selection is not None:
        tilt, efficiency = data.selection.on_pieces(data.bins)
    rows = np.vstack([data.to_dense().values * tilt, efficiency])
    weights = np.append(data.weights, -data.W)
    # Factoring out the largest fraction that a row touches keeps its sum from underflowing.
    supports, group = np.unique(rows > 0, axis=0, return_inverse=True)

    def evaluate(logs: Array) -> Array:
        total = np.full(len(logs), data.weights @ data.log_scale)
        for index, support in enumerate(supports):
            own, powers = rows[group == index][:, support], weights[group == index]
            touched = np.ascontiguousarray(logs.T[support])
            top = touched.max(axis=0)
            scaled, step = np.exp(touched - top).T, max(1, _CHUNK // len(own))
            total += powers.sum() * top
            for start in range(0, len(logs), step):
                total[start : start + step] += np.log(scaled[start : start + step] @ own.T) @ powers
        return total

    return evaluate


def _log_prior(model: PopulationModel) -> tuple[Callable[[Array], Array], float]:
    """Return the log density of the breaks' logits, and the logit out to which to integrate."""
    prior = model.bound_prior
    if isinstance(prior, KernelPrior):
        reach = max(-_LOG_TINY, 40 / float(np.nanmin(prior.exponents, initial=1.0)))
        return lambda logs: prior.log_kernel(logs) + prior.log_constant, reach
    return lambda logs: prior.log_density(np.exp(logs)) + logs.sum(axis=1), -_LOG_TINY


def _marginal(log_joint: Callable[[Array], Array], k: int, size: int, edges: Array) -> Panels:
    """Resolve the unnormalised density of the break that gives bin `k` its fraction."""

    def log_density(_: Array, y: Array) -> Array:
        own, rest, jacobian = _break(y)
        if size == 2:
            return log_joint(np.roll(np.column_stack([own, rest]), k, axis=1)) + jacobian

        def given_own(at: Array, split: Array) -> Array:
            second, third, stretch = _break(split)
            logs = np.column_stack([own[at], rest[at] + second, rest[at] + third])
            return log_joint(np.roll(logs, k, axis=1)) + stretch

        return integrate(given_own, len(y), edges).log_integrals() + jacobian

    return integrate(log_density, 1, edges)


def _break(y: Array) -> tuple[Array, Array, Array]:
    """Return the logs of the two shares, and of the derivative of the logit."""
    odds = np.sinh(y)
    return log_expit(odds), log_expit(-odds), np.log(np.cosh(y))


def _moments(marginal: Panels) -> tuple[float, float]:
    shares, fractions = marginal.shares(), expit(np.sinh(marginal.nodes))
    shares = shares / shares.sum()
    mean = np.sum(shares * fractions)
    return mean, np.sum(shares * (fractions - mean) ** 2)
