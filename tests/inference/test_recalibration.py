import numpy as np
import pytest
from agreement import limit
from scipy.special import expit

from binference import Dirichlet, Likelihoods, infer

N_DRAWS, N_ERRORS = 4000, 256


@pytest.mark.parametrize("error", [[0.15, 0, 0], [0, 0.1, 0]], ids=["temperature", "bias"])
def test_the_draws_are_widened_by_as_much_as_a_refit_moves(error, rng):
    first = expit(2 * rng.normal(np.where(rng.random(20_000) < 0.8, 1, -1)))
    rows = np.column_stack([first, 1 - first])
    refits = [
        infer(Likelihoods(rows ** (1 + e) * np.exp(d)), method="map").rho[0]
        for e, *d in np.outer([0.1, -0.1], error)
    ]
    moved = 5 * abs(refits[0] - refits[1])

    data = Likelihoods(rows)
    data._converted.meta["recalibration"] = np.outer(error, error)
    options = {"method": "laplace", "n_samples": N_DRAWS, "rng": rng, "check": False}
    exact, widened = (infer(data, Dirichlet(1), fix_inputs=f, **options) for f in (True, False))
    ratios = np.array([widened.std[0], exact.std[0]]) / np.hypot(exact.std[0], moved)
    z = np.abs(ratios - 1) * np.sqrt(2 * N_ERRORS)
    assert z[0] < limit(2) < z[1]
    assert widened.approximate
