"""Unfolding from and to the histograms of hist, boost-histogram and uproot."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from binference._checks import as_positive
from binference._optional import require
from binference._types import Array
from binference.bins import Bins
from binference.bins.per_bin import refuse_bins
from binference.inputs import Background, Likelihoods, Response
from binference.inputs.background import FREE, BinnedBackground, group_starts
from binference.interop.uhi import Contents, Grid, read, split
from binference.rows.limits import check_size

_ROUNDING = 1e-4  # the relative error of sums that ROOT accumulated in single precision


def response_from_hist(
    migration: Any,
    generated: Any = None,
    *,
    truth_axis: Any,
    fakes: Any = None,
    bins: Bins | None = None,
    scale: str | None = None,
) -> Response:
    """Make a `Response` of a simulation's histogram of true against measured values.

    Flow bins of the measured axes count as missed, and those of the true axes become guard
    components. The squared weights set the simulation's noise, which fits include.

    Parameters
    ----------
    migration : histogram
        Of hist, boost-histogram, uproot or any other UHI package.
    generated : histogram or "flow"
        The true values of all simulated events, missed ones included. "flow" says that
        `migration` holds them all, with any missed ones in its measured flow bins.
    truth_axis : str or int, or a list of them
        The names, titles or numbers of the true axes. The others are measured.
    fakes : histogram, optional
        The measured values of simulated events without a true value.
    bins : Bins, optional
        True bins other than those of the histogram: merged, fewer, masked or in another measure.
    scale : {"probability", "exposure", "relative"}, optional
        In place of `generated`: `migration` is an exact response, as in `Response.from_matrix`.

    Examples
    --------
    >>> import hist
    >>> migration = hist.new.Reg(2, 0, 2, name="true").Reg(2, 0, 2, name="reco").Weight()
    >>> migration = migration.fill(true=[0.5, 0.5, 1.5, 1.5], reco=[0.5, 1.5, 1.5, 2.5])
    >>> response_from_hist(migration, "flow", truth_axis="true").matrix
    array([[0.5, 0. ],
           [0.5, 0.5]])
    """
    if (generated is None) == (scale is None) or (
        isinstance(generated, str) and generated != "flow"
    ):
        raise ValueError(
            "The efficiency needs one of three things: generated, the histogram of all simulated "
            'true values; generated="flow", if migration holds every event; or '
            'scale="probability", if it is normalised already.'
        )
    contents = read(migration, "migration")
    measured, true, order = split(contents, truth_axis)

    def table(array: Array) -> Array:
        return array.transpose(order).reshape(len(measured.inner), -1)

    if scale is not None:
        exact = _exact(table(contents.values), measured, true, scale)
        exact = exact if bins is None else exact.rebin(bins)
        if fakes is None:
            return exact
        return replace(exact, fakes=_spectrum(read(fakes, "fakes"), exact.measured_bins))
    if isinstance(generated, str):
        sums = (table(array).sum(axis=0) for array in (contents.values, contents.variances()))
        everything = Contents("migration", true, *sums)
    else:
        everything = read(generated, "generated")
        if everything.grid.names == measured.names != true.names:
            raise ValueError(
                f"generated has the axes {measured.names}, which truth_axis={truth_axis!r} makes "
                "the measured ones. Correct truth_axis, or pass the histogram of true values."
            )
    found = Contents("migration", true, table(contents.values)[measured.inner], None)
    response = _tallied(found, everything, measured.bins(), true.bins() if bins is None else bins)
    if fakes is None:
        return response
    given = _spectrum(read(fakes, "fakes"), response.measured_bins)
    return replace(response, fakes=given if response.fakes is None else response.fakes + given)


def _exact(table: Array, measured: Grid, true: Grid, scale: str) -> Response:
    rows, columns = (grid.inner | grid.ordered for grid in (measured, true))
    matrix = table[rows][:, columns]
    return Response.from_matrix(matrix, true.bins(), measured.bins(), scale=scale, flow=True)


def _tallied(found: Contents, everything: Contents, measured: Bins, bins: Bins) -> Response:
    """Tally each filled cell as one event of that weight, and likewise each bin's missed events."""
    if not isinstance(bins, Bins):
        raise TypeError(f"bins must be Bins, not {type(bins).__name__}: pass Bins(edges).")
    totals = everything.on(bins, everything.values)
    missed = totals - found.on(bins, found.values.sum(axis=0))
    refuse_bins(
        missed < -_ROUNDING * np.abs(totals),
        bins,
        "migration holds more events than were generated",
        "Check truth_axis, and that both histograms were filled with the same weights.",
    )
    row, column = np.nonzero(found.values)
    seen, true = _values(measured), found.grid.points(bins, found.name)
    nowhere = np.full((bins.K, *seen.shape[1:]), np.nan, seen.dtype)
    response = Response.from_events(
        np.concatenate([true[column], _values(bins)]),
        np.concatenate([seen[row], nowhere]),
        bins,
        measured,
        weights=np.concatenate([found.values[row, column], missed.clip(0)]),
    )
    squares = everything.on(bins, everything.variances())
    way_out = 'For an exact response, divide by the generated counts and pass scale="probability".'
    refuse_bins(~(squares > 0), bins, f"{everything.name} has no variance", way_out)
    return replace(response, trials=totals**2 / squares)


