import numpy as np
import pytest
from agreement import FALSE_ALARM
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from binference import Bins, Likelihoods
from binference.simulate import mock_1d

BINS = Bins([0, 0.5, 1.5, 3])
RHO = np.array([0.2, 0.3, 0.5])


@pytest.mark.parametrize("bins", [None, Bins.log(0.1, 10, 8), Bins([3, 2, 0])])
def test_the_catalogue_follows_its_truth(bins, rng):
    mock = mock_1d(bins=bins, rng=rng)
    truth = mock.truth
    assert_array_equal(truth.labels, mock.bins.index(truth.values))
    assert stats.binom.cdf(truth.counts, 5000, truth.rho).min() > FALSE_ALARM / 60
    assert stats.binom.sf(truth.counts - 1, 5000, truth.rho).min() > FALSE_ALARM / 60
    assert stats.kstest((mock.measurements - truth.values) / mock.sigma, "norm")[1] > FALSE_ALARM


def test_a_population_is_cut_to_the_bins():
    masses = np.diff(stats.norm(1, 1).cdf(BINS.edges[0]))
    truth = mock_1d(5, BINS, population=stats.norm(1, 1)).truth
    assert_allclose(truth.rho, masses / masses.sum())
    assert_allclose(mock_1d(5, BINS, population=[2, 3, 5]).truth.rho, RHO)


@pytest.mark.parametrize(
    ("selection", "mode"),
    [
        ([0.9, 0.5, 0.1], "on_truth"),
        (lambda z: 1 - z / 3, "on_truth"),
        (lambda x: x < 1.4, "on_measurement"),
    ],
)
def test_the_attached_selection_is_the_one_applied(selection, mode, rng):
    options = {"selection": selection, "selection_mode": mode, "sigma": (0.1, 0.6)}
    mock = mock_1d(20_000, BINS, population=RHO, rng=rng, **options)
    assert mock.likelihoods.selection.mode == mode
    detected = RHO * mock.likelihoods.selection.on_pieces(BINS)[1]
    assert stats.chisquare(mock.truth.counts, 20_000 * detected / detected.sum())[1] > FALSE_ALARM
    assert stats.chisquare(mock.truth.counts, 20_000 * RHO)[1] < FALSE_ALARM


def test_posteriors_give_back_the_likelihoods():
    mock = mock_1d(50, BINS, interim=stats.expon(), rng=0)
    back = Likelihoods.from_table(
        mock.posteriors, BINS, interim=mock.interim, interim_representation="mass"
    )
    assert_allclose(back.values, mock.likelihoods.values, atol=1e-12)
    assert_array_equal(mock.measurements, mock_1d(50, BINS, rng=0).measurements)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": -1}, "n must"),
        ({"sigma": (0.3, 0.1)}, "sigma"),
        ({"bins": Bins.categories(3)}, "bins"),
        ({"selection": 0.5}, "selection_mode"),
        ({"selection": 0.5, "selection_mode": "on_measurement"}, "function of the measured"),
        ({"selection": 0.0, "selection_mode": "on_truth"}, "selection"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mock_1d(**options)
