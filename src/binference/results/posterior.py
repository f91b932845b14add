"""The result of a fit by sampling."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from binference import plotting
from binference._arrays import draw_entropy
from binference._checks import frozen
from binference._types import Array, Seed
from binference.convergence import assess
from binference.model import PopulationModel
from binference.results.datatree import AsDataTree
from binference.results.external import external_log_rates
from binference.results.objects import LeaveOneOut, ObjectTable, Refolding
from binference.results.rebinned import Regrouping
from binference.results.refit import Refitted
from binference.results.scarce import ScarceBins
from binference.results.storage import Saved
from binference.results.summary import input_notes, plain_record, totals


def _at_best(name: str) -> Callable[..., Any]:
    """Return the method that gives a per-object output at the best estimate."""

    def output(self: PopulationResult, *args: Any, **options: Any) -> Any:
        return getattr(self.best, name)(*args, **options)

    output.__name__, output.__qualname__ = f"{name}_best", f"PopulationResult.{name}_best"
    output.__doc__ = f"Return `{name}` at `best`, without the uncertainty of the population."
    return output


class PopulationResult(
    Refitted, ScarceBins, Regrouping, AsDataTree, ObjectTable, Refolding, LeaveOneOut, Saved
):
    """Draws from the posterior of the population, and what follows from them.

    `infer` and the samplers return one.

    Attributes
    ----------
    model : PopulationModel
    bins, selection, prior
        Those of the model.
    method : str
    approximate : bool
        Whether the draws are from an approximation to the posterior; ``info["approximation"]``
        then says what is wrong with it.
    unconstrained : ndarray of bool of shape (K,)
        Bins that cannot be seen. They are left out of the fit, and their draws hold zero: read
        that as unknown, not as empty.
    hyperparameters : dict of str to ndarray
        The draws of the prior's hyperparameters, with shape (n_draws, ...).
    stats : dict of str to ndarray
        The sampler's record of each draw, with shape (n_chains, draws per chain).
    info : dict
        The engine's settings.

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> result = infer(Likelihoods(np.eye(2), weights=[300, 700]), rng=0)
    >>> result.mean.round(2)
    array([0.3, 0.7])
    >>> result.check()
    []
    """

    _plugged_in = False

    assignment_probabilities_best = _at_best("assignment_probabilities")
    sample_assignments_best = _at_best("sample_assignments")
    sample_values_best = _at_best("sample_values")
    realized_counts_best = _at_best("realized_counts")
    predict_proba_best = _at_best("predict_proba")
    log_predictive_best = _at_best("log_predictive")

    def __init__(
        self,
        model: PopulationModel,
        log_rates: Array,
        *,
        method: str,
        approximate: bool = False,
        hyperparameters: dict[str, Array] | None = None,
        nuisances: dict[str, Array] | None = None,
        stats: dict[str, Array] | None = None,
        info: dict[str, Any] | None = None,
        rng: Seed = None,
    ) -> None:
        self.model, self.method, self.approximate = model, method, approximate
        self.bins, self.selection, self.prior = model.bins, model.selection, model.prior
        self.unconstrained = frozen(model.layout.unconstrained.copy())
        self.n_chains, self.stats, self.info = len(log_rates), stats or {}, info or {}
        self._log_rates = frozen(log_rates.reshape(-1, log_rates.shape[-1]))
        self.hyperparameters, self.nuisances = (
            {
                name: draws.reshape(len(self._log_rates), *draws.shape[2:])
                for name, draws in group.items()
            }
            for group in (hyperparameters or {}, nuisances or {})
        )
        self._entropy = draw_entropy(np.random.default_rng(rng))

    @staticmethod
    def from_samples(model: PopulationModel, samples: Any, *, rng: Seed = None) -> PopulationResult:
        """Wrap the draws of another sampler, so that every output works on them.

        Parameters
        ----------
        model : PopulationModel
            Its inputs must be fixed.
        samples : array_like of shape (n_draws, K) or (n_chains, n_draws, K)
            Values as `PopulationModel` defines them, such as those from its `to_value`: fractions,
            or rates for a model with a total. Exact zeros are allowed. Draws without a chain axis
            are diagnosed as one chain.
        rng : int or numpy.random.Generator, optional
            For the totals that go with fractions.

        Examples
        --------
        >>> from binference import Likelihoods, PopulationModel, PopulationResult
        >>> model = PopulationModel(Likelihoods([[1, 0], [1, 1]]))
        >>> PopulationResult.from_samples(model, [[0.5, 0.5], [1, 0]]).mean
        array([0.75, 0.25])
        """
        log_rates = external_log_rates(model, samples)
        return PopulationResult(model, log_rates, method="external", rng=rng)

    def to_dict(self) -> dict[str, Any]:
        """Return copies of the draws and of the record of the fit, as plain values and arrays.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> record = infer(Likelihoods(np.eye(2), weights=[30, 70]), rng=0).to_dict()
        >>> record["bins"], record["samples"].shape[1]
        ([0, 1], 2)
        """
        names = ["method", "approximate", "n_chains", "samples", "selected", "unconstrained"]
        names += ["background", "hyperparameters", "nuisances", "diagnostics", "stats", "info"]
        return plain_record(self, names + ["rates", "total"] * self._has_rates)

    def plot_individual(self, i: int, *, ax: Any = None) -> Any:
        """Draw the object at position `i`: its likelihood, and its posterior in this population.

        Both are normalised over the bins. On a 2-D grid they are two images, for which `ax` is a
        pair. Needs the `plot` extra.

        Returns
        -------
        matplotlib.axes.Axes, or a pair of them
        """
        one = self.model.likelihoods.subset([i])
        basis, name = one.basis, f"object {one.ids[0]}"
        areas = basis.piece_weight * basis.areas[basis.piece_component]
        likelihood = np.bincount(basis.piece_bin, one.toarray()[0, : len(areas)] * areas)
        posterior = self.assignment_probabilities([i])[0]
        if self.background:  # which includes guard cells
            name += f" (in none of the bins with probability {max(1 - posterior.sum(), 0):.2f})"
        masses = {"likelihood": likelihood, "posterior": posterior, "population": self.mean}
        return plotting.individual(self.bins, masses, name, ax)

    def __repr__(self) -> str:
        return (
            f"PopulationResult({self.model.likelihoods.N} objects, {self.bins.K} bins, "
            f"prior={self.prior}, method={self.method!r}, {len(self._log_rates)} draws, "
            f"{self._state()})"
        )

    def _moved(self, model: PopulationModel, log_rates: Array, note: str, **info: Any) -> Self:
        """Return the result with other draws, approximate for the reason in `note`.

        It keeps the diagnostics of the chains, whose faults the move could hide.
        """
        new = copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(new, name)
        new.model, new.approximate, new._log_rates = model, True, frozen(log_rates)
        new.info = {name: value for name, value in self.info.items() if name != "running"} | info
        new.info["approximation"] = " ".join([*self._approximations(), note])
        new.diagnostics = self.diagnostics
        return new

    def _title(self, contents: str) -> str:
        kind = "Approximate posterior" if self.approximate else "Posterior"
        return f"{kind} {contents}, under {self.prior}"

    def _state(self) -> str:
        figures = self.diagnostics
        ess = min(figures["ess_bulk"].min(), figures["ess_tail"].min())
        state = "converged" if self.converged else "NOT CONVERGED"
        return f"R-hat {figures['rhat'].max():.3f}, ESS {ess:.0f}, {state}"

    def _input_problems(self) -> list[str]:
        return super()._input_problems() + self._refolding_problems()

    def _mixing(self, chains: Array | None = None) -> dict[str, Array]:
        figures, n = self.diagnostics, self.bins.K
        if chains is not None:
            figures, n = assess(chains, self.info.get("n_superchains"))._asdict(), chains.shape[2]
        ess = np.minimum(figures["ess_bulk"], figures["ess_tail"])
        return {"rhat": figures["rhat"][:n], "ess": ess[:n]}

    def _traces(self) -> dict[str, Array]:
        return {name: self._by_chain(draws) for name, draws in self._watched_others().items()}

    def _notes(self) -> list[str]:
        named = totals(self._beside_bins) | self.hyperparameters | self.nuisances
        others = [
            f"{name} = {draws.mean():.4g} +- {draws.std():.2g}"
            for name, draws in named.items()
            if draws.ndim == 1
        ]
        notes = input_notes(self.model, others) + self.corrections
        if running := self.info.get("running"):
            notes.append(
                f"The fractions' means and s.d. use all {running['n_draws']} draws; the rest uses "
                f"the {len(self._log_rates)} that were kept."
            )
        if self.model.likelihoods.fractional and not self.info.get("own_total"):
            notes.append("The weights are fractional, so this is a pseudo-posterior.")
        if not self.converged:
            notes.append("NOT CONVERGED: see check().")
        return list(dict.fromkeys(notes + self._approximations()))
