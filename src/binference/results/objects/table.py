"""A table that sums up each object's posterior."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from binference._checks import as_float
from binference._types import Array
from binference.bins import Bins
from binference.inputs import Likelihoods
from binference.inputs.values import Steps, extents
from binference.results.objects.assignments import Assignments
from binference.results.objects.columns import frame
from binference.results.objects.prediction import Prediction
from binference.results.statistics import check_level
from binference.results.summary import bin_labels
from binference.results.units import axis_number

_ENTRIES = 1 << 20  # probabilities held at once
_RUN = 32  # segments, which a search for a quantile passes over as one
_MAD_TO_SD = 1.4826


class ObjectTable(Prediction, Assignments):
    """The table of the fitted objects."""

    def object_table(
        self,
        idx: Any = None,
        level: float = 0.68,
        *,
        null: Any = None,
        axis: int | str = 0,
        as_frame: bool = False,
    ) -> Any:
        """Return a summary of each object's posterior.

        Parameters
        ----------
        idx : int, slice or array_like, optional
            The objects; all by default.
        level : float
            The probability in the central interval.
        null : optional
            What counts as no effect: a value, by default 0, or a range ``(low, high)``. For
            categories without positions, a label or a list of them.
        axis : int or str
            On a grid, the axis whose value is summed up.
        as_frame : bool
            Whether to return a DataFrame; needs the `pandas` extra.

        Returns
        -------
        dict of str to ndarray, or DataFrame
            ``bin``, ``probability``
                The most probable bin (its number, or its label for categories), and how probable.
            ``mean``, ``std``, ``lower``, ``upper``
                Of the true value, if the bins have values. They resolve a thousandth of the range,
                or a sixteenth of a bin if that is less; on a grid, correspondingly less per axis.
            ``lfdr``, ``lfsr``
                The probability of the null, and that of the null or the less likely side of it.
            ``background``
                If there are any, their probability. The value is given that it is none of theirs.
            ``log_predictive``, ``outlier``
                The log density of the object's data, and how many robust s.d. it lies below the
                catalogue's median. An object that fits no bin stands out, unless rows were scaled.

        Examples
        --------
        >>> from binference import Bins, Likelihoods, infer
        >>> lk = Likelihoods.from_gaussian([-0.5, 0.0, 0.5], 0.1, Bins([-1, 0, 1]))
        >>> table = infer(lk, rng=0).object_table()
        >>> table["std"].round(1), table["lfsr"].round(1)
        (array([0.1, 0.1, 0.1]), array([0. , 0.5, 0. ]))
        """
        check_level(level)
        data, positions = self.model.likelihoods, self._positions(idx)
        axis, every = axis_number(data.bins, axis), sparse.eye_array(data.shape[1], format="csr")
        parts = []
        for some in np.array_split(positions, 1 + len(positions) * data.shape[1] // _ENTRIES):
            columns = self._probabilities(some, every)
            parts.append(self._summarise(some, columns, level, null, axis))
        table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        logs = self._log_predictive(data, np.arange(data.shape[1]))
        table["log_predictive"] = logs[positions]
        table["outlier"] = _outlier_scores(logs, data.weights)[positions]
        return frame(table, self._objects(idx)) if as_frame else table

    def _summarise(
        self, index: Array, columns: Array, level: float, null: Any, axis: int
    ) -> dict[str, Array]:
        data, bins = self.model.likelihoods, self.model.bins
        both = columns @ self.model.layout.groups
        best = both[:, : bins.K].argmax(axis=1)
        names = np.arange(bins.K) if bins.ordered else np.fromiter(bin_labels(bins), object)
        table = {"bin": names[best], "probability": both[np.arange(len(both)), best]}
        with np.errstate(invalid="ignore"):  # NaN for an object that only a background explains
            pieces = columns[:, : data.basis.n_pieces]
            pieces = pieces / pieces.sum(axis=1, keepdims=True)
        if bins.ordered or bins.positions is not None:
            found = _values(data, index, pieces, axis, level, _null_range(null))
            headings = ["mean", "std", "lower", "upper", "lfdr", "lfsr"]
            table |= zip(headings, found, strict=True)
        elif null is not None:
            table["lfdr"] = pieces[:, _null_categories(bins, null)].sum(axis=1)
        if data.backgrounds:
            table["background"] = both[:, bins.K :].sum(axis=1)
        return table


def _null_range(null: Any) -> Array:
    ends = np.atleast_1d(as_float(0.0 if null is None else null, "null"))
    if ends.shape not in ((1,), (2,)) or not ends[0] <= ends[-1]:
        raise ValueError(f"null must be a value or a range (low, high), not {null!r}.")
    return ends[[0, -1]]


def _null_categories(bins: Bins, null: Any) -> list[int]:
    labels, wanted = bin_labels(bins), null if isinstance(null, list) else [null]
    if unknown := [label for label in wanted if label not in labels]:
        raise ValueError(f"null has the labels {unknown}, which are not among {bins}.")
    return [k for k, label in enumerate(labels) if label in wanted]


def _values(
    data: Likelihoods, index: Array, pieces: Array, axis: int, level: float, null: Array
) -> Array:
    """Return the six figures of `_describe` for one axis, from the probabilities of the pieces."""
    if not data.bins.ordered:
        return _describe(*_disjoint(pieces, *extents(data)), level, null)
    steps, figures = Steps(data.basis), np.empty((6, len(index)))
    edges, along = steps.bins.edges[axis], steps.bins.axis_index[axis][steps.of_cell.ravel()]
    if edges[0] > edges[-1]:
        edges, along = edges[::-1], len(edges) - 2 - along
    collect = sparse.eye_array(len(edges) - 1, format="csr")[along].T
    in_order = np.array_equal(along, np.arange(len(edges) - 1))
    source = None if data.source is None else data.source.subset(index)
    for part in steps.parts(len(index)):
        masses = steps.posterior(source, data._truth_function, part, pieces[part])
        masses = masses.reshape(-1, len(part))
        masses = masses if in_order else collect @ masses
        figures[:, part] = _describe(masses, edges[:-1], edges[1:], level, null)
    if (exact := getattr(source, "exact", None)) is not None:
        known = ~np.isnan(exact[:, axis] + figures[0])
        z = exact[known, axis]
        is_null = (null[0] <= z) & (z <= null[1])
        figures[:, known] = z, 0 * abs(z), z, z, is_null, is_null
    return figures


def _disjoint(masses: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Cut ranges at the points that lie inside them, and put all in rising order."""
    ends = np.unique([low, high]).repeat(2)
    first, last, width = ends[:-1], ends[1:], (high - low)[:, None]
    inside = (first >= low[:, None]) & (last <= high[:, None])
    shares = inside * np.divide(last - first, width, out=np.ones(inside.shape), where=width > 0)
    return shares.T @ masses.T, first, last


