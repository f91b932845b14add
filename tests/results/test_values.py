"""Values within the bins and the table of objects, against each posterior on a fine grid."""

import numpy as np
import pytest
from agreement import FALSE_ALARM, limit, mean_z
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from binference import (
    Background,
    Basis,
    Bins,
    Dirichlet,
    Likelihoods,
    PopulationModel,
    PopulationResult,
    Selection,
    infer,
)
from binference.errors import InputWarning

Z = 1 + 3 * (np.arange(30000) + 0.5) / 30000
SEEN, SIGMA, RHO = np.array([1.8, 2.6]), 0.6, np.array([0.3, 0.7])
NORMAL = stats.norm.pdf(SEEN[:, None], Z, SIGMA)
STEP = np.where(Z < 2, 0.3, 0.35)
LINEAR, LOG = Bins([1, 2, 4]), Bins.log(1, 4, 2)


def at(lk, value=RHO):
    return PopulationResult.from_samples(PopulationModel(lk, Dirichlet(1)), [value, value])


def falling(z):
    return 1 / z**2


def cases(name):
    """Return a result, and the density of each object's value on `Z`."""
    gaussian, selection = Likelihoods.from_gaussian, Selection.from_function(falling, "on_truth")
    if name == "plain":
        return at(gaussian(SEEN, SIGMA, LINEAR)), NORMAL * STEP
    if name == "descending":
        return at(gaussian(SEEN, SIGMA, Bins([4, 2, 1])), RHO[::-1]), NORMAL * STEP
    if name == "log and selection":
        lk = gaussian(SEEN, SIGMA, LOG, selection=selection)
        return at(lk), NORMAL * np.where(Z < 2, *RHO) / Z * falling(Z)
    if name == "sloped":
        shape = np.interp(Z, [1, 2, 4], np.array([0.5, 0.1, 0.4]) / [0.5, 1.5, 1])
        return at(gaussian(SEEN, SIGMA, Basis(LINEAR, 1)), [0.5, 0.1, 0.4]), NORMAL * shape
    if name == "poisson":
        lk = Likelihoods.from_poisson([2, 9], LINEAR, 3.0, selection=selection)
        return at(lk), stats.poisson.pmf([[2], [9]], 3 * Z) * STEP * falling(Z)
    levels = (np.arange(4000) + 0.5) / 4000
    spread = SIGMA / np.sqrt(1 + SIGMA**2)  # of the posterior under the interim prior N(2, 1)
    centres = (SEEN / SIGMA**2 + 2) * spread**2
    samples = stats.norm.ppf(levels, centres[:, None], spread)
    return at(Likelihoods.from_samples(samples, LINEAR, interim=stats.norm(2, 1))), NORMAL * STEP


def p_value(values, density):
    cdf = density.cumsum(axis=1) / density.sum(axis=1, keepdims=True)
    levels = [np.interp(drawn, Z, each) for drawn, each in zip(values.T, cdf, strict=True)]
    return stats.kstest(np.ravel(levels), "uniform").pvalue


@pytest.mark.parametrize(
    "name", ["plain", "descending", "log and selection", "sloped", "poisson", "samples"]
)
def test_values_and_the_table_follow_each_posterior(name, rng):
    result, density = cases(name)
    values = result.sample_values(n_draws=3000, rng=rng)
    assert p_value(values, density) > FALSE_ALARM > p_value(values, density * Z)

    mass = density / density.sum(axis=1, keepdims=True)
    table, mean = result.object_table(level=0.9, null=(2.2, 2.4)), mass @ Z
    null = mass[:, (Z > 2.2) & (Z < 2.4)].sum(axis=1)
    expected = {
        "mean": mean,
        "std": np.sqrt(mass @ Z**2 - mean**2),
        "lower": Z[(mass.cumsum(axis=1) < 0.05).sum(axis=1)],
        "upper": Z[(mass.cumsum(axis=1) < 0.95).sum(axis=1)],
        "lfdr": null,
        "lfsr": null + np.minimum(mass[:, Z < 2.2].sum(axis=1), mass[:, Z > 2.4].sum(axis=1)),
    }
    for column, numbers in expected.items():
        assert_allclose(table[column], numbers, atol=3e-3, err_msg=column)
    assert_array_equal(table["bin"], result.assignment_probabilities().argmax(axis=1))


def test_values_lie_behind_a_cut_that_the_measurement_is_short_of(rng):
    selection = Selection.from_function(lambda z: 1.0 * (z > 2.75), "on_truth")
    lk = Likelihoods.from_gaussian([2.35], 0.2, Bins([2, 4]), selection=selection)
    values = at(lk, [1.0]).sample_values([0], 2000, rng)[:, 0]
    assert values.min() > 2.75
    assert stats.kstest(values, stats.truncnorm(2, 8.25, 2.35, 0.2).cdf).pvalue > FALSE_ALARM


