"""What every prior must do. A new prior is tested by adding it to `PRIORS`."""

import pickle

import numpy as np
import pytest
from agreement import limit, mean_z
from numpy.testing import assert_allclose

import binference as bi
from binference.model.coordinates import log_posterior, posterior_gradient
from binference.priors.kernel import ConjugatePrior
from binference.samplers.target import Target

K = 5
BINS = bi.Bins([0, 1, 2, 3.5, 4, 5])
# The default mean of log rates follows the selection, so these are given one.
RATES = {"rates": True, "level_scale": 1, "mean": np.zeros(K)}
ON_BINS_ONLY = {
    "stick": bi.GeneralizedDirichlet([0.7, 2, 1, 3], [4, 1, 2, 0.8], order=[2, 0, 1, 4, 3]),
    "tree": bi.DirichletTree([[0, [3, 1]], [4, 2]], [[1, 2], 0.8, 30, [1, 3]]),
    "groups": bi.DirichletTree.from_groups(dict(enumerate("abaab")), alpha=1, within=4),
}
PRIORS = ON_BINS_ONLY | {
    "dirichlet": bi.Dirichlet([0.5, 1, 2, 3, 0.8]),
    "gamma": bi.GammaRates([0.5, 1, 2, 3, 8], 0.5),
    "polya": bi.PolyaTree(),
    "hierarchical": bi.HierarchicalDirichlet(bi.LogNormal(2, 1)),
    "hierarchical-gamma": bi.HierarchicalDirichlet(bi.Gamma(4, 0.5), base=[1, 2, 3, 2, 1]),
    "reference": bi.HierarchicalDirichlet(bi.LogNormal(3, 1), reference=[5, 1, 9, 2, 3]),
    "reference-fixed": bi.HierarchicalDirichlet(20, reference=[5, 1, 9, 2, 3]),
    "normal": bi.LogisticNormal(),
    "walk": bi.LogisticRandomWalk(2, scale=bi.HalfNormal(1)),
    "process": bi.LogisticGP(),
    "normal-rates": bi.LogisticNormal(scale=bi.HalfNormal(0.5), **RATES),
    "walk-rates": bi.LogisticRandomWalk(1, scale=bi.HalfNormal(0.5), **RATES),
    "process-rates": bi.LogisticGP(amplitude=bi.HalfNormal(0.5), **RATES),
}
CONJUGATE = [name for name, prior in PRIORS.items() if prior.bind(BINS).conjugate]


@pytest.fixture(params=PRIORS)
def prior(request):
    return PRIORS[request.param]


def catalogue(selection):
    options = {"selection": selection, "selection_mode": "on_truth"} if selection else {}
    rng = np.random.default_rng(1)
    return bi.Likelihoods.from_gaussian(rng.uniform(0.2, 3.3, 60), 0.4, BINS, **options)


def differences(function, x, step=1e-5):
    shifts = step * np.eye(len(x))
    return (function(x + shifts) - function(x - shifts)) / (2 * step)


def stein_z(bound, x, tilt=0.0):
    """The mean of f' + f * score is zero under the density, for any bounded f."""
    score = bound.log_prior_and_grad(x)[1] + tilt
    bump = np.exp(-0.5 * (x**2).mean(axis=1, keepdims=True))
    slope = score - x / x.shape[1]
    terms = np.hstack([bump * slope, bump * (1 + x * slope)])
    return np.max(np.abs(terms.mean(axis=0)) / terms.std(axis=0)) * np.sqrt(len(x))


def test_the_list_holds_every_prior():
    exported = [getattr(bi, name) for name in bi.__all__]
    classes = {c for c in exported if isinstance(c, type) and issubclass(c, bi.PopulationPrior)}
    # A mixture is fitted through its components, and has tests of its own.
    assert classes - {bi.PopulationPrior, bi.MixturePrior} == {
        type(prior) for prior in PRIORS.values()
    }


