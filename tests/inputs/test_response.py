import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from binference.bins import Basis, Bins
from binference.inputs.binned.response import Response

MATRIX = np.array([[0.6, 0.1], [0.3, 0.2], [0.0, 0.5]])
TRUE, MEASURED = Bins([0, 1, 3]), Bins([0, 1, 2, 3])


@pytest.mark.parametrize("matrix", [100 * MATRIX, np.array([[0.7, 0.2, 0.1], [0.5, 0.1, 0.4]])])
def test_counts_or_a_transposed_matrix_get_an_error_that_suggests_both(matrix):
    with pytest.raises(ValueError, match=r"more than 1.*event counts.*transposed"):
        Response.from_matrix(matrix)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Response.from_matrix(MATRIX.T, TRUE, MEASURED), "transposed"),
        (lambda: Response.from_matrix(np.zeros((5, 4)), TRUE, MEASURED), "flow=True"),
        (lambda: Response.from_matrix(-MATRIX), r"negative.*\[0, 0\]"),
        (lambda: Response.from_matrix(MATRIX, Basis(TRUE, order=1)), "within a bin"),
        (lambda: Response.from_matrix(MATRIX, Basis(TRUE, resolution=2)), r"need \(3, 4\)"),
        (lambda: Response.from_matrix(MATRIX, TRUE).rebin(Bins([0, 4])), "reach beyond"),
        (lambda: Response.from_events([0.5], [0.5], TRUE), r"no events.*bin 1.*mask"),
        (lambda: Response.from_events([0.5, 2], [0.5], TRUE), "each of 2 events"),
        (lambda: Response.from_events([[0.5, 2]], [0.5], TRUE), r"shape \(n,\)"),
        (lambda: Response.from_events([0.5, 2], [1, 1], TRUE).rebin(TRUE), "from_events"),
        (lambda: Response.from_labels(["a", "a"], ["a", np.nan]), "predicted has no label"),
        (lambda: Response.from_labels(pd.array(["a", pd.NA]), ["a", "a"]), "true has no label"),
        (lambda: Response.from_labels(["a", None], ["a", "a"]), "true has no label"),
        (lambda: Response.from_labels(["a", "x"], ["a", "a"], Bins.categories(["a"])), "'x'"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("container", [np.array, sparse.coo_matrix, sparse.csr_array])
@pytest.mark.parametrize("scale", ["probability", "exposure"])
def test_a_matrix_is_copied_and_keeps_its_storage(container, scale):
    given = container(MATRIX)
    response = Response.from_matrix(given, scale=scale)
    given *= 0
    assert sparse.issparse(response.matrix) == sparse.issparse(given)
    assert_allclose(response.matrix @ np.eye(2), MATRIX)
    assert not response.tallied


def test_a_labelled_matrix_is_matched_by_label():
    table = pd.DataFrame(MATRIX, index=["x", "y", "z"], columns=["a", "b"])
    assert list(Response.from_matrix(table).bins.labels) == ["a", "b"]
    response = Response.from_matrix(
        table, Bins.categories(["b", "a"]), Bins.categories(["z", "x", "y"])
    )
    assert_allclose(response.matrix, MATRIX[[2, 0, 1], ::-1])


def test_a_matrix_indexed_by_intervals_is_put_in_the_order_of_the_bins():
    table = pd.DataFrame(MATRIX, index=pd.IntervalIndex.from_breaks([0, 1, 2, 3]))
    assert_allclose(Response.from_matrix(table[::-1], TRUE, MEASURED).matrix, MATRIX)


def test_a_class_may_be_called_none():
    labels = pd.Series(["None", "mild"], dtype=object)
    assert_allclose(Response.from_labels(labels, labels).matrix, np.eye(2))


def test_grid_shaped_and_masked_matrices(rng):
    matrix = rng.random((4, 3, 2, 3)) / 12
    mask = np.array([[True, False, True], [True, True, False]])
    bins, measured = Bins.grid(range(3), range(4), mask=mask), Bins.grid(range(5), range(4))
    expected = matrix[..., mask].reshape(12, 4)
    for form in (matrix, matrix.reshape(12, 6), expected):
        assert_allclose(Response.from_matrix(form, bins, measured).matrix, expected)


@pytest.mark.parametrize("order", [1, -1])
def test_true_flow_becomes_guards_and_measured_flow_is_missed(rng, order):
    matrix = rng.random((5, 4)) / 5
    bins = Bins([0, 1, 3][::order])
    response = Response.from_matrix(matrix[:, ::order], bins, MEASURED, flow=True)
    assert_allclose(response.matrix[:, ::order], matrix[1:-1, 1:-1])
    assert_allclose(response.guards["underflow"], matrix[1:-1, 0])
    assert_allclose(response.guards["overflow"], matrix[1:-1, -1])


def test_each_kind_of_event_is_tallied_in_its_place():
    nan = np.nan
    true = [0.5, 0.5, 0.5, 0.5, 2.0, 2.0, -1.0, 4.0, 4.0, nan, nan]
    measured = [0.5, 1.5, nan, 7.0, 2.5, 2.5, 0.5, 2.5, 9.0, 1.5, nan]
    found = np.arange(11) != 5
    response = Response.from_events(true, measured, TRUE, MEASURED, found=found)
    assert_allclose(response.matrix, [[0.25, 0], [0.25, 0], [0, 0.5]])
    assert_allclose(response.trials, [4, 2])
    assert_allclose(response.guards["underflow"], [1, 0, 0])
    assert_allclose(response.guards["overflow"], [0, 0, 1])
    assert_allclose(response.fakes, [0, 1, 0])
    assert response.tallied


def test_signed_weights_are_accepted_while_each_cell_is_non_negative():
    true, measured = [0.5, 0.5, 0.5, 2, -1], [0.5, 0.5, np.nan, 2.5, 1.5]

    def tally(weights):
        return Response.from_events(true, measured, TRUE, MEASURED, weights=weights)

    assert_allclose(tally([2, -1, 1, 1, 1]).matrix, [[0.5, 0], [0, 0], [0, 1]])
    assert_allclose(tally([2, -1, 1, 1, 1]).trials, [4 / 6, 1])
    for weights, cell in [
        ([1, -2, 5, 1, 1], "true 0 to 1, measured 0 to 1"),
        ([2, 2, -1, 1, 1], "true 0 to 1, measured nowhere"),
        ([1, 1, 1, 1, -1], "underflow, measured 1 to 2"),
    ]:
        with pytest.raises(ValueError, match=cell):
            tally(weights)


@given(st.integers(0, 99))
def test_events_on_masked_grids_match_a_histogram(seed):
    rng = np.random.default_rng(seed)
    true = rng.uniform(-0.2, 3.2, (2000, 2))
    measured, weights = true + rng.normal(0, 0.5, true.shape), rng.random(2000)
    edges, seen = ([0, 1, 3], [0, 1, 2, 3]), ([0, 1, 2, 2.5, 3], [0, 2, 3])
    mask = np.array([[True, False, True], [True, True, True]])
    response = Response.from_events(
        true, measured, Bins.grid(*edges, mask=mask), Bins.grid(*seen), weights=weights
    )
    joint = np.histogramdd(np.hstack([measured, true]), seen + edges, weights=weights)[0]
    generated = np.histogramdd(true, edges, weights=weights)[0]
    assert_allclose(response.matrix, (joint / generated)[..., mask].reshape(8, 5))
    assert_allclose(response.guards["masked"], joint[..., 0, 1].ravel())
    outside = np.histogramdd(measured, seen, weights=weights)[0] - joint[..., mask].sum(axis=-1)
    assert_allclose(sum(response.guards.values()), outside.ravel(), atol=1e-9)


def test_events_on_a_linear_basis_match_the_integrals_over_its_pieces():
    basis = Basis(Bins.grid([1, 10, 100], [2, 1, 0], measure=("log", "linear")), order=1)
    nodes = (np.arange(200) + 0.5) / 100
    true = np.stack(np.meshgrid(10**nodes, nodes), axis=-1).reshape(-1, 2)

    def chance(z):
        return np.log10(z[:, 0]) * z[:, 1] ** 2 / 8

    response = Response.from_events(
        np.vstack([true, true]),
        np.repeat([0.5, np.nan], len(true)),
        basis,
        Bins([0, 1]),
        weights=np.r_[chance(true), 1 - chance(true)],
    )
    assert_allclose(response.matrix[0], basis.average(chance), rtol=1e-3)


def test_a_large_tally_is_sparse():
    true = np.arange(2000) + 0.5
    response = Response.from_events(true, true + 1, Bins.linear(0, 2000, 2000))
    assert response.matrix.nnz == 1999


def test_labels_are_matched_by_label_and_by_object():
    true = pd.Series(["dog", "cat", "cat", "dog"], index=[10, 11, 12, 13])
    predicted = pd.Series(["unsure", "dog", "cat", "dog"], index=[13, 12, 11, 10])
    response = Response.from_labels(true, predicted, Bins.categories(["dog", "cat"]))
    assert list(response.measured_bins.labels) == ["dog", "cat", "unsure"]
    assert_allclose(response.matrix, [[0.5, 0.5], [0, 0.5], [0.5, 0]])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_rebinning_averages_in_the_new_measure_and_guards_the_rest(container):
    matrix = np.array([[8.0, 4, 2, 0], [0, 1, 3, 5]])
    fine = Response.from_matrix(container(matrix), Bins([1, 2, 4, 8, 16]), scale="exposure")
    response = fine.rebin(Bins([2, 2**2.5, 8], measure="log"))
    assert sparse.issparse(response.matrix) == (container is sparse.csr_array)
    assert_allclose(response.matrix @ np.eye(2), [[10 / 3, 2], [5 / 3, 3]])
    assert_allclose(response.guards["underflow"], [8, 0])
    assert_allclose(response.guards["overflow"], [0, 40])
    assert response.scale == "exposure"


def test_rebinning_a_grid_with_a_descending_axis(rng):
    matrix = rng.random((3, 4, 2)) / 3
    fine = Response.from_matrix(matrix, Bins.grid([4, 3, 2, 1, 0], [0, 1, 2]), MEASURED)
    response = fine.rebin(Bins.grid([0, 2, 4], [0, 2]))
    assert_allclose(response.matrix, matrix.reshape(3, 2, 4).mean(axis=2)[:, ::-1])
    assert not response.guards


def test_labels_of_two_kinds_are_refused():
    with pytest.raises(ValueError, match="predicted mixes text and numbers"):
        Response.from_labels(["1", "2"], ["1", 2])


def test_rebinning_to_an_edge_that_differs_from_an_old_one_by_rounding():
    response = Response.from_matrix([[0.2, 0.6]], Bins([0, 0.3, 1]))
    assert_allclose(response.rebin(Bins([0, 0.1 + 0.2])).matrix, [[0.2]])
