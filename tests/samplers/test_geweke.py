"""Geweke's test: drawing data and population in turn must leave their joint prior unchanged.

Three objects in three measured bins make only ten catalogues. So each gets its own tuned kernel,
and thousands of independent replicates advance together.
"""

from itertools import product

import numpy as np
import pytest
from agreement import Z_LIMIT, dirichlet, limit, mean_z, worst_z

from binference import Dirichlet, Likelihoods, PopulationModel
from binference.samplers import HMC, NUTS, Gibbs
from binference.samplers.dynamics import State
from binference.samplers.sweep import Chains

N, ALPHA = 3, np.array([0.7, 1.0, 2.0])
RESPONSE = np.array([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.1, 0.2, 0.7]])
EFFICIENCY = np.array([1.0, 0.5, 0.2])
CATALOGUES = [counts for counts in product(range(N + 1), repeat=3) if sum(counts) == N]


def tuned_kernel(engine, counts, rng):
    seen = np.flatnonzero(counts)
    options = {"selection": EFFICIENCY, "selection_mode": "on_truth"}
    lk = Likelihoods(RESPONSE[seen], weights=np.take(counts, seen), **options)
    return engine(PopulationModel(lk, Dirichlet(ALPHA)), rng=rng)._tuned().kernel


def advance(engine, kernel, fractions, rng):
    """Make one transition from the given fractions."""
    detected = fractions * EFFICIENCY
    total = rng.standard_gamma(N + ALPHA.sum(), (len(fractions), 1))  # as `LogCounts` has it
    log_rates = np.log(total * detected / detected.sum(axis=1, keepdims=True))
    if engine is Gibbs:
        state = Chains(log_rates, None)
    else:
        target = kernel.moves.target
        state = kernel.moves.enter(State.at(target, target.coordinates.fold(log_rates)))
    rates = np.exp(kernel.step(state, rng)[1].log_rates) / EFFICIENCY
    return rates / rates.sum(axis=1, keepdims=True)


def measured(fractions, efficiency):
    chances = (fractions * efficiency) @ RESPONSE.T
    return chances / chances.sum(axis=1, keepdims=True)


def alternate(engine, kernels, efficiency, rng, n_rounds):
    """Return the first fractions, and the last with the catalogues that they were drawn from."""
    first = rng.dirichlet(ALPHA, 12_000)
    fractions = first.copy()
    for _ in range(n_rounds):
        counts = rng.multinomial(N, measured(fractions, efficiency))
        for catalogue, kernel in zip(CATALOGUES, kernels, strict=True):
            if (same := (counts == catalogue).all(axis=1)).any():
                fractions[same] = advance(engine, kernel, fractions[same], rng)
    return first, fractions, counts


@pytest.mark.parametrize(
    "engine", [Gibbs, *(pytest.param(e, marks=pytest.mark.slow) for e in (HMC, NUTS))]
)
def test_the_joint_distribution_is_kept_unless_the_simulator_differs(engine, rng):
    kernels = [tuned_kernel(engine, counts, rng) for counts in CATALOGUES]
    first, last, counts = alternate(engine, kernels, EFFICIENCY, rng, 12)
    assert np.corrcoef(first[:, 0], last[:, 0])[0, 1] < 0.1  # standing still would pass the rest
    assert worst_z(last[None], dirichlet(ALPHA)) < Z_LIMIT
    residuals = counts - N * measured(last, EFFICIENCY)
    products = (residuals[:, :, None] * last[:, None]).reshape(1, -1, 9)
    assert mean_z(products, 0).max() < limit(9)

    last = alternate(engine, kernels, EFFICIENCY**0.7, rng, 6)[1]
    assert worst_z(last[None], dirichlet(ALPHA)) > Z_LIMIT
