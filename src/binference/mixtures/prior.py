"""The prior of a mixture of finite mixtures, and the conditionals given a partition."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import gammaln, softmax

from binference._checks import as_choice, as_count, as_float, as_positive, refuse
from binference._types import Array
from binference.mixtures.family import Family
from binference.mixtures.normal import Normal
from binference.mixtures.state import Clusters
from binference.rows.thinning import search
from binference.samplers.dynamics import metropolis

MAX_COMPONENTS = 1 << 20  # in one mixture; more would not fit in memory beside the data
_TABLE = 1 << 12
_WINDOW = 8


class MFM:
    """A mixture of finite mixtures (Frühwirth-Schnatter, Malsiner-Walli and Grün 2021).

    There are K components from `family`, with symmetric Dirichlet weights.

    Parameters
    ----------
    n_components : int or frozen SciPy discrete distribution, optional
        The prior on K, which must be at least 1: for example ``poisson(1, loc=1)``, ``geom(0.1)``
        or ``randint(1, 31)``. By default ``betanbinom(1, 4, 3, loc=1)``. An int fixes K.
    weights : {"dynamic", "static"}
        Whether the Dirichlet parameter is ``concentration / K``, or `concentration` itself.
    concentration : float or frozen SciPy continuous distribution, optional
        A fixed value, or the prior under which to learn it. By default ``f(6, 3)`` for dynamic
        weights, and 1 for static ones.
    family : Family, optional
        The components and their base measure; by default `Normal()`.

    Examples
    --------
    >>> from scipy import stats
    >>> MFM(stats.geom(0.1), "static")
    MFM(n_components=geom(0.1), weights='static', concentration=1.0, family=Normal)
    """

    def __init__(
        self,
        n_components: Any = None,
        weights: str = "dynamic",
        concentration: Any = None,
        family: Family | None = None,
    ) -> None:
        from scipy import stats

        self.weights = as_choice(weights, "weights", ("dynamic", "static"))
        if n_components is None:
            n_components = stats.betanbinom(1, 4, 3, loc=1)
        elif not hasattr(n_components, "logpmf"):
            fixed = as_count(n_components, "n_components, unless a discrete distribution,")
            n_components = stats.randint(fixed, fixed + 1)
        if n_components.cdf(0) != 0:
            raise ValueError(
                f"n_components gives probability {n_components.cdf(0):.3g} to no components at "
                "all. Check its parameters, and shift it with loc=1, as in poisson(1, loc=1)."
            )
        if concentration is None:
            concentration = stats.f(6, 3) if weights == "dynamic" else 1.0
        self.learned = hasattr(concentration, "logpdf")
        if not self.learned:
            concentration = as_positive(concentration, "concentration")
        elif concentration.cdf(0) != 0:
            raise ValueError("The prior on concentration must lie on the positive numbers.")
        if not isinstance(family, Family | None):
            raise TypeError(f"family must be a Family, such as Normal(), not {family!r}.")
        self.n_components, self.concentration = n_components, concentration
        self.family = Normal() if family is None else family
        self._table = n_components.logpmf(np.arange(_TABLE))
        if not np.isfinite(self._table).any():
            raise ValueError(f"n_components must allow some whole number below {_TABLE}.")

    @classmethod
    def richardson_green(cls, limits: Any = None) -> MFM:
        """Return the univariate model of Richardson and Green (1997); `limits` is as in `Normal`.

        Examples
        --------
        >>> MFM.richardson_green()
        MFM(n_components=randint(1, 31), weights='static', concentration=1.0, family=Normal)
        """
        from scipy import stats

        return cls(stats.randint(1, 31), "static", 1.0, Normal(limits, shape=2.0, scale_shape=0.2))

    def conditional(self, sizes: Any, concentration: float | None = None) -> Array:
        """Return p(K | partition) for clusters of these sizes, indexed by K.

        The array is long enough to leave out less than 1e-8. `concentration` is needed only if
        it is learned.

        Examples
        --------
        >>> MFM(concentration=1).conditional([120, 80, 100])[:6].round(4)
        array([0.    , 0.    , 0.    , 0.7045, 0.1804, 0.0609])
        """
        sizes = as_float(sizes, "sizes").ravel()
        refuse(~(sizes >= 1), sizes, "sizes is below one", "List only the filled components.")
        given = self.concentration if concentration is None else concentration
        value, chain = np.array([[as_positive(given, "concentration")]]), np.zeros(len(sizes), int)
        clusters, length = Clusters(chain, sizes, sizes, sizes), 128 + len(sizes)
        while length <= MAX_COMPONENTS:
            logs = self._log_joint(np.arange(1, length)[None], value, clusters)[0]
            if np.isfinite(logs).any():
                chances = softmax(np.r_[-np.inf, logs])
                if chances[length // 2 :].sum() < 1e-8:
                    return chances
            length *= 2
        raise ValueError(f"n_components has no probability, or too long a tail, from {len(sizes)}.")

    def log_count(self, counts: Array) -> Array:
        """Return the log prior probability of these numbers of components."""
        logs = self._table.take(counts, mode="clip")
        if (beyond := counts >= _TABLE).any():
            logs[beyond] = self.n_components.logpmf(counts[beyond])
        return logs

    def nearest_count(self, counts: Array) -> Array:
        """Return the closest numbers of components that the prior allows."""
        allowed = np.flatnonzero(self._table > -np.inf)
        return allowed[np.abs(allowed - counts[:, None]).argmin(axis=1)]

    def dirichlet(self, counts: Array, concentration: Array) -> Array:
        """Return the Dirichlet parameter of the weights."""
        return concentration / counts if self.weights == "dynamic" else concentration

    def log_weights_prior(self, log_weights: Array, concentration: Array) -> Array:
        """Return the log density of K and the weights, with the components as an unordered set."""
        live = log_weights > -np.inf
        counts, total = live.sum(axis=1), np.where(live, log_weights, 0).sum(axis=1)
        gamma = self.dirichlet(counts, concentration)
        constant = gammaln(counts + 1) + gammaln(counts * gamma) - counts * gammaln(gamma)
        return self.log_count(counts) + constant + (gamma - 1) * total

    def draw_counts(
        self, counts: Array, concentration: Array, clusters: Clusters, rng: np.random.Generator
    ) -> Array:
        """Update each chain's K given its partition, with no upper limit.

        A Metropolis step on the log of the number of empty components crosses a long tail. An
        exact draw follows among the values in the same window, of which the first usually holds
        nearly all the probability.
        """
        n, value = len(counts), concentration[:, None]
        filled = np.bincount(clusters.chain)
        factor = rng.lognormal(0, 1.5, n)
        trial = filled + ((counts - filled + rng.random(n)) * factor).astype(int)
        logs = self._log_joint(np.column_stack([counts, trial]), value, clusters)
        counts = np.where(metropolis(logs[:, 1] - logs[:, 0] + np.log(factor), rng), trial, counts)
        first = counts - (counts - filled) % _WINDOW
        logs = self._log_joint(first[:, None] + np.arange(_WINDOW), value, clusters)
        counts = first + search(np.exp(logs - logs.max(axis=1, keepdims=True)), rng)
        if counts.max() * n > 16 * MAX_COMPONENTS:
            raise ValueError(
                f"A chain drew {counts.max()} components, too many to hold. Give n_components a "
                "prior with a lighter tail."
            )
        return counts

    def draw_concentration(
        self, counts: Array, concentration: Array, clusters: Clusters, rng: np.random.Generator
    ) -> Array:
        """Update a learned concentration given K and the partition, by a walk on its log."""
        if not self.learned:
            return concentration
        both = np.column_stack([concentration, concentration * rng.lognormal(0, 1.5, len(counts))])
        logs = self._log_joint(counts[:, None], both, clusters)
        logs += self.concentration.logpdf(both) + np.log(both)
        return np.where(metropolis(logs[:, 1] - logs[:, 0], rng), both[:, 1], concentration)

    def _log_joint(self, counts: Array, concentration: Array, clusters: Clusters) -> Array:
        """Return log p(K) p(partition | K, concentration), for (chains, candidates) of either."""
        filled = np.bincount(clusters.chain)[:, None]
        total = np.bincount(clusters.chain, clusters.sizes)[:, None]
        gamma = self.dirichlet(counts, concentration)
        terms = gammaln(clusters.sizes[:, None] + gamma[clusters.chain])
        blocks = np.add.reduceat(terms, np.cumsum(filled) - filled[:, 0]) - filled * gammaln(gamma)
        labellings = gammaln(counts + 1) - gammaln(np.maximum(counts - filled + 1, 0))
        mass = counts * gamma if self.weights == "static" else concentration
        return self.log_count(counts) + labellings + gammaln(mass) - gammaln(total + mass) + blocks

    def __repr__(self) -> str:
        return (
            f"MFM(n_components={_describe(self.n_components)}, weights={self.weights!r}, "
            f"concentration={_describe(self.concentration)}, family={type(self.family).__name__})"
        )


def _describe(value: Any) -> str:
    if not hasattr(value, "dist"):
        return repr(value) if isinstance(value, float) else type(value).__name__
    arguments = [*map(str, value.args), *(f"{key}={each}" for key, each in value.kwds.items())]
    return f"{value.dist.name}({', '.join(arguments)})"
