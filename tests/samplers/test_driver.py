"""Extending, interrupting and seeding a run, and what it reports."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from binference import Bins, ConvergenceWarning, PopulationModel
from binference.samplers import HMC
from binference.samplers.target import Target
from binference.simulate import mock_1d

MODEL = PopulationModel(mock_1d(200, Bins.linear(0, 2, 4), rng=0).likelihoods)


def engine(rng=0, **options):
    return HMC(MODEL, 8, n_warmup=20, surrogate_rows=30, rng=rng, **options)


@pytest.fixture(scope="module")
def whole():
    return engine().run(12)


def interrupt(monkeypatch, method, call):
    """Press Ctrl-C once, at the given call of a method of the target."""
    original, calls = getattr(Target, method), iter(range(1, 10**9))

    def interrupted(self, *arguments):
        if next(calls) == call:
            raise KeyboardInterrupt
        return original(self, *arguments)

    monkeypatch.setattr(Target, method, interrupted)


def test_two_short_runs_equal_one_long_run(whole):
    sampler = engine()
    first, both = sampler.run(5), sampler.run(7)
    assert_array_equal(first.chains, whole.chains[:, :5])
    assert_array_equal(both.chains, whole.chains)
    assert_array_equal(both.total, whole.total)
    assert_array_equal(both.stats["n_steps"], whole.stats["n_steps"])


def test_the_generator_makes_the_same_draws(whole):
    sampler = engine()
    yielded = np.stack(list(sampler.sample(4)), axis=1)
    np.testing.assert_allclose(yielded, whole.chains[:, :4], rtol=1e-12)
    next(sampler.sample(100))  # abandoned after one draw
    assert_array_equal(sampler.run(7).chains, whole.chains)


def test_an_interrupted_run_keeps_its_draws_and_goes_on(whole, monkeypatch):
    sampler = engine()
    sampler.run(2)
    interrupt(monkeypatch, "error", 4)
    with pytest.raises(KeyboardInterrupt):
        sampler.run(10)
    assert_array_equal(sampler.result().chains, whole.chains[:, :5])
    assert_array_equal(sampler.run(7).chains, whole.chains)


def test_an_interrupted_warm_up_starts_again(whole, monkeypatch):
    sampler = engine()
    interrupt(monkeypatch, "force", 15)
    with pytest.raises(KeyboardInterrupt):
        sampler.run(12)
    with pytest.raises(ValueError, match="no draws yet"):
        sampler.result()
    assert_array_equal(sampler.run(12).chains, whole.chains)


def test_the_seed_alone_decides_the_draws(whole):
    assert_array_equal(engine(np.random.default_rng(0)).run(12).chains, whole.chains)
    for other in (1, None):
        assert not np.isin(engine(other).run(2).chains, whole.chains).any()
    assert len(np.unique(whole.chains[:, -1, 0])) == 8


@pytest.mark.parametrize("tqdm", [True, False])
def test_progress_goes_to_standard_error_and_changes_nothing(tqdm, whole, capsys, monkeypatch):
    if not tqdm:
        monkeypatch.setitem(sys.modules, "tqdm", None)
    assert_array_equal(engine(progress=True).run(12).chains, whole.chains)
    out, err = capsys.readouterr()
    assert not out
    assert "warm-up" in err
    assert ("12/12" if tqdm else "12 of 12") in err


def test_a_run_is_silent_by_default(capsys):
    engine().run(2)
    assert capsys.readouterr() == ("", "")


def test_a_stuck_chain_is_reported(monkeypatch):
    sampler, error = engine(), Target.error
    sampler.run(1)
    trap = np.where(np.arange(8) == 5, -np.inf, 0)
    monkeypatch.setattr(Target, "error", lambda self, log_rates: error(self, log_rates) + trap)
    result = sampler.run(60)
    assert result.diagnostics["stuck_chains"].tolist() == [5]
    with pytest.warns(ConvergenceWarning) as caught:
        result.check()
    assert any("stuck" in str(item.message) and "[5]" in str(item.message) for item in caught)


def test_divergences_are_reported(whole, monkeypatch):
    sampler, force = engine(), Target.force
    sampler.run(1)
    monkeypatch.setattr(Target, "force", lambda self, x: -30 * force(self, x))
    result = sampler.run(11)
    assert result.diagnostics["divergences"] > 8 > whole.diagnostics["divergences"]
    assert np.isfinite(result.samples).all()
    with pytest.warns(ConvergenceWarning) as caught:
        result.check()
    assert any("diverged" in str(item.message) for item in caught)


@pytest.mark.parametrize(
    "options",
    [
        {"n_chains": 0},
        {"n_chains": 2.5},
        {"n_warmup": 3},
        {"target_accept": 1},
        {"target_accept": "high"},
        {"surrogate_rows": 0},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        HMC(MODEL, **options)


def test_a_catalogue_is_not_a_model():
    with pytest.raises(TypeError, match="PopulationModel"):
        HMC(MODEL.likelihoods)
