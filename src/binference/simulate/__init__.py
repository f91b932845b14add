"""Mock catalogues whose truth is known."""

from binference.simulate.categorical import mock_categorical
from binference.simulate.continuous import mock_1d, mock_2d
from binference.simulate.mock import Mock, Truth
from binference.simulate.predictive import prior_predictive
from binference.simulate.resampling import resampled
from binference.simulate.shapes import population
from binference.simulate.unfolding import mock_unfolding

__all__ = [
    "Mock",
    "Truth",
    "mock_1d",
    "mock_2d",
    "mock_categorical",
    "mock_unfolding",
    "population",
    "prior_predictive",
    "resampled",
]
