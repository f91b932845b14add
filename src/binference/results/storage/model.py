"""A model as plain data, and the model without rows that is read from it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from binference.model import PopulationModel
from binference.model.layout import Layout
from binference.priors.base import BoundPrior, PopulationPrior, Support
from binference.priors.rates import BoundGamma
from binference.results.storage.catalogue import Absent, SavedLikelihoods, catalogue_record
from binference.results.storage.priors import bound_from, prior_from, prior_record


class SavedModel(PopulationModel):
    """The model that `model_record` described. All that needs rows raises an error."""

    def __init__(self, record: dict[str, Any]) -> None:
        data: Any = SavedLikelihoods(record)
        self.record, self.likelihoods, self.prior = record, data, prior_from(record["prior"])
        self.bins, self.basis, self.selection = data.bins, data.basis, data.selection
        self.layout = layout = _CheckedLayout(data)
        self.has_total = record["prior"]["on"] == "rates" or bool(layout.backgrounds)
        self.uncertain, self.keep_response = tuple(record["uncertain"]), record["keep_response"]
        self.held = self.surrogates = None
        self.support = Support(self.basis, layout.active, layout.efficiency)
        gammas = [part.gamma for part in layout.backgrounds if part.fixed is None]
        self._background_prior = BoundGamma(*np.array(gammas).T) if gammas else None
        vars(self).update(
            term=Absent(total=data.W, size=layout.design.size, design=layout.design),
            inputs=Absent() if self.uncertain else None,
        )

    @cached_property
    def bound_prior(self) -> BoundPrior:  # type: ignore[override]
        """The prior on the bins that can be seen; binding a smooth one takes a while."""
        return bound_from(self.record["prior"]["evaluated"], self.prior, self.support)

    def with_prior(self, prior: PopulationPrior, bound_prior: BoundPrior) -> PopulationModel:
        """Return the model under another prior, which its record then describes."""
        model = super().with_prior(prior, bound_prior)
        described = prior_record(prior, bound_prior, self.support)
        vars(model)["record"] = self.record | {"prior": described}
        return model


class _CheckedLayout(Layout):
    """The layout of rows that passed their checks before they were fitted."""

    def _check_rows(self, likelihoods: Any) -> None:
        pass


def model_record(model: PopulationModel) -> dict[str, Any]:
    """Describe a model, but for its rows."""
    if isinstance(model, SavedModel):
        return model.record
    return catalogue_record(model.likelihoods) | {
        "prior": prior_record(model.prior, model.bound_prior, model.support),
        "uncertain": list(model.uncertain),
        "keep_response": bool(model.keep_response),
    }
