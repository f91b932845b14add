import numpy as np
import pytest
from arviz_stats.base import array_stats as arviz
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from binference.convergence import (
    assess,
    autocorr_function,
    autocorr_time,
    ess,
    mcse,
    nested_rhat,
    rhat,
)

AXES = {"chain_axis": 0, "draw_axis": 1}


def autoregressive(rng, phi, shape=(4, 400, 6)):
    noise = rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - phi**2)
    return lfilter([1], [1, -phi], noise, axis=1)


def with_entries(rng, value, share):
    draws = autoregressive(rng, 0.3)
    draws[..., :3][rng.random(draws[..., :3].shape) < share] = value
    return draws


CASES = {
    "independent": lambda rng: autoregressive(rng, 0.0),
    "correlated": lambda rng: autoregressive(rng, 0.95),
    "antithetic": lambda rng: autoregressive(rng, -0.8),
    "shifted": lambda rng: autoregressive(rng, 0.3) + np.arange(4)[:, None, None],
    "scaled": lambda rng: autoregressive(rng, 0.3) * np.arange(1, 5)[:, None, None],
    "drifting": lambda rng: autoregressive(rng, 0.3) + np.linspace(0, 3, 400)[:, None],
    "repeats": lambda rng: autoregressive(rng, 0.3).repeat(rng.integers(1, 4, 400), axis=1),
    "counts": lambda rng: rng.poisson(2, (4, 100, 6)).astype(float),
    "tiny": lambda rng: autoregressive(rng, 0.3, (4, 10, 50)),
    "odd": lambda rng: autoregressive(rng, 0.5, (4, 37, 50)),
    "several blocks": lambda rng: autoregressive(rng, 0.5, (8, 1000, 19)),
    "-inf": lambda rng: with_entries(rng, -np.inf, 0.01),
    "nan": lambda rng: with_entries(rng, np.nan, 0.01),
    "three draws": lambda rng: autoregressive(rng, 0.0, (4, 3, 2)),
}


@pytest.mark.parametrize("case", CASES)
def test_diagnostics_agree_with_arviz(case, rng):
    draws = CASES[case](rng)
    superchains = np.arange(len(draws)) // 2
    with np.errstate(invalid="ignore"):
        expected = [
            arviz.rhat(draws, **AXES),
            arviz.ess(draws, method="bulk", **AXES),
            arviz.ess(draws, method="tail", prob=(0.05, 0.95), **AXES),
            arviz.ess(draws, method="mean", **AXES),
            arviz.mcse(draws, method="mean", **AXES),
            arviz.rhat_nested(draws, superchains, method="rank", **AXES),
        ]
    found = [rhat(draws), *(ess(draws, kind) for kind in ("bulk", "tail", "mean")), mcse(draws)]
    found.append(nested_rhat(draws, len(draws) // 2))
    assert_allclose(found, expected, rtol=1e-9)
    assert_allclose(assess(draws), expected[:3], rtol=1e-9)
    assert_allclose(assess(draws, len(draws) // 2).rhat, expected[-1], rtol=1e-9)


@pytest.mark.parametrize("n_draws", [4, 5, 9])
def test_rhat_of_the_shortest_chains_agrees_with_arviz(n_draws, rng):
    draws = rng.normal(size=(3, n_draws, 10))
    assert_allclose(rhat(draws), arviz.rhat(draws, **AXES))


@pytest.mark.parametrize("value", [0.0, 0.1, -np.inf])
def test_a_constant_has_converged(value):
    draws = np.full((4, 30), value)
    assert assess(draws) == assess(draws, 2) == (1, 120, 120)
    if np.isfinite(value):
        assert ess(draws, "mean") == arviz.ess(draws, method="mean", **AXES)
        assert mcse(draws) == 0


def test_chains_stuck_apart_have_not_converged():
    draws = np.arange(4.0)[:, None].repeat(100, axis=1)
    assert min(rhat(draws), nested_rhat(draws, 2)) > 1.5
    assert ess(draws) < 8


def test_mostly_infinite_draws_are_ranked(rng):
    draws = with_entries(rng, -np.inf, 0.7)
    assert_allclose(assess(draws)[1:], assess(np.exp(draws))[1:])
    assert np.isfinite(rhat(draws)).all()


@pytest.mark.parametrize("n_draws", [4, 8, 12, 20])
@pytest.mark.parametrize("phi", [0.0, 0.9, 0.99])
def test_many_short_chains_are_not_overrated(n_draws, phi, rng):
    lags = np.abs(np.subtract.outer(np.arange(n_draws), np.arange(n_draws)))
    exact = 256 / np.mean(phi**lags)
    found = ess(autoregressive(rng, phi, (256, n_draws, 40)))
    # One estimate scatters by sqrt(2 / 255) = 9%, so the mean of 40 by 1.4%.
    assert 0.85 < found.mean() / exact < 1.06


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(10, 60), st.integers(-250, 250))
def test_order_of_chains_and_units_do_not_matter(seed, n_chains, n_draws, exponent):
    draws = autoregressive(np.random.default_rng(seed), 0.5, (n_chains, n_draws, 2, 3))
    other = draws[::-1] * 2.0 ** (3 * exponent)
    assert_allclose(assess(other), assess(draws))
    assert_allclose(mcse(other), mcse(draws) * 2.0 ** (3 * exponent))
    assert rhat(draws).shape == (2, 3)
    assert isinstance(rhat(draws[..., 1, 2]), float)
    assert_allclose(rhat(draws[..., 1, 2]), rhat(draws)[1, 2])


@pytest.mark.parametrize("n_draws", [4, 33, 64])
def test_autocorr_function_is_the_plain_sum(n_draws, rng):
    draws = autoregressive(rng, 0.6, (3, n_draws))
    offsets = draws - draws.mean(axis=1, keepdims=True)
    plain = sum(np.correlate(chain, chain, "full")[n_draws - 1 :] for chain in offsets)
    assert_allclose(autocorr_function(draws), plain / plain[0], atol=1e-12)


def test_autocorr_time_of_an_autoregression(rng):
    exact, shape = (1 + 0.8) / (1 - 0.8), (8, 20_000)
    error = exact * np.sqrt(2 * (10 * exact + 1) / np.prod(shape))  # Sokal's estimate
    assert abs(autocorr_time(autoregressive(rng, 0.8, shape)) - exact) < 4 * error
    assert abs(autocorr_time(autoregressive(rng, 0.7, shape)) - exact) > 4 * error
    assert np.isnan(autocorr_time(np.full((2, 30), 0.1)))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"chain\[None\]"):
        rhat(np.zeros(10))
    with pytest.raises(ValueError, match="n_superchains must divide the 4 chains"):
        nested_rhat(np.zeros((4, 10)), 3)
    with pytest.raises(ValueError, match="kind must be one of"):
        ess(np.zeros((4, 10)), "median")
