"""Saving a run as it goes."""

from __future__ import annotations

import os
from time import monotonic
from typing import Any

import numpy as np

from binference import _archive
from binference._types import Seed

_KIND = "checkpoint"
_SECONDS_BETWEEN = 2.0
_SHARE_OF_TIME = 0.05


class Checkpoint:
    """The file of one run, in a folder that many may share.

    Its name is a digest of the run's `identity`, so a run never meets the draws of another.
    """

    def __init__(self, folder: _archive.Path, identity: list[Any]) -> None:
        os.makedirs(folder, exist_ok=True)
        self.path = os.path.join(folder, f"run-{digest(identity)}.npz")
        self._next = 0.0

    @property
    def due(self) -> bool:
        """Whether it is time to save again."""
        return monotonic() >= self._next

    def read(self) -> Any:
        """Return what was saved, or None."""
        return _archive.read(self.path, [_KIND])[1] if os.path.exists(self.path) else None

    def write(self, content: Any) -> None:
        """Replace what was saved."""
        start = monotonic()
        _archive.write(self.path, _KIND, content)
        self._next = monotonic() + max(_SECONDS_BETWEEN, (monotonic() - start) / _SHARE_OF_TIME)


class _Chosen(np.random.SeedSequence):
    """A seed that the caller gave, and those that are spawned from it."""


def as_generator(rng: Seed) -> np.random.Generator:
    """Return ``default_rng(rng)``, in which `stream_name` can still tell a seed of any length."""
    return np.random.default_rng(_Chosen(rng) if isinstance(rng, int) else rng)


def stream_name(generator: np.random.Generator, entropy: int) -> Any:
    """Return what a repeated call shares with this one, which drew `entropy` from `generator`.

    Of a long seed that came from the system, that is only its place among those spawned with it.
    """
    seed: Any = generator.bit_generator.seed_seq
    root = getattr(seed, "entropy", 0)
    from_system = isinstance(root, int) and root >> 64 and not isinstance(seed, _Chosen)
    return seed.spawn_key if from_system else entropy


def digest(value: Any) -> str:
    """Return a short name for nested arrays and plain values, which ignores rounding errors."""
    from hashlib import sha256

    def text(leaf: Any) -> str:
        if not isinstance(leaf, np.ndarray):
            return repr(leaf)
        mantissa, exponent = np.frexp(np.nan_to_num(leaf.astype(float)) * (np.pi / 4))
        return sha256(mantissa.round(11).tobytes() + exponent.tobytes()).hexdigest()

    return sha256(repr(mapped(text, value)).encode()).hexdigest()[:16]


def mapped(function: Any, first: Any, *others: Any) -> Any:
    """Apply `function` to the leaves of nested tuples, lists and dicts, built like `first`."""
    if isinstance(first, dict):
        return {key: mapped(function, *(one[key] for one in (first, *others))) for key in first}
    if not isinstance(first, tuple | list):
        return function(first, *others)
    parts = [mapped(function, *group) for group in zip(first, *others, strict=True)]
    return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)


def shaped_like(template: Any, saved: Any) -> Any:
    """Return `saved`, whose tuples have lost their names, in the classes of `template`."""
    return mapped(lambda _, leaf: leaf, template, saved)
