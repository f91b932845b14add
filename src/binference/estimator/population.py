"""`infer` as a scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from binference._checks import as_count
from binference._labels import axis_labels, label_array
from binference._optional import require
from binference._types import Array, Seed
from binference.bins import Basis, Bins
from binference.estimator.conventions import Estimator, check_table
from binference.estimator.folds import Objects
from binference.inference import infer
from binference.inputs import Likelihoods
from binference.priors import PopulationPrior
from binference.results import PointEstimate
from binference.results.checks import TARGET_ESS


class PopulationEstimator(Estimator):
    """`infer` with the interface of scikit-learn, for `Pipeline`, `GridSearchCV` and `clone`.

    ``X`` is `Likelihoods`, such as `ClassLikelihoods` makes from raw features, or a bare table:
    likelihoods, or with `interim`, posteriors. Never rescale its columns, which changes the answer.

    Parameters
    ----------
    prior, method, bins, interim, selection, selection_mode, n_samples, target_ess, rng
        As for `infer`.
    random_state : int or numpy.random.RandomState, optional
        In place of `rng`, under the name that scikit-learn's tools set.
    options : dict, optional
        Any other arguments of `infer`.

    Attributes
    ----------
    result_ : PopulationResult or PointEstimate
        It has the intervals, the summary and the plots.
    fractions_ : ndarray of shape (K,)
        The posterior mean, or the point estimate.
    classes_ : ndarray of shape (K,)
        The labels of categories, or else the numbers of the bins, in the order of every output.
    n_features_in_ : int
    feature_names_in_ : ndarray
        Set if ``X`` was a table whose columns are named by text.

    Examples
    --------
    >>> posteriors = [[0.9, 0.1]] * 330 + [[0.1, 0.9]] * 70
    >>> estimator = PopulationEstimator(interim=[0.5, 0.5], rng=0).fit(posteriors)
    >>> estimator.fractions_.round(1), estimator.predict([[0.3, 0.7], [0.01, 0.99]])
    (array([0.9, 0.1]), array([0, 1]))
    """

    def __init__(
        self,
        prior: PopulationPrior | None = None,
        *,
        method: str = "auto",
        bins: Bins | Basis | None = None,
        interim: Any = None,
        selection: Any = None,
        selection_mode: str | None = None,
        n_samples: int | None = None,
        target_ess: float = TARGET_ESS,
        rng: Seed = None,
        random_state: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.prior, self.method, self.bins, self.interim = prior, method, bins, interim
        self.selection, self.selection_mode = selection, selection_mode
        self.n_samples, self.target_ess = n_samples, target_ess
        self.rng, self.random_state, self.options = rng, random_state, options

    def fit(self, X: Any, y: Any = None) -> Self:
        """Infer the population of the objects in `X`, and return the estimator. `y` is ignored."""
        X = X.likelihoods if isinstance(X, Objects) else X
        bare = not isinstance(X, Likelihoods)
        width = check_table(X, type(self).__name__) if bare else X.K
        data = Likelihoods.coerce(X, bins=self.bins, interim=self.interim)
        self.result_ = result = infer(
            data,
            self.prior,
            selection=self.selection,
            selection_mode=self.selection_mode,
            method=self.method,
            n_samples=self.n_samples,
            target_ess=self.target_ess,
            rng=self._seed(),
            **self.options or {},
        )
        self.fractions_ = result.rho if isinstance(result, PointEstimate) else result.mean
        self.classes_ = label_array(result.bins.labels or range(result.bins.K))
        self.n_features_in_ = width
        self._basis, self._interim, self._bare = data.basis, self.interim, bare
        vars(self).pop("feature_names_in_", None)
        names = axis_labels(X, 1) if bare else None
        if names is not None and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = names.astype(object)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return each new object's probability of each bin under the fitted population."""
        data = self._new(X)
        return np.asarray(self.result_.predict_proba(data))

    def predict(self, X: Any) -> Array:
        """Return each new object's most probable entry of `classes_`."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score_samples(self, X: Any) -> Array:
        """Return the log predictive density of each row of `X`, on the scale it was given."""
        data = self._new(X)
        return np.asarray(self.result_.log_predictive(data))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log predictive density of the objects: higher is better.

        It compares priors and, for `Likelihoods` that keep their measurements, binnings.
        """
        data = self._new(X)
        return float(np.average(self.result_.log_predictive(data), weights=data.weights))

    def sample(self, n_samples: int = 1, rng: Seed = None) -> Array:
        """Return posterior draws of the fractions, of shape (n_samples, K).

        They are picked from those of the fit, with repeats only if it has fewer. `rng` is by
        default that of the estimator.
        """
        self._require_fit()
        if isinstance(self.result_, PointEstimate):
            raise ValueError('A point estimate has no draws. Fit with method="auto".')
        draws, n = self.result_.samples, as_count(n_samples, "n_samples")
        generator = np.random.default_rng(self._seed() if rng is None else rng)
        return np.asarray(generator.choice(draws, n, replace=n > len(draws)))

    def __sklearn_tags__(self) -> Any:
        utils = require("sklearn.utils", "sklearn")
        return utils.Tags(
            estimator_type="density_estimator",
            target_tags=utils.TargetTags(required=False),
            input_tags=utils.InputTags(positive_only=True, sparse=True),
        )

    def _seed(self) -> Any:
        state = self.random_state
        if state is not None and self.rng is not None:
            raise ValueError("rng and random_state both set the seed. Pass one.")
        if isinstance(state, np.random.RandomState):
            return state.randint(2**31 - 1, size=4)
        return self.rng if state is None else state

    def _new(self, X: Any) -> Likelihoods:
        """Read new objects as `fit` read its own."""
        self._require_fit()
        X = X.likelihoods if isinstance(X, Objects) else X
        if isinstance(X, Likelihoods):
            return X if self.bins is None else Likelihoods.coerce(X, bins=self._basis)
        check_table(X, type(self).__name__, self.n_features_in_)
        if self._bare and self._interim is None:  # a few rows may sum to one by chance
            return Likelihoods(X, self._basis)
        return Likelihoods.coerce(X, bins=self._basis, interim=self._interim)
