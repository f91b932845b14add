"""Adaptive averages of many likelihoods over the pieces of a basis, in any dimension.

The work is a list of boxes, each a part of one cell for one object. All boxes are evaluated
together; those whose error is too large are halved along their worst axis, and form the next list.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from binference._checks import as_count
from binference._types import Array
from binference.bins import Basis
from binference.bins.locate import Locator
from binference.bins.quadrature import evaluate
from binference.inputs.continuous.cubature_rule import NODES, axis_errors, piece_means, unit_nodes
from binference.inputs.source import Weight

BATCH_VALUES = 1 << 17
MAX_BOXES = 4_000_000
MAX_NDIM = 5  # a box has 7**ndim nodes
# Between the nodes, the log of a Gaussian or exponential peak rises above the highest node by at
# most this share of the nodes' spread. Boxes that could hide such a peak are split, within a
# budget, because some functions (exp(-1/z) at zero) look suspicious at every scale.
HEADROOM, SUSPICIOUS_SPREAD, SEARCH_BUDGET = 0.4, 30.0, 2000
MISSED = 0.2  # the nodes of a box that resolves a peak come this close to its log
_LOWEST = -1e300


@dataclass(frozen=True)
class Accuracy:
    """The relative tolerance, the most halvings per axis, and the first split of each cell.

    Entries below `tail` times an object's peak are held to that absolute accuracy only.
    """

    tol: float = 1e-3
    max_depth: int = 50
    n_sub: int = 1
    tail: float = 1e-9

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, Real) and 1e-12 <= self.tol < 1):
            raise ValueError(f"tol must be at least 1e-12 and below 1, not {self.tol!r}.")
        for name, minimum in (("max_depth", 0), ("n_sub", 1)):
            object.__setattr__(self, name, as_count(getattr(self, name), name, minimum))


@dataclass(frozen=True)
class Integrand:
    """The likelihoods of `n` objects.

    Attributes
    ----------
    log_f : callable
        ``log_f(z, objects)`` for z of shape (nodes, m), or (nodes, m, ndim), and m positions of
        objects. It returns shape (nodes, m). NaN or ``+inf`` gives that object a row of zeros.
    n : int
    exact : ndarray of shape (n, ndim), optional
        Where not NaN, the likelihood has a further factor ``delta(z - exact)`` on that axis.
    window : pair of ndarray of shape (n, ndim), optional
        Bounds in z beyond which the likelihood is taken to be zero.
    shared : bool
        Whether `log_f` can only evaluate all objects at once, returning shape (nodes, m, n).
    """

    log_f: Callable[[Array, Array], Array]
    n: int
    exact: Array | None = None
    window: tuple[Array, Array] | None = None
    shared: bool = False

    def subset(self, index: Array) -> Integrand:
        """Return the likelihoods of the objects at the integer positions `index`."""
        log_f = partial(self._log_f_of, index)
        exact = None if self.exact is None else self.exact[index]
        window = None if self.window is None else (self.window[0][index], self.window[1][index])
        return Integrand(log_f, len(index), exact, window, self.shared)

    def _log_f_of(self, index: Array, z: Array, objects: Array) -> Array:
        return self.log_f(z, objects)[..., index] if self.shared else self.log_f(z, index[objects])


class Integrals(NamedTuple):
    """Rows ``block * exp(log_scale)``, and the largest log of the integrand seen (NaN: invalid)."""

    block: Array
    log_scale: Array
    log_peak: Array


class _Boxes(NamedTuple):
    owner: Array
    cell: Array
    low: Array  # (ndim, boxes), in a cell that runs from 0 to 1
    width: Array

    def take(self, index: Array | slice) -> _Boxes:
        return _Boxes(*(field[..., index] for field in self))

    def cut(self, axis: Array | int, parts: int) -> _Boxes:
        """Cut each box into equal parts along its entry of `axis`."""
        along = np.arange(len(self.low))[:, None] == axis
        width = np.where(along, self.width / parts, self.width)
        low = np.moveaxis(self.low + np.multiply.outer(np.arange(parts), along * width), 0, -1)
        owner, cell, width = (np.repeat(a, parts, axis=-1) for a in (self.owner, self.cell, width))
        return _Boxes(owner, cell, low.reshape(width.shape), width)


def integrate(integrand: Integrand, basis: Basis, weight: Weight, accuracy: Accuracy) -> Integrals:
    """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""
    ndim = basis.cells.ndim
    if ndim > MAX_NDIM:
        raise ValueError(f"Numerical integration takes at most {MAX_NDIM} axes, not {ndim}.")
    sums = _Sums(integrand, basis, weight, accuracy)
    owners = np.arange(1 if integrand.shared else integrand.n)
    if integrand.exact is None:
        sums.add_objects(owners, (True,) * ndim)
    else:
        free = np.isnan(integrand.exact)
        for pattern in np.unique(free, axis=0):
            sums.add_objects(owners[(free == pattern).all(axis=1)], tuple(pattern.tolist()))
    sums.block[sums.failed] = 0.0
    log_peak = np.where(sums.peak > _LOWEST, sums.peak, -np.inf)
    log_scale = np.where(log_peak > -np.inf, sums.shift, 0.0)
    return Integrals(sums.block, log_scale, np.where(sums.failed, np.nan, log_peak))


