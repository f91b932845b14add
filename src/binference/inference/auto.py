"""The automatic choice among the exact engines."""

from __future__ import annotations

from inspect import signature
from typing import Any, ClassVar

import numpy as np

from binference._types import Seed
from binference.inference.options import build
from binference.model import PopulationModel
from binference.optimize.centre import rough_centre
from binference.optimize.information import missing_fraction
from binference.results import PopulationResult
from binference.results.checks import TARGET_ESS
from binference.rows.term import DENSE_LIMIT
from binference.samplers import HMC, NUTS, Gibbs
from binference.samplers.registry import needs_cut, register, require_service

_LONGEST_TIME = 10.0  # in sweeps; a longer prediction is too rough to choose Gibbs on
_THINNEST_PRIOR = 1e-3  # below this, Gibbs can miss the mode in which a rare class is absent
_MANY_CELLS = 5000
_FEW = 20  # entries in a sparse row


@register
class Auto:
    """Sample with the exact engine that should converge first; never with an approximation.

    That is `HMC`, unless the catalogue is small and nearly all its objects lie clearly in one bin,
    which suits `Gibbs`. If the first choice does not converge within its own budget, the next is
    tried. The choice and its reason are in the result's ``info["auto_method"]`` and
    ``info["auto_reason"]``.

    Parameters
    ----------
    model : PopulationModel
    rng : int or numpy.random.Generator, optional
    **options
        Options of the samplers. Each rules out those that do not take it.

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> infer(Likelihoods(np.eye(3), weights=[5, 9, 20]), rng=0).info["auto_method"]
    'gibbs'
    >>> infer(Likelihoods([[1, 0.9], [0.9, 1]], weights=[500, 500]), rng=0).info["auto_method"]
    'hmc'
    """

    method: ClassVar[str] = "auto"

    def __init__(self, model: PopulationModel, *, rng: Seed = None, **options: Any) -> None:
        require_service(type(self), model)
        self.model, self._options = model, options | {"rng": np.random.default_rng(rng)}
        serving = [e for e in (HMC, Gibbs, NUTS) if needs_cut(e, model) or not e.refusal(model)]
        able = [e for e in serving if set(options) <= set(signature(e).parameters)]
        self._engines: list[Any] = able or serving[:1] or [HMC]  # `build` then says what is wrong
        if HMC in able and model.term.rows.lazy:
            self._engines, self.reason = [HMC], "Gibbs would read the stored rows in every sweep"
        elif HMC in able and Gibbs in able:
            gibbs_first, self.reason = _compare(model)
            self._engines = [Gibbs, HMC] if gibbs_first else [HMC, Gibbs]
        else:
            self.reason = "it is the fastest sampler that takes this model and these options"
        self.engine = build(self._engines.pop(0), model, self._options)

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return why no exact sampler can serve `model`, or None."""
        if needs_cut(HMC, model) or not (reason := HMC.refusal(model)) or not Gibbs.refusal(model):
            return None
        return f"for HMC, {reason}; and for Gibbs, {Gibbs.refusal(model)}"

    def run(
        self,
        n_samples: int | None = None,
        *,
        target_ess: float = TARGET_ESS,
        max_samples: int | None = None,
    ) -> PopulationResult:
        """Run the chosen sampler: see `binference.samplers.Sampler.run`."""
        result = self.engine.run(n_samples, target_ess=target_ess, max_samples=max_samples)
        if n_samples is None and max_samples is None and self._engines and not result.converged:
            self.engine = build(self._engines.pop(0), self.model, self._options)
            self.reason = f"method={result.method!r} was tried first, and did not converge"
            result = self.engine.run(target_ess=target_ess)
        result.info |= {"auto_method": result.method, "auto_reason": self.reason}
        return result


def _compare(model: PopulationModel) -> tuple[bool, str]:
    """Say whether Gibbs should converge before HMC, and why or why not.

    The two times, in seconds on one core, are fitted to ``benchmarks/matrix.py``.
    """
    if model.inputs is not None:
        if model.inputs.n_cells > _MANY_CELLS:
            return True, "the tallied response has too many cells for gradients"
        return False, "gradients move the uncertain inputs and the population together"
    term = model.term
    if (
        term.size > DENSE_LIMIT
        and term.rows.is_sparse
        and term.rows.entries < _FEW * len(term.rows)
    ):
        return True, "with so many bins, sweeps of sparse rows cost less than trajectories"
    objects = float(np.minimum(term.rows.weights, 32).sum())  # beyond that, copies cost no more
    gibbs = 3500 * (8e-6 + 1e-7 * term.size + (6e-9 + 7e-10 * term.size) * objects)
    hmc = 0.07 + 0.012 * term.size + 3e-6 * len(term.rows)
    if gibbs > hmc:
        return False, "it reads the catalogue less often than Gibbs would"
    prior: Any = model.bound_prior
    if prior.exponents.min() < _THINNEST_PRIOR:
        return False, "the prior is too thin for Gibbs"
    missing = missing_fraction(model, rough_centre(term, model.blocks))
    time = (1 + missing) / max(1 - missing, 1e-6)
    reason = f"Gibbs needs about {time:.2g} sweeps for an independent draw"
    return bool(time < _LONGEST_TIME and gibbs * time < hmc), reason
