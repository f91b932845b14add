"""Likelihood rows by scipy.integrate, one entry at a time."""

import numpy as np
from scipy import integrate, sparse

from binference.bins import Basis, Bins

LINES = {
    "unequal": Bins([0.05, 0.1, 0.35, 0.4, 0.7, 0.95]),
    "log": Bins.log(0.05, 0.95, 4),
    "descending": Bins([0.9, 0.5, 0.4, 0.1]),
    "masked": Bins([0.05, 0.3, 0.5, 0.6, 0.9], mask=[True, False, True, True]),
}
BASES = {f"{name}-{order}": Basis(b, order=order) for name, b in LINES.items() for order in (0, 1)}


def absolute(rows):
    """The rows of a Likelihoods or a Converted with their scale put back."""
    values = rows.values.toarray() if sparse.issparse(rows.values) else rows.values
    return values * np.exp(rows.log_scale)[:, None]


def shapes(t, order):
    return np.array([2 - 2 * t, 2 * t]) if order else np.ones(1)


def rows_1d(f, basis, breaks=()):
    """Average f(z), which gives a value per object, under each piece."""
    cells, measure = basis.cells, basis.cells.measures[0]
    u = measure.forward(cells.edges[0])
    # quad_vec's tolerance is relative to the largest entry, so give every object the same scale.
    probes = np.linspace(u[:-1], u[1:], 12)[:, cells.axis_index[0]].ravel()
    scale = np.max([np.atleast_1d(f(z)) for z in measure.inverse(probes)], axis=0)[:, None]
    scale = np.ones(1) if len(breaks) else scale
    columns = []
    for i in cells.axis_index[0]:
        start, step = u[i], u[i + 1] - u[i]

        def integrand(t, start=start, step=step):
            z = measure.inverse(np.array(start + t * step))
            return np.outer(f(z), shapes(t, basis.order)) / scale

        cuts = [t for t in (measure.forward(np.array(breaks, float)) - start) / step if 0 < t < 1]
        columns.append(integrate.quad_vec(integrand, 0, 1, epsrel=1e-11, points=cuts or None)[0])
    return np.hstack(columns) * scale


def rows_2d(f, basis, nodes=60):
    """The same on a grid, by a fixed Gauss rule far finer than the functions under test."""
    cells = basis.cells
    u = [m.forward(e) for m, e in zip(cells.measures, cells.edges, strict=True)]
    columns = []
    for index in zip(*cells.axis_index, strict=True):

        def position(axis, t, index=index):
            start, stop = u[axis][index[axis] : index[axis] + 2]
            return cells.measures[axis].inverse(start + t * (stop - start))

        def inner(s, t, position=position):
            z = np.stack(np.broadcast_arrays(position(0, s)[:, None], position(1, t)), axis=-1)
            first, second = (
                np.reshape(shapes(x, basis.order), (basis.order + 1, -1)) for x in (s, t)
            )
            return f(z)[:, None, None] * first[:, None, :, None] * second[:, None, :]

        def outer(s, inner=inner):
            return integrate.fixed_quad(lambda t: inner(s, t), 0, 1, n=nodes)[0]

        cell = integrate.fixed_quad(outer, 0, 1, n=nodes)[0]
        columns.append(cell.reshape(len(cell), -1))
    return np.hstack(columns)


def assert_rows(found, expected, rtol=1e-5, floor=1e-11):
    """Compare each entry, down to `floor` times its row's peak."""
    peak = expected.max(axis=1, keepdims=True)
    np.testing.assert_allclose(absolute(found) / peak, expected / peak, rtol=rtol, atol=floor)
