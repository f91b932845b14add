"""The result of a fit by sampling."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from binference import plotting
from binference._checks import frozen
from binference._types import Array, Seed
from binference.model import PopulationModel
from binference.results.chains import CheckedDraws
from binference.results.draws import QUANTITIES
from binference.results.evidence import Evidence
from binference.results.external import external_log_rates
from binference.results.objects import ObjectOutputs
from binference.results.storage import Saved
from binference.results.summary import Summary, bin_labels, input_notes


class PopulationResult(CheckedDraws, ObjectOutputs, Saved, Evidence):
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
        self._entropy = int(np.random.default_rng(rng).integers(1 << 63))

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

    def summary(self, level: float = 0.68, which: str = "fractions") -> Summary:
        """Return a table of each bin's mean, spread, central interval and diagnostics.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> table = infer(Likelihoods(np.eye(3)[:2], weights=[30, 70]), rng=0).summary()
        >>> table["status"].tolist()
        ['', '', 'limit']
        """
        draws, (lower, upper) = self.draws(which), self.interval(level, which=which)
        figures, n_bins = self.diagnostics, self.bins.K
        numbers = {
            "mean": draws.mean(axis=0),
            "std": draws.std(axis=0),
            "lower": lower,
            "median": np.median(draws, axis=0),
            "upper": upper,
            "rhat": figures["rhat"][:n_bins],
            "ess": np.minimum(figures["ess_bulk"], figures["ess_tail"])[:n_bins],
        }
        columns = {name: np.where(self.unconstrained, np.nan, v) for name, v in numbers.items()}
        columns["status"] = np.select([self.unconstrained, self._limits], ["unknown", "limit"], "")
        title = self._title(f"{QUANTITIES[which]} with {100 * level:g}% intervals")
        return Summary(title, bin_labels(self.bins), columns, self._notes())

    def plot(
        self, which: str | None = None, *, ax: Any = None, stack: bool = False, truth: Any = None
    ) -> Any:
        """Draw the population with its 68% and 95% intervals; needs the `plot` extra.

        Bins that may be empty are drawn as upper limits, and bins that cannot be seen are hatched.

        Parameters
        ----------
        which : str, optional
            By default the density on ordered bins, and the fractions of categories.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, a new figure.
        stack : bool
            Whether to add the stacked likelihoods, for comparison.
        truth : array_like of shape (K,) or mapping, optional
            The true fractions (for "rates", the true rates), to add.

        Returns
        -------
        matplotlib.axes.Axes
        """
        which = which or ("density" if self.bins.ordered else "fractions")
        quantiles = self.quantile(plotting.LEVELS, which)
        quantity, data = QUANTITIES[which], self.model.likelihoods
        overlays = {}
        if stack:
            overlays["stack"] = data.stack() * (data.W if quantity == "rates" else 1)
        if truth is not None:
            overlays["truth"] = self.bins.per_bin(truth, "truth")
        if quantity == "density":
            overlays = {name: masses / self.bins.volumes for name, masses in overlays.items()}
        bands = plotting.Bands(quantiles, self._limits, self.unconstrained, quantity)
        return plotting.population(self.bins, bands, overlays, ax)

    def __repr__(self) -> str:
        return (
            f"PopulationResult({self.model.likelihoods.N} objects, {self.bins.K} bins, "
            f"prior={self.prior}, method={self.method!r}, {len(self._log_rates)} draws, "
            f"{self._state()})"
        )

    def _title(self, contents: str) -> str:
        kind = "Approximate posterior" if self.approximate else "Posterior"
        return f"{kind} {contents}, under {self.prior}"

    def _state(self) -> str:
        figures = self.diagnostics
        ess = min(figures["ess_bulk"].min(), figures["ess_tail"].min())
        state = "converged" if self.converged else "NOT CONVERGED"
        return f"R-hat {figures['rhat'].max():.3f}, ESS {ess:.0f}, {state}"

    @cached_property
    def _limits(self) -> Array:
        """The bins that probably hold no object, or whose posterior piles up at zero."""
        mean, spread = self.mean, self.std
        empty = (self._expected_counts() < 0.5) & (mean < 3 * spread)
        return (empty | (mean < 0.95 * spread)) & ~self.unconstrained

    def _notes(self) -> list[str]:
        others = [
            f"{name} = {draws.mean():.4g} +- {draws.std():.2g}"
            for name, draws in (self.background | self.hyperparameters | self.nuisances).items()
            if draws.ndim == 1
        ]
        notes = ["limit: the bin may be empty, so read its upper end alone."]
        notes = notes * bool(self._limits.any()) + input_notes(self.model, others)
        if self.model.likelihoods.fractional:
            notes.append("The weights are fractional, so this is a pseudo-posterior.")
        if not self.converged:
            notes.append("NOT CONVERGED: see check().")
        return notes + self._approximations()
