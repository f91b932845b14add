"""Saving and loading results."""


class Saved:
    """The storage of a result."""
