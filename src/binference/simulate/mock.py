"""What a simulation returns."""

from __future__ import annotations

from dataclasses import dataclass

from binference._types import Array
from binference.bins import Bins
from binference.inputs import Likelihoods


@dataclass(frozen=True, eq=False)
class Truth:
    """What a mock catalogue was made from.

    Attributes
    ----------
    rho : ndarray of shape (K,)
        The fractions of the population, before any selection.
    labels, values : ndarray of shape (N,)
        The true bin and the true value of each object in the catalogue.
    counts : ndarray of shape (K,)
        The histogram of `labels`, which `realized_counts` estimates.
    """

    rho: Array
    labels: Array
    values: Array
    counts: Array


@dataclass(frozen=True, eq=False)
class Mock:
    """A simulated catalogue.

    Attributes
    ----------
    likelihoods : Likelihoods
        Ready for `infer`, with any selection attached in the right mode.
    bins : Bins
    truth : Truth
    measurements, sigma : ndarray of shape (N,)
        The measured values, and the standard deviations of their errors.
    posteriors : ndarray of shape (N, K) or None
        Each object's probability of each bin under `interim`, without regard to selection.
    interim : ndarray of shape (K,) or None
        The mass of that prior in each bin.
    """

    likelihoods: Likelihoods
    bins: Bins
    truth: Truth
    measurements: Array
    sigma: Array
    posteriors: Array | None = None
    interim: Array | None = None

    def __repr__(self) -> str:
        return f"Mock({self.likelihoods!r})"
