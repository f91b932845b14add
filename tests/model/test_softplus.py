"""The derivatives that gradient samplers rely on. A wrong one biases nothing, but stalls them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from binference.model.softplus import SoftPlus


@pytest.mark.parametrize("exponents", [[1, 2, 5], [0.02, 0.5, 3]], ids=["plain", "thin"])
def test_the_derivatives_match_finite_differences(exponents):
    softplus = SoftPlus(np.array([1, 4, 30]), np.array(exponents, float), np.array([0.1, 9, 500]))
    x, step = np.linspace(-12, 12, 49)[:, None] + np.zeros(3), 1e-5
    (y, stretch, bend), above, below = (softplus(x + shift) for shift in (0, step, -step))
    assert_allclose(stretch, (above[0] - below[0]) / (2 * step), rtol=1e-7)
    assert_allclose(bend, np.log(above[1] / below[1]) / (2 * step), atol=1e-8)
    assert_allclose(softplus.inverse(y), x, atol=1e-6)
