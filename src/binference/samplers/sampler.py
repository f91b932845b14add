"""The chain driver as it serves a `PopulationModel`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any, ClassVar, NamedTuple

import numpy as np

from binference._archive import Path
from binference._checks import as_count
from binference._threads import threads
from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.samplers.checkpoint import mapped
from binference.samplers.driver import RESULT, Driver
from binference.samplers.registry import require_service
from binference.samplers.trace import Trace

MANY_BINS = 20_000  # from here on, a run to convergence keeps running sums and only some draws


class Draw(NamedTuple):
    """One draw from every chain; each array has the chains first."""

    log_rates: Array
    hyperparameters: dict[str, Array]
    nuisances: dict[str, Array]
    stats: dict[str, Array]


class Sampler(Driver[PopulationResult]):
    """Base class of the samplers of a `PopulationModel`.

    Each draw has its own random stream, so the draws do not depend on how a run is divided. After
    Ctrl-C, `result` has the draws so far and `run` goes on from there.
    """

    method: ClassVar[str]

    def __init__(
        self,
        model: PopulationModel,
        n_chains: int | None,
        rng: Seed,
        progress: bool,
        n_jobs: int = -1,
        checkpoint: Path | None = None,
    ) -> None:
        require_service(type(self), model)
        self.model = model
        self.n_jobs = None if n_jobs == -1 else as_count(n_jobs, "n_jobs (or -1 for all cores)")
        n_chains = self._default_chains() if n_chains is None else n_chains
        super().__init__(n_chains, rng, progress, checkpoint)

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return why this sampler cannot serve `model`, or None if it can."""
        return None

    def sample(self, n_samples: int) -> Iterator[Array]:
        """Extend the chains, yielding each draw's fractions as an array of shape (n_chains, K)."""
        self._check_room(n_samples := as_count(n_samples, "n_samples"))
        layout, draws = self.model.layout, self._advance(n_samples)
        logs = (layout.log_fractions(d.log_rates, d.nuisances.get("efficiency")) for d in draws)
        return (layout.to_bins(np.exp(each)) for each in logs)

    @abstractmethod
    def _default_chains(self) -> int: ...

    def _result(self, log_rates: Array, **records: Any) -> PopulationResult:
        return PopulationResult(self.model, log_rates, method=self.method, **records)

    def _collect(self, trace: Trace, info: dict[str, Any]) -> PopulationResult:
        draws = trace.kept
        if trace.room is not None:
            picks = np.linspace(0, len(draws) - 1, min(len(draws), trace.room // 2))
            draws = [draws[pick] for pick in picks.round().astype(int)]
            (_, mean, square), (rhat, ess) = trace.moments()[:, : self.model.bins.K], trace.mixing()
            running = {"mean": mean, "std": np.sqrt(np.maximum(square - mean**2, 0))}
            running |= {"rhat": rhat, "ess": ess, "n_draws": trace.length * self.n_chains}
            info = info | {"running": running, "n_superchains": None}
        log_rates, hyperparameters, nuisances, stats = mapped(_stacked, *draws)
        records = {"hyperparameters": hyperparameters, "nuisances": nuisances, "stats": stats}
        return self._result(log_rates, **records, info=info, rng=self._stream(RESULT))

    def _room(self, target_ess: float) -> int | None:
        return 2 * ceil(target_ess / self.n_chains) if self.model.bins.K >= MANY_BINS else None

    def _watched(self, draw: Draw) -> Array:
        # Square roots tame the skew of rare bins, as ranks do where all draws are at hand.
        one = self._collect(Trace([draw], 1), {})
        return np.column_stack([np.sqrt(one.samples), *one._watched_others().values()])

    def _n_monitored(self) -> int:
        return self.model.term.size

    def _draw_size(self) -> int:
        model = self.model
        size = max(model.term.size, model.bins.K)
        if (inputs := model.inputs) is not None:
            size += (
                len(inputs.start) + 2 * model.basis.n_pieces + model.keep_response * inputs.n_cells
            )
            size += 0 if inputs.folding is None else len(inputs.folding.counts)
        return size

    def _identity(self) -> list[Any]:
        options = {
            name: value
            for name, value in vars(self).items()
            if name[0] != "_" and name not in ("model", "progress", "n_jobs")
        }
        model, inputs = self.model.fixed(), self.model.inputs
        points = np.sin(np.arange(1.0, 1 + 3 * model.ndim) ** 2).reshape(3, -1)
        density = model.log_density_unconstrained(points)
        identity = [options, density, model.layout.efficiency, model.basis.piece_bin]
        return identity if inputs is None else [*identity, inputs.identity(), model.keep_response]

    @contextmanager
    def _working(self) -> Iterator[None]:
        with super()._working(), threads(self.n_jobs):
            yield


def _stacked(*draws: Array) -> Array:
    return np.stack(draws, axis=1)
