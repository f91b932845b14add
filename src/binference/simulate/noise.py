"""The errors of simulated measurements."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr, owens_t

from binference._checks import as_float
from binference._types import Array
from binference.bins import Bins
from binference.inputs import Likelihoods

_OUTLIER_SCALE = 5.0
_SIZES = 64  # points over which the range of sigma is averaged


class Noise:
    """Independent skew-normal errors of mean zero on each axis, of which a share are wider."""

    def __init__(self, sigma: Any, skew: Any, outliers: Any, ndim: int) -> None:
        ends = as_float(sigma, "sigma")
        ends = ends if ndim > 1 and ends.shape == (ndim, 2) else np.tile(ends.ravel(), (ndim, 1))
        if ends.shape[1] not in (1, 2) or not all(0 < e[0] <= e[-1] < np.inf for e in ends):
            raise ValueError(
                f"sigma must be a positive number or a range (low, high), not {sigma!r}."
            )
        if np.ndim(skew) or not abs(as_float(skew, "skew")) <= 100:
            raise ValueError(f"skew must be one number from -100 to 100, not {skew!r}.")
        self.low, self.high = ends[:, 0], ends[:, -1]
        self.skew, self.outliers = float(skew), as_share(outliers, "outliers")
        self._delta = self.skew / np.hypot(1, self.skew)
        self._mean = self._delta * np.sqrt(2 / np.pi)
        self._std = np.sqrt(1 - self._mean**2)
        parts = ((1 - self.outliers, 1.0), (self.outliers, _OUTLIER_SCALE))
        self._parts = [(share, scale) for share, scale in parts if share]
        self.reach = 8 * self.high * self._parts[-1][1]

    def draw(self, z: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return measurements of the true values `z`, and their nominal standard deviations."""
        sigma, errors = rng.uniform(self.low, self.high, z.shape), rng.standard_normal(z.shape)
        if self.skew:
            folded = self._delta * np.abs(rng.standard_normal(z.shape))
            errors = (folded + np.sqrt(1 - self._delta**2) * errors - self._mean) / self._std
        if self.outliers:
            errors *= np.where(rng.random(z.shape) < self.outliers, _OUTLIER_SCALE, 1)
        return z + sigma * errors, sigma

    def cdf(self, errors: Array, axis: int = 0) -> Array:
        """Return the distribution of the errors on one axis, averaged over their sizes."""
        low, high = self.low[axis], self.high[axis]
        sizes = low + (high - low) * (np.arange(_SIZES) + 0.5) / _SIZES if high > low else [low]
        total = np.zeros(errors.shape)
        for size in sizes:
            for share, scale in self._parts:
                y = errors * self._std / (size * scale) + self._mean
                total += share * (ndtr(y) - (2 * owens_t(y, self.skew) if self.skew else 0))
        return total / len(sizes)

    def likelihoods(self, measured: Array, sigma: Array, bins: Bins) -> Likelihoods:
        """Return the rows of an analysis that knows these errors."""
        if not (self.skew or self.outliers):
            return Likelihoods.from_gaussian(measured, sigma, bins)
        columns = np.column_stack([measured, sigma]).T
        return Likelihoods.from_density(
            self._log_likelihood, bins, "likelihood", args=tuple(columns), log=True
        )

    def _log_likelihood(self, z: Array, *columns: Array) -> Any:
        ndim = len(self.low)
        axes = [z] if ndim == 1 else np.moveaxis(z, -1, 0)
        triples = zip(axes, columns[:ndim], columns[ndim:], strict=True)
        return sum(self._log_density(x - true, sigma) for true, x, sigma in triples)

    def _log_density(self, errors: Array, sigma: Array) -> Any:
        terms = []
        for share, scale in self._parts:
            width = sigma * scale / self._std
            y = errors / width + self._mean
            tilt = log_ndtr(self.skew * y) + np.log(2) if self.skew else 0
            terms.append(np.log(share / width / np.sqrt(2 * np.pi)) - y**2 / 2 + tilt)
        return np.logaddexp.reduce(terms)


def as_share(value: Any, name: str) -> float:
    """Return an argument that is a share of the objects."""
    if np.ndim(value) or not 0 <= as_float(value, name) <= 1:
        raise ValueError(f"{name} must be a share between 0 and 1, not {value!r}.")
    return float(value)
