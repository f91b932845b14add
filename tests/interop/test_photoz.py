"""Photo-z formats, each written or read by its own package."""

import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from binference import (
    Basis,
    BinferenceWarning,
    Bins,
    Likelihoods,
    PopulationModel,
    Selection,
    infer,
    interop,
)

GRID = np.linspace(0, 3, 601)
BINS = Bins.linear(0.5, 2.5, 7)
MEANS, STDS = np.array([0.6, 1.5, 2.3]), np.array([0.1, 0.3, 0.15])
PRIOR = stats.norm(1.2, 1.0)
LABELS = ["DP1: 2", "z < 1 'é'\n/ END ", "x" * 90 + "&"]
TYPES = ["interp", "hist", "quant", "mixmod", "norm"]


@pytest.fixture(scope="module")
def qp(need):
    return need("qp")


def normals(qp, form, means=MEANS, stds=STDS):
    mean, std = means[:, None], stds[:, None]
    exact, levels = stats.norm(mean, std), stats.norm.cdf(np.linspace(-6, 6, 801))
    if form == "norm":
        return qp.Ensemble(qp.stats.norm, data={"loc": mean, "scale": std})
    arguments = {
        "interp": (GRID, exact.pdf(GRID)),
        "hist": (GRID, np.diff(exact.cdf(GRID))),
        "quant": (levels, exact.ppf(levels)),
        "mixmod": (mean.repeat(2, 1), std.repeat(2, 1), np.tile([0.3, 0.7], (len(mean), 1))),
    }
    return getattr(qp, form).create_ensemble(*arguments[form])


def absolute(data):
    return data.toarray() * np.exp(data.log_scale)[:, None]


