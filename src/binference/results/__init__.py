"""What a fit returns."""

from binference.results.point import PointEstimate
from binference.results.pooled import PooledResult
from binference.results.posterior import PopulationResult
from binference.results.rebinned import Rebinned
from binference.results.summary import Summary

__all__ = ["PointEstimate", "PooledResult", "PopulationResult", "Rebinned", "Summary"]
