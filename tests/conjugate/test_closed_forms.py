from itertools import product

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import gammaln

from binference import conjugate

CONCENTRATIONS = [5e-324, 1e-300, 1e-12, 0.3, 1.0, 14.9, 1e3, 3e7, 1e14]
COUNTS = [0, 1, 15, 1000, 10**7, 10**12]


@pytest.fixture(autouse=True)
def _high_precision():
    with mp.workdps(60):
        yield


def exact(values):
    return [mp.mpf(float(value)) for value in values]


def ln_beta(alpha):
    return sum(map(mp.loggamma, alpha)) - mp.loggamma(sum(alpha))


def ln_coefficient(counts):
    return mp.loggamma(sum(counts) + 1) - sum(mp.loggamma(n + 1) for n in counts)


def ln_powers(x, exponents):
    return sum(e * mp.log(value / sum(x)) for value, e in zip(x, exponents, strict=True) if e)


def assert_agrees(found, expected):
    expected = np.array(expected, dtype=float)
    assert np.max(np.abs(found - expected) / np.maximum(np.abs(expected), 1)) < 1e-11


def check_marginals(alpha, counts):
    sequence, vector = [], []
    for a, n in zip(map(exact, alpha), map(exact, counts), strict=True):
        sequence.append(ln_beta(np.add(a, n)) - ln_beta(a))
        vector.append(sequence[-1] + ln_coefficient(n))
    assert_agrees(conjugate.dirichlet_categorical_log_marginal(alpha, counts), sequence)
    assert_agrees(conjugate.dirichlet_multinomial_log_marginal(alpha, counts), vector)


def check_densities(alpha, counts, x):
    a, n, p = exact(alpha), exact(counts), exact(x)
    assert_agrees(conjugate.ln_multivariate_beta(alpha), ln_beta(a))
    assert_agrees(conjugate.ln_multinomial_coefficient(counts), ln_coefficient(n))
    assert_agrees(conjugate.multinomial_log_pmf(x, counts), ln_coefficient(n) + ln_powers(p, n))
    density = ln_powers(p, np.subtract(a, 1)) - ln_beta(a)
    assert_agrees(conjugate.dirichlet_log_pdf(alpha, x), density)


def test_marginals_agree_with_mpmath_at_the_extremes():
    grid = np.array(list(product(CONCENTRATIONS, CONCENTRATIONS, COUNTS, COUNTS)))
    check_marginals(grid[:, :2], grid[:, 2:])


def test_rising_factorial_agrees_with_mpmath_where_gammaln_does_not():
    x, n = np.array(list(product(CONCENTRATIONS, [*COUNTS, 1e-9, 0.5]))).T
    expected = [
        mp.loggamma(a + b) - mp.loggamma(a) for a, b in zip(exact(x), exact(n), strict=True)
    ]
    assert_agrees(conjugate.ln_rising_factorial(x, n), expected)
    with pytest.raises(AssertionError):
        assert_agrees((gammaln(x[x > 1] + n[x > 1]) - gammaln(x[x > 1])), np.array(expected)[x > 1])


@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([-300, -3, 8]))
def test_scattered_arguments_agree_with_mpmath(seed, size, lowest):
    rng = np.random.default_rng(seed)
    alpha = 10 ** rng.uniform(lowest, 14, (10, size))
    counts = np.floor(10 ** rng.uniform(-2, 12, (10, size)))
    check_marginals(alpha, counts)
    for a, n in zip(alpha, counts, strict=True):
        check_densities(a, n, rng.dirichlet(np.ones(size)))


@pytest.mark.parametrize("total", [10, 10**3, 10**7, 10**12])
@pytest.mark.parametrize("concentration", [30, 1e4, 1e9, 1e14])
def test_typical_draws_agree_with_mpmath(total, concentration, rng):
    # Near the mode the large terms cancel almost entirely.
    alpha = concentration * np.array([0.61, 0.29, 0.1])
    x = rng.dirichlet(alpha, 10)
    counts = rng.multinomial(total, x)
    check_marginals([alpha] * 10, counts)
    for n, p in zip(counts, x, strict=True):
        check_densities(alpha, n, p)
        check_densities(alpha, n, p * (1 + 1e-12))


