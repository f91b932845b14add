"""Mock catalogues whose truth is known."""

from binference.simulate.mock import Mock, Truth
from binference.simulate.one_dimension import mock_1d

__all__ = ["Mock", "Truth", "mock_1d"]
