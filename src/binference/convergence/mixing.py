"""R-hat, effective sample sizes and Monte Carlo errors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from binference._checks import as_choice, as_count
from binference._types import Array
from binference.convergence.autocorrelation import effective_size
from binference.convergence.layout import Moments, as_chains, per_variable, split, standardise
from binference.convergence.ranks import RankedDraws


class Assessment(NamedTuple):
    """The R-hat and the bulk and tail effective sample sizes of each variable."""

    rhat: Array
    ess_bulk: Array
    ess_tail: Array


def assess(chains: ArrayLike, n_superchains: int | None = None) -> Assessment:
    """Compute R-hat and both effective sample sizes, from one sort of the draws.

    Parameters
    ----------
    chains : array_like of shape (chain, draw, ...)
    n_superchains : int, optional
        If given, use `nested_rhat` in place of `rhat`.

    Returns
    -------
    Assessment
        Three arrays of shape (...).

    Examples
    --------
    >>> import numpy as np
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000, 2))
    >>> draws[0, :, 1] += 3
    >>> assess(draws).rhat < 1.01
    array([ True, False])
    """
    chains = as_chains(chains)
    if n_superchains is not None:
        n_superchains = _as_superchains(n_superchains, len(chains))

    def statistics(block: Array) -> list[Array]:
        ranked = RankedDraws(block)
        bulk = Moments(ranked.bulk())
        return [_rank_rhat(ranked, bulk, n_superchains), effective_size(bulk), _tail_ess(ranked)]

    return Assessment(*per_variable(statistics, chains, (3,)))


def rhat(chains: ArrayLike) -> Array:
    """Compute the rank-normalised split R-hat of Vehtari et al. (2021).

    It is the larger of two values, which compare the locations and the widths of the chains'
    halves. Values above 1.01 mean that the chains disagree, or are short.

    Parameters
    ----------
    chains : array_like of shape (chain, draw, ...)

    Returns
    -------
    float or ndarray of shape (...)
        1 for a constant; NaN if a draw is NaN or the chains have fewer than four draws.

    Examples
    --------
    >>> import numpy as np
    >>> print(rhat(np.random.default_rng(0).normal(size=(4, 1000))).round(2))
    1.0
    """
    return _rhat(as_chains(chains), None)


def nested_rhat(chains: ArrayLike, n_superchains: int) -> Array:
    """Compute the nested R-hat of Margossian et al. (2024), for many short chains.

    It compares groups of chains, and is split, rank-normalised and folded like `rhat`. It sees
    an unfinished warm-up only if the chains of each group started from the same point.

    Parameters
    ----------
    chains : array_like of shape (chain, draw, ...)
    n_superchains : int
        The number of equal groups of consecutive chains, at least two.

    Returns
    -------
    float or ndarray of shape (...)
        1 for a constant; NaN if a draw is NaN or the chains have fewer than four draws.

    Examples
    --------
    >>> import numpy as np
    >>> print(nested_rhat(np.random.default_rng(0).normal(size=(256, 8)), 4).round(2))
    1.0
    """
    chains = as_chains(chains)
    return _rhat(chains, _as_superchains(n_superchains, len(chains)))


def ess(chains: ArrayLike, kind: str = "bulk") -> Array:
    """Estimate the effective sample size of all the chains together.

    This follows Vehtari et al. (2021), whose rule overrates short chains. The answer is
    therefore capped at what the scatter of the chains' means implies, if they have fewer than
    ten draws, or if there are 64 or more and they have under 38 draws or are still correlated
    at their last lag.

    Parameters
    ----------
    chains : array_like of shape (chain, draw, ...)
    kind : {"bulk", "tail", "mean"}
        For the normal scores of the draws, for the worse of the 5% and 95% quantiles, or for
        the draws as they are.

    Returns
    -------
    float or ndarray of shape (...)
        The number of draws for a constant. NaN if a draw is NaN, or the chains have fewer than
        four draws (ten, for a single chain).

    Examples
    --------
    >>> import numpy as np
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> print(ess(draws.repeat(5, axis=1)).round(-3))
    4000.0
    """
    statistics = {
        "bulk": lambda block: effective_size(Moments(RankedDraws(block).bulk())),
        "tail": lambda block: _tail_ess(RankedDraws(block)),
        "mean": lambda block: _mean_ess(standardise(block)[0]),
    }
    return per_variable(statistics[as_choice(kind, "kind", statistics)], as_chains(chains))


def mcse(chains: ArrayLike) -> Array:
    """Estimate the Monte Carlo standard error of the mean of all draws.

    Parameters
    ----------
    chains : array_like of shape (chain, draw, ...)

    Returns
    -------
    float or ndarray of shape (...)
        Zero for a constant; NaN where `ess` is, or if a draw is infinite.

    Examples
    --------
    >>> import numpy as np
    >>> print(mcse(np.random.default_rng(0).normal(size=(4, 2500))).round(3))
    0.01
    """

    def error(block: Array) -> Array:
        block, scale = standardise(block)
        return scale * block.std(axis=(1, 2), ddof=1) / np.sqrt(_mean_ess(block))

    return per_variable(error, as_chains(chains))


def _as_superchains(n_superchains: int, n_chains: int) -> int:
    n_superchains = as_count(n_superchains, "n_superchains", minimum=2)
    if n_chains % n_superchains:
        raise ValueError(
            f"n_superchains must divide the {n_chains} chains equally, but is {n_superchains}."
        )
    return n_superchains


def _rhat(chains: Array, n_superchains: int | None) -> Array:
    def statistic(block: Array) -> Array:
        ranked = RankedDraws(block)
        return _rank_rhat(ranked, Moments(ranked.bulk()), n_superchains)

    return per_variable(statistic, chains)


def _rank_rhat(ranked: RankedDraws, bulk: Moments, n_superchains: int | None) -> Array:
    folded = Moments(ranked.folded())
    return np.maximum(*(_scale_reduction(moments, n_superchains) for moments in (bulk, folded)))


def _scale_reduction(moments: Moments, n_superchains: int | None) -> Array:
    if n_superchains is None:
        within, total = moments.within, moments.pooled_variance()
    else:
        means = moments.means.reshape(len(moments.means), n_superchains, -1)
        within = moments.within + means.var(axis=2, ddof=1).mean(axis=1)
        total = within + means.mean(axis=2).var(axis=1, ddof=1)
    return np.where(total == 0, 1.0, np.sqrt(total / within))


def _tail_ess(ranked: RankedDraws) -> Array:
    return np.minimum(*(effective_size(Moments(indicator)) for indicator in ranked.tails()))


def _mean_ess(block: Array) -> Array:
    return effective_size(Moments(split(block)))
