"""Runs that keep a few draws, and sums of the rest."""

import numpy as np
import pytest
from agreement import limit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, sparse, stats

from binference import Dirichlet, Likelihoods, PopulationModel, infer, load
from binference.optimize.centre import find_centre
from binference.rows import overlap
from binference.samplers import Gibbs, sampler
from binference.samplers.trace import Trace


def traced(values, room=8):
    trace = Trace([], room=room)
    for index, value in enumerate(values):
        trace = trace.added(index, value)
    return trace


@given(st.integers(1, 150), st.integers(2, 12))
def test_the_sums_cover_every_draw_and_the_kept_ones_are_evenly_spaced(length, room):
    values = np.random.default_rng(length).random((length, 2, 3))
    trace = traced(values, room)
    assert_allclose(trace.moments(), [(values**power).mean(axis=(0, 1)) for power in (1, 2, 4)])
    assert trace.kept == list(range(0, length, trace.stride))
    assert min(length, room // 2) <= len(trace.kept) <= room


def test_the_diagnostics_recover_an_autocorrelation_time_and_see_a_stray_chain(rng):
    values = signal.lfilter([1], [1, -0.5], rng.standard_normal((2048, 4, 60)), axis=0)
    values[:, 0, 0] += 1
    values[..., 1] = 3
    rhat, ess = traced(values).mixing()
    assert rhat[0] > 1.05 > 1.01 > rhat[1:].max()
    times = 4 * 2048 / ess[2:]  # (1 + 0.5) / (1 - 0.5)
    assert abs(times.mean() - 3) < limit(1) * stats.sem(times) < abs(times.mean() - 2)


def test_a_fit_with_many_bins_has_the_exact_moments_and_saves(monkeypatch, rng, tmp_path):
    monkeypatch.setattr(sampler, "MANY_BINS", 30)
    counts = rng.poisson(5, 30)
    data = Likelihoods(sparse.eye_array(30), weights=counts)
    result = infer(data, Dirichlet(1), rng=rng, checkpoint=tmp_path / "runs")
    n_draws = result.info["running"]["n_draws"]
    assert len(result.samples) == 400 < n_draws / 2
    for alpha, right in ((1, True), (2, False)):
        exact = stats.beta(counts + alpha, (counts + alpha).sum() - counts - alpha)
        z = (result.mean - exact.mean()) / exact.std() * np.sqrt(n_draws)
        assert (np.abs(z).max() < limit(30)) == right
    assert result.check() == []
    assert np.array_equal(
        infer(data, Dirichlet(1), rng=1, checkpoint=tmp_path).std,
        infer(data, Dirichlet(1), rng=1, checkpoint=tmp_path).std,
    )
    result.save(tmp_path / "fit.npz")
    assert np.array_equal(load(tmp_path / "fit.npz").mean, result.mean)


def test_a_higher_target_makes_room_for_more_draws(monkeypatch):
    monkeypatch.setattr(sampler, "MANY_BINS", 3)
    run = Gibbs(PopulationModel(Likelihoods(np.eye(3)), Dirichlet(1)), n_warmup=0, rng=0)
    run.run(target_ess=100)
    assert run.run(target_ess=400, max_samples=1500).converged


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_similar_columns_are_found_without_the_square_curvature(form, monkeypatch, rng):
    monkeypatch.setattr(overlap, "_ENTRIES", 40)
    rows = rng.random((200, 12)) * (rng.random((200, 12)) < 0.3) + np.eye(12)[np.arange(200) % 12]
    model = PopulationModel(Likelihoods(form(rows)))
    centre = find_centre(model.term, model.blocks)[0]
    diagonal = centre._replace(curvature=np.diagonal(centre.curvature))
    pairs = (overlap.closest_pairs(model.term, each, 12) for each in (centre, diagonal))
    for square, chunked in zip(*pairs, strict=True):
        assert_allclose(chunked, square)
