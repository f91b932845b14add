"""Posteriors with modes or ridges that Hamiltonian moves alone do not cross."""

import pytest
from agreement import Z_LIMIT, limit, mean_z, worst_z, z_limit

from binference import Bins, Dirichlet, InputWarning, Likelihoods, PopulationModel, infer
from binference.samplers import HMC
from binference.samplers.transfer import Transfer
from binference.validation import exact_posterior

# Either of the first two bins can hold the first two rows, and the data prefer the first.
TWO_MODES = Likelihoods([[1.02, 0.98, 0], [0.98, 1.02, 0], [0, 0, 1]], weights=[537, 463, 1000])


def rare_class(alpha):
    """One object that favours the third class about as much as the prior disfavours it."""
    return Likelihoods(
        [[1, 0.1, 0], [0.1, 1, 0], [alpha / 200, alpha / 200, 1]], weights=[120, 80, 1]
    )


@pytest.mark.slow
def test_two_modes_are_missed_without_the_pair_move(rng, monkeypatch):
    model = PopulationModel(TWO_MODES, Dirichlet(0.001))
    exact = exact_posterior(model)
    assert 0.03 < exact.cdf(0.25)[0] < 0.08
    assert worst_z(HMC(model, rng=rng).run().chains, exact) < Z_LIMIT

    monkeypatch.setattr(Transfer, "__call__", lambda self, term, x, *others: x)
    result = HMC(model, rng=rng).run(100)
    assert not result.converged or worst_z(result.chains, exact) > Z_LIMIT


@pytest.mark.slow
def test_two_modes_are_found_on_every_seed(rng):
    exact = exact_posterior(TWO_MODES, Dirichlet(0.001))
    share = exact.cdf(0.25)[0]
    for stream in rng.spawn(20):
        draws = infer(TWO_MODES, Dirichlet(0.001), method="hmc", rng=stream).chains
        assert worst_z(draws, exact) < z_limit(3, n_fits=20)
        assert mean_z(draws[..., 0] < 0.25, share) < limit(20)
        assert mean_z(draws[..., 0] < 0.25, 0) > limit(20)


@pytest.mark.parametrize("alpha", [pytest.param(0.001, marks=pytest.mark.slow), 0.01])
def test_a_rare_class_is_absent_as_often_as_it_should_be(alpha, rng):
    lk = rare_class(alpha)
    exact = exact_posterior(lk, Dirichlet(alpha))
    absent = exact.cdf(1e-6)[2]
    assert 0.2 < absent < 0.8
    draws = infer(lk, Dirichlet(alpha), method="hmc", target_ess=2000, rng=rng).chains
    assert worst_z(draws, exact) < Z_LIMIT
    assert mean_z(draws[..., 2] < 1e-6, absent) < limit(1)
    assert worst_z(draws, exact_posterior(lk, Dirichlet(2 * alpha))) > Z_LIMIT


@pytest.mark.parametrize("scale", [1, pytest.param(10**8, marks=pytest.mark.slow)])
@pytest.mark.parametrize("alpha", [1, 0.01])
def test_duplicate_columns_converge_and_are_named(alpha, scale, rng):
    rows, bins = [[1, 0.2, 1], [0.1, 1, 0.1]], Bins.categories(["coho", "chum", "pink"])
    lk = Likelihoods(rows, bins, weights=[60 * scale, 40 * scale])
    result = infer(lk, Dirichlet(alpha), method="hmc", max_samples=1500, rng=rng)
    assert worst_z(result.chains, exact_posterior(lk, Dirichlet(alpha))) < Z_LIMIT
    with pytest.warns(InputWarning, match="coho and pink"):
        assert len(result.check()) == 1


def test_proportional_columns_under_a_selection(rng):
    options = {"selection": [0.9, 0.5, 0.1], "selection_mode": "on_truth"}
    lk = Likelihoods([[1, 0.2, 1], [0.1, 1, 0.1]], weights=[600, 400], **options)
    prior = Dirichlet([0.05, 1, 0.3])
    draws = infer(lk, prior, method="hmc", target_ess=2000, rng=rng).chains
    assert worst_z(draws, exact_posterior(lk, prior)) < Z_LIMIT
