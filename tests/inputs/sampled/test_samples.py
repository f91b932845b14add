import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from binference.bins import Basis, Bins
from binference.errors import InputWarning
from binference.inputs import Background, Likelihoods, Selection

BINS = Bins([0, 1, 2, 4])
PRIOR = stats.norm(1, 2)


def convert(samples, bins=BINS, interim="flat", **options):
    return Likelihoods.from_samples(samples, bins, interim, min_samples=0, **options)


def rows(lk):
    return lk.toarray() * np.exp(lk.log_scale)[:, None]


def brute_force(likelihood, basis):
    """Average over each piece of a 1-D basis by the midpoint rule."""
    u, t = basis.cells.u_edges[0], (np.arange(4000) + 0.5) / 4000
    values = likelihood(basis.bins.measures[0].inverse(u[:-1, None] + np.diff(u)[:, None] * t))
    shapes = np.array([2 - 2 * t, 2 * t] if basis.order else [np.ones_like(t)])
    return (values @ shapes.T).ravel() / t.size


@pytest.mark.parametrize("measure", ["linear", "log", (np.sqrt, np.square)])
@pytest.mark.parametrize(("order", "resolution"), [(0, 1), (0, 2), (1, 1), (1, 2)])
def test_rows_agree_with_brute_force_integration(measure, order, resolution):
    # Prior N(1, 2) and a measurement of 2 +- 1 give the posterior N(1.8, 0.8 ** 0.5). Each of n
    # equal-probability strata has one sample, so the rows are off by a few parts in n.
    n = 50_000
    samples = stats.norm(1.8, 0.8**0.5).ppf((np.arange(n) + 0.5) / n)
    basis = Basis(Bins([4, 2.5, 1, 0.5], measure), order, resolution)
    expected = brute_force(stats.norm(2, 1).pdf, basis) / stats.norm(1, 5**0.5).pdf(2)
    assert_allclose(rows(convert([samples], basis, PRIOR))[0], expected, atol=50 / n)
    assert np.abs(rows(convert([samples], basis, "flat"))[0] - expected).max() > 0.1


def test_a_masked_grid_agrees_with_the_product_of_its_axes(rng):
    x, y = rng.uniform(0.5, 9, 40), rng.uniform(-1, 4, 50)
    mask = np.array([[True, False, True], [True, True, True]])
    grid = Bins.grid([1, 2, 8], BINS.edges[0], measure=["log", None], mask=mask)
    samples = np.stack(np.meshgrid(x, y), axis=-1).reshape(1, -1, 2)
    joint = convert(samples, Basis(grid, 1), lambda z: z[:, 0] * PRIOR.pdf(z[:, 1]))
    along_x = rows(convert([x], Basis(Bins([1, 2, 8], "log"), 1), lambda z: z)).reshape(2, 2)
    along_y = rows(convert([y], Basis(BINS, 1), PRIOR)).reshape(3, 2)
    assert_allclose(rows(joint)[0], np.einsum("ia,jb->ijab", along_x, along_y)[mask].ravel())


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.sampled_from([3, 2000]))
def test_ragged_weighted_samples_agree_with_histograms(counts, n_bins):
    rng, bins = np.random.default_rng(counts), Bins.linear(0, 4, n_bins)
    samples = [np.r_[1.0, rng.normal(2, 2, n - 1)] for n in counts]
    weights = [rng.random(n) for n in counts]
    expected = [
        np.histogram(z, bins.edges[0], weights=v / PRIOR.pdf(z))[0] / v.sum() / bins.widths
        for z, v in zip(samples, weights, strict=True)
    ]
    lk = convert(samples, bins, PRIOR, sample_weights=weights)
    assert_allclose(rows(lk), expected, atol=1e-9)
    assert sparse.issparse(lk.values) == (n_bins == 2000)


def test_containers_give_the_same_rows(rng):
    samples = rng.integers(0, 5, (3, 30))
    expected = rows(convert(samples.astype(float)))
    padded = np.hstack([samples, np.full((3, 2), np.nan)])
    masked = np.ma.array(np.nan_to_num(padded), mask=np.isnan(padded))
    frame = pd.DataFrame(padded, list("abc"))
    forms = [
        samples.tolist(),
        samples.astype(">f4"),
        np.asfortranarray(samples),
        samples[..., None],
    ]
    for form in (*forms, padded, masked, list(masked), frame, frame.astype("Float64")):
        assert_allclose(rows(convert(form)), expected)
    by_id = dict(zip("abc", samples, strict=True))
    for form in (by_id, pd.Series(by_id), frame):
        assert list(convert(form).ids) == list("abc")


