import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from binference.bins import Basis, Bins
from binference.errors import InputWarning
from binference.inputs import Background, Likelihoods, Selection

TABLE = np.array([[4.0, 2, 0], [1, 8, 2], [0, 0, 3], [5, 1, 1]])
CLEAN = TABLE / TABLE.max(axis=1, keepdims=True)
FRAME = pd.DataFrame(TABLE, index=list("wxyz"), columns=list("abc"))
STORAGE = pytest.mark.parametrize("store", [np.array, sparse.csr_array])


def unscaled(lk):
    return lk.toarray() * np.exp(lk.log_scale)[:, None]


def log_likelihood(lk, rho):
    return lk.weights @ (np.log(lk.values @ rho) + lk.log_scale)


CONTAINERS = {
    "list": np.ndarray.tolist,
    **{str(t): (lambda a, t=t: a.astype(t)) for t in ["i1", "u8", "f2", "f4", ">f8", "g", "O"]},
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "masked": np.ma.array,
    **{f: getattr(sparse, f"{f}_array") for f in ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"]},
    "sparse matrix": lambda a: sparse.csr_matrix(a.astype(int)),
    "frame": pd.DataFrame,
    "nullable frame": lambda a: pd.DataFrame(a).convert_dtypes(),
    "DataArray": xr.DataArray,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_clean_rows(container):
    lk = Likelihoods(CONTAINERS[container](TABLE.copy()))
    assert_array_equal(lk.toarray(), CLEAN)
    assert_allclose(lk.log_scale, np.log([4, 8, 3, 5]))
    assert lk.values.dtype == np.float64
    assert (len(lk), lk.N, lk.K, lk.W, lk.shape, lk.nnz) == (4, 4, 3, 4, (4, 3), 9)


def test_repeated_sparse_entries_add_up_and_the_callers_stay():
    table = sparse.csr_array(([3.0, 1, -1], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert_array_equal(Likelihoods(table).toarray(), [[0.5, 1]])
    assert_array_equal(table.data, [3, 1, -1])


@STORAGE
def test_nothing_is_shared_with_the_caller(store):
    table, weights, ids = store(CLEAN), np.ones(4), np.arange(4)
    lk = Likelihoods(table, weights=weights, ids=ids)
    table *= 0
    weights[:] = ids[:] = 7
    assert_array_equal(lk.toarray(), CLEAN)
    assert (lk.W, lk.ids[0]) == (4, 0)
    with pytest.raises(ValueError, match="read-only"):
        lk.values[0, 0] = 2


@pytest.mark.parametrize("table", [FRAME, xr.DataArray(FRAME)])
def test_labels_become_categories_and_ids(table):
    lk = Likelihoods(table)
    assert (list(lk.bins.labels), list(lk.ids)) == (list("abc"), list("wxyz"))
    assert_array_equal(Likelihoods(table, Bins.categories(list("cab"))).values, CLEAN[:, [2, 0, 1]])
    with pytest.raises(ValueError, match=r"lacks the labels 'd'.*unknown labels 'c'"):
        Likelihoods(table, Bins.categories(list("abd")))
    with pytest.raises(ValueError, match=r"unknown: \['c'\]"):
        Likelihoods(table, Bins.categories(list("ab")))


def test_columns_labelled_by_centres_follow_the_bins():
    table = pd.DataFrame(TABLE, columns=["2.5", "1.5", "0.5"])
    assert_array_equal(Likelihoods(table, Bins([0, 1, 2, 3])).values, CLEAN[:, ::-1])
    assert_array_equal(Likelihoods(table, Bins([3, 2, 1, 0])).values, CLEAN)


@pytest.mark.parametrize("container", [dict, pd.Series, lambda d: xr.DataArray(pd.Series(d))])
def test_weights_are_matched_by_id(container):
    weights = container({"z": 4, "x": 2, "w": 1, "y": 3})
    assert_array_equal(Likelihoods(FRAME, weights=weights).weights, [1, 2, 3, 4])
    assert_array_equal(Likelihoods(FRAME)[::-1].with_weights(weights).weights, [4, 3, 2, 1])
    with pytest.raises(ValueError, match="weights lacks the labels 'y'"):
        Likelihoods(FRAME, weights=container({"z": 4, "x": 2, "w": 1}))


MISSING = {
    "masked": np.ma.array([[1, 2], [3, 99]], mask=[[0, 0], [0, 1]]),
    "masked rows": [np.ma.array([1, 2]), np.ma.array([3, 99], mask=[0, 1])],
    "nullable": pd.DataFrame([[1, 2], [3, None]], dtype="Int64"),
    "objects": pd.DataFrame([[1, 2], [3, pd.NA]]),
    "None": [[1, 2], [3, None]],
    "sparse": sparse.csr_array([[1, 2], [3, np.nan]]),
}


@pytest.mark.parametrize("kind", MISSING)
def test_missing_values_are_nan(kind):
    with pytest.raises(ValueError, match=r"1 of 2 rows \(first: \[1\]\)"):
        Likelihoods(MISSING[kind])


@pytest.mark.parametrize(
    ("table", "bins", "message"),
    [
        (np.ones((3, 9)), Bins.linear(0, 1, 3), "transposed"),
        (np.ones((9, 4)), Bins.linear(0, 1, 3), "from_centers"),
        (np.ones((9, 2)), Bins.linear(0, 1, 3), r"Bins\(edges\)"),
        (np.ones((9, 1, 2)), Bins.grid([0, 1, 2], [0, 1]), "transposed"),
        (np.ones((9, 2, 2)), None, "Bins.grid"),
        (np.ones(3), None, "one row per object"),
        (np.ones((3, 0)), None, "one column per bin"),
        ([[1, 2], [1]], None, "array of real numbers"),
        (np.ones((2, 2), complex), None, "real numbers"),
        (sparse.eye_array(2, dtype=complex), None, "real numbers"),
        ([[1, 1], [1, np.inf]], None, r"infinite entries in 1 of 2 rows \(first: \[1\]"),
        ([[1, -np.inf]], None, "negative.*from_log"),
        ([[0.6, 0.6, -0.2]], None, r"negative entries in 1 of 1 rows \(first: \[0\] = -0.2"),
        (sparse.csr_array([[0.6, -0.2]]), None, "negative"),
        (np.broadcast_to(1.0, (10**8, 100)), None, "the limit is"),
    ],
)
def test_bad_tables_are_named(table, bins, message):
    with pytest.raises(ValueError, match=message):
        Likelihoods(table, bins)


def test_faults_are_counted_across_chunks():
    table = np.ones((70_000, 2))
    table[[5, 69_999], 0] = -1
    with pytest.raises(ValueError, match=r"2 of 70000 rows \(first: \[5\] = -1, \[69999\]"):
        Likelihoods(table)


@STORAGE
def test_empty_rows_are_refused_or_dropped(store):
    table = store([[0.7, 0.3], [0, 0], [np.nan, np.nan], [0.1, 0.2]])
    with pytest.raises(ValueError, match=r"2 of 4 rows \(first: \[1\], \[2\]\).*drop_empty"):
        Likelihoods(table)
    with pytest.warns(InputWarning, match="Dropped"):
        lk = Likelihoods(table, drop_empty=True, weights=[1, 2, 3, 4])
    assert (list(lk.ids), list(lk.meta["dropped_ids"]), lk.W) == ([0, 3], [1, 2], 5)
    assert_allclose(unscaled(lk), [[0.7, 0.3], [0.1, 0.2]])


@STORAGE
def test_rounding_size_negatives_are_zero(store):
    assert_array_equal(Likelihoods(store([[0.6, 0.3, -1e-17]])).toarray(), [[1, 0.5, 0]])


@STORAGE
@pytest.mark.parametrize("scale", [1e-300, 1e300, 2.0**-1070])
def test_extreme_scales_change_nothing(store, scale):
    lk = Likelihoods(store(TABLE * scale))
    assert_allclose(lk.toarray(), CLEAN)
    assert_allclose(lk.log_scale - np.log(scale), np.log([4, 8, 3, 5]))


def test_logs_far_below_zero():
    with np.errstate(divide="ignore"):
        logs = np.log(TABLE) - 1e4
    assert_allclose(Likelihoods.from_log(logs).values, CLEAN)
    assert_allclose(Likelihoods(logs, log=True).log_scale, logs.max(axis=1))
    with pytest.raises(ValueError, match="infinite"):
        Likelihoods.from_log([[0, np.inf]])
    with pytest.raises(ValueError, match="2 of 3 rows"):
        Likelihoods.from_log([[0, 0], [0, np.nan], [-np.inf, -np.inf]])
    with pytest.raises(ValueError, match="sparse"):
        Likelihoods.from_log(sparse.eye_array(2))


@STORAGE
def test_degenerate_shapes(store):
    assert_array_equal(Likelihoods(store([[2.0], [3.0]])).stack(), [1])
    assert_array_equal(Likelihoods(store([[1.0, 0, 1]])).stack(), [0.5, 0, 0.5])
    for lk in Likelihoods(store(np.empty((0, 3)))), Likelihoods(store(TABLE))[[]]:
        assert lk.compress().to_sparse().to_dense().shape == (0, 3)


def test_weights():
    assert not Likelihoods(TABLE, weights=[1.0, 2, 3, 0.1 * 30], fractional_weights=True).fractional
    with pytest.raises(ValueError, match=r"\[1\] = 0.5.*fractional_weights"):
        Likelihoods(TABLE, weights=[1, 0.5, 1, 1])
    assert Likelihoods(TABLE).with_weights([1, 0.5, 1, 1], fractional_weights=True).fractional
    for bad in [1, -1, 1, 1], [1, np.nan, 1, 1], [1, 1]:
        with pytest.raises(ValueError, match="weights"):
            Likelihoods(TABLE, weights=bad)


def test_rows_of_weight_zero_are_left_out_of_the_copy_only():
    lk = Likelihoods(TABLE)
    assert list(lk.with_weights([0, 2, 0, 1]).ids) == [1, 3]
    assert_array_equal(lk.values, CLEAN)


@STORAGE
def test_subsets(store):
    lk = Likelihoods(store(TABLE), weights=[1, 2, 3, 4])
    for index in [3, 1], slice(3, 0, -2), (np.array([-1, 1]), slice(None)):
        assert_allclose(unscaled(lk[index]), TABLE[[3, 1]])
        assert (list(lk[index].ids), lk[index].W) == ([3, 1], 6)
    assert list(lk[2].ids) == list(lk[lk.weights == 3].ids) == [2]
    with pytest.raises(IndexError, match="by object"):
        lk[:, 0]
    assert list(lk.with_weights(None)[[3, 1], ...].ids) == [3, 1]
    with pytest.raises(ValueError, match="cross-validation must split objects"):
        lk[[3, 1], ...]


def test_a_labelled_mask_is_matched_by_id():
    assert list(Likelihoods(FRAME)[(FRAME["a"] > 4)[::-1]].ids) == ["z"]


def test_selection_and_weights_share_the_matrix():
    lk = Likelihoods(TABLE)
    new = lk.with_selection([1, 0.5, 0.2], "on_truth").with_weights([1, 2, 3, 4])
    assert new.values is lk.values
    assert (lk.selection, lk.W, new.rows.total) == (None, 4, 10)
    assert_array_equal(pickle.loads(pickle.dumps(new)).stack(), new.stack())


def test_an_object_that_could_not_have_been_detected_is_named():
    with pytest.raises(ValueError, match=r"\[2\].*selection is zero"):
        Likelihoods(TABLE, selection=[1, 1, 0], selection_mode="on_truth")


@STORAGE
def test_backgrounds_are_columns_on_the_same_scale(store):
    table = np.vstack([TABLE, [0, 0, 0]])
    lk = Likelihoods(store(table), background=Background([1, 20, 0, 1, 2], name="a"))
    lk = lk.with_background(Background(0.5, name="b"))
    assert_allclose(unscaled(lk), np.column_stack([table, [1, 20, 0, 1, 2], [0.5] * 5]))
    assert_array_equal(lk.toarray().max(axis=1), 1)
    with pytest.raises(ValueError, match="share a name"):
        lk.with_background(Background(1, name="a"))


def test_a_background_is_matched_by_id_and_does_not_absorb_missing_data():
    background = Background(pd.Series([4, 3, 2, 1], list("zyxw")))
    assert_allclose(unscaled(Likelihoods(FRAME, background=background))[:, 3], [1, 2, 3, 4])
    with pytest.raises(ValueError, match="1 of 2 rows"):
        Likelihoods([[1, 1], [np.nan, 1]], background=Background(1))


def test_a_selection_function_goes_inside_the_integral():
    bins, mean = Bins([0, 0.4, 1]), np.array([0.3, 0.8])
    plain = Likelihoods.from_gaussian(mean, 0.2, bins, background=Background(0.5))
    selection = Selection.from_function(lambda z: z**2, "on_truth")
    lk = plain.with_selection(selection)
    z = np.linspace([0, 0.4], [0.4, 1], 4001)[1::2]
    expected = (stats.norm.pdf(mean[:, None, None], z, 0.2) * z**2).mean(axis=1)
    assert_allclose(unscaled(lk)[:, :2] * selection.on_pieces(bins)[0], expected, rtol=1e-3)
    assert_allclose(unscaled(lk.with_selection(None)), unscaled(plain))
    with pytest.raises(ValueError, match="before compress"):
        lk.compress().with_selection(None)


def test_on_basis_converts_the_kept_objects_again():
    basis = Basis(Bins.linear(0, 1, 3), order=1)
    lk = Likelihoods.from_gaussian([0.1, 0.5, 0.7], 0.2, basis.bins)[[2, 0]].on_basis(basis)
    assert_allclose(lk.toarray(), Likelihoods.from_gaussian([0.7, 0.1], 0.2, basis).toarray())
    flat = Likelihoods.from_gaussian([0.7, 0.1], 0.2, basis.bins)
    assert_allclose(lk.stack([0.2, 0.3, 0.5]), flat.stack([0.2, 0.3, 0.5]), rtol=1e-3)


def test_stack_is_the_mean_posterior():
    bins, tilt, weights = Bins([0, 1, 3, 7]), np.array([1, 0.5, 0.2]), [1, 2, 3, 4]
    lk = Likelihoods(TABLE, bins, weights=weights, selection=tilt, selection_mode="on_truth")
    for interim, mass in (None, [1, 2, 4]), ([0.5, 0.3, 0.2], [5, 3, 2]):
        posterior = TABLE * tilt * mass
        posterior /= posterior.sum(axis=1, keepdims=True)
        assert_allclose(lk.stack(interim), np.average(posterior, axis=0, weights=weights))
    with pytest.raises(ValueError, match="interim is zero"):
        lk.stack([1, 1, 0])


def test_sample_variance_matches_its_definition(rng):
    samples, rho, weights = rng.random((3, 200)), np.array([0.2, 0.8]), np.array([1, 2, 3])
    lk = Likelihoods.from_samples(samples, Bins.linear(0, 1, 2), "flat", weights=weights)
    terms = rho[(samples > 0.5).astype(int)]
    relative = terms.var(axis=1, ddof=1) / 200 / terms.mean(axis=1) ** 2
    assert lk.sample_variance(rho) == pytest.approx(weights**2 @ relative)
    with pytest.raises(ValueError, match="from_samples"):
        Likelihoods(TABLE).sample_variance([1, 1, 1])


@STORAGE
def test_compress_to_decimals_keeps_small_entries(store):
    lk = Likelihoods(store([[1, 0.001], [0, 1], [1, 0.005], [1, 0]]), weights=[2, 1, 1, 3])
    merged = lk.compress(decimals=1)
    assert_allclose(merged.toarray(), [[1, 0.007 / 6], [0, 1]])
    assert (list(merged.weights), list(merged.meta["row_of_object"])) == ([6, 1], [0, 1, 0, 0])
    assert (lk.compress().N, merged.rows.is_sparse) == (4, lk.rows.is_sparse)


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 6))
def test_equivalent_catalogues_agree(seed, n, k):
    rng = np.random.default_rng(seed)
    table = rng.integers(0, 3, (n, k)) + np.eye(k)[rng.integers(k, size=n)]
    weights, rho = rng.integers(1, 4, n), rng.dirichlet(np.ones(k))
    expected = weights @ np.log(table @ rho)
    lk = Likelihoods(table, weights=weights)
    scale, rows, columns = np.exp(rng.uniform(-600, 600, n)), rng.permutation(n), rng.permutation(k)
    same = [
        Likelihoods(table[rows], weights=weights[rows]),
        Likelihoods(pd.DataFrame(table)[columns], lk.bins, weights=weights),
        Likelihoods(sparse.csc_array(table), weights=weights),
        Likelihoods(table.repeat(weights, axis=0)).compress(),
        lk.to_sparse().compress().to_dense(),
    ]
    for other in lk, *same:
        assert log_likelihood(other, rho) == pytest.approx(expected, abs=1e-9)
        assert_allclose(other.stack(rho), lk.stack(rho))
    assert len(np.unique(lk.values, axis=0)) == same[-1].N
    rescaled = Likelihoods(table * scale[:, None], weights=weights)
    shifted = log_likelihood(rescaled, rho) - weights @ np.log(scale)
    assert shifted == pytest.approx(expected, abs=1e-8)
    assert_allclose(rescaled.stack(rho), lk.stack(rho))
    permuted = Likelihoods(table[:, columns], weights=weights)
    assert_allclose(permuted.stack(rho[columns]), lk.stack(rho)[columns])


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("container", ["f4", ">f8", "fortran", "masked", "frame"])
def test_there_is_one_copy_of_the_rows(container, rng):
    table = rng.random((20_000, 100))
    table[7] = 0
    table = CONTAINERS[container](table)
    tracemalloc.start()
    lk = Likelihoods(table, drop_empty=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * lk.values.nbytes
