"""Division of posteriors that are known within the bins by their interim prior."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from binference._checks import as_choice, first_entries
from binference._types import Array
from binference.bins import Basis, Bins, Density
from binference.bins.density import Histogram
from binference.inputs.columns import divide_columns
from binference.inputs.objects import align
from binference.inputs.source import Converted
from binference.inputs.tables.interim import WAY_OUT
from binference.rows.build import CHUNK_ENTRIES

_UNDERFLOW = -700.0


def log_pdf(density: Density, z: Array, objects: Array) -> Array:
    """Return the log density at z of shape (nodes, m) or (nodes, m, ndim), for m objects."""
    if hasattr(density, "family"):  # a SciPy distribution, whose log does not underflow
        chosen: Any = density.subset(objects)
        logs = chosen.family.logpdf(z, **chosen.parameters)
        return np.where(logs == np.inf, -np.inf, logs)  # a pole has no mass of its own
    owners = None if density.n_objects is None else np.tile(objects, len(z))
    with np.errstate(divide="ignore"):
        return np.log(density.pdf(z.reshape(-1, *z.shape[2:]), owners)).reshape(z.shape[:2])


def divide(log_posterior: Array, log_prior: Array) -> Array:
    """Return the log of the quotient, with 0 / 0 as zero."""
    zero = log_prior == -np.inf
    if np.any(zero & (log_posterior > _UNDERFLOW)):
        raise ValueError(
            f"interim is zero where a posterior is not, so it cannot be divided out. {WAY_OUT}, "
            "or remove those bins with Bins(..., mask=...)."
        )
    return log_posterior - np.where(zero, np.inf, log_prior)


@dataclass(frozen=True)
class Divisor:
    """What turns an input into a likelihood: its interim `prior`, or nothing if that is None."""

    prior: Density | None

    @classmethod
    def read(
        cls, kind: Any, interim: Any, representation: Any, bins: Bins, n: int, ids: Array | None
    ) -> Divisor:
        """Read the arguments ``kind``, ``interim`` and ``interim_representation``."""
        if kind is not None:
            as_choice(kind, "kind", ("likelihood", "posterior"))
        if (kind == "likelihood") != (interim is None):
            raise ValueError(
                'Say what the input is: pass either kind="likelihood", or, for posteriors, '
                'interim= with the prior that they were computed under (such as "flat").'
            )
        if interim is None:
            return cls(None)
        prior = Density.coerce(interim, bins, representation)
        if prior.n_objects is None:
            return cls(prior)
        if prior.n_objects != n:
            raise ValueError(
                f"interim has {prior.n_objects} priors for {n} objects. Pass one for each object, "
                "or a single one."
            )
        return cls(Density.coerce(align(interim, ids, "interim"), bins, representation))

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
            return np.log(cells.widths) if all(m.is_linear for m in cells.measures) else None
        stepped = isinstance(prior, Histogram) and prior.bins in (cells, basis.bins)
        return prior.log_masses(cells) if stepped or prior.is_flat_on(cells) else None

    def finish(self, converted: Converted, basis: Basis) -> Converted:
        """Mark where the prior is zero: there the likelihood is unknown, and not zero."""
        prior, n = self.prior, len(converted.log_scale)
        if prior is None:
            return converted
        converted = replace(converted, meta={**converted.meta, "interim": prior})
        if self.per_object:
            return replace(
                converted, unconstrained=_zero_for_all(prior, basis, n)[basis.piece_cell]
            )
        zero = (prior.log_masses(basis.cells) == -np.inf)[basis.piece_cell]
        # A piece that the prior covers in part gets the average over that part.
        covered = basis.average(
            lambda z: log_pdf(prior, z[:, None], np.zeros(1, int))[:, 0] > -np.inf
        )
        partly = (covered > 0) & (covered < 1 - 1e-6)
        if partly.any():
            converted = divide_columns(converted, np.where(partly, covered, 1.0))
        return replace(converted, unconstrained=zero)


def _zero_for_all(priors: Density, basis: Basis, n: int) -> Array:
    """Return the cells where every object's prior is zero, and refuse those where some are."""
    cells, step = basis.cells, max(1, CHUNK_ENTRIES // basis.cells.K)
    always, zeros = np.full(cells.K, n > 0), np.zeros(n, int)
    for start in range(0, n, step):
        zero = priors.subset(slice(start, start + step)).log_masses(cells) == -np.inf
        always &= zero.all(axis=0)
        zeros[start : start + step] = zero.sum(axis=1)
    if np.any(zeros > always.sum()):
        raise ValueError(
            f"interim is zero for {first_entries(zeros > always.sum(), noun='objects')} in bins "
            "that other objects allow, which leaves their likelihood unknown there. Give their "
            "prior a positive value, or remove those bins with Bins(..., mask=...)."
        )
    return always