def _values(bins: Bins) -> Array:
    return bins.centers if bins.labels is None else np.fromiter(bins.labels, object)


def _spectrum(contents: Contents, bins: Bins) -> Array:
    values = contents.on(bins, contents.values)
    refuse_bins(values < 0, bins, f"{contents.name} is negative", "Use wider bins or more events.")
    return values


class HistogramBackground(BinnedBackground):
    """A histogram's shape, with a gamma prior of s.d. `sd` on its size."""

    def __init__(self, contents: Contents, sd: float | None, name: str) -> None:
        super().__init__(contents, name=name)
        self._sd = sd

    def on_measured(self, bins: Bins, use: Array, rows: Array) -> list[Background]:
        """Return per-row backgrounds for the measured bins `rows`, normalised over `use`."""
        values = _spectrum(self._template, bins)
        if self._sd is None and values.any():
            return self._groups(values, bins, np.flatnonzero(use), rows)
        size = (
            {"count": values.sum(), "sd": self._sd} if self._sd != np.inf and values.any() else {}
        )
        return Background.from_template(values, name=self.name, **size).on_measured(bins, use, rows)

    def _groups(self, values: Array, bins: Bins, used: Array, rows: Array) -> list[Background]:
        """Group bins as `Background.from_off_source` does, by their effective numbers of events."""
        squares = self._template.on(bins, self._template.variances())
        way_out = "Pass sd=, which takes the shape as exact."
        refuse_bins((values > 0) & ~(squares > 0), bins, f"{self.name} has no variance", way_out)
        events = np.divide(values**2, squares, out=np.zeros(bins.K), where=values > 0)
        backgrounds = []
        for group in np.split(used, group_starts(events[used].round(6))):
            source = group if values[group].any() else slice(None)
            weight = squares[source].sum() / values[source].sum()
            shape = np.zeros(bins.K)
            shape[group] = values[group] + weight
            span = f"{group[0]}-{group[-1]}" if group.size > 1 else f"{group[0]}"
            background = Background(shape[rows] / shape.sum(), name=f"{self.name} {span}")
            background.gamma = (values[group].sum() / weight or FREE[0], 1 / weight)
            backgrounds.append(background)
        return backgrounds


def background_from_hist(
    histogram: Any, *, scale: float = 1.0, sd: float | None = None, name: str = "background"
) -> BinnedBackground:
    """Make a background for `from_hist` of a simulated or off-source histogram.

    Parameters
    ----------
    histogram : histogram
        Times `scale`, the expected background count in each measured bin. Flow bins are left out.
    scale : float
        The ratio of the data's exposure to the histogram's.
    sd : float, optional
        By default each bin is as uncertain as its events make it, as in
        `Background.from_off_source`. With `sd` the shape is exact, and this is the standard
        deviation of the whole expected count: 0 fixes it, and ``numpy.inf`` leaves it free.
    name : str
        What results call it.

    Examples
    --------
    >>> import hist
    >>> simulated = hist.new.Reg(1, 0, 1).Weight().fill([0.5] * 100, weight=0.2)
    >>> response = Response.from_matrix([[0.9]], Bins([0, 1]), Bins([0, 1]))
    >>> background = background_from_hist(simulated)
    >>> Likelihoods.from_binned(response, [70], background=background).backgrounds
    (Background('background 0', count=20, sd=2),)
    """
    contents, scale = read(histogram, f"background {name!r}"), as_positive(scale, "scale")
    squares = None if sd is not None else contents.variances() * scale**2
    scaled = replace(contents, values=contents.values * scale, squares=squares)
    return HistogramBackground(scaled, sd, name)


