"""A quantifier for QuaPy."""

from __future__ import annotations

import warnings
from typing import Any

from binference._checks import as_choice
from binference._optional import require
from binference._types import Array, Seed
from binference.estimator import ClassLikelihoods
from binference.inference import infer
from binference.priors import PopulationPrior
from binference.results import PopulationResult
from binference.results.statistics import check_level

with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # in QuaPy's docstrings
    _aggregative = require("quapy.method.aggregative", "quapy")
    _confidence = require("quapy.method.confidence", "quapy")


class BinferenceQuantifier(_aggregative.AggregativeSoftQuantifier, _confidence.WithConfidenceABC):  # type: ignore[misc,name-defined]
    """A QuaPy quantifier whose estimate is the posterior mean, with credible regions.

    Parameters
    ----------
    classifier, fit_classifier, val_split
        As for QuaPy's own quantifiers. It needs held-out predictions, so `val_split` can be None
        only with a trained classifier, for labels that it has not seen.
    evidence : {"probabilities", "counts"}
        What is fitted: each object's recalibrated probabilities, or the predicted classes through
        the held-out confusion matrix. Both include the noise of the labels. Counts give wider
        regions, but hold even if no temperature and bias can calibrate the classifier.
    prior : PopulationPrior, optional
    region : {"intervals", "ellipse", "ellipse-clr", "ellipse-ilr"}
    bonferroni : bool
        Whether intervals hold jointly, and not class by class.
    rng : int or numpy.random.Generator, optional
    options : dict, optional
        Any other arguments of `infer`, for a method that gives draws.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> rng, y = np.random.default_rng(0), np.arange(2000) % 2
    >>> quantifier = BinferenceQuantifier(LogisticRegression(), rng=0)
    >>> quantifier = quantifier.fit(rng.normal(4 * y, 1)[:, None], y)
    >>> point, region = quantifier.predict_conf(rng.normal([0] * 400 + [4] * 100, 1)[:, None])
    >>> point.round(1), bool([0.8, 0.2] in region)
    (array([0.8, 0.2]), True)
    """

    def __init__(
        self,
        classifier: Any = None,
        fit_classifier: bool = True,
        val_split: Any = 5,
        *,
        evidence: str = "probabilities",
        prior: PopulationPrior | None = None,
        region: str = "intervals",
        bonferroni: bool = False,
        rng: Seed = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(classifier, fit_classifier, val_split)
        self.evidence, self.prior, self.rng, self.options = evidence, prior, rng, options
        self.region, self.bonferroni = region, bonferroni

    def aggregation_fit(self, classif_predictions: Any, labels: Any) -> None:
        """Recalibrate the classifier, and tally its confusion matrix, on held-out predictions."""
        as_choice(self.evidence, "evidence", ("probabilities", "counts"))
        as_choice(self.region, "region", self.REGION_TYPE)
        if classif_predictions is None:
            raise ValueError(
                "val_split=None leaves no held-out predictions to calibrate on. Pass a number of "
                "folds, a share of the labels, or (X, y)."
            )
        self._check_non_empty_classes(labels)
        self.likelihoods_ = ClassLikelihoods().fit(classif_predictions, labels)

    def posterior(self, instances: Any) -> PopulationResult:
        """Return the whole posterior of the prevalences among `instances`."""
        return self._fit(self.classify(instances))

    def aggregate(self, classif_predictions: Any) -> Array:
        """Return the posterior mean of the prevalences, from the classifier's probabilities."""
        return self._fit(classif_predictions).mean

    def predict_conf(self, instances: Any, confidence_level: float = 0.95) -> tuple[Array, Any]:
        """Return the posterior mean of the prevalences, and their QuaPy confidence region.

        The interval of a class that may be absent starts at zero.
        """
        check_level(confidence_level)
        result = self.posterior(instances)
        draws = result.samples
        region = self.construct_region(draws, confidence_level, self.region, self.bonferroni)
        if self.region == "intervals":
            # A central interval never holds zero. Extend it if the one from zero is shorter.
            absent = result.quantile(1 - region.alpha) <= region.I_high - region.I_low
            region.I_low[absent] = 0
            region.I_high[absent.sum() - absent == len(absent) - 1] = 1
        return result.mean, region

    def _fit(self, probabilities: Any) -> PopulationResult:
        step = self.likelihoods_
        convert = step.tally if self.evidence == "counts" else step.transform
        result = infer(convert(probabilities), self.prior, rng=self.rng, **self.options or {})
        if not isinstance(result, PopulationResult):
            raise ValueError("options asks for a point estimate, which has no draws. Omit method.")
        return result
