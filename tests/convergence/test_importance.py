import numpy as np
import pytest
from arviz_stats.base import array_stats as arviz
from numpy.testing import assert_allclose

from binference.convergence import psis


@pytest.mark.parametrize("size", [30, 101, 4000])
@pytest.mark.parametrize("shape", [0.1, 0.7, 3.0])
def test_psis_agrees_with_arviz(size, shape, rng):
    logs = shape * rng.exponential(size=size) + 1000
    logs[0] = -np.inf
    given = logs.copy()
    expected, expected_k = arviz.psislw(-logs)  # which takes log-likelihoods, to leave out
    smoothed, k_hat = psis(logs)
    assert_allclose(smoothed, expected, rtol=1e-8, atol=1e-10)
    assert_allclose(k_hat, expected_k, rtol=1e-8)
    assert np.array_equal(logs, given)


@pytest.mark.parametrize(
    ("logs", "k_hat"),
    [
        (np.zeros(100), -np.inf),
        (np.arange(10.0), np.inf),
        (np.r_[0.0, np.full(99, -np.inf)], np.inf),
        (-1e4 * np.arange(100.0), np.inf),
    ],
)
def test_weights_without_a_tail_are_only_normalised(logs, k_hat):
    smoothed, found = psis(logs)
    assert found == k_hat
    assert_allclose(np.exp(smoothed), np.exp(logs) / np.exp(logs).sum())


def test_zero_weights_stay_zero(rng):
    smoothed, _ = psis(np.r_[rng.normal(size=18), np.full(82, -np.inf)])
    assert np.isneginf(smoothed[18:]).all()


@pytest.mark.parametrize("logs", [[0, np.nan], [0, np.inf], [-np.inf], [], [[0.0]]])
def test_bad_weights_are_refused(logs):
    with pytest.raises(ValueError, match="log_weights"):
        psis(logs)
