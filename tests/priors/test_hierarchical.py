import numpy as np
import pytest
from agreement import limit, mean_z
from scipy import stats
from scipy.special import softmax

import binference as bi
from binference import Bins, HierarchicalDirichlet
from binference.simulate import mock_1d

U = np.linspace(-8, 14, 300)


@pytest.mark.parametrize("counts", [[50, 3, 0, 0, 200, 1], [96, 104, 99, 110, 91, 100]])
def test_exact_counts_match_the_integral_over_the_concentration(counts, rng):
    counts, a = np.array(counts), np.exp(U)[:, None]
    evidence = stats.dirichlet_multinomial.logpmf(counts, a / np.full(6, 6), counts.sum())
    values = np.c_[U, (a / 6 + counts) / (a + counts.sum())]
    lk = bi.Likelihoods(np.eye(6), weights=counts)
    result = bi.infer(lk, HierarchicalDirichlet(), rng=rng)
    draws = np.c_[np.log(result.hyperparameters["concentration"]), result.samples]

    def worst(centre):
        expected = softmax(evidence + stats.norm(centre, 2).logpdf(U)) @ values
        return mean_z(draws.reshape(result.n_chains, -1, 7), expected).max()

    assert worst(np.log(6)) < limit(14) < worst(np.log(6) + 2)


def test_an_uncertain_base_matches_the_double_integral(rng):
    counts, reference, m = np.array([30, 4]), np.array([3, 6]), np.linspace(0.002, 0.998, 250)
    alpha = np.exp(U)[:, None, None] * np.c_[m, 1 - m]
    logs = stats.betabinom.logpmf(counts[0], counts.sum(), alpha[..., 0], alpha[..., 1])
    logs += stats.norm(np.log(2), 2).logpdf(U)[:, None] + stats.beta(*reference + 1).logpdf(m)
    weights = softmax(logs)
    lk = bi.Likelihoods(np.eye(2), weights=counts)
    result = bi.infer(lk, HierarchicalDirichlet(reference=reference), rng=rng)
    found = result.hyperparameters
    chains = np.c_[np.log(found["concentration"]), found["base"][:, 0]]
    chains = chains.reshape(result.n_chains, -1, 2)
    assert mean_z(chains, [weights.sum(1) @ U, weights.sum(0) @ m]).max() < limit(2)
    assert mean_z(chains, [np.log(2), 4 / 11]).max() > limit(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "sigma", "population"), [(5000, 0.04, None), (5000, 0.2, None), (500, 0.12, "sparse")]
)
def test_noisy_rows_converge(n, sigma, population, rng):
    population = population and stats.norm(0.7, 0.2)
    lk = mock_1d(n, sigma=sigma, population=population, rng=rng).likelihoods
    result = bi.infer(lk, HierarchicalDirichlet(), rng=rng)
    assert result.converged
    assert result.stats["divergences"].mean() < 1e-3


def test_nothing_to_infer_leaves_a_dirichlet_prior():
    assert HierarchicalDirichlet(8).bind(Bins([0, 1, 4])).alpha == pytest.approx([2, 6])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base": [1, 1], "reference": [1, 1]}, "not both"),
        ({"beta": 1}, "reference"),
        ({"concentration": -1}, "concentration"),
        ({"reference": [1, -1]}, "non-negative"),
        ({"reference": [1, 0], "beta": 0}, "not positive"),
        ({"base": [1, 0]}, "no mass"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        HierarchicalDirichlet(**arguments).bind(Bins([0, 1, 2]))
