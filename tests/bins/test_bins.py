import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from binference._labels import axis_labels, match_labels
from binference.bins import Bins, Measure

MASK = np.array([[True, False, True], [True, True, True]])
GRID = Bins.grid([1, 10, 100], [3, 2, 1, -1], measure=["log", None], mask=MASK, names=["p", "r"])
EXAMPLES = [Bins.linear(0, 3, 30), Bins.log(100, 1, 4), GRID, Bins.categories(["a", 2, ("b", 1)])]


def test_geometry_follows_the_measure_and_the_order_of_the_edges():
    assert (GRID.K, GRID.shape, GRID.ndim, GRID.ordered) == (5, (2, 3), 2, True)
    assert_allclose(GRID.volumes, [9, 18, 90, 90, 180])
    assert_allclose(GRID.widths, np.log(10) * np.array([1, 2, 1, 1, 2]))
    assert_allclose(GRID.centers[:2], [[10**0.5, 2.5], [10**0.5, 0]])
    assert_array_equal(GRID.index(GRID.centers), np.arange(5))
    assert_array_equal(GRID.index([[5, 1.5], [5, np.nan], [0, 2], [50, 9]]), -1)


@given(
    lo=st.floats(-1e6, 1e6),
    span=st.floats(1e-4, 1e6),
    n=st.integers(1, 300),
    power=st.sampled_from([1, 1, 1.3, 2]),
    descending=st.booleans(),
)
def test_index_agrees_with_binary_search_at_and_beside_every_edge(lo, span, n, power, descending):
    edges = np.unique(lo + span * np.linspace(0, 1, n + 1) ** power)
    beside = [edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)]
    between = np.linspace(lo - span / 9, lo + span * 1.1, 5000)
    values = np.concatenate([*beside, between, [np.nan, np.inf, -np.inf, 1e308, -1e308]])
    expected = np.searchsorted(edges[:-1], values, side="right") - 1
    expected = edges.size - 2 - expected if descending else expected
    expected[~((values >= edges[0]) & (values <= edges[-1]))] = -1
    assert_array_equal(Bins(edges[::-1] if descending else edges).index(values), expected)


