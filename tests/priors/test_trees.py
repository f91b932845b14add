import numpy as np
import pandas as pd
import pytest
from agreement import limit, mean_z, worst_z, z_limit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import binference as bi
from binference import Bins, Dirichlet, DirichletTree, GeneralizedDirichlet, PolyaTree
from binference.model.coordinates import log_posterior, posterior_gradient
from binference.priors.intervals import Intervals
from binference.samplers.target import Target
from binference.validation import exact_posterior

ROWS = bi.Likelihoods([[1, 0.4, 0.1], [0.2, 1, 0.5], [0, 0.3, 1]], weights=[9, 4, 2])


def mean(prior, bins):
    bound = prior.bind(bins)
    return bound.posterior_mean(np.zeros(bound.size))


@given(st.integers(2, 90), st.sampled_from([1.0, 1e4]), st.integers(0, 99))
def test_interval_sums_match_a_loop(size, spread, seed):
    rng = np.random.default_rng(seed)
    order, logs = rng.permutation(size), rng.normal(0, spread, size)
    ends = np.sort([rng.choice(size + 1, 2, replace=False) for _ in range(size)])
    weights, gradient = rng.normal(size=size), np.zeros(size)
    members = [order[start:stop] for start, stop in ends]
    for own, weight in zip(members, weights, strict=True):
        gradient[own] += weight * np.exp(logs[own] - logsumexp(logs[own]))
    intervals = Intervals(ends, order)
    assert_allclose(intervals.log_sum(logs), [logsumexp(logs[own]) for own in members], 1e-9, 1e-9)
    assert_allclose(intervals.log_sum_gradient(logs, weights), gradient, atol=1e-9)


def test_dirichlet_nests_in_stick_breaking_and_that_in_a_tree(rng):
    bins, rho = Bins.categories(4), rng.dirichlet(np.ones(4), 5)
    found = GeneralizedDirichlet([0.5, 2, 3]).bind(bins).log_density(rho)
    assert_allclose(found, stats.dirichlet([0.5, 2, 3, 3]).logpdf(rho.T))
    a, b, left = [0.5, 2, 3], [1, 7, 0.4], 1 - np.cumsum(rho, axis=1)[:, :3] + rho[:, :3]
    expected = (stats.beta(a, b).logpdf(rho[:, :3] / left) - np.log(left)).sum(axis=1)
    for prior in GeneralizedDirichlet(a, b), DirichletTree([0, [1, [2, 3]]], np.c_[a, b]):
        assert_allclose(prior.bind(bins).log_density(rho), expected)


def test_polya_tree_splits_and_mean(rng):
    rho, bins = np.array([0.2, 0.5, 0.3]), Bins([0, 1, 2, 5])
    expected = stats.beta(1.2, 4.8).logpdf(0.2) + stats.beta(6, 18).logpdf(0.625) - np.log(0.8)
    assert PolyaTree(3).bind(bins).log_density(rho) == pytest.approx(expected)
    assert_allclose(mean(PolyaTree(), Bins.log(1, 100, 7)), 1 / 7)
    base = rng.dirichlet(np.ones(11))
    assert_allclose(mean(PolyaTree(base=base), Bins.linear(0, 1, 11)), base)


def test_boundedness_and_the_clipped_mode():
    bins = Bins.categories(3)
    weak, firm = (DirichletTree([[0, 1], 2], [top, 1]).bind(bins) for top in (1, [2, 1]))
    assert weak.unbounded_density()
    assert not firm.unbounded_density()
    assert_allclose(weak.map_from_counts([0, 0, 3]), [0, 0, 1])
    assert weak.log_density([0, 0, 1]) == np.inf
    assert firm.log_density([0, 0, 1]) == pytest.approx(np.log(2))


def test_a_deep_chain_does_not_underflow(rng):
    bound = GeneralizedDirichlet(1, 1).bind(Bins.categories(20_000))
    logs = bound.sample_logs(2, rng)
    assert logs.min() < -15_000
    assert_allclose(bound.kernel_gradient(logs).sum(axis=1), bound.degree)
    assert bound.kernel_precision(logs[0], 0.5).ndim == 1


def test_groups_from_every_container():
    paths = {"a": ("N", "x"), "b": ("N", "x"), "c": ("N", "y"), "N": ("S", None)}
    bins, frame = Bins.categories(["N", "c", "b", "a"]), pd.DataFrame(paths).T
    for groups in paths, frame, pd.Series(paths):
        assert_allclose(mean(DirichletTree.from_groups(groups), bins) * 8, [4, 2, 1, 1])
    prior = DirichletTree.from_groups(frame[0], {"S": 1, "N": 3}, within=9)
    assert_allclose(mean(prior, bins), 0.25)


def test_pruning_and_refining_agree_with_the_dirichlet_prior():
    lk = bi.Likelihoods([[1, 0, 1, 1]], selection=[1, 0, 1, 1], selection_mode="on_truth")
    tree = bi.PopulationModel(lk, GeneralizedDirichlet(2)).bound_prior
    rho = [0.2, 0.3, 0.5]
    assert tree.log_density(rho) == pytest.approx(stats.dirichlet([2, 2, 2]).logpdf(rho))
    basis, rho = bi.Basis(Bins([0, 1, 2, 4]), 0, 2), np.arange(1, 7) / 21
    tree = GeneralizedDirichlet([1, 3], order=[2, 0, 1]).bind(basis)
    assert tree.log_density(rho) == pytest.approx(Dirichlet([3, 3, 1]).bind(basis).log_density(rho))


