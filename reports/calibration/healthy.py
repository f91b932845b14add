"""Varied random problems with nothing wrong in them, which should fit without a complaint."""

from __future__ import annotations

import signal
import warnings
from time import process_time
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import binference as bi
from binference import Bins, Likelihoods, simulate

RUNS, HANG = 500, 120  # the second is in seconds of processor time
SHAPES = ["flat", "skewed", "narrow", "top hat", "bimodal", "spiky", "outlying", "falling"]
KINDS = {
    "Gaussian": 0.3,
    "skewed errors": 0.05,
    "posteriors": 0.1,
    "samples": 0.05,
    "background": 0.05,
    "2-D": 0.05,
    "classes": 0.25,
    "unfolding": 0.12,
    "tallied unfolding": 0.03,
}
_MOST_OBJECTS = {"skewed errors": 2000, "samples": 1000, "2-D": 5000, "unfolding": 1e6}


def problem(rng: np.random.Generator) -> tuple[str, Likelihoods, Any]:
    """Return a description, a catalogue and a prior, which is the default two times in three."""
    kind, shape = str(rng.choice(list(KINDS), p=list(KINDS.values()))), str(rng.choice(SHAPES))
    n_bins = int(_log_uniform(rng, 2, 20 if kind == "tallied unfolding" else 70))
    n, noise = int(_log_uniform(rng, 10, _MOST_OBJECTS.get(kind, 3e4))), _log_uniform(rng, 0.1, 4)
    decades = rng.uniform(0.3, 2.5) * (rng.random() < 0.3)
    data = _catalogue(kind, shape, n, n_bins, noise, decades, rng)
    priors = [bi.Dirichlet(1), bi.Dirichlet(0.5), bi.GammaRates(), bi.LogisticNormal()]
    priors += [bi.LogisticRandomWalk(), bi.LogisticGP()] * data.bins.ordered
    prior = priors[rng.integers(len(priors))] if rng.random() < 1 / 3 else None
    setting = f"N = {n}, K = {data.K}, noise {noise:.2g}, efficiency to {10**-decades:.2g}"
    return f"{kind}, {shape}, {setting}, {prior or 'default prior'}", data, prior


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _catalogue(
    kind: str, shape: str, n: int, n_bins: int, noise: float, decades: float, rng: Any
) -> Likelihoods:
    bins, common = Bins.linear(0, 1, n_bins), {"population": shape, "rng": rng}
    if kind == "2-D":
        bins = Bins.grid(*[np.linspace(0, 1, 2 + int(n_bins**0.5))] * 2)
    efficiency, sigma = 10 ** (-decades * np.linspace(0, 1, bins.K)), noise / bins.shape[0]
    selection = {"selection": efficiency, "selection_mode": "on_truth"} if decades else {}
    if kind == "classes":
        centers = rng.normal(size=(n_bins, 4)) / noise
        mock = simulate.mock_categorical(n, n_bins, separation=centers, **common, **selection)
        return mock.likelihoods
    if "unfolding" in kind:
        common |= {"efficiency": efficiency, "n_simulated": 50_000 if "tallied" in kind else None}
        return simulate.mock_unfolding(n, bins, sigma=sigma, **common).likelihoods
    extras = {
        "skewed errors": {"skew": 4, "outliers": 0.05},
        "posteriors": {"interim": np.linspace(3, 1, bins.K)},
        "samples": {"n_samples": 300},
    }.get(kind, {})
    make = simulate.mock_2d if kind == "2-D" else simulate.mock_1d
    mock = make(n, bins, sigma=(sigma / 2, 1.5 * sigma), **common, **selection, **extras)
    if kind == "posteriors":
        return Likelihoods.from_table(mock.posteriors, bins, interim=mock.interim, **selection)
    if kind == "samples":
        return Likelihoods.from_samples(mock.samples, bins, "flat", **selection)
    if kind == "background":
        values = np.where(rng.random(n) < 0.1, rng.random(n), mock.measurements)
        flat = bi.Background(1.0 * ((values >= 0) & (values <= 1)))
        return Likelihoods.from_gaussian(values, mock.sigma, bins, background=flat, **selection)
    return mock.likelihoods


def _stop(*_: Any) -> None:
    raise TimeoutError


def attempt(seed: int, index: int) -> dict:
    """Build, fit and summarise one problem, and say what happened."""
    rng, start = np.random.default_rng([seed, index]), process_time()
    outcome, description, message = "clean", "", ""
    signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, HANG)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            description, data, prior = problem(rng)
            bi.infer(data, prior, rng=rng).summary()
        except TimeoutError:
            outcome = "hang"
        except Exception as error:
            outcome, message = "crash", repr(error)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    if caught and outcome == "clean":
        outcome, message = "warning", str(caught[0].message)
    found = {"problem": f"{index}: {description}", "outcome": outcome, "message": message}
    return found | {"seconds": process_time() - start}


def measure(runs: int | None, rng: int, n_jobs: int) -> list[dict]:
    """Attempt the first `runs` problems."""
    return Parallel(n_jobs)(delayed(attempt)(rng, index) for index in range(runs or RUNS))


HEADER = ["Problems", "Crashes", "Hangs", "Warned", "Median seconds", "Longest", "Verdict"]


def row(attempts: list[dict]) -> list:
    """Return the one line of the table."""
    outcomes, seconds = [a["outcome"] for a in attempts], [a["seconds"] for a in attempts]
    crashes, hangs, warned = map(outcomes.count, ("crash", "hang", "warning"))
    verdict = "**fails**" if crashes or hangs or warned >= 0.01 * len(attempts) else "pass"
    times = [f"{np.median(seconds):.2f}", f"{max(seconds):.1f}"]
    return [len(attempts), crashes, hangs, warned, *times, verdict]
