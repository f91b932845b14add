"""Draws of n(z) as the FITS extensions that CosmoSIS reads."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from binference._optional import require
from binference._types import Array
from binference.bins import Bins
from binference.interop.tomography import Tomography, checked_name, header_text

_REALISATIONS = 400


def to_cosmosis(
    draws: Any,
    bins: Bins | None = None,
    *,
    name: str = "source",
    n_draws: int | None = None,
    resolution: int | None = None,
    which: str = "fractions",
) -> Any:
    """Make the mean n(z) for ``load_nz_fits``, and realisations for ``nz_multirank``.

    Parameters
    ----------
    draws, bins, which
        As for `to_qp`.
    name : str
        The mean is in the extension ``nz_{name}``, and each joint draw in
        ``nz_{name}_realisation_{i}``. The key ``LABEL_t`` names the column ``BINt``.
    n_draws : int, optional
        The number of realisations. CosmoSIS lays them on a grid by its factors, so by default it
        is the largest square, up to 400.
    resolution : int, optional
        The rows in each bin. By default there are at least 200 in all.

    Returns
    -------
    astropy.io.fits.HDUList
        Save it with ``writeto(path)``.

    Examples
    --------
    >>> file = to_cosmosis([[8, 2], [9, 1], [7, 3], [8, 2]], Bins([0, 1, 2]), resolution=1)
    >>> file["nz_source"].data["BIN1"].round(2), len(file[2:])
    (array([0.8, 0.2, 0. ]), 4)
    """
    fits, every = require("astropy.io.fits", "cosmosis"), Tomography.read(draws, bins, None, which)
    if n_draws is None:
        n_draws = math.isqrt(min(every.totals.shape[1], _REALISATIONS)) ** 2
    edges, means = every.mean().padded(resolution)
    _, picked = Tomography.read(draws, bins, n_draws, which).padded(resolution)
    stem, tables = f"nz_{checked_name(name)}", [means[:, 0], *picked.swapaxes(0, 1)]
    names = [stem, *(f"{stem}_realisation_{i}" for i in range(len(tables) - 1))]
    file = fits.HDUList([fits.PrimaryHDU()])
    file.extend([_extension(fits, *both, edges) for both in zip(names, tables, strict=True)])
    for t, label in enumerate(every.labels, 1):
        file[1].header[f"LABEL_{t}" if t < 100 else f"HIERARCH LABEL_{t}"] = header_text(label)
    return file


def _extension(fits: Any, name: str, densities: Array, edges: Array) -> Any:
    columns = {"Z_LOW": edges[:-1], "Z_MID": (edges[:-1] + edges[1:]) / 2, "Z_HIGH": edges[1:]}
    columns |= {f"BIN{t}": density for t, density in enumerate(densities, 1)}
    fields = np.dtype([(column, float) for column in columns])
    extension = fits.BinTableHDU(np.rec.fromarrays(list(columns.values()), dtype=fields))
    # CosmoSIS matches the name in lower case, and astropy's `name` would capitalise it.
    extension.header.update(EXTNAME=name, NZDATA=True)
    return extension
