"""A Gaussian approximation, corrected by importance sampling."""

from __future__ import annotations

from math import ceil
from typing import Any

import numpy as np
from scipy.special import softmax

from binference._checks import as_count, as_positive
from binference._threads import one_blas_thread
from binference._types import Array, Seed
from binference.convergence import psis, psis_threshold
from binference.inference.engine import Approximation
from binference.inference.proposal import Proposal, fit_proposal
from binference.inference.whitened import CHUNK, chunked
from binference.model import PopulationModel
from binference.optimize.objective import flat_start
from binference.results import PopulationResult
from binference.results.checks import TARGET_ESS
from binference.results.independent import IndependentResult
from binference.rows.limits import check_size
from binference.samplers import joint
from binference.samplers.registry import register
from binference.samplers.target import Target

_MAX_NUMBERS = 15_000_000  # in the proposals that are made by default
_MAX_PROPOSALS = 200_000
_THIN = 0.1  # a concentration below which an empty bin is a mode of its own
_MODES = (
    f"Under concentrations below {_THIN}, a bin that may be either empty or filled gives the "
    'posterior several modes, and these draws may be from only one. Use method="auto".'
)
_UNCORRECTED = "These are draws from a Gaussian approximation, which has not been checked."


@register
class Laplace(Approximation):
    """A Gaussian approximation with a Pareto-smoothed importance correction.

    The Gaussian lives in the samplers' coordinates, and starts from the analytic curvature; its
    lower tails are stretched where a bin may be empty. Many proposals are weighted by the surrogate
    likelihood and resampled; only the survivors are weighted by the exact one, and resampled again.
    If the weights fail their check, or a thin prior may hide other modes, the result is flagged as
    approximate. Injections on the truth and systematics are inferred with the population; a tallied
    response and a model that needs `samplers.Cut` are refused.

    Parameters
    ----------
    model : PopulationModel
    importance : bool
        If false, return draws of the Gaussian itself.
    df : float, optional
        The degrees of freedom of the Student-t proposal. By default 5, or the number of
        parameters if that is more.
    n_proposals : int, optional
        By default, as many as the draws need, up to 200,000.
    rng : int or numpy.random.Generator, optional

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> result = infer(Likelihoods(np.eye(2), weights=[300, 700]), method="laplace", rng=0)
    >>> result.mean.round(2), result.approximate
    (array([0.3, 0.7]), False)
    """

    method = "laplace"

    def __init__(
        self,
        model: PopulationModel,
        *,
        importance: bool = True,
        df: float | None = None,
        n_proposals: int | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(model)
        self.importance, self._rng = importance, np.random.default_rng(rng)
        self._size = max(model.term.size, model.ndim)
        self.df = max(5.0, self._size) if df is None else as_positive(df, "df")
        self.n_proposals = None if n_proposals is None else as_count(n_proposals, "n_proposals", 30)
        self._fit: tuple[Target, Proposal] | None = None

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Say why Laplace cannot serve `model`; None if it can."""
        # Each empty cell of a tallied response has a long tail, and together they ruin the weights.
        tallied = model.inputs is not None and model.inputs.n_cells
        return super().refusal(model) if model.cut or tallied else None

    def run(
        self, n_samples: int | None = None, *, target_ess: float = TARGET_ESS, check: bool = True
    ) -> PopulationResult:
        """Return draws from the posterior.

        Parameters
        ----------
        n_samples : int, optional
            The number of draws. By default 2.5 times `target_ess`.
        target_ess : float
            The importance ESS to expect, unless `n_samples` is given.
        check : bool
            Whether to warn if the result is approximate, or falls short of `target_ess`.
        """
        wanted = ceil(2.5 * as_positive(target_ess, "target_ess"))
        n = wanted if n_samples is None else as_count(n_samples, "n_samples")
        check_size(max(4 * n, self.n_proposals or 0) * self._size)
        with one_blas_thread(), np.errstate(all="ignore"):
            target, proposal = self._fit = self._fit or self._fitted()
            if self.importance:
                x, info = self._corrected(target, proposal, n)
            else:
                x, info = proposal.draw(n, np.inf, self._rng)[0], {"approximation": _UNCORRECTED}
            hyperparameters, nuisances = target.parameters(x)
            log_rates = target.coordinates.log_rates(x)
            if "approximation" not in info and _may_miss_modes(self.model, log_rates):
                info["approximation"] = _MODES
        result = IndependentResult(
            self.model,
            log_rates[None],
            method=self.method,
            approximate="approximation" in info,
            hyperparameters={name: draws[None] for name, draws in hyperparameters.items()},
            nuisances={name: draws[None] for name, draws in nuisances.items()},
            info=info | ({"target_ess": target_ess} if n_samples is None else {}),
            rng=self._rng,
        )
        return self._announced(result, check)

    def _fitted(self) -> tuple[Target, Proposal]:
        target = joint.target_of(self.model, None, self._rng)
        guess = target.coordinates
        return target, fit_proposal(target.force, guess.start, guess.covariance, self._rng)

    def _corrected(
        self, target: Target, proposal: Proposal, n: int
    ) -> tuple[Array, dict[str, Any]]:
        n_exact = max(n, 200)  # enough to judge the tail of the weights
        x, log_weights = self._propose(target, proposal, n_exact)
        n_proposals, (log_weights, k_hat) = len(x), psis(log_weights)
        threshold = psis_threshold(n_proposals)
        kept, copies = np.unique(self._resample(log_weights, n_exact), return_counts=True)
        x, log_weights = x[kept], np.log(copies)
        if not target.surrogate.exact:
            errors = _finite(chunked(target.error, target.coordinates.log_rates(x)))
            errors, second = psis(errors)
            log_weights += errors
            if second - (limit := psis_threshold(max(2, len(x)))) > k_hat - threshold:
                k_hat, threshold = second, limit
        picks = self._resample(log_weights, n)
        weights = softmax(log_weights)
        ess = min(1 / (weights @ weights), n**2 / (np.bincount(picks) ** 2).sum())
        info: dict[str, Any] = {"k_hat": k_hat, "ess": float(ess), "n_proposals": n_proposals}
        if not k_hat < threshold:
            info["approximation"] = (
                f"The importance weights have k-hat = {k_hat:.2f}, above {threshold:.2f}, so the "
                'draws only approximate the posterior. Use method="auto".'
            )
        return x[self._rng.permutation(picks)], info

    def _propose(self, target: Target, proposal: Proposal, n: int) -> tuple[Array, Array]:
        """Return proposals with their log weights under the surrogate, enough for `n` draws."""
        most = max(4 * n, min(_MAX_PROPOSALS, _MAX_NUMBERS // len(proposal.mean)))
        points, log_weights, wanted = [], np.zeros(0), self.n_proposals or 4 * n
        while (more := wanted - len(log_weights)) > 0:
            parts = [log_weights]
            for done in range(0, more, CHUNK):
                x, density = proposal.draw(min(CHUNK, more - done), self.df, self._rng)
                points.append(x)
                parts.append(_finite(target.value(x)) - density)
            log_weights = np.concatenate(parts)
            weights = softmax(log_weights)
            if self.n_proposals is None and (shortfall := 2 * n * (weights @ weights)) > 1:
                wanted = min(most, ceil(wanted * np.clip(shortfall, 1.5, 4)))
        return np.concatenate(points), log_weights

    def _resample(self, log_weights: Array, n: int) -> Array:
        """Resample systematically, which repeats a point only if its weight is above 1 / n."""
        cumulative = np.cumsum(softmax(log_weights))
        return cumulative.searchsorted((np.arange(n) + self._rng.random()) / n * cumulative[-1])


def _may_miss_modes(model: PopulationModel, log_rates: Array) -> bool:
    """Say whether a bin with a thin prior could hold objects, yet is not surely filled.

    The weights cannot reveal this: they look sound within the one mode that is proposed.
    """
    size = model.layout.size
    alpha = np.broadcast_to(getattr(model.bound_prior, "exponents", 1.0), size)
    if not (thin := alpha < _THIN).any():
        return False
    flat, rates = flat_start(model), np.exp(log_rates[:, :size])
    claimed = (flat * model.term.gradient(flat))[:size] > 20 * alpha
    # The prior favours an empty bin by about 1 / alpha, and the likelihood must outweigh that.
    filled = rates.mean(axis=0) ** 2 / 2 > rates.var(axis=0) * (5 - np.log(alpha))
    return bool((thin & claimed & ~filled).any())


def _finite(logs: Array) -> Array:
    return np.where(np.isfinite(logs), logs, -np.inf)
