"""Signs that a DataFrame holds something besides the table, because its file was misread.

Each of these would otherwise pass for one more bin or object, or lose one, and change the fit.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from binference._checks import as_float
from binference._labels import numeric_labels
from binference._types import Array
from binference.bins import Bins
from binference.inputs.tables.normalisation import sums_to

ID_NAME = re.compile(r"(.*[_ .]|obj(ect)?)?(id|index|idx)|row|no\.?|#", re.IGNORECASE)
TOTAL_NAME = re.compile(r"(grand )?totals?|sum", re.IGNORECASE)
ENOUGH = 5  # fewer numbers than this show a pattern by chance
HEAD = 200  # rows that are enough to show one


def is_frame(values: Any) -> bool:
    """Whether `values` is a DataFrame."""
    return hasattr(values, "columns") and hasattr(values, "iloc")


def check_frame(values: Any, name: str, bins: Bins | None = None, headings: Any = ()) -> None:
    """Refuse a misread frame of samples, quantiles or responses; anything else passes.

    Numbers are in place as headings if they locate `bins`, or are `headings` or their percentages.
    """
    if not is_frame(values) or values.empty:
        return
    check_text(values, name)
    head = values.iloc[:HEAD]
    sample = np.nan_to_num(as_float(head, name), posinf=0, neginf=0)
    _refuse_columns(head, dict.fromkeys(_id_columns(head, sample), "object ids"), name)
    header, expected = numeric_labels(values.columns), as_float(headings, "levels")
    if (
        header is None
        or header.shape != expected.shape
        or not any(np.allclose(header / unit, expected, atol=0.006) for unit in (1, 100))
    ):
        _check_header(values, sample, bins, name)


def check_text(frame: Any, name: str) -> None:
    """Refuse a frame whose labels or text show that it was split or headed wrongly."""
    labels = [str(label) for label in frame.columns]
    if len(labels) == 1 and re.search(r"[;\t|]", labels[0]):
        _misread(
            name,
            f"has the single column {labels[0]!r}, so the file has another separator",
            "Read it with sep=';' or sep='\\t', and decimal=',' if it has decimal commas.",
        )
    for k, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            _check_text_column(frame.iloc[:, k], name)
    first = map(str, frame.index[:1])  # where a saved index ends up in a transposed frame
    if unnamed := [label for label in (*labels, *first) if label.startswith("Unnamed: ")]:
        _misread(
            name,
            f"has a column without a heading, {unnamed[0]!r}",
            "If it is a saved index, read the file with index_col=0; if a title stands above "
            "the header, use skiprows; if it is empty, drop it.",
        )
    if _index_holds_data(frame):
        _misread(
            name,
            "has numbers of the table in its index, as when the rows are longer than the header",
            "For a title row use skiprows, for decimal commas decimal=',', and for a comma at "
            "the end of each row index_col=False.",
        )


def check_numbers(frame: Any, sample: Array, bins: Bins | None, name: str) -> None:
    """Refuse a frame with a row or column that is no object or bin. `sample` has finite rows."""
    if len(sample) == 0:
        blank = [label for label, column in frame.items() if column.isna().all()]
        if 0 < len(blank) < frame.shape[1]:
            _misread(name, f"has nothing in the column {blank[0]!r}", "Drop it, or fill it with 0.")
        return
    roles = {
        k: _end_column_role(str(frame.columns[k]), sample, k) for k in (0, sample.shape[1] - 1)
    }
    roles |= dict.fromkeys(_id_columns(frame, sample), "object ids")
    _refuse_columns(frame, roles, name)
    _check_header(frame, sample, bins, name)
    if _index_is_bin(frame.iloc[:HEAD]):
        _misread(name, "only sums to one with its index", "Read the file without index_col.")
    if _first_row_is_grid(frame, sample, bins):
        _misread(name, "starts with a row of bin edges or centres", "Drop it with .iloc[1:].")
    if _last_row_is_total(frame, sample):
        _misread(name, "ends with a row of totals", "Drop it with .iloc[:-1].")


def _refuse_columns(frame: Any, roles: Mapping[int, str | None], name: str) -> None:
    for k, role in roles.items():
        if role:
            _misread(
                name,
                f"has a column {str(frame.columns[k])!r} that seems to be {role}",
                "Drop it, or make it the index with index_col or set_index.",
            )


def _check_header(frame: Any, sample: Array, bins: Bins | None, name: str) -> None:
    if _header_is_object(frame.columns, sample, bins):
        _misread(
            name,
            f"has the headings {list(frame.columns[:3])}, which look like the first row",
            "Read the file with header=None, or pass the bins that these numbers label.",
        )


def _misread(name: str, problem: str, way_out: str) -> NoReturn:
    raise ValueError(f"{name} {problem}. {way_out} If the table is right, pass its .to_numpy().")


def _check_text_column(column: Any, name: str) -> None:
    try:
        as_float(column, name)
    except ValueError:
        text = next((v for v in column.dropna() if numeric_labels([v]) is None), column.dtype)
        if re.fullmatch(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*", str(text)):
            way_out = "The file has decimal commas: read it with decimal=','."
        elif re.search(r"\d\s*[;\t ]\s*[-\d]", str(text)):
            way_out = "The file has another separator: read it with sep=."
        else:
            way_out = (
                "If the column holds ids, read the file with index_col; if a title row stands "
                "above the header, use skiprows; if the text means 'missing', use na_values."
            )
        raise ValueError(
            f"{name} must hold numbers, but column {str(column.name)!r} has {text!r}. {way_out}"
        ) from None


def _index_holds_data(frame: Any) -> bool:
    """Whether pandas has moved leading fields, for which it had no heading, into the index."""
    index = frame.index
    if any(name is not None for name in index.names):
        return False
    levels = [index.get_level_values(k) for k in range(index.nlevels)]
    numeric = index.nlevels > 1 and all(level.dtype.kind in "iuf" for level in levels)
    # A title leaves one column, and splitting at decimal commas leaves whole numbers only.
    if numeric and (frame.shape[1] == 1 or all(dtype.kind == "i" for dtype in frame.dtypes)):
        return True
    return any(
        level.dtype.kind == "f" and not _is_whole(level.dropna()) and not _is_monotonic(level)
        for level in levels
    )


def _index_is_bin(frame: Any) -> bool:
    """Whether the index holds the probabilities of one more class."""
    if frame.index.dtype.kind != "f" or len(frame) < ENOUGH:
        return False
    rows = as_float(frame, "values")
    return sums_to(np.c_[as_float(frame.index.to_series(), "ids"), rows], 1) > sums_to(rows, 1)


def _is_whole(values: Any) -> bool:
    return bool(np.all(values == np.round(values)))


def _is_monotonic(values: Any) -> bool:
    steps = np.sign(np.diff(values))
    return bool(np.all(steps > 0) or np.all(steps < 0))


def _is_grid(values: Array) -> bool:
    """Whether values are evenly spaced, linearly or in the log, up to rounding."""
    if len(values) < 3 or not np.isfinite(values).all() or not _is_monotonic(values):
        return False
    spacings = [np.diff(values), *([np.diff(np.log(values))] if values.min() > 0 else [])]
    return any(np.ptp(steps) <= 0.15 * abs(steps).max() for steps in spacings)


def _id_columns(frame: Any, sample: Array) -> Iterator[int]:
    """Yield the columns of whole numbers that vary as ids do, or are named so."""
    whole = np.all(sample == np.round(sample), axis=0)
    for k in np.flatnonzero(whole).tolist():
        named = ID_NAME.fullmatch(str(frame.columns[k]))
        if named or not whole.all():
            column = frame.iloc[:1000, k].dropna()  # long ids are only distinct as integers
            if column.dtype.kind == "f" and abs(sample[:, k]).max() > 1e15:
                continue
            distinct = column.nunique()
            if (named and distinct == len(column) > 1) or (distinct >= ENOUGH and not whole.all()):
                yield k


def _end_column_role(label: str, sample: Array, k: int) -> str | None:
    """Say what the first or last column holds, if it is not a bin."""
    column, (n, width) = sample[:, k], sample.shape
    if width < 3 or (n < ENOUGH and not TOTAL_NAME.fullmatch(label)):
        return None
    rest = np.delete(sample, k, axis=1)
    if column.any() and np.allclose(rest.sum(axis=1), column, rtol=0.02, atol=0):
        return "the totals of the rows"
    # Sharp likelihoods with a peak of one also sum to one, so beside them a column must be large.
    soft = np.median(rest.max(axis=1)) < 0.97 or np.median(abs(column)) > 0.1
    if soft and sums_to(rest, 1.0) and not sums_to(sample, 1.0):
        return "something else, as the other columns sum to one"
    if k == 0 and _is_grid(column) and not any(map(_is_monotonic, rest.T)):
        return "row numbers, or the bin edges of a transposed table"
    return None


def _header_is_object(labels: Any, sample: Array, bins: Bins | None) -> bool:
    """Whether the headings are numbers that are neither classes nor positions of bins."""
    if not all(isinstance(label, str) for label in labels):
        return False
    if bins is not None and not bins.ordered and set(labels) == set(map(str, bins.labels or ())):
        return False
    # pandas tells repeated headings apart by appending .1, .2 and so on.
    given = set(labels)
    stems = [label.rpartition(".")[0] for label in labels]
    header = numeric_labels([s if s in given else x for s, x in zip(stems, labels, strict=True)])
    if header is None or _locates_bins(numeric_labels(labels), bins):
        return False
    if _is_whole(header) and len(np.unique(header)) == len(header):
        return _is_whole(sample) and not (np.all(np.diff(header) > 0) or _is_grid(header))
    if sums_to(np.vstack([header, sample]), 1.0):
        return True
    points = numeric_labels(labels)
    if points is None or not _is_monotonic(points):
        return True
    return not _is_grid(points) and abs(points).max() <= 2 * abs(sample).max()


def _locates_bins(points: Array | None, bins: Bins | None, spread: float = 0.25) -> bool:
    """Whether each bin has a point at the same place, to within `spread` of its width."""
    if points is None or bins is None or not bins.ordered or bins.shape != points.shape:
        return False
    edges = np.sort(bins.edges[0])
    within = (np.sort(points) - edges[:-1]) / np.diff(edges)
    return bool(np.all(abs(within - 0.5) < 0.6) and np.ptp(within) < spread)


def _first_row_is_grid(frame: Any, sample: Array, bins: Bins | None) -> bool:
    first, rest = as_float(frame.iloc[0], "values"), sample[1:]
    if len(rest) == 0 or len(first) < 3 or not _is_monotonic(first):
        return False
    if len(rest) >= ENOUGH and sums_to(rest, 1.0):
        return not sums_to(first[None], 1.0) and (_is_grid(first) or _locates_bins(first, bins))
    if len(first) * len(sample) < ENOUGH**2 or any(map(_is_grid, rest[:32])):
        return False
    # The fewer the numbers, the more exact the pattern must be to be more than chance.
    spread = {3: 0.0, 4: 1e-3}.get(len(first), 0.01 * min(len(first), 15))
    steps = abs(np.diff(first))
    return np.ptp(steps) < spread * steps.max() or _locates_bins(first, bins, max(spread, 1e-3))


def _last_row_is_total(frame: Any, sample: Array) -> bool:
    if TOTAL_NAME.fullmatch(str(frame.index[-1])):
        return True
    last = as_float(frame.iloc[-1], "values")
    if len(frame) <= ENOUGH or not np.all(abs(last) >= abs(sample).max(axis=0)):
        return False
    return bool(np.allclose(as_float(frame.sum(), "values"), 2 * last, rtol=0.005, atol=0))
