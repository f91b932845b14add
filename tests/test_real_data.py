"""Whole fits to public data sets. Each folder's README gives the reference and its tolerance."""

import h5py
import numpy as np
import pandas as pd
import pytest
from agreement import limit
from numpy.testing import assert_allclose
from scipy import integrate, stats

from binference import Background, Bins, Dirichlet, Likelihoods, Response, infer
from binference.convergence import mcse

RUBIAS = {
    "CentralValleyfa": (0.790, 0.848),
    "KlamathR": (0.0495, 0.0865),
    "RogueR": (0.0436, 0.0814),
    "CaliforniaCoast": (0.0186, 0.0437),
    "NCaliforniaSOregonCoast": (0.0031, 0.0184),
    "UColumbiaRsufa": (0.0, 0.0122),
}
REDSHIFTS = Bins.linear(0, 3, 30)


def read_pdfs(path):
    with h5py.File(path) as file:
        return file["meta/xvals"][0], file["data/yvals"][:], file["ancil/redshift"][:]


@pytest.mark.slow
def test_chinook_intervals_match_rubias(data, rng):
    fish = np.load(data / "gsi_chinook" / "loglik.npz")
    units = pd.read_csv(data / "gsi_chinook" / "collections.csv", index_col="collection")["repunit"]
    stocks = Bins.categories(fish["collection"])
    lk = Likelihoods.from_log(fish["loglik"][fish["fishery"] == "rec1"], stocks)
    result = infer(lk, Dirichlet.reference(), target_ess=2000, rng=rng)
    shares = pd.DataFrame(result.samples.T, fish["collection"]).groupby(units).sum().T
    assert_allclose(shares[list(RUBIAS)].quantile([0.025, 0.975]).T, [*RUBIAS.values()], atol=0.003)
    assert shares["CentralValleyfa"].mean() == pytest.approx(0.821, abs=0.003)


@pytest.mark.slow
def test_flexzboost_recovers_the_true_redshifts(data, rng):
    z, pdfs, true = read_pdfs(data / "photoz_dc2" / "flexzboost.hdf5")
    training = pd.read_csv(data / "photoz_dc2" / "training_redshifts.csv")["z"]
    masses = np.diff(integrate.cumulative_trapezoid(pdfs, z, initial=0)[:, ::5])
    interim = np.histogram(training, REDSHIFTS.edges[0])[0]
    result = infer(Likelihoods.from_table(masses, REDSHIFTS, interim=interim), rng=rng)
    assert result.mean @ REDSHIFTS.centers == pytest.approx(true.mean(), abs=0.01)
    assert np.abs(result.mean - np.histogram(true, REDSHIFTS.edges[0])[0] / 3000).sum() / 2 < 0.06


@pytest.mark.slow
def test_bpz_converges_with_a_prior_for_each_galaxy(data, rng):
    z, pdfs, _ = read_pdfs(data / "photoz_dc2" / "bpz_lite.hdf5")
    magnitude = pd.read_csv(data / "photoz_dc2" / "bpz_lite_galaxies.csv")["mag_i"].to_numpy()
    d = magnitude.clip(20, 32)[:, None] - 20
    early, late = 0.35 * np.exp(-0.45 * d), 0.5 * np.exp(-0.147 * d)
    types = [
        (early, 2.465, 0.431, 0.0913),
        (late, 1.806, 0.39, 0.0636),
        (1 - early - late, 0.906, 0.0626, 0.123),
    ]
    cdf = sum(f * stats.gengamma.cdf(z, 1 + 1 / a, a, scale=z0 + k * d) for f, a, z0, k in types)
    masses = np.diff(integrate.cumulative_trapezoid(pdfs, z, initial=0)[:, ::10])
    result = infer(
        Likelihoods.from_table(masses, REDSHIFTS, interim=np.diff(cdf[:, ::10])), rng=rng
    )
    # BPZ misses the truth, so the reference is the maximum of the same likelihood.
    mean = result.samples @ REDSHIFTS.centers
    assert abs(mean.mean() - 0.792) < 2 * mean.std()


