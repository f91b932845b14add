"""A measure's own derivative, which replaces the numerical one."""

import numpy as np
from numpy.testing import assert_allclose

from binference import Bins


def test_a_given_derivative_is_turned_with_a_decreasing_transform():
    bins = Bins([1, 2, 4], measure=(np.reciprocal, np.reciprocal, lambda z: -1 / z**2))
    assert_allclose(bins.measures[0].derivative([1, 3]), [1, 1 / 9])
