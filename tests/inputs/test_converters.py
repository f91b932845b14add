"""What all converters must do alike."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from binference import Background, Basis, Bins, Dirichlet, Likelihoods, Selection, infer
from binference.errors import InputWarning

BINS = Bins.linear(0, 1, 10)
LEVELS = np.linspace(0.002, 0.998, 250)
SCORES = stats.norm.ppf(LEVELS)


def normal(z, x, sigma):
    return stats.norm.logpdf(x, z, sigma)


# Each takes measured values with a Gaussian error, the bins and the shared options.
GAUSSIAN = {
    "gaussian": Likelihoods.from_gaussian,
    "student": lambda x, s, bins, **o: Likelihoods.from_student_t(x, s, np.inf, bins, **o),
    "frozen": lambda x, s, bins, **o: Likelihoods.from_density(
        stats.norm(x, s), bins, "likelihood", **o
    ),
    "slow cdf": lambda x, s, bins, **o: Likelihoods.from_density(
        stats.skewnorm(0, x, s), bins, "likelihood", **o
    ),
    "quantiles": lambda x, s, bins, **o: Likelihoods.from_quantiles(
        x[:, None] + s * SCORES, LEVELS, bins, "likelihood", **o
    ),
    "samples": lambda x, s, bins, **o: Likelihoods.from_samples(
        x[:, None] + s * SCORES, bins, "flat", min_samples=0, **o
    ),
    "args": lambda x, s, bins, **o: Likelihoods.from_density(
        normal, bins, "likelihood", args=(x, s), log=True, **o
    ),
}
OTHERS = {
    "log bins": lambda x, s, _, **o: Likelihoods.from_gaussian(x, s, Bins.log(0.1, 1, 9), **o),
    "points": lambda x, s, bins, **o: Likelihoods.from_gaussian(x, s, bins, points=0, **o),
    "grid": lambda x, s, _, **o: Likelihoods.from_gaussian(
        np.c_[x, np.full(len(x), 0.5)], None, Bins.grid([0, 1], [0, 1]), s**2 * (1 + np.eye(2)), **o
    ),
    "poisson": lambda x, _, bins, **o: Likelihoods.from_poisson(2 * x, bins, **o),
    "binomial": lambda x, _, bins, **o: Likelihoods.from_binomial(2 * x, 3, bins, **o),
    "box": lambda x, s, bins, **o: Likelihoods.from_density(
        lambda z, x: abs(z - x) < s, bins, "likelihood", args=(x,), **o
    ),
    "exact": lambda x, _, bins, **o: Likelihoods.from_density(
        lambda z: 1.0, bins, "likelihood", exact={0: x}, **o
    ),
    "all at once": lambda x, s, bins, **o: Likelihoods.from_density(
        lambda z: normal(z, x[:, None], s), bins, "likelihood", log=True, **o
    ),
    "table": lambda x, s, bins, **o: Likelihoods.from_table(
        stats.norm.pdf(bins.centers, x[:, None], s), bins, interim="flat", **o
    ),
}


@pytest.mark.parametrize("name", GAUSSIAN | OTHERS)
def test_a_background_does_not_explain_missing_data(name):
    convert, x = (GAUSSIAN | OTHERS)[name], np.array([0.5, np.nan])
    with pytest.raises(ValueError, match=r"1 of 2 rows \(first: \[1\]"):
        convert(x, 0.1, BINS, background=Background(1))
    with pytest.warns(InputWarning, match="Dropped"):
        lk = convert(x, 0.1, BINS, background=Background(1), drop_empty=True)
    assert_array_equal(lk.ids, [0])


@pytest.mark.parametrize("name", [*list(GAUSSIAN)[:-1], "log bins", "points", "grid"])
def test_a_background_explains_outliers_but_not_placeholders(name):
    convert = (GAUSSIAN | OTHERS)[name]
    lk = convert(np.array([0.5, 40.0]), 0.1, BINS, background=Background(0.01))
    assert_array_equal(lk.toarray()[1], np.arange(lk.shape[1]) == lk.shape[1] - 1)
    with pytest.raises(ValueError, match=r"1 of 2 rows \(first: \[1\]"):
        convert(
            np.array([0.5, -99]),
            0.0 if name == "samples" else 0.1,
            BINS,
            background=Background(0.01),
        )


@pytest.mark.parametrize("scale", ["relative", "exposure"])
def test_a_background_needs_probabilities_on_the_measurement(scale):
    lk = Likelihoods([[1, 2]], background=Background(1))
    with pytest.raises(ValueError, match="split between signal and background"):
        lk.with_selection(Selection([2, 4], "on_measurement", scale))
    assert lk.with_selection(Selection.combined(Selection(4, "on_truth", scale), [0.5, 1])).N == 1


def posteriors_within(low, high):
    """Convert measurements of 0.3 and 0.7, each +- 0.1, made under flat priors on these ranges."""
    x, low, high = np.array([0.3, 0.7]), np.array(low), np.array(high)
    shape = ((low - x) / 0.1, (high - x) / 0.1, x, 0.1)
    posterior, prior, bins = (
        stats.truncnorm(*shape),
        stats.uniform(low, high - low),
        BINS.refine(2)[0],
    )
    masses = np.diff(posterior.cdf(bins.edges[0][:, None]), axis=0).T
    samples = posterior.ppf(LEVELS[:, None]).T
    return [
        lambda: Likelihoods.from_table(masses, bins, interim=prior),
        lambda: Likelihoods.from_density(posterior, bins, interim=prior),
        lambda: Likelihoods.from_samples(samples, bins, prior),
        lambda: Likelihoods.from_quantiles(samples, LEVELS, bins, interim=prior),
    ]


def test_an_object_may_have_its_own_range_unless_that_cuts_it_off():
    expected = Likelihoods.from_gaussian([0.3, 0.7], 0.1, BINS.refine(2)[0]).values
    for convert in posteriors_within([0, 0.25], [0.75, 1]):
        lk = convert()
        assert not lk.unconstrained.any()
        assert_allclose(lk.values, expected, atol=0.04)  # one sample in the 48 of the peak's bin
    for convert in posteriors_within([0, 0.625], [0.75, 1]):
        with pytest.raises(ValueError, match=r"1 of 2 objects \(first: \[1\].*unknown"):
            convert()


def test_samples_average_over_the_part_of_a_bin_that_the_prior_covers():
    samples = [(np.arange(150) + 0.5) / 1000]
    lk = Likelihoods.from_samples(samples, BINS, stats.uniform(0, 0.15))
    assert_allclose(lk.values[0, :3], [1, 1, 0], atol=1e-6)


def test_a_family_with_a_slow_cdf_is_integrated():
    f = stats.skewnorm(3, [0.0, 0.6], 0.3)
    masses = np.diff(f.cdf(BINS.edges[0][:, None]), axis=0).T
    lk = Likelihoods.from_density(f, BINS, "likelihood")
    assert_allclose(lk.values * np.exp(lk.log_scale)[:, None] / 10, masses, rtol=1e-4, atol=1e-9)
    assert_allclose(lk.meta["outside_fraction"], 1 - masses.sum(axis=1), atol=1e-5)


@pytest.mark.parametrize("bins", [BINS, Basis(Bins.log(0.1, 1, 30), order=1)])
def test_broad_and_narrow_rows_do_not_affect_each_other(rng, bins):
    x, sigma = rng.random(40) + 0.1, np.tile([2, 0.7, 0.3, 0.02], 10)
    apart = [Likelihoods.from_gaussian(*one, bins).values for one in zip(x, sigma, strict=True)]
    together = Likelihoods.from_gaussian(x, sigma, bins).values
    assert_allclose(together, np.vstack(apart), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("bins", [Bins.log(0.1, 3, 40), Bins.log(1e3, 1, 11)])
def test_the_fixed_rule_on_log_bins_agrees_with_adaptive_integration(rng, bins, order):
    x = rng.choice(bins.centers, 200) * rng.uniform(0.7, 1.3, 200)
    sigma, basis = x * 10 ** rng.uniform(-1, 1, 200), Basis(bins, order)
    fixed, adaptive = (Likelihoods.from_gaussian(x, sigma, basis, tol=tol) for tol in (1e-3, 1e-7))
    assert_allclose(fixed.values, adaptive.values, rtol=1e-4, atol=1e-12)
    assert_allclose(fixed.log_scale, adaptive.log_scale, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*GAUSSIAN, "log bins", "poisson", "binomial", "points"])
def test_a_fit_recovers_the_truth(rng, name):
    truth, n = np.array([0.6, 0.1, 0.3]), 4000
    bins = Bins([0.1, 0.3, 0.45, 0.9], "log" if name == "log bins" else None)
    k = rng.choice(3, n, p=truth)
    z = bins.centers[k] if name == "points" else bins.points(k, rng.random((n, 1)))
    x = rng.normal(z, 0.08)
    if name == "samples":  # a stray object has no samples inside the bins
        x = x[abs(x - 0.5) < 0.4 + 0.08 * SCORES[-1]]
    if name == "poisson":
        lk = Likelihoods.from_poisson(rng.poisson(50 * z), bins, 50)
    elif name == "binomial":
        lk = Likelihoods.from_binomial(rng.binomial(30, z), 30, bins)
    elif name == "points":
        lk = Likelihoods.from_gaussian(x, 0.08, points=bins.centers)
    else:
        lk = GAUSSIAN.get(name, Likelihoods.from_gaussian)(x, 0.08, bins)
    draws = infer(lk, Dirichlet(1), rng=rng).samples
    limit = stats.norm.isf(1e-3 / (2 * 3 * 11)) * draws.std(axis=0)
    assert np.all(abs(draws.mean(axis=0) - truth) < limit)
    assert np.any(abs(lk.stack() - truth) > limit)  # so the limit can tell a biased estimate
