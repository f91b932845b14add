"""The front door: when it stops, what it raises, and the standard problems."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from agreement import limit
from numpy.testing import assert_array_equal

from binference import Bins, ConvergenceWarning, DiagnosticsError, Dirichlet, Likelihoods, infer
from binference.simulate import mock_1d

LK = Likelihoods([[1, 0.3, 0], [0.2, 1, 0.4], [0, 0.1, 1]], weights=[30, 20, 10])
SIZES = {"survey": 50_000, "cmd": 10_000}


def test_the_everyday_example_recovers_its_truth(rng):
    mock = mock_1d(rng=rng)
    result = infer(mock.likelihoods, rng=rng)
    assert result.check() == []
    mean = result.samples @ mock.bins.centers
    assert abs(mean.mean() - mock.truth.rho @ mock.bins.centers) < limit(1) * mean.std()
    assert result.assignment_probabilities().shape == (5000, 30)
    assert_array_equal(result.realized_counts(5).sum(axis=1), 5000)


def test_it_samples_until_the_target_is_reached_and_little_longer(rng):
    figures = infer(LK, target_ess=10_000, rng=rng).diagnostics
    assert figures["rhat"].max() <= 1.01
    assert 10_000 <= min(figures["ess_bulk"].min(), figures["ess_tail"].min()) < 30_000


def test_the_same_seed_gives_the_same_result():
    assert_array_equal(infer(LK, rng=3).samples, infer(LK, rng=3).samples)


def test_n_samples_fixes_the_length_and_warns_if_it_is_short(rng):
    with pytest.warns(ConvergenceWarning):
        result = infer(LK, method="hmc", n_samples=10, n_chains=4, rng=rng)
    assert result.chains.shape == (4, 10, 3)


def test_a_fit_that_does_not_converge_raises_with_its_draws(rng):
    options = {"method": "hmc", "max_samples": 10, "n_chains": 4, "rng": rng}
    with pytest.raises(DiagnosticsError, match="ESS is below 400") as caught:
        infer(LK, **options)
    assert pickle.loads(pickle.dumps(caught.value)).result.chains.shape == (4, 10, 3)

    flagged = infer(LK, check=False, **options)
    assert "NOT CONVERGED" in repr(flagged)
    assert "NOT CONVERGED" in str(flagged.summary())
    with pytest.raises(DiagnosticsError):
        flagged.check(strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "slice"},
        {"prior": 1.0},
        {"prior": Dirichlet},
        {"n_samples": 0},
        {"n_samples": 10**12},
        {"target_ess": -1},
        {"target_ess": np.nan},
        {"target_ess": None},
        {"target_ess": 1e12},
        {"max_samples": 2.5},
        {"selection": [1, 1, 0.5]},
        {"n_chain": 4},
        {"rng": "seed"},
    ],
    ids=str,
)
def test_bad_arguments_are_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        infer(LK, **options)


@pytest.mark.parametrize("alpha", [0, -1, np.nan, np.inf, [1, 0, 1], [1, 1], "flat", {"a": 1}])
def test_a_bad_concentration_is_named(alpha):
    with pytest.raises(ValueError, match="alpha"):
        infer(LK, Dirichlet(alpha))


def test_posteriors_need_their_interim_prior():
    with pytest.raises(ValueError, match="interim"):
        infer([[0.9, 0.1], [0.3, 0.7]])


@pytest.mark.slow
@pytest.mark.parametrize("own_prior", [False, True])
@pytest.mark.parametrize(
    "name",
    ["small", "photoz-narrow", "photoz-broad", "survey", "cmd", "quantify", "unfold", "stocks"],
)
def test_a_standard_problem_converges_without_a_warning(name, own_prior, rng, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from workloads import make

    problem = make(name, SIZES.get(name))
    lk = Likelihoods(
        problem.likelihood,
        Bins.grid(*problem.edges) if problem.edges else None,
        weights=problem.weights,
        selection=problem.efficiency,
        selection_mode=None if problem.efficiency is None else "on_measurement",
    )
    result = infer(lk, Dirichlet(problem.alpha) if own_prior else None, rng=rng)
    assert result.check() == []
    filled = problem.truth * lk.W > 30
    assert np.all(np.abs(result.mean - problem.truth)[filled] < limit(lk.K) * result.std[filled])
