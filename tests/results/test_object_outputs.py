"""Per-object outputs against a sum over every labelling of a small catalogue."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from agreement import limit, mean_z
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import gammaln, softmax

from binference import (
    Background,
    Basis,
    Bins,
    Dirichlet,
    Likelihoods,
    PopulationModel,
    PopulationResult,
    infer,
)

SEEN, SIGMA, EDGES = np.array([0.2, 0.8, 1.1, 1.9, 1.2]), 0.4, [0, 1, 2]
N_DRAWS = 4000


def enumerated(rows, alpha, component, in_bin):
    """Each object's bin probabilities, and the distribution of the count in the first bin.

    Column `p` of `rows` is the likelihood of being from `component[p]` and in bin `in_bin[p]`.
    """
    labels = np.array(list(product(range(rows.shape[1]), repeat=len(rows))))
    counts = np.eye(len(alpha))[component[labels]].sum(axis=1)
    mass = rows[np.arange(len(rows)), labels].prod(axis=1) * np.exp(gammaln(alpha + counts).sum(1))
    mass, bins = mass / mass.sum(), np.eye(2)[in_bin[labels]]
    return np.tensordot(mass, bins, 1), np.bincount(bins[..., 0].sum(axis=1).astype(int), mass)


def flat():
    rows = np.diff(stats.norm.cdf(EDGES, SEEN[:, None], SIGMA))
    return Bins(EDGES), (rows, np.array([0.6, 0.6]), np.arange(2), np.arange(2))


def sloped():
    """Three tents, of which the middle one has half its mass in each bin."""
    z = np.linspace(0, 1, 201)
    halves = [(0, 2 * (1 - z)), (0, z), (1, 1 - z), (1, 2 * z)]
    rows = [
        integrate.simpson(stats.norm.pdf(SEEN[:, None], start + z, SIGMA) * shape, x=z)
        for start, shape in halves
    ]
    basis = Basis(Bins(EDGES), order=1)
    alpha = Dirichlet(0.6).bind(basis).alpha
    return basis, (np.transpose(rows), alpha, np.array([0, 1, 1, 2]), np.array([0, 0, 1, 1]))


@pytest.mark.parametrize("case", [pytest.param(flat, marks=pytest.mark.slow), sloped])
def test_assignments_and_counts_match_enumeration(case, rng):
    bins, plain = case()
    probabilities, histogram = enumerated(*plain)
    lk = Likelihoods.from_gaussian(SEEN, SIGMA, bins)
    result = infer(lk, Dirichlet(0.6), target_ess=N_DRAWS, rng=rng)

    rows, _, component, in_bin = plain
    joint = result.component_draws[:, None, component] * rows
    by_draw = (joint / joint.sum(axis=-1, keepdims=True)) @ np.eye(2)[in_bin]
    assert_allclose(result.assignment_probabilities(), by_draw.mean(axis=0), rtol=1e-6)
    by_chain = by_draw[..., 0].reshape(result.n_chains, -1, len(SEEN))
    assert mean_z(by_chain, probabilities[:, 0]).max() < limit(5)

    counts = result.realized_counts(N_DRAWS, rng=rng)
    assert_array_equal(counts.sum(axis=1), 5)
    hits, spread = np.eye(6)[counts[None, :, 0]], np.sqrt(histogram * (1 - histogram))
    assert mean_z(hits, histogram, spread).max() < limit(6)
    fractions, drawn = result.sample_assignments(n_draws=N_DRAWS, rng=rng)
    assert mean_z((drawn == 0)[None], probabilities[:, 0]).max() < limit(5)
    # The bins go with their own draw of the fractions, and not with another.
    tie = np.mean(result.samples[:, 0] * by_draw[..., 0].sum(axis=1))
    first = (drawn == 0).sum(axis=1)
    assert mean_z((fractions[:, 0] * first)[None], tie) < limit(1)
    assert mean_z((fractions[::-1, 0] * first)[None], tie) > limit(1)
    # Counts of new objects from the same population would scatter more.
    predictive = stats.binom.pmf(np.arange(6), 5, result.samples[:, :1]).mean(axis=0)
    assert mean_z(hits, predictive, spread).max() > limit(6)


def test_missed_objects_are_added_on_request(rng):
    lk = Likelihoods(np.eye(2), weights=[30, 10], selection=[1, 0.25], selection_mode="on_truth")
    result = infer(lk, Dirichlet(1), rng=rng)
    assert_array_equal(result.realized_counts(3), [[30, 10]] * 3)
    full = result.realized_counts(len(result.samples), rng=rng, full=True)
    assert_array_equal(full[:, 0], 30)
    assert mean_z((full[:, 1] - 0.75 * result.rates[:, 1])[None], 10) < limit(1)


def test_a_background_takes_its_share_of_each_object(rng):
    rows, density = np.array([[1, 0.2], [0.1, 1], [0, 0]]), np.array([0.1, 0.3, 0.2])
    lk = Likelihoods(rows, weights=[9, 6, 2], background=Background(density))
    result = infer(lk, n_samples=10, n_warmup=20, check=False, rng=rng)
    other = result.background["background"][:, None] * density
    expected = np.mean(other / (other + result.rates @ rows.T), axis=0)
    assert_allclose(result.background_probabilities()[:, 0], expected)
    assert_allclose(result.assignment_probabilities().sum(axis=1), 1 - expected, atol=1e-12)
    assert result.realized_counts(50, rng=rng).sum(axis=1).max() <= 15


def test_ids_and_labels_reach_the_outputs(rng):
    table = pd.DataFrame([[1, 0], [0, 0], [0, 2], [3, 1]], list("wxyz"), ["star", "galaxy"])
    with pytest.warns(UserWarning, match="1 of 4"):
        result = infer(Likelihoods(table, drop_empty=True), rng=rng)
    assert (list(result.ids), list(result.dropped_ids)) == (list("wyz"), ["x"])
    frame = result.assignment_probabilities(as_frame=True)
    assert frame.loc["w", "star"] == frame.loc["y", "galaxy"] == pytest.approx(1)
    pd.testing.assert_frame_equal(
        result.assignment_probabilities([2, 0], as_frame=True), frame.loc[["z", "w"]]
    )
    assert list(result.summary().to_pandas().index) == ["star", "galaxy"]


def test_fractional_weights_have_no_realised_counts(rng):
    lk = Likelihoods(np.eye(2), weights=[2.5, 4], fractional_weights=True)
    with pytest.raises(ValueError, match="fractional"):
        infer(lk, method="map").realized_counts()


@pytest.mark.parametrize("names", [["fish"], ["river", "tag"]])
def test_frames_keep_the_index(names):
    index = pd.DataFrame({"fish": [7, 3, 5], "river": list("aab"), "tag": [1, 2, 1]})
    table = pd.DataFrame([[1, 0], [0, 2], [3, 1]], index.set_index(names).index, ["x", "y"])
    result = infer(Likelihoods(table), method="map")
    for found in (
        result.assignment_probabilities(as_frame=True),
        result.predict_proba(table, as_frame=True),
        result.object_table(as_frame=True),
    ):
        pd.testing.assert_index_equal(found.index, table.index)
    picked = result.assignment_probabilities([2, 0], as_frame=True)
    pd.testing.assert_index_equal(picked.index, table.index[[2, 0]])


def test_probabilities_stream_to_disk_and_sum_into_units(tmp_path, rng):
    result = infer(Likelihoods(rng.random((5000, 3)) ** 4), method="map")
    whole = result.assignment_probabilities()
    store = np.lib.format.open_memmap(tmp_path / "p.npy", "w+", np.float32, (5000, 2))
    assert result.assignment_probabilities(units=["a", "b", "a"], out=store) is store
    assert_allclose(store, whole @ [[1, 0], [0, 1], [1, 0]], atol=1e-7)
    with pytest.raises(ValueError, match="out must"):
        result.assignment_probabilities(out=store)


def test_lazy_rows_give_the_same_outputs(rng):
    seen, bins = rng.random(300), Bins.linear(0, 1, 3)
    draws, found = rng.dirichlet([30, 30, 30], 40), []
    for lazy in (False, True):
        lk = Likelihoods.from_gaussian(seen, 0.1, bins, lazy=lazy)
        result = PopulationResult.from_samples(PopulationModel(lk, Dirichlet(1)), draws)
        outputs = [
            result.assignment_probabilities_loo(),
            result.log_predictive_loo(),
            result.log_predictive(lk),
            result.sample_values(n_draws=2, rng=0),
            result.realized_counts(2, 0, groups=seen > 0.5, weights=seen)[True],
            *result.object_table().values(),
        ]
        found.append(np.concatenate([np.ravel(each) for each in outputs]))
    assert_allclose(*found, atol=1e-9)


def test_best_forms_plug_the_best_estimate_in(rng):
    rows = np.array([[1, 0.2], [0.1, 1], [1, 1]])
    result = infer(
        Likelihoods(rows, weights=[4, 2, 1]), n_samples=5, n_warmup=20, check=False, rng=rng
    )
    joint = rows * result.best.rho
    assert_allclose(result.assignment_probabilities_best(), joint / joint.sum(axis=1)[:, None])
    assert_allclose(result.log_predictive_best(rows), np.log(joint.sum(axis=1)), atol=1e-12)


@pytest.mark.slow
def test_probabilities_and_tomographic_intervals_are_calibrated(rng):
    """With the truth drawn from the prior, Bayes' answers are calibrated exactly."""
    n, n_mocks, edges = 100, 200, np.linspace(0, 1, 4)
    surplus, wrong_surplus, ranks, wrong_ranks = [], [], [], []
    for _ in range(n_mocks):
        truth = rng.choice(3, n, p=rng.dirichlet(np.ones(3)))
        seen, lensing = rng.normal((truth + rng.random(n)) / 3, 0.25), rng.uniform(0.5, 2, n)
        rows, far = np.diff(stats.norm.cdf(edges, seen[:, None], 0.25)), seen > 0.5
        proposals = rng.dirichlet(np.ones(3), 5000)
        draws = rng.choice(proposals, 199, p=softmax(np.log(proposals @ rows.T).sum(axis=1)))
        model = PopulationModel(Likelihoods(rows), Dirichlet(1))
        # The second has a population that is wrong: too sure of itself, and the wrong way round.
        for samples, errors, levels in (
            (draws, surplus, ranks),
            (np.tile(draws.mean(axis=0)[::-1], (2, 1)), wrong_surplus, wrong_ranks),
        ):
            result = PopulationResult.from_samples(model, samples)
            chances = result.assignment_probabilities()
            band = np.minimum(chances * 5, 4).astype(int).ravel()
            errors.append(np.bincount(band, (np.eye(3)[truth] - chances).ravel(), 5))
            drawn = result.realized_counts(199, rng, groups={"far": far}, weights=lensing)["far"]
            levels.append(np.mean(drawn @ np.arange(3) < (lensing * truth)[far].sum()))

    def coverage_z(levels):
        inside = np.abs(np.array(levels) - 0.5) < 0.4
        return abs(inside.mean() - 0.8) / np.sqrt(0.16 / n_mocks)

    assert mean_z([surplus], 0).max() < limit(5) < mean_z([wrong_surplus], 0).max()
    assert coverage_z(ranks) < limit(1) < coverage_z(wrong_ranks)
