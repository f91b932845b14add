"""The model: a catalogue, its selection and a prior."""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from binference._checks import refuse
from binference._types import Array
from binference.bins import Basis, Bins
from binference.errors import warn
from binference.inputs import Likelihoods
from binference.inputs.sampled.term import likelihood_term
from binference.inputs.systematics import as_systematics
from binference.model.blocks import Block, KernelBlock, population_block
from binference.model.charts import TOTAL_EXPONENT, Detected, WithTotal, product
from binference.model.coordinates import log_posterior, posterior_gradient
from binference.model.joint import Joint, joint_term
from binference.model.layout import Layout
from binference.model.preview import Preview
from binference.model.uncertain import UncertainInputs, uncertain_names
from binference.priors import Dirichlet, PopulationPrior
from binference.priors.base import BoundPrior, Chart, Support, as_points
from binference.priors.rates import BoundGamma
from binference.rows.surrogate import Surrogate
from binference.rows.term import FixedRows

MAX_TOTAL = 1e13  # beyond this, rounding in a float64 log-likelihood would distort the posterior
_KEPT_CELLS = 2500  # the draws of a response of this size take about 100 MB


class PopulationModel:
    """A catalogue with its selection and a prior: everything that defines the posterior.

    Its densities serve other samplers too. Each takes one point or a batch with the parameters
    last, and returns ``-inf`` outside the support. A *value* holds the fractions, or for a prior on
    rates the rates, of the K bins (of the components, on a `Basis`), with zero in bins that cannot
    be seen. With backgrounds it holds the rates, followed by the count of each background that is
    not fixed. The densities of a value are those under the nominal inputs. The unconstrained
    coordinates go on, after the population's, with the parameters of any uncertain inputs.

    Parameters
    ----------
    likelihoods : Likelihoods or array_like of shape (N, K)
    prior : PopulationPrior, optional
        By default `Dirichlet.adaptive`.
    bins, interim : optional
        For a bare table: its bins, and the prior under which its rows are posteriors.
    selection, selection_mode, background : optional
        As for `Likelihoods`.
    systematics : Systematic or list of Systematic, optional
    fix_inputs : bool
        Whether to take injections, a tallied response and systematics at their nominal values.
        By default their uncertainty is part of the posterior.
    keep_response : bool
        Whether results keep the draws of a tallied response even if it has more than 2500 cells.
        They are in ``nuisances["response matrix"]``, and the per-object outputs need them.

    Attributes
    ----------
    likelihoods, prior, bins, basis, selection
        The inputs.
    bound_prior : BoundPrior
        The prior on the bins that can be seen.
    ndim : int
        The number of unconstrained coordinates.
    uncertain : tuple of str
        The names of the inputs whose uncertainty is propagated.

    Examples
    --------
    >>> from binference import Dirichlet, Likelihoods, PopulationModel
    >>> model = PopulationModel(Likelihoods([[1, 0], [1, 1]]), Dirichlet(1))
    >>> np.exp(model.log_posterior([[0.25, 0.75], [0.5, 0.6]]))
    array([0.25, 0.  ])
    >>> model.to_rho(np.zeros(model.ndim))
    array([0.5, 0.5])
    """

    def __init__(
        self,
        likelihoods: Any,
        prior: PopulationPrior | None = None,
        *,
        bins: Bins | Basis | None = None,
        interim: Any = None,
        selection: Any = None,
        selection_mode: str | None = None,
        background: Any = None,
        systematics: Any = None,
        fix_inputs: bool = False,
        keep_response: bool = False,
    ) -> None:
        if prior is not None and not isinstance(prior, PopulationPrior):
            raise TypeError(
                f"prior must be a prior such as Dirichlet(1), not {prior!r:.60}. The prior under "
                "which posteriors were computed goes in interim=, and bins in bins=."
            )
        data = Likelihoods.coerce(likelihoods, bins=bins, interim=interim)
        if selection is not None or selection_mode is not None:
            data = data.with_selection(selection, selection_mode)
        if background is not None:
            data = data.with_background(background)
        self.likelihoods, self.prior = data, prior or Dirichlet.adaptive()
        self.bins, self.basis, self.selection = data.bins, data.basis, data.selection
        self.layout = layout = Layout(data)
        self.term = likelihood_term(data, layout.design)
        self._background_prior = BoundGamma(*np.array(layout.gammas).T) if layout.gammas else None
        preview = Preview(self.term, layout, self.basis.areas)
        self.support = Support(self.basis, layout.active, layout.efficiency, preview)
        self.bound_prior = self.prior._bind(self.support)
        self.has_total = self.bound_prior.kind == "rates" or bool(layout.backgrounds)
        self._check()
        systematics = as_systematics(systematics)
        # Without objects the fractions keep their prior, whatever the inputs are.
        fix_inputs = fix_inputs or not (self.term.total or self.has_total)
        self.uncertain = () if fix_inputs else uncertain_names(data, systematics)
        self.inputs = UncertainInputs(data, layout, systematics) if self.uncertain else None
        n_cells = 0 if self.inputs is None else self.inputs.n_cells
        self.keep_response = keep_response or n_cells <= _KEPT_CELLS
        self.held: Array | None = None
        # The fits of a mixture's components have one list, where the first leaves its surrogate.
        self.surrogates: list[Surrogate] | None = None

    @property
    def cut(self) -> bool:
        """Whether a selection on the measurement is uncertain, which takes `samplers.Cut`."""
        return self.inputs is not None and self.held is None and bool(self.inputs.held.any())

    def fixed(self) -> PopulationModel:
        """Return the model with its inputs at their nominal values."""
        return self.replaced(uncertain=(), inputs=None, held=None) if self.uncertain else self

    def with_prior(self, prior: PopulationPrior, bound_prior: BoundPrior) -> PopulationModel:
        """Return the model under another prior of the same kind, bound to the same components."""
        return self.replaced(prior=prior, bound_prior=bound_prior)

    def given(self, held: Array) -> PopulationModel:
        """Return the model in which each chain has its own row of the parameters that are cut."""
        return self.replaced(held=held)

    def replaced(self, **attributes: Any) -> PopulationModel:
        """Return a copy with other values of some attributes; the caller keeps them consistent."""
        model = copy(self)
        for name in ("blocks", "_joint"):
            vars(model).pop(name, None)
        vars(model).update(attributes)
        return model

    @cached_property
    def blocks(self) -> list[Block]:
        """The population, then any backgrounds that are inferred."""
        free_total = self.has_total and self.bound_prior.kind == "fractions"
        blocks = [population_block(self.bound_prior, self.layout.efficiency, free_total)]
        if (prior := self._background_prior) is not None:
            blocks.append(KernelBlock(prior, np.ones(prior.size)))
        return blocks

    @property
    def ndim(self) -> int:
        """The number of unconstrained coordinates."""
        return self._joint[0].ndim

    def log_likelihood(self, value: Any) -> Array:
        """Return the log-likelihood, with each row on the scale on which it was given.

        For fractions it is ``sum_i w_i log(L_i . rho / S . rho)``, and for rates
        ``sum_i w_i log(L_i . lam) - S . lam``.
        """
        own, others, inside = self._split(value)
        rates = np.concatenate([own * self.layout.efficiency, others], axis=-1)
        total = rates.sum(axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = self.term.value(rates.reshape(-1, rates.shape[-1])).reshape(total.shape)
            logs = logs - (total if self.has_total else self.term.total * np.log(total))
        return np.where(inside & ~np.isnan(logs), logs + self._constant, -np.inf)[()]

    def log_prior(self, value: Any) -> Array:
        """Return the log density of the prior."""
        own, others, inside = self._split(value)
        prior, logs = self.bound_prior, np.zeros(inside.shape)
        if self.has_total and prior.kind == "fractions":
            inside = inside & own.any(axis=-1)
            own = np.where(inside[..., None], own, 1.0)
            total, detected = own.sum(axis=-1), own @ self.layout.efficiency
            own = own / total[..., None]
            logs = TOTAL_EXPONENT * np.log(detected) - prior.size * np.log(total)
        if self._background_prior is not None:
            logs = logs + self._background_prior.log_density(others)
        return np.where(inside, logs + prior.log_density(own), -np.inf)[()]

    def log_posterior(self, value: Any) -> Array:
        """Return `log_prior` plus `log_likelihood`: the posterior, up to the evidence."""
        likelihood = self.log_likelihood(value)
        return (likelihood + np.where(likelihood > -np.inf, self.log_prior(value), 0))[()]

    def log_density_unconstrained(self, x: Any) -> Array:
        """Return the log posterior of unconstrained coordinates, with their Jacobian."""
        x = as_points(x, "x", self.ndim)
        batch = x.reshape(int(np.prod(x.shape[:-1])), self.ndim)
        with np.errstate(all="ignore"):
            logs = log_posterior(*self._joint, batch) + (not self.has_total)
        logs = np.where(np.isfinite(logs), logs + self._joint_constant, -np.inf)
        return logs.reshape(x.shape[:-1])[()]

    def log_density_unconstrained_and_grad(self, x: Any) -> tuple[Array, Array]:
        """Return `log_density_unconstrained` and its gradient, which is zero where it is -inf."""
        x = as_points(x, "x", self.ndim)
        logs = self.log_density_unconstrained(x)
        with np.errstate(all="ignore"):
            batch = x.reshape(np.size(logs), self.ndim)
            gradient = posterior_gradient(*self._joint, batch).reshape(x.shape)
        return logs, np.where(np.asarray(logs > -np.inf)[..., None], gradient, 0.0)

    def to_value(self, x: Any) -> Array:
        """Return the value at unconstrained coordinates."""
        layout, (log_rates, _, nuisances) = self.layout, self.to_draw(x)
        to_logs = layout.log_components if self.has_total else layout.log_fractions
        value = np.zeros((len(log_rates), self.basis.size))
        value[:, layout.active] = np.exp(to_logs(log_rates, nuisances.get("efficiency")))
        value = np.hstack([value, np.exp(log_rates[:, layout.size :])])
        return value.reshape(*np.shape(x)[:-1], value.shape[1])

    def to_rho(self, x: Any) -> Array:
        """Return the fractions in the K bins at unconstrained coordinates."""
        log_rates, _, nuisances = self.to_draw(x)
        logs = self.layout.log_fractions(log_rates, nuisances.get("efficiency"))
        return self.layout.to_bins(np.exp(logs)).reshape(*np.shape(x)[:-1], self.bins.K)

    def to_draw(self, x: Any) -> tuple[Array, dict[str, Array], dict[str, Array]]:
        """Return the log detected rates, hyperparameters and nuisances, with one batch axis."""
        x, chart = as_points(x, "x", self.ndim), self._joint[0]
        x = x.reshape(int(np.prod(x.shape[:-1])), self.ndim)
        if isinstance(chart, Joint):
            return chart.draw(x, self.keep_response)
        return chart.transform(x)[0], chart.hyperparameters(x), {}

    def from_value(self, value: Any) -> Array:
        """Return the unconstrained coordinates of a value with no zero in a visible bin.

        Uncertain inputs are put at the mode of their prior, which may move `to_value` a little.
        """
        own, others, inside = self._split(value)
        way_out = "Pass positive rates, or positive fractions that sum to one."
        inside = inside & own.all(axis=-1) & others.all(axis=-1)
        refuse(~inside, None, "value is not in the interior of the support", way_out)
        if self.bound_prior.kind == "fractions":
            total = [np.log(own @ self.layout.efficiency)[..., None]] * self.has_total
            parts = [self.bound_prior.init_from_value(own / own.sum(axis=-1)[..., None]), *total]
        else:
            parts = [self.bound_prior.init_from_value(own)]
        parts.append(np.log(others))
        if self.inputs is not None:
            start = np.append(self.inputs.start, np.log(self.inputs.concentrations))
            parts.append(np.broadcast_to(start, (*own.shape[:-1], len(start))))
        return np.concatenate(parts, axis=-1)

    def __repr__(self) -> str:
        return f"PopulationModel({self.likelihoods!r}, {self.prior!r})"

    @property
    def _chart(self) -> Chart:
        """The public coordinates, which do not depend on the data."""
        chart: Chart = Detected(self.bound_prior, self.layout.efficiency)
        if self.bound_prior.kind == "fractions":
            chart = WithTotal(chart, None if self.has_total else 1.0)
        return product([chart, *filter(None, [self._background_prior])])

    @cached_property
    def _joint(self) -> tuple[Chart, FixedRows]:
        """The public coordinates with those of the inputs, and the likelihood of their values."""
        if self.inputs is None:
            return self._chart, self.term
        if self.inputs.held.any():
            raise ValueError(
                "A selection on the measurement is uncertain, so there is no joint density. Use "
                "samplers.Cut(model), or take the selection as exact with fix_inputs=True."
            )
        chart = Joint(self._chart, self.inputs, self.layout, self.bound_prior.kind == "fractions")
        return chart, joint_term(self.term, self.inputs, self.layout)

    @property
    def _joint_constant(self) -> float:
        scaled = self.inputs is None or self.inputs.folding is None
        return self._constant if scaled else -float(self.layout.fixed.sum())

    @cached_property
    def _constant(self) -> float:
        return float(self.likelihoods.total_log_scale - self.layout.fixed.sum())

    def _split(self, value: Any) -> tuple[Array, Array, Array]:
        """Return the visible components, the backgrounds, and which points are in the support."""
        size, active = self.basis.size, self.layout.active
        value = as_points(value, "value", size + int(self.layout.free.sum()))
        own = value[..., :size]
        inside = ((value >= 0) & (value < np.inf)).all(axis=-1) & ~own[..., ~active].any(axis=-1)
        if not self.has_total:
            inside = inside & self.bound_prior.contains(own)
        value = np.where(inside[..., None], value, 1 / self.layout.size)
        return value[..., :size][..., active], value[..., size:], np.asarray(inside)

    def _check(self) -> None:
        pseudo = float(np.sum(getattr(self.bound_prior, "exponents", 0.0)))
        if self.term.total + pseudo > MAX_TOTAL:
            raise ValueError(
                f"The weights sum to {self.term.total:.3g} and the prior's concentrations to "
                f"{pseudo:.3g}; together they may not exceed {MAX_TOTAL:.0e}. Scale them down."
            )
        if not self.term.total and not self.has_total:
            warn("The catalogue holds no objects, so the posterior is the prior.")
