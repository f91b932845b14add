import numpy as np
import pytest
from agreement import Z_LIMIT, worst_z
from numpy.testing import assert_allclose, assert_array_equal

from binference import (
    Bins,
    Dirichlet,
    Likelihoods,
    LogisticRandomWalk,
    PopulationModel,
    Response,
    Selection,
    interop,
)
from binference.validation import exact_posterior

ROWS = Likelihoods(
    [[1, 0.4, 0.1], [0.3, 1, 0.5], [0, 0.2, 1]],
    weights=[12, 7, 4],
    selection=Selection([1, 0.7, 0.4], "on_truth"),
)
MODEL = PopulationModel(ROWS, Dirichlet(2))


@pytest.fixture(scope="module")
def agrees():
    """Check against quadrature, and against the target that a lost Jacobian would give."""
    exact, wrong = exact_posterior(MODEL), exact_posterior(ROWS, Dirichlet(1))

    def check(result):
        assert worst_z(result.chains, exact) < Z_LIMIT < worst_z(result.chains, wrong)

    return check


@pytest.fixture
def jax(need):
    jax = need("jax")
    with jax.enable_x64(True):
        yield jax


def test_emcee_reproduces_the_quadrature(need, agrees, rng):
    need("emcee")
    sampler, start = interop.to_emcee(MODEL, 128, rng=rng)
    sampler.run_mcmc(start, 700)
    result = interop.from_emcee(MODEL, sampler, discard=150)
    assert result.chains.shape == (128, 550, 3)
    agrees(result)


def test_emcee_is_seeded(need):
    need("emcee")
    runs = [interop.to_emcee(MODEL, rng=seed) for seed in (1, 1, 2)]
    first, again, other = (sampler.run_mcmc(start, 3).coords for sampler, start in runs)
    assert_array_equal(first, again)
    assert not np.allclose(first, other)
    with pytest.raises(ValueError, match="leave none"):
        interop.from_emcee(MODEL, runs[0][0], discard=3)


def test_blackjax_reproduces_the_quadrature(need, jax, agrees, seed):
    nuts = need("blackjax").nuts(
        interop.jax_log_density(MODEL), 0.6, np.ones(2), max_num_doublings=3
    )

    def step(states, keys):
        states = jax.vmap(nuts.step)(keys, states)[0]
        return states, states.position

    states = jax.vmap(nuts.init)(interop.starting_points(MODEL, 128, seed))
    x = jax.lax.scan(step, states, jax.random.split(jax.random.key(seed), (50, 128)))[1]
    agrees(interop.from_unconstrained(MODEL, x[10:].swapaxes(0, 1)))


def test_numpyro_reproduces_the_quadrature(need, jax, agrees, seed):
    numpyro, log_density = need("numpyro.infer"), interop.jax_log_density(MODEL)
    kernel = numpyro.NUTS(
        potential_fn=lambda x: -log_density(x),
        step_size=0.6,
        max_tree_depth=3,
        adapt_step_size=False,
        adapt_mass_matrix=False,
    )
    mcmc = numpyro.MCMC(
        kernel,
        num_warmup=10,
        num_samples=40,
        num_chains=128,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(seed), init_params=interop.starting_points(MODEL, 128, seed))
    agrees(interop.from_unconstrained(MODEL, mcmc.get_samples(group_by_chain=True)))


def test_jax_gets_every_bit_of_our_value_and_gradient(jax, rng):
    model = PopulationModel(ROWS.with_weights([1e9, 2e9, 3e9]), Dirichlet(2))
    density, x = interop.jax_log_density(model), rng.normal(size=(2, 3, 2))
    logs, gradient = model.log_density_unconstrained_and_grad(x)
    found = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(density))))(x)
    assert_array_equal(found[0], logs)
    assert_array_equal(found[1], gradient)
    assert_array_equal(density(x), logs)
    assert_allclose(jax.jacfwd(density)(x[0, 0]), gradient[0, 0], rtol=1e-12)
    assert_array_equal(density(np.array([[np.nan, 0], [np.inf, 0]])), -np.inf)
    with pytest.raises(ValueError, match="must have shape"):
        density(np.zeros(3))
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        density(np.zeros(2))


def test_draws_keep_their_hyperparameters_and_uncertain_inputs(rng):
    bins, true = Bins.linear(0, 4, 4), rng.uniform(0, 4, 4000)
    response = Response.from_events(true, rng.normal(true, 0.3), bins)
    lk = Likelihoods.from_binned(response, [400, 900, 700, 300])
    model = PopulationModel(lk, LogisticRandomWalk())
    x = interop.starting_points(model, 20, rng).reshape(2, 10, -1)
    result = interop.from_unconstrained(model, x)
    assert_allclose(result.chains, model.to_rho(x))
    assert {len(draws) for draws in result.hyperparameters.values()} == {20}
    assert_allclose(result.refolded().expected, lk.weights, rtol=0.15)
