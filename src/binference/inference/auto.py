"""The automatic choice among the exact engines."""

from __future__ import annotations

from typing import Any, ClassVar

from binference import samplers
from binference.inference.engine import register, require_service
from binference.inference.options import build
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.results.checks import TARGET_ESS


@register
class Auto:
    """Sample with the exact engine that suits the model; never with an approximation.

    The choice and its reason are in the result's ``info["auto_method"]`` and
    ``info["auto_reason"]``.

    Parameters
    ----------
    model : PopulationModel
    **options
        Those of the chosen sampler, such as `rng`: see `binference.samplers.HMC`.

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> infer(Likelihoods([[1, 0], [1, 1]]), rng=0).info["auto_method"]
    'hmc'
    """

    method: ClassVar[str] = "auto"

    def __init__(self, model: PopulationModel, **options: Any) -> None:
        require_service(type(self), model)
        self.choice, self.reason = samplers.HMC, "it serves every model, and reads the rows least"
        self.engine = build(self.choice, model, options)

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return None: some exact engine serves every model."""
        return None

    def run(
        self,
        n_samples: int | None = None,
        *,
        target_ess: float = TARGET_ESS,
        max_samples: int | None = None,
    ) -> PopulationResult:
        """Run the chosen sampler: see `binference.samplers.Sampler.run`."""
        result = self.engine.run(n_samples, target_ess=target_ess, max_samples=max_samples)
        result.info |= {"auto_method": self.choice.method, "auto_reason": self.reason}
        return result
