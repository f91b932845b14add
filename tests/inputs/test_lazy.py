"""Rows that stay where they are, against the same rows in memory."""

import pickle
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from agreement import limit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from binference import Background, Basis, Bins, Dirichlet, Likelihoods, Selection, infer
from binference._threads import threads
from binference.errors import InputWarning
from binference.rows import files, limits, passes, recipe, store
from binference.rows.lazy import picked

N, BINS = 700, Bins([0, 1, 2, 4, 5])
TABLE = np.random.default_rng(0).dirichlet(np.full(4, 0.4), N).astype(np.float32)
MEAN, SIGMA = np.random.default_rng(1).uniform([0, 0.1], [5, 0.6], (N, 2)).T


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(store, "BLOCK_ROWS", 128)
    monkeypatch.setattr(recipe, "_PIECE_BLOCKS", 2)
    monkeypatch.setattr(files, "LAZY_ENTRIES", 100)


def memmap(array, path):
    np.save(path / "rows.npy", array)
    return np.load(path / "rows.npy", mmap_mode="r+")


def hdf5(array, path):
    with h5py.File(path / "rows.h5", "w") as file:
        file.create_dataset("rows", data=array, chunks=(100, 2), compression="gzip")
    return h5py.File(path / "rows.h5")["rows"]


def zarr_array(array, path):
    return zarr.create_array(path / "rows.zarr", data=array, chunks=(300, 4))


def dask_array(array, path=None):
    return da.from_array(array, (300, 3, 1)[: array.ndim])


def assert_same(lazy, loaded):
    """Compare a pass, which must load nothing, and then all that can be asked for."""
    assert lazy.rows.lazy
    assert not loaded.rows.lazy
    assert (lazy.shape, lazy.fractional) == (loaded.shape, loaded.fractional)
    rates = np.arange(1.0, loaded.shape[1] + 1)
    assert_allclose(*(lk.rows.sum(passes.slope, rates) for lk in (lazy, loaded)), rtol=1e-12)
    assert_allclose([lazy.W, lazy.total_log_scale], [loaded.W, loaded.total_log_scale])
    assert "values" not in vars(lazy.rows)
    assert_array_equal(lazy.rows.stack(positions), np.arange(loaded.N))
    assert_allclose(lazy.toarray(), loaded.toarray(), rtol=1e-12)
    assert_allclose(lazy.log_scale, loaded.log_scale, atol=1e-12)
    for name in ("ids", "weights", "unconstrained"):
        assert_array_equal(getattr(lazy, name), getattr(loaded, name))
    assert_array_equal(lazy.meta["dropped_ids"], loaded.meta["dropped_ids"])


def positions(block):
    return block.start + np.arange(len(block.weights))


@pytest.mark.parametrize("stored", [memmap, hdf5, zarr_array, dask_array])
def test_every_store_gives_the_rows_of_memory(stored, tmp_path):
    array, options = stored(TABLE, tmp_path), {"interim": lambda z: 1 + z}
    lazy = Likelihoods.from_table(array, BINS, **options)
    assert lazy.rows.passes == 1
    assert lazy.with_weights(2).rows.passes == lazy.rows.passes == 2
    assert_same(pickle.loads(pickle.dumps(Likelihoods(array))), Likelihoods(TABLE))
    assert_same(lazy, Likelihoods.from_table(TABLE, BINS, **options))
    assert not Likelihoods(array, lazy=False).rows.lazy


def test_options_and_dirty_rows_act_as_in_memory(rng):
    table, weights = TABLE.copy(), rng.integers(0, 3, N)
    table[256:512], table[3, 1], table[600], weights[600] = 0, np.nan, [0, 0, 0, 1], 1
    noise, index = rng.random(N), rng.permutation(200)[:20]

    def steps(wrap):
        with pytest.warns(InputWarning, match="Dropped") as caught:
            lk = Likelihoods(
                wrap(table),
                BINS,
                "mass",
                wrap(weights),
                Selection([1, 0.5, 0.5, 0], "on_truth"),
                drop_empty=True,
                ids=np.arange(N) * 2,
            )
        more = lk.with_background([Background(noise[: lk.N]), Background(0.1, name="flat")])
        last = more.with_weights(np.arange(lk.N) % 3 / 2, fractional_weights=True)
        return [str(warning.message) for warning in caught], lk, last.with_selection(None)

    lazy, loaded = steps(dask_array), steps(np.asarray)
    assert lazy[0] == loaded[0]
    assert_same(lazy[1], loaded[1])
    assert_same(lazy[2], loaded[2])
    few, expected = lazy[1][index], loaded[1][index]
    assert_array_equal(few.ids, expected.ids)
    assert_allclose(few.values, expected.values, rtol=1e-12)


