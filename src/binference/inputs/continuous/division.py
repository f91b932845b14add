"""Division of posteriors that are known within the bins by their interim prior."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from binference._types import Array
from binference.bins import Basis, Bins, Density
from binference.bins.density import Histogram
from binference.inputs.columns import divide_columns
from binference.inputs.interim import (
    WAY_OUT,
    check_kind,
    coverage,
    read_prior,
    unconstrained_pieces,
)
from binference.inputs.source import Converted

_UNDERFLOW = -700.0


def divide(log_posterior: Array, log_prior: Array) -> Array:
    """Return the log of the quotient, with 0 / 0 as zero."""
    zero = log_prior == -np.inf
    refuse_hidden(zero & (log_posterior > _UNDERFLOW))
    return log_posterior - np.where(zero, np.inf, log_prior)


def refuse_hidden(hidden: Array) -> None:
    """Raise if a posterior has mass anywhere that is `hidden` by a prior of zero."""
    if hidden.any():
        raise ValueError(
            f"interim is zero where a posterior is not, so it cannot be divided out. {WAY_OUT}, "
            "or remove those bins with Bins(..., mask=...)."
        )


@dataclass(frozen=True)
class Divisor:
    """What turns an input into a likelihood: its interim `prior`, or nothing if that is None."""

    prior: Density | None

    @classmethod
    def read(
        cls, kind: Any, interim: Any, representation: Any, bins: Bins, n: int, ids: Array | None
    ) -> Divisor:
        """Read the arguments ``kind``, ``interim`` and ``interim_representation``."""
        check_kind(kind, interim)
        return cls(None if interim is None else read_prior(interim, representation, bins, n, ids))

    @property
    def per_object(self) -> bool:
        """Whether each object has its own prior."""
        return self.prior is not None and self.prior.n_objects is not None

    def subset(self, index: Any) -> Divisor:
        """Return the divisor of the objects at `index`."""
        return self if self.prior is None else Divisor(self.prior.subset(index))

    def log_cell_masses(self, basis: Basis) -> Array | None:
        """Return log Pi if the rows are exactly the cells' masses over Pi, or else None.

        They are for flat pieces, where the divisor is flat in u within each cell.
        """
        cells, prior = basis.cells, self.prior
        if basis.order:
            return None
        if prior is None:
            return np.log(cells.widths) if cells.is_linear else None
        stepped = isinstance(prior, Histogram) and prior.bins in (cells, basis.bins)
        return prior.log_masses(cells) if stepped or prior.is_flat_on(cells) else None

    def finish(self, converted: Converted, basis: Basis) -> Converted:
        """Mark where the prior is zero: there the likelihood is unknown, and not zero."""
        if self.prior is None:
            return converted
        if np.any((covered := coverage(self.prior, basis)) < 1):
            converted = divide_columns(converted, covered)
        hidden = unconstrained_pieces(self.prior, converted.values, converted.log_scale, basis)
        meta = {**converted.meta, "interim": self.prior}
        return replace(converted, unconstrained=hidden, meta=meta)
