"""Each pass over the rows against its formula, on dense and sparse blocks."""

import numpy as np
import pytest
from agreement import limit, mean_z
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from binference.rows import labels, passes
from binference.rows.store import BLOCK_ROWS, Rows

N, K = BLOCK_ROWS + 103, 5


@pytest.fixture(params=["dense", "dense weighted", "sparse", "sparse weighted"])
def case(request, rng):
    values = rng.random((N, K)) * (rng.random((N, K)) < 0.5)
    values[np.arange(N), rng.integers(K, size=N)] = 1
    weights = rng.integers(1, 4, N) if "weighted" in request.param else np.ones(N)
    rows = Rows(sparse.csr_array(values) if "sparse" in request.param else values, 1.0 * weights)
    return rows, values, weights, rng.dirichlet(np.ones(K), 3)


def test_value_slope_and_curvature(case):
    rows, values, weights, rates = case
    mixed = rates @ values.T
    assert_allclose(rows.sum(passes.log_likelihood, rates), np.log(mixed) @ weights)
    assert_allclose(rows.sum(passes.slope, rates), weights / mixed @ values)
    curvature = np.einsum("i,ij,ik", weights / mixed[0] ** 2, values, values)
    assert_allclose(rows.sum(passes.curvature, rates[0]), curvature)
    assert_allclose(rows.sum(passes.curvature_diagonal, rates[0], None), np.diag(curvature))


def test_responsibilities(case):
    rows, values, _, rates = case
    joint = rates[:, None] * values
    expected = (joint / joint.sum(axis=-1, keepdims=True)).mean(axis=0)
    groups = sparse.eye_array(K, format="csr")
    assert_allclose(rows.stack(passes.responsibilities, rates, groups), expected)


def test_label_counts_have_the_right_mean_and_variance(case, seed):
    rows, values, weights, rates = case
    chance = rates[0] * values / (values @ rates[0])[:, None]
    counts = rows.sum(labels.label_counts, np.tile(rates[0], (400, 1)), seed)
    assert_array_equal(counts.sum(axis=1), weights.sum())
    offset = (counts - weights @ chance)[None]
    assert mean_z(offset, 0).max() < limit(2 * K)
    assert mean_z(offset**2, weights @ (chance * (1 - chance))).max() < limit(2 * K)


@pytest.mark.parametrize("tiny", [1e-19, 1e-20, 1e-200])
def test_a_product_of_rows_does_not_underflow(tiny):
    rows = Rows(np.tile([1.0, 0.0], (160, 1)), np.ones(160))
    value = rows.sum(passes.log_likelihood, np.array([[tiny, 1.0], [0.5, 0.5]]))
    assert_allclose(value, 160 * np.log([tiny, 0.5]), rtol=1e-13)
