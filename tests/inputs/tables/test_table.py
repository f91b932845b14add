import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from binference.bins import Basis, Bins
from binference.errors import InputWarning
from binference.inputs import Likelihoods

BINS = Bins([0, 0.5, 2, 5])
ROWS = np.array([[1, 0.5, 0.1], [0.2, 1, 0], [0.3, 0.4, 1], [0, 0.1, 1]])
PRIOR = np.array([0.5, 0.3, 0.2])
STORAGE = pytest.mark.parametrize("store", [np.array, sparse.csr_array])


def posteriors(prior=PRIOR, rows=ROWS):
    return rows * prior / (rows * prior).sum(axis=1, keepdims=True)


@STORAGE
@pytest.mark.parametrize("divisor", [1, BINS.volumes])
def test_masses_and_densities_are_told_apart(store, divisor):
    table = store(posteriors() / divisor)
    for interim, representation in (PRIOR, "mass"), (7 * PRIOR / BINS.volumes, "density"):
        lk = Likelihoods.from_table(
            table, BINS, interim=interim, interim_representation=representation
        )
        assert_allclose(lk.toarray(), ROWS)
        assert_allclose(lk.log_scale, -np.log(ROWS @ PRIOR))
        assert lk.rows.is_sparse == sparse.issparse(table)


def test_flat_means_flat_in_the_measure():
    lk = Likelihoods.from_table(posteriors(1), Bins.log(1, 1000, 3), interim="flat")
    assert_allclose(lk.values, ROWS)


def test_unclear_representations_are_refused():
    with pytest.raises(ValueError, match=r"neither sum nor integrate.*representation="):
        Likelihoods.from_table(3 * posteriors(), BINS, interim="flat")
    with pytest.raises(ValueError, match="both sum and integrate"):
        Likelihoods.from_table([[0.5, 0.5]], Bins([0, 0.5, 2]), interim="flat")
    with pytest.raises(ValueError, match="interim_representation"):
        Likelihoods.from_table(posteriors(), BINS, interim=PRIOR)
    with pytest.raises(ValueError, match="representation='mass'"):
        Likelihoods.from_table(posteriors(), BINS, kind="likelihood")
    with pytest.warns(InputWarning, match="normalised as a mass"):
        Likelihoods.from_table(posteriors(), BINS, interim="flat", representation="density")


@pytest.mark.parametrize(
    "options", [{}, {"kind": "posterior"}, {"kind": "likelihood", "interim": "flat"}]
)
def test_the_kind_must_be_stated_once(options):
    with pytest.raises(ValueError, match="either kind"):
        Likelihoods.from_table(ROWS, **options)


@STORAGE
def test_likelihood_masses_are_divided_by_volume(store):
    table = store(ROWS * BINS.volumes)
    lk = Likelihoods.from_table(table, BINS, kind="likelihood", representation="mass")
    assert_allclose(lk.toarray(), ROWS)
    assert_allclose(lk.log_scale, 0, atol=1e-15)
    assert_allclose(Likelihoods.from_log([np.log(BINS.volumes)], BINS, "mass").values, 1)


def test_float32_soft_max_rows_give_no_warning(rng):
    table = np.exp(rng.normal(size=(100, 300)).astype(np.float32))
    table /= table.sum(axis=1, keepdims=True)
    lk = Likelihoods.from_table(table, Bins.log(1, 9, 300), interim="flat")
    assert lk.meta["representation"] == "mass"


@STORAGE
def test_division_by_a_tiny_prior_does_not_overflow(store):
    lk = Likelihoods.from_table(store([[0.5, 0.25, 0.25]]), interim=[1, 2.0**-1070, 2.0**-1069])
    assert_allclose(lk.toarray(), [[0, 1, 0.5]])
    assert_allclose(lk.log_scale, 1068 * np.log(2))


@STORAGE
def test_a_zero_prior(store):
    lk = Likelihoods.from_table(store([[0.6, 0, 0.4]]), interim=[0.5, 0, 0.5])
    assert_array_equal(lk.unconstrained, [False, True, False])
    assert_allclose(lk.stack(), [0.6, 0, 0.4])
    with pytest.raises(ValueError, match=r"interim is zero in 1 of 3 bins \(first: bin 1"):
        Likelihoods.from_table(store([[0.6, 0.1, 0.3]]), interim=[0.5, 0, 0.5])


def test_a_labelled_prior_is_matched():
    table = pd.DataFrame(posteriors(), columns=list("abc"))
    prior = {"c": 0.2, "a": 0.5, "b": 0.3}
    for interim in prior, pd.Series(prior):
        assert_allclose(Likelihoods.from_table(table, interim=interim).values, ROWS)
    with pytest.raises(ValueError, match="lacks the labels 'b'"):
        Likelihoods.from_table(table, interim={"c": 0.2, "a": 0.5})
    table.columns = ["2.5", "1.5", "0.5"]
    interim = pd.Series(PRIOR, table.columns)
    lk = Likelihoods.from_table(table, Bins([0, 1, 2, 3]), interim=interim)
    assert_allclose(lk.values, ROWS[:, ::-1])


@STORAGE
def test_a_prior_for_each_object(store):
    scales = np.array([1.0, 2, 3, 4])
    masses = np.diff(stats.expon.cdf(BINS.edges[0], scale=scales[:, None]))
    priors = masses / masses.sum(axis=1, keepdims=True)
    each = [stats.expon(scale=scale) for scale in scales]
    forms = [priors, priors.tolist(), priors / BINS.volumes, each, np.array(each)]
    for interim in *forms, stats.expon(scale=scales):
        lk = Likelihoods.from_table(store(posteriors(priors)), BINS, interim=interim)
        assert_allclose(lk.toarray(), ROWS)
        assert_allclose(lk.log_scale, -np.log((ROWS * priors).sum(axis=1)))
    for interim in priors[:2], each[:2]:
        with pytest.raises(ValueError, match="2 priors for 4 objects"):
            Likelihoods.from_table(posteriors(), BINS, interim=interim)