@pytest.mark.parametrize("prior", [GeneralizedDirichlet(), DirichletTree([[0]]), PolyaTree()])
def test_one_bin(prior):
    assert_allclose(prior.bind(Bins([0, 1])).sample(2), 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GeneralizedDirichlet([1, 1, 1]), "one fewer"),
        (lambda: GeneralizedDirichlet(1, 0), "b is not positive"),
        (lambda: GeneralizedDirichlet(order=[0, 1, 1]), "repeats"),
        (lambda: DirichletTree([0, 1]), "lacks the bins 2"),
        (lambda: DirichletTree([0, 1, 2, "x"]), "holds 'x'"),
        (lambda: DirichletTree([0, 1, 2, []]), "empty"),
        (lambda: DirichletTree([[0, 1], 2], [1, 1, 1]), "2 lists"),
        (lambda: DirichletTree({0: "a"}), "from_groups"),
        (lambda: DirichletTree.from_groups({0: "a", 1: np.nan}), "no unit"),
        (lambda: DirichletTree([0, 1, 2], [pd.Series({2: 5, 0: 1, 1: 1})]), "by position"),
        (lambda: PolyaTree(0), "c must"),
        (lambda: PolyaTree(), "ordered"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make().bind(Bins.categories(3))


@pytest.mark.parametrize(
    "alpha", [[1, 1], [0.3, 1e4], pytest.param([1e4, 0.3], marks=pytest.mark.slow)]
)
def test_posterior_matches_quadrature_and_not_another_tree(alpha, rng):
    prior = DirichletTree([[0, 2], 1], alpha)
    chains = bi.infer(ROWS, prior, method="hmc", rng=rng).chains
    assert worst_z(chains, exact_posterior(ROWS, prior)) < z_limit(3, 3)
    assert worst_z(chains, exact_posterior(ROWS, DirichletTree([[0, 1], 2], alpha))) > z_limit(3, 3)


@pytest.mark.parametrize("background", [None, bi.Background(0.1)])
def test_gradient_with_sliding_branches(background, rng):
    seen = {"selection": np.linspace(1, 0.2, 7), "selection_mode": "on_truth"}
    lk = bi.Likelihoods.from_gaussian(
        rng.normal(1, 0.5, 30), 0.5, Bins.linear(0, 7, 7), background=background, **seen
    )
    model = bi.PopulationModel(lk, PolyaTree(0.05))
    coordinates = Target(model, None, rng).coordinates
    y = coordinates.unfold(coordinates.start)[0] + rng.normal(0, 0.5, len(coordinates.start))
    assert len(y) > 11
    ahead, behind = (
        log_posterior(coordinates.chart, model.term, y + step * np.eye(len(y)))
        for step in (1e-5, -1e-5)
    )
    found = posterior_gradient(coordinates.chart, model.term, y[None])[0]
    assert_allclose(found, (ahead - behind) / 2e-5, 1e-4, 1e-4)


@pytest.mark.parametrize("counts", [[0] * 8, [30, 0, 4, 0, 0, 0, 0, 0]])
def test_weak_branches_slide_to_zero(counts, rng):
    bins, prior = Bins.linear(0, 1, 8), PolyaTree(0.02)
    lk = bi.Likelihoods(np.vstack([np.eye(8), np.ones(8)]), bins, weights=[*counts, 4])
    result = bi.infer(lk, prior, method="hmc", n_samples=100, check=False, rng=rng)
    logs = np.log(np.maximum(result.chains, 1e-300))
    right, wrong = (p.bind(bins).expected_logs(counts) for p in (prior, PolyaTree(0.025)))
    assert mean_z(logs, right).max() < limit(16) < mean_z(logs, wrong).max()
    assert result.diagnostics["ess_bulk"].min() > 0.02 * result.stats["n_steps"].sum()


def test_a_unit_gains_nothing_from_its_members(rng):
    units = dict(enumerate("a" * 20 + "bc"))
    for within in None, 5:
        rho = DirichletTree.from_groups(units, within=within).bind(Bins.categories(22))
        share = rho.sample(4000, rng)[:, :20].sum(axis=1)
        assert stats.kstest(share, stats.beta(1 / 3, 2 / 3).cdf).pvalue > 1e-4
        assert stats.kstest(share, stats.beta(20 / 22, 2 / 22).cdf).pvalue < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("within", [None, 1])
def test_salmon_by_reporting_unit(within, data, rng):
    folder = data / "gsi_chinook"
    units = pd.read_csv(folder / "collections.csv", index_col="collection")["repunit"]
    with np.load(folder / "loglik.npz") as file:
        names, rows = file["collection"], file["loglik"][file["fishery"] == "rec1"]
    lk = bi.Likelihoods.from_log(rows, Bins.categories(names))
    result = bi.infer(lk, DirichletTree.from_groups(units, within=within), rng=rng)
    share = result.samples[:, units[names].to_numpy() == "CentralValleyfa"].sum(axis=1)
    assert result.converged
    assert 0.790 < share.mean() < 0.848  # rubias's 95% interval, under its own prior
