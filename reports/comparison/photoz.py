"""The redshift distribution from photo-z PDFs, beside RAIL's summarizers."""

from __future__ import annotations

import io
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import qp
from rail.estimation.algos.naive_stack import NaiveStackSummarizer
from rail.estimation.algos.var_inf import VarInfStackSummarizer
from scipy import integrate, stats

from binference import Bins, DiagnosticsError, Likelihoods, Response, infer, interop

from ..tables import table

RUNS, OBJECTS, DRAWS = 6, 1000, 500
FINE = Bins.linear(0, 3, 30)
COARSE = Bins([*np.linspace(0, 1.6, 9), 2, 3])  # each must hold some calibration galaxies
NODES = np.linspace(0, 3, 151)
NOISE = 0.2
OURS, TALLIED = "binference", "binference, tallied response"


@dataclass(frozen=True)
class Trial:
    """A catalogue, its population's fractions in `bins`, and any pairs of (true, mode)."""

    pdfs: Any
    interim: Any
    bins: Bins
    truth: np.ndarray
    calibration: tuple[np.ndarray, np.ndarray] | None = None


def measure(data: Path, rng: int, runs: int | None = None) -> dict:
    """Return the scores of each method on each catalogue of each case."""
    folder, generator = data.resolve() / "photoz_dc2", np.random.default_rng(rng)
    figures: dict = {}
    with TemporaryDirectory() as scratch, chdir(scratch):  # RAIL writes where it runs
        for case, draw in {"flexzboost": _flexzboost, "broad": _broad, "bpz": _bpz}.items():
            scores = figures[case] = defaultdict(list)
            for _ in range(runs or RUNS):
                trial, seed = draw(folder, generator), int(generator.integers(1 << 30))
                for name, method in _methods(trial).items():
                    scores[name].append(_score(method, trial, seed))
    return figures


def _fractions(z: np.ndarray, bins: Bins, weights: Any = None) -> np.ndarray:
    counts = np.histogram(z, bins.edges[0], weights=weights)[0]
    return counts / counts.sum()


def _flexzboost(folder: Path, rng: np.random.Generator) -> Trial:
    pdfs = qp.read(str(folder / "flexzboost.hdf5"))
    interim = _fractions(np.loadtxt(folder / "training_redshifts.csv", skiprows=1), FINE)
    truth = _fractions(pdfs.ancil["redshift"], FINE)
    return Trial(pdfs[rng.integers(pdfs.npdf, size=OBJECTS)], interim, FINE, truth)


def _broad(folder: Path, rng: np.random.Generator) -> Trial:
    z = qp.read(str(folder / "flexzboost.hdf5")).ancil["redshift"]
    measured = rng.normal(rng.choice(z[z < 3], OBJECTS), NOISE)
    pdfs = qp.interp.create_ensemble(NODES, stats.norm.pdf(NODES, measured[:, None], NOISE))
    return Trial(pdfs, "flat", FINE, _fractions(z, FINE))


def _bpz(folder: Path, rng: np.random.Generator) -> Trial:
    pdfs = qp.read(str(folder / "bpz_lite.hdf5"))
    galaxies = np.genfromtxt(folder / "bpz_lite_galaxies.csv", delimiter=",", names=True)
    z, grid = galaxies["z_true"], pdfs.metadata["xvals"]
    known, pool = np.split(rng.permutation(len(z)), 2)
    chances = 0.12 + 0.88 * np.exp(-0.5 * ((z[pool] - 0.9) / 0.25) ** 2)
    chosen = rng.choice(pool, OBJECTS, p=chances / chances.sum())
    interim = qp.hist.create_ensemble(grid, _bpz_prior(galaxies["mag_i"][chosen], grid))
    calibration = z[known], _modes(pdfs)[known]
    return Trial(pdfs[chosen], interim, COARSE, _fractions(z[pool], COARSE, chances), calibration)


