import numpy as np
import pytest
from numpy.testing import assert_allclose

from binference import Bins, Dirichlet, PopulationModel
from binference.rows.surrogate import Surrogate
from binference.samplers import HMC, target
from binference.simulate import mock_1d

MOCK = mock_1d(4000, Bins.linear(0, 1, 6), population=[3, 5, 4, 2, 1, 0.1], rng=0)
TERM = PopulationModel(MOCK.likelihoods).term
CENTRE = TERM.expand(4000 * MOCK.truth.rho)


def build(n_rows, rng):
    shifts = np.sqrt(CENTRE.rates) * rng.standard_normal((16, 6))
    return Surrogate(TERM, CENTRE, shifts, n_rows, rng), CENTRE.rates + shifts / 2


@pytest.mark.parametrize("n_rows", [3, 200, None])
def test_slope_and_curvature_are_exact_at_the_centre(n_rows, rng):
    surrogate, near = build(n_rows, rng)
    own = surrogate.expand(CENTRE.rates)
    assert_allclose(own.slope, CENTRE.slope)
    assert_allclose(own.curvature, CENTRE.curvature, atol=1e-12)
    step = 1e-3 * np.eye(6)
    slope = (surrogate.value(near[0] + step) - surrogate.value(near[0] - step)) / 2e-3
    assert_allclose(surrogate.gradient(near)[0], slope, rtol=1e-6)
    assert_allclose(surrogate.gradient(near.astype(np.float32))[0], slope, rtol=1e-4)


def test_more_rows_make_a_smaller_error(rng):
    errors = [
        np.std(surrogate.value(near) - TERM.value(near))
        for surrogate, near in (build(n_rows, rng) for n_rows in (3, 200, None))
    ]
    assert errors[0] > 5 * errors[1] > 1e-6 > errors[2]


@pytest.mark.parametrize("n_rows", [3, 200])
def test_the_surrogate_is_proper_far_from_its_centre(n_rows, rng):
    surrogate = build(n_rows, rng)[0]
    directions = rng.dirichlet(np.full(6, 0.3), 500) + 1e-12
    at_centre = surrogate.value(CENTRE.rates[None]) - 4000
    for total in (1e5, 1e8, 1e15):
        assert np.all(surrogate.value(total * directions) - total < at_centre - total / 2)


@pytest.mark.slow
def test_a_poor_surrogate_grows_unless_its_size_is_fixed(rng, monkeypatch):
    model = PopulationModel(mock_1d(3000, Bins.linear(0, 3, 15), rng=0).likelihoods, Dirichlet(1))
    monkeypatch.setattr(target, "surrogate_size", lambda term: 4)
    grown, fixed = (HMC(model, 16, surrogate_rows=n, rng=rng).run(20) for n in (None, 4))
    assert grown.info["surrogate_rows"] > 2 * fixed.info["surrogate_rows"]
    assert grown.stats["accepted"].mean() > max(0.6, fixed.stats["accepted"].mean())
