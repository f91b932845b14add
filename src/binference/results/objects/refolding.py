"""The fit folded back through the response, against the counts that were measured."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, gammainc, gammaincc, ndtr, ndtri

from binference._checks import SHOWN
from binference._types import Array
from binference.inputs import Likelihoods
from binference.results.objects.columns import ColumnDraws
from binference.rows import passes

_FALSE_ALARM = 1e-4


class Refolded(NamedTuple):
    """Measured counts beside those that the fit expects.

    Attributes
    ----------
    counts, expected, residuals : ndarray
        One entry for each measured bin; NaN where it is not in use. A residual is the normal
        deviate with the same Poisson tail (mid-p), so it also serves for small counts.
    p_value : float
        Of the residuals' sum of squares, or of the largest. It takes no credit for the fitted
        parameters, so it errs on the high side.
    """

    counts: Array
    expected: Array
    residuals: Array
    p_value: float


def measured_bins_of(data: Likelihoods) -> Array | None:
    """Return the measured bin of each row, or None if the rows are not those of a response."""
    if "response" not in data.meta or "row_of_object" in data.meta:
        return None
    bins = data.meta["response"].measured_bins
    return data.ids if bins.ordered else bins.index(data.ids)


class Refolding(ColumnDraws):
    """The check of a fit to binned counts."""

    def refolded(self) -> Refolded:
        """Compare the measured counts with the fit, folded through the response.

        `check` warns if they disagree.

        Examples
        --------
        >>> from binference import Likelihoods, Response, infer
        >>> response = Response.from_matrix([[0.6, 0.0], [0.4, 0.4], [0.0, 0.6]])
        >>> estimate = infer(Likelihoods.from_binned(response, [70, 30, 50]), method="map")
        >>> estimate.refolded().expected.round(1)  # the middle bin should hold 40%
        array([52.5, 60. , 37.5])
        """
        data = self.model.likelihoods
        if (rows := measured_bins_of(data)) is None:
            raise ValueError(
                "refolded() needs a fit to Likelihoods.from_binned that were not compressed. For "
                "single objects that fit no bin, see object_table()."
            )
        use = data.meta["use"]
        counts = np.where(use, np.bincount(rows, data.weights, len(use)), np.nan)
        expected = np.where(use, self._refold(data, rows), np.nan)
        residuals = _deviates(counts, expected)
        z = residuals[use]
        p_value = 2 * min(chdtrc(len(z), z @ z), 2 * len(z) * ndtr(-np.abs(z).max()))
        return Refolded(counts, expected, residuals, min(1.0, float(p_value)))

    def _refold(self, data: Likelihoods, rows: Array) -> Array:
        """Return the mean expected count of every measured bin."""
        columns, totals = self._design(self._log_rates, self.nuisances)
        wanted = totals if self.model.has_total else np.full(len(totals), data.W)
        mean = (wanted / totals) @ columns / len(totals)
        expected = data.meta["response"].matrix @ mean[: data.basis.n_pieces]
        if self._folded:
            expected[np.unique(rows)] = (
                wanted @ self._measured(np.arange(len(totals))) / len(totals)
            )
        else:
            expected[rows] = data.rows.stack(passes.product, mean) * np.exp(data.log_scale)
        # Backgrounds and drawn responses are only known in the bins that have counts. What they
        # leave of the total is spread evenly over the others, which understates any misfit there.
        empty = data.meta["use"].copy()
        empty[rows] = False
        left, nominal = (
            max(wanted.mean() - expected[np.unique(rows)].sum(), 0),
            expected[empty].sum(),
        )
        if left < nominal:
            expected[empty] *= left / nominal
        elif empty.any():
            expected[empty] += (left - nominal) / empty.sum()
        return expected

    def _refolding_problems(self) -> list[str]:
        """Return a message if binned counts disagree with the fit by more than their noise."""
        data = self.model.likelihoods
        if measured_bins_of(data) is None or data.fractional or not data.N:
            return []
        response = data.meta["response"]
        if self.info.get("plugged_in") or (response.tallied and not self._folded):
            return []  # the residuals would hold the noise of those inputs too
        counts, expected, residuals, p_value = self.refolded()
        if p_value >= _FALSE_ALARM:
            return []
        worst = np.argsort(-np.abs(residuals))[: min(SHOWN, data.meta["use"].sum())]
        shown = "; ".join(
            f"{response.measured_bins.describe(j)}: {counts[j]:.0f} for {expected[j]:.4g} expected"
            for j in worst
        )
        return [
            f"The fit, folded through the response, does not describe the measured counts (p = "
            f"{p_value:.1g}; worst: {shown}). The response or the prior may be wrong, the true "
            "bins too coarse, or a Background missing. See refolded()."
        ]


def _deviates(counts: Array, expected: Array) -> Array:
    mean, least = np.maximum(expected, 1e-300), np.maximum(counts, 1e-300)
    below = (gammaincc(counts + 1, mean) + gammaincc(least, mean)) / 2
    above = (gammainc(counts + 1, mean) + gammainc(least, mean)) / 2
    deviates = np.where(below < above, ndtri(below), -ndtri(above))
    # Where a tail underflows, the square roots of the counts are normal enough.
    return np.where(np.isinf(deviates), 2 * (np.sqrt(counts) - np.sqrt(mean)), deviates)
