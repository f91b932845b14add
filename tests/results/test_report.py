"""Data support, binning bias, the mode, records and figures."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import polygamma

from binference import (
    Background,
    Basis,
    Bins,
    Dirichlet,
    GammaRates,
    GeneralizedDirichlet,
    HierarchicalDirichlet,
    Likelihoods,
    PopulationModel,
    PopulationResult,
    Selection,
    infer,
)

COUNTS, LABELS = np.array([40, 9, 0]), ["<b>a</b>", r"$\no$", "c"]
ROWS = Likelihoods(np.eye(3), Bins.categories(LABELS), weights=COUNTS)


@pytest.fixture(scope="module")
def result():
    return infer(ROWS, Dirichlet(1), rng=0)


def rendered(ax):
    np.ravel(ax)[0].figure.savefig(io.BytesIO(), format="raw", dpi=20)
    return ax


def log_odds_variance(alpha):
    return polygamma(1, alpha) + polygamma(1, alpha.sum() - alpha)


@pytest.mark.parametrize(
    ("prior", "alpha"),
    [(Dirichlet(0.02), 0.02), (Dirichlet(3), 3), (GeneralizedDirichlet([3, 3], [6, 3]), 3)],
)
def test_support_is_the_shrinkage_of_the_log_odds(prior, alpha, rng):
    draws = rng.dirichlet(COUNTS + alpha, 3999)
    result = PopulationResult.from_samples(PopulationModel(ROWS, prior), draws, rng=0)
    exact = log_odds_variance(COUNTS + alpha) / log_odds_variance(np.full(3, alpha))
    # The variance of n draws with exponential tails has a relative error of sqrt(8 / n).
    assert_allclose(result.prior_information_ratio(), exact, rtol=4 * np.sqrt(8 / 3999))
    assert_allclose(
        result.summary()["support"], np.clip(1 - result.prior_information_ratio(), 0, 1)
    )


@pytest.mark.slow
@pytest.mark.parametrize("order", [0, 1])
def test_binning_bias_agrees_with_quadrature(order):
    x = np.random.default_rng(0).triangular(0, 0, 1.5, 150) + stats.norm.ppf(
        (np.arange(150) + 0.5) / 150, scale=0.3
    )
    rows = Likelihoods.from_gaussian(x, 0.3, Basis(Bins([0, 0.5, 2]), order))
    fit = infer(rows, Dirichlet(1), rng=0, corrections=False)
    bias = fit.binning_bias(rng=0)

    def first_bin(data, weights):
        logs = np.log(weights @ data.T).sum(axis=1)
        return np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()

    z = (np.arange(400) + 0.5) / 200
    kernel, rho = stats.norm.pdf(x[:, None], z, 0.3), np.linspace(0, 1, 1001)
    flat = np.array([z < 0.5, z > 0.5], float)
    p = first_bin(kernel @ (flat / flat.sum(1)[:, None]).T, np.column_stack([rho, 1 - rho]))
    hats = np.array([np.interp(z, [0, 0.5, 2], height) for height in np.eye(3)])
    hats /= hats.sum(axis=1, keepdims=True)
    c = np.random.default_rng(1).dirichlet([0.5, 1, 0.5], 20_000)  # each bin's alpha, shared
    linear = first_bin(kernel @ hats.T, c) @ c @ hats @ flat[0]
    exact = (linear - p @ rho) / np.sqrt(p @ rho**2 - (p @ rho) ** 2)
    assert abs(bias.shift[0] - exact) < 4 * bias.error[0] + 4 * abs(exact) / np.sqrt(800)
    assert abs(exact) > 8 * bias.error[0]


def test_binning_bias_needs_what_lies_within_the_bins(result):
    with pytest.raises(ValueError, match="ordered"):
        result.binning_bias()
    with pytest.raises(ValueError, match="exist only on"):
        infer(Likelihoods(np.eye(2), Bins([0, 1, 2])), rng=0).binning_bias()


def test_the_best_estimate_leaves_no_bin_empty(result):
    assert_allclose(result.best.rho, (COUNTS + 1) / (COUNTS + 1).sum(), rtol=1e-5)


@pytest.mark.parametrize("prior", [Dirichlet(2), GammaRates(2, 0.1)])
@pytest.mark.parametrize("background", [None, Background(0.1)])
def test_the_log_density_is_the_models_at_each_draw(prior, background, rng):
    rows = ROWS.with_selection(Selection([1, 0.5, 0.2], "on_truth"))
    model = PopulationModel(rows, prior, background=background)
    x = rng.normal(size=(300, model.ndim))
    result = PopulationResult.from_samples(model, model.to_value(x))
    assert_allclose(result.log_density_unconstrained, model.log_density_unconstrained(x))


def test_the_log_density_is_refused_without_the_coordinates():
    result = PopulationResult.from_samples(
        PopulationModel(ROWS, HierarchicalDirichlet()), np.eye(3)
    )
    with pytest.raises(ValueError, match="hyperparameters"):
        _ = result.log_density_unconstrained


def test_records_are_copies(result):
    record = result.to_dict()
    assert record["bins"] == LABELS
    assert_allclose(record["rates"], result.rates)
    record["samples"][:], record["info"]["corrections"] = 0, ["Changed."]
    assert result.samples.all()
    assert result.corrections == []
    assert_allclose(result.best.to_dict()["rho"], result.best.rho)


def test_html_keeps_labels_as_text(result):
    for each in (result, result.best, result.summary(), result.rebin(LABELS)):
        assert "&lt;b&gt;a" in each._repr_html_()
        assert "<b>a" not in each._repr_html_()


@pytest.mark.slow
def test_corner_and_trace_show_the_chosen_draws(result):
    chosen = {r"$\odds$": lambda rho: rho[0] / rho[1], "second": LABELS[1]}
    grid = rendered(result.plot_corner(chosen, ax=Figure().subplots(2, 2)))
    assert [ax.get_xlabel() for ax in grid[1]] == [r"\$\odds\$", "second"]
    points = np.column_stack([result.functional(chosen[r"$\odds$"]), result.samples[:, 1]])
    for region, level in zip(grid[1, 0].collections, (0.95, 0.68), strict=True):
        inside = region.get_paths()[0].contains_points(points).mean()
        assert abs(inside - level) < 0.03  # the contours interpolate between cells
    (ax,) = rendered(result.plot_trace([LABELS[1]], ax=Figure().subplots()))
    assert_allclose(ax.lines[-4].get_ydata(), result.chains[0, :, 1])
    with pytest.raises(ValueError, match="unknown bins 'z'"):
        result.plot_corner(["z"])


@pytest.mark.slow
def test_an_object_is_drawn_with_its_likelihood_and_posterior():
    basis = Basis(Bins([0, 1, 3]), order=1)
    result = infer(Likelihoods.from_gaussian([0.2, 0.4, 1.2], 0.3, basis), rng=0)
    ax = rendered(result.plot_individual(2, ax=Figure().subplots()))
    steps = {patch.get_label(): patch.get_data().values * [1, 2] for patch in ax.patches}
    masses = np.diff(stats.norm.cdf([0, 1, 3], 1.2, 0.3))
    assert_allclose(steps["likelihood"], masses / masses.sum(), rtol=1e-5)
    assert_allclose(steps["posterior"], result.assignment_probabilities([2])[0])


def test_a_smooth_curve_passes_through_the_centres_and_stops_at_gaps(rng):
    bins = Bins.log(1, 1e4, 4, mask=[True, True, False, True])
    model = PopulationModel(Likelihoods(np.eye(3), bins, weights=[9, 20, 5]), Dirichlet(1))
    result = PopulationResult.from_samples(model, rng.dirichlet([10, 21, 6], 200))
    ax = result.plot("fractions", smooth=True, ax=Figure().subplots())
    x, y = ax.lines[0].get_data()
    assert_allclose(np.interp(bins.centers, x, y), result.median)
    assert np.isnan(y[(x > 101) & (x < 999)]).all()
    assert ax.get_xscale() == "log"


def test_a_grid_shows_its_relative_uncertainty(rng):
    model = PopulationModel(Likelihoods(np.eye(4), Bins.grid([0, 1, 2], [0, 1, 2])), Dirichlet(5))
    result = PopulationResult.from_samples(model, rng.dirichlet([6] * 4, 200))
    pair = Figure().subplots(1, 2)
    result.plot(ax=pair)
    half = np.diff(result.interval(), axis=0)[0] / 2
    assert_allclose(pair[1].collections[0].get_array().T.ravel(), half / result.median)


@pytest.mark.parametrize(("top", "wanted"), [(16, {"1", "2", "5", "10"}), (3, {"1", "2", "3"})])
def test_a_short_log_axis_has_plain_numbers(top, wanted):
    rows = Likelihoods(np.eye(2), Bins.log(1, top, 2), weights=[3, 4])
    ax = infer(rows, method="map").plot(ax=Figure().subplots())
    assert wanted <= {label.get_text() for label in ax.get_xticklabels()}
