"""From raw features, through a classifier, to likelihoods."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax

from binference._checks import as_float, refuse
from binference._labels import axis_labels, first_labels, match_labels, plain_labels
from binference._optional import require
from binference._types import Array
from binference.bins import Bins
from binference.estimator.conventions import Estimator, check_table
from binference.inputs import Likelihoods, Response

_SMALLEST = 1e-15  # a probability below this is rounding, or overconfidence beyond any use
_SPREAD = 10.0  # of a normal penalty, which keeps the fit finite if no held-out label is missed


class ClassLikelihoods(Estimator):
    """A scikit-learn transformer from a classifier's features to `Likelihoods` of its classes.

    `fit` takes labelled objects. `transform` takes objects whose classes occur in other
    proportions, and its output goes to `infer` or `PopulationEstimator`. Their intervals include
    the noise that the finite labels leave in the recalibration.

    Parameters
    ----------
    classifier : estimator with ``predict_proba``, optional
        `fit` trains a clone. Wrap one that is trained already in ``FrozenEstimator``, and pass
        `fit` labels that it has not seen. Without one, ``X`` holds held-out probabilities, whose
        columns are named by class or else follow the sorted labels.
    recalibrate : bool
        Whether to fit a temperature and a bias for each class to held-out probabilities
        (Alexandari, Kundaje and Shrikumar 2020).
    cv : int or cross-validation splitter
        The folds that give those probabilities.
    interim : array_like or mapping, optional
        Without recalibration, the class shares that the classifier assumes; by default, those of
        the labels.

    Attributes
    ----------
    classifier_ : estimator or None
    classes_, interim_, bias_ : ndarray of shape (K,)
    temperature_ : float
        The probabilities ``p`` become ``softmax(log(p) / temperature_ + bias_)``, and are then
        divided by `interim_`.

    Examples
    --------
    >>> held_out = [[0.99, 0.01]] * 100 + [[0.01, 0.99]] * 100  # but right 8 times in 10
    >>> labels = ["cat"] * 80 + ["dog"] * 20 + ["cat"] * 20 + ["dog"] * 80
    >>> ClassLikelihoods().fit(held_out, labels).transform([[0.99, 0.01]]).values.round(2)
    array([[1.  , 0.25]])
    """

    def __init__(
        self, classifier: Any = None, *, recalibrate: bool = True, cv: Any = 5, interim: Any = None
    ) -> None:
        self.classifier, self.recalibrate = classifier, recalibrate
        self.cv, self.interim = cv, interim

    def fit(self, X: Any, y: Any) -> Self:
        """Train the classifier and recalibrate it on objects `X` with labels `y`; return self."""
        if np.ndim(y) != 1:
            raise ValueError(
                "ClassLikelihoods requires y to be passed, with one label for each object. In a "
                "pipeline for unlabelled objects, wrap a fitted one in FrozenEstimator."
            )
        self._check_interim()
        self.classifier_, classes = None, np.unique(y)
        if self.classifier is None:
            self._columns = _class_columns(X, classes)
        else:
            self.classifier_ = require("sklearn.base", "sklearn").clone(self.classifier).fit(X, y)
            classes = np.asarray(self.classifier_.classes_)
        bins = Bins.categories(classes)
        truth = bins.index(y)
        refuse(truth < 0, None, "y is not a class of the classifier", "Remove those objects.")
        counts = np.bincount(truth, minlength=bins.K)
        if self.interim is None and not counts.all():
            absent = first_labels(plain_labels(classes[counts == 0]))
            raise ValueError(f"y lacks the classes {absent}. Give labels of every class.")
        shares = counts if self.interim is None else bins.per_bin(self.interim, "interim")
        refuse(~(shares > 0), shares, "interim is not positive", "Give each class a share.")
        self.temperature_, self.bias_, self._floor = 1.0, np.zeros(bins.K), 0.0
        self._confusion: Response | None = None
        self._noise: Array | None = None
        if self.recalibrate:
            held_out = self._held_out(X, y, bins.K)
            # Trees and neighbours give exact zeros, which only mean "below what I can resolve".
            self._floor = max(held_out[held_out > 0].min(initial=1) / 2, _SMALLEST)
            logs = np.log(np.maximum(held_out, self._floor))
            self.temperature_, self.bias_ = temperature_and_bias(logs, truth)
            logs = self._log_likelihoods(held_out, shares)
            self._noise, predicted = recalibration_noise(logs, counts), logs.argmax(axis=1)
            self._confusion = Response.from_labels(classes[truth], classes[predicted], bins)
        self.classes_, self.interim_ = classes, shares / shares.sum()
        return self

    def transform(self, X: Any) -> Likelihoods:
        """Return the likelihoods of the objects `X`, with categories named by class."""
        self._require_fit()
        logs = self._log_likelihoods(self._probabilities(X, len(self.classes_)), self.interim_)
        rows = Likelihoods.from_log(logs, Bins.categories(self.classes_), ids=axis_labels(X, 0))
        if self._noise is not None:
            meta = {**rows._converted.meta, "recalibration": self._noise}
            rows._converted = replace(rows._converted, meta=meta)
        return rows

    def tally(self, X: Any) -> Likelihoods:
        """Return the counts of the predicted classes in `X`, with the held-out confusion matrix.

        A fit to these is right even if no temperature and bias can calibrate the classifier. It has
        a row for each predicted class, and not for each object.

        Examples
        --------
        >>> step = ClassLikelihoods().fit([[0.9, 0.1], [0.2, 0.8]], ["cat", "dog"])
        >>> step.tally([[0.7, 0.3], [0.8, 0.2], [0.1, 0.9]]).weights
        array([2., 1.])
        """
        self._require_fit()
        if self._confusion is None:
            raise ValueError("tally needs held-out predictions. Fit with recalibrate=True.")
        n_classes = len(self.classes_)
        predicted = self._log_likelihoods(self._probabilities(X, n_classes), self.interim_)
        counts = np.bincount(predicted.argmax(axis=1), minlength=n_classes)
        return Likelihoods.from_binned(self._confusion, counts)

    def fit_transform(self, X: Any, y: Any = None) -> Likelihoods:
        """Return ``fit(X, y).transform(X)``."""
        return self.fit(X, y).transform(X)

    def __sklearn_tags__(self) -> Any:
        utils = require("sklearn.utils", "sklearn")
        return utils.Tags(
            estimator_type=None,
            target_tags=utils.TargetTags(required=True),
            transformer_tags=utils.TransformerTags(preserves_dtype=[]),
        )

    def _log_likelihoods(self, probabilities: Array, interim: Array) -> Array:
        with np.errstate(divide="ignore"):
            logs = np.log(np.maximum(probabilities, self._floor))
        return log_softmax(logs / self.temperature_ + self.bias_, axis=1) - np.log(interim)

    def _check_interim(self) -> None:
        if self.recalibrate and self.interim is not None:
            raise ValueError(
                "Recalibration replaces interim with the shares of the labels. Leave interim out, "
                "or pass recalibrate=False."
            )
        weighted = [k for k, v in self.get_params().items() if k.endswith("class_weight") and v]
        if weighted and not self.recalibrate and self.interim is None:
            raise ValueError(
                f"{weighted[0]} makes the classifier assume other shares than those of the labels. "
                "Pass them as interim, or keep recalibrate=True."
            )

    def _held_out(self, X: Any, y: Any, n_classes: int) -> Array:
        if self.classifier is not None:
            predict = require("sklearn.model_selection", "sklearn").cross_val_predict
            return as_float(predict(self.classifier, X, y, cv=self.cv, method="predict_proba"), "X")
        table = self._probabilities(X, n_classes)
        if len(table) != len(y):
            raise ValueError(f"X has {len(table)} rows, but y has {len(y)} labels.")
        return table

    def _probabilities(self, X: Any, n_classes: int) -> Array:
        if self.classifier_ is not None:
            return as_float(self.classifier_.predict_proba(X), "The classifier's output")
        check_table(X, type(self).__name__, n_classes)
        table, names = as_float(X, "X"), axis_labels(X, 1)
        sums = table.sum(axis=1)
        way_out = "Pass probabilities, or for raw features, a classifier."
        refuse(abs(sums - 1) > 0.05, sums, "The sum of a row of X is not one", way_out)
        fitted, ordered = self._columns
        if names is not None and set(names).isdisjoint(fitted):  # so they say nothing of the order
            names = None
        return table[:, match_labels(fitted if names is None else names, ordered, "X")]


def _class_columns(X: Any, classes: Array) -> tuple[Array, Array]:
    """Return the names of the columns of a table, and the name of each class's column."""
    names = axis_labels(X, 1)
    if names is None:
        return classes, classes
    return names, classes if set(names) & set(classes) else names


