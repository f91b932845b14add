"""The No-U-Turn transition on its own, and on a poor surrogate."""

import numpy as np
import pytest
from agreement import Z_LIMIT, limit, mean_z, worst_z
from numpy.testing import assert_array_equal

from binference import Bins, Dirichlet, Likelihoods, PopulationModel
from binference.samplers import NUTS, nuts
from binference.samplers.dynamics import Metric, State, Tuning
from binference.samplers.target import Target
from binference.simulate import mock_1d
from binference.validation import exact_posterior

SHAPES = np.array([0.7, 5.0])
MODEL = PopulationModel(mock_1d(40, Bins.linear(0, 2, 3), rng=0).likelihoods, Dirichlet(1))


class LogGammas:
    """The logs of Gamma variables: skewed, with a steep wall."""

    def __init__(self, shapes):
        self.shapes = shapes

    def value(self, x):
        return (self.shapes * x - np.exp(x)).sum(axis=1)

    def force(self, x):
        return self.shapes - np.exp(x)


def glide(density, x, step, rng, max_depth=10, most_steps=1023, per_chain=False, final=False):
    tuning = Tuning(Metric(np.ones(x.shape[1])), step, final=final)
    with np.errstate(all="ignore"):
        return nuts._glide(
            density, State.at(density, x), tuning, rng, most_steps, max_depth, per_chain
        )


def asymmetry(x, y):
    """Under detailed balance, (x, y) and (y, x) have the same distribution."""
    odd = [y - x, (y - x) ** 3, y * y - x * x, x * y[:, ::-1] - y * x[:, ::-1], np.sign(y - x)]
    return mean_z(np.hstack(odd)[None], 0).max()


@pytest.mark.parametrize("max_depth", [2, 10])
def test_the_transition_is_reversible(max_depth, rng, monkeypatch):
    x = np.log(rng.standard_gamma(SHAPES, (20_000, 2)))
    state, record = glide(LogGammas(SHAPES), x, 0.7, rng, max_depth)
    assert (state.x != x).all(axis=1).mean() > 0.5
    assert record.stats["tree_depth"].max() <= max_depth
    assert asymmetry(x, state.x) < limit(10)

    monkeypatch.setattr(nuts, "metropolis", lambda log_ratio, rng: np.isfinite(log_ratio))
    assert asymmetry(x, glide(LogGammas(SHAPES), x, 0.7, rng, max_depth)[0].x) > limit(10)


def test_the_tuned_transition_is_reversible(rng):
    x = np.log(rng.standard_gamma(SHAPES, (10_000, 2)))
    y = glide(LogGammas(SHAPES), x, 0.7, rng, final=True)[0].x
    assert (y != x).all(axis=1).mean() > 0.5
    assert asymmetry(x, y) < limit(10)


@pytest.mark.parametrize(("metric", "ndim"), [("diag", 1), ("dense", 2)])
def test_the_metric_has_the_form_asked_for(metric, ndim, rng):
    assert NUTS(MODEL, metric=metric)._start(rng)[0].tuning.metric.covariance.ndim == ndim


def test_the_record_describes_the_chosen_point(rng):
    density, x = LogGammas(SHAPES), np.log(rng.standard_gamma(SHAPES, (4000, 2)))
    state, record = glide(density, x, 0.3, rng)
    for mine, fresh in zip(state, State.at(density, state.x), strict=True):
        np.testing.assert_allclose(mine, fresh)
    kinetic = record.stats["energy"] + state.value
    assert mean_z(kinetic[None, :, None], 1.0) < limit(1)  # a half for each dimension
    assert_array_equal(record.n_steps, 2 ** record.stats["tree_depth"] - 1)
    assert not record.stats["reached_max_treedepth"].any()
    assert glide(density, x, 1e-4, rng, 3)[1].stats["reached_max_treedepth"].mean() > 0.99
    assert glide(density, x, 1e-4, rng, most_steps=20)[1].n_steps.max() == 15


def test_a_trajectory_that_comes_full_circle_is_stopped(rng):
    class Normal:
        value = staticmethod(lambda x: -0.5 * (x * x).sum(axis=1))
        force = staticmethod(lambda x: -x)

    record = glide(Normal, rng.standard_normal((500, 100)), 0.35, rng)[1]
    assert record.stats["tree_depth"].max() <= 6  # 63 of the smallest steps pass half a period


def test_a_divergent_doubling_is_dropped(rng):
    x = np.full((50, 2), 12.0)
    state, record = glide(LogGammas(SHAPES), x, 1.0, rng)
    assert record.diverged.all()
    assert_array_equal(state.x, x)


def test_chains_may_have_their_own_densities_and_go_in_groups(rng, monkeypatch):
    monkeypatch.setattr(nuts, "_SUBTREE_NUMBERS", 4000)
    shapes = np.tile([[2.0], [9.0]], (1000, 1))
    x = np.zeros((2000, 1))
    for _ in range(12):
        x = glide(LogGammas(shapes), x, 0.4, rng, per_chain=True)[0].x
    assert mean_z((np.exp(x) - shapes).reshape(1, -1, 2), 0).max() < limit(2)


@pytest.mark.slow
def test_the_exact_step_corrects_a_poor_surrogate(rng, monkeypatch):
    exact = exact_posterior(MODEL)
    assert worst_z(NUTS(MODEL, surrogate_rows=3, rng=rng).run(400).chains, exact) < Z_LIMIT
    monkeypatch.setattr(Target, "error", lambda self, log_rates: np.zeros(len(log_rates)))
    assert worst_z(NUTS(MODEL, surrogate_rows=3, rng=rng).run(400).chains, exact) > Z_LIMIT


def test_the_usual_statistics_reach_the_result():
    result = NUTS(MODEL, 8, max_depth=2, n_warmup=20, rng=0).run(10)
    wanted = {"tree_depth", "reached_max_treedepth", "energy", "n_steps", "acceptance_rate"}
    assert {result.stats[name].shape for name in wanted | {"divergences"}} == {(8, 10)}
    assert result.stats["tree_depth"].max() == 2


def test_one_bin():
    result = NUTS(PopulationModel(Likelihoods(np.ones((5, 1)))), rng=0).run(12)
    assert (result.samples == 1).all()


@pytest.mark.parametrize("max_depth", [0, 2.5, 16])
def test_a_bad_depth_is_named(max_depth):
    with pytest.raises(ValueError, match="max_depth"):
        NUTS(MODEL, max_depth=max_depth)
