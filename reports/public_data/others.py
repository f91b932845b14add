"""The data sets from statistics and biology. Each function returns the rows of its table."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import binference as bi
from binference.mixtures import MFM, Poisson

from ..calibration import surgery as nodes

RUBIAS = {
    "CentralValleyfa": "0.790 to 0.848",
    "KlamathR": "0.0495 to 0.0865",
    "RogueR": "0.0436 to 0.0814",
    "CaliforniaCoast": "0.0186 to 0.0437",
    "NCaliforniaSOregonCoast": "0.0031 to 0.0184",
    "UColumbiaRsufa": "0.0000 to 0.0122",
}


def salmon(folder: Path, rng: int) -> list[list]:
    """Fit the first fishery under rubias's default prior."""
    fish = np.load(folder / "loglik.npz")
    units = pd.read_csv(folder / "collections.csv", index_col="collection")["repunit"]
    stocks = bi.Bins.categories(fish["collection"])
    data = bi.Likelihoods.from_log(fish["loglik"][fish["fishery"] == "rec1"], stocks)
    shares = bi.infer(data, bi.Dirichlet.reference(), target_ess=2000, rng=rng).rebin(units)
    ends = dict(zip(shares.bins.labels, shares.quantile([0.025, 0.975]).T, strict=True))
    return [[unit, RUBIAS[unit], "{:.4f} to {:.4f}".format(*ends[unit])] for unit in RUBIAS]


def digits(folder: Path, rng: int) -> list[list]:
    """Estimate the prevalences from the classifier's probabilities."""
    scores = pd.read_csv(folder / "test.csv").drop(columns="label").to_numpy()
    reference = pd.read_csv(folder / "reference.csv")
    data = bi.Likelihoods.from_table(scores, interim=reference["train_prior"].to_numpy())
    offset = np.abs(bi.infer(data, method="map").rho - reference["quapy_emq"]).max()
    emq, ours = (
        np.abs(estimate - reference["true_fraction"]).mean()
        for estimate in (reference["quapy_emq"], bi.infer(data, rng=rng).mean)
    )
    return [
        ["Maximum likelihood", "QuaPy's EMQ", f"within {offset:.0e}"],
        ["Mean absolute error", f"{emq:.4f}, for EMQ", f"{ours:.4f}, for the posterior mean"],
    ]


def surgery(folder: Path, rng: int) -> list[list]:
    """Fit the binomial counts under the default prior."""
    published, mean, interval, _ = nodes.row(nodes.measure(folder, rng))
    return [["Mass at 0.2 and below", f"{published} ± 0.018", f"{mean} (95%: {interval})"]]


def tacks(folder: Path, rng: int) -> list[list]:
    """Maximise the likelihood on 299 points."""
    problem = np.load(folder / "tacks.npz")
    rows, shares = problem["L"], problem["w"]
    ours = bi.infer(bi.Likelihoods(rows, weights=np.rint(320 * shares)), method="map").rho
    values = [f"{-shares @ np.log(rows @ rho):.10f}" for rho in (problem["x"], ours)]
    return [["Least negative log-likelihood per tack", *values]]


def trial(folder: Path, rng: int) -> list[list]:
    """Update the placebo arm's mixture prior, and compare it with the treated arm."""
    prior = pd.read_csv(folder / "robust_map_prior.csv")
    placebo = bi.conjugate.BetaMixture(prior["weight"], prior["a"], prior["b"]).update(1, 5)
    better = stats.beta(0.5 + 14, 1 + 10).expect(placebo.cdf)
    return [["Probability that the treatment is better", "0.9913233", f"{better:.7f}"]]


def eyes(folder: Path, rng: int) -> list[list]:
    """Fit the counts with Poisson components and dynamic weights."""
    prior = MFM(concentration=stats.gamma(1, scale=0.5), family=Poisson(shape=0.1, rate_shape=0.5))
    result = bi.infer_mixture(pd.read_csv(folder / "eye.csv")["count"], prior=prior, rng=rng)
    quartiles = np.quantile(result.n_components, [0.25, 0.5, 0.75], method="inverted_cdf")
    return [
        ["Quartiles of the number of components", "6, 8, 11", ", ".join(map(str, quartiles))],
        ["Probability of 5 clusters", "0.261", f"{result.p_clusters[5]:.3f}"],
    ]


CASES = {
    "gsi_chinook": salmon,
    "quant_digits": digits,
    "eb_surgery": surgery,
    "eb_tacks": tacks,
    "borrowing_spondylitis": trial,
    "mixture_eye": eyes,
}
