import numpy as np
import pandas as pd
import pytest
import workloads
from agreement import limit
from scipy.special import ndtr

import binference as bi

pytestmark = pytest.mark.slow

SHAPES = {
    "top hat": (30, lambda rng: rng.uniform(1, 2, 10_000)),
    "a fifth of the range": (30, lambda rng: rng.normal(0.8, 0.1, 5_000)),
    "300 bins": (300, lambda rng: 3 * rng.beta(4, 9, 20_000)),
}
PRIORS = [bi.LogisticRandomWalk(), bi.LogisticRandomWalk(roughness=True), bi.LogisticGP()]


@pytest.mark.parametrize("prior", PRIORS, ids=["walk", "rough walk", "process"])
@pytest.mark.parametrize("shape", SHAPES)
def test_smooth_priors_converge_and_find_the_mean(shape, prior, rng):
    size, draw = SHAPES[shape]
    true, bins = draw(rng), bi.Bins.linear(0, 3, size)
    result = bi.infer(
        bi.Likelihoods.from_gaussian(rng.normal(true, 0.1), 0.1, bins), prior, rng=rng
    )
    means = result.samples @ bins.centers
    assert result.converged
    assert abs(means.mean() - true.mean()) < limit(1) * means.std() < 0.02


def test_the_smooth_problem_has_no_divergences(rng):
    problem = workloads.make("photoz-broad")
    data = bi.Likelihoods(problem.likelihood, bi.Bins(*problem.edges))
    result = bi.infer(data, bi.LogisticRandomWalk(order=2), rng=rng)
    assert result.converged
    assert result.diagnostics["divergences"] == 0


def test_a_smooth_prior_converges_on_the_colour_magnitude_problem(rng):
    problem = workloads.make("cmd")
    data = bi.Likelihoods(problem.likelihood, bi.Bins.grid(*problem.edges))
    result = bi.infer(data, bi.LogisticRandomWalk(), rng=rng)
    filled = problem.truth > 1e-3
    assert result.converged
    assert np.mean((np.abs(result.mean - problem.truth) < 3 * result.std)[filled]) > 0.95


def earth_like_rates(data, rng, **prior):
    """Draws of planets per star at 200-400 d and 1-2 Earth radii, as in the data set's README."""
    planets = pd.read_csv(data / "exoplanets_petigura" / "candidates.csv").query("period > 6.25")
    fine = np.load(data / "exoplanets_petigura" / "completeness.npz")
    periods, radii, found = (
        fine["period_edges"],
        fine["radius_edges"],
        fine["detection_probability"],
    )
    masses = np.diff(ndtr((radii - planets[["radius"]].values) / planets[["radius_err"]].values))
    in_period = np.eye(24)[periods.searchsorted(planets["period"]) - 1]
    rows = (in_period[:, :, None] * masses[:, None, :] * found).reshape(-1, 6, 4, 12, 4)
    exposure = fine["n_stars"] * found.reshape(6, 4, 12, 4).mean(axis=(1, 3))
    bins = bi.Bins.grid(periods[::4], radii[::4], measure="log")
    result = bi.infer(
        bi.Likelihoods(rows.mean(axis=(2, 4)), bins),
        bi.LogisticGP(
            "rbf", mean=5.44 + np.log(bins.widths / fine["n_stars"]), rates=True, **prior
        ),
        selection=bi.Selection(exposure, "on_measurement", "exposure"),
        rng=rng,
    )
    return bins.unflatten(result.rates)[:, 5, 2:4].sum(axis=1), result


def test_the_published_rate_of_earth_like_planets(data, rng):
    paper = {"amplitude": np.exp(1.68 / 2), "level_scale": 0}
    rates, _ = earth_like_rates(data, rng, length_scale=[3.65, 0.65], **paper)
    assert 0.019 - 0.008 < np.median(rates) < 0.019 + 0.010
    smoother, _ = earth_like_rates(data, rng, length_scale=[6.2, 1.4], **paper)
    assert np.median(smoother) > 0.019 + 0.010


def test_sampling_the_hyperparameters_keeps_the_published_rate(data, rng):
    rates, result = earth_like_rates(data, rng)
    assert 0.019 - 0.008 < np.median(rates) < 0.019 + 0.010
    assert set(result.hyperparameters) == {"amplitude", "length_scale_0", "length_scale_1"}
