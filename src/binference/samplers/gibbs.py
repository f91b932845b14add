"""The Gibbs sampler, which imputes every object's bin."""

from __future__ import annotations

from math import ceil
from typing import Any

import numpy as np

from binference._archive import Path
from binference._checks import as_count
from binference._types import Array, Seed
from binference.convergence import ess
from binference.inputs.objects import as_positions
from binference.model import PopulationModel
from binference.results.checks import TARGET_ESS
from binference.samplers import joint
from binference.samplers.driver import MAX_STORED
from binference.samplers.progress import count
from binference.samplers.sampler import MANY_BINS, Draw, Sampler
from binference.samplers.sweep import Chains, Imputed, Sweep

_WINDOW = 32  # the draws from which warm-up judges the autocorrelation time
_LONGEST_TIME = 4.0  # in draws; if it is longer, the sweeps in a draw are doubled
_MAX_THIN = 512
_MAX_SWEEPS = 300_000  # of a chain, by default: enough for an autocorrelation time near 1000
_FEWEST_DRAWS = 250  # of a chain; fewer seldom pass R-hat


class Gibbs(Sampler):
    """Data augmentation: draw every object's bin given the population, and the reverse.

    It needs a conjugate prior and whole weights. It is fast where most objects lie clearly in one
    bin. Where likelihoods are wider than the bins it takes hundreds of sweeps for an independent
    draw, and `HMC` is far faster.

    Parameters
    ----------
    model : PopulationModel
    n_chains : int, optional
        By default 16, or 8 for a large catalogue, or 4 for very many bins.
    n_warmup : int, optional
        The sweeps to discard. By default, warm-up lasts 15 autocorrelation times or more.
    thin : int, optional
        The sweeps in each draw. The default warm-up chooses enough, up to 512, for an
        autocorrelation time of four draws or less; with `n_warmup` the default is one.
        ``result.info["thin"]`` has the number.
    keep_labels : bool, int, slice or array_like
        Keep the bins of all objects, or of some as for `Likelihoods.subset`, in
        ``result.stats["labels"]``, of shape (n_chains, draws per chain, objects). Background b has
        the label ``K + b``. For a row with a weight, this is the bin of one of its copies.
    keep_counts : bool
        Keep the number of objects in each bin in ``result.stats["counts"]``, of shape (n_chains,
        draws per chain, K). Labels, counts and population are draws from their joint posterior.
    n_jobs, checkpoint
        As for `HMC`.
    rng : int or numpy.random.Generator, optional
    progress : bool
        Whether to report progress on standard error.

    Examples
    --------
    >>> from binference import Likelihoods, PopulationModel
    >>> from binference.samplers import Gibbs
    >>> model = PopulationModel(Likelihoods([[1, 0], [0, 1], [1, 1]], weights=[900, 100, 1]))
    >>> result = Gibbs(model, keep_labels=[2], rng=0).run()
    >>> result.stats["labels"].mean().round(1)  # how often the undecided object is in bin 1
    np.float64(0.1)
    """

    method = "gibbs"

    def __init__(
        self,
        model: PopulationModel,
        n_chains: int | None = None,
        *,
        n_warmup: int | None = None,
        thin: int | None = None,
        keep_labels: Any = False,
        keep_counts: bool = False,
        n_jobs: int = -1,
        checkpoint: Path | None = None,
        rng: Seed = None,
        progress: bool = False,
    ) -> None:
        super().__init__(model, n_chains, rng, progress, n_jobs, checkpoint)
        self.n_warmup = None if n_warmup is None else as_count(n_warmup, "n_warmup", 0)
        self.thin = None if thin is None else as_count(thin, "thin")
        self.keep_counts, self._followed = keep_counts, _followed(model, keep_labels)
        if self._followed is not None and self._capacity() < _FEWEST_DRAWS:
            raise ValueError(
                f"keep_labels asks for {len(self._followed)} objects, but with {self.n_chains} "
                f"chains there is room for about {MAX_STORED // (self.n_chains * _FEWEST_DRAWS)}. "
                "Pass the positions of fewer objects, or use fewer chains."
            )

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return why this sampler cannot serve `model`, or None if it can."""
        if not model.bound_prior.conjugate:
            return f"the prior {model.prior!r} is not conjugate"
        if model.likelihoods.fractional:
            return "it labels whole objects, and the weights are fractional"
        if not model.term.plain:
            return "the correction for few samples per object is not conjugate"
        if model.cut:
            return joint.refusal(model)
        if model.inputs is not None and model.inputs.systematics:
            return "systematic variations are not conjugate"
        return None

    def _default_chains(self) -> int:
        # R-hat needs some 200 autocorrelation times of every chain, so more chains pay only while
        # they share the fixed costs of a sweep. Each also draws a whole tallied response.
        cells = 0 if self.model.inputs is None else self.model.inputs.n_cells
        if cells > 2000 or self.model.bins.K >= MANY_BINS:
            return 4
        return 16 if self.model.term.cost < 1e6 else 8

    def _draw_size(self) -> int:
        labels = 0 if self._followed is None else len(self._followed)
        return super()._draw_size() + labels + self.keep_counts * self.model.bins.K

    def _identity(self) -> list[Any]:
        identity = [*super()._identity(), self._followed]
        if self._followed is None:
            return identity
        # The same objects in another order have the same posterior, but other labels.
        rows = self.model.term.rows.take(self._followed)
        return [*identity, rows.values @ np.sqrt(np.arange(1.0, 1 + rows.width))]

    def _budget(self, target_ess: float) -> int:
        sweeps = _MAX_SWEEPS * max(1.0, target_ess / TARGET_ESS)
        return ceil(sweeps / int(self._tuned().kernel.info["thin"]))

    def _warm_up(
        self, rng: np.random.Generator, effort: int, previous: tuple[Any, Any] | None
    ) -> tuple[_Kernel, Chains]:
        sweep = Sweep(self.model, self._followed)
        chains = previous[1] if previous else sweep.start(self.n_chains, rng)
        stride, time = previous[0].thin if previous else 1, 1.0
        if self.n_warmup is None:
            chains, stride, time = self._settle(sweep, chains, stride, effort * _WINDOW, rng)
        else:
            for _ in count(0, effort * self.n_warmup, "warm-up", self.progress):
                chains = sweep(chains, rng)[0]
        kernel = _Kernel(sweep, self.thin or stride, self._followed is not None, self.keep_counts)
        kernel.autocorrelation_time = max(1.0, time / kernel.thin)
        return kernel, chains

    def _settle(
        self, sweep: Sweep, chains: Chains, stride: int, length: int, rng: np.random.Generator
    ) -> tuple[Chains, int, float]:
        """Run windows of twice the last one's sweeps, until one spans many autocorrelation times.

        Return the state, the sweeps between that window's records, and the time in sweeps.
        """
        layout, skipped = self.model.layout, length // 4
        while True:
            kernel, records = _Kernel(sweep, stride), []
            for _ in count(0, skipped + length, "warm-up", self.progress):
                chains, (log_rates, _, nuisances, _) = kernel.step(chains, rng)
                fractions = layout.log_fractions(log_rates, nuisances.get("efficiency"))
                records.append(np.hstack([fractions, log_rates[:, layout.size :]]))
            figures = ess(np.stack(records[skipped:], axis=1))
            # Among thousands of estimates from so short a window, the very least are only unlucky.
            worst = np.sort(figures)[len(figures) // 500]
            time = float(self.n_chains * length / worst)
            if time <= _LONGEST_TIME or stride >= _MAX_THIN:
                return chains, stride, stride * time
            stride *= 2


class _Kernel:
    """`thin` sweeps, and the record of the last."""

    autocorrelation_time = 1.0

    def __init__(
        self, sweep: Sweep, thin: int, keep_labels: bool = False, keep_counts: bool = False
    ) -> None:
        self._sweep, self.thin, self.info = sweep, thin, {"thin": thin}
        self._keep_labels, self._keep_counts = keep_labels, keep_counts

    def step(self, state: Chains, rng: np.random.Generator) -> tuple[Chains, Draw]:
        """Return the next state and its draw."""
        for _ in range(self.thin - 1):
            state = self._sweep(state, rng)[0]
        state, imputed = self._sweep(state, rng, self._keep_labels)
        inputs, (log_rates, calibration) = self._sweep.inputs, state
        nuisances = inputs.record(log_rates, calibration) if inputs and calibration else {}
        return state, Draw(log_rates, {}, nuisances, self._stats(imputed))

    def _stats(self, imputed: Imputed) -> dict[str, Array]:
        groups, stats = self._sweep.model.layout.groups, {}
        if self._keep_counts:
            counts = (imputed.counts @ groups)[:, : self._sweep.model.bins.K]
            stats["counts"] = counts.astype(np.int64)
        if imputed.columns is not None:
            stats["labels"] = groups.indices.astype(np.int32)[imputed.columns]
        return stats


def _followed(model: PopulationModel, keep_labels: Any) -> Array | None:
    """Return the positions of the objects whose labels are kept."""
    if keep_labels is False or keep_labels is None:
        return None
    if model.inputs is not None and model.inputs.folding is not None:
        raise ValueError(
            "keep_labels needs objects, but with a tallied response the rows are measured bins. "
            "Use keep_counts=True."
        )
    data = model.likelihoods
    return as_positions(slice(None) if keep_labels is True else keep_labels, data.N, data.ids)
