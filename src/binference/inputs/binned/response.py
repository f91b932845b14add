"""How objects in each true bin are spread over the measured bins."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import as_choice, as_float, frozen, refuse
from binference._labels import axis_labels
from binference._types import Array, Matrix
from binference.bins import Basis, Bins
from binference.bins.per_bin import bin_order
from binference.inputs.binned.migration import guard_columns, missing_labels, tally_events
from binference.inputs.binned.tallies import refuse_bins
from binference.inputs.selection import SCALES, Factor, Selection
from binference.inputs.tables.frames import check_frame

COLUMN_ROUNDING = 1e-3  # by how much a column of printed probabilities may exceed one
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
        check_frame(matrix, "matrix", None if bins is None else Basis.coerce(bins).cells)
        values = _read_matrix(matrix)
        if values.ndim != 2 and (bins is None or measured_bins is None):
            raise ValueError(
                f"matrix has shape {values.shape}, so it needs bins and measured_bins."
            )
        basis = Basis.coerce(_categories(matrix, values, 1) if bins is None else bins)
        if measured_bins is None:
            measured_bins = _categories(matrix, values, 0)
        if basis.order:
            raise ValueError(
                "bins has order 1, but a matrix does not say how the response varies within a "
                "bin. Use order 0, or Response.from_events."
            )
        values = _flatten(values, measured_bins, basis.cells, flow)
        rows = _positions(matrix, values, 0, measured_bins, flow)
        columns = _positions(matrix, values, 1, basis.cells, flow)
        kept = values[rows]
        guards = {}
        if flow and basis.cells.ordered:
            sides = _flow_sides(basis.cells)
            guards = guard_columns(sides, kept * sides.any(axis=1))
        kept = kept[:, columns]
        if scale == "probability":
            kept = _as_probabilities(kept, basis.cells)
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
            text = np.array([isinstance(label, str) for label in dict.fromkeys(labels)])
            if text.any() and not text.all():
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
        shares = _overlap(old, new)
        refuse_bins(
            shares.sum(axis=0) < 1 - EDGE_ROUNDING,
            new,
            "bins reach beyond those of the response",
            f"Keep them within {old!r}.",
        )
        guards = dict(self.guards)
        beyond = 1 - _overlap(new, old).sum(axis=0)
        beyond = np.where(beyond > EDGE_ROUNDING, beyond * old.widths, 0)
        for name, template in guard_columns(_nearest_side(old, new), self.matrix * beyond).items():
            guards[f"near {name}" if name in guards else name] = template
        return Response(self.matrix @ shares, basis, self.measured_bins, self.scale, guards=guards)

    def __repr__(self) -> str:
        kind = "tallied" if self.tallied else f"scale={self.scale!r}"
        return f"Response({self.measured_bins.K} measured by {self.bins.K} true bins, {kind})"


def _active(bins: Bins) -> Array:
    """Return each bin's place in the flattened grid."""
    return np.ravel_multi_index(bins.axis_index, bins.shape)


def _overlap(parts: Bins, whole: Bins) -> Matrix:
    """Return the share of each bin of `whole`, in its measure, that lies in each of `parts`."""
    axes = []
    for inner, outer, measure in zip(parts.edges, whole.edges, whole.measures, strict=True):
        cuts = np.union1d(inner, outer)
        low, high = max(inner.min(), outer.min()), min(inner.max(), outer.max())
        cuts = cuts[(cuts >= low) & (cuts <= high)]
        row, column = (np.digitize((cuts[1:] + cuts[:-1]) / 2, e) - 1 for e in (inner, outer))
        share = np.abs(np.diff(measure.forward(cuts)) / np.diff(measure.forward(outer))[column])
        axes.append(sparse.csr_array((share, (row, column)), (inner.size - 1, outer.size - 1)))
    return sparse.csr_array(reduce(sparse.kron, axes))[_active(parts)][:, _active(whole)]


