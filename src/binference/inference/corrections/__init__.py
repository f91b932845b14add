"""The checks that `infer` makes of a model, and the corrections that follow from them."""

from binference.inference.corrections.guards import read_bounds
from binference.inference.corrections.review import corrected
from binference.inference.corrections.sandwich import equivalent, rescaled

__all__ = ["corrected", "equivalent", "read_bounds", "rescaled"]
