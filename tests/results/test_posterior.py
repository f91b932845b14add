"""Summaries of the draws, the table and the plots."""

import io

import numpy as np
import pytest
from agreement import Marginals, worst_z, z_limit
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from binference import Bins, Dirichlet, Likelihoods, Selection, infer

BINS, EFFICIENCY = Bins([0, 1, 3, 4, 6]), np.array([0.9, 0.4, 0.5, 0.0])


def fit(bins=BINS, scale="probability"):
    """Two occupied bins, an empty one and one that cannot be seen."""
    selection = Selection(EFFICIENCY, "on_truth", scale)
    lk = Likelihoods(np.eye(4)[:2], bins, weights=[50, 30], selection=selection)
    return infer(lk, Dirichlet(0.5), method="hmc", rng=0)  # its many draws give the tests power


@pytest.fixture(scope="module")
def result():
    return fit()


def drawn(result, *arguments, **options):
    ax = result.plot(*arguments, ax=Figure().subplots(), **options)
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return ax


def test_summaries_are_those_of_the_draws(result):
    draws = result.samples
    assert_array_equal(result.chains.reshape(draws.shape), draws)
    assert_allclose(draws.sum(axis=1), 1)
    assert_allclose([result.mean, result.std], [draws.mean(axis=0), draws.std(axis=0)])
    assert_allclose(result.median, result.quantile(0.5))
    assert_allclose(result.cov(), np.cov(draws.T))
    assert_allclose(result.corr()[:3, :3], np.corrcoef(draws[:, :3].T))
    assert_allclose(result.interval(0.9), np.percentile(draws, [5, 95], axis=0))
    assert_allclose(result.density(), draws / [1, 2, 1, 2])
    assert_allclose(result.selected, draws * EFFICIENCY / (draws @ EFFICIENCY)[:, None])
    assert_allclose(result.functional(lambda rho: rho @ BINS.centers), draws @ BINS.centers)


def test_the_shortest_interval_holds_its_level(result):
    draws, (low, high) = result.samples[:, :3], result.interval(0.9, "hdi")[:, :3]
    assert_allclose(((draws >= low) & (draws <= high)).mean(axis=0), 0.9, atol=0.002)
    assert np.all(high - low <= np.diff(result.interval(0.9), axis=0)[0, :3] + 1e-4)
    assert high[2] < 0.8 * result.interval(0.9)[1, 2]


def test_the_detected_total_is_gamma_distributed(result):
    assert_allclose(result.rates, result.samples * result.total[:, None])
    detected = (result.rates @ EFFICIENCY).reshape(result.n_chains, -1, 1)
    assert worst_z(detected, Marginals(stats.gamma([80]))) < z_limit(1)
    assert worst_z(detected, Marginals(stats.gamma([81.5]))) > z_limit(1)


def test_a_relative_selection_gives_no_rates():
    with pytest.raises(ValueError, match="relative"):
        fit(scale="relative").draws("rates")


def test_the_table_marks_limits_and_unknown_bins(result):
    table = result.summary(0.9)
    assert table["status"].tolist() == ["", "", "limit", "unknown"]
    assert result.unconstrained.tolist() == [False, False, False, True]
    assert_allclose(table["mean"], [*result.mean[:3], np.nan])
    assert_allclose(table["upper"][:3], [*result.quantile(0.95)[:2], result.upper_limit(0.95)[2]])
    assert_allclose(result.summary(which="rates")["mean"][:3], result.rates.mean(axis=0)[:3])
    for text in ("Dirichlet(0.5)", "90%", "1 to 3", "cannot be seen"):
        assert text in str(table)
    assert "NOT CONVERGED" not in str(table) + repr(result)


@pytest.mark.parametrize(
    ("method", "argument", "name"),
    [("interval", 95, "level"), ("quantile", 50, "q"), ("draws", "counts", "which")],
)
def test_bad_arguments_are_named(result, method, argument, name):
    with pytest.raises(ValueError, match=name):
        getattr(result, method)(argument)


def test_ordered_bins_are_drawn_as_a_density(result):
    ax = drawn(result, stack=True, truth=[0.4, 0.6, 0, 0])
    steps = {patch.get_label(): patch for patch in ax.patches}
    assert_allclose(
        steps["median"].get_data().values, [*result.median[:2] / [1, 2], np.nan, np.nan]
    )
    assert_allclose(steps["truth"].get_data().values, [0.4, 0.3, 0, 0])
    assert {"stack", "cannot be seen"} <= set(steps)
    assert_allclose(ax.lines[0].get_ydata(), result.upper_limit(0.975)[2])


def test_labels_are_drawn_as_plain_text():
    labels = ["$5 to $10", r"$\notlatex$", "_x^", "rest"]
    result = fit(Bins.categories(labels))
    ax = drawn(result)
    assert [tick.get_text().replace(r"\$", "$") for tick in ax.get_yticklabels()] == labels
    assert_allclose([bar.get_width() for bar in ax.containers[0]], result.median[:2])
    assert "cost" in drawn(fit(Bins(BINS.edges[0], name=r"$\cost$"))).get_xlabel()


def test_a_grid_is_drawn_as_an_image():
    result = fit(Bins.grid([0, 1, 2], [0, 1, 2]))
    image = drawn(result).collections[0].get_array()
    assert_allclose(
        image.filled(np.nan).T.ravel(), [*result.median[:2], result.upper_limit(0.975)[2], np.nan]
    )
