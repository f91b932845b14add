"""Samples of rows against the sums over all of them."""

import numpy as np
from agreement import limit, mean_z
from numpy.testing import assert_allclose

from binference.rows import passes
from binference.rows.sampling import influential, thin
from binference.rows.store import Rows


def test_a_thinned_copy_keeps_the_total_and_the_heavy_rows(rng):
    weights = np.ones(10_000)
    weights[7777] = 10_001
    few = thin(Rows(np.arange(10_000.0)[:, None], weights), 200)
    assert_allclose(few.total, 20_000)
    assert_allclose(few.weights[few.values[:, 0] == 7777], 10_000, rtol=0.05)
    assert abs(len(few) - 100) <= 5  # each of five blocks rounds once


def test_a_shortlist_is_unbiased_and_holds_a_rare_row(rng):
    values = rng.random((5000, 3)) * [1, 1, 0]
    values[4321] = 0, 0, 1
    rows, rates = Rows(values, 1.0 + rng.integers(3, size=5000)), np.array([5e3, 5e3, 2])
    shifts = np.diag(np.sqrt(rates))
    total = np.vecdot(shifts @ rows.sum(passes.curvature, rates), shifts).mean()
    drawn = [influential(rows, rates, shifts, total, 300, phase) for phase in rng.random(200)]
    assert all(few.weights[few.values[:, 2] == 1] == rows.weights[4321] for few in drawn)
    assert 100 < np.mean([len(few) for few in drawn]) < 310
    sums = np.array([few.weights @ few.values[:, :2] for few in drawn])[None]
    exact = rows.weights @ values[:, :2]
    assert mean_z(sums, exact).max() < limit(2) < mean_z(sums, 1.05 * exact).min()
