"""The one route from a result up to the engines, for the few methods that fit again."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def engine(name: str) -> Any:
    """Return an engine class of `binference.inference`, which itself imports the results."""
    return getattr(import_module("binference.inference"), name)