def test_priors_for_each_object_are_matched_by_id_and_label(rng):
    priors = pd.DataFrame(rng.random((4, 3)), index=list("wxyz"), columns=list("abc"))
    table = pd.DataFrame(posteriors(priors.to_numpy()), priors.index, priors.columns)
    assert_allclose(Likelihoods.from_table(table, interim=priors.iloc[::-1, ::-1]).values, ROWS)


def test_zeros_in_the_prior_of_one_object():
    table = np.array([[0.5, 0.5, 0], [1, 0, 0]])
    lk = Likelihoods.from_table(table, interim=[[1, 2, 0], [3, 1, 0]])
    assert_array_equal(lk.unconstrained, [False, False, True])
    with pytest.raises(ValueError, match=r"has mass in 1 of 2 rows \(first: \[0\]"):
        Likelihoods.from_table(table, interim=[[1, 0, 1], [1, 1, 1]])
    priors = np.array([[1, 1, 1], [1, 0, 1]])
    with pytest.raises(ValueError, match=r"\[1\].*likelihood unknown"):
        Likelihoods.from_table(table, interim=priors)
    lk = Likelihoods.from_table(table, interim=np.where(priors > 0, priors, 1e-300))
    assert_allclose(lk.values, [[1, 1, 0], [1, 0, 0]])
    with pytest.raises(ValueError, match="interim has negative"):
        Likelihoods.from_table(table, interim=[[1, 1, 1], [1, 1, -1]])


def test_grid_shaped_tables(rng):
    mask = np.array([[True, False, True], [True, True, True]])
    bins = Bins.grid([0, 1, 2], [0, 1, 2, 3], mask=mask)
    table, prior = rng.random((4, 2, 3)), rng.random((2, 3))
    expected = Likelihoods(table[:, mask], bins).values
    assert_array_equal(Likelihoods(np.asfortranarray(table), bins).values, expected)
    labelled = xr.DataArray(table, dims=["i", "x", "y"], coords={"y": [0.5, 1.5, 2.5]})
    assert_array_equal(Likelihoods(labelled[..., ::-1], bins).values, expected)
    for interim in prior, np.broadcast_to(prior, table.shape):
        assert_allclose(
            Likelihoods.from_table(table * prior, bins, interim=interim).values, expected
        )


def test_a_table_is_never_interpolated():
    for basis in Basis(BINS, resolution=2), Basis(BINS, order=1):
        with pytest.raises(ValueError, match="do not interpolate"):
            Likelihoods(ROWS, basis)
        with pytest.raises(ValueError, match="do not interpolate"):
            Likelihoods(ROWS, BINS).on_basis(basis)
    lk = Likelihoods([[1, 3, 0, 4]], Basis(Bins([0, 1, 2]), resolution=2))
    assert (lk.K, lk.shape) == (2, (1, 4))
    assert_allclose(lk.stack(), [0.5, 0.5])


@pytest.mark.parametrize(
    "table",
    [
        posteriors(),
        posteriors().astype(np.float16),
        posteriors().round(2),
        100 * posteriors(),
        posteriors() / BINS.volumes,
        sparse.csr_array(posteriors()),
        np.vstack([np.eye(3)] * 20_000 + [[[1, 0, 0], [0.5, 0.5, 0]]]),
    ],
)
def test_bare_posteriors_are_refused(table):
    with pytest.raises(ValueError, match=r"interim=.*Likelihoods\(array\)"):
        Likelihoods.coerce(table, BINS)


def test_coerce_accepts_what_is_clear():
    lk = Likelihoods.coerce(ROWS, BINS)
    assert Likelihoods.coerce(lk, BINS) is lk
    assert_array_equal(Likelihoods.coerce(np.eye(3)).values, np.eye(3))
    assert_allclose(Likelihoods.coerce(posteriors(), interim=PRIOR).values, ROWS)
    with pytest.raises(ValueError, match="free of a prior"):
        Likelihoods.coerce(lk, interim="flat")
    with pytest.raises(ValueError, match="exist only on"):
        Likelihoods.coerce(lk, Bins.linear(0, 1, 3))


def test_as_many_priors_as_bins_are_still_one_for_each_object():
    each = [stats.expon(scale=scale) for scale in (1, 2, 3)]
    priors = np.array([np.diff(prior.cdf(BINS.edges[0])) for prior in each])
    table = pd.DataFrame(posteriors(priors, ROWS[:3]), index=list("xyz"))
    for interim in each, pd.Series(each, table.index)[::-1]:
        assert_allclose(Likelihoods.from_table(table, BINS, interim=interim).values, ROWS[:3])


@pytest.mark.parametrize("values", ["table.csv", {"a": [1], "b": [2]}, np.ones(3, "f8, f8")])
def test_what_is_no_table_is_refused_with_a_way_out(values):
    with pytest.raises(TypeError, match="Read a file first"):
        Likelihoods(values)


@pytest.mark.parametrize("shape", [(1, 3), (3, 1)])
def test_a_shared_prior_with_a_spare_axis_is_refused_with_a_way_out(shape):
    with pytest.raises(ValueError, match="squeeze"):
        Likelihoods.from_table(np.eye(3), interim=np.ones(shape))