def test_every_form_of_a_prior_per_object_agrees_and_is_matched_by_id(rng):
    samples, means = pd.DataFrame(rng.uniform(0, 4, (3, 30)), list("abc")), np.array([0, 1, 3])
    at_samples = pd.DataFrame(stats.norm.pdf(samples, means[:, None]), samples.index)
    listed = [stats.norm(mean) for mean in means]
    expected = np.vstack([rows(convert(samples[i : i + 1], BINS, listed[i])) for i in range(3)])
    by_id = dict(zip("cba", listed[::-1], strict=True))
    labelled = stats.norm(pd.Series(means, samples.index)[::-1])
    for interim in (listed, stats.norm(means), labelled, at_samples[::-1], by_id, pd.Series(by_id)):
        lk = convert(samples, BINS, interim)
        assert_allclose(rows(lk), expected)
        assert_allclose(lk[[2, 0]].source.convert(lk.basis).values, lk.values[[2, 0]])
    masses = pd.DataFrame(rng.random((3, 3)), samples.index)
    lk = convert(samples, BINS, masses[::-1], interim_representation="mass")
    assert_allclose(rows(lk), rows(convert(samples)) * BINS.widths / masses)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_weights_and_priors_does_not_matter(rng, scale):
    samples, values = rng.uniform(0, 4, (2, 2, 30))
    for name in ("sample_weights", "interim"):
        plain, scaled = (convert(samples, **{name: values * s}) for s in (1, scale))
        assert_allclose(scaled.values, plain.values)
        assert_allclose(scaled.meta["n_eff"], plain.meta["n_eff"])


def test_outside_samples_and_sentinels_are_counted_and_named():
    with pytest.warns(InputWarning, match=r"1 of 2 objects \(first: \[1\] = -99"):
        lk = convert([[0.5, 4.0, 7.0, np.nan], [-99, 1.0]], interim=stats.uniform(0, 4))
    assert_allclose(lk.meta["outside_fraction"], [1 / 3, 1 / 2])
    assert_allclose(lk.values, [[1, 0, 0.5], [0, 1, 0]])


def test_few_effective_samples_warn():
    samples = np.full((2, 20), 0.5)
    Likelihoods.from_samples(samples, BINS, PRIOR)
    weights = np.ones((2, 20))
    weights[1, 0] = 19
    with pytest.warns(InputWarning, match=r"\[1\] = 3.8"):
        Likelihoods.from_samples(samples, BINS, PRIOR, weights)


def test_an_object_without_samples_is_an_empty_row():
    samples = {"a": [0.5], "b": [], "c": [9.0], "d": [3.0]}
    with pytest.raises(ValueError, match="2 of 4 rows"):
        convert(samples)
    with pytest.warns(InputWarning, match="Dropped"):
        lk = convert(samples, drop_empty=True)
    assert_array_equal(lk.on_basis(Bins([0, 2, 4])).values, np.eye(2))
    assert convert([]).shape == convert(np.empty((0, 5))).shape == (0, 3)


