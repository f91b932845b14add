"""The one call from a catalogue to a posterior."""

from binference.inference.call import infer

__all__ = ["infer"]
