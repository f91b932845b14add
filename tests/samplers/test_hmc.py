"""The default sampler against answers that are known exactly."""

import numpy as np
import pytest
from agreement import Z_LIMIT, Marginals, dirichlet, limit, mean_z, worst_z, z_limit
from scipy import sparse, stats

from binference import Dirichlet, GammaRates, Likelihoods, PopulationModel, infer
from binference.rows.term import DENSE_LIMIT
from binference.samplers import HMC
from binference.samplers.target import Target
from binference.validation import exact_posterior

EFFICIENCY = [0.9, 0.5, 0.15]
MODES = [None, "on_truth", "on_measurement"]


def catalogue(mode=None, weight=1):
    """Thirty noisy objects, few enough for the prior and the boundary to matter."""
    rng = np.random.default_rng(1)
    seen = rng.normal(np.repeat([0, 1, 2], [17, 10, 3]), 0.6)
    rows = stats.norm.pdf(seen[:, None], [0, 1, 2], 0.6)
    selection = mode and EFFICIENCY
    return Likelihoods(rows, weights=np.full(30, weight), selection=selection, selection_mode=mode)


def chains(lk, alpha, rng, **options):
    return infer(lk, Dirichlet(alpha), method="hmc", target_ess=4000, rng=rng, **options).chains


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("alpha", [0.1, 1, 2])
def test_draws_match_quadrature_and_not_a_wrong_target(alpha, mode, rng):
    lk = catalogue(mode)
    draws = chains(lk, alpha, rng)
    assert worst_z(draws, exact_posterior(lk, Dirichlet(alpha))) < Z_LIMIT
    # A Jacobian counted twice raises alpha by one.
    assert worst_z(draws, exact_posterior(lk, Dirichlet(alpha + 1), n_grid=60)) > Z_LIMIT
    other = catalogue(MODES[MODES.index(mode) - 1])
    assert worst_z(draws, exact_posterior(other, Dirichlet(alpha), n_grid=60)) > Z_LIMIT


@pytest.mark.parametrize(
    "mode", [None, *(pytest.param(m, marks=pytest.mark.slow) for m in MODES[1:])]
)
@pytest.mark.parametrize("alpha", [0.1, 1, 2])
def test_the_exact_step_corrects_a_poor_surrogate(alpha, mode, rng, monkeypatch):
    model = PopulationModel(catalogue(mode), Dirichlet(alpha))
    exact = exact_posterior(model)
    result = HMC(model, surrogate_rows=3, rng=rng).run(400)
    assert result.info["surrogate_rows"] <= 4
    assert worst_z(result.chains, exact) < Z_LIMIT

    monkeypatch.setattr(Target, "error", lambda self, log_rates: np.zeros(len(log_rates)))
    assert worst_z(HMC(model, surrogate_rows=3, rng=rng).run(400).chains, exact) > Z_LIMIT


def test_slow_chains_are_gathered_and_stay_exact(rng, monkeypatch):
    monkeypatch.setattr("binference.samplers.hmc.jittered", lambda _, n, rng: np.full(n, 0.2))
    monkeypatch.setattr("binference.samplers.hmc._MAX_STEPS", 1)
    monkeypatch.setattr("binference.samplers.kernel._MAX_INNER", 3)
    monkeypatch.setattr("binference.samplers.surrogate._WORTH_SAVING", 0)
    model = PopulationModel(catalogue(), Dirichlet(2))
    result = HMC(model, rng=rng).run()
    assert result.converged
    assert result.info["n_superchains"] == 4
    # Split R-hat would have needed 100 effective draws of each chain.
    assert result.diagnostics["ess_bulk"].min() < 50 * len(result.chains)
    assert worst_z(result.chains, exact_posterior(model)) < Z_LIMIT
    assert worst_z(result.chains, exact_posterior(catalogue(), Dirichlet(6), n_grid=60)) > Z_LIMIT


def test_gathering_keeps_a_chain_that_found_another_mode(rng, monkeypatch):
    engine = HMC(PopulationModel(catalogue(), Dirichlet(2)), rng=rng)
    position = engine._tuned()._replace(promised=100, wanted=10_000)
    monkeypatch.setattr(position.kernel, "step", lambda state, rng: (state, None))
    position.state.x[7, position.kernel.slowest] = 1e3
    gathered = engine._shortcut(position, 400).state.x
    assert len(np.unique(gathered, axis=0)) == 4
    assert (gathered[:, position.kernel.slowest] == 1e3).mean() == 0.25


def test_gathering_keeps_a_mode_that_only_the_draws_found(rng, monkeypatch):
    engine = HMC(PopulationModel(catalogue(), Dirichlet(2)), rng=rng)
    engine.run(4)
    position = engine._tuned()._replace(promised=100, wanted=10_000)
    monkeypatch.setattr(position.kernel, "step", lambda state, rng: (state, None))
    ordinary = np.argsort(position.state.x[:, position.kernel.slowest])[24]
    for each in (position.state, *position.trace.kept):
        each.log_rates[ordinary, 1] = -1e3
    assert (engine._shortcut(position, 400).state.log_rates[:, 1] == -1e3).mean() == 0.25


def test_a_large_catalogue_uses_a_surrogate_and_stays_exact(rng):
    lk = catalogue("on_truth")
    many = lk.subset(np.arange(30).repeat(200))
    result = infer(many, Dirichlet(1), method="hmc", target_ess=4000, rng=rng)
    assert result.info["surrogate_rows"] < many.N / 10
    exact = exact_posterior(catalogue("on_truth", weight=200), Dirichlet(1))
    assert worst_z(result.chains, exact) < Z_LIMIT


