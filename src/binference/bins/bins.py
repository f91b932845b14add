"""The bins in which a population is reported."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import as_count, frozen
from binference._labels import first_labels, plain_labels, refuse_repeats
from binference._types import Array, Matrix
from binference.bins.edges import as_mask, as_monotone, check_cells, span_text
from binference.bins.locate import Locator, find_labels, find_points
from binference.bins.measure import Measure
from binference.bins.overlap import coarsen, refine
from binference.bins.per_bin import per_bin


class Bins:
    """Intervals, a rectilinear grid of them, or unordered categories. Immutable.

    Parameters
    ----------
    edges : array_like of shape (K + 1,)
        Rising or falling; the bins keep this order. Either way a bin holds its lower edge, and
        the highest bin its upper edge too.
    measure : {"linear", "log"}, Measure, (transform, inverse) or density, optional
        The coordinate ``u`` in which the population is flat within a bin.
    mask : array_like of bool, optional
        True for the bins to **keep**.
    name : str, optional
        The name of the axis.

    Attributes
    ----------
    K : int
        The number of active bins. Per-bin arrays list them in C order.
    shape : tuple of int
        The shape of the grid, masked cells included.
    edges, u_edges, measures, names : tuple
        Per axis: edges in ``z`` and in ``u``, the `Measure`, the name. Empty for categories.
    mask : ndarray of bool or None
        Of the grid's shape; None if every cell is active.
    labels : tuple or None
        The labels of categories; None for ordered bins.
    positions : ndarray or None
        The values that categories stand for, if they were given.

    Examples
    --------
    >>> from binference.bins import Bins
    >>> bins = Bins([0, 1, 3])
    >>> bins.centers, bins.volumes
    (array([0.5, 2. ]), array([1., 2.]))
    >>> bins.index([0, 1, 3, -99])
    array([ 0,  1,  1, -1])
    """

    K: int
    shape: tuple[int, ...]
    edges: tuple[Array, ...]
    u_edges: tuple[Array, ...]
    measures: tuple[Measure, ...]
    names: tuple[str | None, ...]
    mask: Array | None
    labels: tuple[Any, ...] | None = None
    positions: Array | None = None

    def __init__(
        self, edges: Any, measure: Any = None, mask: Any = None, *, name: str | None = None
    ) -> None:
        self._set_axes([edges], [measure], mask, [name])

    def _set_axes(
        self, axes: Sequence[Any], measures: Sequence[Any], mask: Any, names: Sequence[str | None]
    ) -> None:
        titles = ["edges"] if len(axes) == 1 else [f"edges[{a}]" for a in range(len(axes))]
        edges = tuple(map(as_monotone, axes, titles))
        shape = tuple(axis.size - 1 for axis in edges)
        check_cells(math.prod(shape))
        fitted = tuple(map(Measure.coerce, measures, edges))
        mask = as_mask(mask, shape)
        vars(self).update(
            K=math.prod(shape) if mask is None else int(mask.sum()),
            shape=shape,
            edges=edges,
            u_edges=tuple(frozen(m.forward(e)) for m, e in zip(fitted, edges, strict=True)),
            measures=fitted,
            names=tuple(names),
            mask=mask,
        )

    @classmethod
    def linear(
        cls, lo: float, hi: float, n: int, mask: Any = None, *, name: str | None = None
    ) -> Bins:
        """Return `n` bins of equal width from `lo` to `hi`."""
        lo, hi = as_monotone([lo, hi], "(lo, hi)")
        return cls(np.linspace(lo, hi, check_cells(as_count(n, "n")) + 1), None, mask, name=name)

    @classmethod
    def log(
        cls, lo: float, hi: float, n: int, mask: Any = None, *, name: str | None = None
    ) -> Bins:
        """Return `n` bins of equal ratio from `lo` to `hi`, with the log measure.

        `lo` and `hi` are values, not exponents.
        """
        lo, hi = ends = as_monotone([lo, hi], "(lo, hi)")
        measure = Measure.coerce("log", ends)
        return cls(
            np.geomspace(lo, hi, check_cells(as_count(n, "n")) + 1), measure, mask, name=name
        )

    @classmethod
    def from_centers(
        cls, centers: Any, measure: Any = "linear", mask: Any = None, *, name: str | None = None
    ) -> Bins:
        """Return one bin around each of `centers`, with edges halfway between them in ``u``.

        The end bins are symmetric about their centres. Where `centers` are unevenly spaced in
        ``u``, they lie off the middles of their bins and so differ from ``bins.centers``.
        """
        points = as_monotone(centers, "centers")
        fitted = Measure.coerce(measure, points)
        u = fitted.forward(points)
        inner = (u[:-1] + u[1:]) / 2
        edges = fitted.inverse(np.r_[2 * u[0] - inner[0], inner, 2 * u[-1] - inner[-1]])
        return cls(edges, fitted, mask, name=name)

    @classmethod
    def grid(
        cls, *edges: Any, measure: Any = None, mask: Any = None, names: Sequence[str | None] = ()
    ) -> Bins:
        """Return the rectilinear grid with these edges along its axes.

        `measure` is one for all axes or a sequence with one for each; `mask` has the grid's
        shape and is True for the cells to keep; `names` has a name for each axis.

        Examples
        --------
        >>> from binference.bins import Bins
        >>> Bins.grid([1, 10, 100], [0, 1, 2, 3], measure=["log", None], names=["period", "size"])
        Bins(period: 2 log from 1 to 100 x size: 3 from 0 to 3)
        """
        if not edges:
            raise ValueError("Bins.grid needs the edges of at least one axis.")
        listed = isinstance(measure, tuple | list)
        if listed and all(map(callable, measure)) and isinstance(measure, tuple):
            listed = False  # (transform, inverse)
        measures = measure if listed else [measure] * len(edges)
        names = [names] if isinstance(names, str) else list(names) or [None] * len(edges)
        for title, given in (("measure", measures), ("names", names)):
            if len(given) != len(edges):
                raise ValueError(f"{title} has {len(given)} entries for {len(edges)} axes.")
        bins = cls.__new__(cls)
        bins._set_axes(edges, measures, mask, names)
        return bins

    @classmethod
    def categories(cls, labels: int | Iterable[Any], positions: Any = None) -> Bins:
        """Return unordered categories with these labels, or this many labelled from 0.

        `positions` gives each a value, in any form of `per_bin`. They become the `centers`.
        """
        if isinstance(labels, str | bytes | set | frozenset):
            raise TypeError(
                f"labels must be a number or a list of labels in order, not {labels!r}."
            )
        if isinstance(labels, Iterable):
            plain = tuple(plain_labels(labels))
            refuse_repeats(plain, "labels")
            as_count(len(plain), "The number of labels")
        else:
            plain = tuple(range(check_cells(as_count(labels, "The number of categories"))))
        bins = cls.__new__(cls)
        vars(bins).update(K=len(plain), shape=(len(plain),), mask=None, labels=plain)
        vars(bins).update(edges=(), u_edges=(), measures=(), names=())
        if positions is not None:
            vars(bins)["positions"] = frozen(bins.per_bin(positions, "positions"))
        return bins

    @property
    def ndim(self) -> int:
        """The number of axes; 1 for categories."""
        return len(self.shape)

    @property
    def ordered(self) -> bool:
        """Whether the bins have edges, and so neighbours."""
        return self.labels is None

    @property
    def is_linear(self) -> bool:
        """Whether ``u = z`` on every axis."""
        return all(measure.is_linear for measure in self.measures)

    @cached_property
    def extent(self) -> Array:
        """The lowest and the highest edge of each axis; shape (2, ndim)."""
        self.require_ordered("extent")
        return frozen(np.array([(edges.min(), edges.max()) for edges in self.edges]).T)

    @cached_property
    def bounds(self) -> Array:
        """The lower and the upper edge of each bin on each axis; shape (2, K, ndim)."""
        self.require_ordered("bounds")
        ends = [(e[i], e[i + 1]) for e, i in zip(self.edges, self.axis_index, strict=True)]
        return frozen(np.sort(np.stack(ends, axis=-1), axis=0))

    @cached_property
    def axis_index(self) -> tuple[Array, ...]:
        """For each axis, the position along it of each of the K bins."""
        active = np.ones(self.shape, bool) if self.mask is None else self.mask
        return tuple(frozen(index.copy()) for index in np.nonzero(active))

    @cached_property
    def centers(self) -> Array:
        """Midpoints in ``u``, as values of ``z``: (K,) or (K, ndim).

        For categories these are their `positions`, or else 0 to K - 1.
        """
        if self.positions is not None:
            return self.positions
        if not self.ordered:
            return frozen(np.arange(self.K, dtype=float))
        return frozen(self.points(np.arange(self.K), np.full((self.K, self.ndim), 0.5)))

    @cached_property
    def volumes(self) -> Array:
        """The size of each bin in ``z``; 1 for categories."""
        return self._sizes(self.edges)

    @cached_property
    def widths(self) -> Array:
        """The size of each bin in ``u``; 1 for categories."""
        return self._sizes(self.u_edges)

    @property
    def equal_volumes(self) -> bool:
        """Whether all bins have one volume, up to the rounding of edges stored in float32."""
        return bool(np.ptp(self.volumes) <= 1e-4 * self.volumes.max())

    def _sizes(self, edges: tuple[Array, ...]) -> Array:
        sides = (np.abs(np.diff(e))[i] for e, i in zip(edges, self.axis_index, strict=False))
        return frozen(reduce(np.multiply, sides, np.ones(self.K)))

    def points(self, index: Array, t: Array) -> Array:
        """Return ``z`` at the local coordinates `t`, of shape (..., ndim), of the bins `index`.

        Along each axis, `t` runs linearly in ``u`` from 0 at ``edges[i]`` to 1 at ``edges[i + 1]``.
        """
        columns = []
        for axis, (u, measure) in enumerate(zip(self.u_edges, self.measures, strict=True)):
            i = self.axis_index[axis][index]
            columns.append(measure.inverse(u[i] + t[..., axis] * (u[i + 1] - u[i])))
        return columns[0] if self.ndim == 1 else np.stack(columns, axis=-1)

    def local(self, index: Array, z: Array) -> Array:
        """Return the local coordinates, (n, ndim), of values `z` that lie in the bins `index`."""
        t = np.empty((len(z), self.ndim))
        for axis, (u, measure) in enumerate(zip(self.u_edges, self.measures, strict=True)):
            i = self.axis_index[axis][index]
            t[:, axis] = (measure.forward(z.reshape(t.shape)[:, axis]) - u[i]) / np.diff(u)[i]
        return np.clip(t, 0, 1, out=t)

    def jacobian(self, z: Array) -> Array:
        """Return ``du / dz``, the product over the axes, at values `z`."""
        columns = [z] if self.ndim == 1 else np.moveaxis(z, -1, 0)
        slopes = (m.derivative(x) for m, x in zip(self.measures, columns, strict=False))
        return reduce(np.multiply, slopes, np.ones(np.shape(columns[0])))

    @cached_property
    def _locators(self) -> tuple[Locator, ...]:
        return tuple(map(Locator, self.edges))

    @cached_property
    def _numbers(self) -> Array:
        """The number of the bin in each cell of the grid, or -1."""
        return self.unflatten(np.arange(self.K), fill=-1)

    def index(self, values: Any) -> Array:
        """Return the bin of each value, or -1 if it is outside, masked or NaN.

        `values` has any shape in 1-D, the shape (..., ndim) on a grid, and holds labels for
        categories.
        """
        if self.labels is not None:
            return find_labels(self.labels, values)
        return find_points(self, values)

    def contains(self, values: Any) -> Array:
        """Return whether each value lies in an active bin."""
        return self.index(values) >= 0

    def flatten(self, array: Any) -> Array:
        """Return the active cells of an array of shape ``(..., *shape)``, as (..., K)."""
        array = np.asanyarray(array)
        if array.shape[-self.ndim :] != self.shape:
            raise ValueError(f"array must end in the grid's shape {self.shape}, not {array.shape}.")
        return array[(..., *self.axis_index)]

    def unflatten(self, array: Any, fill: Any = np.nan) -> Array:
        """Return an array of shape (..., K) as ``(..., *shape)``, with `fill` in masked cells."""
        array = np.asanyarray(array)
        if array.shape[-1:] != (self.K,):
            raise ValueError(f"array must end in an axis of K = {self.K} bins, not {array.shape}.")
        shape = array.shape[:-1] + self.shape
        if self.mask is None:
            return array.reshape(shape).copy()
        grid = np.full(shape, fill, np.result_type(array, fill))
        grid[..., self.mask] = array
        return grid

    def per_bin(self, values: Any, name: str = "values") -> Array:
        """Return a new (K,) float array from a scalar, an array, a dict, a Series or a DataArray.

        Arrays have shape (K,) or the grid's. Labelled values are matched to categories by label,
        and to ordered bins by bin number, interval or a value in the bin. Errors cite `name`.

        Examples
        --------
        >>> from binference.bins import Bins
        >>> Bins.categories(["star", "galaxy"]).per_bin({"galaxy": 0.9, "star": 0.1})
        array([0.1, 0.9])
        """
        return per_bin(self, values, name)

    def require_ordered(self, what: str) -> None:
        """Raise if these are categories, saying that `what` needs edges."""
        if not self.ordered:
            raise ValueError(
                f"{what} needs ordered bins, but these are categories. Give edges, as in "
                "Bins(edges) or Bins.linear(lo, hi, n)."
            )

    def neighbors(self) -> Matrix:
        """Return the symmetric (K, K) sparse matrix that is 1 where two bins share a face."""
        self.require_ordered("neighbors()")
        lines = [np.moveaxis(self._numbers, axis, 0) for axis in range(self.ndim)]
        pairs = np.hstack([[line[:-1].ravel(), line[1:].ravel()] for line in lines])
        pairs = pairs[:, pairs.min(axis=0) >= 0]
        upper = sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(self.K, self.K))
        return upper + upper.T

    def refine(self, factor: int | Sequence[int]) -> tuple[Bins, Array]:
        """Split each bin into `factor` parts along each axis, equal in ``u``.

        Returns the fine bins, and for each of them the bin of these that it lies in.
        """
        return refine(self, factor)

    def coarsen(self, factor: int | Sequence[int]) -> tuple[Bins, Array]:
        """Merge `factor` bins along each axis; a merged bin is active if any part of it is.

        Returns the coarse bins, and for each of these bins the coarse one that it lies in.
        """
        return coarsen(self, factor)

    def describe(self, k: int) -> str:
        """Return a short text for bin `k`, such as "2.8 to 2.9" or its label."""
        if self.labels is not None:
            return str(self.labels[k])
        spans = (
            span_text(e[i[k]], e[i[k] + 1])
            for e, i in zip(self.edges, self.axis_index, strict=True)
        )
        return ", ".join(spans)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        # Adding zero turns -0.0 into 0.0. Names do not change what the bins are.
        edges = tuple((e + 0.0).tobytes() for e in self.edges)
        arrays = (None if a is None else a.tobytes() for a in (self.mask, self.positions))
        return edges, self.labels, *arrays

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Bins):
            return NotImplemented
        return self is other or (self._key == other._key and self.measures == other.measures)

    def __hash__(self) -> int:
        return hash(self._key)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("Bins are immutable: make new ones.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("Bins are immutable: make new ones.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Rebuilding, unlike restoring the attributes, leaves the arrays read-only.
        if self.labels is not None:
            return Bins.categories, (self.labels, self.positions)
        rebuild = partial(Bins.grid, measure=self.measures, mask=self.mask, names=self.names)
        return rebuild, self.edges

    def __repr__(self) -> str:
        if self.labels is not None:
            return f"Bins({self.K} categories: {first_labels(self.labels)})"
        axes = [
            f"{name}: " * (name is not None)
            + f"{e.size - 1}{'' if m.is_linear else ' ' + m.name} from {span_text(e[0], e[-1])}"
            for name, e, m in zip(self.names, self.edges, self.measures, strict=True)
        ]
        return f"Bins({' x '.join(axes)}{'' if self.mask is None else f', {self.K} active'})"
