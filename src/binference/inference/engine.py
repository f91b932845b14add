"""What `infer` asks of an engine, and the table of the engines by method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol, TypeVar

from binference.errors import ApproximationWarning, ConvergenceWarning
from binference.model import PopulationModel
from binference.results import PopulationResult
from binference.results.checks import report
from binference.samplers.surrogate import SurrogateSampler


class Engine(Protocol):
    """A class that is built from a model and options, and then run. The samplers are engines."""

    method: ClassVar[str]

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Say why the engine cannot serve `model`; None if it can."""

    def run(self) -> Any:
        """Return the result."""


ENGINES: dict[str, Any] = {}
_Class = TypeVar("_Class", bound=type[Engine])


def register(engine: _Class) -> _Class:
    """Make an engine available to `infer`."""
    ENGINES[engine.method] = engine
    return engine


def needs_cut(engine: type[Engine], model: PopulationModel) -> bool:
    """Say whether `engine` serves `model` from inside the outer loop of `samplers.Cut`."""
    return model.cut and issubclass(engine, SurrogateSampler)


def require_service(engine: type[Engine], model: PopulationModel) -> None:
    """Raise an error that names the methods that can serve `model`, if `engine` cannot."""
    if not isinstance(model, PopulationModel):
        raise TypeError(
            f"model must be a PopulationModel, not {type(model).__name__}: "
            "pass PopulationModel(likelihoods, prior)."
        )
    if reason := engine.refusal(model):
        able = [
            repr(method)
            for method, other in ENGINES.items()
            if needs_cut(other, model) or not other.refusal(model)
        ]
        raise ValueError(
            f"method={engine.method!r} cannot serve this model: {reason.rstrip('.')}. "
            f"These can: {', '.join(able)}."
        )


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