@pytest.mark.parametrize("surrogate_rows", [None, 10])
def test_sparse_rows_give_the_same_posterior(surrogate_rows, rng):
    lk = catalogue("on_truth").to_sparse(rtol=0.05)
    exact = exact_posterior(lk, Dirichlet(1))
    assert lk.nnz < 80
    for form in (lk, lk.to_dense()):
        assert worst_z(chains(form, 1, rng, surrogate_rows=surrogate_rows), exact) < z_limit(3, 2)


@pytest.mark.slow
def test_bins_beyond_the_dense_limit_match_the_conjugate_posterior(rng):
    size = DENSE_LIMIT + 50
    counts = rng.integers(1, 60, size)
    lk = Likelihoods(sparse.eye_array(size, format="csr"), weights=counts)
    draws = infer(lk, Dirichlet(1), method="hmc", target_ess=2000, rng=rng).chains
    assert worst_z(draws, dirichlet(1 + counts)) < z_limit(size)
    assert worst_z(draws, dirichlet(2 + counts)) > z_limit(size)


@pytest.mark.parametrize("counts", [[6e11, 3e11, 1e11], [1e12, 1e6, 2]])
def test_huge_counts_match_the_conjugate_posterior(counts, rng):
    draws = chains(Likelihoods(np.eye(3), weights=counts), 1, rng)
    assert worst_z(draws, dirichlet(np.add(counts, 1))) < Z_LIMIT
    assert worst_z(draws, dirichlet(np.add(counts, 1) * 0.7)) > Z_LIMIT


def test_huge_counts_of_noisy_rows_match_quadrature(rng):
    rows = [[0.8, 0.2, 0.1], [0.15, 0.7, 0.2], [0.05, 0.1, 0.7]]
    lk = Likelihoods(rows, weights=[4e11, 3.5e11, 2.5e11])
    assert worst_z(chains(lk, 1, rng), exact_posterior(lk, Dirichlet(1))) < Z_LIMIT


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("alpha", [[300, 500, 2000], [1e6, 1, 1e6]])
def test_a_strong_prior_with_a_selection(alpha, mode, rng):
    lk = catalogue(mode)
    draws = chains(lk, alpha, rng)
    assert worst_z(draws, exact_posterior(lk, Dirichlet(alpha))) < Z_LIMIT


def test_rates_match_their_conjugate_posterior(rng):
    counts, exposure = np.array([40, 3, 0]), np.array([0.9, 0.5, 0.15])
    lk = Likelihoods(
        np.eye(3)[:2], weights=counts[:2], selection=exposure, selection_mode="on_truth"
    )
    result = infer(lk, GammaRates(0.7, 0.2), method="hmc", target_ess=4000, rng=rng)
    rates = result.rates.reshape(result.chains.shape)
    assert worst_z(rates, Marginals(stats.gamma(0.7 + counts, 0, 1 / (0.2 + exposure)))) < Z_LIMIT
    assert worst_z(rates, Marginals(stats.gamma(0.7 + counts, 0, 1 / exposure))) > Z_LIMIT


def test_one_bin_holds_everything(rng):
    result = infer(Likelihoods([[0.3], [2.0]]), method="hmc", rng=rng)
    assert np.all(result.samples == 1)
    assert result.check() == []
    assert mean_z(result.total.reshape(result.n_chains, -1), 2) < limit(1)


def test_one_object(rng):
    lk = Likelihoods([[1, 0.2, 0]])
    assert worst_z(chains(lk, 0.5, rng), exact_posterior(lk, Dirichlet(0.5))) < Z_LIMIT


@pytest.mark.parametrize("mode", MODES[:2])
def test_no_objects_give_the_prior(mode, rng):
    lk = Likelihoods(np.zeros((0, 3)), selection=mode and EFFICIENCY, selection_mode=mode)
    with pytest.warns(UserWarning, match="no objects"):
        draws = chains(lk, [0.5, 1, 3], rng)
    assert worst_z(draws, dirichlet([0.5, 1, 3])) < Z_LIMIT


def test_a_column_of_zeros_is_an_empty_bin(rng):
    draws = chains(Likelihoods(np.eye(3)[:2], weights=[9, 4]), 0.3, rng)
    assert worst_z(draws, dirichlet([9.3, 4.3, 0.3])) < Z_LIMIT


def test_a_bin_that_cannot_be_seen_is_left_out(rng):
    lk = catalogue("on_truth")
    wider = Likelihoods(
        np.insert(lk.values, 1, 0.5, axis=1),
        selection=np.insert(EFFICIENCY, 1, 0),
        selection_mode="on_truth",
    )
    draws = chains(wider, 1, rng)
    assert not draws[..., 1].any()
    assert worst_z(draws[..., [0, 2, 3]], exact_posterior(lk, Dirichlet(1))) < Z_LIMIT


@pytest.mark.slow
def test_wide_rows_that_are_mostly_zero_are_packed_and_stay_exact(rng):
    labels = rng.integers(130, size=4000)
    engine = HMC(PopulationModel(Likelihoods(np.eye(130)[labels]), Dirichlet(1)), 16, rng=rng)
    # The z of a variance is far from normal with only a few hundred effective draws.
    chains, counts = engine.run(target_ess=2000).chains, np.bincount(labels)
    assert engine._tuned().kernel.moves.target.term.rows.is_sparse
    assert worst_z(chains, dirichlet(counts + 1)) < z_limit(130)
    assert worst_z(chains, dirichlet(counts + 1 + 5 * (np.arange(130) % 2))) > z_limit(130)
