"""A mixture of priors, which borrows from each as far as the data agree with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from binference._checks import as_float, brief
from binference._types import Array, Seed
from binference.bins import Basis, Bins
from binference.conjugate import DirichletMixture
from binference.conjugate.arguments import as_probabilities
from binference.priors.base import BoundPrior, Evidence, Frame, PopulationPrior, Pullback, Support
from binference.priors.dirichlet import BoundDirichlet, Dirichlet
from binference.priors.kernel import KernelPrior
from binference.priors.rates import BoundGamma

SEVERAL_MODES = (
    "Under a MixturePrior the posterior can have a mode for each component, and one search or "
    "sampler would stay in the first that it met. Use infer with a sampling method, which fits "
    "each component and pools them."
)
_MOMENT_DRAWS = 20_000


@dataclass(frozen=True, repr=False, eq=False)
class MixturePrior(PopulationPrior):
    """The prior ``sum(weights * components)``: one component holds for the whole population.

    `infer` fits each component, weighs the fits by their evidence, and pools them. The result has
    the components' posterior probabilities as ``mixture_weights``.

    Parameters
    ----------
    components : sequence of PopulationPrior
        Proper priors that do not depend on the data: all on fractions, or all on rates.
    weights : array_like of shape (J,), optional
        Their probabilities, which sum to one. By default they are equal.

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> prior = MixturePrior([Dirichlet([4, 10]), Dirichlet(1)], [0.5, 0.5])
    >>> infer(Likelihoods(np.eye(2), weights=[18, 2]), prior, rng=0).mixture_weights.round(4)
    array([0.0027, 0.9973])
    """

    components: Sequence[PopulationPrior]
    weights: Any = None

    def __post_init__(self) -> None:
        given: Any = self.components
        listed = isinstance(given, Sequence) and len(given) > 0
        if not listed or not all(isinstance(part, PopulationPrior) for part in given):
            raise TypeError(
                f"components must be a list of priors, such as [Dirichlet(1), Dirichlet(5)], "
                f"not {given!r:.60}."
            )
        n = len(given)
        weights = np.full(n, 1 / n) if self.weights is None else self.weights
        weights = as_probabilities(weights, "weights")
        if weights.shape != (n,):
            raise ValueError(f"There are {n} components, but weights has shape {weights.shape}.")
        object.__setattr__(self, "components", tuple(given))
        object.__setattr__(self, "weights", tuple(weights.tolist()))

    @classmethod
    def robust(
        cls,
        reference_counts: Any,
        strengths: Any = (1.0, 0.1, 0.01),
        *,
        vague_weight: float = 0.25,
        base: Any = 1.0,
    ) -> MixturePrior:
        """Return the prior that trusts a reference sample in full, in part, or not at all.

        Parameters
        ----------
        reference_counts : array_like of shape (K,) or mapping from label to float
            The sample's counts, not normalised.
        strengths : array_like
            What one reference object is worth in each `Dirichlet.from_counts` component. Without
            the weaker ones, a slight mismatch would discard the whole reference.
        vague_weight : float
            The probability of the last component, ``Dirichlet(base)``. The others share the rest.
        base : float, array_like or mapping
            The concentration before the reference sample.

        Examples
        --------
        >>> prior = MixturePrior.robust([300, 100]).bind(Bins.categories(2))
        >>> [part.alpha for part in prior.components]
        [array([301., 101.]), array([31., 11.]), array([4., 2.]), array([1., 1.])]
        """
        strengths = np.atleast_1d(as_float(strengths, "strengths"))
        if not len(strengths):
            raise ValueError("strengths must hold at least one number.")
        weight = as_float(vague_weight, "vague_weight")
        if weight.ndim or not 0 <= weight <= 1:
            raise ValueError(f"vague_weight must be between 0 and 1, not {brief(vague_weight)}.")
        parts = [Dirichlet.from_counts(reference_counts, each, base) for each in strengths]
        weights = [(1 - weight) / len(parts)] * len(parts)
        return cls([*parts, Dirichlet(base)], [*weights, weight])

    def effective_sample_size(self, bins: Bins | Basis, rng: Seed = None) -> float:
        """Return the concentration of the Dirichlet prior with the same mean and total variance.

        A vague component makes it small, however little weight it has.

        Parameters
        ----------
        bins : Bins or Basis
        rng : int or numpy.random.Generator, optional
            For the draws that give the moments, unless every component is a `Dirichlet`.

        Examples
        --------
        >>> prior = MixturePrior([Dirichlet([20, 60]), Dirichlet(1)], [0.8, 0.2])
        >>> round(prior.effective_sample_size(Bins.categories(2)), 1)
        6.4
        """
        bound: Any = self.bind(bins)
        if bound.size < 2:
            raise ValueError("A single bin has no fractions to learn, and so no sample size.")
        if all(isinstance(part, BoundDirichlet) for part in bound.components):
            alpha = [part.alpha for part in bound.components]
            return DirichletMixture(self.weights, alpha).effective_sample_size()
        draws = bound.sample(_MOMENT_DRAWS, rng)
        draws /= draws.sum(axis=1, keepdims=True)
        mean = draws.mean(axis=0)
        return float(mean @ (1 - mean) / draws.var(axis=0).sum() - 1)

    def _bind(self, support: Support) -> BoundMixture:
        parts = [part._bind(support) for part in self.components]
        if len({part.kind for part in parts}) > 1:
            raise ValueError(
                "components mixes priors on fractions with priors on rates, whose evidences are "
                "probabilities of different data. Use one kind."
            )
        return BoundMixture(parts, np.array(self.weights))

    def __repr__(self) -> str:
        weights = ", ".join(map(brief, self.weights))
        return f"MixturePrior({list(self.components)}, [{weights}])"


class BoundMixture(BoundPrior):
    """A mixture of bound priors. Its public coordinates are those of a `KernelPrior`.

    Attributes
    ----------
    components : list of BoundPrior
    weights, log_weights : ndarray
    """

    def __init__(self, components: list[BoundPrior], weights: Array) -> None:
        self.components, self.weights = components, weights
        self.size, self.kind = components[0].size, components[0].kind
        ones = np.ones(self.size)
        self._plain = BoundGamma(ones, ones) if self.kind == "rates" else BoundDirichlet(ones)
        self.ndim = self._plain.ndim
        with np.errstate(divide="ignore"):
            self.log_weights = np.log(weights)
        self._used = [part for part, weight in zip(components, weights, strict=True) if weight]
        self._logs = self.log_weights[weights > 0]
        self.has_density = all(part.has_density for part in self._used)

    def sample_logs(self, n: int, rng: np.random.Generator) -> Array:
        """Draw the logs of `n` populations."""
        shares = zip(self.components, rng.multinomial(n, self.weights).tolist(), strict=True)
        return rng.permutation(np.concatenate([part.sample_logs(m, rng) for part, m in shares]))

    def sample_unconstrained(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` points of the unconstrained coordinates from the prior."""
        return self._plain._from_logs(self.sample_logs(n, rng))

    def forward(self, x: Array) -> Array:
        """Return the logs of the fractions or rates at the unconstrained point `x`."""
        return self._plain.forward(x)

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""

        def pullback(gradient: Array) -> Array:
            shares = softmax(self._joint(x), axis=-1)
            each = np.stack([part.transform(x)[1](gradient) for part in self._used], axis=-1)
            return np.vecdot(each, shares[..., None, :])

        return self.forward(x), pullback

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the normalised log density in unconstrained coordinates."""
        return logsumexp(self._joint(x), axis=-1)

    def init_from_value(self, value: Array) -> Array:
        """Return the unconstrained coordinates of the positive `value`."""
        return self._plain.init_from_value(value)

    def unbounded_density(self) -> bool:
        """Say whether the density is unbounded at the boundary."""
        return any(part.unbounded_density() for part in self._used)

    def frame(self, evidence: Evidence) -> Frame:
        """Refuse: no one chart suits all the components."""
        raise ValueError(SEVERAL_MODES)

    def _joint(self, x: Array) -> Array:
        """Return the log density of `x` and each component that has any weight."""
        if not all(isinstance(part, KernelPrior) for part in self._used):
            raise ValueError(
                "These components have no unconstrained coordinates in common: only Dirichlet, "
                "tree and Gamma priors do. Build a PopulationModel for each component."
            )
        return np.stack([part.log_density_unconstrained(x) for part in self._used], -1) + self._logs

    def _joint_of_value(self, value: Array) -> Array:
        return np.stack([part._log_density(value) for part in self._used], axis=-1) + self._logs

    def _log_density(self, value: Array) -> Array:
        return logsumexp(self._joint_of_value(value), axis=-1)

    def _grad_log_density(self, value: Array) -> Array:
        each = np.stack([part._grad_log_density(value) for part in self._used], axis=-1)
        return np.vecdot(each, softmax(self._joint_of_value(value), axis=-1)[..., None, :])