def from_hist(counts: Any, response: Response, **options: Any) -> Likelihoods:
    """Set up the unfolding of a measured histogram.

    Parameters
    ----------
    counts : histogram
        Unweighted, with nothing subtracted. Its bins are the response's measured ones, or finer.
        Events in its flow bins count as missed, as they do in the response.
    response : Response
    **options
        As for `Likelihoods.from_binned`, such as `background` and `use`.

    Examples
    --------
    >>> import hist
    >>> counts = hist.new.Reg(2, 0, 2).Double().fill([0.5, 1.5, 1.5, 7])
    >>> from_hist(counts, Response.from_matrix(np.eye(2), Bins([0, 1, 2]), Bins([0, 1, 2]))).weights
    array([1., 2.])
    """
    if not isinstance(response, Response):
        raise TypeError("response must be a Response: make one with response_from_hist.")
    contents, bins = read(counts, "counts"), response.measured_bins
    values = contents.on(bins, contents.values)
    squares = 0.0 if contents.squares is None else contents.on(bins, contents.squares)
    refuse_bins(
        ~np.isclose(squares, values, rtol=_ROUNDING),
        bins,
        "counts was weighted, scaled or subtracted from, since its variance is not its value,",
        "Pass the raw counts: prescales and luminosity belong in the response, and what you "
        "subtracted in background_from_hist. For expected or effective counts, use "
        "Likelihoods.from_binned: see 'Weighted data' in the manual.",
    )
    return Likelihoods.from_binned(response, values, **options)


def to_hist(result: Any, which: str = "rates") -> tuple[Any, Any]:
    """Return the unfolded spectrum and its covariance as histograms. Needs the `hist` extra.

    Bins that are masked or cannot be seen hold NaN, since they are unknown and not empty.

    Parameters
    ----------
    result : PopulationResult or Rebinned
    which : {"rates", "fractions", "density", "selected"}

    Returns
    -------
    spectrum : hist.Hist
        The posterior mean and variance of each bin, on rising axes.
    covariance : hist.Hist
        It has the axes of `spectrum` twice.

    Examples
    --------
    >>> from binference import infer
    >>> result = infer(Likelihoods(np.eye(2), Bins([0, 1, 2]), weights=[400, 900]), rng=0)
    >>> spectrum, covariance = to_hist(result)
    >>> spectrum.values().round(-2), covariance.shape
    (array([400., 900.]), (2, 2))
    """
    hist = require("hist", "hist")
    if not hasattr(result, "cov"):
        raise TypeError(
            f'to_hist needs draws, which {type(result).__name__} lacks. Use method="auto".'
        )
    bins = result.bins
    check_size(2 * int(np.prod(bins.shape)) ** 2, "The covariance", "Merge bins with rebin(...).")
    rising = tuple(slice(None, None, 1 if e[-1] > e[0] else -1) for e in bins.edges)
    # Each cell's bin, or -1, which picks the NaN that is appended.
    cells = bins.unflatten(np.where(result.unconstrained, -1, np.arange(bins.K)), fill=-1)[rising]
    mean = np.append(result.draws(which).mean(axis=0), np.nan)
    cov = np.pad(result.cov(which), (0, 1), constant_values=np.nan)
    spectrum = hist.Hist(*_axes(hist.axis, bins, ""), storage=hist.storage.Weight())
    spectrum[...] = np.stack([mean[cells], cov[cells, cells]], axis=-1)
    axes = _axes(hist.axis, bins, "") + _axes(hist.axis, bins, "'")
    return spectrum, hist.Hist(*axes, data=cov[cells][..., cells])


def _axes(kinds: Any, bins: Bins, mark: str) -> list[Any]:
    if bins.labels is None:
        return [
            kinds.Variable(np.sort(edges), name=f"{name or f'axis {n}'}{mark}")
            for n, (edges, name) in enumerate(zip(bins.edges, bins.names, strict=True))
        ]
    if all(type(label) is int for label in bins.labels):
        return [kinds.IntCategory(bins.labels, name=f"category{mark}")]
    return [kinds.StrCategory(list(map(str, bins.labels)), name=f"category{mark}")]