def test_a_large_subset_stays_lazy(monkeypatch):
    monkeypatch.setattr("binference.inputs.likelihoods.LAZY_ENTRIES", 100)
    mask = MEAN > 2
    lazy = Likelihoods.from_gaussian(MEAN, SIGMA, BINS, lazy=True)[mask][5:]
    assert_same(lazy, Likelihoods.from_gaussian(MEAN, SIGMA, BINS)[mask][5:])
    assert_array_equal(lazy.source.subset(np.array([1, 0])).mean[:, 0], MEAN[mask][[6, 5]])


def test_logs_labels_and_unknown_lengths():
    logs = np.log(TABLE.astype(float))
    filtered = dask_array(logs)[dask_array(MEAN) > 1]
    assert_same(Likelihoods.from_log(filtered), Likelihoods.from_log(logs[MEAN > 1]))
    named = xr.DataArray(TABLE, [("object", np.arange(N)[::-1]), ("kind", list("bacd"))])
    options = {"bins": Bins.categories(list("abcd")), "weights": pd.Series(1 + np.arange(N))}
    assert_same(Likelihoods(named.chunk(300), **options), Likelihoods(named, **options))


def test_gaussian_rows_are_made_in_each_pass(tmp_path):
    mean = MEAN.copy()
    mean[[5, 400]] = np.nan, 5 + 9 * SIGMA[400]
    built = []
    for given_mean in (memmap(mean, tmp_path), mean):
        with pytest.warns(InputWarning) as caught:
            lk = Likelihoods.from_gaussian(given_mean, SIGMA, BINS, drop_empty=True)
        finer = lk.on_basis(Basis(BINS, order=1)).with_selection(lambda z: 1 - z / 9, "on_truth")
        built.append((lk, finer, [str(warning.message) for warning in caught]))
    lazy, loaded = built
    assert lazy[2] == loaded[2]
    assert_same(lazy[0], loaded[0])
    assert_allclose(lazy[1].stack(), loaded[1].stack())
    assert_allclose(lazy[0].meta["outside_fraction"], loaded[0].meta["outside_fraction"])


def test_guard_columns_follow_the_backgrounds():
    built = []
    for lazy in (True, False):
        lk = Likelihoods.from_gaussian(MEAN, 0.3, BINS, background=Background(SIGMA), lazy=lazy)
        built.append(lk._amended({"guards": 1}, lambda source: -source.mean))
        assert built[-1].amendments == built[-1][:3].amendments == {"guards": 1}
    assert_same(*built)


def test_gaussian_rows_on_a_grid():
    grid, mean = Bins.grid([0, 2, 5], [0, 0.3, 1]), np.column_stack([MEAN, SIGMA])
    for errors in ({"sigma": [0.5, 0.1]}, {"cov": [[0.3, 0.01], [0.01, 0.02]]}):
        lazy = Likelihoods.from_gaussian(dask_array(mean), bins=grid, **errors)
        assert_same(lazy, Likelihoods.from_gaussian(mean, bins=grid, **errors))


def test_faults_are_named_with_their_place(tmp_path):
    table = memmap(TABLE, tmp_path)
    with pytest.raises(ValueError, match="interim="):
        infer(table)
    lk = Likelihoods(table)
    table[300] = 0
    with pytest.raises(ValueError, match="has changed since it was checked"):
        lk.stack()
    with pytest.raises(ValueError, match=r"1 of 700 rows \(first: \[300\]\)"):
        Likelihoods(table)
    table[300] = -1
    with pytest.raises(ValueError, match=r"from object 256: .* negative .*\[44\] = -1"):
        Likelihoods(table)
    with pytest.raises(ValueError, match="weights is not a whole number"):
        Likelihoods(dask_array(TABLE), weights=dask_array(MEAN))
    with pytest.raises(TypeError, match="lazy=True needs numbers"):
        Likelihoods([[1, 2]], lazy=True)
    with pytest.raises(ValueError, match="one interim prior for all"):
        Likelihoods.from_table(TABLE, interim=TABLE[::-1], lazy=True)


