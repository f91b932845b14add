"""Imports of the packages that come with an extra."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an error that names the extra which provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, which comes with the '{extra}' extra: "
            f"install binference[{extra}], or {package} itself."
        ) from error
