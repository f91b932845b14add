"""Labelled inputs in another order give the rows of the plain, ordered ones."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from binference import Basis, Bins, Likelihoods, Response, Selection

GRID = Bins.grid([0, 1, 2], [0, 1, 2], names=["x", "y"])
CENTRES = {"x": [0.5, 1.5], "y": [0.5, 1.5]}


def from_events(points):
    response = Response.from_events(points, points, Basis(GRID, order=1))
    lk = Likelihoods.from_binned(response, values=points)
    return lk.toarray() * lk.weights[:, None]


FROM_POINTS = {
    "index": GRID.index,
    "gaussian": lambda p: Likelihoods.from_gaussian(p, 0.3, GRID).values,
    "errors": lambda p: Likelihoods.from_gaussian(p, p / 3, GRID).values,
    "samples": lambda p: Likelihoods.from_samples([p], GRID, "flat").values,
    "events": from_events,
    "injections": lambda p: Selection.from_injections(
        p, np.arange(len(p)) % 3 > 0, GRID, "on_truth"
    ).on_pieces(GRID)[1],
}


@pytest.mark.parametrize("container", [pd.DataFrame, xr.DataArray])
@pytest.mark.parametrize("kind", FROM_POINTS)
def test_coordinates_are_matched_to_named_axes(kind, container, rng):
    points = pd.DataFrame(2 * rng.random((200, 2)) ** [1, 2], columns=["x", "y"])
    convert = FROM_POINTS[kind]
    assert_allclose(convert(container(points[["y", "x"]])), convert(points.to_numpy()))


@pytest.mark.parametrize("errors", [{"sigma": [0.1, 0.2]}, {"cov": np.diag([0.1, 0.2])}])
def test_unnamed_errors_beside_swapped_coordinates_are_refused(errors):
    with pytest.raises(ValueError, match="order of sigma or cov is unclear"):
        Likelihoods.from_gaussian(pd.DataFrame({"y": [0.5], "x": [1.5]}), bins=GRID, **errors)


def test_values_on_a_grid_are_matched_to_named_axes():
    swapped = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], CENTRES).T
    for values in swapped, swapped.to_pandas(), swapped.to_series():
        assert_array_equal(GRID.per_bin(values), [1, 2, 3, 4])
    assert_allclose(Likelihoods(swapped.to_series().to_frame().T, GRID).values * 4, [[1, 2, 3, 4]])
    prior = swapped.isel(x=[1, 0]).expand_dims("object")
    samples = [GRID.centers.repeat([10, 20, 30, 40], axis=0)]
    assert_allclose(Likelihoods.from_samples(samples, GRID, prior).values, 1)


def test_the_parameters_of_a_distribution_are_matched_by_id():
    mean, sigma = pd.Series({"a": 0.4, "b": 1.1}), pd.Series({"b": 0.9, "a": 0.2})
    bins = Bins.linear(0, 2, 4)
    lk = Likelihoods.from_density(stats.norm(mean, sigma), bins, "likelihood")
    assert_allclose(lk.values, Likelihoods.from_gaussian([0.4, 1.1], [0.2, 0.9], bins).values)
    with pytest.raises(IndexError, match="To pick them by id"):
        lk["a"]


@pytest.mark.parametrize("labels", [["other", 1], [("a", 1), ("a", 2)]])
def test_measured_categories_keep_their_labels(labels):
    bins = Bins.categories(labels)
    lk = Likelihoods.from_binned(Response.from_matrix(np.eye(2), bins, bins), [3, 4])
    assert lk.ids.tolist() == labels


def test_draws_are_not_taken_for_objects(rng):
    draws = xr.DataArray(rng.random((50, 30)), dims=["draw", "star"])
    with pytest.raises(ValueError, match="starts with the dimension 'draw'"):
        Likelihoods.from_samples(draws, Bins([0, 0.5, 1]), "flat")


def test_ids_of_none_leave_the_index_as_the_ids():
    table = pd.DataFrame([[0.5, 2.0], [1.5, 1.0]], index=["b", "a"])
    line = Bins([0, 1, 2])
    for lk in (
        Likelihoods.from_log(table, ids=None),
        Likelihoods.from_table(table, kind="likelihood", ids=None),
        Likelihoods.from_gaussian(table[0], 0.1, line, ids=None),
        Likelihoods.from_density(stats.norm(table[0]), line, "likelihood", ids=None),
    ):
        assert list(lk.ids) == ["b", "a"]
