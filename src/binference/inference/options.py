"""Building an engine from the options given to `infer`."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

from binference import samplers
from binference.inference.pool import Pool
from binference.model import PopulationModel
from binference.samplers.registry import needs_cut, require_service

_ESTIMATES = ("map", "em", "bootstrap")  # they give no posterior to pool


def refuse_unknown(engine: Any, function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Raise an error that lists an engine's options, if its `function` lacks any of these."""
    parameters = signature(function).parameters
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    if unknown := [name for name in options if name not in parameters]:
        names = [*signature(engine).parameters, *signature(engine.run).parameters]
        known = [name for name in names if name not in ("self", "model")]
        raise TypeError(
            f"method={engine.method!r} has no option {', '.join(map(repr, unknown))}. "
            f"It takes {', '.join(known)}."
        )


def build(engine: Any, model: PopulationModel, options: dict[str, Any]) -> Any:
    """Return the engine for a model; a mixture prior, or a cut, puts it inside an outer loop."""
    if hasattr(model.bound_prior, "components") and engine.method not in _ESTIMATES:
        return Pool(
            model, lambda part, rng: build(engine, part, options | {"rng": rng}), options.get("rng")
        )
    if needs_cut(engine, model):
        refuse_unknown(engine, engine, {k: v for k, v in options.items() if k != "n_groups"})
        return samplers.Cut(model, engine, **options)
    require_service(engine, model)
    refuse_unknown(engine, engine, options)
    return engine(model, **options)
