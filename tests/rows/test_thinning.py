import numpy as np
import pytest
from agreement import limit
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from binference.rows import labels, thinning
from binference.rows.store import Rows


def pearson_z(counts, chances):
    expected = chances * counts.sum(axis=-1, keepdims=True)
    large = expected > 10
    statistic = ((counts - expected)[large] ** 2 / expected[large]).sum()
    return stats.norm.isf(stats.chi2.sf(statistic, large.sum()))


@pytest.mark.parametrize("spread", [0.3, 3.0])  # the second leaves most draws to the plain search
def test_each_draw_follows_its_own_rates(spread, rng):
    values, rates = rng.random((3, 60)) ** 6, np.exp(spread * rng.normal(size=(2, 60)))
    drawn = thinning.draw(np.tile(values, (200, 1)), np.tile(rates, (100, 1)), rng)
    counts = np.eye(60, dtype=np.int8)[drawn.reshape(100, 2, 200, 3)].sum(axis=(0, 2))
    chances = rates[:, None] * values / (rates @ values.T)[..., None]
    assert pearson_z(counts, chances) < limit(1) < pearson_z(counts, chances[::-1])


def test_wide_rows_and_similar_rates_are_counted_by_thinning(rng):
    values, rates = rng.random((300, 80)) ** 6, np.exp(0.1 * rng.normal(size=(2, 80)))
    batch = np.tile(rates, (300, 1))
    assert thinning.pays(values, batch)
    counts = Rows(values, np.ones(300)).sum(labels.label_counts, batch, 1).reshape(300, 2, 80)
    chances = (rates[:, None] * values / (rates @ values.T)[..., None]).mean(axis=1)
    total = counts.sum(axis=0)
    assert pearson_z(total, chances) < limit(1) < pearson_z(total, chances[::-1])


@given(st.integers(0, 2**32), st.integers(1, 100))
def test_no_object_takes_a_column_that_it_cannot_come_from(seed, width):
    rng = np.random.default_rng(seed)
    values = rng.random((40, width)) ** 50 * (rng.random((40, width)) < 0.2)
    values[np.arange(40), rng.integers(width, size=40)] = 1
    drawn = thinning.draw(values, np.exp(rng.uniform(-460, 0, (5, width))), rng)
    assert (values[np.arange(40), drawn] > 0).all()
