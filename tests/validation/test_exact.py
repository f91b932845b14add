import numpy as np
import pytest
from agreement import LEVELS, Z_LIMIT, dirichlet, worst_z
from numpy.testing import assert_allclose
from scipy import integrate
from scipy.special import gammaln

from binference import Background, Dirichlet, GammaRates, Likelihoods, PopulationModel
from binference.validation import exact_posterior


def log_beta(alpha):
    return gammaln(alpha).sum() - gammaln(np.sum(alpha))


@pytest.mark.parametrize(
    ("alpha", "counts"),
    [
        (1, [12, 5, 1]),
        (0.1, [7, 0, 2]),
        (0.001, [30, 0, 0]),
        (0.001, [3, 0]),
        (2, [3e8, 1e8, 2]),
        (0.5, [1e9, 3e9]),
    ],
)
def test_exact_counts_give_the_conjugate_posterior(alpha, counts):
    counts = np.array(counts)
    lk = Likelihoods(np.eye(len(counts))[counts > 0], weights=counts[counts > 0])
    exact, known = exact_posterior(lk, Dirichlet(alpha)), dirichlet(alpha + counts)
    assert np.all(np.abs(exact.mean - known.mean) < 1e-4 * known.std)
    covariance = (np.diag(known.mean) - np.outer(*2 * [known.mean])) / (1 + (alpha + counts).sum())
    assert_allclose(exact.std, known.std, rtol=1e-4)
    assert_allclose(exact.cov, covariance, atol=1e-4 * covariance.max())
    at = exact.quantile(LEVELS).clip(1e-250, 1 - 1e-12)
    assert_allclose(exact.cdf(at), known.cdf(at), atol=1e-4)
    assert_allclose(at, known.quantile(LEVELS).clip(1e-250), rtol=0.02)
    evidence = log_beta(alpha + counts) - log_beta(alpha + 0 * counts)
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-4)


@pytest.mark.slow
def test_a_narrow_ridge_is_followed():
    lk = Likelihoods([[1, 1, 0], [0, 0, 1]], weights=[3e6, 1e6])
    exact = exact_posterior(lk, Dirichlet([0.01, 0.03, 1]))
    assert_allclose(exact.mean, [3 / 16, 9 / 16, 1 / 4], rtol=1e-4)


def test_a_ridge_that_ends_at_the_boundary_is_followed():
    lk = Likelihoods([[1, 0.2, 1], [0.1, 1, 0.1]], weights=[6e9, 4e9])
    exact = exact_posterior(lk, Dirichlet(1))
    assert_allclose(exact.quantile(LEVELS)[:, 0], 17 / 30 * LEVELS, rtol=1e-4)


@pytest.mark.parametrize("mode", ["on_truth", "on_measurement"])
def test_selection_agrees_with_scipy(mode):
    rows, efficiency = np.array([[3, 1, 0.2], [0.1, 2, 1], [0, 1, 5]]), np.array([0.9, 0.5, 0.1])
    effective = rows * efficiency if mode == "on_truth" else rows

    def moment(power):
        def integrand(b, a):
            rho = np.array([a, b, 1 - a - b])
            return 120 * rho.prod() * np.prod(effective @ rho / (efficiency @ rho)) * a**power

        return integrate.dblquad(integrand, 0, 1, 0, lambda a: 1 - a, epsabs=1e-6)[0]

    lk = Likelihoods(rows, selection=efficiency, selection_mode=mode)
    exact = exact_posterior(PopulationModel(lk, Dirichlet(2)))
    assert exact.log_evidence == pytest.approx(np.log(moment(0)), abs=1e-5)
    assert exact.mean[0] == pytest.approx(moment(1) / moment(0), abs=1e-5)


def test_one_bin_holds_everything():
    exact = exact_posterior(Likelihoods([[2.0], [3.0]]), Dirichlet(1))
    assert (exact.mean, exact.std, exact.quantile(0.1), exact.cdf(0.9)) == (1, 0, 1, 0)
    assert exact.log_evidence == pytest.approx(np.log(6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Likelihoods(np.eye(4)),), "at most 3 bins, not 4"),
        ((Likelihoods(np.eye(2)), GammaRates(1, 1)), "prior on fractions"),
        ((Likelihoods(np.eye(2), background=Background(1.0)),), "without backgrounds"),
        ((PopulationModel(np.eye(2)), Dirichlet(1)), "its own prior"),
        ((np.eye(2), None, 3), "n_grid"),
    ],
)
def test_other_models_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        exact_posterior(*arguments)


def test_worst_z_tells_right_draws_from_wrong_ones(rng):
    alpha = np.array([13, 6, 0.1])
    assert worst_z(rng.dirichlet(alpha, (8, 500)), dirichlet(alpha)) < Z_LIMIT
    assert worst_z(rng.dirichlet(1.3 * alpha, (8, 500)), dirichlet(alpha)) > Z_LIMIT
