"""What a fit predicts for objects that were not in it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from binference._checks import first_entries
from binference._labels import match_labels
from binference._types import Array, Matrix
from binference.inputs import Likelihoods
from binference.inputs.amendments import amend
from binference.model import PopulationModel
from binference.results.objects.columns import ColumnDraws, frame
from binference.results.objects.refolding import measured_bins_of
from binference.rows import passes
from binference.rows.store import Rows


class Prediction(ColumnDraws):
    """The outputs for new objects."""

    def predict_proba(
        self,
        new: Any,
        *,
        interim: Any = None,
        units: Any = None,
        depth: int | None = None,
        as_frame: bool = False,
    ) -> Any:
        """Return each new object's posterior probability of lying in each bin.

        This is what `assignment_probabilities` would give after a fit with that object added. A
        point estimate first gives its empty bins a share of one object, so as to rule none out.

        Parameters
        ----------
        new : Likelihoods or array_like of shape (n_objects, K)
            Objects that passed the same selection. Categories are matched by label, and
            measurements are converted onto the basis of the fit. If its backgrounds have a density
            for each object, `new` needs backgrounds of the same names.
        interim : optional
            The prior under which the rows of a bare table are posteriors.
        units, depth, as_frame : optional
            As for `assignment_probabilities`.

        Returns
        -------
        ndarray or DataFrame of shape (n_objects, K)

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods(np.eye(2), weights=[900, 100]), rng=0)
        >>> result.predict_proba(Likelihoods([[1, 9]])).round(1)
        array([[0.5, 0.5]])
        """
        data, order = conform(new, interim, self.model)
        rows, columns = self._predictive(data, order)
        if (impossible := rows.stack(passes.product, columns) == 0).any():
            raise ValueError(
                f"new has {first_entries(impossible, noun='objects')} that can only lie in bins "
                "which the fit cannot see. Remove them with new.subset(...)."
            )
        groups, names = self._units(units, depth)
        table = rows.stack(passes.responsibilities, columns[None], groups[order])
        return frame(table, data, names) if as_frame else table

    def log_predictive(self, new: Any, *, interim: Any = None) -> Array:
        """Return the log density of each new object's data, given the fit and its detection.

        Rows count on the scale on which they were given, so sums over held-out objects can compare
        priors and binnings. The arguments are those of `predict_proba`.

        Returns
        -------
        ndarray of shape (n_objects,)
            For one copy of each row, whatever its weight.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods(np.eye(2), weights=[900, 100]), rng=0)
        >>> np.exp(result.log_predictive(Likelihoods([[0, 3]]))).round(1)
        array([0.3])
        """
        return self._log_predictive(*conform(new, interim, self.model))

    def _log_predictive(self, data: Likelihoods, order: Array) -> Array:
        rows, columns = self._predictive(data, order)
        with np.errstate(divide="ignore"):
            logs = np.log(rows.stack(passes.product, columns))
        return logs if self._folded else logs + data.log_scale

    def _densities(self) -> Array:
        """Return draws of the vector whose product with a row is the density of its data."""
        logs = self._log_rates
        if self._plugged_in:
            size = self.model.layout.size
            logs = logs.copy()
            logs[:, :size] = np.maximum(logs[:, :size], -np.log(size))
        columns, total = self._design(logs, self.nuisances)
        return columns / total[:, None]

    def _predictive(self, data: Likelihoods, order: Array) -> tuple[Rows, Array]:
        """Return rows and a vector, whose products are the predictive densities by column."""
        if not self._folded:
            return data.rows, self._densities().mean(axis=0)[order]
        picks = self._response_picks()
        total: Any = sum(self._folded_rows(data, order, picks))
        return Rows(total / len(picks), data.weights), np.ones(len(order))

    def _folded_rows(self, data: Likelihoods, order: Array, picks: Array) -> Iterator[Array]:
        """Yield the joint probability of each object's measured bin and each column, by draw."""
        row, split = _measured_rows(data, order, self.model)
        draws = zip(self._spectra(picks), self._measured(picks), strict=True)
        for (shares, whole), measured in draws:
            joint = shares * measured[:, None]
            rest = np.maximum(whole - joint.sum(axis=0), 0)
            yield np.vstack([joint, rest])[row][:, order] * split