@pytest.mark.parametrize("stored", [memmap, zarr_array])
@pytest.mark.parametrize("change", [np.s_[::-1], np.s_[:, ::-1], np.r_[1, 0, 2:N]])
def test_an_input_that_is_written_over_is_refused(stored, change, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LANES", 31)
    table = stored(TABLE, tmp_path)
    lk = Likelihoods(table)
    table[:] = TABLE[change]
    for use in (lk.stack, lk.load, lambda: lk.with_weights(2), lambda: lk[:3]):
        with pytest.raises(ValueError, match="has changed since it was checked"):
            use()
    assert_allclose(Likelihoods(table).values, Likelihoods(TABLE[change]).values)


def test_programs_for_rows_in_memory_keep_working(tmp_path):
    dataset, loaded = hdf5(TABLE, tmp_path), Likelihoods(TABLE)
    lk = Likelihoods(dataset)
    assert not Likelihoods.from_table(dataset, interim=TABLE[::-1] + 1).rows.lazy
    dataset.file.close()
    assert_array_equal(lk.values, loaded.values)
    assert not lk.values.flags.writeable
    assert lk.nnz == loaded.nnz == lk.to_sparse().nnz
    assert lk.compress(1).N == loaded.compress(1).N
    assert not Likelihoods(memmap(TABLE[:25], tmp_path)).rows.lazy
    assert not Likelihoods(memmap(np.ones((2, 1201)), tmp_path)).rows.lazy
    assert not Likelihoods.from_gaussian(memmap(MEAN, tmp_path), bins=BINS, cov=[[1]]).rows.lazy


def test_what_cannot_fit_is_refused_and_can_be_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 8 * 2000)
    with pytest.raises(ValueError, match=r"2,800 numbers .* GB.* on disk"):
        Likelihoods(TABLE)
    lk, values = Likelihoods(TABLE, lazy=True), lambda block: block.values
    for whole in (lk.load, lambda: lk.values, lambda: lk.rows.stack(values)):
        with pytest.raises(ValueError, match=r"2,800 numbers .* GB"):
            whole()
    out = zarr_array(0 * TABLE, tmp_path)
    assert lk.rows.stack(values, out=out) is out
    assert_allclose(out[:], TABLE / TABLE.max(axis=1, keepdims=True), rtol=1e-6, atol=1e-40)
    for wrong in (np.empty((N, 3)), np.empty((N, 4), int), "rows.npy"):
        with pytest.raises(ValueError, match=r"out must be an array of shape \(700, 4\)"):
            lk.rows.stack(values, out=wrong)


@pytest.mark.parametrize("method", ["hmc", "map", "laplace"])
def test_a_fit_is_that_of_memory_and_loads_nothing(method, monkeypatch):
    monkeypatch.setattr("binference.rows.surrogate._SHORTLIST", 3)
    options = {"surrogate_rows": 50, "n_chains": 4, "n_warmup": 20, "n_samples": 5}
    options = {"check": False, "rng": 0} | (options if method == "hmc" else {})
    lazy = Likelihoods(TABLE, lazy=True)
    found, expected = (
        infer(lk, Dirichlet(2), method=method, **options) for lk in (lazy, lazy.load())
    )
    assert not {"values", "weights"} & set(vars(lazy.rows))
    if method == "laplace":  # it amplifies rounding, so the two fits are as if independent
        error = expected.samples.std(axis=0) * np.sqrt(2 / expected.info["ess"])
        assert np.all(abs(found.mean - expected.mean) < limit(4) * error)
    else:
        name = "rho" if method == "map" else "chains"
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-4)


@pytest.mark.slow
def test_a_default_fit_makes_few_passes_and_holds_no_number_per_object(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("binference.rows.term.SAMPLE_ENTRIES", 40_000)
    table = np.tile(np.array([[1, 0.2], [0.1, 1], [1, 0.6]], np.float32), (400_000, 1))
    infer(table[:30], rng=0).summary()  # makes the imports
    tracemalloc.start()
    with threads(1):
        lk = Likelihoods(table, lazy=True)
        infer(lk, rng=0).summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(table)
    assert lk.rows.passes <= 60


@given(
    st.slices(9)
    | st.integers(-9, 8)
    | st.lists(st.integers(-9, 8), min_size=1)
    | st.lists(st.booleans(), min_size=9, max_size=9)
)
def test_an_index_picks_what_numpy_would(index):
    assert_array_equal(picked(index, 9), np.arange(9)[index])
