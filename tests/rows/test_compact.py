"""Sparse and tiled copies give the value of the rows that they copy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from binference.rows import compact
from binference.rows.store import Rows
from binference.rows.term import Design, FixedRows


def term_of(rng, n, width, reach, weighted=False):
    """Rows that are positive within `reach` columns of a random one."""
    near = np.abs(np.arange(width) - rng.integers(width, size=(n, 1))) <= reach
    weights = rng.integers(1, 4, n).astype(float) if weighted else np.ones(n)
    return FixedRows(Rows(rng.uniform(0.1, 1, near.shape) * near, weights), Design.identity(width))


def assert_same_value(copy, term, rng):
    rates = rng.uniform(0.1, 9, (3, term.size))
    assert_allclose(copy.value(rates), term.rows.weights @ np.log(term.rows.values @ rates.T))


@given(st.integers(1, 40), st.integers(0, 12), st.booleans())
def test_tiles_keep_every_entry(width, reach, weighted):
    rng = np.random.default_rng(width)
    term = term_of(rng, 300, width, reach, weighted)
    assert_same_value(compact.TiledRows(term, np.arange(width) * 8 // width), term, rng)


@pytest.mark.parametrize(
    ("width", "reach", "form"), [(200, 5, "sparse"), (100, 5, "tiled"), (100, 60, "same")]
)
def test_the_form_follows_the_zeros(width, reach, form, rng):
    term = term_of(rng, 22_000, width, reach)
    copy = compact.compacted(term)
    found = "same" if copy is term else "sparse" if copy.rows.is_sparse else "tiled"
    assert found == form
    assert copy is term or copy.cost < 0.6 * term.cost
    assert_same_value(copy, term, rng)


def test_rows_that_fill_much_of_the_memory_are_not_copied(rng, monkeypatch):
    term = term_of(rng, 300, 200, 5)
    monkeypatch.setattr(compact, "memory", lambda: 3 * term.rows.values.nbytes)
    assert compact.compacted(term) is term