@pytest.mark.parametrize(
    ("spins", "mean", "decile"), [("low", 0.70, 0.38), ("flat", 0.77, 0.51), ("high", 0.81, 0.60)]
)
def test_black_hole_spins_match_the_published_posterior(data, spins, mean, decile, rng):
    folder = data / "gw_spin_alignment"
    samples = pd.read_csv(folder / "chieff_samples.csv")
    models = pd.read_csv(folder / "chieff_models.csv", index_col="chieff")
    components = models[[f"p_iso_{spins}", f"p_ali_{spins}"]]
    lk = Likelihoods.from_samples(samples.T, interim=models["p_iso_flat"], components=components)
    isotropic = infer(lk, Dirichlet(1), target_ess=40_000, rng=rng).samples[:, 0]
    assert_allclose([isotropic.mean(), np.quantile(isotropic, 0.1)], [mean, decile], atol=0.015)
    published = pd.read_csv(folder / "published_posterior.csv")
    cdf = integrate.cumulative_trapezoid(published[spins], published["f_iso"], initial=0)
    assert_allclose(stats.ecdf(isotropic).cdf.evaluate(published["f_iso"]), cdf, atol=0.015)


@pytest.mark.slow
def test_the_roounfold_example_covers_its_truth(data, rng):
    events, bins = np.load(data / "unfold_roounfold" / "events.npz"), Bins.linear(-10, 10, 40)
    response = Response.from_events(events["train_true"], events["train_measured"], bins)
    result = infer(Likelihoods.from_binned(response, values=events["test_measured"]), rng=rng)
    assert np.flatnonzero(result.unconstrained).tolist() == [0, 1, 2]
    true, rates = np.histogram(events["test_true"], bins.edges[0])[0], result.rates
    filled = true > 0
    assert np.all(np.abs(rates.mean(axis=0) - true)[filled] < limit(40) * rates.std(axis=0)[filled])
    low, high = result.interval(0.95, which="rates")
    missed = np.sum(filled & ((true < low) | (true > high)))
    assert missed <= stats.binom.isf(0.001, filled.sum(), 0.05)
    assert abs(result.total.mean() - true.sum()) < limit(1) * result.total.std() < 1000


@pytest.mark.slow
def test_chandra_fluxes_with_their_background(data, rng):
    x = np.load(data / "unfold_chandra_3c273" / "spectrum.npz")
    matrix = x["rmf"] * x["arf"] * x["exposure"]
    response = Response.from_matrix(matrix, Bins(x["energy_edges"]), scale="exposure")
    lk = Likelihoods.from_binned(
        response.rebin(Bins([0.3, 1, 2, 4, 8], measure="log")),
        x["counts"],
        use=(x["channel_lo"] >= 0.5) & (x["channel_hi"] <= 7),
        guard=False,
        background=Background.from_off_source(x["background_counts"], x["background_scale"]),
    )
    result = infer(lk, rng=rng)
    # The reference ignores the background, which holds 2% of the counts.
    offset = result.rates.mean(axis=0) - [2.822e-4, 8.965e-5, 5.375e-5, 2.852e-5]
    assert np.all(np.abs(offset) < result.rates.std(axis=0))
    assert sum(result.background.values()).mean() == pytest.approx(12, abs=1.5)


@pytest.mark.slow
def test_the_hipparcos_diagram_converges(data, rng):
    stars = pd.read_csv(data / "cmd_hipparcos" / "hipparcos.csv")
    bins = Bins.grid(np.linspace(-0.3, 3, 21), np.linspace(-2, 14, 21))
    lk = Likelihoods.from_density(
        lambda z, v, plx, error: stats.norm.logpdf(plx, 10 ** ((z[..., 1] - v + 10) / 5), error),
        bins,
        "likelihood",
        args=(stars["Vmag"], stars["Plx"], stars["e_Plx"]),
        log=True,
        exact={0: stars["B_V"]},
        missing="unmeasured",
    )
    # Achernar is brighter than the grid, and would get a guard cell. The identity counts all stars.
    result = infer(lk, bounds="bins", rng=rng)
    # Colours are exact, so their marginal is conjugate but for the 41 stars that have none.
    alpha = bins.unflatten(result.model.bound_prior.alpha).sum(axis=1)
    known = alpha + np.histogram(stars["B_V"].dropna(), bins.edges[0])[0]
    counts = (lk.N + alpha.sum()) * bins.unflatten(result.chains).sum(axis=-1)
    assert np.all(counts.mean(axis=(0, 1)) > known - limit(20) * mcse(counts))