def test_worked_values():
    alpha, counts = [0.5, 1.5, 0.25], [3, 1, 2]
    sequence = conjugate.dirichlet_categorical_log_marginal(alpha, counts)
    vector = conjugate.dirichlet_multinomial_log_marginal(alpha, counts)
    assert_allclose([sequence, vector], [-9.037392, -4.943048], rtol=0, atol=5e-7)
    seen, urn = np.zeros(3), 0.0
    for label in [0, 2, 0, 1, 2, 0]:
        urn += conjugate.dirichlet_log_predictive(alpha, seen)[label]
        seen[label] += 1
    assert_allclose(urn, sequence, rtol=1e-14)
    uniform = conjugate.beta_binomial_log_marginal(1, 1, [0, 7, 4e11, 1e12], 1e12)
    assert_allclose(uniform, -np.log(1e12 + 1), rtol=1e-14)


def test_posterior_of_a_concentration():
    grid = np.linspace(-12, 8, 2001)
    alpha = np.exp(grid)[:, None] * np.ones(4)
    density = np.exp(
        conjugate.dirichlet_categorical_log_marginal(alpha, [40, 3, 1, 0]) - grid**2 / 8
    )
    mean = np.average(grid, weights=density)
    spread = np.sqrt(np.average((grid - mean) ** 2, weights=density))
    assert_allclose([mean, spread], [-1.381, 0.745], rtol=0, atol=5e-4)


@pytest.mark.parametrize(
    "function",
    [
        conjugate.dirichlet_categorical_log_marginal,
        conjugate.dirichlet_multinomial_log_marginal,
        conjugate.multinomial_log_pmf,
        conjugate.dirichlet_predictive,
        conjugate.dirichlet_log_predictive,
    ],
)
def test_a_batch_equals_a_loop(function, rng):
    first, counts = rng.dirichlet(np.ones(3), 2), rng.poisson(4, (5, 3))
    expected = [[function(a, n) for n in counts] for a in first]
    assert_allclose(function(first[:, None], counts), expected, rtol=1e-13)


def test_the_edges_of_the_support():
    outside = [[0.5, 0.6], [-0.1, 1.1], [np.inf, -np.inf], [0, 0]]
    assert np.isneginf(conjugate.dirichlet_log_pdf([1, 1], outside)).all()
    at_zero = conjugate.dirichlet_log_pdf([[0.5, 3], [1, 3], [2, 3]], [0, 1])
    assert_allclose(at_zero, [np.inf, np.log(3), -np.inf])
    assert np.isneginf(conjugate.beta_binomial_log_marginal(1, 2, [-1, 0.5, 4, np.inf], 3)).all()
    found = conjugate.multinomial_log_pmf([1, 0], [[3, 0], [0, 0], [3, 1], [-1, 0], [0.5, 0]])
    assert_allclose(found, [0, 0, -np.inf, -np.inf, -np.inf])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("ln_multivariate_beta", ([1, 0],), r"alpha is out of range.*\[1\] = 0"),
        ("ln_multivariate_beta", ([1, np.nan],), "alpha is out of range"),
        ("ln_multivariate_beta", ([2e305, 2e305],), "sum of alpha"),
        ("ln_multivariate_beta", ([],), "each category"),
        ("dirichlet_posterior", ([1], [1, 2]), "each category"),
        ("dirichlet_posterior", (np.ones((2, 2)), np.ones((3, 2))), "broadcast"),
        ("dirichlet_posterior", ([1, 1], [1, -2]), "counts is out of range"),
        ("dirichlet_log_pdf", ([1, 1], [np.nan, 1]), "x is NaN"),
        ("multinomial_log_pmf", ([0.5, 0.6], [1, 1]), "sum of p"),
        ("beta_binomial_log_marginal", (1, 1, 1, 2.5), "n is not whole"),
        ("beta_posterior", (1, np.inf, 1, 2), "b is out of range"),
        ("log_dirichlet_draws", ([1, 1e-310],), "alpha is out of range.*from 1e-305"),
        ("log_gamma_draws", (1, -1), "size must be"),
    ],
)
def test_invalid_parameters_are_named(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(conjugate, name)(*arguments)
