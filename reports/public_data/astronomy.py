"""The data sets from astronomy and physics. Each function returns the rows of its table."""

from __future__ import annotations

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import integrate, special, stats

import binference as bi
from binference.mixtures import MFM


def redshifts(folder: Path, rng: int) -> list[list]:
    """Fit FlexZBoost's PDFs, with the training set's redshifts as their interim prior."""
    with h5py.File(folder / "flexzboost.hdf5") as file:
        z, pdfs, true = file["meta/xvals"][0], file["data/yvals"][:], file["ancil/redshift"][:]
    with h5py.File(folder / "flexzboost_rail_varinf.hdf5") as file:
        rail = file["data/yvals"][0]
    bins = bi.Bins(z[::5])
    masses = np.diff(integrate.cumulative_trapezoid(pdfs, z, initial=0)[:, ::5])
    training = np.histogram(pd.read_csv(folder / "training_redshifts.csv")["z"], z[::5])[0]
    result = bi.infer(bi.Likelihoods.from_table(masses, bins, interim=training), rng=rng)
    mean = result.samples @ bins.centers
    rows = bi.Likelihoods(pdfs.astype(float) + 1e-15)
    variational = bi.infer(rows, bi.Dirichlet(1), method="vb", n_iter=100, rng=rng, check=False)
    offset = np.abs(variational.info["mean"] - rail / rail.sum()).max()
    return [
        ["Mean redshift", f"{true.mean():.3f}, the truth", f"{mean.mean():.3f} ± {mean.std():.3f}"],
        ['Fractions from `method="vb"`', "RAIL's", f"within {offset:.0e}"],
    ]


def planets(folder: Path, rng: int) -> list[list]:
    """Fit the paper's 6 x 12 bins, with its completeness on cells four times finer."""
    found = pd.read_csv(folder / "candidates.csv").query("period > 6.25")
    fine = np.load(folder / "completeness.npz")
    periods, radii = fine["period_edges"], fine["radius_edges"]
    chance, n_stars = fine["detection_probability"], fine["n_stars"]
    offsets = (radii - found[["radius"]].to_numpy()) / found[["radius_err"]].to_numpy()
    in_period = np.eye(24)[periods.searchsorted(found["period"]) - 1]
    rows = in_period[:, :, None] * np.diff(special.ndtr(offsets))[:, None, :] * chance
    bins = bi.Bins.grid(periods[::4], radii[::4], measure="log")
    exposure = n_stars * chance.reshape(6, 4, 12, 4).mean(axis=(1, 3))
    # The rows hold the completeness already, so the selection supplies only the normaliser.
    data = bi.Likelihoods(
        rows.reshape(-1, 6, 4, 12, 4).mean(axis=(2, 4)),
        bins,
        selection=bi.Selection(exposure, "on_measurement", "exposure"),
    )
    paper = {"mean": 5.44 + np.log(bins.widths / n_stars), "amplitude": np.exp(1.68 / 2)}
    lines = []
    for scales, published in (([3.65, 0.65], "0.019 +0.010 -0.008"), ([6.2, 1.4], "none")):
        prior = bi.LogisticGP("rbf", length_scale=scales, rates=True, level_scale=0, **paper)
        rates = bins.unflatten(bi.infer(data, prior, rng=rng).rates)[:, 5, 2:4].sum(axis=1)
        low, median, high = np.quantile(rates, [0.16, 0.5, 0.84])
        ours = f"{median:.3f} +{high - median:.3f} -{median - low:.3f}"
        lines.append([f"Rate, with length scales {scales[0]} and {scales[1]}", published, ours])
    return lines


def spins(folder: Path, rng: int) -> list[list]:
    """Fit the isotropic fraction under each model of the spins' magnitudes."""
    samples = pd.read_csv(folder / "chieff_samples.csv").T
    models = pd.read_csv(folder / "chieff_models.csv", index_col="chieff")
    lines = []
    for name, published in {
        "low": "0.70, 0.38",
        "flat": "0.77, 0.51",
        "high": "0.81, 0.60",
    }.items():
        data = bi.Likelihoods.from_samples(
            samples,
            interim=models["p_iso_flat"],
            components=models[[f"p_iso_{name}", f"p_ali_{name}"]],
        )
        share = bi.infer(data, bi.Dirichlet(1), target_ess=40_000, rng=rng).samples[:, 0]
        ours = f"{share.mean():.2f}, {np.quantile(share, 0.1):.2f}"
        lines.append([f"Mean and 10% quantile, {name} spins", published, ours])
    return lines


def unfolding(folder: Path, rng: int) -> list[list]:
    """Repeat RooUnfold's four steps, and compare the default posterior with the truth."""
    printed = pd.read_csv(folder / "table.csv")
    training, true = printed["train_true"].to_numpy(), printed["test_true"].to_numpy()
    migration = np.loadtxt(folder / "migration_counts.csv", delimiter=",")
    counts = bi.Likelihoods.from_binned(
        bi.Response.from_matrix(migration / training), printed["test_measured"].to_numpy()
    )
    steps = bi.infer(counts, method="em", n_iter=4, init=training).rates
    offset = np.abs(steps - printed["unfolded"]).max()
    events, bins = np.load(folder / "events.npz"), bi.Bins.linear(-10, 10, 40)
    response = bi.Response.from_events(events["train_true"], events["train_measured"], bins)
    result = bi.infer(bi.Likelihoods.from_binned(response, values=events["test_measured"]), rng=rng)
    low, high = result.interval(0.95, which="rates")
    held, total = ((low <= true) & (true <= high))[true > 0], result.total
    return [
        ["Counts after four EM steps", "RooUnfold's, printed to 0.1", f"within {offset:.2f}"],
        [
            "Total, from the posterior",
            f"{true.sum():.0f}, the truth",
            f"{total.mean():.0f} ± {total.std():.0f}",
        ],
        ["Filled bins", f"{held.size}", f"{held.sum()} with the truth in their 95% interval"],
    ]


def galaxies(folder: Path, rng: int) -> list[list]:
    """Fit the velocities under Richardson and Green's prior."""
    velocities = pd.read_csv(folder / "galaxy.csv")["velocity"]
    result = bi.infer_mixture(velocities, prior=MFM(stats.randint(1, 31), "static"), rng=rng)
    published = [0.061, 0.128, 0.182, 0.199, 0.160, 0.109, 0.071]
    return [
        [f"Probability of {k} components", f"{p:.3f}", f"{result.p_components[k]:.3f}"]
        for k, p in enumerate(published, 3)
    ]


CASES = {
    "photoz_dc2": redshifts,
    "exoplanets_petigura": planets,
    "gw_spin_alignment": spins,
    "unfold_roounfold": unfolding,
    "mixture_galaxy": galaxies,
}
