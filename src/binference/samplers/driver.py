"""The chain driver: random streams, warm-up, extending a run, and stopping once converged."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from binference._checks import as_count
from binference._threads import one_blas_thread
from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.results.checks import DIVERGENCE_SHARE, RHAT_MAX, TARGET_ESS
from binference.rows.store import threads
from binference.samplers.progress import count
from binference.samplers.registry import require_service

MAX_STORED = 250_000_000  # numbers in the kept draws: 2 GB
_MAX_RETUNES = 2
_WARM_UP, _SAMPLING, _RESULT = range(3)


class Draw(NamedTuple):
    """One draw from every chain; each array has the chains first."""

    log_rates: Array
    hyperparameters: dict[str, Array]
    nuisances: dict[str, Array]
    stats: dict[str, Array]


class Kernel(Protocol):
    """A frozen transition that advances all chains together.

    Attributes
    ----------
    autocorrelation_time : float
        A guess from warm-up, which sizes the first batch of draws.
    info : dict
        Its settings, for the result.
    """

    autocorrelation_time: float
    info: dict[str, Any]

    def step(self, state: Any, rng: np.random.Generator) -> tuple[Any, Draw]:
        """Return the next state and its draw, leaving `state` as it was."""


class _Position(NamedTuple):
    """Where the chains stand. It is replaced whole, so an interrupt cannot leave it half set."""

    kernel: Kernel
    state: Any
    draws: list[Draw]
    length: int


class Sampler(ABC):
    """Base class of the samplers: a subclass supplies the warm-up that returns its `Kernel`.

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
        n_jobs: int = 1,
    ) -> None:
        require_service(type(self), model)
        self.model, self.progress = model, progress
        self.n_jobs = _cores() if n_jobs == -1 else as_count(n_jobs, "n_jobs (or -1 for all cores)")
        self.n_chains = as_count(
            self._default_chains() if n_chains is None else n_chains, "n_chains"
        )
        self.n_superchains: int | None = None
        self._entropy = int(np.random.default_rng(rng).integers(1 << 63))
        self._position: _Position | None = None
        self._retunes = 0

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return why this sampler cannot serve `model`, or None if it can."""
        return None

    @property
    def n_samples(self) -> int:
        """The number of draws in each chain so far."""
        return 0 if self._position is None else self._position.length

    def run(
        self,
        n_samples: int | None = None,
        *,
        target_ess: float = TARGET_ESS,
        max_samples: int | None = None,
    ) -> PopulationResult:
        """Extend the chains, and return all their draws.

        Parameters
        ----------
        n_samples : int, optional
            The number of draws to add to each chain. By default, as many as it takes for R-hat
            to be at most 1.01 and the bulk and tail ESS to reach `target_ess` in every bin. If
            that goes far more slowly than warm-up promised, or chains diverge or stick, the
            sampler is tuned again, at greater length, and starts its draws afresh.
        target_ess : float
            The effective sample size to reach, over all chains together.
        max_samples : int, optional
            The draws per chain at which to give up. By default, 100 times as many as
            independent draws would need; `Gibbs` also limits its sweeps.

        Returns
        -------
        PopulationResult
            Its `check` says whether it converged.
        """
        if isinstance(target_ess, bool | str) or not 0 < target_ess < np.inf:
            raise ValueError(f"target_ess must be a positive number, not {target_ess!r}.")
        if n_samples is None:
            return self._converge(target_ess, max_samples)
        self._extend(as_count(n_samples, "n_samples"))
        return self.result()

    def sample(self, n_samples: int) -> Iterator[Array]:
        """Extend the chains, yielding each draw's fractions as an array of shape (n_chains, K)."""
        layout = self.model.layout
        draws = self._advance(as_count(n_samples, "n_samples"))
        logs = (layout.log_fractions(d.log_rates, d.nuisances.get("efficiency")) for d in draws)
        return (layout.to_bins(np.exp(each)) for each in logs)

    def result(self) -> PopulationResult:
        """Return the draws so far."""
        if self._position is None or not self._position.length:
            raise ValueError("There are no draws yet: call run() first.")
        kernel, _, draws, length = self._position
        log_rates, hyperparameters, nuisances, stats = zip(*draws[:length], strict=True)
        settings = {"n_chains": self.n_chains, "n_superchains": self.n_superchains}
        return self._result(
            np.stack(log_rates, axis=1),
            hyperparameters=_stacked(hyperparameters),
            nuisances=_stacked(nuisances),
            stats=_stacked(stats),
            info=settings | {"retunes": self._retunes} | kernel.info,
            rng=self._stream(_RESULT),
        )

    def _result(self, log_rates: Array, **records: Any) -> PopulationResult:
        return PopulationResult(self.model, log_rates, method=self.method, **records)

    @abstractmethod
    def _default_chains(self) -> int: ...

    @abstractmethod
    def _warm_up(
        self, rng: np.random.Generator, effort: int, previous: tuple[Any, Any] | None
    ) -> tuple[Kernel, Any]:
        """Return a tuned kernel and its state.

        `effort` multiplies the length of warm-up; `previous` is the kernel and state to improve.
        """

    def _draw_size(self) -> int:
        """Return the numbers kept for each draw of a chain."""
        model = self.model
        size = max(model.term.size, model.bins.K)
        if (inputs := model.inputs) is not None:
            size += (
                len(inputs.start) + 2 * model.basis.n_pieces + model.keep_response * inputs.n_cells
            )
            size += 0 if inputs.folding is None else len(inputs.folding.counts)
        return size

    def _budget(self, target_ess: float) -> int:
        """Return the default of `max_samples`."""
        return 100 * max(self._needed(target_ess, 1.0), self._needed(0, 1.5))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with one_blas_thread(), threads(self.n_jobs):
            yield

    def _stream(self, purpose: int, *index: int) -> np.random.Generator:
        key = (purpose, self._retunes, *index)
        return np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=key))

    def _tuned(self, again: bool = False) -> _Position:
        if self._position is None or again:
            previous = self._position and self._position[:2]
            effort = 3 ** (self._retunes + again)
            with self._working():
                kernel, state = self._warm_up(self._stream(_WARM_UP, effort), effort, previous)
            self._position, self._retunes = _Position(kernel, state, [], 0), self._retunes + again
        return self._position

    def _capacity(self) -> int:
        return MAX_STORED // (self.n_chains * self._draw_size())

    def _extend(self, n_samples: int) -> None:
        with one_blas_thread():
            for _ in self._advance(n_samples):
                pass

    def _advance(self, n_samples: int) -> Iterator[Draw]:
        if self.n_samples + n_samples > self._capacity():
            raise ValueError(
                f"n_samples={n_samples} would keep more than {MAX_STORED:.1e} numbers. With "
                f"{self.n_chains} chains, at most {self._capacity()} draws of each fit."
            )
        start = self._tuned().length
        for _ in count(start, start + n_samples, "sampling", self.progress):
            kernel, state, draws, length = self._tuned()
            with self._working():
                state, draw = kernel.step(state, self._stream(_SAMPLING, length))
            draws[length:] = [draw]
            self._position = _Position(kernel, state, draws, length + 1)
            yield draw

    def _converge(self, target_ess: float, max_samples: int | None) -> PopulationResult:
        if self._needed(target_ess, 1.0) > self._capacity():
            raise ValueError(
                f"target_ess={target_ess:g} would keep more than {MAX_STORED:.1e} numbers; "
                f"ask for less than {self._capacity() * self.n_chains // 2}."
            )
        if max_samples is not None:
            max_samples = as_count(max_samples, "max_samples")
        wanted = promised = self._needed(target_ess, self._tuned().kernel.autocorrelation_time)
        while True:
            limit = min(max_samples or self._budget(target_ess), self._capacity())
            self._extend(max(0, min(wanted, limit) - self.n_samples))
            result, length = self.result(), self.n_samples
            result.info["target_ess"] = target_ess
            figures = result.diagnostics.get("within_fits", result.diagnostics)
            shortfall = _shortfall(figures, target_ess)
            faulty = figures["stuck_chains"].size or figures["divergence_share"] > DIVERGENCE_SHARE
            slow = length > promised and length * shortfall > 8 * promised
            if (faulty or slow) and length < limit and self._retunes < _MAX_RETUNES:
                time = self._tuned(again=True).kernel.autocorrelation_time
                wanted = promised = max(self._needed(target_ess, time), promised)
            elif length >= limit or (shortfall <= 1 and not figures["stuck_chains"].size):
                return result
            else:
                wanted = ceil(length * np.clip(1.05 * shortfall, 1.15, 2.5))

    def _needed(self, target_ess: float, time: float) -> int:
        """Return the draws per chain that should pass, given an autocorrelation time."""
        groups = self.n_superchains or 2 * self.n_chains
        # The variance between groups of draws, in the worst bin, exceeds its mean by chance.
        chance = 1 + np.sqrt(4 * np.log(1 + self.model.term.size) / max(1, groups - 1))
        excess = chance * time - (0 if self.n_superchains else 1)
        total = max(1.1 * target_ess * time, groups * excess / (RHAT_MAX**2 - 1))
        return max(12, ceil(total / self.n_chains))


def _cores() -> int:
    """Return the cores that this process may use, which on a cluster are not all of them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _shortfall(diagnostics: dict[str, Any], target_ess: float) -> float:
    """Return the factor by which the chains are too short; R-hat squared less one goes as 1 / n."""
    ess = min(diagnostics["ess_bulk"].min(), diagnostics["ess_tail"].min())
    excess = (diagnostics["rhat"].max() ** 2 - 1) / (RHAT_MAX**2 - 1)
    return float(np.nan_to_num(np.maximum(target_ess / ess, excess), nan=10.0))


def _stacked(records: tuple[dict[str, Array], ...]) -> dict[str, Array]:
    return {name: np.stack([record[name] for record in records], axis=1) for name in records[0]}
