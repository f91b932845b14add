"""Chains rearranged for the diagnostics, as blocks of shape (variable, draw, chain).

With the chain last, a lag is one shift of a variable's flattened draws, so that an
autocovariance summed over the chains is a single dot product.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from binference._checks import as_float
from binference._types import Array

BLOCK_SIZE = 2**15
MIN_DRAWS = 4


def as_chains(chains: ArrayLike) -> Array:
    """Return `chains` as a float array of shape (chain, draw, ...)."""
    array = as_float(chains, "chains")
    if array.ndim < 2 or 0 in array.shape[:2]:
        raise ValueError(
            f"chains must have shape (chain, draw, ...) and hold a draw, not shape {array.shape}. "
            "For a single chain, pass chain[None]."
        )
    return array


def per_variable(
    statistic: Callable[[Array], ArrayLike], chains: Array, shape: tuple[int, ...] = ()
) -> Array:
    """Apply `statistic` to cache-sized blocks of variables, leaving NaN where it is undefined.

    `statistic` maps a block to an array of shape (*shape, variable), and the result has shape
    (*shape, ...).
    """
    n_chains, n_draws, *variables = chains.shape
    flat = chains.reshape(n_chains, n_draws, prod(variables))
    result = np.full((*shape, flat.shape[2]), np.nan)
    step = max(1, BLOCK_SIZE // (n_chains * n_draws))
    if n_draws >= MIN_DRAWS:
        for start in range(0, flat.shape[2], step):
            block = np.ascontiguousarray(flat[:, :, start : start + step].T)
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                values = statistic(block)
            missing = np.isnan(block).any(axis=(1, 2))
            result[..., start : start + step] = np.where(missing, np.nan, values)
    return result.reshape((*shape, *variables))[()]


def split(block: Array) -> Array:
    """Turn each chain into two neighbouring half chains, dropping an odd middle draw."""
    half = block.shape[1] // 2
    return np.stack([block[:, :half], block[:, -half:]], axis=-1).reshape(len(block), half, -1)


def standardise(block: Array) -> tuple[Array, Array]:
    """Shift and scale each variable into [-1, 1], and return it with the scales.

    A constant becomes exactly zero, and the squares of tiny draws do not underflow.
    """
    shifted = block - block[:, :1, :1]
    scale = np.abs(shifted).max(axis=(1, 2))
    return shifted / np.where(scale > 0, scale, 1.0)[:, None, None], scale


class Moments:
    """The chains' `means`, the draws' `offsets` from them, and the mean variance `within` them."""

    def __init__(self, block: Array) -> None:
        _, self.n_draws, self.n_chains = block.shape
        self.means = np.ones(self.n_draws) @ block / self.n_draws
        self.offsets = block - self.means[:, None]
        flat = self.offsets.reshape(len(block), -1)
        self.within = np.vecdot(flat, flat) / (self.n_chains * (self.n_draws - 1))

    def pooled_variance(self) -> Array:
        """Estimate the target's variance from within and between the chains."""
        return self.within * (1 - 1 / self.n_draws) + self.means.var(axis=1, ddof=1)