def _nearest_side(old: Bins, new: Bins) -> Array:
    """Return on which side of the range of `new` each bin of `old` sticks out, on each axis."""
    sides = []
    for edges, limits, index in zip(old.edges, new.edges, old.axis_index, strict=True):
        ends = np.stack([edges[index], edges[index + 1]])
        sides.append((ends.max(axis=0) > limits.max()) * 1 - (ends.min(axis=0) < limits.min()))
    return np.column_stack(sides)


def _read_matrix(matrix: Any) -> Matrix:
    """Convert `matrix` to float64, dense or CSR, and check its entries."""
    if sparse.issparse(matrix):
        values = sparse.csr_array(matrix, dtype=np.float64, copy=True)
        values.sum_duplicates()
        entries = values.data
    else:
        values = entries = as_float(matrix, "matrix")
    bad = ~np.isfinite(entries) | (entries < 0)
    refuse(bad, entries, "matrix is negative or not finite", "Use 0 where nothing migrates.")
    return values


def _categories(matrix: Any, values: Matrix, axis: int) -> Bins:
    labels = axis_labels(matrix, axis)
    return Bins.categories(values.shape[axis] if labels is None else labels)


def _grid_shape(bins: Bins, flow: bool) -> tuple[int, ...]:
    return tuple(size + 2 * (flow and bins.ordered) for size in bins.shape)


def _flatten(values: Matrix, measured_bins: Bins, cells: Bins, flow: bool) -> Matrix:
    """Check the shape of a matrix, and give it one measured and one true axis."""
    measured, true = _grid_shape(measured_bins, flow), _grid_shape(cells, flow)
    if values.shape in (measured + true, (prod(measured), *true), (*measured, prod(true))):
        return values.reshape(prod(measured), prod(true))
    rows = (prod(measured), prod(measured) if flow else measured_bins.K)
    columns = (prod(true), prod(true) if flow else cells.K)
    if values.ndim == 2 and values.shape[0] in rows and values.shape[1] in columns:
        return values
    if values.shape in (true + measured, (cells.K, measured_bins.K)) or values.shape[0] in columns:
        hint = "It may be transposed: the measured axis comes first."
    elif values.shape[-1] == true[-1] + 2:
        hint = "If it includes under- and overflow bins, pass flow=True."
    else:
        hint = "To change the true bins, give the matrix its own and call rebin."
    raise ValueError(
        f"matrix has shape {values.shape}, but the bins need {measured + true}. {hint}"
    )


def _positions(matrix: Any, values: Matrix, axis: int, bins: Bins, flow: bool) -> Array:
    """Return where each of `bins` is along one axis of the flattened matrix."""
    labels = axis_labels(matrix, axis) if np.ndim(matrix) == 2 else None
    if labels is not None and len(labels) == bins.K:
        return bin_order(bins, labels, f"matrix's {('row', 'column')[axis]} index")
    if values.shape[axis] == bins.K:
        return np.arange(bins.K)
    if flow and bins.ordered:
        return np.flatnonzero(~_flow_sides(bins).any(axis=1))[_active(bins)]
    return _active(bins)


def _flow_sides(bins: Bins) -> Array:
    """Return the side of each cell of the grid with flow bins, as `guard_columns` takes them."""
    axes = [
        np.r_[-1, np.zeros(edges.size - 1, int), 1] * (1 if edges[-1] > edges[0] else -1)
        for edges in bins.edges
    ]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, bins.ndim)


def _as_probabilities(matrix: Matrix, cells: Bins) -> Matrix:
    """Refuse columns that sum to more than one, and remove any excess that is only rounding."""
    sums = matrix.sum(axis=0)
    refuse_bins(
        sums > 1 + COLUMN_ROUNDING,
        cells,
        f"matrix has true columns that sum to more than 1, up to {sums.max():.6g},",
        "If it holds event counts, divide each column by the number of events generated in that "
        "true bin. If it is transposed, pass matrix.T: rows are measured bins. For an effective "
        "area or exposure, pass scale='exposure'.",
    )
    scaled = matrix * (1 / np.maximum(sums, 1))
    return scaled.tocsr() if sparse.issparse(scaled) else scaled
