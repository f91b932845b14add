"""What a converter hands to `Likelihoods`, and what it keeps for later steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.inputs.sampled.noise import CellCounts

Weight = Callable[[Array], Array] | None


@dataclass(frozen=True)
class Converted:
    """Likelihood rows on the pieces of a basis, as `binference.rows.build.assemble` makes them.

    Attributes
    ----------
    values : ndarray or csr_array of shape (N, basis.n_pieces)
        Each row has a maximum of one, or is all zero where the object has no usable data.
    log_scale : ndarray of shape (N,)
        The log of what each row was divided by: ``-inf`` for a row of zeros, which a background
        may still explain, and NaN for an object whose data are missing.
    unconstrained : ndarray of bool of shape (basis.n_pieces,), optional
        Pieces about which the input says nothing, as where the interim prior is zero.
    per_object : dict of str to ndarray
        Entries of `Likelihoods.meta` with one value per object, such as ``outside_fraction``.
    meta : dict
        The other entries of `Likelihoods.meta`, such as ``constructor``.
    empty_hint : str
        Why this input gives empty rows and what to do, for the error that names them.
    cell_counts : CellCounts, optional
        What `Likelihoods.sample_variance` needs of samples that were not kept.
    """

    values: Matrix
    log_scale: Array
    unconstrained: Array | None = None
    per_object: dict[str, Array] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    empty_hint: str = ""
    cell_counts: CellCounts | None = None

    def then(self, function: Callable[..., Converted], *args: Any) -> Converted:
        """Apply a further step now, as `binference.rows.recipe.Recipe.then` does later."""
        return function(self, *args)


class Source(Protocol):
    """Each object's likelihood as a function of its true value, within and beyond the bins.

    If some values can be measured without error, it has them as `exact`, of shape (N, ndim), with
    NaN for the others.
    """

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""

    def subset(self, index: Array) -> Source:
        """Return the source of the objects at the integer positions `index`."""


class Convertible:
    """Base of the classes that each give `Likelihoods` the constructor of one converter."""

    @classmethod
    def _from_source(cls, source: Source, bins: Bins | Basis, **options: Any) -> Self:
        """Convert `source` and keep it. `options` are those that all constructors share."""
        raise NotImplementedError

    @classmethod
    def _from_converted(cls, converted: Converted, bins: Bins | Basis, **options: Any) -> Self:
        """Wrap rows that hold no information within the bins, without copying them."""
        raise NotImplementedError
