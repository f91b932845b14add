"""The chain driver: random streams, warm-up, extending a run, and stopping once converged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from binference._archive import Path
from binference._arrays import draw_entropy
from binference._checks import as_count
from binference._threads import one_blas_thread
from binference._types import Seed
from binference.results.checks import DIVERGENCE_SHARE, RHAT_MAX, TARGET_ESS
from binference.samplers.checkpoint import (
    Checkpoint,
    as_generator,
    digest,
    shaped_like,
    stream_name,
)
from binference.samplers.progress import count
from binference.samplers.trace import Trace

MAX_STORED = 250_000_000  # numbers in the kept draws: 2 GB
WARM_UP, SAMPLING, RESULT, SET_UP = range(4)  # the purposes of random streams
_MAX_RETUNES = 2

Result = TypeVar("Result")


class Kernel(Protocol):
    """A frozen transition that advances all chains together.

    Its states and draws are arrays and plain values, nested in tuples, named tuples and dicts.

    Attributes
    ----------
    autocorrelation_time : float
        A guess from warm-up, which sizes the first batch of draws.
    info : dict
        Its settings, for the result.
    """

    autocorrelation_time: float
    info: dict[str, Any]

    def step(self, state: Any, rng: np.random.Generator) -> tuple[Any, Any]:
        """Return the next state and its draw, leaving `state` as it was."""


class Position(NamedTuple):
    """Where the chains stand. It is replaced whole, so an interrupt cannot leave it half set."""

    kernel: Kernel
    state: Any
    trace: Trace
    mark: str = ""  # the digest of the state at the end of warm-up
    retuned_from: tuple[Any, ...] = ()  # the state at the start of each later warm-up
    promised: int = 0  # the draws that warm-up said would do
    wanted: int = 0  # the draws at which to look at the diagnostics next


class Driver(ABC, Generic[Result]):
    """A run of chains: a subclass supplies the warm-up that returns its `Kernel`, and the result.

    Each draw has its own random stream, so the draws do not depend on how a run is divided. After
    Ctrl-C, `result` has the draws so far and `run` goes on from there. A run that finds its file
    in the `checkpoint` folder repeats its warm-up and goes on from the saved draws.
    """

    def __init__(self, n_chains: int, rng: Seed, progress: bool, checkpoint: Path | None) -> None:
        self.n_chains, self.progress = as_count(n_chains, "n_chains"), progress
        self.n_superchains: int | None = None
        generator = as_generator(rng)
        self._entropy = draw_entropy(generator)
        self._stream_name = stream_name(generator, self._entropy)
        self._folder = checkpoint
        self._position: Position | None = None
        self._checkpoint: Checkpoint | None = None
        self._restored = 0  # draws that `run` has yet to ask for

    @property
    def n_samples(self) -> int:
        """The number of draws in each chain so far."""
        return 0 if self._position is None else self._position.trace.length

    def run(
        self,
        n_samples: int | None = None,
        *,
        target_ess: float = TARGET_ESS,
        max_samples: int | None = None,
    ) -> Result:
        """Extend the chains, and return all their draws.

        Parameters
        ----------
        n_samples : int, optional
            The number of draws to add to each chain. By default, as many as it takes for R-hat
            to be at most 1.01 and the bulk and tail ESS to reach `target_ess` in every bin. If
            that would take very long, or chains diverge or stick, the sampler groups its chains
            or is tuned again, and starts its draws afresh.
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
        self._check_room(n_samples := as_count(n_samples, "n_samples"))
        self._tuned()
        made, self._restored = min(n_samples, self._restored), max(0, self._restored - n_samples)
        self._extend(n_samples - made)
        return self.result()

    def result(self) -> Result:
        """Return the draws so far."""
        if self._position is None or not self.n_samples:
            raise ValueError("There are no draws yet: call run() first.")
        info = {"n_chains": self.n_chains, "n_superchains": self.n_superchains}
        info["retunes"] = self._retunes
        return self._collect(self._position.trace, info | self._position.kernel.info)

    @abstractmethod
    def _warm_up(
        self, rng: np.random.Generator, effort: int, previous: tuple[Any, Any] | None
    ) -> tuple[Kernel, Any]:
        """Return a tuned kernel and its state.

        `effort` multiplies the length of warm-up; `previous` is the kernel and state to improve.
        """

    @abstractmethod
    def _collect(self, trace: Trace, info: dict[str, Any]) -> Result:
        """Return the result, which has an `info` dict and the `diagnostics` of chains."""

    @abstractmethod
    def _draw_size(self) -> int:
        """Return the numbers kept for each draw of a chain."""

    @abstractmethod
    def _n_monitored(self) -> int:
        """Return the number of quantities that must converge."""

    @abstractmethod
    def _identity(self) -> list[Any]:
        """Return arrays and plain values that tell this posterior and these options from others."""

    def _room(self, target_ess: float) -> int | None:
        """Return the draws to keep beside running sums of `_watched`, or None to keep all."""
        return None

    def _watched(self, draw: Any) -> Any:
        """Return the quantities to sum, of shape (n_chains, n)."""
        raise NotImplementedError

    def _gathered(self, position: Position) -> Position:
        """Return the position from which to tune again."""
        return position

    def _shortcut(self, position: Position, target_ess: float) -> Position:
        """Return a position from which to converge sooner, or this one."""
        return position

    def _budget(self, target_ess: float) -> int:
        """Return the default of `max_samples`."""
        return 100 * max(self._needed(target_ess, 1.0), self._needed(0, 1.5))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with one_blas_thread():
            yield

    @property
    def _retunes(self) -> int:
        return 0 if self._position is None else len(self._position.retuned_from)

    def _stream(self, purpose: int, *index: int) -> np.random.Generator:
        key = (purpose, self._retunes, *index)
        return np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=key))

    def _tuned(self) -> Position:
        if self._position is not None:
            return self._position
        if self._folder is not None:
            with self._working():
                identity = [type(self).__name__, self.n_chains, self._stream_name, self._identity()]
            self._checkpoint = Checkpoint(self._folder, identity)
            if (saved := self._checkpoint.read()) is not None:
                return self._resume(saved)
        return self._warmed(None)

    def _warmed(self, old: Position | None) -> Position:
        history = () if old is None else (*old.retuned_from, old.state)
        effort = 3 ** len(history)
        with self._working():
            kernel, state = self._warm_up(self._stream(WARM_UP, effort), effort, old and old[:2])
        mark = digest(state) if self._checkpoint else ""
        self._position = Position(kernel, state, Trace([]), mark, history)
        return self._position

    def _resume(self, saved: dict[str, Any]) -> Position:
        self._entropy = saved["entropy"]
        try:
            position = self._warmed(None)
            for state in saved["retuned_from"]:
                position = self._warmed(position._replace(state=shaped_like(position.state, state)))
        finally:
            self._position = None  # half resumed, the run would overwrite its saved draws
        # On another processor, rounding may have led warm-up to another kernel. The saved state
        # need not fit that one, so the chains go on from the end of the new warm-up.
        if position.mark == saved["mark"]:
            position = position._replace(state=shaped_like(position.state, saved["state"]))
        self.n_superchains = saved.get("n_superchains", self.n_superchains)
        trace = Trace(**saved["trace"])
        self._restored = trace.length
        self._position = position._replace(trace=trace, **saved["plan"])
        return self._position

    def _save(self) -> None:
        if self._checkpoint is not None:
            _, state, trace, mark, retuned_from, promised, wanted = self._tuned()
            content = {"entropy": self._entropy, "state": state, "mark": mark}
            content["n_superchains"] = self.n_superchains
            content["trace"] = trace._replace(draws=trace.kept)._asdict()
            plan = {"promised": promised, "wanted": wanted}
            self._checkpoint.write(content | {"retuned_from": retuned_from, "plan": plan})

    def _capacity(self) -> int:
        return MAX_STORED // (self.n_chains * self._draw_size())

    def _check_room(self, n_samples: int) -> None:
        summarised = self._position is not None and self._position.trace.room
        if not summarised and self.n_samples - self._restored + n_samples > self._capacity():
            raise ValueError(
                f"n_samples={n_samples} would keep more than {MAX_STORED:.1e} numbers. With "
                f"{self.n_chains} chains, at most {self._capacity()} draws of each fit."
            )

    def _extend(self, n_samples: int) -> None:
        with one_blas_thread():
            for _ in self._advance(n_samples):
                pass

    def _advance(self, n_samples: int) -> Iterator[Any]:
        start = self._tuned().trace.length
        for done in count(start, start + n_samples, "sampling", self.progress):
            position = self._tuned()
            with self._working():
                rng = self._stream(SAMPLING, position.trace.length, self.n_superchains or 0)
                state, draw = position.kernel.step(position.state, rng)
            trace = position.trace.added(draw, self._watched(draw) if position.trace.room else None)
            self._position = position._replace(state=state, trace=trace)
            if self._checkpoint and (self._checkpoint.due or done + 1 == start + n_samples):
                self._save()
            yield draw

    def _converge(self, target_ess: float, max_samples: int | None) -> Result:
        room = self._room(target_ess)
        if (room or self._needed(target_ess, 1.0)) > self._capacity():
            raise ValueError(
                f"target_ess={target_ess:g} would keep more than {MAX_STORED:.1e} numbers; "
                f"ask for less than {self._capacity() * self.n_chains // 2}."
            )
        if max_samples is not None:
            max_samples = as_count(max_samples, "max_samples")
        position = self._tuned()
        if not (self._restored and position.promised):
            position = self._planned(position, target_ess, 0)
        if room and position.trace.room:  # an earlier call may have asked for less
            trace = position.trace._replace(room=max(room, position.trace.room))
            position = position._replace(trace=trace)
        self._restored = 0
        while True:
            if max_samples is None or position.trace.length < max_samples:
                position = self._shortcut(position, target_ess)
            self._position = position
            limit = max_samples or self._budget(target_ess)
            if position.trace.room is None:
                limit = min(limit, self._capacity())
            self._extend(max(0, min(position.wanted, limit) - self.n_samples))
            result: Any = self.result()
            position, length = self._tuned(), self.n_samples
            result.info["target_ess"] = target_ess
            figures = result.diagnostics.get("within_fits", result.diagnostics)
            shortfall, stuck = _shortfall(figures, target_ess), len(figures.get("stuck_chains", ()))
            faulty = stuck or figures.get("divergence_share", 0) > DIVERGENCE_SHARE
            slow = length > position.promised and length * shortfall > 8 * position.promised
            if (faulty or slow) and length < limit and self._retunes < _MAX_RETUNES:
                position = self._planned(
                    self._warmed(self._gathered(position)), target_ess, position.promised
                )
            elif length >= limit or (shortfall <= 1 and not stuck):
                return result
            else:
                growth = np.clip(1.05 * shortfall, 1.15, 2.5)
                position = position._replace(wanted=ceil(length * growth))
            del result  # with many bins, two would not fit

    def _planned(self, position: Position, target_ess: float, least: int) -> Position:
        promised = max(least, self._needed(target_ess, position.kernel.autocorrelation_time))
        trace = position.trace if position.trace.length else Trace([], room=self._room(target_ess))
        return position._replace(trace=trace, promised=promised, wanted=promised)

    def _needed(self, target_ess: float, time: float, n_superchains: int | None = None) -> int:
        """Return the draws per chain that should pass, given an autocorrelation time."""
        n_superchains = n_superchains or self.n_superchains
        groups = n_superchains or 2 * self.n_chains
        # The variance between groups of draws, in the worst bin, exceeds its mean by chance.
        chance = 1 + np.sqrt(4 * np.log(1 + self._n_monitored()) / max(1, groups - 1))
        excess = chance * time - (0 if n_superchains else 1)
        total = max(1.1 * target_ess * time, groups * excess / (RHAT_MAX**2 - 1))
        return max(12, ceil(total / self.n_chains))


def _shortfall(diagnostics: dict[str, Any], target_ess: float) -> float:
    """Return the factor by which the chains are too short; R-hat squared less one goes as 1 / n."""
    ess = min(diagnostics["ess_bulk"].min(), diagnostics["ess_tail"].min())
    excess = (diagnostics["rhat"].max() ** 2 - 1) / (RHAT_MAX**2 - 1)
    return float(np.nan_to_num(np.maximum(target_ess / ess, excess), nan=10.0))
