"""The leapfrog integrator on densities whose flow is known."""

from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose

from binference.samplers.dynamics import Metric, State, trajectory

COVARIANCE = np.array([[4.0, 1.0], [1.0, 0.5]])
MEAN, PRECISION = np.array([3.0, -1.0]), np.linalg.inv(COVARIANCE)
GAUSSIAN = SimpleNamespace(
    value=lambda x: -0.5 * np.vecdot((x - MEAN) @ PRECISION, x - MEAN),
    force=lambda x: (MEAN - x) @ PRECISION,
)
SKEWED = SimpleNamespace(value=lambda x: (x - np.exp(x)).sum(-1), force=lambda x: 1 - np.exp(x))
STEPS = np.array([0.01, 0.5, 1.0, 1.8])


def test_a_matching_gaussian_is_rotated_exactly(rng):
    x, momentum = rng.normal(size=(2, 4, 2))
    start = State.at(GAUSSIAN, x)
    end, _, error = trajectory(GAUSSIAN, start, momentum, Metric(COVARIANCE), STEPS, 3)
    angle = 3 * STEPS[:, None]
    expected = MEAN + (x - MEAN) * np.cos(angle) + momentum @ COVARIANCE * np.sin(angle)
    assert_allclose(end.x, expected)
    assert_allclose(error, 0, atol=1e-10)


def test_any_trajectory_is_reversible(rng):
    (x, momentum), metric = rng.normal(size=(2, 4, 2)) / 2, Metric(COVARIANCE / 4)
    end, final, error = trajectory(SKEWED, State.at(SKEWED, x), momentum, metric, STEPS, 3)
    back, returned, undone = trajectory(SKEWED, end, -final, metric, STEPS, 3)
    assert np.abs(error).max() > 0.01
    assert_allclose([back.x, -returned], [x, momentum], atol=1e-8)
    assert_allclose(undone, -error, atol=1e-8)