def _bpz_prior(magnitude: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the masses of BPZ's HDF-N prior, a sum over three types of galaxy."""
    d = magnitude.clip(20, 32)[:, None] - 20
    early, late = 0.35 * np.exp(-0.45 * d), 0.5 * np.exp(-0.147 * d)
    types = [
        (early, 2.465, 0.431, 0.0913),
        (late, 1.806, 0.39, 0.0636),
        (1 - early - late, 0.906, 0.0626, 0.123),
    ]
    tails = (f * stats.gengamma.sf(edges, 1 + 1 / a, a, scale=z + k * d) for f, a, z, k in types)
    return -np.diff(sum(tails))


def _modes(pdfs: Any) -> np.ndarray:
    return pdfs.metadata["xvals"][pdfs.objdata["yvals"].argmax(axis=1)]


def _methods(trial: Trial) -> dict[str, Callable]:
    methods = {
        OURS: _from_pdfs,
        "RAIL stacking": partial(_rail, NaiveStackSummarizer, len(NODES) - 1),
        "RAIL variational": partial(_rail, VarInfStackSummarizer, len(NODES)),
        f"RAIL variational, {FINE.K + 1} nodes": partial(_rail, VarInfStackSummarizer, FINE.K + 1),
    }
    if trial.calibration is not None:
        methods |= {TALLIED: _from_modes, "The calibration set's own n(z)": _calibration_alone}
    return methods


def _from_pdfs(trial: Trial, seed: int) -> np.ndarray:
    draws = infer(interop.from_qp(trial.pdfs, FINE, interim=trial.interim), rng=seed).samples
    return draws @ np.eye(trial.bins.K)[trial.bins.index(FINE.centers)]


def _from_modes(trial: Trial, seed: int) -> np.ndarray:
    response = Response.from_events(*trial.calibration, trial.bins)
    return infer(Likelihoods.from_binned(response, values=_modes(trial.pdfs)), rng=seed).samples


def _calibration_alone(trial: Trial, seed: int) -> np.ndarray:
    counts = np.histogram(trial.calibration[0], trial.bins.edges[0])[0]
    return np.random.default_rng(seed).dirichlet(counts + 1, DRAWS)


def _rail(stage: Any, nzbins: int, trial: Trial, seed: int) -> np.ndarray:
    options = {"nzbins": nzbins, "n_samples": DRAWS, "seed": seed, "output_mode": "return"}
    with redirect_stdout(io.StringIO()):
        draws = stage.make_stage(name="peer", **options).summarize(trial.pdfs)["output"].data
    nodes = np.ravel(draws.metadata["xvals"])
    below = integrate.cumulative_trapezoid(draws.objdata["yvals"], nodes, initial=0)
    masses = np.diff(below[:, np.searchsorted(nodes, trial.bins.edges[0] - 1e-9)])
    return masses / masses.sum(axis=1, keepdims=True)


def _score(method: Callable, trial: Trial, seed: int) -> dict:
    start = time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as complaints:
        try:
            draws = method(trial, seed)
        except DiagnosticsError:
            return {"failed": True}
    seconds, truth, z = time.perf_counter() - start, trial.truth, trial.bins.centers

    def held(values: np.ndarray, true: Any) -> np.ndarray:
        low, high = np.quantile(values, [0.025, 0.975], axis=0)
        return (low <= true) & (true <= high)

    return {
        "distance": np.abs(draws.mean(axis=0) - truth).sum() / 2,
        "error": (draws.mean(axis=0) - truth) @ z,
        "bins": held(draws, truth)[truth * OBJECTS >= 3].mean(),
        "mean": int(held(draws @ z, truth @ z)),
        "seconds": seconds,
        "warned": bool(complaints),
    }


INTRODUCTION = f"""## Photometric redshifts

Each run draws {OBJECTS:,} galaxies with replacement from a simulated population (LSST DESC's DC2),
whose true histogram is the target. binference runs `infer(from_qp(...))` with the PDFs' prior, on
{FINE.K} bins up to z = 3. RAIL's `NaiveStackSummarizer` and `VarInfStackSummarizer` run on
{len(NODES)} nodes with {DRAWS} draws, and take no prior of the PDFs. The variational one has a
Dirichlet prior of one galaxy at each node, which matters less in a larger catalogue. So it also
runs on the {FINE.K + 1} edges of binference's bins, where that prior is weaker but it samples each
PDF more coarsely. Stacking's intervals are from its bootstrap.

| Column | Meaning |
| --- | --- |
| Distance | The total variation between the estimate and the truth: its mean and standard error |
| Mean z | The bias and the root mean square error of the mean of the bins' centres |
| Bins held | How often a 95% interval held the truth, in bins that expect three or more galaxies |
| Mean held | The same for the mean redshift |
| Seconds | The median time from the Ensemble in memory to the draws |
| Trouble | Runs that warned or did not converge; the latter are left out of the other columns |"""
CASES = {
    "flexzboost": "### FlexZBoost\n\nNarrow PDFs from a trained estimator. Their prior is the "
    "training set's n(z).",
    "broad": "### Broad, calibrated PDFs\n\nThe same population, measured with simulated normal "
    f"errors of {NOISE} under a flat prior.",
    "bpz": "### BPZ\n\nTemplate fits that are not calibrated, with a prior for each galaxy, scored "
    f"on {COARSE.K} wider bins. Each run sets half of the 1,500 galaxies aside as a calibration "
    "set, and draws its catalogue from the others, favouring z near 0.9 so that the two differ. "
    "The tallied response uses only the modes of the PDFs, and the true redshifts of the "
    "calibration set, which the methods that read the PDFs do not see.",
}
HEADER = ["Method", "Distance", "Mean z", "Bins held", "Mean held", "Seconds", "Trouble"]


def section(figures: dict) -> str:
    """Return the tables, each with the methods that lead it."""
    parts = [INTRODUCTION]
    for case, text in CASES.items():
        rows = [[name, *_cells(runs)] for name, runs in figures[case].items()]
        parts += [text, table(HEADER, rows), _leaders(figures[case])]
    return "\n\n".join(parts)


def _column(runs: list[dict], key: str) -> np.ndarray:
    return np.array([run[key] for run in runs if key in run])


def _cells(runs: list[dict]) -> list[str]:
    distance, error, bins, mean, seconds, warned = (
        _column(runs, key) for key in ("distance", "error", "bins", "mean", "seconds", "warned")
    )
    trouble = f"{len(runs) - np.count_nonzero(warned == 0)} of {len(runs)}"
    if len(distance) < 2:
        return [*["too few runs"] * 5, trouble]
    return [
        f"{distance.mean():.3f} ± {stats.sem(distance):.3f}",
        f"{error.mean():+.3f}, {np.sqrt(np.mean(error**2)):.3f}",
        f"{100 * bins.mean():.0f} ± {100 * stats.sem(bins):.0f}%",
        f"{mean.sum()} of {len(mean)}",
        f"{np.median(seconds):.2f}",
        trouble,
    ]


def _leaders(scores: dict) -> str:
    def best(key: str, loss: Callable) -> str:
        fitted = [name for name in scores if len(_column(scores[name], key))]
        return min(fitted, key=lambda name: loss(_column(scores[name], key)))

    return (
        f"Least distance: {best('distance', np.mean)}. "
        f"Coverage of the bins nearest to 95%: {best('bins', lambda x: abs(x.mean() - 0.95))}. "
        f"Fastest: {best('seconds', np.median)}."
    )