def log_weight(weight: Callable[[Array], Array], z: Array) -> Array:
    """Return the log of ``weight(z)`` for a list of points."""
    values = evaluate(weight, z)
    with np.errstate(divide="ignore"):
        return np.log(values)


def _exp(logs: Array) -> Array:
    """Exponentiate in place, with zero for what comes near underflow, which is slow."""
    kept = logs > -600.0
    np.exp(np.maximum(logs, -600.0, out=logs), out=logs)
    return np.multiply(logs, kept, out=logs)


class _Sums:
    """The integrals so far. Row i of `block` is in units of ``exp(shift[i])``."""

    def __init__(
        self, integrand: Integrand, basis: Basis, weight: Weight, accuracy: Accuracy
    ) -> None:
        self.integrand, self.weight, self.accuracy = integrand, weight, accuracy
        self.cells, self.order = basis.cells, basis.order
        self.position = self.cells.axis_index
        axes = list(zip(self.cells.u_edges, self.position, strict=True))
        self.start = np.array([u[i] for u, i in axes])
        self.step = np.array([np.diff(u)[i] for u, i in axes])
        self.block = np.zeros((integrand.n, basis.n_pieces))
        self.shift, self.peak = np.full((2, integrand.n), _LOWEST)
        self.peak_cell = np.full(integrand.n, -1)
        self.peak_place = np.zeros((self.cells.ndim, integrand.n))
        self.failed = np.zeros(integrand.n, bool)
        self.searched = np.zeros(integrand.n, int)
        self.lanes = np.arange(integrand.n if integrand.shared else 1)

    def add_objects(self, owners: Array, free: tuple[bool, ...]) -> None:
        """Integrate the objects whose likelihoods have a width on the `free` axes only."""
        per_object = self.cells.K * self.accuracy.n_sub ** sum(free)
        self._check_size(per_object)
        objects = max(1, BATCH_VALUES // per_object)
        batch = max(1, BATCH_VALUES // (len(NODES) ** sum(free) * len(self.lanes)))
        for first in range(0, len(owners), objects):
            boxes = self._first_boxes(owners[first : first + objects], free)
            while size := len(boxes.owner):
                self._check_size(size)
                parts = (boxes.take(slice(i, i + batch)) for i in range(0, size, batch))
                halves = [self._add_boxes(part, free) for part in parts]
                boxes = _Boxes(*(np.concatenate(a, axis=-1) for a in zip(*halves, strict=True)))

    def _check_size(self, boxes: int) -> None:
        if boxes > MAX_BOXES:
            raise ValueError(
                f"The integrals need more than {MAX_BOXES:,} boxes at a time, as for a noisy "
                "function or a very thin diagonal ridge. Raise tol, or lower n_sub."
            )

    def _first_boxes(self, owners: Array, free: tuple[bool, ...]) -> _Boxes:
        """Return the part of each cell that lies in each object's window."""
        exact, window = self.integrand.exact, self.integrand.window
        touches = np.ones((len(owners), self.cells.K), bool)
        bounds = np.empty((len(free), 2, len(owners)))
        for axis, edges in enumerate(self.cells.edges):
            measure = self.cells.measures[axis]
            bounds[axis] = [[-np.inf], [np.inf]]
            if window is not None:
                bounds[axis] = [side[owners, axis] for side in window]
            low, high = bounds[axis, :, :, None]
            if exact is None or free[axis]:
                pairs = np.sort([edges[:-1], edges[1:]], axis=0)
                touches &= ((low < pairs[1]) & (high > pairs[0]))[:, self.position[axis]]
            else:
                bounds[axis] = exact[owners, axis]
                home = Locator(edges)(exact[owners, axis])
                touches &= home[:, None] == self.position[axis]
            inside = np.clip(np.nan_to_num(bounds[axis]), edges.min(), edges.max())
            bounds[axis] = measure.forward(inside.ravel()).reshape(inside.shape)
        row, cell = np.divmod(np.flatnonzero(touches), self.cells.K)
        start, step = self.start.take(cell, axis=1), self.step.take(cell, axis=1)
        first, last = (
            np.clip((bounds[:, s].take(row, axis=1) - start) / step, 0, 1) for s in (0, 1)
        )
        boxes = _Boxes(owners[row], cell, np.minimum(first, last), np.abs(last - first))
        for free_axis in np.flatnonzero(free) if self.accuracy.n_sub > 1 else ():
            boxes = boxes.cut(int(free_axis), self.accuracy.n_sub)
        return boxes

    def _evaluate(self, boxes: _Boxes, free: tuple[bool, ...]) -> tuple[Array, Array]:
        """Return logs of shape (nodes, boxes, lanes), and each box's share of its cell."""
        ndim, size = boxes.low.shape
        axes, share = [], np.ones(size)
        for axis, measure in enumerate(self.cells.measures):
            step = self.step[axis].take(boxes.cell)
            if self.integrand.exact is None or free[axis]:
                u = NODES[:, None] * (boxes.width[axis] * step)
                u += self.start[axis].take(boxes.cell) + boxes.low[axis] * step
                values = measure.inverse(u.ravel())
                share *= boxes.width[axis]
            else:
                values = self.integrand.exact[boxes.owner, axis]
                share *= np.abs(measure.derivative(values) / step)
            axes.append(values.reshape(-1, *[1] * (ndim - 1 - axis), size))
        z = axes[0]
        if ndim > 1:
            z = np.moveaxis(np.reshape(np.broadcast_arrays(*axes), (ndim, -1, size)), 0, -1)
        factor: Array | float = 0.0
        if self.weight is not None:
            factor = log_weight(self.weight, z.reshape(-1, *z.shape[2:])).reshape(-1, size, 1)
        with np.errstate(all="ignore"):
            return self.integrand.log_f(z, boxes.owner).reshape(len(z), size, -1) + factor, share

    def _add_boxes(self, boxes: _Boxes, free: tuple[bool, ...]) -> _Boxes:
        """Add the boxes that are accurate enough to the sums, and return the others' halves."""
        logs, share = self._evaluate(boxes, free)
        objects = boxes.owner[:, None] + self.lanes
        top = logs.max(axis=0)
        self.failed[objects[~(top < np.inf)]] = True
        if self.failed.any():
            logs[:, self.failed[objects]] = top[self.failed[objects]] = -np.inf
        np.maximum(top, _LOWEST, out=top)
        self._raise_peaks(objects, top)
        logs -= top
        drop = self.peak.take(objects) - top
        suspect = self._may_hide_peak(logs, drop, objects)
        suspect |= self._has_missed_peak(logs, drop, objects, boxes, free)
        values, unit = _exp(logs), _exp(top - self.shift.take(objects)) * share[:, None]

        means = piece_means(values, free, self.order, boxes.low, boxes.width) * unit
        corners = np.arange(len(means))[:, None, None]
        entries = objects * self.block.shape[1] + boxes.cell[:, None] * len(means) + corners
        total = self.block.reshape(-1)
        tail = (self.accuracy.tail * np.exp(self.peak - self.shift)).take(objects) * share[:, None]
        allowed = self.accuracy.tol * np.maximum((total.take(entries) + means).mean(axis=0), tail)
        errors = axis_errors(values, free)
        wrong = errors.sum(axis=0) * unit > np.maximum(allowed, 1e-290)

        index = np.flatnonzero((wrong | suspect).any(axis=1))
        rough = boxes.take(index)
        # Where no axis shows an error, the widest is halved.
        worst = (errors[:, index] * (wrong | suspect)[index]).sum(axis=-1) + 1e-9 * rough.width
        axis = worst.argmax(axis=0)
        width = rough.width[axis, np.arange(len(axis))]
        split = width * self.accuracy.n_sub > 0.5**self.accuracy.max_depth
        # Beside a pole the end nodes overstate the error, which is at most the box's own mass.
        unfinished = wrong[index] & (means[:, index].mean(axis=0) > allowed[index])
        self._refuse_unfinished(rough, unfinished.any(axis=1) & ~split)
        means[:, index[split]] = 0.0
        np.add.at(total, entries.ravel(), means.ravel())
        return rough.take(split).cut(axis[split], 2)

    def _raise_peaks(self, objects: Array, top: Array) -> None:
        """Record new maxima, and change the unit of the rows that might otherwise overflow."""
        np.maximum.at(self.peak, objects.ravel(), top.ravel())
        outgrown = np.flatnonzero(self.peak > self.shift + 100)
        self.block[outgrown] *= np.exp(self.shift[outgrown] - self.peak[outgrown])[:, None]
        self.shift[outgrown] = self.peak[outgrown]

    def _may_hide_peak(self, logs: Array, drop: Array, objects: Array) -> Array:
        """Find boxes with low nodes that could have a peak between them.

        The `logs` of a box peak at zero, which lies `drop` below the highest of its object.
        """
        spread = -logs.min(axis=0)
        if spread.max() >= -_LOWEST:
            spread = -logs.min(axis=0, initial=0.0, where=logs > _LOWEST)
        suspect = spread > SUSPICIOUS_SPREAD
        suspect &= HEADROOM * spread > drop + np.log(self.accuracy.tail)
        suspect &= self.searched.take(objects) < SEARCH_BUDGET
        np.add.at(self.searched, objects[suspect], 1)
        return suspect

    def _has_missed_peak(
        self, logs: Array, drop: Array, objects: Array, boxes: _Boxes, free: tuple[bool, ...]
    ) -> Array:
        """Find boxes whose nodes straddle the highest point that an earlier node has touched."""
        box, lane = np.divmod(np.flatnonzero(drop == 0), len(self.lanes))
        place = unit_nodes(free)[:, logs[:, box, lane].argmax(axis=0)]
        self.peak_cell[objects[box, lane]] = boxes.cell[box]
        self.peak_place[:, objects[box, lane]] = boxes.low[:, box] + boxes.width[:, box] * place
        missed = (self.peak_cell.take(objects) == boxes.cell[:, None]) & (drop > MISSED)
        box, lane = np.divmod(np.flatnonzero(missed), len(self.lanes))
        offset = self.peak_place[:, objects[box, lane]] - boxes.low[:, box]
        inside = ((offset >= 0) & (offset <= boxes.width[:, box])).all(axis=0)
        missed[box, lane] = inside & ~self.failed[objects[box, lane]]
        return missed

    def _refuse_unfinished(self, boxes: _Boxes, unfinished: Array) -> None:
        if unfinished.any():
            raise ValueError(
                f"An integral over the bin {self.cells.describe(boxes.cell[unfinished][0])} does "
                f"not reach tol={self.accuracy.tol:g} in max_depth={self.accuracy.max_depth} "
                "halvings: the function has a pole or a very narrow peak there. Raise max_depth "
                "or tol."
            )
