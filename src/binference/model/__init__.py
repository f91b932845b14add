"""The posterior: bound prior, rows and selection, and coordinates for exploring it."""

from binference.model.population import PopulationModel

__all__ = ["PopulationModel"]