@pytest.mark.parametrize("selection", [None, [1, 0.5, 0.2, 0.9, 0.6]])
def test_gradient_in_public_coordinates(prior, selection, rng):
    model = bi.PopulationModel(catalogue(selection), prior)
    x = rng.normal(0, 0.7, model.ndim)
    expected = differences(model.log_density_unconstrained, x)
    assert_allclose(model.log_density_unconstrained_and_grad(x)[1], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("selection", [None, [1, 0.5, 0.2, 0.9, 0.6]])
def test_gradient_in_the_sampling_chart(prior, selection, rng):
    model = bi.PopulationModel(catalogue(selection), prior)
    coordinates = Target(model, None, rng).coordinates
    y = coordinates.unfold(coordinates.start)[0] + rng.normal(0, 0.5, len(coordinates.start))
    expected = differences(lambda y: log_posterior(coordinates.chart, model.term, y), y)
    found = posterior_gradient(coordinates.chart, model.term, y[None])[0]
    assert_allclose(found, expected, 1e-4, 1e-4)


def test_density_matches_the_draws_and_a_tilt_would_be_caught(prior, rng):
    bound = prior.bind(BINS)
    x = bound.sample_unconstrained(20_000, rng)
    assert stein_z(bound, x) < limit(2 * bound.ndim * len(PRIORS)) < stein_z(bound, x, 0.2)


@pytest.mark.parametrize(
    ("small", "size"),
    [
        (bi.Dirichlet([1, 2, 3]), 3),
        (bi.GeneralizedDirichlet([2, 1], [1, 3]), 3),
        (bi.DirichletTree([[0, 2], 1], [1, 3]), 3),
        (bi.PolyaTree(2), 3),
        (bi.GammaRates(2, 1), 2),
        (bi.HierarchicalDirichlet(bi.LogNormal(2, 0.4)), 2),
        (bi.HierarchicalDirichlet(8, reference=[5, 7]), 2),
        (bi.LogisticNormal(scale=1), 3),
    ],
    ids=repr,
)
def test_density_integrates_to_one(small, size):
    bound = small.bind(bi.Bins.linear(0, 1, size))
    grid, step = np.linspace(-14, 14, 201, retstep=True)
    x = np.stack(np.meshgrid(grid, grid), axis=-1)
    assert np.exp(bound.log_density_unconstrained(x)).sum() * step**2 == pytest.approx(1, abs=1e-4)


def test_batch_equals_loop(prior, rng):
    bound = prior.bind(BINS)
    x = bound.sample_unconstrained(6, rng)
    for method in (
        bound.forward,
        bound.log_density_unconstrained,
        lambda x: bound.log_prior_and_grad(x)[1],
    ):
        batch = method(x.reshape(2, 3, -1))
        assert_allclose(batch.reshape(6, *batch.shape[2:]), [method(p) for p in x], 1e-9, 1e-9)


@pytest.mark.slow
def test_flat_rows_return_the_prior(prior, rng):
    # Rates are tilted by exp(-sum(rates)), which a negligible exposure removes.
    bound, flat = prior.bind(BINS), bi.Likelihoods(np.ones((4, K)), BINS)
    if bound.kind == "rates":
        flat = bi.Likelihoods(
            np.ones((1, K)),
            BINS,
            weights=[0],
            selection=np.full(K, 1e-9),
            selection_mode="on_truth",
        )
    result = bi.infer(flat, prior, method="hmc", rng=rng)
    x = bound.sample_unconstrained(100_000, rng)
    expected = {"values": np.exp(bound.forward(x))} | bound.hyperparameters(x)
    found = {"values": result.draws(bound.kind)} | result.hyperparameters
    assert found.keys() == expected.keys()
    for name, draws in found.items():
        chains = draws.reshape(result.n_chains, -1, draws.size // len(draws))
        for q in (0.1, 0.5, 0.9):
            below = chains < np.quantile(expected[name], q, axis=0)
            assert mean_z(below, q, np.sqrt(q * (1 - q))).max() < limit(33 * len(PRIORS))


def test_unseen_bins_are_left_out(prior, rng):
    rows = np.array([[1, 0, 0.5, 0.1, 0], [0.1, 0, 0.2, 1, 1]])
    lk = bi.Likelihoods(rows, BINS, selection=[1, 0, 1, 1, 0.5], selection_mode="on_truth")
    model = bi.PopulationModel(lk, prior)
    assert model.bound_prior.sample(3, rng).shape == (3, K - 1)
    assert_allclose(model.to_rho(rng.normal(size=model.ndim)) > 0, [1, 0, 1, 1, 1])


@pytest.mark.parametrize(("order", "resolution"), [(0, 3), (1, 1)])
def test_basis(prior, order, resolution, rng):
    basis = bi.Basis(BINS, order, resolution)
    if order and prior in ON_BINS_ONLY.values():
        with pytest.raises(ValueError, match="order=0"):
            prior.bind(basis)
        return
    bound = prior.bind(basis)
    assert bound.contains(bound.sample(4, rng)).all()
    assert bound.size == basis.size


def test_repr_and_pickle(prior):
    assert repr(prior).startswith(type(prior).__name__)
    assert len(repr(prior)) < 200
    copy = pickle.loads(pickle.dumps(prior.bind(BINS)))
    assert_allclose(copy.sample(2, 0), prior.bind(BINS).sample(2, 0))


def test_bad_calls(prior):
    bound = prior.bind(BINS)
    with pytest.raises(ValueError, match="whole number"):
        bound.sample(-1)
    with pytest.raises(ValueError, match="shape"):
        bound.log_density(np.ones(K + 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bi.Dirichlet.from_counts([1, 2], [1, 1]), "strength must be one number"),
        (lambda: bi.Dirichlet.adaptive().bind(BINS), "depends on the data"),
        (lambda: bi.Dirichlet().bind(BINS).posterior_mean([1, 2]), "counts must have shape"),
        (lambda: bi.GammaRates(1, 0).bind(BINS).sample(1), "improper"),
        (lambda: bi.LogNormal(1000), "log of a value"),
        (lambda: bi.InverseGamma.between(2, 1), "times low"),
        (lambda: bi.LogisticNormal(cov=np.eye(2)).bind(BINS), "cov must have shape"),
        (lambda: bi.LogisticNormal().bind(BINS).log_density(np.full(K, 0.2)), "no closed-form"),
        (lambda: bi.LogisticNormal().bind(BINS).grad_log_density(np.full(K, 0.2)), "no closed"),
        (lambda: bi.LogisticGP(boundary_factor=1), "above 1"),
        (lambda: bi.PolyaTree(power=30), "from -20 to 20"),
        (lambda: bi.GeneralizedDirichlet(order="abc"), "sequence of bins"),
        (lambda: bi.DirichletTree([0, 1], {"a": 1}), "an entry for each list"),
        (lambda: bi.DirichletTree.from_groups([0, 0, 1]), "must map each category"),
        (lambda: bi.DirichletTree.from_groups({0: "a", 1: "b"}, [1, 2]), "mapping from unit"),
        (
            lambda: bi.MixturePrior([bi.Dirichlet()]).effective_sample_size(bi.Bins([0, 1])),
            "single",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_field_with_a_fixed_scale_has_the_gradient_of_its_density(rng):
    bound = bi.LogisticNormal(scale=0.7, **RATES).bind(BINS)
    rates = bound.sample(1, rng)[0]
    assert_allclose(bound.grad_log_density(rates), differences(bound.log_density, rates), 1e-4)


def test_values_have_the_coordinates_that_give_them(prior, rng):
    bound = prior.bind(BINS)
    value = bound.sample(3, rng)
    assert_allclose(np.exp(bound.forward(bound.init_from_value(value))), value, 1e-3)


@pytest.mark.parametrize("name", CONJUGATE)
def test_updates_match_reweighted_prior_draws(name, rng):
    bound, n = PRIORS[name].bind(BINS), 100_000
    assert isinstance(bound, ConjugatePrior)
    counts, exposure = np.array([1, 0, 0.5, 0, 2]), np.full(K, 0.1)
    logs = bound.sample_logs(n, rng)
    weight = np.exp(logs @ counts - (bound.kind == "rates") * np.exp(logs) @ exposure)[:, None]
    drawn = bound.posterior_logs(np.tile(counts, (n, 1)), rng, exposure)
    mean, mean_log = bound.posterior_mean(counts, exposure), bound.expected_logs(counts, exposure)
    errors = np.hstack(
        [
            weight - np.exp(bound.log_marginal(counts, exposure)),
            weight * (np.exp(logs) - mean),
            weight * (logs - mean_log),
            np.exp(drawn) - mean,
            drawn - mean_log,
        ]
    )
    z = np.abs(errors.mean(axis=0)) / errors.std(axis=0) * np.sqrt(n)
    assert z.max() < limit(z.size * len(CONJUGATE))


@pytest.mark.parametrize("unconstrained", [False, True])
@pytest.mark.parametrize("name", CONJUGATE)
def test_the_mode_is_stationary(name, unconstrained):
    bound, counts = PRIORS[name].bind(BINS), np.array([4, 9, 3.5, 6, 5])
    mode = bound.map_from_counts([counts], unconstrained=unconstrained)[0]
    slope = bound.grad_log_density(mode) + (counts + unconstrained) / mode
    assert_allclose(slope, 1 if bound.kind == "rates" else slope[0])
