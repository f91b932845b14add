"""The Gaussian fits behind Laplace and the bridge, on targets that are Gaussian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from binference.inference.proposal import fit_proposal
from binference.inference.whitened import _gaussian

MEAN, VARIANCES = np.array([1.0, -2.0, 0.5]), np.array([0.3, 1.0, 4.0])
GUESSES = pytest.mark.parametrize("guess", [np.ones(3), np.eye(3)], ids=["diagonal", "dense"])


def force(x):
    return (MEAN - x) / VARIANCES


def variances(root):
    return root**2 if root.ndim == 1 else (root**2).sum(axis=0)


@GUESSES
def test_a_proposal_finds_the_target(guess, rng):
    fit = fit_proposal(force, np.zeros(3), guess, rng)
    assert_allclose(fit.mean, MEAN, atol=0.01)
    assert_allclose(variances(fit.root), VARIANCES, rtol=0.01)


def test_a_proposal_does_not_run_to_where_the_force_is_lost(rng):
    def downhill(x):
        return np.where(x > -30, -1.0, np.nan)

    points = fit_proposal(downhill, np.zeros(1), np.ones(1), rng).draw(1000, np.inf, rng)[0]
    assert np.isfinite(downhill(points)).mean() > 0.2


@GUESSES
def test_forces_mend_the_moments_of_the_points(guess, rng):
    x = rng.standard_normal((2000, 3))
    mean, root = _gaussian(x, force(x), guess)
    assert_allclose(mean, MEAN, atol=0.02)
    assert_allclose(variances(root), VARIANCES, rtol=0.01)
