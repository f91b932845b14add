"""How objects in each true bin are spread over the measured bins."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import as_choice, frozen, refuse
from binference._labels import plain_labels
from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.bins.overlap import overlap
from binference.bins.per_bin import refuse_bins
from binference.inputs.binned.matrix import read_matrix
from binference.inputs.binned.migration import guard_columns, missing_labels, tally_events
from binference.inputs.selection import SCALES, Factor, Selection

EDGE_ROUNDING = 1e-6  # the share of a bin that single-precision edges may miss


@dataclass(frozen=True, eq=False, repr=False)
class Response:
    """The probability that an object in each true bin is detected in each measured bin.

    Build one with `from_matrix`, `from_events` or `from_labels`, and pass it to
    `Likelihoods.from_binned`.

    Attributes
    ----------
    matrix : ndarray or csr_array of shape (measured_bins.K, basis.n_pieces)
        Rows are measured bins. Columns are true bins, or the pieces of a finer basis.
    basis : Basis
        The true bins.
    measured_bins : Bins
        The measured bins.
    scale : str
        As in `Selection`.
    trials : ndarray or None
        The effective number of events behind each column, if they were tallied.
        ``matrix * trials`` are the tallies, and the rest of `trials` were missed.
    guards : dict of str to ndarray
        The measured spectrum of objects whose true values lie outside the bins, for each side.
    fakes : ndarray or None
        The measured spectrum of simulated events without a true value.
    can_miss : bool
        Whether an object can go unmeasured. A classifier labels every one.
    """

    matrix: Matrix
    basis: Basis
    measured_bins: Bins
    scale: str = "probability"
    trials: Array | None = None
    guards: dict[str, Array] = field(default_factory=dict)
    fakes: Array | None = None
    can_miss: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.basis, Basis):
            raise TypeError("Build a Response with from_matrix, from_events or from_labels.")
        frozen(self.matrix.data if sparse.issparse(self.matrix) else self.matrix)

    @classmethod
    def from_matrix(
        cls,
        matrix: Any,
        bins: Bins | Basis | None = None,
        measured_bins: Bins | None = None,
        *,
        scale: str = "probability",
        flow: bool = False,
    ) -> Response:
        """Use a response that is known exactly.

        Parameters
        ----------
        matrix : array_like, sparse matrix, DataFrame or DataArray
            ``matrix[measured, true]``, including the efficiency. Grids may be flattened, or keep
            their shapes with the measured axes first. Categories are matched by label.
        bins : Bins or Basis, optional
            The true bins; categories by default. With a `Basis` of order 0, give a column per cell.
            Masked true bins are taken to be empty.
        measured_bins : Bins, optional
            Categories by default.
        scale : {"probability", "exposure", "relative"}
            With "exposure", entries are expected counts per unit rate, as for a telescope.
        flow : bool
            Whether each ordered axis has an extra first and last entry for under- and overflow.
            True flow bins become guard components, and measured ones count as missed.

        Examples
        --------
        >>> Response.from_matrix([[0.7, 0.1], [0.2, 0.3], [0.0, 0.1]]).efficiency
        array([0.9, 0.5])
        """
        as_choice(scale, "scale", SCALES)
        kept, basis, measured_bins, guards = read_matrix(matrix, bins, measured_bins, scale, flow)
        return cls(kept, basis, measured_bins, scale, guards=guards)

    @classmethod
    def from_events(
        cls,
        true: Any,
        measured: Any,
        bins: Bins | Basis,
        measured_bins: Bins | None = None,
        *,
        found: Any = None,
        weights: Any = None,
    ) -> Response:
        """Tally a simulation.

        Events that migrate in from outside the true bins become guard components. Within a bin
        the response is averaged over the simulated spectrum; a finer `Basis` depends less on it.

        Parameters
        ----------
        true : array_like of shape (n,) or (n, ndim)
            The true values of all events, detected or not. NaN marks a fake.
        measured : array_like of shape (n,) or (n, ndim)
            Their measured values. NaN, or a value outside the measured bins, means missed.
        bins : Bins or Basis
            The true bins. Each must hold some events.
        measured_bins : Bins, optional
            The same as the true bins by default.
        found : array_like of bool of shape (n,), optional
            False for further events that were missed.
        weights : array_like of shape (n,), optional
            They may be negative, if their sum in each cell of the matrix is not.

        Examples
        --------
        >>> true, measured = [0.2, 0.8, 1.5, 1.6, 2.1], [0.3, 1.1, 1.4, np.nan, 1.9]
        >>> response = Response.from_events(true, measured, Bins([0, 1, 2]))
        >>> response.matrix
        array([[0.5, 0. ],
               [0.5, 0.5]])
        >>> response.guards
        {'overflow': array([0., 1.])}
        """
        basis = Basis.coerce(bins)
        measured_bins = basis.bins if measured_bins is None else measured_bins
        tallies = tally_events(true, measured, basis, measured_bins, found, weights)
        return cls(basis=basis, measured_bins=measured_bins, **tallies._asdict())

    @classmethod
    def from_labels(
        cls, true: Any, predicted: Any, bins: Bins | None = None, *, weights: Any = None
    ) -> Response:
        """Tally a classifier's confusion matrix on a labelled validation set.

        Parameters
        ----------
        true, predicted : array_like of shape (n,)
            Labels. The measured bins are the classes, followed by any other predicted labels.
        bins : Bins, optional
            The classes; by default the true labels, sorted.
        weights : array_like of shape (n,), optional
            As in `from_events`.

        Examples
        --------
        >>> Response.from_labels(["cat", "cat", "dog"], ["cat", "dog", "dog"]).matrix
        array([[0.5, 0. ],
               [0.5, 1. ]])
        """
        seen = {}
        for name, labels in (("true", true), ("predicted", predicted)):
            refuse(missing_labels(labels), None, f"{name} has no label", "Remove those objects.")
            if len({isinstance(label, str) for label in set(plain_labels(labels))}) > 1:
                raise ValueError(f"{name} mixes text and numbers. Convert its labels to one kind.")
            seen[name] = np.unique(labels)
        bins = Bins.categories(seen["true"]) if bins is None else bins
        if bins.labels is None:
            raise ValueError("bins must be categories. For a grid, use Response.from_events.")
        others = seen["predicted"][bins.index(seen["predicted"]) < 0]
        measured_bins = Bins.categories([*bins.labels, *others.tolist()]) if others.size else bins
        response = cls.from_events(true, predicted, bins, measured_bins, weights=weights)
        return replace(response, can_miss=False)

    @property
    def bins(self) -> Bins:
        """The true bins."""
        return self.basis.bins

    @property
    def tallied(self) -> bool:
        """Whether it was estimated from a finite sample."""
        return self.trials is not None

    @property
    def pseudo_count(self) -> float:
        """What the prior of a tallied column adds to each cell: one event in all."""
        return 1 / (self.measured_bins.K + self.can_miss)

    @property
    def efficiency(self) -> Array:
        """The sum of each column."""
        return self.matrix.sum(axis=0)

    def selection(self, use: Array) -> Selection:
        """Return the selection that comes with counting only the measured bins in `use`."""
        factor = Factor(frozen(use.astype(float) @ self.matrix), self.scale, self.basis)
        return Selection._from_factors({"on_measurement": factor}, self.tallied)

    def rebin(self, bins: Bins | Basis) -> Response:
        """Average a fixed response on a fine grid over wider true bins.

        The population is taken to be flat within each new bin, in that bin's measure. The part
        of the old grid that lies beyond the new one becomes guard components.

        Parameters
        ----------
        bins : Bins, or Basis of order 0
            They must lie within the old bins, but need not share their edges.

        Examples
        --------
        >>> Response.from_matrix([[0.2, 0.6]], Bins([0, 3, 4])).rebin(Bins([0, 4])).matrix
        array([[0.3]])
        """
        basis = Basis.coerce(bins)
        old, new = self.basis.cells, basis.cells
        if self.tallied:
            raise ValueError("This response was tallied. Call from_events with the new bins.")
        if basis.order or not (old.ordered and new.ordered and old.ndim == new.ndim):
            raise ValueError("rebin needs old and new bins on the same ordered axes, of order 0.")
        shares = overlap(old, new)
        refuse_bins(
            shares.sum(axis=0) < 1 - EDGE_ROUNDING,
            new,
            "bins reach beyond those of the response",
            f"Keep them within {old!r}.",
        )
        guards = dict(self.guards)
        beyond = 1 - overlap(new, old).sum(axis=0)
        beyond = np.where(beyond > EDGE_ROUNDING, beyond * old.widths, 0)
        sides = (old.bounds[1] > new.extent[1]) * 1 - (old.bounds[0] < new.extent[0])
        for name, template in guard_columns(sides, self.matrix * beyond).items():
            guards[f"near {name}" if name in guards else name] = template
        return Response(self.matrix @ shares, basis, self.measured_bins, self.scale, guards=guards)

    def __repr__(self) -> str:
        kind = "tallied" if self.tallied else f"scale={self.scale!r}"
        return f"Response({self.measured_bins.K} measured by {self.bins.K} true bins, {kind})"
