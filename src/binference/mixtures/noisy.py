"""Values with Gaussian errors under normal components: extreme deconvolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Array
from binference.mixtures.family import Groups
from binference.mixtures.matrices import apply, cholesky, inverse, log_normal
from binference.mixtures.normal import Normal, pack, unpack
from binference.mixtures.observations import Exact
from binference.mixtures.state import Stack
from binference.samplers.dynamics import metropolis


class Noisy(Exact):
    """Measured values, each with the (ndim, ndim) covariance of its error, which may be zero."""

    complete = False
    family: Normal

    def __init__(self, family: Normal, values: Array, covariances: Array) -> None:
        super().__init__(family, values)
        self.covariances, self.work = covariances, 3 * self.work * values.shape[1]
        variances, axes = np.linalg.eigh(covariances)
        self._roots = axes * np.sqrt(variances.clip(0))[:, None]

    def identity(self) -> list[Any]:
        """Return the values and their errors."""
        return [self.values, self.covariances]

    def draw_truths(self, parameters: Array, rng: np.random.Generator) -> Array:
        """Draw true values, (chains, n, ndim), given the component of each, (chains, n, P).

        A draw of a value and of its error from their priors is corrected by what their sum misses
        (Matheron's rule), which needs no factor of the conditional covariance. That is singular
        for an exact value.
        """
        mean, covariance = unpack(parameters)
        noise = rng.standard_normal((2, *mean.shape))
        guess = mean + apply(cholesky(covariance), noise[0])
        missed = self.values - guess - apply(self._roots, noise[1])
        return guess + apply(covariance, apply(inverse(covariance + self.covariances), missed))

    def _log_densities(self, stack: Stack, part: slice) -> Array:
        mean, covariance = unpack(stack.parameters[:, None])
        return log_normal(cholesky(covariance + self.covariances[part]), self.values[part] - mean)

    def _update(
        self, parameters: Array, hyper: Array, groups: Groups, rng: np.random.Generator
    ) -> Array:
        """Update each mean and size with the true values integrated out; then draw those."""
        labels, ndim = groups.component.reshape(-1, self.n_rows), self.values.shape[1]
        covariance = unpack(parameters)[1]
        precision = inverse(covariance[labels] + self.covariances).reshape(-1, ndim, ndim)
        pull = groups.sum(apply(precision, groups.values))
        mean = self.family.draw_means(groups.sum(precision), pull, rng)
        parameters = self._rescaled(mean, covariance, hyper, groups, rng)
        truths = self.draw_truths(parameters[labels], rng).reshape(-1, ndim)
        return self.family.with_covariances(mean, hyper, groups._replace(values=truths), rng)

    def _rescaled(
        self, mean: Array, covariance: Array, hyper: Array, groups: Groups, rng: np.random.Generator
    ) -> Array:
        """Take a Metropolis step in size, which true values hold still if the errors are large."""
        labels, ndim = groups.component.reshape(-1, self.n_rows), self.values.shape[1]
        offsets = self.values - mean[labels]
        step = 2 * groups.sizes ** rng.uniform(-0.5, 0, len(mean)) * rng.standard_normal(len(mean))

        def target(trial: Array) -> Array:
            logs = log_normal(cholesky(trial[labels] + self.covariances), offsets)
            return groups.sum(logs.ravel()) + self.family.log_prior(pack(mean, trial), hyper)

        trial = covariance * np.exp(step)[:, None, None]
        move = metropolis(target(trial) - target(covariance) + step * ndim * (ndim + 1) / 2, rng)
        return pack(mean, np.where(move[:, None, None], trial, covariance))
