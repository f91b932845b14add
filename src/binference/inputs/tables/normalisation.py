"""What the sums of a table's rows say about it: posteriors or not, masses or densities."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from binference._checks import as_choice
from binference._types import Array, Matrix
from binference.bins import Bins
from binference.errors import warn
from binference.inputs.source import Converted

REPRESENTATIONS = ("density", "mass")


def sums_to(rows: Array, total: float, share: float = 1.0) -> bool:
    """Whether at least `share` of the non-empty rows sum to `total`, to two printed decimals."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = rows.sum(axis=1)
    sums = sums[sums != 0]
    close = abs(sums - total) <= total * min(0.005 * rows.shape[1], 0.03)
    return bool(close.size and close.mean() >= share)


def posterior_representation(sample: Array, bins: Bins, declared: str | None, name: str) -> str:
    """Return whether rows of probabilities are masses or densities, from their sums if need be."""
    if declared is not None:
        as_choice(declared, name, REPRESENTATIONS)
    # A few objects may have part of their probability beyond the bins.
    holds = {"mass": sums_to(sample, 1, 0.75), "density": sums_to(sample * bins.volumes, 1, 0.75)}
    found = [representation for representation, true in holds.items() if true]
    if bins.equal_volumes or len(sample) == 0:
        return declared or (found[0] if found else "mass")
    if declared is None and len(found) != 1:
        sums = "both sum and integrate" if found else "neither sum nor integrate"
        raise ValueError(
            f"The bins are unequal and the rows {sums} to one, so it is unclear what they hold. "
            f"Pass {name}='mass' for probabilities per bin, or 'density' for values of a PDF."
        )
    if declared is not None and found and declared not in found:
        warn(f"{name} is {declared!r}, but the rows are normalised as a {found[0]} would be.")
    return declared or found[0]


def likelihood_representation(sample: Array, bins: Bins, declared: str | None) -> str:
    """Return the representation of likelihoods: values of a function, unless that is in doubt."""
    if declared is None and not bins.equal_volumes and _is_soft(sample) and sums_to(sample, 1):
        raise ValueError(
            "The bins are unequal and the rows sum to one, as integrals over the bins would. Pass "
            "representation='mass' if they are, or 'density' for values of the likelihood."
        )
    return declared or "density"


def is_normalised(sample: Array, bins: Bins) -> bool:
    """Whether every row sums or integrates to one, or to 100."""
    summed = sums_to(sample, 1) or sums_to(sample, 100)
    return summed or (bins.ordered and sums_to(sample * bins.volumes, 1))


def refuse_posteriors(converted: Converted) -> Converted:
    """Refuse normalised rows of unstated kind, unless all are one-hot."""
    if _is_soft(converted.values):
        raise ValueError(
            "Every row of the table sums or integrates to one (or 100%), as posteriors and "
            "classifier outputs do, and their prior would bias the result. Pass interim= with "
            "that prior, such as the class shares in training, or interim='flat'. If the rows "
            "are likelihoods, pass Likelihoods(array)."
        )
    return converted


def _is_soft(rows: Matrix) -> bool:
    """Whether any object may be in more than one bin."""
    counts = np.diff(rows.indptr) if sparse.issparse(rows) else np.count_nonzero(rows, axis=1)
    return bool(np.any(counts > 1))
