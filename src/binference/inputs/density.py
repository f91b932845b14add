"""Converter."""

from binference.inputs.source import Convertible


class FromDensity(Convertible):
    """Converter."""
