import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from binference.bins import Bins, Density

LOG = Bins([8, 4, 3, 1], "log")


@pytest.mark.parametrize("value", [stats.gamma(2, scale=3), stats.gamma(2, scale=3).pdf])
def test_masses_are_differences_of_the_cdf(value):
    expected = -np.diff(stats.gamma(2, scale=3).cdf(LOG.edges[0]))
    assert_allclose(Density.coerce(value, LOG).masses(LOG), expected, rtol=1e-9)


def test_log_masses_stay_accurate_in_both_tails():
    bins = Bins([-41, -40, 40, 41])
    tail = stats.norm.logsf(40)
    assert_allclose(Density.coerce(stats.norm(), bins).log_masses(bins), [tail, 0, tail])


def test_flat_is_flat_in_the_measure():
    flat = Density.coerce("flat", LOG)
    assert_allclose(flat.pdf([2, 4]), [0.5, 0.25])
    assert_allclose(flat.masses(Bins([1, np.e])), 1)


def test_values_per_bin_are_flat_in_the_measure_within_them():
    density = Density.coerce([1, 2, 3], LOG, "density")
    assert_allclose(density.masses(LOG), [4, 2, 6])
    assert_allclose(density.pdf([5, 9, -1]), [4 / np.log(2) / 5, 0, 0])
    assert_allclose(density.masses(Bins([0.5, 3**0.5, 4, 20])), [3, 5, 4])


def test_values_on_a_masked_grid_move_to_its_refinement():
    bins = Bins.grid([0, 1, 2], [0, 1, 2], mask=[[True, False], [True, True]])
    fine, parent = bins.refine(2)
    density = Density.coerce([[1, np.nan], [2, 3]], bins)
    assert_allclose(density.masses(fine), np.array([1, 2, 3])[parent] / 4)


def test_multivariate_distribution():
    bins = Bins.grid([0, 9], [-9, 0])
    density = Density.coerce(stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]]), bins)
    assert_allclose(density.masses(bins), 1 / 6, rtol=1e-7)


def test_every_form_of_one_density_per_object_agrees():
    means = np.array([2.0, 5.0, 3.0, 2.0])
    expected = -np.diff(stats.norm.cdf(LOG.edges[0], means[:, None]))
    listed, vectorised = [stats.norm(mean) for mean in means], stats.norm(means)
    for value in (listed, vectorised, expected):
        density = Density.coerce(value, LOG, "mass")
        assert density.n_objects == 4
        assert_allclose(density.subset([2, 0]).masses(LOG), expected[[2, 0]])
    for value in (listed, vectorised):
        assert_allclose(
            Density.coerce(value, LOG).pdf([1, 2]), stats.norm.pdf([1, 2], means[:, None])
        )


def test_labelled_values_are_matched():
    bins = Bins.categories(["a", "b"])
    assert_allclose(Density.coerce({"b": 1, "a": 3}, bins).masses(bins), [3, 1])
    table = pd.DataFrame({"b": [1, 2, 3], "a": [4, 5, 6]})
    assert_allclose(Density.coerce(table, bins).masses(bins), table[["a", "b"]])


@pytest.mark.parametrize(
    ("value", "representation", "message"),
    [
        ([1, 2, 3], None, "interim_representation"),
        ([1, -2, 3], "mass", r"negative.*\[1\] = -2"),
        ([0, 0, 0], "mass", "zero in every bin"),
        ([1, 2, 3, 4], "mass", "each edge"),
        ("uniform", None, "'flat'"),
        (stats.norm(0, -1), None, "invalid parameters"),
        (stats.norm().logpdf, None, "not its log"),
    ],
)
def test_mistakes_are_named(value, representation, message):
    with pytest.raises(ValueError, match=message):
        Density.coerce(value, LOG, representation).masses(LOG)


def test_a_raw_sample_is_told_to_become_a_histogram():
    with pytest.raises(ValueError, match=r"np\.histogram\(values, edges\)\[0\]"):
        Density.coerce(np.linspace(1, 8, 50), LOG)
