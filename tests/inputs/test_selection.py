import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

from binference.bins import Basis, Bins
from binference.inputs.selection import Selection

ABC = Bins.categories(["a", "b", "c"])
UNIT = Bins([0, 0.25, 1])


def efficiency(selection, bins):
    return selection.on_pieces(bins)[1]


@pytest.mark.parametrize(
    "values",
    [
        [0.9, 0.0, 0.2],
        {"c": 0.2, "a": 0.9, "b": 0.0},
        pd.Series([0.2, 0.9, 0.0], index=["c", "a", "b"]),
        xr.DataArray([0.2, 0.9, 0.0], coords={"kind": ["c", "a", "b"]}),
    ],
)
def test_only_a_selection_on_the_truth_tilts_the_rows(values):
    expected = [0.9, 0.0, 0.2]
    assert_allclose(Selection(values, "on_truth").on_pieces(ABC), [expected, expected])
    assert_allclose(Selection(values, "on_measurement").on_pieces(ABC), [np.ones(3), expected])


def test_a_missing_label_is_named():
    with pytest.raises(ValueError, match=r"selection.*'?c'?"):
        Selection({"a": 1, "b": 1}, "on_truth").on_pieces(ABC)


def test_values_may_be_given_per_bin_per_cell_or_for_all():
    basis = Basis(UNIT, resolution=2)
    assert_allclose(efficiency(Selection([0.1, 0.2], "on_truth"), basis), [0.1, 0.1, 0.2, 0.2])
    per_cell = [0.1, 0.2, 0.3, 0.4]
    assert_allclose(efficiency(Selection(per_cell, "on_truth"), basis), per_cell)
    assert_allclose(efficiency(Selection(0.5, "on_truth"), basis), np.full(4, 0.5))


def test_a_map_may_hold_nan_only_where_the_bins_are_masked():
    values = np.array([[0.1, np.nan, 0.3], [0.4, 0.5, 0.6]])
    edges = [0, 1, 2], [0, 1, 2, 3]
    selection = Selection(values, "on_truth")
    masked = Bins.grid(*edges, mask=~np.isnan(values))
    assert_allclose(efficiency(selection, masked), [0.1, 0.3, 0.4, 0.5, 0.6])
    with pytest.raises(ValueError, match="selection"):
        selection.on_pieces(Bins.grid(*edges))


def test_later_changes_to_the_values_have_no_effect():
    values = np.array([0.5, 0.25])
    selection = Selection(values, "on_truth")
    values[:] = 1
    assert_allclose(efficiency(selection, UNIT), [0.5, 0.25])


