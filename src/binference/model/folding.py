"""The counts expected in each measured bin, when the response is a parameter."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.inputs import Likelihoods, Response
from binference.rows.passes import dense
from binference.rows.store import Rows
from binference.rows.term import WIDE, Design, FixedRows


class Folding:
    """Where the detected objects of each column are measured.

    Only measured bins with counts enter the likelihood, so the others in use merge into a last
    row. A Dirichlet column stays Dirichlet under that, and is independent of its efficiency.

    Parameters
    ----------
    data : Likelihoods
        From `Likelihoods.from_binned`.
    seen : ndarray of bool
        The pieces that can be seen.

    Attributes
    ----------
    rows, counts : ndarray of shape (J,)
        The measured bins that have counts, and those counts.
    row_of_object : ndarray of shape (N,)
    nominal : ndarray of shape (J or J + 1, columns)
        The spectrum of each piece that can be seen, then of each background. Each sums to one.
    concentrations : ndarray of shape (J or J + 1, pieces seen)
        Those of the pieces' Dirichlet priors; without columns if the response is not tallied.
    shifts : ndarray of shape (2 * systematics, *nominal.shape), or None
        The odd and then the even part of each systematic's change to `nominal`.
    """

    def __init__(self, data: Likelihoods, seen: Array) -> None:
        if "row_of_object" in data.meta:
            raise ValueError(
                "These rows were compressed, so they no longer match the measured bins of their "
                "uncertain response. Leave out compress(), or pass fix_inputs=True."
            )
        self.response: Response = data.meta["response"]
        self.use, self._seen, bins = data.meta["use"], seen, self.response.measured_bins
        measured = data.ids if bins.ordered else bins.index(data.ids)
        self.rows, first, self.row_of_object = np.unique(
            measured, return_index=True, return_inverse=True
        )
        self.counts = np.bincount(self.row_of_object, data.weights)
        self._rest = self.use & ~np.isin(np.arange(bins.K), self.rows)
        others = dense(data.values[first][:, len(seen) :]) * np.exp(data.log_scale[first, None])
        self.nominal = np.hstack([self.spectra(self.response), self.completed(others)])
        self._sums, self.concentrations = self.nominal.sum(axis=0), self.nominal[:, :0]
        if (trials := self.response.trials) is not None:
            cells = self._merged(np.ones((bins.K, 1))) * self.response.pseudo_count
            self.concentrations = (self._merged(self.response.matrix) * trials)[:, seen] + cells
        self.shifts: Array | None = None

    @property
    def term(self) -> FixedRows:
        """The likelihood of the expected counts, as rows that each see one of them."""
        size = len(self.counts)
        rows = np.eye(size) if size < WIDE else sparse.eye_array(size, format="csr")
        return FixedRows(Rows(rows, self.counts), Design.identity(size))

    def spectra(self, response: Response) -> Array:
        """Return the columns of a response in the form of `nominal`."""
        merged = self._merged(response.matrix)[:, self._seen]
        return merged / merged.sum(axis=0)

    def completed(self, columns: Array) -> Array:
        """Add the last row, if there is one, to spectra over the bins that have counts."""
        rest = np.maximum(1 - columns.sum(axis=0), 0)
        return np.vstack([columns, rest]) if self._rest.any() else columns

    def tallied(self, log_cells: Array) -> Array:
        """Return the Dirichlet columns, which are independent Gamma weights, normalised."""
        return _normalised(self._weights(log_cells))

    def at_mean(self, bends: Array, detected: Array) -> Array:
        """Return the expected counts with the tallied columns at their prior mean."""
        cells = np.log(self.concentrations).reshape(1, -1)
        pairs = zip(bends[:, None], detected[:, None], strict=True)
        return np.concatenate([self(cells, *pair)[0] for pair in pairs])

    def shares(self, bends: Array, detected: Array, kept: Array | None) -> Array:
        """Return each column's share of each measured bin in one draw: shape (J, columns).

        `kept` has the draw's tallied columns, if there are any, in the bins that have counts.
        """
        tallied = self.concentrations if kept is None else self.completed(kept)
        matrix = self._matrices(tallied[None], bends[None])[0]
        parts = matrix[: len(self.counts)] * (detected * self._sums / matrix.sum(axis=0))
        return parts / parts.sum(axis=1, keepdims=True)

    def __call__(
        self, log_cells: Array, bends: Array, detected: Array
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array, Array]]]:
        """Return the expected counts, and the map from a gradient in them to the arguments'."""
        weights, size = self._weights(log_cells), len(self.counts)
        tallied = weights if self.shifts is None else _normalised(weights)
        matrices, kind = self._matrices(tallied, bends), weights.dtype
        sums = np.ones(len(self.nominal), kind) @ matrices
        scale = self._sums / sums
        sources = (detected * scale).astype(kind)

        def pullback(gradient: Array) -> tuple[Array, Array, Array]:
            pull = np.zeros(matrices.shape[:2], kind)
            pull[:, :size] = gradient
            to_sources = (pull[:, None] @ matrices)[:, 0]
            to_matrices = pull[..., None] - (to_sources / sums)[:, None]
            to_matrices *= sources[:, None]
            to_cells, to_bends = to_matrices[..., : weights.shape[-1]], np.zeros(bends.shape)
            if self.shifts is not None:
                to_matrices *= matrices > 0
                to_bends = np.tensordot(to_matrices, self.shifts, ([1, 2], [1, 2]))
                to_cells -= (to_cells * tallied).sum(axis=1, keepdims=True)
            return (to_cells * tallied).reshape(log_cells.shape), to_bends, to_sources * scale

        return (matrices[:, :size] @ sources[..., None])[..., 0], pullback

    def _weights(self, log_cells: Array) -> Array:
        weights = np.exp(np.maximum(log_cells, np.log(np.finfo(log_cells.dtype).tiny) / 3))
        return weights.reshape(len(weights), *self.concentrations.shape)

    def _matrices(self, tallied: Array, bends: Array) -> Array:
        """Return a batch of spectra, unnormalised, from tallied columns and weights of `shifts`."""
        width = tallied.shape[-1]
        if self.shifts is None and width == len(self._sums):
            return tallied
        matrices = np.empty((len(bends), *self.nominal.shape), tallied.dtype)
        matrices[..., :width], matrices[..., width:] = tallied, self.nominal[:, width:]
        if self.shifts is not None:
            matrices += np.tensordot(bends, self.shifts, 1)
            np.maximum(matrices, 0, out=matrices)
        return matrices

    def _merged(self, matrix: Matrix) -> Array:
        rest = [self._rest.astype(float) @ matrix] if self._rest.any() else []
        return np.vstack([dense(matrix[self.rows]), *rest])


def _normalised(weights: Array) -> Array:
    return weights / weights.sum(axis=1, keepdims=True)
