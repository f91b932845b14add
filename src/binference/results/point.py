"""The result of a fit by optimisation."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from binference import plotting
from binference._checks import frozen
from binference._types import Array, Seed
from binference.errors import ConvergenceWarning, InputWarning
from binference.model import PopulationModel
from binference.optimize.objective import to_logs
from binference.results import checks
from binference.results.draws import PopulationDraws
from binference.results.objects import ObjectTable, Refolding
from binference.results.posterior import PopulationResult
from binference.results.refit import engine
from binference.results.report import plotted
from binference.results.statistics import quantity_of
from binference.results.storage import Saved
from binference.results.summary import Summary, bin_labels, input_notes, plain_record, totals


class FittedPoint(PopulationDraws):
    """One point as a batch of one draw, whose detected total is the number of objects."""

    def __init__(
        self, model: PopulationModel, rates: Array, nuisances: dict[str, Array] | None = None
    ) -> None:
        self.model, self.bins, self.n_chains, self._entropy = model, model.bins, 1, 0
        self.info = {}
        self.nuisances = {name: np.asarray(v)[None] for name, v in (nuisances or {}).items()}
        self._log_rates = frozen(to_logs(rates)[None])

    def _component_rates(self) -> Array:
        model, rates = self.model, super()._component_rates()
        logs = model.layout.log_components(self._log_rates, self._efficiency)
        return rates if model.has_total else np.exp(logs)


class PointEstimate(ObjectTable, Refolding, Saved):
    """The population that maximises the likelihood or the posterior density.

    ``infer(..., method="map")`` returns one. Its per-object outputs plug the estimate in, and so
    leave out its uncertainty.

    Attributes
    ----------
    model : PopulationModel
        As it was fitted: without the uncertainty of the inputs that were plugged in.
    rho : ndarray of shape (K,)
        The fractions: non-negative, with a sum of one.
    unconstrained : ndarray of bool of shape (K,)
        Bins that cannot be seen, in which `rho` holds zero for "unknown".
    kkt_gap : float
        The certificate of optimality, zero at a maximum: see `binference.diagnostics.kkt_gap`.
        After L-BFGS, the largest gradient per object.
    n_iter : int
    converged : bool
    hyperparameters : dict of str to ndarray
    nuisances : dict of str to ndarray
        The fitted parameters of uncertain inputs, as one draw of `PopulationResult.nuisances`.
    method : str
    info : dict
        ``estimator``, ``algorithm``; ``space``, which is None for maximum likelihood; and
        ``plugged_in``, the uncertain inputs that were taken at their nominal values.

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> rows = Likelihoods([[1, 0, 0], [0, 1, 0], [1, 1, 1]], weights=[30, 10, 20])
    >>> estimate = infer(rows, method="map")
    >>> estimate.rho.round(6), estimate.rates.round(4), estimate.converged
    (array([0.75, 0.25, 0.  ]), array([45., 15.,  0.]), True)
    """

    def __init__(
        self,
        model: PopulationModel,
        rates: Array,
        *,
        method: str,
        kkt_gap: float,
        n_iter: int,
        converged: bool,
        hyperparameters: dict[str, Array],
        nuisances: dict[str, Array],
        info: dict[str, Any],
        given: PopulationModel,
    ) -> None:
        self.model, self.method, self.info, self._given = model, method, info, given
        self.bins, self.selection, self.prior = model.bins, model.selection, model.prior
        self.kkt_gap, self.n_iter, self.converged = kkt_gap, n_iter, converged
        self.hyperparameters, self._point = hyperparameters, FittedPoint(model, rates, nuisances)
        self.nuisances = self._point.nuisances
        self._log_rates, self.rho = self._point._log_rates, self._point.samples[0]
        self.unconstrained = frozen(model.layout.unconstrained.copy())

    @property
    def rates(self) -> Array:
        """The expected number of objects in each bin, detected or not."""
        return self._point.rates[0]

    @property
    def total(self) -> float:
        """The sum of `rates`."""
        return float(self.rates.sum())

    @property
    def selected(self) -> Array:
        """The fractions of the detected population."""
        return self._point.selected[0]

    @property
    def background(self) -> dict[str, float]:
        """The expected number of detections from each background, by name."""
        return {name: float(draws[0]) for name, draws in self._point.background.items()}

    @property
    def outside(self) -> float:
        """The share of the population's detections that lie beyond the bins, in guard cells."""
        return float(self._point.outside[0])

    @property
    def value(self) -> Array:
        """The estimate in the form that the densities of `PopulationModel` take."""
        layout, value = self.model.layout, self._point.component_draws[0]
        if self.model.has_total:
            value[layout.active] = np.exp(
                layout.log_components(self._log_rates, self._point._efficiency)[0]
            )
        return np.append(value, np.exp(self._log_rates[0, layout.size :]))

    @cached_property
    def log_likelihood(self) -> float:
        """The log-likelihood under the nominal inputs, with each row on the scale as given."""
        return float(self.model.log_likelihood(self.value))

    @cached_property
    def log_posterior(self) -> float:
        """The log density of `value`, up to the evidence; NaN if the prior's has no closed form.

        For maximum likelihood it is `log_likelihood`.
        """
        if self.info["space"] is None:
            return self.log_likelihood
        if not self.model.bound_prior.has_density:
            return np.nan
        return self.log_likelihood + float(self.model.log_prior(self.value))

    def density(self) -> Array:
        """Return the fractions per unit volume."""
        return self._point.density()[0]

    def check(self, strict: bool = False, kkt_max: float = 1e-4) -> list[str]:
        """Warn if this is not the optimum, or not the only one.

        Parameters
        ----------
        strict : bool
            Whether to raise `DiagnosticsError` instead.
        kkt_max : float
            The largest acceptable `kkt_gap`.

        Returns
        -------
        list of str
            The messages; empty if all is well.
        """
        rates, inputs = np.exp(self._log_rates[0]), self._twins + self._refolding_problems()
        if not rates[: self.model.layout.size].any():
            inputs.append("The estimated total is zero, so the fractions have no meaning.")
        found = {ConvergenceWarning: self._solver_problems(kkt_max), InputWarning: inputs}
        return checks.report(found, strict, self)

    def laplace(
        self, n_samples: int | None = None, rng: Seed = None, **options: Any
    ) -> PopulationResult:
        """Return posterior draws by `binference.inference.Laplace`, which takes the `options`.

        If no prior was given, the posterior is that under the default one.
        """
        return engine("Laplace")(self._given, rng=rng, **options).run(n_samples)

    def summary(self, *, which: str = "fractions") -> Summary:
        """Return a table of the "fractions", "rates", "density" or "selected" of each bin."""
        columns = {
            "estimate": np.where(self.unconstrained, np.nan, self._point.draws(which)[0]),
            "status": np.where(self.unconstrained, "unknown", ""),
        }
        others = totals(self._point._beside_bins) | self.nuisances
        scalars = self.hyperparameters | {name: draws[0] for name, draws in others.items()}
        listed = [f"{name} = {v:.4g}" for name, v in scalars.items() if not np.ndim(v)]
        title = (
            f"{quantity_of(which).capitalize()} of the {self.info['estimator']}, {self._state()}"
        )
        return Summary(
            title,
            bin_labels(self.bins),
            columns,
            input_notes(self.model, listed) + self.corrections,
        )

    def plot(
        self,
        which: str | None = None,
        *,
        ax: Any = None,
        stack: bool = False,
        truth: Any = None,
        smooth: bool = False,
    ) -> Any:
        """Draw the estimate, as `PopulationResult.plot` draws a median; needs the `plot` extra."""
        quantity, nowhere = plotted(self.bins, which), np.zeros(self.bins.K, bool)
        bands = plotting.Bands(self._point.draws(quantity), nowhere, self.unconstrained, quantity)
        stacked = self._stack(quantity) if stack else None
        return plotting.population(self.bins, bands, ax, stacked, truth, smooth)

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate and its record as plain values and arrays."""
        names = ["method", "rho", "selected", "unconstrained", "background", "hyperparameters"]
        names += ["kkt_gap", "n_iter", "converged", "info"]
        return plain_record(self, names + ["rates", "total"] * self._point._has_rates)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __repr__(self) -> str:
        return (
            f"PointEstimate({self.model.likelihoods.N} objects, {self.bins.K} bins, "
            f"{self.info['estimator']}, {self._state()})"
        )

    @cached_property
    def _twins(self) -> list[str]:
        return checks.twin_problems(self.model, np.exp(self._log_rates[0]) + 1e-9)

    def _component_rates(self) -> Array:
        return self._point._component_rates()

    def _state(self) -> str:
        state = "converged" if self.converged else "NOT CONVERGED"
        if self.info["algorithm"] == "plain EM" and not self.converged:
            state = "stopped early"
        steps = f"{self.n_iter} steps of {self.info['algorithm']}"
        if plugged_in := self.info["plugged_in"]:
            state += f"; plugged in: {', '.join(plugged_in)}"
        return f"{steps}, KKT gap {self.kkt_gap:.1e}, {state}"

    def _solver_problems(self, kkt_max: float = np.inf) -> list[str]:
        if self.converged and self.kkt_gap <= kkt_max:
            return []
        return [
            f"The estimate is not the optimum: the KKT gap is {self.kkt_gap:.2g} after "
            f"{self.n_iter} steps of {self.info['algorithm']}. Allow more steps, or lower tol."
        ]
