"""A run that is stopped and started again gives the draws of one that was not."""

import subprocess
import sys

import numpy as np
import pytest

from binference import Bins, Dirichlet, Likelihoods, PopulationModel, Selection, _archive, infer
from binference.samplers import HMC, NUTS, Cut, Gibbs, checkpoint, driver

ROWS = np.random.default_rng(0).random((1500, 3)) ** 6
MODEL = PopulationModel(Likelihoods(ROWS))


def cut_model():
    found = [True] * 30 + [False] * 10
    selection = Selection.from_injections([0, 1] * 20, found, Bins.categories(2), "on_measurement")
    return PopulationModel(Likelihoods(np.eye(2), weights=[300, 300], selection=selection))


@pytest.fixture
def die_at(monkeypatch):
    """Save after every draw, and stop dead after some saves."""
    write = checkpoint.Checkpoint.write

    def arm(saves):
        def dying(self, content):
            nonlocal saves
            write(self, content)
            self._next, saves = 0.0, saves - 1
            if not saves:
                monkeypatch.undo()
                raise SystemExit

        monkeypatch.setattr(checkpoint.Checkpoint, "write", dying)

    return arm


@pytest.mark.parametrize("engine", [HMC, NUTS, Gibbs, Cut])
def test_a_resumed_run_has_the_same_draws(engine, tmp_path, die_at):
    model = cut_model() if engine is Cut else MODEL
    options = {"n_chains": 8, "n_warmup": 20, "rng": 3}
    die_at(4)
    with pytest.raises(SystemExit):
        engine(model, checkpoint=tmp_path, **options).run(9)
    again = engine(model, checkpoint=tmp_path, **options)
    assert again.run(1).chains.shape[1] == 4  # they came from the file
    assert np.array_equal(again.run(8).rates, engine(model, **options).run(9).rates)


def test_a_run_to_convergence_resumes_across_a_retune(tmp_path, die_at, monkeypatch):
    class Restless(HMC):
        def _collect(self, trace, info):
            result = super()._collect(trace, info)
            result.diagnostics["divergence_share"] = float(not info["retunes"])
            return result

        def _needed(self, target_ess, time, n_superchains=None):
            return 6

    options = {"n_chains": 16, "n_warmup": 20, "rng": 3}
    die_at(9)
    with pytest.raises(SystemExit):
        Restless(MODEL, checkpoint=tmp_path, **options).run(max_samples=16)
    (path,) = tmp_path.iterdir()
    assert len(_archive.read(path, ["checkpoint"])[1]["retuned_from"]) == 1
    resumed = Restless(MODEL, checkpoint=tmp_path, **options).run(max_samples=16)
    assert np.array_equal(resumed.chains, Restless(MODEL, **options).run(max_samples=16).chains)


def test_a_run_to_convergence_resumes_after_gathering(tmp_path, die_at, monkeypatch):
    monkeypatch.setattr("binference.samplers.surrogate._WORTH_SAVING", 0)
    die_at(12)
    with pytest.raises(SystemExit):
        HMC(MODEL, checkpoint=tmp_path, rng=3).run()
    (path,) = tmp_path.iterdir()
    assert _archive.read(path, ["checkpoint"])[1]["n_superchains"] == 4
    monkeypatch.setattr("binference.samplers.surrogate._WORTH_SAVING", 0)  # dying undid it
    resumed, whole = (HMC(MODEL, checkpoint=folder, rng=3).run() for folder in (tmp_path, None))
    assert np.array_equal(resumed.chains, whole.chains)
    assert resumed.info["n_superchains"] == 4


@pytest.mark.parametrize("less", [{"target_ess": 100}, {"max_samples": 5}])
def test_asking_for_less_does_not_gather_the_saved_draws_away(less, tmp_path, monkeypatch):
    engine = HMC(MODEL, n_chains=16, checkpoint=tmp_path, rng=3)
    saved = engine.run(200 if "target_ess" in less else 6).chains
    engine._position = engine._tuned()._replace(promised=300, wanted=300)  # as if killed there
    engine._save()
    monkeypatch.setattr("binference.samplers.surrogate._WORTH_SAVING", 0)
    resumed = HMC(MODEL, n_chains=16, checkpoint=tmp_path, rng=3).run(**less)
    assert np.array_equal(resumed.chains[:, : saved.shape[1]], saved)


