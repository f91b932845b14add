"""Unfolding, beside PyUnfold's iterative method."""

from __future__ import annotations

from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri

from binference import Bins, Likelihoods, LogisticRandomWalk, Response, infer

from .scores import OURS, case, score

RUNS, EVENTS = 12, 10_000
TRUE, MEASURED = Bins.linear(0, 12, 12), Bins.linear(0, 12, 24)
RESOLUTION, EFFICIENCY = 0.6, 0.8
FALLING = np.exp(-TRUE.centers / 4)
SPECTRA = {
    "A falling spectrum, which the simulation has right": FALLING,
    "A peak that the simulation lacks": FALLING + 0.5 * (np.arange(12) == 6),
}


def _ours(response, counts, simulated, keep, *, prior, rng):
    result = infer(Likelihoods.from_binned(response, counts), prior, rng=rng)
    return result.rates.mean(axis=0)[keep], *result.interval(0.95, which="rates")[:, keep]


def _pyunfold(response, counts, simulated, keep, *, from_simulation):
    from pyunfold import iterative_unfold

    seen = response.efficiency > 0
    matrix, efficiency = response.matrix[:, seen], response.efficiency[seen]
    trials = response.trials[seen] if response.tallied else np.inf
    start = simulated[seen] / simulated[seen].sum()
    found = iterative_unfold(
        data=counts,
        data_err=np.sqrt(counts),
        response=matrix,
        response_err=np.sqrt(matrix / trials),
        efficiencies=efficiency,
        efficiencies_err=np.sqrt(efficiency / trials),
        **{"prior": start, "ts_stopping": 0, "max_iter": 4} if from_simulation else {},
    )
    estimate = found["unfolded"][keep[seen]]
    half = ndtri(0.975) * np.hypot(found["stat_err"], found["sys_err"])[keep[seen]]
    return estimate, estimate - half, estimate + half


def _smearing() -> Response:
    inside = (np.arange(TRUE.K * 50) + 0.5) / 50
    below = ndtr((MEASURED.edges[0][:, None] - inside) / RESOLUTION)
    matrix = np.diff(below, axis=0).reshape(MEASURED.K, TRUE.K, -1).mean(axis=2)
    return Response.from_matrix(EFFICIENCY * matrix, TRUE, MEASURED)


def measure(data: Path, rng: int, runs: int | None) -> dict:
    """Return each method's scores in each run of each case."""
    import pyunfold  # noqa: F401  (so that its import is not timed)

    generator = np.random.default_rng(rng)
    methods = {
        OURS: partial(_ours, prior=None, rng=rng),
        "PyUnfold, defaults": partial(_pyunfold, from_simulation=False),
        "PyUnfold, 4 steps from the simulation": partial(_pyunfold, from_simulation=True),
    }
    smooth = {f"{OURS}, smooth prior": partial(_ours, prior=LogisticRandomWalk(), rng=rng)}
    response, cases = _smearing(), {}
    for title, shape in SPECTRA.items():
        truth = EVENTS * shape / shape.sum()
        samples = generator.poisson(response.matrix @ truth, (runs or RUNS, MEASURED.K))
        cases[title] = {
            name: [score(method, truth, response, n, FALLING, truth > 0) for n in samples]
            for name, method in sorted((methods | smooth).items(), key=lambda m: m[0].lower())
        }
    bins = Bins.linear(-10, 10, 40)
    with np.load(data / "unfold_roounfold" / "events.npz") as events:
        response = Response.from_events(events["train_true"], events["train_measured"], bins)
        truth, counts, simulated = (
            np.histogram(events[key], bins.edges[0])[0]
            for key in ("test_true", "test_measured", "train_true")
        )
    cases["RooUnfold's example"] = {
        name: [score(method, truth[truth > 0], response, counts, simulated, truth > 0)]
        for name, method in methods.items()
    }
    return {"cases": cases, "runs": runs or RUNS, "version": version("pyunfold")}


def section(figures: dict) -> str:
    """Return the section's Markdown."""
    cases = "\n\n".join(case(title, scores, ".1f") for title, scores in figures["cases"].items())
    release, runs = figures["version"], figures["runs"]
    return f"""## Unfolding

PyUnfold {release} runs with its defaults (a flat start, and its own stopping rule), and for four
steps from the simulated spectrum, as RooUnfold's example does. Its intervals are 1.96 times its
statistical and response errors in quadrature. The smooth prior is `LogisticRandomWalk()`.

The first two cases are {runs} mocks each of {EVENTS:,} events, in {TRUE.K} true and {MEASURED.K}
measured bins, with a known response: a resolution of {RESOLUTION} true bins and an efficiency of
{EFFICIENCY}. The truth is the expected count of each bin. The third is the one data set of
RooUnfold's example (Tim Adye and the RooUnfold authors): 40 bins, a response tallied from 100,000
events, and as truth the generated counts of the bins that have any. Errors and widths are in
events for each bin, and ± is the standard error over the mocks. The lines under a table compare
means, whatever their errors.

{cases}
"""