def test_importing_loads_no_other_package():
    names = {"qp", "sacc", "astropy", "rail", "h5py"}
    code = (
        f"import sys; from binference.interop import from_qp; assert not {names} & {{*sys.modules}}"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("form", TYPES)
@pytest.mark.parametrize(
    ("bins", "options"),
    [
        (BINS, {"kind": "likelihood"}),
        (Basis(BINS, order=1), {"interim": PRIOR}),
        (Bins.log(0.5, 2.5, 6), {"interim": "flat"}),
        (Bins(BINS.edges[0][::-1], mask=np.arange(7) != 3), {"interim": PRIOR}),
        (BINS, {"interim": stats.norm(MEANS, 2)}),
        (
            BINS,
            {"interim": "flat", "selection": lambda z: np.exp(-z), "selection_mode": "on_truth"},
        ),
    ],
)
def test_every_type_gives_the_rows_of_the_exact_pdf(qp, form, bins, options):
    found = interop.from_qp(normals(qp, form), bins, **options)
    exact = Likelihoods.from_density(stats.norm(MEANS, STDS), bins, **options)
    assert_allclose(absolute(found), absolute(exact), atol=0.004 * absolute(exact).max())
    assert_allclose(found.meta["outside_fraction"], exact.meta["outside_fraction"], atol=1e-3)


@pytest.mark.parametrize("form", TYPES)
@pytest.mark.parametrize("n", [1, 3])
def test_files_give_the_same_rows_in_memory_and_in_chunks(qp, form, n, tmp_path):
    ensemble, path = normals(qp, form, MEANS[:n], STDS[:n]), tmp_path / "pdfs.hdf5"
    ensemble.write_to(str(path))
    expected = absolute(interop.from_qp(ensemble, BINS, interim=PRIOR))
    for lazy in (None, True):
        found = interop.from_qp(path, BINS, interim=PRIOR, lazy=lazy)
        assert found.rows.lazy == bool(lazy)
        assert_allclose(absolute(found), expected, atol=1e-9)


@given(st.lists(st.integers(1, 99), min_size=1, max_size=6, unique=True))
def test_a_linear_pdf_is_integrated_exactly_from_its_first_node(qp, cuts):
    edges = np.array([0, *sorted(cuts), 100]) / 100
    ensemble = qp.interp.create_ensemble(np.array([0, 0.3, 1]), np.array([[2, 1.4, 0]]))
    found = interop.from_qp(ensemble, Bins(edges), "likelihood")
    assert_allclose(absolute(found)[0] * np.diff(edges), np.diff(2 * edges - edges**2))


def test_an_ensemble_as_the_prior_is_divided_out(qp):
    same = normals(qp, "hist", MEANS, 3 * STDS)
    assert_allclose(interop.from_qp(same, BINS, interim=same).toarray(), 1, rtol=1e-6)
    assert_allclose(interop.from_qp(same, BINS, interim=same[1]).toarray()[1], 1, rtol=1e-6)


def test_bad_pdfs_and_priors_are_refused(qp):
    ensemble = normals(qp, "interp")
    with pytest.raises(ValueError, match="Say what the input holds"):
        interop.from_qp(ensemble, BINS)
    with pytest.raises(ValueError, match="interim is zero where the PDF is not"):
        interop.from_qp(ensemble, BINS, interim=np.arange(7))
    with pytest.raises(ValueError, match="beyond the bins, where interim is not given"):
        interop.from_qp(ensemble, BINS, interim=np.ones(7), weights=[100] * 3)
    ensemble.objdata["yvals"][1, 5] = np.nan
    with pytest.warns(BinferenceWarning, match="Dropped"):
        kept = interop.from_qp(ensemble, BINS, interim="flat", drop_empty=True)
    assert kept.ids.tolist() == [0, 2]
    ensemble.objdata["yvals"][1, 5] = -1
    with pytest.raises(ValueError, match="negative"):
        interop.from_qp(ensemble, BINS, interim="flat")


@pytest.mark.parametrize(("form", "lazy"), [("interp", None), ("mixmod", True)])
def test_a_population_past_the_bins_gets_guard_cells(qp, form, lazy, rng):
    pdfs = normals(qp, form, rng.normal(rng.uniform(1, 2, 2000), 0.1), np.full(2000, 0.1))
    data = interop.from_qp(pdfs, Bins.linear(0.5, 1.5, 4), interim="flat", lazy=lazy)
    assert infer(data, method="map").rho[-1] == pytest.approx(0.5, abs=0.08)
    assert infer(data, method="map", corrections=False).rho[-1] > 0.7


def posteriors(qp, measured, floor=0.0):
    """Return clipped PDFs under a prior that is tiny beyond z = 2, and that prior."""
    z = GRID[::10]
    prior = stats.norm.pdf(z, 0.6, 0.4)
    pdfs = prior * stats.norm.pdf(z, measured[:, None], 0.3)
    pdfs = np.maximum(pdfs / np.trapezoid(pdfs, z)[:, None], floor)
    return qp.interp.create_ensemble(z, pdfs), qp.interp.create_ensemble(z, prior)


@pytest.mark.parametrize("lazy", [None, True])
def test_clipping_that_a_tiny_prior_amplifies_is_refused(qp, lazy, rng):
    measured, bins = rng.normal(rng.uniform(0, 1.5, 1000), 0.3), Bins.linear(0, 3, 6)
    exact, prior = posteriors(qp, measured)
    assert infer(interop.from_qp(exact, bins, interim=prior), method="map").rho[-1] < 0.02
    clipped = interop.from_qp(posteriors(qp, measured, 1e-3)[0], bins, interim=prior, lazy=lazy)
    assert infer(clipped, method="map", corrections=False).rho[-1] > 0.9
    with pytest.raises(ValueError, match="rounded or clipped"):
        infer(clipped, method="map")


def test_clipping_beyond_the_bins_is_no_population(qp, rng):
    measured, bins = rng.normal(rng.uniform(0, 1.5, 1000), 0.3), Bins.linear(0, 1.5, 3)
    exact, clipped = (
        infer(interop.from_qp(pdfs, bins, interim=prior), method="map").rho
        for pdfs, prior in (posteriors(qp, measured, floor) for floor in (0, 1e-3))
    )
    assert_allclose(clipped, exact, atol=0.02)


@pytest.mark.parametrize(
    "name", ["output_BPZ_lite.hdf5", "mixmod_100.hdf5", "CFHTLens_sample.P.npy"]
)
def test_the_files_that_desc_ships(qp, data, name):
    given, bins = data / "qp_files" / name, Bins.linear(0, 4, 10)
    if given.suffix == ".npy":
        table = np.load(given)
        given = ensemble = qp.interp.create_ensemble(table[-1], table[:-1])
    else:
        ensemble = qp.read(str(given))
    z = (np.arange(8000) + 0.5) / 2000
    expected = ensemble.pdf(z).reshape(-1, 10, 800).mean(axis=-1)
    found = interop.from_qp(given, bins, "likelihood")
    assert_allclose(found.toarray(), expected / expected.max(axis=1, keepdims=True), atol=2e-3)


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(1)
    measured = rng.normal(rng.uniform(0.5, 2.5, 300), 0.2)
    result = infer(Likelihoods.from_gaussian(measured, 0.2, BINS), rng=0, corrections=False)
    masks = [measured < 1.2, (measured > 1) & (measured < 2), measured > 1.8]
    groups = dict(zip(LABELS, masks, strict=True))
    return result, result.realized_counts(40, rng=0, groups=groups)


def mean_redshifts(counts):
    return np.array([part @ BINS.centers / part.sum(axis=1) for part in counts.values()])


def mean_of_points(z, nz):
    return np.trapezoid(z * nz, z) / np.trapezoid(nz, z)


def test_qp_reads_the_draws_back(qp, fit, tmp_path):
    result, counts = fit
    interop.to_qp(counts, BINS).write_to(str(tmp_path / "nz.hdf5"))
    back = qp.read(str(tmp_path / "nz.hdf5"))
    assert_allclose(back.mean().ravel(), mean_redshifts(counts).ravel())
    assert back.ancil["bin_idx"].tolist() == np.repeat([0, 1, 2], 40).tolist()
    assert list(back.ancil["label"][::40]) == LABELS
    assert_allclose(back.ancil["total"][:40], counts[LABELS[0]].sum(axis=1))
    assert_allclose(interop.to_qp(result).mean().ravel(), result.samples @ BINS.centers)


def test_parts_of_one_fit_stay_joint_and_separate_fits_do_not(qp, fit):
    result = fit[0]
    twin = infer(result.model.likelihoods, rng=0, corrections=False)
    means = interop.to_qp([result, result.rebin(BINS), twin], n_draws=300).mean().reshape(3, -1)
    assert_allclose(means[0], means[1])
    assert abs(np.corrcoef(means[0], means[2])[0, 1]) < 4 / np.sqrt(300)


@pytest.mark.parametrize(("order", "resolution"), [(0, 3), (1, 1), (1, 2)])
def test_rows_follow_the_shape_within_unequal_falling_bins(need, qp, order, resolution, rng):
    need("sacc")
    basis = Basis(Bins([4, 3, 1, 0], mask=[False, True, True]), order, resolution)
    model = PopulationModel(Likelihoods.from_gaussian([1.0], 0.5, basis))
    result = interop.from_unconstrained(model, rng.normal(size=(30, model.ndim)))
    centres = np.bincount(basis.piece_component, basis.piece_weight * basis.average(lambda z: z))
    means = result.component_draws @ centres
    ensemble = interop.to_qp(result, resolution=300)
    edges = ensemble.metadata["bins"]
    assert_allclose(ensemble.objdata["pdfs"] @ np.diff(edges**2) / 2, means, atol=1e-4)
    assert np.abs(result.samples @ basis.bins.centers - means).max() > 0.05
    data = interop.to_sacc(result, resolution=300)
    z, root = data.tracers["source_0"].z, data.tracer_uncertainties["source_nz"]
    shifts = np.trapezoid(z * np.transpose(root.linear_transformation), z)
    assert np.linalg.norm(shifts) == pytest.approx(means.std(ddof=1), rel=0.01)


def test_bins_that_are_unseen_in_whole_or_in_part_warn(qp):
    data = Likelihoods(
        np.eye(3)[:2], Bins([0, 1, 2, 4]), selection=Selection([1, 1, 0], "on_truth")
    )
    result = interop.from_unconstrained(PopulationModel(data), [[-1.0], [1.0]])
    for draws in (result, result.rebin(Bins([0, 1, 4]))):
        with pytest.warns(BinferenceWarning, match="say nothing"):
            interop.to_qp(draws)


def test_a_density_is_not_taken_for_a_mass(qp, fit):
    with pytest.raises(ValueError, match="which"):
        interop.to_qp(fit[0], which="density")


def test_falling_masked_bins_are_written_rising(qp):
    bins = Bins([4, 2, 1, 0], mask=[True, False, True])
    assert_allclose(interop.to_qp([[1, 3]], bins).objdata["pdfs"], [0.75, 0, 0.125])


@pytest.mark.parametrize(
    ("draws", "bins", "message"),
    [
        (np.ones((2, 7)), None, "pass their bins"),
        ([np.ones((2, 7)), np.ones((3, 7))], BINS, "not joint"),
        ({"a": np.zeros((2, 7))}, BINS, "has no n"),
        (-np.ones((2, 7)), BINS, "negative"),
        (np.ones((2, 7)), Bins.categories(7), "one axis"),
    ],
)
def test_draws_that_are_no_nz_are_refused(qp, draws, bins, message):
    with pytest.raises(ValueError, match=message):
        interop.to_qp(draws, bins)


@pytest.mark.filterwarnings("ignore:Keyword name .* is greater than 8")  # the keys of SACC itself
@pytest.mark.parametrize("uncertainty", ["linear", "shift"])
@pytest.mark.parametrize("n", [1, 3])
def test_sacc_reads_the_means_and_their_covariance_back(need, fit, uncertainty, n, tmp_path):
    sacc, counts = need("sacc"), dict(list(fit[1].items())[:n])
    interop.to_sacc(counts, BINS, uncertainty=uncertainty).save_fits(str(tmp_path / "nz.fits"))
    back, means = sacc.Sacc.load_fits(str(tmp_path / "nz.fits")), mean_redshifts(counts)
    tracers = [back.tracers[f"source_{i}"] for i in range(n)]
    assert_allclose([mean_of_points(t.z, t.nz) for t in tracers], means.mean(axis=1))
    assert [unquote(t.metadata["LABEL"]) for t in tracers] == LABELS[:n]
    root = np.asarray(back.tracer_uncertainties["source_nz"].linear_transformation)
    if uncertainty == "linear":
        z = tracers[0].z
        root = (z * (z[1] - z[0])) @ root.reshape(n, len(z), -1)
    assert_allclose(root @ root.T, np.cov(means), atol=1e-12)
    with pytest.raises(ValueError, match="already holds"):
        interop.to_sacc(counts, BINS, into=back)


def test_twopoint_reads_each_joint_realisation_back(need, fit, tmp_path):
    fits, twopoint, path = need("astropy.io.fits"), need("twopoint"), tmp_path / "nz.fits"
    counts = fit[1]
    interop.to_cosmosis(counts, BINS, n_draws=40).writeto(path)
    with fits.open(path) as file:
        names = [extension.header["EXTNAME"] for extension in file[1:]]
        kernels = [twopoint.NumberDensity.from_fits(extension) for extension in file[1:]]
        found = np.array([[mean_of_points(k.z, nz) for nz in k.nzs] for k in kernels])
        assert [unquote(file[1].header[f"LABEL_{t}"]) for t in (1, 2, 3)] == LABELS
        assert all(extension.header["NZDATA"] for extension in file[1:])
    assert names == ["nz_source", *(f"nz_source_realisation_{i}" for i in range(40))]
    assert_allclose(found[1:].T, mean_redshifts(counts))
    assert_allclose(found[0], mean_redshifts(counts).mean(axis=1))
    assert len(interop.to_cosmosis(counts, BINS)) == 2 + 36


def test_the_rail_stage_recovers_the_flexzboost_redshifts(need, qp, data, tmp_path, monkeypatch):
    handles = need("rail.core.data")
    monkeypatch.chdir(tmp_path)
    folder, edges = data / "photoz_dc2", np.linspace(0, 3, 31)
    training = np.histogram(np.loadtxt(folder / "training_redshifts.csv", skiprows=1), edges)[0]
    qp.hist.create_ensemble(edges, 1.0 * training).write_to("training.hdf5")
    pdfs = handles.QPHandle("pdfs", path=str(folder / "flexzboost.hdf5"))
    with pytest.raises(ValueError, match="Set interim"):
        interop.BinferenceSummarizer.make_stage(name="bare").summarize(pdfs)
    stage = interop.BinferenceSummarizer.make_stage(name="nz", interim="training.hdf5")
    draws, best = qp.read(stage.summarize(pdfs).path), qp.read(stage.get_handle("single_NZ").path)
    true = qp.read(pdfs.path).ancil["redshift"]
    assert draws.objdata["yvals"].shape == (500, 301)
    assert best.mean() == pytest.approx(true.mean(), abs=0.01)
    assert draws.mean().std() == pytest.approx(true.std() / np.sqrt(3000), rel=0.3)
    masses = np.diff(best.cdf(edges).ravel())
    assert_allclose(masses, stage.result.mean.reshape(30, 2).sum(axis=1), atol=2e-4)
    assert np.abs(masses - np.histogram(true, edges)[0] / 3000).sum() / 2 < 0.06
