"""The support of a population: bins, their measure, a basis within them, and densities on them."""

from binference.bins.basis import Basis
from binference.bins.bins import Bins
from binference.bins.density import Density
from binference.bins.measure import Measure

__all__ = ["Basis", "Bins", "Density", "Measure"]