def test_bins_outside_the_prior_are_unconstrained_and_get_no_floor():
    lk = convert([[0.5]], interim=stats.uniform(0, 2), floor=0.01)
    assert_array_equal(lk.unconstrained, [False, False, True])
    assert_allclose(lk.values, [[1, 0.01, 0]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": [0.5, 0.6]}, "single object"),
        ({"samples": np.ones((1, 2, 5))}, "Order its axes"),
        ({"interim": stats.uniform(0, 1)}, r"interim is zero.*1 of 2 entries \(first: \[1\]"),
        ({"interim": np.ones((2, 3))}, "each sample or for each bin"),
        ({"interim": [[1, 1, 1], [1]]}, "differs in length"),
        ({"interim": [PRIOR] * 3}, "3 priors for 2 objects"),
        ({"sample_weights": [[1, 1, 1], [1, -1, 1]]}, "sample_weights is negative"),
        ({"samples": [[[1, 1], [1, np.nan]]], "bins": Bins.grid([0, 2], [0, 2])}, "only some axes"),
        ({"bins": Bins.categories(["a", "b"])}, "components="),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        convert(**{"samples": [[0.5] * 3, [1.5] * 3], **arguments})


def test_samples_of_labels():
    lk = convert([list("aab"), list("b")], Bins.categories(["b", "a"]), {"a": 0.8, "b": 0.2})
    assert_allclose(lk.values, [[1, 0.5], [1, 0]])


def test_kept_samples_are_a_copy_and_others_are_released(rng):
    samples = rng.uniform(0, 4, (3, 50))
    finer = Basis(BINS, 1, 2)
    expected, kept = convert(samples, finer), [convert(samples), convert(list(samples))]
    released = convert(samples, keep_samples=False)
    samples[:] = 0
    for lk in kept:
        assert_allclose(rows(pickle.loads(pickle.dumps(lk)).on_basis(finer)), rows(expected))
    assert released.source is None


@pytest.mark.parametrize("n_bins", [3, 400, 2000])  # dense, thin and scattered rows
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("interim", ["flat", PRIOR])
def test_sample_variance_does_not_need_the_samples(rng, n_bins, order, interim):
    samples = rng.normal(rng.uniform(0.1, 3.9, (300, 1)), 0.05, (300, 100))
    samples[7] = np.nan
    basis, rho = Basis(Bins.linear(0, 4, n_bins), order), rng.random(n_bins) ** 4
    options = {
        "selection": Selection.from_function(lambda z: 1 - z / 5, "on_truth") if order else None,
        "background": Background(0.25),
        "drop_empty": True,
    }
    with pytest.warns(InputWarning, match="Dropped"):
        kept, released = (
            convert(samples, basis, interim, keep_samples=keep, **options)[::-2]
            for keep in (True, False)
        )
    assert released.sample_variance(rho) == pytest.approx(kept.sample_variance(rho), rel=1e-5)
    with pytest.raises(ValueError, match="not compressed"):
        released.compress().sample_variance(rho)


def test_a_selection_on_the_truth_enters_each_term():
    selection = Selection.from_function(lambda z: z / 4, "on_truth")
    lk = convert([[0.2, 1.5]], selection=selection)
    assert_allclose(lk.values * selection.on_pieces(lk.basis)[0] / (1.5 / 4), [[0.2 / 1.5, 1, 0]])


@pytest.mark.parametrize("order", [0, 1])
def test_sample_variance_is_the_scatter_between_sets_of_samples(rng, order):
    n, basis = 4000, Basis(BINS, order)
    lk = convert(rng.normal(2, 1.5, (n, 200)), basis, PRIOR)
    piece_values = np.linspace(3, 1, basis.n_pieces)
    estimates = rows(lk) @ piece_values
    predicted = np.mean(lk.source.sample_variance(basis, piece_values) * estimates**2)
    assert abs(estimates.var() / predicted - 1) < 4 * np.sqrt(2 / n)


def test_memory_stays_within_twice_the_output(rng):
    samples = rng.normal(2, 1, (20_000, 200)).astype(np.float32)
    tracemalloc.start()
    lk = convert(samples, Bins.linear(0, 4, 100), keep_samples=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * lk.values.nbytes


def test_components_agree_with_their_evidence():
    n = 50_000
    samples = stats.norm(1.8, 0.8**0.5).ppf((np.arange(n) + 0.5) / n)
    components = {"low": stats.norm(0, 1), "high": stats.norm(3, 0.5).pdf}
    lk = Likelihoods.from_samples([samples], interim=PRIOR, components=components)
    evidence = stats.norm.pdf(2, [0, 3], np.hypot(1, [1, 0.5])) / stats.norm(1, 5**0.5).pdf(2)
    assert lk.bins.labels == ("low", "high")
    assert_allclose(rows(lk)[0], evidence, rtol=1e-3)


@pytest.mark.parametrize(("spins", "mean"), [("low", 0.703), ("flat", 0.773), ("high", 0.820)])
def test_black_hole_spins(data, spins, mean):
    samples = pd.read_csv(data / "gw_spin_alignment" / "chieff_samples.csv")
    models = pd.read_csv(data / "gw_spin_alignment" / "chieff_models.csv", index_col="chieff")
    lk = Likelihoods.from_samples(
        samples.T, interim=models["p_iso_flat"], components=models.filter(like=spins)
    )

    assert list(lk.ids) == list(samples.columns)
    if spins == "flat":
        assert_allclose(rows(lk).T, [[1] * 4, [0.0311, 0.2602, 1.0568, 0.0683]], atol=1e-4)
    fraction = np.linspace(0.0005, 0.9995, 1000)
    posterior = (lk.values @ [fraction, 1 - fraction]).prod(axis=0)
    assert np.average(fraction, weights=posterior) == pytest.approx(mean, abs=0.001)


@pytest.mark.parametrize("cells", [4, 400])
def test_kept_samples_and_their_counts_give_the_same_overlaps(rng, cells):
    samples, basis = rng.uniform(0, 1, (5, 30)), Basis(Bins.linear(0, 1, cells))
    counts = np.array([np.histogram(row, basis.bins.edges[0])[0] for row in samples])
    expected = np.where(counts > 0, 1 / np.maximum(counts, 1), 0)
    kept, counted = (convert(samples, basis, keep_samples=keep) for keep in (True, False))
    assert_allclose(kept.source.overlaps(basis).ratios.toarray(), expected)
    assert_allclose(counted._converted.cell_counts.overlaps(basis).ratios.toarray(), expected)
