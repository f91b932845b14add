import numpy as np
import pytest
from agreement import limit
from numpy.testing import assert_allclose
from scipy import optimize, stats

import binference as bi
from binference import Bins, Dirichlet, MixturePrior

BINS = Bins.categories(["a", "b", "c"])
ALPHA = np.array([[8.0, 3, 2], [1, 1, 1]])
PRIOR = MixturePrior([Dirichlet(ALPHA[0]), Dirichlet(1)], [0.7, 0.3])


def test_the_densities_are_normalised_sums():
    bound, rho = PRIOR.bind(BINS), np.array([0.5, 0.3, 0.2])
    density = np.dot([0.7, 0.3], [stats.dirichlet.pdf(rho, alpha) for alpha in ALPHA])
    assert_allclose(bound.log_density(rho), np.log(density))
    x = bound.init_from_value(rho)
    value, gradient = bound.log_prior_and_grad(x)
    assert_allclose(value, np.log(density * rho.prod() * np.sqrt(3)))
    assert_allclose(gradient, optimize.approx_fprime(x, bound.log_density_unconstrained), atol=1e-6)
    step = np.array([1e-7, -1e-7, 0])
    change = bound.log_density(rho + step) - bound.log_density(rho)
    assert_allclose(bound.grad_log_density(rho) @ step, change, rtol=1e-5)


def test_draws_follow_the_weights(rng):
    bound, mean = PRIOR.bind(BINS), 0.7 * ALPHA[0] / 13 + 0.1
    for draws in (
        bound.sample(5000, rng),
        np.exp(bound.forward(bound.sample_unconstrained(5000, rng))),
    ):
        assert np.all(np.abs(draws[:2500].mean(axis=0) - mean) < limit(6) * stats.sem(draws[:2500]))


def test_the_sample_size_from_draws_matches_the_closed_form(rng):
    tree = bi.DirichletTree([["a", "b"], "c"], [[2, 1], 1])  # which is Dirichlet(1)
    drawn = MixturePrior([Dirichlet(ALPHA[0]), tree], [0.7, 0.3]).effective_sample_size(BINS, rng)
    assert_allclose(drawn, PRIOR.effective_sample_size(BINS), rtol=0.06)


def test_robust_matches_labels():
    prior = MixturePrior.robust({"c": 100, "a": 0, "b": 10}, 0.1, vague_weight=0.4, base=0.5)
    assert prior.weights == (0.6, 0.4)
    assert_allclose(
        [part.alpha for part in prior.bind(BINS).components], [[0.5, 1.5, 10.5], [0.5] * 3]
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MixturePrior([]), "list of priors"),
        (lambda: MixturePrior([Dirichlet(1), 2.0]), "list of priors"),
        (lambda: MixturePrior([Dirichlet(1)] * 2, [0.7, 0.2]), "sum of weights"),
        (lambda: MixturePrior([Dirichlet(1)] * 2, [1.5, -0.5]), "weights is out of range"),
        (lambda: MixturePrior([Dirichlet(1)] * 2, [1]), "2 components"),
        (lambda: MixturePrior([Dirichlet(1), bi.GammaRates(1)]).bind(BINS), "one kind"),
        (lambda: MixturePrior.robust([1, 2], vague_weight=2), "vague_weight"),
        (lambda: MixturePrior.robust([1, 2], []), "strengths"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
