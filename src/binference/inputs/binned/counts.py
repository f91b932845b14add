"""Likelihood rows from binned measurements and a response."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from binference._labels import label_array
from binference._types import Array
from binference.bins import Bins
from binference.bins.per_bin import refuse_bins
from binference.inputs.background import Background, BinnedBackground
from binference.inputs.binned.migration import locate
from binference.inputs.binned.response import Response
from binference.inputs.selection import Selection
from binference.inputs.source import Converted, Convertible
from binference.rows.build import assemble

WHOLE = 1e-6  # how far a count may be from an integer


class FromBinned(Convertible):
    """The constructor for binned measurements."""

    @classmethod
    def from_binned(
        cls,
        response: Response,
        counts: Any = None,
        values: Any = None,
        *,
        use: Any = None,
        guard: bool = True,
        **options: Any,
    ) -> Self:
        """Set up the unfolding of a measured histogram.

        Each measured bin that has counts becomes one row of the response, weighted by its count.
        The efficiency, summed over all measured bins in use, becomes the selection.

        Parameters
        ----------
        response : Response
            Its guard components and fakes become backgrounds with free expected counts.
        counts : array_like, dict, Series or DataArray
            The raw count in each measured bin, flat or grid-shaped, with nothing subtracted.
        values : array_like of shape (n,) or (n, ndim)
            In place of `counts`: the measured values or predicted labels. Those that are NaN or
            outside the bins in use count as missed, and ``meta["n_unused"]`` says how many.
        use : array_like of bool, optional
            Which measured bins to fit, in any form that `counts` takes. All by default.
        guard : bool
            False declares that the population has no members outside the true bins, and leaves
            out the response's guard components.
        **options
            `background` takes one or a list of `Background.from_template` and
            `Background.from_off_source`. A `selection` must act on the truth, and multiplies
            the response. `drop_empty` and `fractional_weights` are as in `Likelihoods`.

        Examples
        --------
        >>> from binference.inputs.likelihoods import Likelihoods
        >>> response = Response.from_matrix([[0.6, 0.3], [0.2, 0.4], [0.1, 0.2]])
        >>> lk = Likelihoods.from_binned(response, [30, 25, 9], use=[True, True, False])
        >>> lk.weights, lk.selection.on_pieces(lk.bins)[1]
        (array([30., 25.]), array([0.8, 0.7]))
        """
        if not isinstance(response, Response):
            raise TypeError("response must be a Response, such as Response.from_matrix(matrix).")
        if given := sorted(options.keys() & {"weights", "ids"}):
            raise TypeError(f"from_binned takes no {given[0]}: its rows are the measured bins.")
        bins = response.measured_bins
        use = _read_use(use, bins)
        complete = counts is None or np.isfinite(bins.per_bin(counts, "counts")).all()
        counts, total = _read_counts(counts, values, bins, use)
        guards = _possible_guards(response, use, (total - counts.sum()) * complete) if guard else {}
        if not options.get("fractional_weights"):
            counts = _whole_counts(counts, bins)
        rows = np.flatnonzero(counts)

        further = Selection.coerce(
            options.pop("selection", None), options.pop("selection_mode", None)
        )
        efficiency = response.selection(use)
        selection = efficiency.replaced_by(further) or efficiency
        backgrounds = [
            part
            for background in _all_backgrounds(response, options.pop("background", None), guards)
            for part in background.on_measured(bins, use, rows)
        ]
        if not options.get("drop_empty"):
            _refuse_impossible(response, selection, backgrounds, rows)
        matrix, log_scale = assemble(
            rows.size, response.basis.n_pieces, lambda part: (response.matrix[rows[part]], 0.0)
        )
        meta = {
            "constructor": "from_binned",
            "response": response,
            "use": use,
            "n_unused": total - counts.sum(),
        }
        return cls._from_converted(
            Converted(matrix, log_scale, meta=meta),
            response.basis,
            weights=counts[rows],
            ids=rows if bins.ordered else label_array(bins.labels or ())[rows],
            selection=selection,
            background=backgrounds,
            **options,
        )


def _read_use(use: Any, bins: Bins) -> Array:
    flags = bins.per_bin(True if use is None else use, "use")
    refuse_bins(~np.isin(flags, (0, 1)), bins, "use is not boolean", "Pass True or False per bin.")
    if not flags.any():
        raise ValueError("use is False in every measured bin, which leaves nothing to fit.")
    return flags == 1


def _read_counts(counts: Any, values: Any, bins: Bins, use: Array) -> tuple[Array, float]:
    """Return the count in each measured bin, zero where it is not in use, and the total given."""
    if (counts is None) == (values is None):
        raise ValueError("Pass either counts, one per measured bin, or values, one per object.")
    if values is not None:
        index = locate(values, bins, "values")[0]
        return np.bincount(index[index >= 0], minlength=bins.K) * use.astype(float), index.size
    if np.isscalar(counts) and bins.K > 1:
        raise ValueError(f"counts must have an entry for each of the {bins.K} measured bins.")
    counts = bins.per_bin(counts, "counts")
    refuse_bins(
        use & ~np.isfinite(counts), bins, "counts is not finite", "Leave them out with use=."
    )
    refuse_bins(
        use & (counts < 0),
        bins,
        "counts is negative",
        "Pass the raw counts, and describe what you subtracted with a Background.",
    )
    return np.where(use, counts, 0.0), float(counts.sum(where=np.isfinite(counts)))


def _whole_counts(counts: Array, bins: Bins) -> Array:
    refuse_bins(
        np.abs(counts - np.rint(counts)) > WHOLE,
        bins,
        "counts is fractional",
        "Pass the raw counts, and describe what you subtracted with a Background. For expected "
        "counts, pass fractional_weights=True.",
    )
    return np.rint(counts)


def _possible_guards(response: Response, use: Array, n_unused: float) -> dict[str, Array]:
    """Leave out guards that could not put one count in use, even if all unused ones were theirs.

    A free count would let the far tail of such a guard take counts from the nearest true bin.
    """
    most = n_unused + 3 * np.sqrt(n_unused + 1)
    return {
        name: template
        for name, template in response.guards.items()
        if n_unused < 1 or most * template[use].sum() >= template[~use].sum()
    }


def _all_backgrounds(
    response: Response, background: Any, guards: dict[str, Array]
) -> list[BinnedBackground]:
    """Return the user's backgrounds, and those of the response that they do not replace."""
    if background is None:
        background = []
    given = list(background) if isinstance(background, list | tuple) else [background]
    if not all(isinstance(part, BinnedBackground) for part in given):
        raise TypeError(
            "background must be given per measured bin here. Use Background.from_template or "
            "Background.from_off_source."
        )
    names = [part.name for part in given]
    if len(set(names)) < len(names):
        raise ValueError(f"background has repeated names: {names}. Give each its own name=.")
    own = guards | {"fakes": response.fakes}
    return given + [
        Background.from_template(template, name=name)
        for name, template in own.items()
        if template is not None and name not in names
    ]


def _refuse_impossible(
    response: Response, selection: Selection, backgrounds: list[Background], rows: Array
) -> None:
    """Name the measured bins among `rows` that neither signal nor background can reach."""
    possible = (response.matrix @ selection.on_pieces(response.basis)[0])[rows] > 0
    for background in backgrounds:
        possible |= background.log_likelihood > -np.inf
    refuse_bins(
        np.isin(np.arange(response.measured_bins.K), rows[~possible]),
        response.measured_bins,
        "There are counts that no true bin and no background can produce",
        "Leave those measured bins out with use=, add a Background, or extend the response.",
    )
