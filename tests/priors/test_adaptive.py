"""The default prior's concentrations."""

import numpy as np
from numpy.testing import assert_allclose

from binference import Bins, GammaRates, Likelihoods, PopulationModel, infer


def alpha(data):
    return PopulationModel(data).bound_prior.alpha


def test_well_filled_categories_get_one_however_alike_their_columns():
    rows = np.eye(40) + 5
    assert (alpha(Likelihoods(rows, weights=np.arange(10, 50))) == 1).all()


def test_ordered_bins_get_less_only_where_the_data_cannot_resolve_them(rng):
    values, bins = rng.random(3000), Bins.linear(0, 1, 30)
    sharp, blurred = (
        alpha(Likelihoods.from_gaussian(rng.normal(values, sigma), sigma, bins))
        for sigma in (0.005, 0.2)
    )
    assert (sharp == 1).all()
    assert (blurred[3:-3] < 1).all()  # the outermost are fixed by what lies beyond them
    assert (blurred >= 0.2).all()


def test_a_long_tail_does_not_pull_the_mean():
    counts = np.rint(2000 * 0.8 ** np.arange(36))
    position = np.arange(36.0)

    def pull(bins):
        total = counts + alpha(Likelihoods(np.eye(36), bins, weights=counts))
        error = np.sqrt(np.cov(position, fweights=counts.astype(int)) / counts.sum())
        return (position @ total / total.sum() - position @ counts / counts.sum()) / error

    assert pull(Bins.linear(0, 1, 36)) < 0.55 < pull(Bins.categories(36))


def test_bare_gamma_rates_do_not_inflate_the_total():
    counts = np.random.default_rng(1).multinomial(100, np.full(100, 0.01))
    data = Likelihoods(np.eye(100), weights=counts)
    totals = (infer(data, prior, rng=0).total for prior in (GammaRates(), GammaRates(shape=1)))
    (low, high), (flat, _) = (np.quantile(total, [0.025, 0.975]) for total in totals)
    assert low < 100 < high < flat
    assert_allclose(high - low, 4 * np.sqrt(110), rtol=0.15)


def test_absent_look_alikes_get_no_whole_pseudo_object():
    """Six classes are present, and each has a twin that is hard to tell from it."""
    twins = np.kron(np.eye(6), [[0.7, 0.3], [0.3, 0.7]])
    data = Likelihoods(twins, weights=np.tile([70, 30], 6))
    assert np.all(alpha(data)[1::2] < 0.5)
    exact = Likelihoods(np.eye(12), weights=np.full(12, 10))
    assert_allclose(alpha(exact), 1)
