"""The telescoping sampler on the shared chain driver, and where its chains start."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
from scipy.special import log_softmax

from binference._archive import Path
from binference._arrays import draw_entropy
from binference._checks import as_count
from binference._labels import axis_labels
from binference._threads import threads
from binference._types import Array, Seed
from binference.convergence import ess
from binference.inputs import Likelihoods
from binference.mixtures.binned import Binned
from binference.mixtures.family import Groups
from binference.mixtures.kernel import State, Telescope, excursion_length, partitions_per_draw
from binference.mixtures.matrices import square_norm
from binference.mixtures.moves import Library
from binference.mixtures.observations import Exact, Observations
from binference.mixtures.prior import MFM
from binference.mixtures.reading import read_rows, read_values
from binference.mixtures.record import Description, Draws
from binference.mixtures.result import MixtureResult
from binference.mixtures.selected import Selected
from binference.mixtures.state import Mixtures
from binference.results.checks import TARGET_ESS
from binference.rows.thinning import search
from binference.samplers.driver import RESULT, Driver
from binference.samplers.progress import count
from binference.samplers.trace import Trace

STARTS = (1, 30, 2, 15, 3, 10, 4, 6)
_STAGE, _SHORTEST, _LONGEST = 10, 50, 1000  # cycles of warm-up
_THIN, _BUDGET = 20, 20_000  # cycles in a draw, and in a run before it gives up
_TIMES = 5  # autocorrelation times of warm-up
_POINTS = 4000  # objects that the chains start from


class Telescoping(Driver[MixtureResult]):
    """The sampler behind `infer_mixture`, for runs that you size or extend yourself.

    Parameters
    ----------
    data, errors, prior, selection, selection_mode, fix_inputs, rng, progress
        As for `infer_mixture`.
    n_chains : int, optional
        A multiple of 8. By default from 8 to 176: more where the objects are few. Runs for an ESS
        of thousands gain from more, and `infer_mixture` gives them up to 512.
    start : int or sequence of int
        The numbers of components that the chains start from, as far as the prior allows. The
        chains form 8 groups, which take these in turn and which R-hat compares.
    n_jobs : int
        The threads that share each pass over `Likelihoods`; by default all cores.
    checkpoint : path, optional
        A folder in which the run saves itself, and from which it resumes.

    Examples
    --------
    >>> sampler = Telescoping([0.1, 0.3, 5.2], prior=MFM(2, "static"), n_chains=8, rng=0)
    >>> sampler.run(5).n_clusters.shape
    (40,)
    """

    def __init__(
        self,
        data: Any,
        errors: Any = None,
        *,
        prior: MFM | None = None,
        selection: Any = None,
        selection_mode: str | None = None,
        fix_inputs: bool = False,
        n_chains: int | None = None,
        start: Any = STARTS,
        rng: Seed = None,
        progress: bool = False,
        n_jobs: int = -1,
        checkpoint: Path | None = None,
    ) -> None:
        if not isinstance(prior, MFM | None):
            raise TypeError(f"prior must be a binference.mixtures.MFM, not {prior!r:.60}.")
        self.prior = prior = MFM() if prior is None else copy(prior)
        self.data: Observations
        if not isinstance(data, Likelihoods):
            self.data = read_values(prior.family, data, errors, selection, selection_mode)
        elif errors is None:
            self.data = read_rows(prior.family, data, selection, selection_mode, fix_inputs)
        else:
            raise ValueError("errors is for values, but Likelihoods hold their errors already.")
        prior.family = self.data.family
        self.n_jobs = None if n_jobs == -1 else as_count(n_jobs, "n_jobs (or -1 for all cores)")
        n_chains = self._chains_for(TARGET_ESS) if n_chains is None else n_chains
        super().__init__(n_chains, rng, progress, checkpoint)
        counts = [as_count(each, "start") for each in np.ravel(start).tolist()]
        if self.n_chains % len(STARTS) or not 0 < len(counts) <= len(STARTS):
            raise ValueError(
                f"n_chains must be a multiple of 8, and start hold 1 to 8 numbers, not {n_chains} "
                f"and {len(counts)}."
            )
        self._starts = prior.nearest_count(np.resize(counts, len(STARTS)))
        self._description = self._describe(data)

    def _chains_for(self, target_ess: float) -> int:
        """Balance Python's overhead, which chains share, against the warm-up that each needs."""
        overhead = 3300 * (1 + excursion_length(self.data) / 5)
        best = np.sqrt(overhead * max(target_ess, 800) / (self.data.work + 85))
        return 8 * int(np.clip(best // 8, 1, 64))

    def _describe(self, given: Any) -> Description:
        data = self.data
        if isinstance(data, Binned):
            rows, domain = data.likelihoods, data.domain
            scale = None if rows.selection is None else rows.selection.scale
            known = rows.ids, rows.W, rows.bins.names, domain.limits
            return Description(data.family, *known, scale, domain, rows.bins, rows)
        assert isinstance(data, Exact)
        ids = axis_labels(given, 0)
        columns = axis_labels(given, 1) if np.ndim(given) == 2 else None
        names = (
            [getattr(given, "name", None)] * data.values.shape[1] if columns is None else columns
        )
        return Description(
            data.family,
            np.arange(data.n_rows) if ids is None else np.asarray(ids),
            data.n_objects,
            tuple(names),
            np.array([data.values.min(axis=0), data.values.max(axis=0)]),
            "function" if isinstance(data, Selected) else None,
        )

    @contextmanager
    def _working(self) -> Iterator[None]:
        # An impossible proposal shows as NaN, and is rejected.
        with super()._working(), threads(self.n_jobs), np.errstate(all="ignore"):
            yield

    def _warm_up(
        self, rng: np.random.Generator, effort: int, previous: tuple[Any, Any] | None
    ) -> tuple[Telescope, State]:
        """Run in stages, each with a new library, until the later half of the run mixes."""
        self.n_superchains = len(STARTS) if self.n_chains > len(STARTS) else None
        state = self._first_state(rng) if previous is None else previous[1]
        watched: list[Array] = []
        while True:
            library = Library.of(state.mixtures, self.data.n_objects, rng)
            kernel, done = Telescope(self.prior, self.data, library), len(watched)
            for _ in count(done, done + max(_STAGE, done // 4), "warm-up", self.progress):
                state = kernel.cycle(state, rng)[0]
                watched.append((state.sizes > 0).sum(axis=1))
            done, recent = len(watched), np.transpose(watched[len(watched) // 2 :])
            time = recent.size / float(ess(recent))
            if done >= effort * np.clip(_TIMES * time, _SHORTEST, _LONGEST):
                break
        kernel.thin = int(np.clip(round(time / 3), 1, _THIN))
        kernel.autocorrelation_time = max(1.0, time / kernel.thin)
        starts = self._starts.repeat(self.n_chains // len(STARTS))
        kernel.info = {"n_warmup": done, "thin": kernel.thin, "start": starts}
        return kernel, state

    def _first_state(self, rng: np.random.Generator) -> State:
        mixtures = _starting_mixtures(self.prior, self.data, self._starts, rng)
        mixtures = mixtures.take(np.arange(self.n_chains) * len(STARTS) // self.n_chains)
        return State(mixtures, np.zeros(mixtures.live.shape, np.int64), None)

    def _collect(self, trace: Trace, info: dict[str, Any]) -> MixtureResult:
        low, high = self.prior.n_components.support()
        info |= {"prior": repr(self.prior), "most_components": high if low < high else np.inf}
        info["seed"] = draw_entropy(self._stream(RESULT))
        return MixtureResult(Draws.of(trace.kept), self._description, info)

    def _budget(self, target_ess: float) -> int:
        return max(3 * self._needed(target_ess, 3), _BUDGET // self._tuned().kernel.info["thin"])

    def _draw_size(self) -> int:
        n_rows, ndim = self.data.n_rows, len(self._description.names)
        labels = n_rows * partitions_per_draw(n_rows, self.n_chains) // (8 * self.n_chains)
        return labels + 8 * (2 + ndim * (ndim + 3) // 2)

    def _n_monitored(self) -> int:
        return 4

    def _identity(self) -> list[Any]:
        rng, family = np.random.default_rng(0), self.prior.family
        base: Array = family.draw_prior(family.start_hyper()[None], rng)
        return [self.data.identity(), repr(self.prior), repr(family), base, self._starts]


def _starting_mixtures(
    prior: MFM, data: Observations, counts: Array, rng: np.random.Generator
) -> Mixtures:
    """Return a mixture with each of these numbers of components, fitted to a rough partition."""
    family, points = prior.family, data.positions(_POINTS, rng)
    live = np.arange(counts.max()) < counts[:, None]
    hyper = np.tile(family.start_hyper(), (len(counts), 1))
    each_hyper = hyper.repeat(counts, axis=0)
    flat = family.draw_prior(each_hyper, rng)

    firsts = np.cumsum(counts) - counts
    labels = np.concatenate([_partition(points, count, rng) for count in counts])
    labels += firsts.repeat(len(points))
    filled, component, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    groups = Groups(np.tile(points, (len(counts), 1)), component, sizes)
    for _ in range(3):
        flat[filled] = family.update(flat[filled], each_hyper[filled], groups, rng)

    log_weights, parameters = np.full(live.shape, -np.inf), np.zeros((*live.shape, flat.shape[1]))
    log_weights[live], parameters[live] = np.log(np.bincount(labels, None, len(flat)) + 0.5), flat
    concentration = prior.concentration.median() if prior.learned else prior.concentration
    log_weights = log_softmax(log_weights, axis=1)
    return Mixtures(log_weights, parameters, hyper, np.full(len(counts), concentration))


def _partition(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Label each point by the nearest of `count` centres, seeded as in k-means++."""
    widths = np.ptp(points, axis=0)
    scaled = points / np.where(widths > 0, widths, 1)
    labels, nearest = np.zeros(len(points), int), np.full(len(points), 1e100)
    for label in range(count):
        distance = square_norm(scaled - scaled[search(nearest, rng)])
        labels[distance < nearest], nearest = label, np.minimum(distance, nearest)
    return labels
