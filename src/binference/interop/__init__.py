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
    "from_hist": "histograms",
    "response_from_hist": "histograms",
    "background_from_hist": "histograms",
    "to_hist": "histograms",
    "BinferenceQuantifier": "quantifier",
    "to_emcee": "emcee",
    "from_emcee": "emcee",
    "jax_log_density": "jax",
    "starting_points": "unconstrained",
    "from_unconstrained": "unconstrained",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