def conform(new: Any, interim: Any, model: PopulationModel) -> tuple[Likelihoods, Array]:
    """Return new objects as the model would hold them, and its column for each of theirs."""
    basis = model.basis
    data = Likelihoods.coerce(new, None if isinstance(new, Likelihoods) else basis, interim)
    order = np.arange(basis.n_pieces)
    labels, wanted = data.bins.labels, basis.bins.labels
    unnamed = labels == tuple(range(basis.n_pieces)) and not basis.order
    if labels is None:
        if data.basis != basis:
            data = data.on_basis(basis)
    elif not (unnamed and (wanted is None or set(wanted) != set(labels))):
        if wanted is None:
            raise ValueError(f"new has {data.bins}, but the fit has {basis.bins}. Use those bins.")
        order = np.argsort(match_labels(labels, wanted, "new"))
    if (data.unconstrained & model.layout.seen[order]).any():
        raise ValueError(
            "The interim prior of new is zero in bins that the fit uses, so its likelihood there "
            "is unknown. Make its posteriors under a prior that covers every bin."
        )
    data = _with_backgrounds(_with_selection(data, model), model)
    data = amend(data, model.likelihoods.amendments)
    names = [part.name for part in model.layout.backgrounds]
    others = [basis.n_pieces + names.index(part.name) for part in data.backgrounds]
    return data, np.append(order, others).astype(int)


def _with_selection(data: Likelihoods, model: PopulationModel) -> Likelihoods:
    """Put the fit's selection inside the integrals; no other kind of selection changes a row."""
    wanted = None if model.selection is None else model.selection.truth_function
    own = data._truth_function
    if own is wanted or (data.source is None and not data._integrates_selection):
        return data
    if wanted and own and np.allclose(data.basis.average(own), model.layout.piece_tilt, 1e-9, 0):
        return data  # they hold it already, as they must if the result was loaded from a file
    return data.with_selection(model.selection if wanted else None)


def _with_backgrounds(data: Likelihoods, model: PopulationModel) -> Likelihoods:
    own, given = model.layout.backgrounds, {part.name for part in data.backgrounds}
    if unknown := given - {part.name for part in own}:
        raise ValueError(f"new has the backgrounds {sorted(unknown)}, which the fit does not.")
    absent = [part for part in own if part.name not in given and not part.guard]
    if needed := [part.name for part in absent if np.ndim(part.log_likelihood)]:
        raise ValueError(
            f"new lacks its objects' densities under the backgrounds {needed}. Pass them to its "
            "constructor, as background=Background(density, name=...)."
        )
    return data.with_background(absent) if absent else data


def _measured_rows(data: Likelihoods, order: Array, model: PopulationModel) -> tuple[Array, Matrix]:
    """Return each new object's row of an uncertain response, and its share of that row.

    The measured bins without counts were fitted as one last row. The data say nothing about how a
    column divides among them, so it does as its prior expects.
    """
    inputs: Any = model.inputs
    folding, response = inputs.folding, inputs.folding.response
    bins = response.measured_bins
    measured = measured_bins_of(data)
    if (
        measured is None
        or data.meta["response"].measured_bins != bins
        or not all(folding.use[measured])
    ):
        raise ValueError(
            "The response is uncertain, so new must be counts in its measured bins, from "
            "Likelihoods.from_binned with the same response and use=."
        )
    row = np.where(np.isin(measured, folding.rows), folding.rows.searchsorted(measured), -1)
    empty, pieces = folding.use.copy(), model.basis.n_pieces
    empty[folding.rows] = False
    prior = passes.dense(response.matrix[np.flatnonzero(empty)])
    if response.trials is not None:
        prior = prior * response.trials + response.pseudo_count
    split, unseen = np.ones(data.shape), row < 0
    others = passes.dense(data.values[:, pieces:]) * np.exp(data.log_scale)[:, None]
    parts = np.hstack([prior[np.cumsum(empty)[measured[unseen]] - 1], others[unseen]])
    whole = np.append(prior.sum(axis=0), folding.nominal[-1, model.layout.seen.sum() :])[order]
    split[unseen] = np.divide(parts, whole, out=np.zeros(parts.shape), where=whole > 0)
    return row, split