@pytest.mark.parametrize("scale", ["relative", "exposure"])
def test_other_scales_may_exceed_one_and_are_kept(scale):
    selection = Selection.combined(Selection([40, 2], "on_truth", scale), 0.5)
    assert selection.scale == scale
    assert_allclose(selection.on_pieces(UNIT), [[40, 2], [20, 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Selection([0.5, 90], "on_truth"), r"exceeds 1.*\[1\] = 90.*exposure"),
        (lambda: Selection([0.5, -1], "on_truth", "relative"), "negative"),
        (lambda: Selection([0.5], "truth"), "on_measurement"),
        (lambda: Selection.coerce([0.5, 1]), "needs a selection_mode"),
        (lambda: Selection.coerce(None, "on_truth"), "without a selection"),
        (lambda: Selection.coerce(Selection(1, "on_truth"), "on_measurement"), "has the mode"),
        (lambda: Selection.combined(Selection(1, "on_measurement"), 1), "modes"),
        (lambda: Selection(lambda z: 2 * z, "on_truth").on_pieces(UNIT), "exceeds 1"),
        (lambda: Selection(lambda z: z * np.nan, "on_truth").on_pieces(UNIT), "NaN"),
        (lambda: Selection(lambda z: z[:, None], "on_truth").on_pieces(UNIT), "one number per"),
        (lambda: Selection.from_injections([0.1], [0.5], UNIT, "on_truth"), "not boolean"),
        (lambda: Selection.from_injections([0.1], [1, 0], UNIT, "on_truth"), "each of 1 events"),
        (lambda: Selection.from_injections([np.nan], [1], UNIT, "on_truth"), "true is NaN"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_function_is_averaged_in_the_measure_of_the_bins():
    selection = Selection.from_function(lambda z: 1 / z, "on_truth")
    expected = np.array([0.9, 0.09]) / np.log(10)
    assert_allclose(efficiency(selection, Bins.log(1, 100, 2)), expected, rtol=1e-6)
    assert_allclose(selection.truth_function(np.array([4.0])), [0.25])
    assert Selection.from_function(lambda z: 1 / z, "on_measurement").truth_function is None


def test_the_combined_efficiency_is_the_average_of_the_product():
    selection = Selection.combined(lambda z: z, lambda z: z)
    assert_allclose(selection.on_pieces(Bins([0, 1])), [[1 / 2], [1 / 3]], rtol=1e-6)


def test_weighted_injections_recover_the_flat_average(rng):
    true = np.sqrt(rng.uniform(0.01, 1, 20_000))  # density proportional to z on (0.1, 1)
    found = rng.random(true.size) < true
    bins, exact = Bins([0.1, 0.7, 1]), np.array([0.4, 0.85])

    def worst_z(weights):
        selection = Selection.from_injections(true, found, bins, "on_truth", weights)
        error = np.sqrt(exact * (1 - exact) / selection.factors["on_truth"].injected)
        return np.max(np.abs(efficiency(selection, bins) - exact) / error)

    assert worst_z(1 / true) < stats.norm.isf(1e-3 / 4) < worst_z(None)


def test_injections_keep_effective_tallies_and_a_bin_with_none_found_stays_visible():
    selection = Selection.from_injections(
        [0.1, 0.2, 0.5, 0.6, 0.7, 9], [1, 0, 0, 0, 0, 1], UNIT, "on_truth", [1, 3, 2, 2, 2, 1]
    )
    factor = selection.factors["on_truth"]
    assert_allclose([factor.injected, factor.found], [[1.6, 3], [0.4, 0]])
    assert_allclose(efficiency(selection, UNIT), [0.25, 0.125])
    assert Selection.combined(selection, 1).tallied
    assert not Selection(1, "on_truth").tallied


def test_a_bin_without_injections_is_refused_unless_it_is_known_to_be_empty():
    selection = Selection.from_injections(["a", "c"], [True, True], ABC, "on_measurement")
    with pytest.raises(ValueError, match=r"lack of injections.*bin 1, b"):
        selection.on_pieces(ABC)
    assert_allclose(selection.on_pieces(ABC, np.array([True, False, True]))[1], [1, 0, 1])


def test_injections_are_not_moved_to_other_bins():
    selection = Selection.from_injections([0.1, 0.6], [1, 1], UNIT, "on_truth")
    with pytest.raises(ValueError, match="same bins"):
        selection.on_pieces(Bins([0, 0.5, 1]))


def test_kepler_completeness_is_averaged_over_the_published_bins(data):
    kepler = np.load(data / "exoplanets_petigura" / "completeness.npz")
    edges = kepler["period_edges"], kepler["radius_edges"]
    exposure = kepler["n_stars"] * kepler["detection_probability"]
    fine = Bins.grid(*edges, measure="log")
    bins = Bins.grid(edges[0][::4], edges[1][::4], measure="log")
    selection = Selection(lambda z: exposure.ravel()[fine.index(z)], "on_truth", "exposure")
    expected = exposure.reshape(6, 4, 12, 4).mean(axis=(1, 3))
    assert_allclose(efficiency(selection, bins), expected.ravel(), rtol=1e-3)
    per_cell = Selection(exposure, "on_truth", "exposure")
    assert_allclose(efficiency(per_cell, Basis(bins, resolution=4)), exposure.ravel())


def test_a_map_finer_than_the_bins_names_the_basis_that_takes_it():
    bins, selection = Bins.grid(range(3), range(4)), Selection(np.ones((8, 12)), "on_truth")
    with pytest.raises(ValueError, match=r"Basis\(bins, resolution=4\)"):
        efficiency(selection, bins)
    assert efficiency(selection, Basis(bins, resolution=4)).shape == (96,)
