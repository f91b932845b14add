"""Simulating and fitting many times, with one random stream for each run."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from binference._arrays import draw_entropy
from binference._checks import as_count
from binference._optional import require
from binference._threads import one_blas_thread
from binference._types import Array, Seed
from binference.errors import BinferenceWarning, DiagnosticsError, warn
from binference.inference import infer
from binference.samplers.progress import count
from binference.simulate import Mock

Simulator: TypeAlias = Callable[[np.random.Generator], Mock]
Fit: TypeAlias = Callable[[Mock, np.random.Generator], Any]
Functionals: TypeAlias = dict[str, Callable[[Array], Any]]


class Run(NamedTuple):
    """What was measured on one fit, the time that the fit took, and any complaints from it."""

    record: Any
    seconds: float
    complaints: list[str]


@dataclass(frozen=True)
class Trial:
    """One catalogue and its fit, with a way to repeat the fit.

    A fit reports its fractions among the bins that it can see, so `truth` is normalised over those.
    """

    mock: Mock
    result: Any
    rng: np.random.Generator
    refit: Callable[[], Any]

    @property
    def seen(self) -> Array:
        """Which bins the fit reports on."""
        return ~self.result.unconstrained

    @property
    def truth(self) -> Array:
        """The true fractions."""
        return self.visible(np.asarray(self.mock.truth.rho, float))

    def visible(self, fractions: Array) -> Array:
        """Return fractions of shape (..., K) among the bins that can be seen."""
        if self.seen.all():
            return fractions
        kept = fractions * self.seen
        return kept / np.maximum(kept.sum(axis=-1, keepdims=True), np.finfo(float).tiny)


def repeat(
    simulate: Simulator,
    fit: Fit | None,
    measure: Callable[[Trial], Any],
    n_simulations: int,
    rng: Seed,
    n_jobs: int,
    progress: bool,
) -> list[Run]:
    """Apply `measure` to each of `n_simulations` fits, and warn once of their complaints."""
    n_simulations = as_count(n_simulations, "n_simulations", 2)
    if not callable(simulate) or not (fit is None or callable(fit)):
        raise TypeError(
            "simulate and fit must be functions, such as lambda rng: mock_1d(500, rng=rng) and "
            "lambda mock, rng: infer(mock.likelihoods, rng=rng)."
        )
    entropy = draw_entropy(np.random.default_rng(rng))
    outcomes = _map(partial(_run, simulate, fit or _plain, measure, entropy), n_simulations, n_jobs)
    steps = count(0, n_simulations, "simulations", progress)
    runs = [run for _, run in zip(steps, outcomes, strict=True)]
    if troubled := [run.complaints[0] for run in runs if run.complaints]:
        warn(
            f"{len(troubled)} of {n_simulations} runs warned or failed their checks. They count "
            f"like the others, and `complaints` lists them. The first: {troubled[0]}",
            BinferenceWarning,
        )
    return runs


def complaints_of(runs: list[Run]) -> dict[int, list[str]]:
    """Return the complaints by the number of their run."""
    return {index: run.complaints for index, run in enumerate(runs) if run.complaints}


def evaluate(functionals: Functionals, fractions: Array) -> Array:
    """Return each functional of each row of `fractions`: shape (rows, functionals)."""
    values = np.empty((len(fractions), len(functionals)))
    for column, (name, function) in enumerate(functionals.items()):
        found = np.array([function(row) for row in fractions], float)
        if found.ndim != 1 or np.isnan(found).any():
            raise ValueError(
                f"functionals[{name!r}] must return one number, and never NaN, for fractions of "
                f"shape (K,), but it returned {found[np.argmax(np.isnan(found).T) % len(found)]}."
            )
        values[:, column] = found
    return values


def as_functionals(functionals: Any) -> Functionals:
    """Read a mapping from names to functions of the fractions."""
    if functionals is None:
        return {}
    if not hasattr(functionals, "items") or not all(map(callable, functionals.values())):
        raise TypeError(
            "functionals must map names to functions of the fractions, as in "
            "{'mean': lambda rho: rho @ bins.centers}."
        )
    return {str(name): function for name, function in functionals.items()}


def _map(task: Callable[[int], Run], n: int, n_jobs: int) -> Iterator[Run]:
    if n_jobs != -1 and as_count(n_jobs, "n_jobs (or -1 for all cores)") == 1:
        return map(task, range(n))
    # joblib sends functions by value, which lambdas and those of a notebook need.
    joblib = require("joblib", "parallel")
    return joblib.Parallel(int(n_jobs), return_as="generator")(map(joblib.delayed(task), range(n)))


def _plain(mock: Mock, rng: np.random.Generator) -> Any:
    # Data from a prior follow the model exactly, so that a correction could only change the target.
    return infer(mock.likelihoods, mock.prior, corrections=mock.prior is None, rng=rng)


def _run(
    simulate: Simulator, fit: Fit, measure: Callable[[Trial], Any], entropy: int, index: int
) -> Run:
    # Separate streams give every fit of one seed the same catalogues.
    for_data, for_fit, for_measure = np.random.default_rng([entropy, index]).spawn(3)
    # The number of BLAS threads changes the rounding, and so would tie the draws to n_jobs.
    with one_blas_thread(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            mock = simulate(for_data)
            if not isinstance(mock, Mock):
                raise TypeError(f"simulate must return a Mock, not {type(mock).__name__}.")
            refit, start = partial(_fitted, fit, mock, for_fit), perf_counter()
            result = refit()
            seconds = perf_counter() - start
            record = measure(Trial(mock, result, for_measure, refit))
        except Exception as error:
            error.add_note(f"This happened in simulation {index}.")
            raise
    return Run(record, seconds, list(dict.fromkeys(str(entry.message) for entry in caught)))


def _fitted(fit: Fit, mock: Mock, rng: np.random.Generator) -> Any:
    try:
        result = fit(mock, rng)
    except DiagnosticsError as error:
        if error.result is None:
            raise
        # Leaving out the fits that fail would select the easy catalogues.
        warn(str(error), BinferenceWarning)
        result = error.result
    if not hasattr(result, "samples"):
        raise TypeError(f"fit must return a result with draws, not {type(result).__name__}.")
    if result.bins != mock.bins:
        raise ValueError(
            f"fit returned a result on {result.bins!r}, but the truth is on {mock.bins!r}. "
            "Use the bins of the mock, or a Basis on them."
        )
    return result
