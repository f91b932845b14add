"""One Gibbs sweep: labels given the rates, then uncertain inputs and rates given the labels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from binference._types import Array
from binference.model import PopulationModel
from binference.model.coordinates import rates_of
from binference.rows import labels
from binference.rows.store import Rows
from binference.samplers.conditionals import RatesGivenCounts
from binference.samplers.tallied import Calibration, TalliedInputs

_COPIED_ENTRIES = 1 << 24  # labels are drawn column by column; a copy in that order takes 134 MB


class Chains(NamedTuple):
    """The chains' log detected rates, and their draws of any uncertain inputs."""

    log_rates: Array
    calibration: Calibration | None


class Imputed(NamedTuple):
    """The objects in each stored column, and the column of each followed object, by chain."""

    counts: Array
    columns: Array | None


class Sweep:
    """The sweep of `model`; on request it reports the labels of the objects at `followed`."""

    def __init__(self, model: PopulationModel, followed: Array | None) -> None:
        self.model, self._rates = model, RatesGivenCounts(model)
        self.inputs = TalliedInputs(model, self._rates.prior) if model.uncertain else None
        design, self._rows = model.layout.design, model.term.rows
        self._total, self._certain = self._rows.total, np.zeros(self._rows.width, np.int64)
        if self._rows.entries <= _COPIED_ENTRIES and not self._rows.lazy:
            values, weights = self._rows.values, self._rows.weights
            if not self._rows.is_sparse:
                self._rows = Rows(np.asfortranarray(values), weights)
            elif followed is None:  # a row with one entry needs no draw
                lengths = np.diff(values.indptr)
                single, longest_first = lengths == 1, np.argsort(-lengths, kind="stable")
                found = values.indices[values.indptr[:-1][single]]
                self._certain[:] = np.bincount(found, weights[single], values.shape[1])
                self._rows = self._rows.take(longest_first[: np.sum(~single)])
        used = np.flatnonzero(design.factor)  # the rest are unseen, or fixed backgrounds
        ones, shape = np.ones(len(used)), (design.size, len(design.owner))
        self._owners = sparse.csr_array((ones, (design.owner[used], used)), shape)
        if followed is not None:
            # One copy of each followed object is drawn apart, and the counts include it.
            objects, self._order = np.unique(followed, return_inverse=True)
            self._followed, weights = self._rows.take(objects), self._rows.weights.copy()
            weights[objects] -= 1
            self._rest = Rows(self._rows.values, weights)

    def start(self, n_chains: int, rng: np.random.Generator) -> Chains:
        """Scatter the chains over all populations, so that R-hat can expose slow mixing."""
        size, total = self.model.layout.design.size, max(1.0, self._total)
        log_rates = np.log(rng.standard_exponential((n_chains, size)) * total / size)
        return Chains(log_rates, self.inputs.start(n_chains, rng) if self.inputs else None)

    def __call__(
        self, chains: Chains, rng: np.random.Generator, follow: bool = False
    ) -> tuple[Chains, Imputed]:
        """Return the next state, and the labels that it was drawn from."""
        layout, (log_rates, calibration) = self.model.layout, chains
        rates, efficiency = rates_of(log_rates), layout.efficiency
        if self.inputs is None or calibration is None:
            imputed = self._label(layout.design(rates), rng, follow)
        else:
            if calibration.response is None:
                imputed = self._label(self.inputs.columns(log_rates, calibration), rng, follow)
            else:
                calibration, counts = self.inputs.unfold(log_rates, calibration, rng)
                imputed = Imputed(counts, None)
            log_rates, calibration = self.inputs.update(log_rates, calibration, imputed.counts, rng)
            efficiency = self.inputs.efficiency(calibration)
        counts = (
            imputed.counts if layout.design.is_identity else (self._owners @ imputed.counts.T).T
        )
        return Chains(self._rates(log_rates, counts, efficiency, rng), calibration), imputed

    def _label(self, columns: Array, rng: np.random.Generator, follow: bool) -> Imputed:
        entropy = int(rng.integers(1 << 62))
        if not follow:
            counts = self._rows.sum(labels.label_counts, columns, entropy)
            return Imputed(counts + self._certain, None)
        own = self._followed.stack(labels.draw, columns, entropy + 1).T
        counts = self._rest.sum(labels.label_counts, columns, entropy)
        counts += labels.tally(own, columns.shape[1])
        return Imputed(counts, own[:, self._order])
