"""The outputs of a mixture, its files, and its refusals."""

import pickle
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats

import binference
from binference import Background, Bins, Likelihoods, PopulationResult, Selection
from binference.bins import Basis
from binference.errors import ConvergenceWarning, DiagnosticsError, InputWarning
from binference.mixtures import (
    MFM,
    Normal,
    Poisson,
    Telescoping,
    infer_mixture,
    partitions,
    sampler,
)
from binference.mixtures.normal import pack

VALUES = np.random.default_rng(1).normal([[0], [10]], [[1], [0.5]], (2, 20)).ravel()[:32]
GROUP = np.arange(32) // 20


def quick(*data, n_draws=4, **options):
    """Return a few draws after next to no warm-up, for checks that hold in every draw."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampler, "_SHORTEST", 1)
        patch.setattr(sampler, "_LONGEST", 1)
        return Telescoping(*data, **{"n_chains": 8, "start": 2, "rng": 0} | options).run(n_draws)


@pytest.fixture(scope="module")
def result():
    return quick(pd.Series(VALUES, index=100 + np.arange(32), name="$x"), n_draws=25)


def test_the_counts_are_kept_apart(result):
    assert (result.n_clusters <= result.n_components).all()
    assert (result.n_clusters < result.n_components).any()
    assert result.p_clusters.argmax() == 2
    assert result.ids[0] == 100
    assert result.diagnostics["by_start"][2] == pytest.approx(result.p_clusters)
    assert result.diagnostics["smallest_cluster"].max() == 12


def test_the_partition_similarity_and_components_find_the_groups(result):
    found, parts = result.partition(), result.components()
    assert found.labels.tolist() == GROUP.tolist()
    assert found.coarsest.max() <= found.farthest.max() <= found.finest.max()
    assert np.mean(partitions.distances(GROUP, result.partitions) <= found.radius + 1e-9) >= 0.95
    together = (result.partitions[:, :, None] == result.partitions[:, None]).mean(axis=0)
    assert result.similarity() == pytest.approx(together)
    assert result.similarity([30, 2]) == pytest.approx(together[np.ix_([30, 2], [30, 2])])
    assert (parts["mean"][:, 0] < 2).all()
    assert (parts["size"] == [20, 12]).all()


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_no_single_move_improves_the_partition(seed):
    draws = np.random.default_rng(seed).integers(0, [1, 2, 2, 3, 3], (7, 5))
    found = partitions.estimate(draws, 0.9)
    for i, label in product(range(5), range(found.n_clusters + 1)):
        moved = np.where(np.arange(5) == i, label, found.labels)
        assert partitions.distances(moved, draws).mean() >= found.expected_loss - 1e-9


def test_labels_are_matched_where_the_means_overlap(rng):
    features = rng.normal([[0, 1], [0.1, 9]], 1, (200, 2, 2))
    shuffled = rng.permuted(np.tile([0, 1], (200, 1)), axis=1)
    order = partitions.matching(np.take_along_axis(features, shuffled[..., None], axis=1), 0)
    assert len(np.unique(np.take_along_axis(shuffled, order, axis=1), axis=0)) == 1


def mass_by_density(result, bins, parts=200):
    """Integrate the mean density over each bin, with the midpoint rule."""
    fine, parent = bins.refine(parts)
    return np.bincount(parent, result.density(fine.centers).mean * fine.volumes)


def test_bins_hold_the_integral_of_the_density(result):
    bins = Bins([12, 9.5, 1, 0, -2])
    binned, band = result.to_bins(bins), result.density([0.0, 10.0])
    assert isinstance(binned, PopulationResult)
    inside = binned.samples * (1 - binned.outside[:, None])
    assert inside.mean(axis=0) == pytest.approx(mass_by_density(result, bins), rel=1e-3)
    assert binned.rates.mean(axis=0) == pytest.approx(32 * inside.mean(axis=0), rel=0.08)
    assert ((band.lower < band.mean) & (band.mean < band.upper)).all()
    assert "MFM(" in str(binned.summary()) + repr(binned)
    assert binned.upper_limit() == pytest.approx(binned.quantile(0.95))
    assert binned.rebin([0, 0, 1, 1]).mean[0] == pytest.approx(binned.mean[:2].sum())
    predict = partial(binned.predict_proba, Likelihoods(np.eye(4), bins))
    for refused in (binned.assignment_probabilities, binned.log_evidence, predict):
        with pytest.raises(ValueError, match="This needs"):
            refused()


@pytest.mark.parametrize("order", [0, 1])
def test_a_fit_on_bins_is_confined_to_what_can_be_seen(order):
    bins, chance = Bins.log(1, 100, 6), np.array([1, 0.5, 0, 0.5, 0.5, 0.25])
    rows = Likelihoods.from_gaussian(
        [1.5, 2, 30, 50], 1.0, Basis(bins, order), weights=[9, 1, 2, 99]
    )
    result = quick(rows, selection=chance, selection_mode="on_truth")
    own, other = result.to_bins(), Bins([0.5, 3, 5, 9, 70, 200])
    assert own.unconstrained.tolist() == (chance == 0).tolist()
    assert own.mean == pytest.approx(mass_by_density(result, bins), abs=1e-3)
    assert own.selected == pytest.approx(own.samples * chance / (own.samples @ chance)[:, None])
    assert (own.rates @ chance).mean() == pytest.approx(111, rel=0.1)
    assert result.to_bins(other).unconstrained.tolist() == [False, False, True, False, False]
    assert result.to_bins(other).mean == pytest.approx(
        mass_by_density(result, other, 999), abs=4e-3
    )
    assert (result.components()["size"].sum(axis=1) == 111).all()
    assert result.partitions.shape[1] == 4
    if not order:
        assert own.assignment_probabilities()[3].argmax() in (4, 5)


def test_masses_on_a_grid_match_scipy_and_hold_in_the_tails():
    covariance, edges = (
        np.array([[1, 0.6], [0.6, 0.8]]),
        [np.linspace(-2, 3, 6), np.arange(-1.0, 2)],
    )
    parameters = pack(np.array([[0.3, -0.2], [-300, 0]]), np.array([covariance] * 2))
    logs = Normal().log_masses(parameters, edges)
    law = stats.multivariate_normal([0.3, -0.2], covariance, seed=0)
    corners = law.cdf(np.dstack(np.meshgrid(*edges, indexing="ij")))
    assert np.exp(logs[0]) == pytest.approx(np.diff(np.diff(corners), axis=0), abs=1e-4)
    assert np.isfinite(logs[1]).all()


@pytest.mark.slow
def test_a_masked_grid_works_from_end_to_end(rng):
    grid = Bins.grid([0, 1, 2, 3], [2, 1, 0], mask=np.arange(6).reshape(3, 2) > 0)
    plane = quick(Likelihoods(np.eye(5), grid, weights=[3, 9, 9, 2, 1]).to_sparse())
    assert plane.to_bins().mean == pytest.approx(mass_by_density(plane, grid, 25), abs=0.01)
    assert plane.plot().get_ylabel() == "axis 1"
    pyplot.close("all")


def test_bins_of_counts_hold_their_lower_edges_and_the_last_its_upper_one():
    counts = quick([0, 0, 1, 9, 12], prior=MFM(family=Poisson()))
    binned, chances = counts.to_bins(Bins([0, 1, 12])), counts.density(np.arange(13)).mean
    inside = (binned.samples * (1 - binned.outside[:, None])).mean(axis=0)
    assert inside == pytest.approx([chances[0], chances[1:].sum()])


def test_the_figures_show_the_result(result):
    ax = result.plot()
    x, mean = ax.lines[0].get_data()
    assert (ax.get_xlabel(), mean[9]) == (r"\$x", pytest.approx(result.density(x[9]).mean))
    for band, level in zip(ax.collections, (0.95, 0.68), strict=True):
        top = band.get_paths()[0].vertices[:, 1].max()
        assert top == pytest.approx(result.density(x, level).upper.max())
    assert result.plot_counts().patches[1].get_height() == result.p_clusters[2]
    assert result.plot_trace()[0].lines[0].get_ydata().tolist() == result.n_clusters[:25].tolist()
    assert result.plot_similarity().images[0].get_array().shape == (32, 32)
    pyplot.close("all")


def test_a_result_survives_a_file_and_a_pickle(result, tmp_path):
    result.save(tmp_path / "fit.npz")
    for copy in (binference.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(result))):
        assert repr(copy) == repr(result)
        assert np.array_equal(copy.density([1.0]), result.density([1.0]))
        assert np.array_equal(copy.partitions, result.partitions)
        assert np.array_equal(copy.ids, result.ids)


def test_a_version_1_file_still_loads():
    loaded = binference.load(Path(__file__).with_name("version_1.npz"))
    assert loaded.ids.tolist() == ["a", "b", "c"]
    assert loaded.n_clusters.shape == (32,)
    binned = loaded.to_bins()
    mean, variance = loaded._draws.parameters.T
    law = stats.truncnorm(*(np.log([[1], [8]]) - mean) / variance**0.5, mean, variance**0.5)
    assert binned.mean[0] == pytest.approx(loaded._draws.weights @ law.cdf(np.log(2)) / 32)
    assert binned.unconstrained.tolist() == [False, False, False, True]


def test_a_users_family_is_given_back_after_loading(tmp_path):
    class Mine(Normal):
        pass

    result = quick(VALUES, prior=MFM(family=Mine()))
    result.save(tmp_path / "fit.npz")
    loaded = binference.load(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match="family Mine"):
        loaded.density([0.0])
    loaded.family = result.family
    assert np.array_equal(loaded.density([0.0]), result.density([0.0]))


def test_a_run_resumes_from_its_checkpoint_to_the_same_draws(tmp_path):
    options = {"selection": lambda x: np.where(x < 5, 0.9, 0.6), "selection_mode": "on_truth"}
    quick(VALUES, 0.3, n_draws=2, checkpoint=tmp_path, **options)
    resumed, whole = (
        quick(VALUES, 0.3, checkpoint=tmp_path, **options),
        quick(VALUES, 0.3, **options),
    )
    assert np.array_equal(resumed.traces["log_likelihood"], whole.traces["log_likelihood"])


def test_failed_checks_and_a_binding_limit_are_reported(monkeypatch):
    monkeypatch.setattr(sampler, "_SHORTEST", 1)
    monkeypatch.setattr(sampler, "_LONGEST", 1)
    with pytest.raises(DiagnosticsError, match="ESS is below") as failure:
        infer_mixture(VALUES, prior=MFM(stats.randint(1, 3)), max_samples=4, n_chains=8, rng=0)
    with pytest.warns(ConvergenceWarning), pytest.warns(InputWarning, match="have 2 components"):
        failure.value.result.check()


def test_a_run_of_fixed_length_only_warns_and_its_limits_can_be_set(monkeypatch):
    monkeypatch.setattr(sampler, "_LONGEST", 1)
    with pytest.warns(ConvergenceWarning):
        short = infer_mixture(VALUES, n_samples=6, n_chains=8, start=2, rng=0)
    assert short.traces["n_clusters"].shape == (8, 6)
    assert short.check(rhat_max=np.inf, ess_min=0) == []


def test_errors_are_matched_by_label():
    frame = pd.DataFrame({"a": [0.0, 1, 2], "b": [5.0, 3, 4]}, index=list("xyz"))
    data = Telescoping(frame, (frame / 10).iloc[::-1, ::-1]).data
    assert np.sqrt(data.covariances.diagonal(0, 1, 2)) == pytest.approx(frame.to_numpy() / 10)


ROWS = Likelihoods(np.eye(2), Bins([0, 1, 2]))
INJECTED = Selection.from_injections([0.5, 1.5], [1, 1], ROWS.bins, "on_truth")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "at least one object"),
        ([1, np.nan], {}, r"missing or infinite in 1 of 2"),
        ([3, 3], {}, "range is unusable"),
        (np.eye(40), {}, "at most 30 dimensions"),
        ([1, 2], {"errors": [1, -1]}, "errors is negative"),
        ([1, 2], {"errors": [1, 1, 1]}, "errors has shape"),
        (np.eye(2), {"errors": [[[1, 2], [2, 1]]]}, "not a covariance"),
        ([1, 2.5], {"prior": MFM(family=Poisson())}, "not whole"),
        ([1, 2], {"errors": 1, "prior": MFM(family=Poisson())}, "needs the Normal family"),
        ([1, 2], {"errors": 1, "selection": np.ones_like}, "needs a selection_mode"),
        ([1, 2], {"selection": Selection([1, 1], "on_truth")}, "must be a function"),
        ([1, 2], {"selection": lambda x: 1.0 * (x > 0.9)}, "selection is below"),
        (np.repeat([1, 2, 3], 30), {}, "shrunk to a point"),
        ([1, 2], {"n_chains": 12}, "multiple of 8"),
        (ROWS, {"errors": 1}, "hold their errors"),
        (ROWS, {"selection": INJECTED}, "fix_inputs=True"),
        (ROWS.with_weights([0.5, 1], True), {}, "fractional weights"),
        (ROWS.with_background(Background(np.ones(2))), {}, "has a background"),
        (Likelihoods(np.eye(2)), {}, "needs ordered bins"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        infer_mixture(data, rng=0, **options)


def test_a_prior_that_allows_no_components_is_refused():
    with pytest.raises(ValueError, match="loc=1"):
        MFM(stats.poisson(1))
