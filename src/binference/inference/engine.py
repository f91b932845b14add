"""The base class of the engines that draw without a Markov chain."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from binference.errors import ApproximationWarning, ConvergenceWarning
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.results.checks import report
from binference.samplers.registry import require_service


class Approximation(ABC):
    """Base class of the engines that return draws without a Markov chain."""

    method: ClassVar[str]

    def __init__(self, model: PopulationModel) -> None:
        require_service(type(self), model)
        self.model = model

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Say why the engine cannot serve `model`; None if it can."""
        if uncertain := model.uncertain:
            return (
                f"it cannot propagate the uncertainty of the {' and '.join(uncertain)}, which "
                "fix_inputs=True would take as exact"
            )
        return None

    @abstractmethod
    def run(self) -> PopulationResult:
        """Return the draws."""

    def _announced(self, result: PopulationResult, check: bool) -> PopulationResult:
        if check:
            found = {ApproximationWarning: result._approximations()}
            report(found | {ConvergenceWarning: result._sampler_problems()}, False, result)
        return result
