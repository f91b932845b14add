"""The draws of a result as the vectors that multiply the rows, and the labels of outputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from binference._optional import require
from binference._types import Array, Matrix
from binference.inputs import Likelihoods
from binference.inputs.objects import as_positions
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.results.summary import bin_labels
from binference.results.units import read_units

RESPONSE_DRAWS = 400  # over which outputs are averaged if each draw has a matrix of its own


class ColumnDraws:
    """The base of the per-object outputs: a result's draws of the log detected rates."""

    model: PopulationModel
    _log_rates: Array  # of shape (n_draws, rates)
    nuisances: dict[str, Array]
    info: dict[str, Any]
    _plugged_in = True

    @property
    def ids(self) -> Array:
        """The ids of the objects in the fit, in the order of every per-object output."""
        return self.model.likelihoods.ids

    @property
    def dropped_ids(self) -> Array:
        """The ids of the objects that ``drop_empty=True`` left out."""
        return np.asarray(self.model.likelihoods.meta["dropped_ids"])

    @property
    def corrections(self) -> list[str]:
        """What was done to the inputs before the fit, as sentences."""
        return list(self.info.get("corrections", ()))

    @property
    def _folded(self) -> bool:
        """Whether the rows themselves differ from draw to draw."""
        return "folded" in self.nuisances

    def _component_rates(self) -> Array:
        raise NotImplementedError

    def _stack(self, quantity: str) -> Array:
        """Return the stacked likelihoods: as counts for "rates", and otherwise as fractions."""
        data = self.model.likelihoods
        return data.stack() * (data.W if quantity == "rates" else 1)

    def _spread(self, n: int) -> Array:
        """Return the positions of `n` draws, spread evenly over all chains."""
        return ((np.arange(int(n)) + 0.5) * len(self._log_rates) / n).astype(int)

    def _response_picks(self) -> Array:
        return self._spread(min(RESPONSE_DRAWS, len(self._log_rates)))

    def _record(self, picks: Any) -> dict[str, Array]:
        return {name: draws[picks] for name, draws in self.nuisances.items()}

    def _columns(self, picks: Any = slice(None)) -> Array:
        """Return the vector that multiplies the rows, for some of the draws."""
        return self._design(self._log_rates[picks], self._record(picks))[0]

    def _design(self, logs: Array, record: dict[str, Array]) -> tuple[Array, Array]:
        """Return those vectors, and the expected number of detections on the scale of each."""
        if not self.model.has_total:
            logs = logs - logs.max(axis=-1, keepdims=True)
        layout = self.model.layout
        if not record:
            rates = rates_of(logs)
            return layout.design(rates), rates.sum(axis=1) + layout.fixed.sum()
        pieces = layout.to_pieces(rates_of(layout.log_components(logs, record["efficiency"])))
        others = layout.background_counts(logs, record.get("background"))
        total = np.vecdot(pieces, record["efficiency"]) + others.sum(axis=1)
        return np.hstack([pieces * record["tilt"], others]), total

    def _spectra(self, picks: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each column's share of each measured bin with counts, and of all detections.

        Each pair is under one draw's own response, and covers all the stored columns.
        """
        layout, inputs, record = self.model.layout, self.model.inputs, self._record(picks)
        assert inputs is not None
        assert inputs.folding is not None
        if inputs.n_cells and "response matrix" not in record:
            raise ValueError(
                f"This output needs the draws of the response, whose {inputs.n_cells} cells were "
                "too many to keep by default. Fit with keep_response=True, or with fix_inputs=True."
            )
        for bends, detected, kept in zip(
            inputs.factors(inputs.parameters(record, len(picks))).bends,
            inputs.detected(self._log_rates[picks], record),
            record.get("response matrix", [None] * len(picks)),
            strict=True,
        ):
            table = np.zeros((len(inputs.folding.rows) + 1, len(layout.used)))
            table[:-1, layout.used] = inputs.folding.shares(bends, detected, kept)
            table[-1, layout.used] = detected / detected.sum()
            yield table[:-1], table[-1]

    def _shares(self, picks: Array) -> Iterator[Array]:
        """Yield each row's probability of each column, under some draws' own responses."""
        inputs: Any = self.model.inputs
        return (shares[inputs.folding.row_of_object] for shares, _ in self._spectra(picks))

    def _measured(self, picks: Array) -> Array:
        """Return the share of all detections in each measured bin with counts, by draw."""
        inputs, record = self.model.inputs, self._record(picks)
        assert inputs is not None
        total = inputs.detected(self._log_rates[picks], record).sum(axis=1, keepdims=True)
        return record["folded"] / total

    def _positions(self, idx: Any) -> Array:
        whole = self.model.likelihoods
        return np.arange(whole.N) if idx is None else as_positions(idx, whole.N, whole._labels)

    def _objects(self, idx: Any) -> Likelihoods:
        return self.model.likelihoods if idx is None else self.model.likelihoods.subset(idx)

    def _units(self, units: Any, depth: int | None) -> tuple[Matrix, list[Any]]:
        """Return the matrix that sums the stored columns into bins or units, and their labels."""
        bins = self.model.bins
        groups = self.model.layout.groups[:, : bins.K]
        if units is None:
            if depth is not None:
                raise ValueError("depth counts the levels of nested units. Pass units= too.")
            return groups, bin_labels(bins)
        read = read_units(bins, units, depth)
        return groups @ read.matrix, bin_labels(read.bins)


def frame(table: Any, data: Likelihoods, labels: list[Any] | None = None) -> Any:
    """Return a DataFrame with a row for each object, under the index that the objects came with."""
    pandas, names = require("pandas", "pandas"), getattr(data, "id_names", None) or [None]
    if len(names) > 1:
        index = pandas.MultiIndex.from_tuples(data.ids, names=names)
    else:
        index = pandas.Index(data.ids, name=names[0])
    return pandas.DataFrame(table, index, labels, copy=False)
