"""The per-object outputs of a posterior at its best estimate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _at_best(name: str) -> Callable[..., Any]:
    def output(self: Any, *args: Any, **options: Any) -> Any:
        return getattr(self.best, name)(*args, **options)

    output.__name__, output.__qualname__ = f"{name}_best", f"PlugIn.{name}_best"
    output.__doc__ = f"Return `{name}` at `best`, without the uncertainty of the population."
    return output


class PlugIn:
    """Each of these takes the arguments of the output that it is named after."""

    assignment_probabilities_best = _at_best("assignment_probabilities")
    sample_assignments_best = _at_best("sample_assignments")
    sample_values_best = _at_best("sample_values")
    realized_counts_best = _at_best("realized_counts")
    predict_proba_best = _at_best("predict_proba")
    log_predictive_best = _at_best("log_predictive")
