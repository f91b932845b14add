"""The warnings and errors that binference defines."""

from __future__ import annotations

import sys
import warnings
from typing import Any


class BinferenceWarning(UserWarning):
    """Base class of every warning from binference."""


class InputWarning(BinferenceWarning):
    """The inputs are usable, but may not mean what was intended."""


class ConvergenceWarning(BinferenceWarning):
    """The draws may not represent the posterior."""


class ApproximationWarning(BinferenceWarning):
    """The result approximates the posterior."""


class DiagnosticsError(RuntimeError):
    """A fit failed its checks.

    Attributes
    ----------
    result : PopulationResult
        The draws made so far, for inspection.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def warn(message: str, category: type[BinferenceWarning] = InputWarning) -> None:
    """Issue a warning that points at the first caller outside binference."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("binference."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
