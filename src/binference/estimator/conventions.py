"""What scikit-learn expects of an estimator, without inheriting from it."""

from __future__ import annotations

import inspect
from typing import Any, Self

import numpy as np
from scipy import sparse

from binference._checks import first_entries
from binference._optional import require


class Estimator:
    """An object whose constructor stores each argument, untouched, under its own name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments and, if `deep`, those of any that is an estimator."""
        params = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        for name, value in list(params.items()):
            if deep and hasattr(value, "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": part for key, part in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Replace arguments of the constructor; ``a__b`` is the argument `b` of `a`."""
        known = self.get_params(deep=False)
        # An estimator is replaced before its own arguments are set.
        for key, value in sorted(params.items(), key=lambda item: item[0].count("__")):
            name, _, inner = key.partition("__")
            if name not in known or (inner and not hasattr(getattr(self, name), "set_params")):
                raise ValueError(
                    f"Invalid parameter {key!r} for {type(self).__name__}, which has {list(known)}."
                )
            if inner:
                getattr(self, name).set_params(**{inner: value})
            else:
                setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        shown = [
            f"{name}={getattr(self, name)!r}"
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if repr(getattr(self, name)) != repr(parameter.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _require_fit(self) -> None:
        if hasattr(self, "classes_"):
            return
        try:
            error = require("sklearn.exceptions", "sklearn").NotFittedError
        except ImportError:
            error = ValueError
        raise error(f"This {type(self).__name__} is not fitted yet. Call fit first.")


def check_table(X: Any, owner: str, width: int | None = None) -> int:
    """Return the number of columns of a bare table, or refuse it in scikit-learn's words."""
    table: Any = X.tocoo() if sparse.issparse(X) else np.asarray(X)
    values, shape = table.data if sparse.issparse(X) else table, table.shape
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    if len(shape) < 2:
        raise ValueError(f"X has shape {shape}. Reshape your data to one row for each object.")
    columns = int(np.prod(shape[1:]))
    for count, noun in ((shape[0], "sample"), (columns, "feature")):
        if not count:
            raise ValueError(f"X has 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")
    if width not in (None, columns):
        raise ValueError(
            f"X has {columns} features, but {owner} is expecting {width} features as input."
        )
    values = values if values.dtype.kind in "biuf" else values.astype(float)
    if (bad := ~np.isfinite(values)).any():
        raise ValueError(f"X is NaN or inf in {first_entries(bad)}. Remove those objects.")
    if (bad := values < 0).any():
        raise ValueError(
            f"Negative values in data passed to {owner}, in {first_entries(bad, values)}. X must "
            "hold likelihoods or probabilities; for raw features, use ClassLikelihoods(classifier)."
        )
    return columns
