"""The components that are fitted within the bins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import as_count, frozen
from binference._types import Array, Matrix
from binference.bins.bins import Bins
from binference.bins.quadrature import average, evaluate


@dataclass(frozen=True, repr=False)
class Basis:
    """Components on a refinement of the bins, for a population that is not flat within them.

    The fit is for the weights of the components, and is reported in the bins. A *piece* is the
    part of one component inside one cell, normalised to integrate to one in ``u``. Pieces are
    ordered by cell, then by the cell's corners in C order; likelihoods are stored on them.

    Parameters
    ----------
    bins : Bins
        Where results are reported.
    order : {0, 1}, optional
        0 for a flat component in each cell; 1 for a hat, linear in ``u``, on each corner.
    resolution : int, optional
        The number of cells that each bin is split into along each axis.

    Examples
    --------
    >>> from binference.bins import Basis, Bins
    >>> basis = Basis(Bins([0, 1, 2]), order=1)
    >>> basis.masses.toarray()  # the middle hat has half its mass in each bin
    array([[1. , 0.5, 0. ],
           [0. , 0.5, 1. ]])
    """

    bins: Bins
    order: int = 0
    resolution: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.bins, Bins):
            raise TypeError(
                f"bins must be Bins or a Basis, not {type(self.bins).__name__}. Make them "
                "with Bins(edges), Bins.from_centers(centers) or Bins.categories(labels)."
            )
        if self.order not in (0, 1):
            raise ValueError(f"order must be 0 (flat) or 1 (linear), not {self.order!r}.")
        vars(self).update(order=int(self.order), resolution=as_count(self.resolution, "resolution"))
        if not self.trivial:
            self.bins.require_ordered("A Basis of order 1 or of resolution above 1")
            _ = self.cells  # refuses too fine a grid now rather than at first use

    @classmethod
    def coerce(cls, bins: Bins | Basis) -> Basis:
        """Return a Basis as it is, and for Bins the basis with one flat component in each."""
        return bins if isinstance(bins, Basis) else cls(bins)

    @property
    def trivial(self) -> bool:
        """Whether components, pieces and bins are all the same."""
        return self.order == 0 and self.resolution == 1

    @cached_property
    def _refined(self) -> tuple[Bins, Array]:
        if self.resolution == 1:
            return self.bins, np.arange(self.bins.K)
        return self.bins.refine(self.resolution)

    @property
    def cells(self) -> Bins:
        """The refined bins."""
        return self._refined[0]

    @property
    def pieces_per_cell(self) -> int:
        """1 for order 0, and the number of a cell's corners for order 1."""
        return 2 ** (self.bins.ndim * self.order)

    @property
    def n_pieces(self) -> int:
        """The number of pieces, P."""
        return self.cells.K * self.pieces_per_cell

    @property
    def size(self) -> int:
        """The number of components, J."""
        return self.grid_index.size

    @cached_property
    def knots(self) -> tuple[Array, ...]:
        """For each axis, the positions in ``u`` of the grid of components; empty for categories."""
        return tuple(u if self.order else frozen((u[:-1] + u[1:]) / 2) for u in self.cells.u_edges)

    @cached_property
    def _components(self) -> tuple[Array, ...]:
        corners = np.indices((self.order + 1,) * self.bins.ndim).reshape(self.bins.ndim, 1, -1)
        positions = np.array(self.cells.axis_index)[..., None] + corners
        flat = np.ravel_multi_index(tuple(positions), [n + self.order for n in self.cells.shape])
        return tuple(map(frozen, np.unique(flat.ravel(), return_inverse=True)))

    @property
    def grid_index(self) -> Array:
        """Each component's flat index, in C order, in the grid of `knots`; shape (J,)."""
        return self._components[0]

    @property
    def piece_component(self) -> Array:
        """The component of each piece; shape (P,)."""
        return self._components[1]

    @cached_property
    def piece_cell(self) -> Array:
        """The cell of each piece; shape (P,)."""
        return frozen(np.arange(self.cells.K).repeat(self.pieces_per_cell))

    @cached_property
    def piece_bin(self) -> Array:
        """The bin of each piece; shape (P,)."""
        return frozen(self._refined[1][self.piece_cell])

    @cached_property
    def _piece_area(self) -> Array:
        """The area in ``u`` under each piece of components with a height of one."""
        return self.cells.widths[self.piece_cell] / self.pieces_per_cell

    @cached_property
    def areas(self) -> Array:
        """The area under each component of height one; such weights give a flat density."""
        return frozen(np.bincount(self.piece_component, self._piece_area))

    @cached_property
    def piece_weight(self) -> Array:
        """The share of its component's mass in each piece; shape (P,)."""
        return frozen(self._piece_area / self.areas[self.piece_component])

    @cached_property
    def masses(self) -> Matrix:
        """The sparse (K, J) mass of each component in each bin: ``rho = masses @ c``."""
        return self._by_bin(self.piece_weight)

    @cached_property
    def shares(self) -> Matrix:
        """The sparse (K, J) share of each bin under each component: ``alpha @ shares``."""
        totals = np.bincount(self.piece_bin, self._piece_area)
        return self._by_bin(self._piece_area / totals[self.piece_bin])

    def _by_bin(self, values: Array) -> Matrix:
        index = (self.piece_bin, self.piece_component)
        matrix = sparse.csr_array((values, index), shape=(self.bins.K, self.size))
        frozen(matrix.data)
        return matrix

    def average(self, f: Callable[[Array], Array]) -> Array:
        """Return the mean of a vectorised ``f(z)`` under each piece, by adaptive quadrature.

        ``z`` has shape (n,) in 1-D and (n, ndim) on a grid; for categories it holds the labels.
        `f` may have steps and kinks.

        Examples
        --------
        >>> from binference.bins import Basis, Bins
        >>> Basis(Bins([0, 1, 2])).average(lambda z: z > 0.7).round(6)
        array([0.3, 1. ])
        """
        if not self.bins.ordered:
            return evaluate(f, np.array(self.bins.labels)).copy()
        return average(f, self.cells, self.order)

    def __reduce__(self) -> tuple[Any, ...]:
        return Basis, (self.bins, self.order, self.resolution)

    def __repr__(self) -> str:
        return f"Basis({self.bins}, order={self.order}, resolution={self.resolution})"