def test_an_unseeded_run_resumes_and_other_runs_keep_apart(tmp_path):
    def fit(rows=ROWS, **options):
        return infer(Likelihoods(rows), n_samples=3, check=False, checkpoint=tmp_path, **options)

    assert np.array_equal(fit().samples, fit().samples)
    changed = ROWS.copy()
    changed[7, 1] += 1e-3
    for options in ({"rng": 1}, {"rng": 2}, {"prior": Dirichlet(2)}, {"rows": changed}):
        fit(**options)
    fit(target_accept=0.7)
    assert len(list(tmp_path.iterdir())) == 6


def test_long_seeds_and_spawned_streams_keep_apart(tmp_path):
    def fit(rng):
        return Gibbs(MODEL, 2, n_warmup=0, rng=rng, checkpoint=tmp_path).run(2).samples

    seeds = [1 << 100, 1 << 101, *np.random.default_rng().spawn(2)]
    draws = [fit(seed) for seed in seeds]
    assert len(np.unique(draws, axis=0)) == 4
    assert np.array_equal(fit(np.random.default_rng().spawn(2)[1]), draws[3])
    assert np.array_equal(Gibbs(MODEL, 2, n_warmup=0, rng=1 << 101).run(2).samples, draws[1])


def test_infer_tells_long_seeds_and_reordered_labels_apart(tmp_path):
    options = {"method": "gibbs", "n_warmup": 0, "keep_labels": 0, "checkpoint": tmp_path}
    for rows, seed in [(ROWS, 1 << 100), (ROWS, 1 << 101), (ROWS[::-1], 1 << 101)]:
        infer(Likelihoods(rows), Dirichlet(1), n_samples=2, check=False, rng=seed, **options)
    assert len(list(tmp_path.iterdir())) == 3


def test_after_another_warm_up_the_draws_stay_and_the_state_goes(tmp_path, monkeypatch):
    first = HMC(MODEL, 4, rng=1, checkpoint=tmp_path).run(3)
    monkeypatch.setattr(driver, "digest", lambda state: "another processor")
    second = HMC(MODEL, 4, rng=1, checkpoint=tmp_path).run(4)
    assert np.array_equal(second.chains[:, :3], first.chains)
    assert not np.array_equal(second.chains, HMC(MODEL, 4, rng=1).run(4).chains)


def test_a_damaged_checkpoint_is_named_and_kept(tmp_path):
    Gibbs(MODEL, n_warmup=0, rng=1, checkpoint=tmp_path).run(2)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=f"{path.name}.* truncated"):
        Gibbs(MODEL, n_warmup=0, rng=1, checkpoint=tmp_path).run(2)
    assert path.stat().st_size == 100


@pytest.mark.slow
@pytest.mark.parametrize("lazy", [False, True])
def test_a_killed_process_resumes_in_a_new_one(lazy, tmp_path):
    script = f"""if True:
        import os, numpy as np, binference
        from binference.samplers.checkpoint import Checkpoint
        write = Checkpoint.write
        Checkpoint.write = lambda *args: (write(*args), os._exit(9))
        rows = binference.Likelihoods(np.load("rows.npy", mmap_mode="r"), lazy={lazy})
        binference.infer(rows, rng=5, checkpoint="runs")
    """
    np.save(tmp_path / "rows.npy", np.tile(ROWS, (10 if lazy else 1, 1)))
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    rows = Likelihoods(np.load(tmp_path / "rows.npy", mmap_mode="r"), lazy=lazy)
    resumed = infer(rows, rng=5, checkpoint=tmp_path / "runs")
    assert len(list((tmp_path / "runs").iterdir())) == 1
    assert np.array_equal(resumed.samples, infer(rows, rng=5).samples)
