"""Label draws, kept labels, and the warm-up of the Gibbs sampler."""

import numpy as np
import pytest
from agreement import Z_LIMIT, dirichlet, limit, mean_z, worst_z
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from binference import (
    Background,
    Bins,
    Dirichlet,
    GammaRates,
    Likelihoods,
    PopulationModel,
    Selection,
)
from binference.rows import labels
from binference.rows.store import Rows
from binference.samplers import Gibbs
from binference.validation import exact_posterior

ROWS = np.array([[1, 0.5, 0], [0.2, 1, 0.3], [0, 0.4, 1], [1, 0, 1], [0, 1, 0.0]])
FORMS = [np.asarray, sparse.csr_array]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "weights", [[1] * 5, [1, 0, 3, 32, 2], [1, 33, 5000, 2, 3], [0, 33, 50, 2, 40]]
)
def test_counts_have_the_moments_of_their_own_rates(form, weights, seed):
    rates = np.array([[0.6, 0.3, 0.1], [1.0, 5.0, 20.0]])
    counts = Rows(form(ROWS), np.array(weights, float)).sum(
        labels.label_counts, np.tile(rates, (2000, 1)), seed
    )
    chance = rates[:, None] * ROWS / (rates @ ROWS.T)[..., None]
    offset = (counts.reshape(-1, 2, 3) - weights @ chance)[None]
    assert mean_z(offset, 0).max() < limit(12)
    assert mean_z(offset**2, weights @ (chance * (1 - chance))).max() < limit(12)
    assert mean_z(offset[:, :, ::-1] + (weights @ chance)[::-1], weights @ chance).max() > limit(12)


@given(st.integers(0, 2**32), st.integers(1, 300), st.sampled_from(FORMS))
def test_no_object_takes_a_column_that_it_cannot_come_from(seed, width, form):
    rng = np.random.default_rng(seed)
    values = rng.random((40, width)) ** 50 * (rng.random((40, width)) < 0.2)
    values[np.arange(40), rng.integers(width, size=40)] = 1
    rates = np.exp(rng.uniform(-460, 0, (3, width)))
    drawn = Rows(form(values), np.ones(40)).stack(labels.draw, rates, seed)
    assert (np.take_along_axis(values, drawn.astype(int), axis=1) > 0).all()


@pytest.mark.parametrize("form", FORMS)
def test_labels_counts_and_fractions_are_joint_draws(form, rng):
    model = PopulationModel(Likelihoods(form(ROWS)), Dirichlet(1))
    result = Gibbs(model, keep_labels=True, keep_counts=True, rng=rng).run(300)
    drawn, counts = result.stats["labels"], result.stats["counts"]
    taken = drawn[..., None] == np.arange(3)
    assert_array_equal(taken.sum(axis=2), counts)
    assert worst_z(result.chains, exact_posterior(model, n_grid=60)) < Z_LIMIT
    chance = result.chains[:, :, None] * ROWS
    assert mean_z(taken - chance / chance.sum(axis=-1, keepdims=True), 0).max() < limit(15)
    # Given the counts, the fractions are Dirichlet; given another chain's, they are not.
    expected = (1 + counts) / 8
    assert mean_z((result.chains - expected) * counts, 0).max() < limit(3)
    assert mean_z((result.chains[::-1] - expected) * counts, 0).max() > limit(3)


def test_some_labels_of_weighted_rows_with_a_background():
    rows = np.vstack([np.eye(2), np.zeros(2)])
    lk = Likelihoods(rows, weights=[50, 3, 2], background=Background([0, 0, 1]))
    sampler = Gibbs(PopulationModel(lk), keep_labels=[2, 0, 2], keep_counts=True, rng=0)
    stats = sampler.run(4).stats
    assert (stats["labels"] == [2, 0, 2]).all()
    assert (stats["counts"] == [50, 3]).all()


def test_a_steep_selection_needs_no_thinning(rng):
    lk = Likelihoods(
        np.eye(3), weights=[300, 30, 3], selection=[1, 0.1, 0.01], selection_mode="on_truth"
    )
    result = Gibbs(PopulationModel(lk, Dirichlet(1)), rng=rng).run(200)
    assert result.info["thin"] == 1
    assert result.diagnostics["ess_bulk"].min() > 0.5 * len(result.samples)


@pytest.mark.slow
def test_warm_up_and_budget_follow_slow_mixing(rng):
    lk = Likelihoods([[1, 0.75], [0.75, 1]], weights=[5100, 4900])
    model = PopulationModel(lk, Dirichlet(1))
    result, exact = Gibbs(model, 4, rng=rng).run(), exact_posterior(model)
    assert result.converged
    assert result.info["thin"] >= 16
    assert worst_z(result.chains, exact) < Z_LIMIT
    assert not Gibbs(model, 4, n_warmup=10, rng=rng).run(300).converged


def test_a_tiny_concentration_does_not_underflow(rng):
    model = PopulationModel(Likelihoods(np.eye(3)[:2], weights=[7, 2]), Dirichlet(1e-3))
    result = Gibbs(model, rng=rng).run(200)
    assert worst_z(result.chains, dirichlet(np.array([7, 2, 0]) + 1e-3)) < Z_LIMIT


@pytest.mark.parametrize("form", FORMS)
def test_an_empty_catalogue_only_adds_exposure(form, rng):
    model = PopulationModel(Likelihoods(form(ROWS[:0])), GammaRates(2, 3))
    result = Gibbs(model, keep_labels=True, rng=rng).run(100)
    assert mean_z(result.rates[None], 2 / (3 + 1)).max() < limit(3)
    assert result.stats["labels"].shape == (16, 100, 0)


def test_one_bin_converges():
    assert Gibbs(PopulationModel(Likelihoods(np.ones((5, 1)))), rng=0).run().converged


def test_what_it_cannot_serve():
    fractional = Likelihoods(ROWS, weights=np.full(5, 0.5), fractional_weights=True)
    assert "fractional" in Gibbs.refusal(PopulationModel(fractional))
    bins = Bins([0, 1, 2, 3])
    selection = Selection.from_injections(bins.centers, [1, 1, 1], bins, "on_measurement")
    assert "Cut" in Gibbs.refusal(PopulationModel(Likelihoods(ROWS, bins, selection=selection)))


@pytest.mark.parametrize("options", [{"thin": 0}, {"n_warmup": -1}, {"n_jobs": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Gibbs(PopulationModel(Likelihoods(ROWS)), **options)


def test_too_many_labels_are_refused_at_once():
    with pytest.raises(ValueError, match="keep_labels asks for 200000 objects"):
        Gibbs(PopulationModel(Likelihoods(np.ones((200_000, 2)))), keep_labels=True)
