"""Autocorrelation functions, and the times that they sum to."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from binference._types import Array
from binference.convergence.layout import Moments, as_chains, per_variable, standardise

FIRST_LAGS = 16
MANY_CHAINS = 64
SOKAL_WINDOW = 5


def autocorr_function(chains: ArrayLike) -> Array:
    """Estimate the autocorrelation at every lag, pooled over the chains.

    Parameters
    ----------
    chains : array_like of shape (chain, draw, ...)
        Each chain is measured from its own mean, so use `rhat` to see whether they agree.

    Returns
    -------
    ndarray of shape (draw, ...)
        Starts at 1. NaN for a variable that moves in no chain.

    Examples
    --------
    >>> autocorr_function([[1, -1, 1, -1]])
    array([ 1.  , -0.75,  0.5 , -0.25])
    """
    chains = as_chains(chains)
    return per_variable(lambda block: _autocorrelation(block).T, chains, (chains.shape[1],))


def autocorr_time(chains: ArrayLike) -> Array:
    """Estimate the integrated autocorrelation time, with Sokal's window as in emcee.

    The sum stops at the first lag that is five times the running estimate. It falls short
    unless the chains are some 50 times longer than the answer; `ess` is the safer measure.

    Parameters
    ----------
    chains : array_like of shape (chain, draw, ...)

    Returns
    -------
    float or ndarray of shape (...)
        Draws per independent draw. NaN for a variable that moves in no chain.

    Examples
    --------
    >>> import numpy as np
    >>> draws = np.random.default_rng(0).normal(size=(4, 5000))
    >>> round(autocorr_time(draws.repeat(3, axis=1)))
    3
    """

    def windowed(block: Array) -> Array:
        # Over all lags the sum is zero, so some lag always qualifies.
        times = 2 * _autocorrelation(block).cumsum(axis=1) - 1
        window = np.argmax(np.arange(times.shape[1]) >= SOKAL_WINDOW * times, axis=1)
        return times[np.arange(len(times)), window]

    return per_variable(windowed, as_chains(chains))


def effective_size(moments: Moments) -> Array:
    """Return the effective sample size of split chains, as in Vehtari et al. (2021)."""
    size = moments.n_chains * moments.n_draws
    variance = moments.pooled_variance()
    n_lags = 2 * max((moments.n_draws - 1) // 2, 1)

    def summed(products: Array, which: Array | slice) -> tuple[Array, Array]:
        gap = moments.within[which, None] - products / size
        return _geyer_time(1 - gap / variance[which, None])

    # Chains that mix well need so few lags that dot products beat a Fourier transform.
    time, unfinished = summed(_first_products(moments, min(n_lags, FIRST_LAGS)), slice(None))
    if n_lags > FIRST_LAGS and unfinished.any():
        slow = np.flatnonzero(unfinished)
        time[slow], unfinished[slow] = summed(_products(moments.offsets[slow])[:, :n_lags], slow)
    # The published rule ignores what lies past the end of a half chain, runs low by about
    # 2 / n_draws, and under ten draws reads no lag at all. The scatter of the whole chains'
    # means has none of these faults, but is noisy unless the chains are many.
    if n_lags == 2 or moments.n_chains >= 2 * MANY_CHAINS:
        means = (moments.means[:, ::2] + moments.means[:, 1::2]) / 2
        scatter = means.var(axis=1, ddof=1) if means.shape[1] > 1 else np.nan
        short = unfinished | (n_lags <= FIRST_LAGS)
        time = np.where(short, np.maximum(time, 2 * moments.n_draws * scatter / variance), time)
    return np.where(variance == 0, size, size / np.maximum(time, 1 / np.log10(size)))


def _geyer_time(correlation: Array) -> tuple[Array, Array]:
    """Sum Geyer's initial monotone sequence, and say where it ran to the last pair of lags."""
    correlation[:, 0] = 1.0
    pairs = correlation[:, ::2] + correlation[:, 1::2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    stop = kept.sum(axis=1)
    rows = np.arange(len(pairs))
    even = correlation[rows, 2 * stop]
    # Half of the next pair steadies the estimate for antithetic chains.
    last = np.where(pairs[rows, stop] >= 0, even, np.maximum(even, 0))
    time = 2 * np.vecdot(np.minimum.accumulate(pairs, axis=1), kept) - 1 + last
    return time, stop == pairs.shape[1] - 1


def _first_products(moments: Moments, n_lags: int) -> Array:
    """Sum the lagged products of the offsets over all chains, for the first `n_lags` lags."""
    flat = moments.offsets.reshape(len(moments.offsets), -1)
    shifts = range(0, n_lags * moments.n_chains, moments.n_chains)
    return np.array([np.vecdot(flat[:, s:], flat[:, : flat.shape[1] - s]) for s in shifts]).T


def _products(offsets: Array) -> Array:
    """Sum the lagged products of the offsets over all chains, for every lag."""
    n_draws = offsets.shape[1]
    unit = 2 ** max(n_draws.bit_length() - 2, 1)
    padded = -(-2 * n_draws // unit) * unit  # a power of two times at most 8 transforms quickly
    spectra = np.fft.rfft(offsets, padded, axis=1)
    return np.fft.irfft(np.vecdot(spectra, spectra).real, padded)[:, :n_draws]


def _autocorrelation(block: Array) -> Array:
    products = _products(Moments(standardise(block - block[:, :1])[0]).offsets)
    return products / products[:, :1]