def _describe(masses: Array, low: Array, high: Array, level: float, null: Array) -> Array:
    """Return the mean, s.d., interval, lfdr and lfsr of mixtures of rising, flat segments.

    `masses` has shape (segments, objects).
    """
    width, origin = high - low, np.clip(0, low[0], high[-1])  # so that the moments do not cancel
    middle, scale = (low + high) / 2 - origin, np.where(width > 0, width, 1.0)
    below = np.where(width > 0, np.clip((null[0] - low) / scale, 0, 1), low < null[0])
    above = np.where(width > 0, np.clip((high - null[1]) / scale, 0, 1), high > null[1])
    terms = [middle, middle**2 + width**2 / 12, below, above, np.round(1 - below - above, 14)]
    mean, square, below, above, lfdr = np.array(terms) @ masses
    at, share = _crossings(masses, np.array([1 - level, 1 + level]) / 2)
    std, lfsr = np.sqrt(np.maximum(square - mean**2, 0)), lfdr + np.minimum(below, above)
    return np.vstack([origin + mean, std, low[at] + share * width[at], np.clip([lfdr, lfsr], 0, 1)])


def _crossings(masses: Array, levels: Array) -> tuple[Array, Array]:
    """Return the segment in which each object's running sum reaches each level, and how far in."""
    n, objects, left = len(masses), np.arange(masses.shape[1]), levels[:, None]
    runs = sparse.csr_array((np.ones(n), (np.arange(n) // _RUN, np.arange(n)))) @ masses
    running = runs.cumsum(axis=0)
    run = np.minimum((running[:, None] < left).sum(axis=0), len(runs) - 1)
    left = left - (running - runs)[run, objects]
    within = np.minimum(_RUN * run + np.arange(_RUN)[:, None, None], n - 1)
    running = masses[within, objects].cumsum(axis=0)
    step = np.minimum((running < left).sum(axis=0), _RUN - 1)[None]
    at, reached = (np.take_along_axis(each, step, 0)[0] for each in (within, running))
    return at, 1 - np.clip((reached - left) / np.maximum(masses[at, objects], 1e-300), 0, 1)


def _outlier_scores(logs: Array, weights: Array) -> Array:
    """Return how far each log density lies below the median, in robust s.d. of at least one."""
    if not len(logs):
        return logs
    drops = np.quantile(logs, 0.5, weights=weights, method="inverted_cdf") - logs
    spread = np.quantile(np.abs(drops), 0.5, weights=weights, method="inverted_cdf")
    return drops / max(_MAD_TO_SD * spread, 1.0)
