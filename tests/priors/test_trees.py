import numpy as np
import pandas as pd
import pytest
from agreement import worst_z, z_limit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import binference as bi
from binference import Bins, Dirichlet, DirichletTree, GeneralizedDirichlet, PolyaTree
from binference.priors.intervals import Intervals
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
        (lambda: PolyaTree(0), "c must"),
        (lambda: PolyaTree(), "ordered"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make().bind(Bins.categories(3))


@pytest.mark.parametrize("alpha", [[1, 1], [0.3, 1e4], [1e4, 0.3]])
def test_posterior_matches_quadrature_and_not_another_tree(alpha, rng):
    prior = DirichletTree([[0, 2], 1], alpha)
    chains = bi.infer(ROWS, prior, method="hmc", rng=rng).chains
    assert worst_z(chains, exact_posterior(ROWS, prior)) < z_limit(3, 3)
    assert worst_z(chains, exact_posterior(ROWS, DirichletTree([[0, 1], 2], alpha))) > z_limit(3, 3)


@pytest.mark.slow
def test_salmon_by_reporting_unit(data, rng):
    folder = data / "gsi_chinook"
    units = pd.read_csv(folder / "collections.csv", index_col="collection")["repunit"]
    with np.load(folder / "loglik.npz") as file:
        names, rows = file["collection"], file["loglik"][file["fishery"] == "rec1"]
    lk = bi.Likelihoods.from_log(rows, Bins.categories(names))
    result = bi.infer(lk, DirichletTree.from_groups(units), rng=rng)
    share = result.samples[:, units[names].to_numpy() == "CentralValleyfa"].sum(axis=1)
    assert result.converged
    assert 0.790 < share.mean() < 0.848  # rubias's 95% interval, under its own prior
