"""Inputs and outputs in the formats of other packages.

Each name loads its module when first used, and needs the extra of its own package alone.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

_MODULES = {
    "from_qp": "ensembles",
    "to_qp": "ensembles",
    "to_sacc": "sacc",
    "to_cosmosis": "cosmosis",
    "BinferenceSummarizer": "rail",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
