"""The checks that `infer` makes of a model, and the corrections that follow from them."""

from binference.inference.corrections.guards import read_bounds
from binference.inference.corrections.review import corrected
from binference.inference.corrections.sandwich import equivalent, is_weighted, rescaled

__all__ = ["corrected", "equivalent", "is_weighted", "read_bounds", "rescaled"]
