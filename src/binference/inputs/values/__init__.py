"""Where an object lies within a piece of the basis, from what its input knows of that."""

from binference.inputs.values.draws import draw_values, extents
from binference.inputs.values.steps import Steps

__all__ = ["Steps", "draw_values", "extents"]