def temperature_and_bias(logs: Array, truth: Array) -> tuple[float, Array]:
    """Maximise the likelihood of the classes `truth` under ``softmax(logs / T + bias)``.

    It is concave in ``1 / T`` and the biases.
    """
    from scipy.optimize import minimize

    rows, start = np.arange(len(truth)), np.r_[1.0, np.zeros(logs.shape[1])]

    def loss(x: Array) -> tuple[float, Array]:
        fitted = log_softmax(x[0] * logs + x[1:], axis=1)
        excess, pull = np.exp(fitted), (x - start) / _SPREAD**2
        excess[rows, truth] -= 1
        gradient = np.r_[np.vdot(excess, logs), excess.sum(axis=0)] + pull
        return float(pull @ (x - start) / 2 - fitted[rows, truth].sum()), gradient

    bounds = [(1e-6, np.inf)] + [(-np.inf, np.inf)] * logs.shape[1]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12).x
    return float(1 / best[0]), best[1:]


def recalibration_noise(logs: Array, counts: Array) -> Array:
    """Return the covariance of ``(e, d)`` in ``(1 + e) * logs + d``, the true log-likelihoods.

    `logs` are those fitted to the labelled objects, and `counts` the labels of each class. The
    biases share the noise of those counts, which dividing by them removes (Prentice and Pyke 1979).
    """
    p = softmax(logs + np.log(counts), axis=1)
    centred = logs - np.vecdot(p, logs)[:, None]
    mixed = (p * centred).sum(axis=0, keepdims=True)
    information = np.block(
        [[np.vdot(p, centred**2), mixed], [mixed.T, np.diag(p.sum(axis=0)) - p.T @ p]]
    )
    identity, is_bias = np.eye(len(information)), np.arange(len(information)) > 0
    covariance = np.linalg.inv(information + identity / _SPREAD**2) - np.diag([0, *1 / counts])
    relative = identity - np.outer(is_bias, is_bias) / len(counts)  # a common factor is no error
    values, vectors = np.linalg.eigh(relative @ covariance @ relative)
    return np.asarray(vectors * np.maximum(values, 0) @ vectors.T)
