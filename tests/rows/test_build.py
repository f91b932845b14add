import numpy as np
import pytest
from scipy import sparse

from binference.rows import limits
from binference.rows.build import assemble, exponentiate


@pytest.mark.parametrize("given", [np.array, sparse.csr_array])
@pytest.mark.parametrize("stored", [None, True, False])
def test_chunks_add_up_to_the_whole(given, stored, rng):
    table = rng.random((50, 4)) * (rng.random((50, 4)) < 0.4)
    table[-3:] = 0
    values, log_scale = assemble(
        50, 4, lambda rows: (given(table[rows]), 2.0), sparse=stored, row_size=10_000
    )
    assert sparse.issparse(values) == (given is sparse.csr_array if stored is None else stored)
    values = sparse.csr_array(values).toarray()
    np.testing.assert_array_equal(values.max(axis=1), table.any(axis=1))
    np.testing.assert_allclose(values * np.exp(log_scale - 2)[:, None], table)
    np.testing.assert_array_equal(log_scale == -np.inf, ~table.any(axis=1))


@pytest.mark.parametrize("stored", [True, False])
def test_negligible_entries_become_zero(stored):
    table = np.array([[1, 1e-101, 1e-99]])
    values, _ = assemble(1, 3, lambda rows: (table, 0.0), sparse=stored)
    np.testing.assert_array_equal(sparse.csr_array(values).data, [1, 1e-99])


def test_exponentiate_keeps_the_scale_apart():
    block, log_scale = exponentiate(np.array([[-1e4, -1e4 - 1, -2e4], [-np.inf] * 3]))
    np.testing.assert_allclose(block, [[1, np.exp(-1), 0], [0, 0, 0]])
    assert log_scale[0] == -1e4


@pytest.mark.parametrize("stored", [True, False])
def test_the_size_limit_is_stated(stored, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 5)
    with pytest.raises(ValueError, match=r"6 numbers \(.* GB\), and the limit is 5"):
        assemble(2, 3, lambda rows: (np.ones((2, 3)), 0.0), sparse=stored)
