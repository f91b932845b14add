"""What a fit returns."""

from binference.results.posterior import PopulationResult
from binference.results.summary import Summary

__all__ = ["PopulationResult", "Summary"]
