import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad

from binference.bins import Basis, Bins

GRID = Bins.grid([1, 2, 8], [3, 1, 0], measure=["log", None], mask=[[True, False], [True, True]])


@pytest.mark.parametrize("bins", [Bins([0, 1, 3, 7]), Bins.log(50, 1, 3), GRID], ids=repr)
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("resolution", [1, 3])
def test_masses_shares_and_areas_fit_together(bins, order, resolution):
    basis = pickle.loads(pickle.dumps(Basis(bins, order, resolution)))
    assert_allclose(basis.masses.sum(axis=0), 1)
    assert_allclose(basis.shares.sum(axis=1), 1)
    assert_allclose(basis.masses @ basis.areas, bins.widths)
    assert_allclose(bins.widths @ basis.shares, basis.areas)
    assert_array_equal(basis.piece_bin, bins.index(basis.cells.centers)[basis.piece_cell])


def test_hats_are_cut_to_the_mask():
    basis = Basis(GRID, order=1)
    assert_array_equal(basis.grid_index, [0, 1, 3, 4, 5, 6, 7, 8])
    assert_array_equal(basis.grid_index[basis.piece_component[:4]], [0, 1, 3, 4])
    # The mean of a coordinate under a piece is a third of the way from its corner.
    assert_allclose(basis.average(lambda z: z[:, 1])[:4], [7 / 3, 5 / 3] * 2)
    assert_allclose(basis.average(lambda z: np.log2(z[:, 0]))[:4], np.repeat([1 / 3, 2 / 3], 2))


@pytest.mark.parametrize(
    "f", [np.sin, lambda z: z > 2.0001, lambda z: abs(z - 2.0001), lambda z: z >= 5], ids=range(4)
)
def test_average_agrees_with_quad(f):
    basis = Basis(Bins([1, 2, 5, 30], "log"), order=1)
    u, expected = basis.knots[0], []
    for a, b in pairwise(u):
        kink = np.clip((np.log(2.0001) - a) / (b - a), 1e-9, 1 - 1e-9)
        for shape in (lambda t: 2 - 2 * t, lambda t: 2 * t):
            integrand = lambda t: shape(t) * f(np.exp(a + t * (b - a)))  # noqa: B023, E731
            expected.append(quad(integrand, 0, 1, points=[kink])[0])
    assert_allclose(basis.average(f), expected, atol=1e-8)


def test_average_of_steps_on_a_grid():
    basis = Basis(Bins.grid([0, 1, 2], [0, 1]))
    assert_allclose(basis.average(lambda z: z[:, 0] > 0.123), [0.877, 1], atol=1e-7)
    disc = basis.average(lambda z: np.hypot(*z.T) < 1)
    assert_allclose(disc, [np.pi / 4, 0], atol=1e-4)


def test_categories_have_only_the_trivial_basis():
    bins = Bins.categories(["a", "b"])
    basis = Basis.coerce(bins)
    assert (basis.trivial, basis.size, basis.knots) == (True, 2, ())
    assert_array_equal(basis.masses.toarray(), np.eye(2))
    assert_array_equal(basis.average(lambda label: label == "b"), [0, 1])
    with pytest.raises(ValueError, match="ordered"):
        Basis(bins, order=1)
    with pytest.raises(TypeError, match=r"Bins\(edges\)"):
        Basis.coerce([0, 1, 2])
