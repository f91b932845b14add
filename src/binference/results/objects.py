"""What a fit says about each object."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from binference._checks import as_count
from binference._optional import require
from binference._types import Array, Seed
from binference.inputs.objects import as_positions
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.results.summary import bin_labels
from binference.rows import labels, passes
from binference.rows.build import check_size

_RESPONSE_DRAWS = 400  # over which probabilities are averaged, each with a matrix of its own


class ObjectOutputs:
    """The per-object outputs of a result, which holds draws of the log detected rates."""

    model: PopulationModel
    _log_rates: Array  # of shape (n_draws, rates)
    nuisances: dict[str, Array]

    @property
    def ids(self) -> Array:
        """The ids of the objects in the fit, in the order of every per-object output."""
        return self.model.likelihoods.ids

    @property
    def dropped_ids(self) -> Array:
        """The ids of the objects that ``drop_empty=True`` left out."""
        return np.asarray(self.model.likelihoods.meta["dropped_ids"])

    def assignment_probabilities(self, idx: Any = None, *, as_frame: bool = False) -> Any:
        """Return each object's posterior probability of lying in each bin.

        These use the inferred population as each object's prior, and include its uncertainty.
        With backgrounds, a row sums to the probability that the object is not one of theirs.

        Parameters
        ----------
        idx : int, slice or array_like, optional
            The objects, as for `Likelihoods.subset`. All by default.
        as_frame : bool
            Whether to return a DataFrame labelled by id and bin; needs the `pandas` extra.

        Returns
        -------
        ndarray or DataFrame of shape (n_objects, K)

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods([[1, 0], [0, 1], [1, 1]], weights=[900, 100, 1]), rng=0)
        >>> result.assignment_probabilities([2]).round(1)  # the undecided object
        array([[0.9, 0.1]])
        """
        bins = self.model.bins
        return self._probabilities(idx, slice(bins.K), bin_labels(bins) if as_frame else None)

    def background_probabilities(self, idx: Any = None, *, as_frame: bool = False) -> Any:
        """Return each object's probability of belonging to each background.

        The arguments are those of `assignment_probabilities`.
        """
        names = [part.name for part in self.model.layout.backgrounds]
        return self._probabilities(idx, slice(self.model.bins.K, None), names if as_frame else None)

    def realized_counts(self, n_draws: int = 500, rng: Seed = None, full: bool = False) -> Array:
        """Draw the histogram of the true bins of these very objects.

        The fractions describe the population that the objects came from, and so stay uncertain
        even when every object is measured exactly. These counts do not.

        Parameters
        ----------
        n_draws : int
        rng : int or numpy.random.Generator, optional
        full : bool
            Whether to add the objects that the selection missed.

        Returns
        -------
        ndarray of int of shape (n_draws, K)

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> infer(Likelihoods(np.eye(2), weights=[7, 3]), rng=0).realized_counts(2)
        array([[7, 3],
               [7, 3]])
        """
        data, layout = self.model.likelihoods, self.model.layout
        if data.fractional:
            raise ValueError(
                "Realised counts need whole objects, but these weights are fractional. For their "
                "weighted mean, use likelihoods.weights @ assignment_probabilities()."
            )
        if full and data.selection is not None and data.selection.scale != "probability":
            raise ValueError(
                "full=True counts the missed objects, so the selection must be a probability, "
                f"but it has scale={data.selection.scale!r}."
            )
        generator = np.random.default_rng(rng)
        check_size(as_count(n_draws, "n_draws") * data.rows.width)
        picks = self._spread(n_draws)
        if "folded" in self.nuisances:
            copies = data.weights.astype(np.int64)
            drawn = np.array(
                [labels.split(copies, t, generator).sum(axis=0) for t in self._shares(picks)]
            )
        else:
            entropy = int(generator.integers(1 << 63))
            drawn = data.rows.sum(labels.label_counts, self._columns(picks), entropy)
        counts = np.rint(drawn @ layout.groups[:, : data.K]).astype(np.int64)
        if full:
            drawn_efficiency = self.nuisances.get("efficiency")
            seen = layout.piece_efficiency if drawn_efficiency is None else drawn_efficiency[picks]
            pieces = layout.to_pieces(self._component_rates()[picks]) * (1 - seen)
            missed = pieces @ layout.groups[: len(layout.seen), : data.K]
            counts += generator.poisson(np.maximum(missed, 0))
        return counts

    def _component_rates(self) -> Array:
        raise NotImplementedError

    def _spread(self, n: int) -> Array:
        """Return the positions of `n` draws, spread evenly over all chains."""
        return ((np.arange(int(n)) + 0.5) * len(self._log_rates) / n).astype(int)

    def _columns(self, picks: Any = slice(None)) -> Array:
        """Return the vector that multiplies the rows, for some of the draws."""
        logs = self._log_rates[picks]
        if not self.model.has_total:
            logs = logs - logs.max(axis=-1, keepdims=True)
        layout, record = self.model.layout, self._record(picks)
        if not record:
            return layout.design(rates_of(logs))
        rates = rates_of(layout.log_components(logs, record["efficiency"]))
        others = layout.background_counts(logs, record.get("background"))
        return np.hstack([layout.to_pieces(rates) * record["tilt"], others])

    def _record(self, picks: Any) -> dict[str, Array]:
        return {name: draws[picks] for name, draws in self.nuisances.items()}

    def _shares(self, picks: Array) -> Iterator[Array]:
        """Yield each row's probability of each column, under some draws' own responses."""
        layout, inputs, record = self.model.layout, self.model.inputs, self._record(picks)
        assert inputs is not None
        assert inputs.folding is not None
        if inputs.n_cells and "response matrix" not in record:
            raise ValueError(
                f"This output needs the draws of the response, whose {inputs.n_cells} cells were "
                "too many to keep by default. Fit with keep_response=True, or with fix_inputs=True."
            )
        used = np.append(layout.seen, np.ones(len(layout.fixed), bool))
        for draw in zip(
            inputs.factors(inputs.parameters(record, len(picks))).bends,
            inputs.detected(self._log_rates[picks], record),
            record.get("response matrix", [None] * len(picks)),
            strict=True,
        ):
            table = np.zeros(self.model.likelihoods.shape)
            table[:, used] = inputs.folding.shares(*draw)[inputs.folding.row_of_object]
            yield table

    def _expected_counts(self) -> Array:
        """Return the expected number of the catalogue's objects in each bin, roughly."""
        columns = self._columns(self._spread(32))
        counts = columns * self.model.term.rows.sum(passes.slope, columns)
        return (counts.mean(axis=0) @ self.model.layout.groups)[: self.model.bins.K]

    def _probabilities(self, idx: Any, which: slice, labels: list[Any] | None) -> Any:
        whole = self.model.likelihoods
        data = whole if idx is None else whole.subset(idx)
        groups = self.model.layout.groups[:, which]
        check_size(data.N * groups.shape[1])
        if "folded" in self.nuisances:
            rows = slice(None) if idx is None else as_positions(idx, whole.N, whole._labels)
            shares = self._shares(self._spread(_RESPONSE_DRAWS))
            table = sum(each[rows] for each in shares) @ groups / _RESPONSE_DRAWS
        else:
            table = data.rows.stack(passes.responsibilities, self._columns(), groups)
        if labels is None:
            return table
        return require("pandas", "pandas").DataFrame(table, data.ids, labels, copy=False)
