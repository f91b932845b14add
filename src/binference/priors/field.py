"""A Gaussian field on the log fractions or log rates: what the logistic priors share.

The field is ``eta = mean + sum over groups of (scales(theta) * xi) @ modes``, with standard normal
``xi``. The public coordinates are ``xi`` and the logs of the hyperparameters ``theta``.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from binference._types import Array
from binference.priors.base import BoundPrior, Evidence, Frame, Pullback
from binference.priors.centring import centred_frame
from binference.priors.modes import Groups
from binference.priors.simplex import normalised, through_normalisation

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class BoundField(BoundPrior):
    """A logistic-normal prior on fractions, or a log-normal one on rates.

    Parameters
    ----------
    mean : ndarray of shape (size,)
    groups : Groups
    rates : bool
    """

    def __init__(self, mean: Array, groups: Groups, rates: bool) -> None:
        self.mean, self.groups = mean, groups
        self.kind = "rates" if rates else "fractions"
        self.size, self.ndim = len(mean), groups.n_modes + len(groups.hyperpriors)
        self._free = self.size - (not rates)
        self.has_density = not groups.hyperpriors and len(self._whitening[0]) == self._free

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        groups = self.groups
        white, u = x[..., : groups.n_modes], x[..., groups.n_modes :]
        log_scales, through_scales = groups.log_scales(u)
        scales = np.exp(log_scales)
        logs = self.mean + (scales * white) @ groups.modes
        if self.kind == "fractions":
            logs = normalised(logs)

        def pullback(gradient: Array) -> Array:
            if self.kind == "fractions":
                gradient = through_normalisation(gradient, logs)
            by_white = (gradient @ groups.modes.T) * scales
            by_u = through_scales(by_white * white) + groups.hyper_gradient(u)
            return np.concatenate([by_white - white, by_u], axis=-1)

        return logs, pullback

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the normalised log density in unconstrained coordinates."""
        white, u = x[..., : self.groups.n_modes], x[..., self.groups.n_modes :]
        return _standard_normal(white) + self.groups.hyper_log_density(u)

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return the hyperparameters that are inferred, by name."""
        return self.groups.named(x[..., self.groups.n_modes :])

    def sample_unconstrained(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` points of the unconstrained coordinates from the prior."""
        white = rng.standard_normal((n, self.groups.n_modes))
        return np.column_stack([white, *(p.sample_logs(n, rng) for p in self.groups.hyperpriors)])

    def init_from_value(self, value: Array) -> Array:
        """Return coordinates near `value`, with each hyperparameter at its prior median."""
        singular, left, right = self._whitening
        white = (self._offset(value) @ right.T * singular / (singular**2 + 1e-12)) @ left.T
        u = np.broadcast_to(self.groups.medians, (*white.shape[:-1], len(self.groups.medians)))
        return np.concatenate([white, u], axis=-1)

    def frame(self, evidence: Evidence) -> Frame:
        """Return partially centred coordinates that suit the posterior."""
        return centred_frame(self.mean, self.groups, evidence, self.kind == "fractions")

    def covariance(self) -> Array:
        """Return the covariance of the field, with each hyperparameter at its prior median."""
        return self._root.T @ self._root

    @property
    def _root(self) -> Array:
        groups = self.groups
        return np.exp(groups.log_scales(groups.medians)[0])[:, None] * groups.modes

    @cached_property
    def _whitening(self) -> tuple[Array, Array, Array]:
        """The singular values and vectors of the field, apart from a shift that cancels."""
        root = self._root
        if self.kind == "fractions":
            root = root - root.mean(axis=1, keepdims=True)
        left, singular, right = np.linalg.svd(root, full_matrices=False)
        keep = singular > 1e-10 * np.abs(self._root).max(initial=0)
        return singular[keep], left[:, keep], right[keep]

    def _offset(self, value: Array) -> Array:
        return np.log(value) - self.mean

    def _log_density(self, value: Array) -> Array:
        if not self.has_density:
            return super()._log_density(value)
        singular, _, right = self._whitening
        positive = np.asarray(value.all(axis=-1))
        value = np.where(positive[..., None], value, 1.0)
        jacobian = np.log(value).sum(axis=-1) + np.log(singular).sum()
        if self.kind == "fractions":
            jacobian += 0.5 * np.log(self.size)
        density = _standard_normal(self._offset(value) @ right.T / singular) - jacobian
        return np.where(positive, density, -np.inf)

    def _grad_log_density(self, value: Array) -> Array:
        if not self.has_density:
            return super()._grad_log_density(value)
        singular, _, right = self._whitening
        return -((self._offset(value) @ right.T / singular**2) @ right + 1) / value


def _standard_normal(x: Array) -> Array:
    return -0.5 * (x * x).sum(axis=-1) - _LOG_ROOT_TWO_PI * x.shape[-1]
