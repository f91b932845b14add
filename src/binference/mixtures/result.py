"""The result of a mixture fit."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from binference._arrays import evenly
from binference._checks import as_count, as_float, frozen, refuse
from binference._labels import order_coordinates
from binference._types import Array
from binference.bins import Bins
from binference.convergence import assess
from binference.errors import ConvergenceWarning, InputWarning
from binference.inputs.objects import as_positions
from binference.mixtures import partitions, plots, population
from binference.mixtures.family import Family
from binference.mixtures.record import Description, Draws, from_record, to_record
from binference.results import PopulationResult, checks
from binference.results.statistics import check_level
from binference.results.storage import Stored

MAX_SIMILARITY = 10_000  # objects; their matrix takes 0.8 GB
_LABELS = 20_000_000  # draws times objects in the search for a partition
_BINDING = 0.01  # of the draws, at the largest K that the prior allows


class Band(NamedTuple):
    """A posterior mean with the ends of its central interval."""

    mean: Array
    lower: Array
    upper: Array


class MixtureResult(Stored):
    """Draws from the posterior of a mixture. `infer_mixture` returns one.

    Arrays of draws list them chain after chain.

    Attributes
    ----------
    n_components : ndarray of int of shape (n_draws,)
        K, the number of subpopulations, whether or not any object of theirs is in the data.
    n_clusters : ndarray of int of shape (n_draws,)
        K+, the number of them that hold a detected object.
    concentration : ndarray of shape (n_draws,)
    hyperparameters : ndarray of shape (n_draws, H)
        Those of the family's base measure.
    partitions : ndarray of int of shape (n_kept, N)
        Draws of each object's label, from a random few chains at each step. Only their equality
        within a row means anything. A weighted row stands for one of its copies.
    ids : ndarray of shape (N,)
    family : Family
    n_chains : int
    info : dict
        The sampler's settings.

    Examples
    --------
    >>> from binference.mixtures import MFM, Poisson, Telescoping
    >>> prior = MFM(2, "static", 1, Poisson())
    >>> result = Telescoping([0, 0, 0, 52, 55], prior=prior, n_chains=8, rng=0).run(10)
    >>> result.components()["size"].mean(axis=0).round()
    array([3., 2.])
    """

    def __init__(self, draws: Draws, description: Description, info: dict[str, Any]) -> None:
        self._draws, self._description, self.info = Draws(*map(frozen, draws)), description, info
        self.family: Family = description.family
        self.ids, self.partitions = description.ids, draws.partitions
        self.n_chains, self.n_components = len(draws.n_components), draws.n_components.ravel()
        self.n_clusters = frozen(np.bincount(draws.owner[draws.sizes > 0]))
        self.concentration = draws.concentration.ravel()
        self.hyperparameters = draws.hyperparameters.reshape(len(self.n_clusters), -1)

    @property
    def p_components(self) -> Array:
        """The posterior of K, indexed by K."""
        return np.bincount(self.n_components) / len(self.n_components)

    @property
    def p_clusters(self) -> Array:
        """The posterior of K+, indexed by K+, and as long as `p_components`."""
        return np.bincount(self.n_clusters, None, len(self.p_components)) / len(self.n_clusters)

    def density(self, points: Any, level: float = 0.68, n_draws: int = 2000) -> Band:
        """Return the density of the true values at `points`, before any selection.

        Parameters
        ----------
        points : array_like of shape (n,) or (n, ndim)
        level : float
            Of the central interval at each point.
        n_draws : int
            The most draws to use, evenly spread.
        """
        check_level(level)
        return Band(*self._density(points, [(1 - level) / 2, (1 + level) / 2], n_draws))

    def _density(self, points: Any, quantiles: Any, n_draws: int = 2000) -> Array:
        """Return the mean density and then its `quantiles`, along the first axis."""
        names = self._description.names
        given = as_float(order_coordinates(points, names), "points")
        if given.ndim == 0 or (len(names) == 1 and given.shape[1:] != (1,)):
            given = given[..., None]
        if given.shape[-1] != len(names) or not given.size:
            raise ValueError(f"points must have shape (n, {len(names)}), not {np.shape(points)}.")
        refuse(~np.isfinite(given), given, "points is not finite", "Leave those out.")
        flat = given.reshape(-1, len(names))
        self.family.check_values(flat)
        picks = evenly(np.arange(len(self.n_clusters)), as_count(n_draws, "n_draws"))
        with np.errstate(divide="ignore", invalid="ignore"):
            parts = [
                [block.mean(axis=0), *np.quantile(block, quantiles, axis=0)]
                for block in population.densities(self._draws, self._about, picks, flat)
            ]
        return np.hstack(parts).reshape(-1, *given.shape[:-1])

    def to_bins(self, bins: Bins | None = None) -> PopulationResult:
        """Return the population in any ordered bins; by default, those of the fit.

        Its fractions are of the part that lies in those bins.
        """
        bins = self._description.bins if bins is None else bins
        if not isinstance(bins, Bins):
            raise TypeError("bins must be Bins, such as Bins.linear(lo, hi, n).")
        with np.errstate(divide="ignore", invalid="ignore"):
            return population.on_bins(self._draws, self._about, bins, dict(self.info))

    def similarity(self, idx: Any = None) -> Array:
        """Return the probability that each pair of objects is in one cluster.

        `idx` holds the positions of the objects; by default all, of at most 10,000.
        """
        index = np.arange(len(self.ids)) if idx is None else as_positions(idx, len(self.ids), None)
        if len(index) > MAX_SIMILARITY:
            raise ValueError(
                f"The similarity of {len(index)} objects would take {len(index) ** 2 * 8e-9:.1f} "
                f"GB. Pass idx= with at most {MAX_SIMILARITY}; partition() has no such limit."
            )
        return partitions.similarity(self.partitions[:, index])

    def partition(self, level: float = 0.95) -> partitions.Partition:
        """Return the partition of least expected variation of information, and its credible ball.

        The search ends where moving any object, or merging any two clusters, would not help.
        """
        check_level(level)
        most = int(np.clip(_LABELS // len(self.ids), 100, 2000))
        return partitions.estimate(evenly(self.partitions, most), level)

    def components(self, n_clusters: int | None = None) -> dict[str, Array]:
        """Return the filled components of the draws with this K+, under consistent labels.

        By default K+ is its most probable value. The arrays have shape (draws, K+, ...): "weight"
        in the whole population, "size" in the catalogue, and the family's parameters, by whose
        first the labels are ordered. On bins, those are in the coordinate of the measure.
        """
        k = self.p_clusters.argmax() if n_clusters is None else as_count(n_clusters, "n_clusters")
        draws, wanted = self._draws, self.n_clusters == k
        if not wanted.any():
            raise ValueError(
                f"No draw has n_clusters={k}. They have {np.unique(self.n_clusters).tolist()}."
            )
        place = np.flatnonzero(wanted[draws.owner] & (draws.sizes > 0)).reshape(-1, k)
        features = np.dstack([draws.parameters[place], draws.weights[place]])
        order = partitions.matching(features, int(draws.log_likelihood.ravel()[wanted].argmax()))
        place = np.take_along_axis(place, order, axis=1)
        shares = {"weight": draws.weights[place], "size": draws.sizes[place]}
        return shares | self.family.named(draws.parameters[place])

    @cached_property
    def traces(self) -> dict[str, Array]:
        """The quantities that must converge, each of shape (n_chains, draws per chain)."""
        names = "n_components", "log_likelihood", "concentration"
        first = {"n_clusters": self.n_clusters.reshape(self.n_chains, -1)}
        return first | {name: getattr(self._draws, name) for name in names}

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """The checks of the chains.

        ``rhat``, ``ess_bulk`` and ``ess_tail`` have an entry for each of `traces`. ``by_start``
        maps each starting K to the distribution of K+ in its chains. ``smallest_cluster`` has the
        size of that in each draw, ``singleton_share`` is how often it is one, and ``limit_share``
        how often K is the largest that a bounded prior allows.
        """
        watched = np.dstack(list(self.traces.values()))
        clusters, starts, sizes = self.traces["n_clusters"], self.info["start"], self._draws.sizes
        smallest = np.minimum.reduceat(sizes[sizes > 0], self.n_clusters.cumsum() - self.n_clusters)
        counts = {
            start: np.bincount(clusters[starts == start].ravel(), None, len(self.p_clusters))
            for start in np.unique(starts).tolist()
        }
        return assess(watched, self.info["n_superchains"])._asdict() | {
            "by_start": {start: each / each.sum() for start, each in counts.items()},
            "smallest_cluster": smallest,
            "singleton_share": float(np.mean(smallest == 1)),
            "limit_share": float(np.mean(self.n_components >= self.info["most_components"])),
        }

    @property
    def converged(self) -> bool:
        """Whether R-hat is at most 1.01 and the ESS has reached its target in all `traces`."""
        return not self._sampler_problems()

    def check(
        self, strict: bool = False, rhat_max: float = checks.RHAT_MAX, ess_min: float | None = None
    ) -> list[str]:
        """Warn of reasons to doubt the result, and return them, as `PopulationResult.check`."""
        sampler = self._sampler_problems(rhat_max, ess_min)
        found = {ConvergenceWarning: sampler, InputWarning: self._prior_problems()}
        return checks.report(found, strict, self)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the density: in 1-D with its 68% and 95% bands, in 2-D as contours."""
        return plots.density(self, ax)

    def plot_counts(self, *, ax: Any = None) -> Any:
        """Draw the posteriors of K and of K+ side by side."""
        return plots.counts(self, ax)

    def plot_trace(self, *, ax: Any = None) -> Any:
        """Draw K+, K and the smallest cluster of a chain from each start, on three axes."""
        return plots.trace(self, ax)

    def plot_similarity(self, *, ax: Any = None) -> Any:
        """Draw the similarity of up to 500 objects, in the order of the estimated partition."""
        labels = self.partition().labels
        index = evenly(np.argsort(labels, kind="stable"), 500)
        return plots.similarity(self.similarity(index), labels[index], ax)

    def __repr__(self) -> str:
        figures, chances = self.diagnostics, self.p_clusters
        likely = [k for k in np.argsort(-chances)[:3] if chances[k] > 0]
        counts = ", ".join(f"{k}: {chances[k]:.2f}" for k in likely)
        ess = min(figures["ess_bulk"].min(), figures["ess_tail"].min())
        return (
            f"MixtureResult({self._description.n_objects:.10g} objects, n_clusters {{{counts}}}, "
            f"{len(self.n_clusters)} draws, R-hat {figures['rhat'].max():.3f}, ESS {ess:.0f}, "
            f"{'converged' if self.converged else 'NOT CONVERGED'})"
        )

    @property
    def _about(self) -> Description:
        return self._description._replace(family=self.family)

    def _sampler_problems(
        self, rhat_max: float = checks.RHAT_MAX, ess_min: float | None = None
    ) -> list[str]:
        figures = self.diagnostics | {"divergence_share": 0.0, "stuck_chains": np.zeros(0)}
        least = self.info.get("target_ess", checks.TARGET_ESS) if ess_min is None else ess_min
        return checks.sampler_problems(figures, lambda: list(self.traces), rhat_max, least)

    def _prior_problems(self) -> list[str]:
        if (share := self.diagnostics["limit_share"]) <= _BINDING:
            return []
        return [
            f"{share:.0%} of the draws have {self.info['most_components']} components, the most "
            "that the prior allows. Unless more are impossible, widen n_components and fit again."
        ]

    def _content(self) -> dict[str, Any]:
        return to_record(self._draws, self._about, self.info)

    @classmethod
    def _restored(cls, content: dict[str, Any]) -> Self:
        return cls(*from_record(content))
