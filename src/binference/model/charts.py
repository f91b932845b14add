"""Charts whose values are detected rates, built from the charts and kernels of priors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from binference._types import Array
from binference.priors.base import Chart, Pullback, slices
from binference.priors.kernel import KernelPrior
from binference.priors.simplex import normalised, row_sums, through_normalisation

# With a background, the detected total is a parameter, and its prior is t**(1/2 - 1). The 1 / t
# that leaves a fit without background unchanged would make the posterior improper.
TOTAL_EXPONENT = 0.5


class LogCounts:
    """A `KernelPrior` on the logs of the detected rates themselves.

    A prior on fractions says nothing of their common scale. We give the detected total the power
    ``degree + anchor``, which leaves the fractions' posterior as it is. With the likelihood's
    ``exp(-total)``, a Dirichlet prior without selection then becomes independent Gamma priors.

    Parameters
    ----------
    prior : KernelPrior
    efficiency : ndarray
    anchor : float, optional
        Where the likelihood will see these rates only after normalisation, the count of objects
        that holds their scale in its place.
    """

    def __init__(self, prior: KernelPrior, efficiency: Array, anchor: float = 0.0) -> None:
        self.prior, self.ndim, self._anchor = prior, prior.size, anchor
        if prior.kind == "fractions":
            efficiency = efficiency / efficiency.max()
        selected = bool((efficiency != 1).any())
        self._shift = np.log(efficiency) if selected else None
        self._powers = np.array([prior.degree + anchor, -prior.degree])
        self._sums = None
        if prior.kind == "fractions" and (selected or anchor):
            self._sums = np.vstack([np.ones(self.ndim), 1 / efficiency])

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        own = self.prior.kernel_gradient(self._true(x))
        if self._sums is not None:
            rates = np.exp(x - x.max(axis=-1, keepdims=True))
            own = own + rates * ((self._powers / (rates @ self._sums.T)) @ self._sums)
        if self._anchor:
            own = own - np.exp(x)
        return x, lambda gradient: gradient + own

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the log density of the log rates, up to a constant."""
        density = self.prior.log_kernel(self._true(x))
        if self._sums is None:
            return density
        top = x.max(axis=-1, keepdims=True)
        log_sums = np.log(np.exp(x - top) @ self._sums.T)
        density = density + log_sums @ self._powers
        if self._anchor:
            density = density + self._anchor * top[..., 0] - np.exp(x).sum(axis=-1)
        return density

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return nothing: a kernel has no hyperparameters."""
        return {}

    def _true(self, x: Array) -> Array:
        return x if self._shift is None else x - self._shift


class Detected:
    """The detected rates that follow from a chart of true rates."""

    def __init__(self, chart: Chart, efficiency: Array) -> None:
        self.ndim, self._chart, self._shift = chart.ndim, chart, np.log(efficiency)
        self.log_density_unconstrained = chart.log_density_unconstrained
        self.hyperparameters = chart.hyperparameters

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        logs, pullback = self._chart.transform(x)
        return logs + self._shift, pullback


class WithTotal:
    """Rates with the proportions of another chart's, and the sum `total`.

    Where `total` is None it is a parameter, and its log is the last coordinate.
    """

    def __init__(self, chart: Chart, total: float | None) -> None:
        self._chart, self._inner = chart, slice(chart.ndim)
        self._log_total = None if total is None else float(np.log(total))
        self.ndim = chart.ndim + (total is None)

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        logs, inner = self._chart.transform(x[..., self._inner])
        logs = normalised(logs)

        def pullback(gradient: Array) -> Array:
            shape = inner(through_normalisation(gradient, logs))
            if self._log_total is not None:
                return shape
            total = row_sums(gradient) + TOTAL_EXPONENT
            return np.concatenate([shape, total], axis=-1)

        return logs + (x[..., -1:] if self._log_total is None else self._log_total), pullback

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the log density of the coordinates."""
        density = self._chart.log_density_unconstrained(x[..., self._inner])
        return density + TOTAL_EXPONENT * x[..., -1] if self._log_total is None else density

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return those of the inner chart."""
        return self._chart.hyperparameters(x[..., self._inner])


class Product:
    """Independent charts side by side, each with its slice of the coordinates and of the rates."""

    def __init__(self, charts: Sequence[Chart]) -> None:
        self._parts = list(zip(charts, slices([chart.ndim for chart in charts]), strict=True))
        self.ndim = sum(chart.ndim for chart in charts)

    def transform(self, x: Array) -> tuple[Array, Pullback]:
        """See `Chart.transform`."""
        logs, pullbacks = zip(*(c.transform(x[..., at]) for c, at in self._parts), strict=True)

        def pullback(gradient: Array) -> Array:
            owned = zip(pullbacks, slices([part.shape[-1] for part in logs]), strict=True)
            return np.concatenate([back(gradient[..., at]) for back, at in owned], axis=-1)

        return np.concatenate(logs, axis=-1), pullback

    def log_density_unconstrained(self, x: Array) -> Array:
        """Return the log density of the coordinates."""
        return np.sum([c.log_density_unconstrained(x[..., at]) for c, at in self._parts], axis=0)

    def hyperparameters(self, x: Array) -> dict[str, Array]:
        """Return those of every chart."""
        return {k: v for c, at in self._parts for k, v in c.hyperparameters(x[..., at]).items()}


def product(charts: Sequence[Chart]) -> Chart:
    """Return the charts as one."""
    return charts[0] if len(charts) == 1 else Product(charts)
