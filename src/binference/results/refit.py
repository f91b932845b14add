"""The outputs that go back to the engines, and the one route up to those."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from binference._checks import frozen
from binference._types import Array, Seed
from binference.bins import Basis
from binference.model import PopulationModel
from binference.priors import Dirichlet, GammaRates, PopulationPrior
from binference.priors.kernel import KernelPrior
from binference.priors.simplex import log_sum
from binference.results.checks import TARGET_ESS, CheckedDraws
from binference.results.limits import concentrations

if TYPE_CHECKING:
    from binference.results.point import PointEstimate
    from binference.results.posterior import PopulationResult

TARGET_ERROR = 0.03
_BATCH = 256


class LogEvidence(NamedTuple):
    """The natural log of an evidence, and its Monte Carlo standard error."""

    value: float
    error: float

    def __repr__(self) -> str:
        return f"LogEvidence(value={self.value:.4f}, error={self.error:.2g})"


class BinningBias(NamedTuple):
    """What changes when the population need not be flat within its bins.

    Attributes
    ----------
    shift : ndarray of shape (K,)
        Each mean fraction with linear components less that with flat ones, in standard deviations
        of the latter.
    error : ndarray of shape (K,)
        Its Monte Carlo standard error.
    other : PopulationResult
        The new fit.
    """

    shift: Array
    error: Array
    other: PopulationResult


class Refitted(CheckedDraws):
    """The outputs that need the rows again."""

    @cached_property
    def best(self) -> PointEstimate:
        """The mode of the posterior in unconstrained coordinates, found on first use.

        Unlike the maximum of the likelihood it leaves no bin at zero, so it can explain any new
        object. It has every per-object output, as in ``result.best.assignment_probabilities()``.

        Examples
        --------
        >>> from binference import Dirichlet, Likelihoods, infer
        >>> infer(Likelihoods(np.eye(2)[:1], weights=[8]), Dirichlet(1), rng=0).best.rho.round(3)
        array([0.9, 0.1])
        """
        estimate: PointEstimate = engine("MAP")(self.model, space="unconstrained").run()
        estimate.info["corrections"] = self.info.get("corrections", [])
        return estimate

    @cached_property
    def log_density_unconstrained(self) -> Array:
        """`PopulationModel.log_density_unconstrained` at each draw, of shape (n_draws,)."""
        model, prior = self.model, self.model.bound_prior
        if model.uncertain or not prior.has_density:
            raise ValueError(
                "The draws do not keep the unconstrained coordinates of hyperparameters or of "
                "uncertain inputs. For their likelihood, use model.log_likelihood(...)."
            )
        size, logs = model.layout.size, self._log_rates
        own = (
            self._log_fractions if prior.kind == "fractions" else model.layout.log_components(logs)
        )
        # Under a thin prior the values themselves would underflow.
        x = (
            prior._from_logs(own)
            if isinstance(prior, KernelPrior)
            else prior.init_from_value(np.exp(own))
        )
        total = [log_sum(logs[:, :size])] * (model.has_total and prior.kind == "fractions")
        batches = np.split(np.hstack([x, *total, logs[:, size:]]), range(_BATCH, len(x), _BATCH))
        return frozen(np.concatenate([model.log_density_unconstrained(x) for x in batches]))

    def binning_bias(self, rng: Seed = None, *, target_ess: float = TARGET_ESS) -> BinningBias:
        """Fit again with a density that is linear within each bin, and say how far each bin moves.

        A shift of more than about half a standard deviation means that the bins are too wide for
        the errors: use finer ones and `rebin`, or a `Basis`. The input must say what happens
        within the bins, which a table does not. A fit that is linear already is compared with a
        flat one, which shows the bias that it avoids.

        Parameters
        ----------
        rng : int or numpy.random.Generator, optional
        target_ess : float
            Of the new fit. The error of a shift is about ``sqrt(2 / target_ess)``.

        Examples
        --------
        >>> from binference import Bins, Likelihoods, infer
        >>> x = np.linspace(0.1, 0.9, 40)
        >>> result = infer(Likelihoods.from_gaussian(x, 0.01, Bins([0, 0.5, 1])), rng=0)
        >>> bool(abs(result.binning_bias(rng=0).shift).max() < 0.5)
        True
        """
        model, basis, prior = self.model, self.model.basis, self.model.prior
        self.bins.require_ordered("binning_bias()")
        rows = model.likelihoods.on_basis(Basis(self.bins, 1 - basis.order, basis.resolution))
        if (alpha := concentrations(model)) is not None:
            prior = with_concentrations(model, alpha)
        other = fit_again(self, rows, prior, rng, target_ess=target_ess)
        flat, linear = (other, self) if basis.order else (self, other)
        variance = sum(
            fit.std**2 / fit.diagnostics["ess_bulk"][: self.bins.K] for fit in (flat, linear)
        )
        unit = np.where((flat.std > 0) & ~model.layout.unconstrained, flat.std, np.nan)
        return BinningBias((linear.mean - flat.mean) / unit, np.sqrt(variance) / unit, other)

    def log_evidence(self, target_error: float = TARGET_ERROR, rng: Seed = None) -> LogEvidence:
        """Return the log probability of the catalogue under the model and its prior.

        The objects count in their order, and each row on the scale on which it was given. Under a
        prior on fractions their number is taken as given. `binference.compare` checks that two
        evidences may be compared.

        It is exact for objects of known bins under a conjugate prior, and otherwise comes from
        bridge sampling. The result keeps it, in ``info["log_evidence"]``.

        Parameters
        ----------
        target_error : float
            If the plain bridge has a larger error, it is tempered, which takes longer.
        rng : int or numpy.random.Generator, optional
            Pass one for a new estimate. By default it follows from the seed of the fit.

        Returns
        -------
        LogEvidence
            With the fields ``value`` and ``error``.

        Raises
        ------
        ValueError
            If the model has no evidence: its prior is improper or depends on the data, its weights
            are fractional, or its selection on the measurement is uncertain.

        Examples
        --------
        One object has the evidence ``L @ alpha / sum(alpha)``:

        >>> from math import exp
        >>> from binference import Dirichlet, Likelihoods, infer
        >>> result = infer(Likelihoods([[0.2, 1.0]]), Dirichlet([3, 1]), rng=0)
        >>> round(exp(result.log_evidence().value), 1)
        0.4
        """
        return engine("log_evidence")(self, target_error, rng)


def engine(name: str) -> Any:
    """Return an engine or function of `binference.inference`, which itself imports the results."""
    return getattr(import_module("binference.inference"), name)


def fit_again(result: Any, likelihoods: Any, prior: Any, rng: Seed, **options: Any) -> Any:
    """Sample other rows or another prior, with the uncertain inputs of `result`."""
    model = result.model
    systematics = None if model.inputs is None else list(model.inputs.systematics)
    uncertain = model.uncertain or result.info.get("recalibration")
    inputs = {"systematics": systematics, "fix_inputs": not uncertain}
    # The rows carry their corrections with them; only that for fractional weights acts on draws.
    inputs["corrections"] = bool(result.info.get("own_total"))
    return engine("infer")(likelihoods, prior, rng=rng, **inputs, **options)


def with_concentrations(model: PopulationModel, alpha: Array) -> PopulationPrior:
    """Return the model's Dirichlet or Gamma prior with this `alpha`; zero is for unseen bins."""
    alpha = np.where(alpha > 0, alpha, 1e-3 * alpha[alpha > 0].min())
    if isinstance(model.prior, GammaRates):
        return replace(model.prior, shape=alpha)
    return Dirichlet(alpha)
