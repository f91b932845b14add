import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from binference.bins import Bins
from binference.inputs.background import MAX_GROUPS, Background


def on_all(background, size):
    return background.on_measured(Bins.categories(size), np.full(size, True), np.arange(size))


def test_the_count_is_free_fixed_or_constrained():
    assert (Background(1).fixed, Background(1).gamma) == (None, (0.5, 0))
    assert Background(1, count=7).fixed == Background(1, count=7, sd=0).fixed == 7
    shape, rate = Background(1, count=7, sd=2).gamma
    assert_allclose(stats.gamma(shape, scale=1 / rate).stats(), [7, 4])
    assert Background(1, off_count=0, off_scale=0.25).gamma == (0.5, 4)


def test_densities_are_copied_and_may_be_zero_or_logarithms():
    logs = np.array([-1e4, -np.inf])
    background = Background(logs, log=True)
    logs[:] = 0
    assert_allclose(background.log_likelihood, [-1e4, -np.inf])
    assert_allclose(Background([np.e, 0]).log_likelihood, [1, -np.inf])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Background([1, -2]), r"density is negative.*\[1\] = -2.*log=True"),
        (lambda: Background(np.ones((2, 2))), "one per object"),
        (lambda: Background(1, sd=1), "Pass both"),
        (lambda: Background(1, count=[1, 2]), "count must be one"),
        (lambda: Background(1, off_count=3), "off_scale"),
        (lambda: Background(1, count=1, off_count=3, off_scale=1), "Pass one"),
        (lambda: Background(1, name=3), "name"),
        (lambda: Background.from_template([1, 2]).log_likelihood, "from_binned"),
        (lambda: on_all(Background.from_template([1, -2]), 2), "negative.*bin 1"),
        (lambda: on_all(Background.from_template([0, 0]), 2), "zero in every bin"),
        (lambda: on_all(Background.from_off_source([1, 0.3], 1), 2), "unscaled"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_template_and_its_count_are_cut_to_the_bins_in_use():
    where = Bins.categories(4), np.array([True, True, True, False]), np.array([0, 2])
    (fixed,) = Background.from_template([1, 1, 2, 4], count=80).on_measured(*where)
    assert_allclose(np.exp(fixed.log_likelihood), [0.25, 0.5])
    assert fixed.fixed == 40
    (loose,) = Background.from_template([1, 1, 2, 4], count=80, sd=8).on_measured(*where)
    assert_allclose(loose.gamma, Background(1, count=40, sd=4).gamma)
    assert Background.from_template([0, 0, 0, 4]).on_measured(*where) == []


def test_well_filled_off_source_bins_each_have_their_own_poisson_constraint():
    parts = on_all(Background.from_off_source([30, 500, 12], 0.5), 3)
    assert [part.gamma for part in parts] == [(30, 2), (500, 2), (12, 2)]
    assert_allclose(np.exp([part.log_likelihood for part in parts]), np.eye(3))


@given(st.integers(0, 99), st.integers(1, 1500), st.sampled_from([0.0, 0.2, 5.0, 100.0]))
def test_off_source_components_cover_each_bin_once_and_keep_the_total(seed, size, mean):
    counts = np.random.default_rng(seed).poisson(mean, size)
    parts = on_all(Background.from_off_source(counts, 0.1), size)
    shapes = np.exp([part.log_likelihood for part in parts])
    assert len({part.name for part in parts}) == len(parts) <= MAX_GROUPS
    assert np.all(np.count_nonzero(shapes, axis=0) == 1)
    assert_allclose(shapes.sum(axis=1), 1)
    assert sum(int(part.gamma[0]) for part in parts) == counts.sum()
