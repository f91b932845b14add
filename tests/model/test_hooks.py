"""The log densities that the model offers to other samplers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from binference import (
    Background,
    Basis,
    Bins,
    Dirichlet,
    GammaRates,
    Likelihoods,
    PopulationModel,
)

BINS = Bins([0, 1, 1.5, 3])
SEEN, SIGMA = np.array([0.2, 0.9, 1.4, 2.2, 2.9]), 0.4
WEIGHTS, EFFICIENCY = np.array([3, 1, 2, 1, 4]), np.array([0.9, 0.5, 0.2])
ROWS = np.diff(stats.norm.cdf(BINS.edges[0], SEEN[:, None], SIGMA)) / BINS.widths
ALPHA = np.array([0.3, 1, 4])
TRUTH = {"selection": EFFICIENCY, "selection_mode": "on_truth"}
BACKGROUNDS = [
    Background(0.3, count=2, name="fixed"),
    Background(0.1, count=2, sd=1, name="constrained"),
    Background(SEEN / 5, name="free"),
]


def build(prior=None, bins=BINS, **options):
    lk = Likelihoods.from_gaussian(SEEN, SIGMA, bins, weights=WEIGHTS, **options)
    return PopulationModel(lk, prior or Dirichlet(ALPHA))


MODELS = {
    "plain": build,
    "on truth": lambda: build(**TRUTH),
    "on measurement": lambda: build(selection=EFFICIENCY, selection_mode="on_measurement"),
    "unseen bin": lambda: build(selection=[0.9, 0, 0.2], selection_mode="on_truth"),
    "finer": lambda: build(bins=Basis(BINS, resolution=2), **TRUTH),
    "sloped": lambda: build(bins=Basis(BINS, order=1), **TRUTH),
    "backgrounds": lambda: build(background=BACKGROUNDS, **TRUTH),
    "rates": lambda: build(GammaRates(ALPHA, 0.1), **TRUTH),
    "everything": lambda: build(
        GammaRates(ALPHA, 0.1), Basis(BINS, order=1), background=BACKGROUNDS, **TRUTH
    ),
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


def differences(f, x, step=1e-5):
    shifts = step * np.eye(len(x))
    return (f(x + shifts) - f(x - shifts)) / (2 * step)


def test_the_gradient_matches_finite_differences(model, rng):
    x = rng.normal(size=model.ndim)
    value, gradient = model.log_density_unconstrained_and_grad(x)
    assert value == model.log_density_unconstrained(x)
    assert_allclose(gradient, differences(model.log_density_unconstrained, x), atol=1e-6)


def test_a_batch_equals_a_loop(model, rng):
    x = rng.normal(size=(2, 3, model.ndim))
    hooks = [
        (x, model.log_density_unconstrained),
        (x, lambda x: model.log_density_unconstrained_and_grad(x)[1]),
        (x, model.to_rho),
        (x, model.to_value),
        *(
            (model.to_value(x), hook)
            for hook in (model.log_likelihood, model.log_prior, model.from_value)
        ),
    ]
    for points, hook in hooks:
        assert_allclose(hook(points), [[hook(point) for point in row] for row in points])


def test_coordinates_and_values_make_a_round_trip(model, rng):
    x = rng.normal(size=(4, model.ndim))
    assert_allclose(model.from_value(model.to_value(x)), x)
    assert_allclose(model.to_rho(x).sum(axis=1), 1)


def test_the_two_densities_differ_by_the_jacobian(model, rng):
    x = rng.normal(size=model.ndim)
    value = model.to_value(x)
    free = np.flatnonzero(value)[: model.ndim]
    jacobian = np.linalg.slogdet(differences(model.to_value, x)[:, free])[1]
    expected = model.log_posterior(value) + jacobian
    assert model.log_density_unconstrained(x) == pytest.approx(expected, abs=1e-6)


def test_outside_the_support_the_density_is_zero(model):
    value = model.to_value(np.zeros(model.ndim))
    points = np.tile(value, (3, 1))
    points[1, 0], points[2, 0] = -0.1, np.inf
    for hook in (model.log_likelihood, model.log_prior, model.log_posterior):
        assert np.isfinite(hook(points)[0])
        assert_array_equal(hook(points)[1:], -np.inf)
    assert np.isfinite(model.log_posterior(2 * value)) == model.has_total
    far = np.zeros((3, model.ndim))
    far[:, 0] = 1e4, -1e4, np.inf
    logs, gradient = model.log_density_unconstrained_and_grad(far)
    assert np.all(logs < -1000)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("prior", [Dirichlet(ALPHA), GammaRates(ALPHA, 0.1)])
def test_a_corner_where_the_prior_is_zero_times_infinity_is_not_nan(prior):
    assert not np.isnan(build(prior).log_posterior([0, 1, 0]))


def test_the_densities_are_those_of_the_formulas():
    rho, tilted = np.array([0.2, 0.3, 0.5]), ROWS * EFFICIENCY
    for name, rows, norm in [
        ("plain", ROWS, 1),
        ("on truth", tilted, EFFICIENCY @ rho),
        ("on measurement", ROWS, EFFICIENCY @ rho),
    ]:
        assert_allclose(MODELS[name]().log_likelihood(rho), WEIGHTS @ np.log(rows @ rho / norm))
    assert_allclose(build().log_prior(rho), stats.dirichlet(ALPHA).logpdf(rho))

    rates, model = 7 * rho, MODELS["rates"]()
    expected = WEIGHTS @ np.log(tilted @ rates) - EFFICIENCY @ rates
    assert_allclose(model.log_likelihood(rates), expected)
    assert_allclose(model.log_prior(rates), stats.gamma(ALPHA, scale=10).logpdf(rates).sum())

    mixed = tilted @ rates + 2 * 0.3 + 1.5 * 0.1 + 4 * SEEN / 5
    expected = WEIGHTS @ np.log(mixed) - EFFICIENCY @ rates - 2 - 1.5 - 4
    assert_allclose(MODELS["backgrounds"]().log_likelihood([*rates, 1.5, 4]), expected)


@pytest.mark.parametrize("point", [[0.5, 0.5], [0.5, np.nan, 0.5]])
def test_a_malformed_value_is_refused(point):
    with pytest.raises(ValueError, match="value"):
        build().log_posterior(point)


@given(st.integers(0, 2**32), st.integers(1, 80), st.integers(2, 6), st.booleans(), st.booleans())
def test_the_form_of_a_catalogue_changes_nothing(entropy, n, k, on_truth, contaminated):
    rng = np.random.default_rng(entropy)
    rows = rng.integers(0, 3, (n, k)) + 3.0 * np.eye(k)[rng.integers(k, size=n)]
    weights, efficiency = rng.integers(1, 4, n), rng.uniform(0.1, 1, k)
    density, value = rng.integers(1, 3, n) / 2, rng.dirichlet(np.ones(k), 2)
    mode = "on_truth" if on_truth else "on_measurement"

    def catalogue(objects=slice(None), bins=slice(None), factors=1.0, form=np.asarray):
        return Likelihoods(
            form((rows.T * factors).T[objects][:, bins]),
            weights=weights[objects],
            selection=efficiency[bins],
            selection_mode=mode,
            background=Background((density * factors)[objects], count=2) if contaminated else None,
        )

    def logs(lk, bins=slice(None)):
        return PopulationModel(lk, Dirichlet(1)).log_likelihood(value[:, bins])

    expected, order, factors = logs(catalogue()), rng.permutation(k), 10 ** rng.uniform(-99, 99, n)
    for changed in (
        logs(catalogue(factors=factors)) - weights @ np.log(factors),
        logs(catalogue(objects=rng.permutation(n))),
        logs(catalogue(bins=order), order),
        logs(catalogue().compress()),
        logs(catalogue(form=sparse.csr_array)),
        logs(catalogue().to_sparse().compress()),
    ):
        assert_allclose(changed, expected, atol=1e-8)
