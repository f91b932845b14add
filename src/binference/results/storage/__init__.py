"""Saving and loading results. The format is set out in docs/storage.md."""

from binference.results.storage.bins import bins_from, bins_record
from binference.results.storage.kinds import Stored, load, register
from binference.results.storage.population import Saved

__all__ = ["Saved", "Stored", "bins_from", "bins_record", "load", "register"]
