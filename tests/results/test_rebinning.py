"""Reporting units, marginals and conditionals."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from agreement import dirichlet, worst_z, z_limit
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import polygamma

from binference import Bins, Dirichlet, Likelihoods, Selection, infer
from binference.results.units import read_units

STOCKS, COUNTS = Bins.categories(["a", "b", "c", "d"]), np.array([30, 10, 5, 15])
MASK = np.array([[True, True, False], [True, True, True]])
GRID = Bins.grid([1, 10, 100], [0, 1, 2, 4], measure=["log", None], mask=MASK, names=["p", "r"])
CELLS = np.array([20, 10, 5, 15, 30])


def exact_fit(bins, counts, **options):
    rows = Likelihoods(np.eye(bins.K), bins, weights=counts, **options)
    return infer(rows, Dirichlet(1), rng=0)


@pytest.fixture(scope="module")
def stocks():
    return exact_fit(STOCKS, COUNTS)


@pytest.fixture(scope="module")
def grid():
    return exact_fit(GRID, CELLS)


@pytest.mark.parametrize(
    "groups",
    [
        {"north": ["c", "a"], "south": ("d", "b")},
        {"d": "south", "a": "north", "c": "north", "b": "south"},
        pd.Series(["south", "north", "south", "north"], list("dcba")),
        np.array(["north", "south", "north", "south"]),
    ],
)
def test_every_form_gives_the_aggregated_dirichlet(stocks, groups):
    units = stocks.rebin(groups)
    assert units.bins.labels == ("north", "south")
    assert worst_z(units.chains, dirichlet([37, 27])) < z_limit(2, n_fits=4)
    assert worst_z(units.chains, dirichlet([42, 22])) > z_limit(2, n_fits=4)
    assert_allclose(units.rates[:, 0], stocks.rates[:, [0, 2]].sum(axis=1))


def test_nested_units_keep_their_paths(stocks):
    nested = {"N": {"coast": ["a"], "hills": ["c"]}, "S": {"coast": ["b", "d"]}}
    table = {"region": list("SNSN"), "unit": ["coast", "hills", "coast", "coast"]}
    for groups in (nested, pd.DataFrame(table, list("dcba"))):
        units = stocks.rebin(groups)
        assert units.bins.labels == (("N", "coast"), ("N", "hills"), ("S", "coast"))
        assert_allclose(units.rebin(list("NNS")).samples, stocks.rebin(groups, depth=1).samples)
        assert "N / hills" in str(units.summary())
        assert_allclose(units.summary().to_pandas().loc["S", "mean"], units.mean[2])


def test_a_unit_has_its_own_support_and_diagnostics(stocks):
    units = stocks.rebin([1, 0, 1, 0])
    exact = polygamma(1, [37, 27]).sum() / polygamma(1, [2, 2]).sum()
    ess = units.summary()["ess"].min()
    assert_allclose(units.prior_information_ratio(), exact, rtol=4 * np.sqrt(2 / ess))
    assert units.bins.labels == (0, 1)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"x": ["a", "b"], "y": ["c"]}, "lacks the labels 'd'"),
        ({"x": ["a", "b"], "y": ["b", "c", "d"]}, "repeats the labels 'b'"),
        ({"x": ["a", "b"], "y": ["c", "d", "e"]}, "unknown labels 'e'"),
        (["x", "y", "x"], "each of the 4 bins"),
        (["x", None, "x", np.nan], "no unit for the bins 'b', 'd'"),
        (pd.array(["x", pd.NA, "x", "y"]), "no unit for the bins 'b'"),
        (Bins([0, 1]), "ordered"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        read_units(STOCKS, groups)


def test_ordered_bins_merge_by_edges_or_by_number():
    bins = Bins.linear(0, 0.6, 6)
    assert_array_equal(read_units(bins, Bins([0, 0.3, 0.4, 0.6])).index, [0, 0, 0, 1, 2, 2])
    assert_array_equal(read_units(bins, bins.coarsen(2)).index, [0, 0, 1, 1, 2, 2])
    assert_array_equal(read_units(bins, {"ends": [5, 0], "rest": range(1, 5)}).index[:2], [0, 1])
    for edges in ([0, 0.25, 0.6], [0, 0.3], [0, 0.6, 0.7]):
        with pytest.raises(ValueError, match="whole bins"):
            read_units(bins, Bins(edges))
    with pytest.raises(ValueError, match="leaves out the bins 2, 3"):
        read_units(bins, {"low": [0, 1], "high": [4, 5]})


def test_a_labelled_grid_of_units_is_matched_by_name():
    zones = xr.DataArray([["x", "y"], ["x", "x"], ["-", "y"]], dims=["r", "p"])
    assert_array_equal(read_units(GRID, zones.T.to_numpy()).index, [0, 0, 1, 0, 1])
    assert_array_equal(read_units(GRID, zones).index, [0, 0, 1, 0, 1])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("xyz"), min_size=4, max_size=4))
def test_units_are_sums_of_their_bins(stocks, names):
    units = stocks.rebin(names)
    for u, name in enumerate(units.bins.labels):
        assert_allclose(units.samples[:, u], stocks.samples @ (np.array(names) == name))


def test_marginals_and_conditionals_of_a_masked_grid(grid):
    cases = [
        (grid.marginal("p"), [32, 53]),
        (grid.marginal(1), [27, 27, 31]),
        (grid.conditional({"p": 5}), [21, 11]),
        (grid.conditional({"r": (1, 4)}), [11, 47]),
    ]
    for part, alpha in cases:
        assert worst_z(part.chains, dirichlet(alpha)) < z_limit(3, n_fits=len(cases))
    assert_allclose(cases[1][0].density(), cases[1][0].samples / [1, 1, 2])
    assert_allclose(cases[2][0].rates, grid.rates[:, :2])
    assert cases[2][0].bins.mask.tolist() == [True, True, False]
    assert grid.marginal("p").bins == Bins([1, 10, 100], "log")
    assert_allclose(grid.marginal("r", "p").mean, grid.mean[[0, 2, 1, 3, 4]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"q": 1}, "no axis 'q'"),
        ({"p": 500}, "picks no bin"),
        ({"r": (0, 1.5)}, "two edges"),
        ({"p": 5, "r": 1}, "must be kept"),
    ],
)
def test_bad_slices_are_named(grid, given, message):
    with pytest.raises(ValueError, match=message):
        grid.conditional(given)


def test_units_with_unseen_bins_are_marked():
    result = exact_fit(STOCKS, [30, 10, 0, 0], selection=Selection([1, 0.5, 0, 0], "on_truth"))
    units = result.rebin(["whole", "part", "part", "none"])
    assert units.summary()["status"].tolist() == ["", "partial", "unknown"]
    assert np.isnan(units.upper_limit()).tolist() == [False, True, True]
    assert_allclose(units.selected[:, :2], result.selected[:, :2])
