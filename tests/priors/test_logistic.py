import numpy as np
import pandas as pd
import pytest
from agreement import limit
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import gamma, kv

import binference as bi
from binference.convergence import mcse

SMOOTHNESS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5, "rbf": np.inf}
FIELD = {"rates": True, "level_scale": 0}  # the field as it is, with no shift removed or added


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (bi.HalfNormal(2), stats.halfnorm(scale=2)),
        (bi.LogNormal(-1, 0.5), stats.lognorm(0.5, scale=np.exp(-1))),
        (bi.Gamma(0.7, 3), stats.gamma(0.7, scale=1 / 3)),
        (bi.InverseGamma(3, 5), stats.invgamma(3, scale=5)),
    ],
)
def test_hyperpriors_match_scipy(ours, theirs, rng):
    u = np.linspace(-3, 2, 11)
    np.testing.assert_allclose(ours.log_density(u), theirs.logpdf(np.exp(u)) + u)
    slope = (ours.log_density(u + 1e-6) - ours.log_density(u - 1e-6)) / 2e-6
    np.testing.assert_allclose(ours.gradient(u), slope, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(ours.quantile([0.01, 0.7]), theirs.ppf([0.01, 0.7]))
    draws = np.exp(ours.sample_logs(20_000, rng))
    assert stats.kstest(draws, theirs.cdf).pvalue > 1e-4 > stats.kstest(1.1 * draws, theirs.cdf)[1]


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_random_walk_has_independent_differences(order):
    covariance = (
        bi.LogisticRandomWalk(order, 1.0, **FIELD).bind(bi.Bins.linear(0, 3, 12)).covariance()
    )
    difference = np.diff(np.eye(12), order, axis=0)
    steps = difference @ covariance @ difference.T
    np.testing.assert_allclose(steps / steps[0, 0], np.eye(12 - order), atol=1e-7)


def contrast_variances(prior, bins):
    """The variances of a few smooth averages of the log density, which any grid can express."""
    t = bins.centers.reshape(bins.K, -1)
    probes = np.array([np.cos(np.pi * k * t).prod(axis=1) * bins.widths for k in (1, 2, 3)])
    probes -= probes.sum(axis=1, keepdims=True) * bins.widths
    return np.diag(probes @ prior.bind(bins).covariance() @ probes.T)


SMOOTH = [
    *(bi.LogisticRandomWalk(order, trend_scale=0.01) for order in (1, 2, 3)),
    bi.LogisticRandomWalk(scale=0.01),
    bi.LogisticGP(length_scale=0.3),
    bi.LogisticGP("rbf", length_scale=bi.InverseGamma.between(0.1, 1)),
]


@pytest.mark.parametrize("prior", SMOOTH, ids=repr)
def test_refining_or_warping_the_grid_keeps_the_meaning(prior):
    fine = contrast_variances(prior, bi.Bins.linear(0, 1, 300))
    for edges in (np.linspace(0, 1, 31), np.linspace(0, 1, 61) ** 1.7, np.linspace(1, 0, 41)):
        np.testing.assert_allclose(contrast_variances(prior, bi.Bins(edges)), fine, rtol=0.05)


@pytest.mark.parametrize("order", [1, 2])
def test_refining_a_plane_keeps_the_meaning(order):
    def on(nx, ny):
        bins = bi.Bins.grid(np.linspace(0, 1, nx + 1), np.linspace(0, 1, ny + 1))
        return contrast_variances(bi.LogisticRandomWalk(order), bins)

    np.testing.assert_allclose(on(16, 20), on(30, 24), rtol=0.06)


@given(st.sampled_from([1, 2, 3]), st.integers(25, 200), st.floats(0.1, 20))
def test_scale_is_the_size_of_the_walk(order, size, scale):
    prior = bi.LogisticRandomWalk(order, scale, trend_scale=1e-6)
    size_of_walk = np.sqrt(np.diag(prior.bind(bi.Bins.log(1, 9, size)).covariance()).mean())
    assert size_of_walk == pytest.approx(scale, rel=0.03)


@pytest.mark.parametrize(
    "prior", [bi.LogisticRandomWalk(**FIELD), bi.LogisticGP(**FIELD)], ids=repr
)
def test_masked_cells_are_integrated_out(prior, rng):
    edges, mask = (np.linspace(0, 1, 6), np.linspace(0, 2, 5)), rng.random((5, 4)) < 0.7
    whole = prior.bind(bi.Bins.grid(*edges)).covariance()[np.ix_(mask.ravel(), mask.ravel())]
    np.testing.assert_allclose(prior.bind(bi.Bins.grid(*edges, mask=mask)).covariance(), whole)


def matern(nu, distance):
    if np.isinf(nu):
        return np.exp(-(distance**2) / 2)
    r = np.sqrt(2 * nu) * distance + 1e-12
    return 2 ** (1 - nu) / gamma(nu) * r**nu * kv(nu, r)


@pytest.mark.parametrize("kernel", SMOOTHNESS)
@pytest.mark.parametrize("lengths", [[0.3], [1.0], [0.8, 1.2]])
def test_the_process_has_its_kernel(kernel, lengths):
    axes = [np.geomspace(1, np.e**2, 21), np.linspace(0, 3, 7)][: len(lengths)]
    bins = bi.Bins.grid(*axes, measure=["log", "linear"][: len(lengths)])
    points = bins.centers.reshape(bins.K, -1).copy()
    points[:, 0] = np.log(points[:, 0])
    exact = 4 * matern(SMOOTHNESS[kernel], cdist(points / lengths, points / lengths))

    def error(length_scale):
        ours = bi.LogisticGP(kernel, 2, length_scale, **FIELD).bind(bins).covariance()
        return np.abs(ours - exact).max() / 4

    assert error(lengths) < 1e-9
    learned = [bi.LogNormal(np.log(length), 0.5) for length in lengths]
    assert error(learned) < (0.09 if kernel == "matern12" else 0.01)


def test_the_default_length_scale():
    prior = bi.LogisticGP().bind(bi.Bins.linear(0, 30, 30)).groups.hyperpriors[1]
    assert (prior.shape, prior.scale) == pytest.approx((3.4868, 18.432), rel=1e-4)


def test_logistic_normal_is_scipys_normal_in_log_ratios(rng):
    root, mean, rho = rng.normal(size=(4, 4)), rng.normal(size=4), rng.dirichlet(np.ones(4), 5)
    ratio = np.eye(4)[:3] - np.eye(4)[3]
    normal = stats.multivariate_normal(ratio @ mean, ratio @ root @ root.T @ ratio.T)
    expected = normal.logpdf(np.log(rho) @ ratio.T) - np.log(rho).sum(axis=1)
    labels, order = list("abcd"), list("cadb")
    cov = pd.DataFrame(root @ root.T, labels, labels).loc[order, order[::-1]]
    prior = bi.LogisticNormal(pd.Series(mean, labels)[order], cov).bind(bi.Bins.categories(labels))
    np.testing.assert_allclose(prior.log_density(rho), expected)


def test_the_default_mean_is_a_flat_density():
    bins = bi.Bins.log(1, 100, 4)
    prior = bi.LogisticRandomWalk().bind(bins)
    np.testing.assert_allclose(np.exp(prior.forward(np.zeros(prior.ndim))), bins.volumes / 99)


def importance_z(fitted, reference, rng):
    """The worst error in a mean, against draws from the prior `reference` weighted by the data."""
    bins, seen = bi.Bins.linear(0, 3, 5), np.array([1, 0.8, 0.6, 0.5, 0.3])
    data = bi.Likelihoods.from_gaussian(np.linspace(0.2, 1.6, 12), 0.5, bins)
    result = bi.infer(data, fitted, selection=seen, selection_mode="on_truth", rng=rng)
    prior = reference.bind(bins)
    x = prior.sample_unconstrained(60_000, rng)
    values = np.exp(prior.forward(x)) * seen
    total = values.sum(axis=1)
    logs = np.log(values @ data.toarray().T + 1e-300).sum(axis=1)
    logs -= total if prior.kind == "rates" else data.N * np.log(total)
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    theirs = np.column_stack([values / seen, *prior.hyperparameters(x).values()])
    expected = weights @ theirs
    error = np.sqrt(weights**2 @ (theirs - expected) ** 2)
    ours = np.column_stack([result.draws(prior.kind), *result.hyperparameters.values()])
    ours = ours.reshape(result.n_chains, -1, len(expected))
    return np.max(np.abs(ours.mean(axis=(0, 1)) - expected) / np.hypot(error, mcse(ours)))


@pytest.mark.parametrize(
    "prior",
    [
        bi.LogisticNormal(),
        bi.LogisticRandomWalk(scale=bi.HalfNormal(2), trend_scale=1.5, roughness=True),
        bi.LogisticRandomWalk(1, bi.Gamma(2, 2), np.full(5, 1.0), rates=True, level_scale=0.5),
        bi.LogisticGP("matern52"),
    ],
    ids=repr,
)
def test_the_posterior_agrees_with_importance_sampling(prior, rng):
    assert importance_z(prior, prior, rng) < limit(7)


def test_a_hyperprior_without_its_jacobian_would_be_caught(rng):
    # Dropping the Jacobian of the log lowers a Gamma's shape by one.
    wrong, right = (bi.LogisticNormal(scale=bi.Gamma(shape, 2)) for shape in (2, 3))
    assert importance_z(wrong, right, rng) > limit(7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bi.LogisticRandomWalk(order=4), "order must be 1, 2 or 3"),
        (lambda: bi.LogisticRandomWalk(scale=-1), "scale must be one positive"),
        (lambda: bi.LogisticRandomWalk(scale=stats.halfnorm()), "scale must be a positive number"),
        (lambda: bi.LogisticRandomWalk(level_scale=1), "add rates=True"),
        (lambda: bi.LogisticRandomWalk().bind(bi.Bins.categories(4)), "ordered"),
        (lambda: bi.LogisticRandomWalk().bind(bi.Bins.linear(0, 1, 3000)), "at most 2500"),
        (lambda: bi.LogisticGP("cosine"), "kernel must be one of"),
        (lambda: bi.LogisticGP(length_scale=[1, 2]).bind(bi.Bins([0, 1, 2])), "has 2 entries"),
        (lambda: bi.LogisticGP(n_basis=10**6).bind(bi.Bins([0, 1, 2])), "use fewer"),
        (lambda: bi.LogisticNormal([0, -np.inf]).bind(bi.Bins([0, 1, 2])), "pseudo-count"),
        (lambda: bi.LogisticNormal(cov=[[1, 2], [2, 1]]).bind(bi.Bins([0, 1, 2])), "eigenvalue -1"),
        (lambda: bi.HalfNormal(0), "HalfNormal's scale"),
        (lambda: bi.LogisticNormal(rates="no"), "rates must"),
        (lambda: bi.LogisticNormal(rates=True, level_scale=np.ones(2)), "level_scale must"),
        (lambda: bi.LogisticRandomWalk(roughness=np.ones(2)), "roughness must"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_one_bin_holds_everything():
    lk = bi.Likelihoods.from_gaussian([0.2, 0.6], 0.3, bi.Bins([0, 1]))
    np.testing.assert_allclose(bi.infer(lk, bi.LogisticGP(), method="hmc", rng=0).mean, 1)
