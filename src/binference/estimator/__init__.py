"""Estimators for scikit-learn, which is not a dependency."""

from binference.estimator.classifier import ClassLikelihoods
from binference.estimator.folds import as_objects
from binference.estimator.population import PopulationEstimator

__all__ = ["ClassLikelihoods", "PopulationEstimator", "as_objects"]
