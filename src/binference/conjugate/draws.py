"""Gamma and Dirichlet draws as logarithms, which do not underflow."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from binference._checks import as_count
from binference._types import Array, Seed
from binference.conjugate.arguments import as_vectors, at_least

SMALLEST_SHAPE = 1e-305  # below this, even the logarithm of a draw can overflow


def log_gamma_draws(
    shape: ArrayLike, size: int | tuple[int, ...] | None = None, rng: Seed = None
) -> Array:
    """Draw the logarithms of Gamma(shape, 1) variables.

    Parameters
    ----------
    shape : array_like
        At least 1e-305.
    size : int or tuple of int, optional
        The shape of the whole result, as in NumPy. By default, that of `shape`.
    rng : int, SeedSequence or Generator, optional

    Returns
    -------
    float or ndarray
        Always finite, whereas half of the plain draws are zero at a shape of 0.001.

    Examples
    --------
    >>> import numpy as np
    >>> print(np.isfinite(log_gamma_draws(1e-3, 1000, rng=0)).all())
    True
    """
    shape = _as_shapes(shape, "shape")
    return _log_gammas(shape, shape.shape if size is None else _as_size(size), rng)


def log_dirichlet_draws(
    alpha: ArrayLike, size: int | tuple[int, ...] | None = None, rng: Seed = None
) -> Array:
    """Draw the logarithms of Dirichlet(alpha) fractions.

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Concentrations of at least 1e-305.
    size : int or tuple of int, optional
        The leading axes of the result. By default, those of `alpha`.
    rng : int, SeedSequence or Generator, optional

    Returns
    -------
    ndarray of shape (..., K)
        Always finite; the exponentials sum to one.

    Examples
    --------
    >>> import numpy as np
    >>> np.exp(log_dirichlet_draws([1e-3, 1e-3, 1], 2, rng=0)).sum(axis=-1)
    array([1., 1.])
    """
    (alpha,) = as_vectors(alpha=_as_shapes(alpha, "alpha"))
    full = alpha.shape if size is None else (*_as_size(size), alpha.shape[-1])
    return log_softmax(_log_gammas(alpha, full, rng), axis=-1)


def _log_gammas(shape: Array, size: tuple[int, ...], rng: Seed) -> Array:
    """Use Gamma(a) = Gamma(a + 1) U^(1 / a), where -log U is exponential."""
    rng = np.random.default_rng(rng)
    return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape


def _as_shapes(values: ArrayLike, name: str) -> Array:
    return at_least(SMALLEST_SHAPE, values, name, "It must be from 1e-305 to 2.5e+305.")


def _as_size(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(as_count(length, "size", minimum=0) for length in np.atleast_1d(size).tolist())
