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
    scale : Hyperprior
        A factor on every coefficient, called `name` if it is inferred.
    spectrum : callable, optional
        Further log factors, one for each mode, from the logs of the hyperparameters in `shaping`.
        It also returns the function that carries a gradient back to those.
    redundancy : float
        How many modes there are for each independent one.
    """

    modes: Array
    scale: Hyperprior = field(default=Fixed(1.0))
    name: str = ""
    spectrum: Spectrum | None = None
    shaping: dict[str, Hyperprior] = field(default_factory=dict)
    redundancy: float = 1.0

    @property
    def hyperpriors(self) -> dict[str, Hyperprior]:
        """The priors of what is inferred, by name; the scale comes first."""
        return ({} if isinstance(self.scale, Fixed) else {self.name: self.scale}) | self.shaping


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
        # The log scales are `_fixed + u @ _follows`, plus any spectra.
        self._fixed, self._follows = (
            np.zeros(self.n_modes),
            np.zeros((len(self.names), self.n_modes)),
        )
        self._spectra: list[tuple[Spectrum, slice, slice]] = []
        places = slices([len(group.hyperpriors) for group in self.groups])
        for group, own, at in zip(self.groups, self.own_modes, places, strict=True):
            if isinstance(group.scale, Fixed):
                self._fixed[own] = np.log(group.scale.value)
            else:
                self._follows[at.start, own] = 1
            if group.spectrum is not None:
                shaping = slice(at.stop - len(group.shaping), at.stop)
                self._spectra.append((group.spectrum, own, shaping))

    def log_scales(self, u: Array) -> tuple[Array, Pullback]:
        """Return the log s.d. of each coefficient, and what carries a gradient back to `u`."""
        logs, shaped = self._fixed + np.dot(u, self._follows), []
        for spectrum, own, at in self._spectra:
            factors, back = spectrum(u[..., at])
            logs[..., own] += factors
            shaped.append((back, own, at))

        def pullback(gradient: Array) -> Array:
            by_u = gradient @ self._follows.T
            for back, own, at in shaped:
                by_u[..., at] += back(gradient[..., own])
            return by_u

        return logs, pullback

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
