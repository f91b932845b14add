"""Published posteriors, and chains that start far apart."""

import numpy as np
import pytest
from agreement import limit
from scipy import stats

from binference.convergence import mcse
from binference.mixtures import MFM, Poisson, Telescoping, infer_mixture

pytestmark = pytest.mark.slow


def excess(trace, values, expected, tolerance):
    """The largest error in a probability beyond `tolerance`, in Monte Carlo standard errors."""
    hits = (trace[..., None] == values).astype(float)
    return np.max((np.abs(hits.mean(axis=(0, 1)) - expected) - tolerance) / mcse(hits))


def test_the_galaxy_velocities_give_the_posterior_of_nmix(data, rng):
    """The table at full precision takes half a minute, and is in benchmarks/mixtures.py."""
    velocities = np.loadtxt(data / "mixture_galaxy" / "galaxy.csv", skiprows=1)
    table = np.loadtxt(data / "mixture_galaxy" / "nmix_posterior.csv", delimiter=",", skiprows=1)
    k, components, _, clusters, _ = table[2:10].T
    traces = infer_mixture(velocities, prior=MFM.richardson_green(), rng=rng).traces
    assert excess(traces["n_components"], k, components, 0.002) < limit(16)
    assert excess(traces["n_clusters"], k, clusters, 0.002) < limit(16)
    assert excess(traces["n_clusters"], k + 1, clusters, 0.002) > limit(16)


def test_the_eye_counts_give_the_published_posterior(data, rng):
    counts = np.loadtxt(data / "mixture_eye" / "eye.csv", skiprows=1)
    k = np.arange(1, 51)
    chances = stats.betanbinom(1, 4, 3).pmf(k - 1)
    cut = stats.rv_discrete(values=(k, chances / chances.sum()))
    prior = MFM(cut, "dynamic", stats.gamma(1, scale=0.5), Poisson())
    result = infer_mixture(counts, prior=prior, target_ess=2000, rng=rng)
    published = [0.01, 0.08, 0.12, 0.13, 0.12, 0.10, 0.08, 0.07, 0.05, 0.04]
    assert result.p_components[3:13] == pytest.approx(published, abs=0.03)
    assert result.n_components.mean() == pytest.approx(9.52, abs=0.7)
    assert result.p_clusters[5] == pytest.approx(0.261, abs=0.03)
    assert np.quantile(result.n_clusters, [0.25, 0.5, 0.75]).tolist() == [5, 6, 7]


def test_chains_from_1_and_from_30_components_agree_on_a_skewed_group(rng):
    values = stats.gamma(2).ppf((np.arange(250) + 0.5) / 250)
    few, many = (
        Telescoping(values, n_chains=16, start=start, rng=rng).run(25).traces["n_clusters"]
        for start in (1, 30)
    )
    for k in (2, 3):
        one, other = (few == k).astype(float), (many == k).astype(float)
        assert min(one.mean(), other.mean()) > 0.05
        assert abs(one.mean() - other.mean()) < limit(2) * np.hypot(mcse(one), mcse(other))


def test_every_start_finds_distant_groups_in_five_dimensions(rng):
    group = np.arange(300) // 100
    values = 12 * np.eye(5)[group] + rng.normal(size=(300, 5))
    result = Telescoping(values, n_chains=8, rng=rng).run(12)
    assert (np.median(result.traces["n_clusters"], axis=1) == 3).all()
    assert result.partition().labels.tolist() == group.tolist()
