"""The fits behind the files in saved/, which every later version must go on reading.

Run this once for each new format version. It never replaces a file: those are the record of what
users hold. Beside each file go the outputs that the fit gave when it was saved.
"""

import json
from pathlib import Path

import numpy as np

import binference as bi
from binference import _archive

FOLDER = Path(__file__).parent / "saved"
SHORT = {"rng": 0, "check": False, "n_samples": 4, "n_chains": 8, "n_warmup": 30}


def measurements(n, bins, **options):
    """Noisy values that are the same on every platform and with every NumPy."""
    lo, hi = bins.edges[0][[0, -1]] if isinstance(bins, bi.Bins) else bins.bins.edges[0][[0, -1]]
    values = lo + 0.6 * (hi - lo) * np.sin(np.arange(1, n + 1)) ** 2
    return bi.Likelihoods.from_gaussian(values, 0.08 * (hi - lo), bins, **options)


def smooth():
    bins = bi.Bins([1, 4, 9, 16, 25], bi.Measure(np.sqrt, np.square, name="root"), name="radius")
    data = measurements(
        30,
        bi.Basis(bins, order=1),
        selection=bi.Selection.from_function(lambda z: 1 - z / 50, "on_truth"),
        background=bi.Background(1 / 24, count=3, sd=1, name="outliers"),
    )
    prior = bi.LogisticRandomWalk(order=1, scale=bi.HalfNormal(2))
    return data, {}, {"prior": prior, "method": "hmc", **SHORT}


def classes():
    rows = [[1, 0.2, 0, 0], [0.1, 1, 0.3, 0], [0, 0.2, 1, 0], [1, 1, 1, 1]]
    data = bi.Likelihoods(
        rows,
        bi.Bins.categories(["star", 7, ("a", 1), None], positions=[0, 1, 2, 3.5]),
        weights=[20, 9, 4, 1],
        ids=["a", "b", "c", "d"],
        selection=bi.Selection([1, 0.5, 0.8, 0], "on_truth"),
    )
    return data, {}, {"method": "gibbs", **SHORT}


def _injected(mode):
    bins, true = bi.Bins.log(1, 8, 3), np.geomspace(1.01, 7.9, 60)
    found = np.arange(60) % 4 > 0
    return measurements(20, bins, selection=bi.Selection.from_injections(true, found, bins, mode))


def systematic():
    depth = bi.Systematic("depth", bi.Selection([0.75, 0.7, 0.6], "on_truth"))
    options = SHORT | {"n_samples": 8, "prior": bi.GammaRates(1, 0.1), "method": "hmc"}
    return _injected("on_truth"), {"systematics": depth}, options


def cut():
    return (
        _injected("on_measurement"),
        {},
        {"n_groups": 8, "n_warmup": 20, "n_samples": 4, "rng": 0, "check": False},
    )


def grid():
    bins = bi.Bins.grid([0, 1, 2], [1, 10, 100], measure=[None, "log"], mask=[[1, 1], [1, 0]])
    data = bi.Likelihoods(np.eye(3) + 0.1, bins, weights=[30, 20, 12])
    return data, {}, {"prior": bi.Dirichlet([1, 2, 3]), "method": "map"}


def laplace():
    return (
        grid()[0],
        {},
        {
            "prior": bi.DirichletTree([[0, 1], 2]),
            "method": "laplace",
            "n_samples": 50,
            "rng": 0,
            "check": False,
        },
    )


def bootstrap():
    data = bi.Likelihoods([[1, 0.1, 0.1], [0.1, 1, 0.1]], weights=[30, 20])
    return data, {}, {"method": "bootstrap", "n_samples": 20, "rng": 0, "check": False}


def pooled():
    prior = bi.MixturePrior([bi.Dirichlet.from_counts([5, 3, 2]), bi.Dirichlet(1)], [0.7, 0.3])
    return grid()[0], {}, SHORT | {"prior": prior, "method": "gibbs", "n_samples": 16}


def guarded():
    data = bi.Likelihoods.from_gaussian(np.linspace(0.1, 1.4, 100), 0.05, bi.Bins.linear(0, 1, 3))
    return data, {}, {"method": "hmc", "corrections": True, **SHORT}


def weighted():
    """Fractional weights, and a slope that calls for a finer basis."""
    values, weights = np.linspace(0.05, 0.95, 300) ** 3, 1 + np.sin(np.arange(300)) / 2
    bins = bi.Bins.linear(0, 1, 2)
    data = bi.Likelihoods.from_gaussian(values, 0.2, bins, weights=weights, fractional_weights=True)
    return data, {}, {"method": "hmc", "corrections": True, "bounds": "bins", **SHORT}


def logbins():
    """Rows that depend on the method of integration, within its tolerance."""
    rng = np.random.default_rng(6)
    sigma = rng.uniform(0.15, 0.45, 400)
    values = rng.normal(rng.uniform(0.35, 2.8, 400), sigma)
    data = bi.Likelihoods.from_gaussian(values, sigma, bi.Bins.log(0.01, 3, 8))
    return data, {}, {"method": "map"}


_ALL = smooth, classes, systematic, cut, grid, laplace, bootstrap, pooled, guarded, weighted
FITS = {each.__name__: each for each in (*_ALL, logbins)}


def fit(name):
    data, inputs, options = FITS[name]()
    return bi.infer(data, **inputs, **{"corrections": False} | options)


def figures(result):
    """The numbers that a user reads from a result without its rows."""
    found = {"centers": result.bins.centers, "rates": result.rates, "selected": result.selected}
    if isinstance(result, bi.PointEstimate):
        return found | {"rho": result.rho, "log_posterior": result.log_posterior}
    found |= {name: found[name].mean(axis=0) for name in ("rates", "selected")}
    return found | {"mean": result.mean, "interval": result.interval(0.95)}


if __name__ == "__main__":
    for name in FITS:
        if not (path := FOLDER / f"{name}-{_archive.VERSION}.npz").exists():
            result = fit(name)
            result.save(path)
            outputs = figures(result) | {"probabilities": result.assignment_probabilities()[:2]}
            plain = {key: np.asarray(value).tolist() for key, value in outputs.items()}
            path.with_suffix(".json").write_text(json.dumps(plain) + "\n")
