"""Draws of n(z) as SACC tracers, with their uncertainty."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_choice
from binference._optional import require
from binference._types import Array
from binference.bins import Bins
from binference.interop.tomography import Tomography, checked_name, header_text


def to_sacc(
    draws: Any,
    bins: Bins | None = None,
    *,
    name: str = "source",
    quantity: str = "generic",
    uncertainty: str = "linear",
    into: Any = None,
    resolution: int | None = None,
    which: str = "fractions",
) -> Any:
    """Return the mean n(z) of each tomographic bin as a tracer, with one joint uncertainty.

    Parameters
    ----------
    draws, bins, which
        As for `to_qp`.
    name : str
        The tracers are ``{name}_0``, ``{name}_1`` and so on, with their labels in
        ``metadata["LABEL"]``. The uncertainty is ``{name}_nz``.
    quantity : str
        What the tracers trace, such as "galaxy_shear" or "galaxy_density".
    uncertainty : {"linear", "shift"}
        The covariance of all the densities, tracer after tracer, or of the mean redshifts alone.
    into : sacc.Sacc, optional
        A data set to add to, which must not hold these names yet.
    resolution : int, optional
        The points in each bin. By default there are at least 200 in all.

    Returns
    -------
    sacc.Sacc

    Examples
    --------
    >>> counts = {"near": [[8, 2], [9, 1]], "far": [[1, 9], [3, 7]]}
    >>> data = to_sacc(counts, Bins([0, 1, 2]), resolution=1)
    >>> data.tracers["source_1"].nz, list(data.tracer_uncertainties)
    (array([0.2, 0.8, 0. ]), ['source_nz'])
    """
    sacc, read = require("sacc", "sacc"), Tomography.read(draws, bins, None, which)
    as_choice(uncertainty, "uncertainty", ("linear", "shift"))
    if read.totals.shape[1] < 2:
        raise ValueError("An uncertainty needs at least two draws, but draws has one.")
    names = [f"{checked_name(name)}_{i}" for i in range(len(read.labels))]
    own, data = f"{name}_nz", sacc.Sacc() if into is None else into
    if taken := sorted({*names, own} & {*data.tracers, *data.tracer_uncertainties}):
        raise ValueError(f"into already holds {taken}. Choose another name, or remove them.")
    edges, means = read.mean().padded(resolution)
    z = (edges[:-1] + edges[1:]) / 2
    if uncertainty == "shift":
        root = _cholesky((read.padded(resolution)[1] @ (z * np.diff(edges))).T)
        model = sacc.NZShiftUncertainty(own, names, np.zeros(len(names)), root)
    else:
        model = sacc.NZLinearUncertainty(own, names, _modes(read, resolution))
    for tracer, label, nz in zip(names, read.labels, means[:, 0], strict=True):
        metadata = {"LABEL": header_text(label)}
        data.add_tracer("NZ", tracer, z, nz, quantity=quantity, metadata=metadata)
    data.add_tracer_uncertainty_object(model)
    return data


def _offsets(values: Array) -> Array:
    return (values - values.mean(axis=0)) / np.sqrt(len(values) - 1)


def _cholesky(values: Array) -> Array:
    """Return the lower factor of the covariance of the columns, even if that is singular."""
    padded = np.pad(_offsets(values), [(0, values.shape[1]), (0, 0)])
    upper = np.asarray(np.linalg.qr(padded, mode="r"))
    return upper.T * np.where(upper.diagonal() < 0, -1, 1)


def _modes(read: Tomography, resolution: int | None) -> Array:
    """Return a square root of the covariance of the densities, with the largest modes first."""
    coarse = _offsets(np.hstack(list(read.padded(read.detail)[1])))
    left, sizes, _ = np.linalg.svd(coarse, full_matrices=False)
    weights = _offsets(left[:, sizes > 1e-10 * sizes[0]]).T
    modes = np.hstack(list(read.combined(weights).padded(resolution)[1])).T
    # SACC counts parameters per tracer, and reads one column back as a diagonal.
    tracers, found = len(read.labels), modes.shape[1]
    return np.pad(modes, [(0, 0), (0, tracers * -(-max(found, 2) // tracers) - found)])