def test_a_table_is_flat_within_bins_unless_a_likelihood_is_given(seed):
    result = at(Likelihoods(Likelihoods.from_gaussian(SEEN, SIGMA, LINEAR).values, LINEAR))
    with pytest.warns(InputWarning, match="from Likelihoods"):
        values = result.sample_values(n_draws=3000, rng=seed)
    assert_array_equal(LINEAR.index(values), result.sample_assignments(None, 3000, seed).bins)
    assert p_value(values, NORMAL * STEP) < FALSE_ALARM
    values = result.sample_values(
        [1, 0], 3000, seed, lambda z, i: -(((z - SEEN[i]) / SIGMA) ** 2) / 2
    )
    assert p_value(values[:, ::-1], NORMAL * STEP) > FALSE_ALARM


def test_correlated_errors_are_cut_to_the_grid(rng):
    mean, cov = np.array([0.3, 0.9]), 0.2 * np.array([[1, -0.9], [-0.9, 1]])
    lk = Likelihoods.from_gaussian([mean], cov=cov, bins=Bins.grid([0, 0.5, 1], [0, 1]))
    result = at(lk, [0.5, 0.5])
    values = result.sample_values(n_draws=4000, rng=rng)[:, 0]
    axis = (np.arange(300) + 0.5) / 300
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    mass = stats.multivariate_normal(mean, cov).pdf(points)
    centre = mass @ points / mass.sum()
    covariance = mass @ (points - centre).prod(axis=1) / mass.sum()
    assert mean_z(values[None], centre).max() < limit(3)
    product = (values - centre).prod(axis=1)[None]
    assert mean_z(product, covariance) < limit(3) < mean_z(product, 0)
    assert result.object_table(axis=1)["mean"] == pytest.approx(centre[1], abs=2e-3)


def test_exact_far_flat_and_background_objects(rng):
    options = {"background": Background([0, 0, 0, 1.0], count=1)}
    lk = Likelihoods.from_gaussian([1.5, 8, 0, 30], [0, 0.1, np.inf, 0], LINEAR, **options)
    result = at(lk, [3.0, 7.0])
    values, table = result.sample_values(n_draws=2000, rng=rng), result.object_table()
    assert_array_equal(values[:, 0], 1.5)
    assert mean_z(4 - values[None, :, 1], 0.1**2 / 4) < limit(1)
    assert p_value(values[:, 2:3], STEP[None]) > FALSE_ALARM
    assert np.isnan(values[:, 3]).all()
    assert_allclose([table[name][0] for name in ("mean", "lower", "upper")], 1.5)
    assert_allclose(table["background"], [0, 0, 0, 1])
    assert table["outlier"].argmax() == 1


def test_a_point_mass_inside_a_bin_gives_false_discovery_rates():
    lk = Likelihoods.from_gaussian([0.5], 1.0, Bins([-3, -1, 2, 3]), points=0)
    result = at(lk, [0.4, 0.2, 0.2, 0.2])
    (null, left, middle, right), table = result.assignment_probabilities()[0], result.object_table()
    assert table["lfdr"] == pytest.approx(null)
    assert table["lfsr"] == pytest.approx(null + left + middle / 3)
    assert table["mean"] == pytest.approx(-2 * left + middle / 2 + 2.5 * right)


def test_categories_have_no_values_but_show_an_object_that_fits_none(rng):
    logs = -np.square(rng.normal(size=(200, 1)) - [0, 3]) / 2
    logs[7] -= 40
    result = infer(Likelihoods.from_log(logs, Bins.categories(["null", "effect"])), method="map")
    table = result.object_table(null="null")
    assert_allclose(table["lfdr"], result.assignment_probabilities()[:, 0])
    assert (table["bin"][0], np.flatnonzero(table["outlier"] > 15).tolist()) == ("null", [7])
    with pytest.raises(ValueError, match="no values"):
        result.sample_values()


@pytest.mark.parametrize("offset", [0, -1e9])
def test_the_table_of_a_flat_row_is_that_of_the_population(offset):
    model = PopulationModel(Likelihoods([[1, 1, 1]], Bins(offset + np.array([0, 1, 2, 4]))))
    result = PopulationResult.from_samples(model, [[0.5, 0.1, 0.4]])
    table = result.object_table(level=0.1, null=(offset + 0.5, offset + 1.5))
    exact = stats.rv_histogram(([0.5, 0.1, 0.4], [0, 1, 2, 4]), density=False)
    found = [table[name][0] - offset for name in ("mean", "lower", "upper")]
    assert_allclose(found, [exact.mean(), *exact.interval(0.1)], atol=1e-5)
    assert_allclose([table[name][0] for name in ("std", "lfdr", "lfsr")], [exact.std(), 0.3, 0.55])
