"""Converter."""

from binference.inputs.source import Convertible


class FromMeasurements(Convertible):
    """Converter."""
