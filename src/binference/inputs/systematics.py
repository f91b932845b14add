"""Named alternatives to a response, a selection or a background."""

from __future__ import annotations

from typing import Any, TypeAlias

from binference.inputs.background import Background
from binference.inputs.binned.response import Response
from binference.inputs.selection import Selection

Input: TypeAlias = Response | Selection | Background


class Systematic:
    """One source of systematic error, given by the inputs as they would be one sigma away.

    The fit gets a parameter with a unit normal prior, which is 0 at the nominal inputs, 1 at `up`
    and -1 at `down`. Efficiencies and counts are interpolated in their logs, and measured spectra
    linearly, without going below zero.

    Parameters
    ----------
    name : str
        The key of its draws in ``result.nuisances``.
    up : Response, Selection, Background, or a list of them
        The inputs that change, all at once. A `Selection` replaces the part of the nominal one
        that has its mode, and a `Background` replaces the one with its name.
    down : the same, optional
        By default, `up` mirrored.

    Examples
    --------
    >>> from binference import Likelihoods, Selection, infer
    >>> nominal, up = Selection([0.8, 0.4], "on_truth"), Selection([0.8, 0.5], "on_truth")
    >>> lk = Likelihoods([[1, 0], [0, 1]], weights=[8000, 4000], selection=nominal)
    >>> infer(lk, systematics=Systematic("depth", up), rng=0).std.round(1)
    array([0.1, 0.1])
    """

    def __init__(self, name: str, up: Any, down: Any = None) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be some text, not {name!r:.60}.")
        self.name, self.up = name, _as_inputs(up, "up")
        self.down = None if down is None else _as_inputs(down, "down")

    def __repr__(self) -> str:
        return f"Systematic({self.name!r}, {'up' if self.down is None else 'up and down'})"


def as_systematics(given: Any) -> tuple[Systematic, ...]:
    """Read the `systematics` argument of a model."""
    if given is None:
        return ()
    parts = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(part, Systematic) for part in parts):
        raise TypeError("systematics must be a Systematic(name, up, down), or a list of them.")
    names = [part.name for part in parts]
    if len(set(names)) < len(names):
        raise ValueError(
            f"systematics has repeated names: {names}. To vary several inputs at once, list them "
            "in one Systematic."
        )
    return parts


def _as_inputs(given: Any, name: str) -> tuple[Input, ...]:
    parts = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not parts or not all(isinstance(part, Input) for part in parts):
        raise TypeError(f"{name} must be a Response, a Selection, a Background, or a list of them.")
    varied = [slot for part in parts for slot in _slots(part)]
    if len(set(varied)) < len(varied):
        raise ValueError(f"{name} varies an input twice: {varied}. Use a Systematic for each.")
    return parts


def _slots(part: Input) -> list[str]:
    if isinstance(part, Selection):
        return [f"selection {mode}" for mode in part.factors]
    return ["response" if isinstance(part, Response) else f"background {part.name}"]
