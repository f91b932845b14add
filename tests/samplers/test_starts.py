"""A minor mode in which one bin takes the objects of two others."""

import numpy as np
import pytest
from agreement import limit, mean_z

from binference import Dirichlet, Likelihoods, PopulationModel
from binference.samplers import HMC, starts
from binference.validation import exact_posterior

MODEL = PopulationModel(Likelihoods([[1, 0, 0.4], [0, 1, 0.4]], weights=[15, 15]), Dirichlet(0.03))


def share_in_the_minor_mode(rng):
    moves, x = HMC(MODEL, 2001, rng=rng)._start(rng)
    rates = np.exp(moves.target.coordinates.log_rates(x))
    return (rates[:, 2] > 0.9 * rates.sum(axis=1)).mean()


def test_some_of_the_usual_chains_start_in_it(rng, monkeypatch):
    assert 48 * share_in_the_minor_mode(rng) > 1
    monkeypatch.setattr(starts, "_REACH", 0)
    assert 48 * share_in_the_minor_mode(rng) < 1


@pytest.mark.slow
def test_it_gets_its_mass(rng):
    exact = exact_posterior(MODEL).mean[2]
    for stream in rng.spawn(6):
        chains = HMC(MODEL, rng=stream).run().chains[..., 2]
        assert mean_z(chains, exact) < limit(6) < mean_z(chains, 0.007)  # that of the major mode
