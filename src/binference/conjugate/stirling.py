"""The parts of a ratio of gamma functions, each free of cancellation.

Write log x! = x log x - x + remainder(x). The remainders are of order log x, so they can be
subtracted safely. The large terms are gathered by hand into an entropy or a deviance, which
are sums of terms of one sign. This is the saddle-point form of Loader (2000).
"""

from __future__ import annotations

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from binference._types import Array

SERIES_FROM = 15.0
STIRLING_SERIES = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
ARTANH_SERIES = tuple(1 / k for k in range(17, 1, -2))
SMALLEST = float(np.finfo(float).smallest_subnormal)


def factorial_remainder(x: Array) -> Array:
    """Return log x! - x log x + x, for x >= 0."""
    small, large = np.minimum(x, SERIES_FROM), np.maximum(x, SERIES_FROM)
    series = np.log(2 * np.pi * large) / 2 + np.polyval(STIRLING_SERIES, large**-2) / large
    return np.where(x < SERIES_FROM, gammaln(small + 1) - xlogy(small, small) + small, series)


def gamma_remainder(x: Array) -> Array:
    """Return log Gamma(x) - x log x + x, for x > 0."""
    return factorial_remainder(x) - np.log(x)


def entropy(x: Array) -> Array:
    """Return -sum(x log(x / sum(x))) over the last axis, for x >= 0."""
    is_top = np.arange(x.shape[-1]) == x.argmax(axis=-1)[..., None]
    others = np.where(is_top, 0.0, x)
    top, rest = np.maximum(x.max(axis=-1), SMALLEST), others.sum(axis=-1)
    # The largest share may round to one, so its logarithm comes from the sum of the others.
    minor = others * np.log(top + rest)[..., None] - xlogy(others, others)
    return xlog1py(top, rest / top) + minor.sum(axis=-1)


def deviance(x: Array, p: Array) -> Array:
    """Return sum(x log(x / m)) over the last axis, where m is p rescaled to the sum of x.

    `p` must be near the simplex. Its zeros count as the smallest positive number.
    """
    total = x.sum(axis=-1, keepdims=True)
    # The second term removes the effect of sum(p) != 1 without rounding p again.
    norm = p.sum(axis=-1, keepdims=True)
    return (
        _poisson_deviance(x, total, p).sum(axis=-1) - _poisson_deviance(total, total, norm)[..., 0]
    )


def _poisson_deviance(x: Array, total: Array, p: Array) -> Array:
    """Return x log(x / m) + m - x, where m = total * p."""
    gap = _minus_product(x, total, p)
    ratio = gap / np.maximum(2 * x - gap, SMALLEST)  # log(x / m) = 2 artanh(ratio)
    near = gap * ratio + 2 * x * ratio**3 * np.polyval(ARTANH_SERIES, ratio**2)
    log_x, log_total, log_p = (np.log(np.maximum(value, SMALLEST)) for value in (x, total, p))
    return np.where(np.abs(ratio) < 0.1, near, x * (log_x - log_total - log_p) - gap)


def _minus_product(x: Array, a: Array, b: Array) -> Array:
    """Return x - a * b without rounding the product first (Dekker 1971)."""
    a_high, b_high = ((value.view(np.int64) & -(2**27)).view(np.float64) for value in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return x - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low
