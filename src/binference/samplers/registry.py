"""The table of the engines by method, and the check that one can serve a model."""

from __future__ import annotations

from typing import Any, ClassVar, Protocol, TypeVar

from binference.model import PopulationModel
from binference.results import refit
from binference.results.external import require_model


class Engine(Protocol):
    """A class that is built from a model and options, and then run. The samplers are engines."""

    method: ClassVar[str]

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Say why the engine cannot serve `model`; None if it can."""

    def run(self) -> Any:
        """Return the result."""


ENGINES: dict[str, Any] = {}
_INSIDE_CUT = ("hmc", "nuts")
_Class = TypeVar("_Class", bound=type[Engine])


def register(engine: _Class) -> _Class:
    """Make an engine available to `infer`."""
    ENGINES[engine.method] = engine
    return engine


def needs_cut(engine: type[Engine], model: PopulationModel) -> bool:
    """Say whether `engine` serves `model` from inside the outer loop of `samplers.Cut`."""
    return model.cut and engine.method in _INSIDE_CUT


def require_service(engine: type[Engine], model: PopulationModel) -> None:
    """Raise an error that names the methods that can serve `model`, if `engine` cannot."""
    require_model(model)
    if reason := engine.refusal(model):
        refit.engine("infer")  # whose import fills the table
        able = [
            repr(method)
            for method, other in ENGINES.items()
            if needs_cut(other, model) or not other.refusal(model)
        ]
        raise ValueError(
            f"{engine.__name__} cannot serve this model: {reason}. "
            f"These methods of infer can: {', '.join(able)}."
        )
