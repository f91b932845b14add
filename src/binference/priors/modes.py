"""The modes of a Gaussian field, in groups whose scales follow the same hyperparameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from binference._types import Array
from binference.priors.base import Pullback, slices
from binference.priors.hyperpriors import Fixed, Hyperprior

Spectrum: TypeAlias = Callable[[Array], tuple[Array, Pullback]]


@dataclass(frozen=True)
class Group:
    """Modes with independent normal coefficients.

    Attributes
    ----------
    modes : ndarray of shape (n_modes, size)
    scale : Hyperprior or Fixed
        A factor on every coefficient, called `name` if it is inferred.
    spectrum : callable, optional
        Further log factors, one for each mode, from the logs of the hyperparameters in `shaping`.
        It also returns the function that carries a gradient back to those.
    redundancy : float
        How many modes there are for each independent one.
    """

    modes: Array
    scale: Hyperprior | Fixed = field(default=Fixed(1.0))
    name: str = ""
    spectrum: Spectrum | None = None
    shaping: dict[str, Hyperprior] = field(default_factory=dict)
    redundancy: float = 1.0

    @classmethod
    def with_covariance(cls, covariance: Array, scale: Hyperprior | Fixed, name: str) -> Group:
        """Return the fewest modes that have `covariance`."""
        values, vectors = np.linalg.eigh(covariance)
        keep = values > 1e-14 * len(values) * values.max(initial=0)
        return cls((vectors[:, keep] * np.sqrt(values[keep])).T, scale, name)

    @property
    def hyperpriors(self) -> dict[str, Hyperprior]:
        """The priors of what is inferred, by name; the scale comes first."""
        return ({} if isinstance(self.scale, Fixed) else {self.name: self.scale}) | self.shaping

    def log_scales(self, u: Array) -> tuple[Array, Pullback]:
        """Return the log s.d. of each coefficient, and what carries a gradient back to `u`."""
        first = int(not isinstance(self.scale, Fixed))
        common = np.log(self.scale.value) if isinstance(self.scale, Fixed) else u[..., :1]
        if self.spectrum is None:
            logs = np.zeros((*u.shape[:-1], len(self.modes))) + common
            return logs, lambda gradient: gradient.sum(axis=-1, keepdims=True)[..., :first]
        logs, shaped = self.spectrum(u[..., first:])
        return logs + common, lambda gradient: np.concatenate(
            [gradient.sum(axis=-1, keepdims=True)[..., :first], shaped(gradient)], axis=-1
        )


class Groups:
    """Several groups side by side. `u` holds the logs of all their hyperparameters.

    Sampling conditions each group on those before it, so list the larger features last.
    """

    def __init__(self, groups: Sequence[Group], size: int) -> None:
        self.groups = [group for group in groups if len(group.modes)]
        self.modes = np.vstack([np.zeros((0, size)), *(group.modes for group in self.groups)])
        self.n_modes = len(self.modes)
        self.names = [name for group in self.groups for name in group.hyperpriors]
        self.hyperpriors = [p for group in self.groups for p in group.hyperpriors.values()]
        self.medians = np.log([prior.quantile(0.5) for prior in self.hyperpriors])
        self.own_modes = slices([len(group.modes) for group in self.groups])
        self._own_hyperparameters = slices([len(group.hyperpriors) for group in self.groups])

    def log_scales(self, u: Array) -> tuple[Array, Pullback]:
        """Return the log s.d. of each coefficient, and what carries a gradient back to `u`."""
        owned = zip(self.groups, self._own_hyperparameters, strict=True)
        parts = [group.log_scales(u[..., at]) for group, at in owned]

        def pullback(gradient: Array) -> Array:
            backs = zip(parts, self.own_modes, strict=True)
            by_u = (back(gradient[..., at]) for (_, back), at in backs)
            return np.concatenate([gradient[..., :0], *by_u], axis=-1)

        return np.concatenate([u[..., :0], *(logs for logs, _ in parts)], axis=-1), pullback

    def hyper_log_density(self, u: Array) -> Array:
        """Return the log density of `u`."""
        return np.sum([p.log_density(u[..., k]) for k, p in enumerate(self.hyperpriors)], axis=0)

    def hyper_gradient(self, u: Array) -> Array:
        """Return its gradient."""
        gradient = np.empty(u.shape)
        for k, prior in enumerate(self.hyperpriors):
            gradient[..., k] = prior.gradient(u[..., k])
        return gradient

    def named(self, u: Array) -> dict[str, Array]:
        """Return the hyperparameters, by name."""
        return {name: np.exp(u[..., k], dtype=float) for k, name in enumerate(self.names)}
