"""Ensembles of qp: the PDFs of galaxies in, and draws of n(z) out."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from binference._checks import as_float
from binference._optional import require
from binference._types import Array
from binference.bins import Basis, Bins
from binference.bins.density import Histogram
from binference.inputs import Likelihoods
from binference.inputs.continuous.division import Divisor
from binference.inputs.continuous.points import as_grid
from binference.inputs.continuous.quantiles import QuantileSource, checked_quantiles
from binference.inputs.objects import as_ids
from binference.inputs.streamed import LazySource
from binference.interop.pdfs import Mixture, PdfSource, Tabulated
from binference.interop.tomography import Tomography
from binference.rows.files import readable, stays_lazy
from binference.rows.limits import check_size
from binference.rows.recipe import PerObject, Recipe

# For each type of Ensemble: the vector that its PDFs share, and their own columns.
_TYPES = {
    "interp": ("xvals", ("yvals",)),
    "hist": ("bins", ("pdfs",)),
    "quant": ("quants", ("locs",)),
    "mixmod": (None, ("means", "stds", "weights")),
    "norm": (None, ("loc", "scale")),
}
_SAMPLE = 4096  # objects by which the rounding, and the mass beyond the bins, are judged
_UNKNOWN_SHARE, _UNKNOWN_OBJECTS = 0.01, 3.0


def from_qp(
    ensemble: Any,
    bins: Bins | Basis,
    kind: str | None = None,
    interim: Any = None,
    *,
    interim_representation: str | None = None,
    lazy: bool | None = None,
    **options: Any,
) -> Likelihoods:
    """Convert the PDFs of a qp Ensemble, keeping what they say within and beyond the bins.

    Parameters
    ----------
    ensemble : qp.Ensemble or path
        Of the type ``interp``, ``hist``, ``quant``, ``mixmod`` or ``norm``.
    bins : Bins or Basis
        On one axis. They need not match the grid of the PDFs.
    kind : {"likelihood"}, optional
        Says that the PDFs hold no prior. Give this or `interim`.
    interim : optional
        The prior of the PDFs, such as the training set's n(z): as in `Likelihoods.from_density`,
        or an ``interp`` or ``hist`` Ensemble (or its path) with one PDF, or one for each object.
    interim_representation : {"mass", "density"}, optional
        What an array given as `interim` holds, if the bins are unequal.
    lazy : bool, optional
        Whether to leave the PDFs where they are, and read them in chunks in every pass. By
        default that is done for an HDF5 file if it and the rows hold over 268 million numbers.
        It needs one prior for all objects.
    **options
        The options of `Likelihoods`, such as `weights`, `ids` and `drop_empty`.

    Returns
    -------
    Likelihoods

    Examples
    --------
    >>> import qp
    >>> pdfs = qp.hist.create_ensemble(np.arange(3.0), np.array([[0.8, 0.2], [0.5, 0.5]]))
    >>> from_qp(pdfs, Bins([0, 1, 2]), interim=[0.8, 0.2]).toarray()  # the first is the prior
    array([[1.  , 1.  ],
           [0.25, 1.  ]])
    """
    basis = as_grid(bins)
    if basis.bins.ndim != 1:
        raise ValueError(f"An Ensemble describes one axis, but the bins have {basis.bins.ndim}.")
    name, shared, columns = _read(ensemble, "ensemble")
    n, width = len(columns[0]), len(columns) * columns[0].shape[1]
    ids = None if options.get("ids") is None else as_ids(options["ids"], n)
    divisor = Divisor.read(kind, _prior(interim), interim_representation, basis.bins, n, ids)
    if lazy and divisor.per_object:
        raise ValueError("lazy=True needs one interim prior for all objects. Leave out lazy.")
    tabulated = name in ("interp", "hist") and divisor.prior is not None and not divisor.per_object
    floor = Tabulated(shared, name == "interp").floor(columns[0][:_SAMPLE]) if tabulated else 0.0
    make = partial(_source, name, shared, basis.bins, floor)
    if not divisor.per_object and stays_lazy(columns[0], lazy, width + basis.n_pieces, True):
        pieces = (PerObject(readable(column)) for column in columns)
        source: Any = LazySource(Recipe(n, width + basis.n_pieces).then(make, divisor, *pieces))
    else:
        check_size(n * width, "The PDFs", "Pass the path of an HDF5 file, and one interim prior.")
        source = make(divisor, *(column[...] for column in columns))
    data = Likelihoods._from_source(source, basis, **options)
    _require_prior_beyond(data, divisor)
    return data


def to_qp(
    draws: Any,
    bins: Bins | None = None,
    *,
    n_draws: int | None = None,
    resolution: int = 1,
    which: str = "fractions",
) -> Any:
    """Return draws of n(z) as a ``hist`` Ensemble, ordered by tomographic bin and then by draw.

    Parameters
    ----------
    draws : result, array_like of shape (n_draws, K), or a list or dict of either
        One entry for each tomographic bin, as from ``realized_counts(groups=...)``.
    bins : Bins, optional
        The bins of arrays, which hold counts or fractions. A result has its own.
    n_draws : int, optional
        How many evenly spaced draws to take; by default all.
    resolution : int
        The parts to split each bin into, which follow the shape that was fitted within it.
    which : {"fractions", "rates", "selected"}
        The quantity to take from a result; "selected" is the detected population.

    Returns
    -------
    qp.Ensemble
        Its ``ancil`` holds ``bin_idx`` and ``i_realization``, both from 0 as in RAIL, the bin's
        ``label``, and the ``total`` that the draw had before it was normalised.

    Examples
    --------
    >>> ensemble = to_qp([[8, 2], [18, 2]], Bins([0, 1, 3]))
    >>> ensemble.objdata["pdfs"], ensemble.ancil["total"]
    (array([[0.8 , 0.1 ],
           [0.9 , 0.05]]), array([10., 20.]))
    """
    qp, read = require("qp", "qp"), Tomography.read(draws, bins, n_draws, which)
    edges, densities = read.densities(resolution)
    group, draw = np.indices(read.totals.shape).reshape(2, -1)
    ancil = {
        "bin_idx": group,
        "i_realization": draw,
        "label": np.array(read.labels)[group],
        "total": read.totals.ravel(),
    }
    return qp.hist.create_ensemble(edges, densities.reshape(len(draw), -1), ancil=ancil)


def _read(ensemble: Any, argument: str) -> tuple[str, Array, list[Any]]:
    """Return the type, the shared vector and the 2-D columns, which stay on disk for HDF5."""
    if isinstance(ensemble, str | os.PathLike) and os.fspath(ensemble).endswith(".hdf5"):
        file = require("h5py", "qp").File(ensemble)  # it closes with the last use of its columns
        if "meta/pdf_name" not in file or "data" not in file:
            raise ValueError(f"{argument} is not a qp file: it lacks meta/pdf_name or data.")
        meta, data = file["meta"], file["data"]
    else:
        qp = require("qp", "qp")
        if isinstance(ensemble, str | os.PathLike):
            ensemble = qp.read(os.fspath(ensemble))
        if not isinstance(ensemble, qp.Ensemble):
            raise TypeError(
                f"{argument} must be a qp Ensemble or its path, not {type(ensemble).__name__}."
            )
        meta, data = ensemble.metadata, ensemble.objdata
    name = str(np.ravel(meta["pdf_name"]).astype(str)[0])
    if name not in _TYPES:
        raise ValueError(
            f"{argument} is of the type {name!r}, and not one of {', '.join(_TYPES)}. Convert it "
            "first, as with qp.convert(ensemble, 'interp', xvals=...)."
        )
    key, own = _TYPES[name]
    shared = np.empty(0) if key is None else np.ravel(as_float(meta[key], key))
    # An Ensemble of one PDF has lost its first axis.
    return name, shared, [data[k] if np.ndim(data[k]) == 2 else np.atleast_2d(data[k]) for k in own]


def _source(
    name: str, shared: Array, bins: Bins, floor: float, divisor: Divisor, *columns: Array
) -> Any:
    if name == "quant":
        return QuantileSource(*checked_quantiles(np.array(columns[0], float), shared), divisor)
    form: Any = Tabulated(shared, name == "interp") if shared.size else Mixture()
    return PdfSource(form, form.checked(*columns), divisor, bins, floor)


def _prior(interim: Any) -> Any:
    """Return an Ensemble as its masses on its own grid, and any other prior as it is."""
    is_path = isinstance(interim, str | os.PathLike) and interim != "flat"
    if not (is_path or hasattr(interim, "objdata")):
        return interim
    name, grid, columns = _read(interim, "interim")
    if name not in ("interp", "hist"):
        raise ValueError(
            f"interim is an Ensemble of the type {name!r}. Put it on a grid, as with "
            "qp.convert(interim, 'interp', xvals=...)."
        )
    form = Tabulated(grid, name == "interp")
    masses = form.masses(grid)(form.checked(columns[0][...]))
    return Histogram.coerce(masses[0] if len(masses) == 1 else masses, Bins(grid), "mass")


def _require_prior_beyond(data: Likelihoods, divisor: Divisor) -> None:
    """Refuse a prior that ends with the bins where the PDFs do not: no guard cell could be made."""
    prior, source = divisor.prior, data.source
    if not (isinstance(prior, Histogram) and source is not None and data.N):
        return
    low, high = data.bins.extent[:, 0]
    known = prior.bins.edges[0]
    sides = [(high, high + 10 * (high - low))] * bool(known.max() <= high)
    sides += [(0.0, low)] * bool(0 < low <= known.min())
    few = source.subset(np.arange(0, data.N, -(-data.N // _SAMPLE)))
    bare = replace(few, divisor=Divisor(None))  # type: ignore[type-var]
    outside = (bare.convert(Basis(Bins(side))).per_object["outside_fraction"] for side in sides)
    share = sum(1 - part.mean() for part in outside)
    if share > max(_UNKNOWN_SHARE, _UNKNOWN_OBJECTS / data.W):
        raise ValueError(
            f"{share:.1%} of the PDFs' mass lies beyond the bins, where interim is not given, and "
            "those objects would pile up at the edge. Widen the bins, or pass the prior over the "
            "whole range of the PDFs: as an Ensemble, a function or a Density."
        )