def test_index_on_very_unequal_bins_masked_values_and_labels():
    values = np.ma.array([1e-9, 1.5, 1e9, 2e9, -1, 5], mask=[0, 0, 0, 0, 0, 1])
    assert_array_equal(Bins.log(1e-9, 1e9, 18).index(values), [0, 9, 17, -1, -1, -1])
    assert_array_equal(Bins.categories(["x", "y"]).index(["y", "z", "x"]), [1, -1, 0])
    assert Bins([0, 1]).contains(1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bins([0, 2, 1, 3]), r"unsorted.*\[2\] = 1"),
        (lambda: Bins([0, 1, 1, 2]), "repeated"),
        (lambda: Bins([0, np.inf]), "not finite"),
        (lambda: Bins(10), "Bins.linear"),
        (lambda: Bins([[0, 1], [1, 2]]), "Bins.grid"),
        (lambda: Bins.log(0, 1, 3), "above zero"),
        (lambda: Bins.linear(0, 1, 1e9), "limit"),
        (lambda: Bins([0, 1, 2], mask=[False, False]), "no bin"),
        (lambda: Bins.grid([0, 1, 2], [0, 1, 2, 3], mask=MASK.T), "transposed"),
        (lambda: Bins([-1, 0, 2], measure=(np.square, np.sqrt)), "monotone"),
        (lambda: Bins([1, 2], measure=(np.log10, np.exp)), "does not undo"),
        (lambda: Bins([1, 2], measure=np.log10), "transform or a density"),
        (lambda: Bins.categories(["a", "a"]), "repeats the labels 'a'"),
        (lambda: Bins.categories(3).neighbors(), "ordered"),
        (lambda: Bins.linear(0, 1, 5).coarsen(2), "divide"),
        (lambda: Bins([0, 1, 2]).per_bin([1, 2, 3]), "from_centers"),
        (lambda: Bins.from_centers([0, 1, 2]).per_bin([1, 2]), "edges were given as centres"),
        (lambda: GRID.per_bin(np.ones((3, 2))), "transposed"),
        (lambda: Bins.categories(["a", "b"]).per_bin({"a": 1, "c": 2}), "lacks.*'b'.*unknown.*'c'"),
        (lambda: Bins([0, 1, 2]).per_bin(pd.Series([1, 2], [0.2, 0.4])), "do not pick out"),
        (lambda: Bins([0, 1, 2]).per_bin(pd.Series([1, 2], [1, 0])), "left over from sorting"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("bins", EXAMPLES, ids=repr)
def test_bins_are_immutable_values(bins):
    clone = pickle.loads(pickle.dumps(bins))
    assert (clone, hash(clone), clone.names) == (bins, hash(bins), bins.names)
    assert sum(bins == other for other in EXAMPLES) == 1
    assert not any(a.flags.writeable for a in (*clone.edges, clone.centers, clone.widths))
    with pytest.raises(AttributeError):
        bins.K = 1


def test_bins_own_their_edges_and_differ_by_measure():
    edges = np.array([1.0, 2.0])
    bins = Bins(edges)
    edges[0] = 0
    assert bins == Bins([1, 2]) != Bins([1, 2], "log")


def test_flatten_undoes_unflatten_with_batch_axes(rng):
    flat = rng.random((4, 2, 5))
    grid = GRID.unflatten(flat)
    assert_array_equal(np.isnan(grid), np.broadcast_to(~MASK, (4, 2, 2, 3)))
    assert_array_equal(GRID.flatten(grid), flat)


def test_neighbors_skip_masked_cells():
    pairs = np.argwhere(np.triu(GRID.neighbors().toarray()))
    assert pairs.tolist() == [[0, 2], [1, 4], [2, 3], [3, 4]]


def test_refine_and_coarsen_are_inverse():
    fine, parent = GRID.refine([2, 3])
    assert_array_equal(parent, GRID.index(fine.centers))
    assert_allclose(fine.widths, GRID.widths[parent] / 6)
    coarse, again = fine.coarsen([2, 3])
    assert coarse == GRID
    assert_array_equal(again, parent)


def test_from_centers():
    assert_allclose(Bins.from_centers([100, 10, 1], "log").centers, [100, 10, 1])
    assert_allclose(Bins.from_centers([0, 1, 3]).edges[0], [-0.5, 0.5, 2, 4])


def test_per_bin_matches_labels():
    bins, want = Bins([0, 1, 2, 4]), [5, 6, 7]
    intervals = pd.IntervalIndex.from_breaks([0, 1, 2, 4])
    for index in ([0.5, 1.5, 3], [0.0, 1.0, 2.0], [1.0, 2.0, 4.0], intervals):
        assert_array_equal(bins.per_bin(pd.Series(want, index).iloc[[2, 0, 1]]), want)
    for values in (pd.Series(want), pd.Series(want, [10, 11, 12]), {2: 7, 0: 5, 1: 6}):
        assert_array_equal(bins.per_bin(values), want)
    assert_array_equal(Bins.categories([2, 0, 1]).per_bin(pd.Series(want)), [7, 5, 6])
    assert_array_equal(Bins.categories(["a", "b", "c"]).per_bin(pd.Series(want)), want)
    coords = {"p": [3.0, 30.0], "r": [2.5, 1.5, 0.0]}
    table = xr.DataArray(np.arange(6).reshape(2, 3), coords, ["p", "r"])
    assert_array_equal(GRID.per_bin(table.sortby("r").T), [0, 2, 3, 4, 5])


def test_labels_of_containers():
    frame = pd.DataFrame(np.eye(2), ["i", "j"], ["b", "a"])
    assert_array_equal(match_labels(axis_labels(frame, -1), ["a", "b"], "x"), [1, 0])
    assert axis_labels(np.eye(2), 0) is axis_labels(xr.DataArray(np.eye(2)), 0) is None


def test_descriptions_are_short_and_tell_the_edges_apart():
    assert Bins.linear(0, 3, 30).describe(28) == "2.8 to 2.9"
    assert Bins(np.arange(-0.3, 0.3, 0.1)).describe(3) == "0 to 0.1"
    assert Bins([2450000.1, 2450000.2]).describe(0) == "2450000.1 to 2450000.2"
    assert repr(Bins.categories(70)) == "Bins(70 categories: 0, 1, 2 and 67 more)"


def test_a_decreasing_transform_is_the_same_measure():
    bins = Bins([1, 2, 4], measure=(np.reciprocal, np.reciprocal))
    assert_allclose(bins.widths, [0.5, 0.25])
    assert_allclose(bins.measures[0].derivative([1, 3]), [1, 1 / 9], rtol=1e-7)
    assert pickle.loads(pickle.dumps(bins)) == bins


@pytest.mark.parametrize(
    ("density", "integral"),
    [
        (lambda z: 1 / z, lambda z: np.log(z / 1e-3)),
        (lambda z: 1 + (z > 0.31234), lambda z: z - 1e-3 + np.maximum(z - 0.31234, 0)),
    ],
)
def test_measure_from_a_density(density, integral):
    measure, z = Measure.from_density(density, 1e-3, 1e3), np.geomspace(2e-3, 1e3, 50)
    assert_allclose(measure.forward(z), integral(z), rtol=1e-6)
    assert_allclose(measure.inverse(measure.forward(z)), z)
    assert Bins([1, 2], density) == Bins([1, 2], density)


def test_headings_that_are_numbers_are_matched_by_value():
    bins, values = Bins([0, 1, 2, 3]), pd.Series([3, 1, 2], ["2.5", "0.5", "1.5"])
    assert_array_equal(bins.per_bin(values), [1, 2, 3])
    assert_array_equal(Bins.categories([7, 3]).per_bin({"3": 1, "7": 2}), [2, 1])
    assert_array_equal(Bins.categories(["07", "3"]).per_bin({"3": 1, "07": 2}), [2, 1])
    with pytest.raises(ValueError, match="do not pick out"):
        Bins([0, 10, 20, 30]).per_bin(values)


def test_the_positions_of_categories_are_their_centers():
    bins = Bins.categories(["a", "b"], {"b": 5, "a": 0.5})
    assert_array_equal(pickle.loads(pickle.dumps(bins)).centers, [0.5, 5])
    assert bins != Bins.categories(["a", "b"])


def test_bounds_and_extent_rise_whichever_way_the_edges_run():
    bins = Bins.grid([3, 1, 0], [1, 10, 100], measure=[None, "log"], mask=[[0, 1], [1, 1]])
    assert bins.bounds.tolist() == [[[1, 10], [0, 1], [0, 10]], [[3, 100], [1, 10], [1, 100]]]
    assert bins.extent.tolist() == [[0, 1], [3, 100]]
    assert not bins.is_linear


@pytest.mark.parametrize("container", [list, np.array])
def test_numbers_are_found_among_labels(container):
    found = Bins.categories([7, "a", 2]).index(container([[2.0, 7.0], [np.nan, 3.0]]))
    assert found.tolist() == [[2, 0], [-1, -1]]
