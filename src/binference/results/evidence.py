"""The evidence of a fit."""


class Evidence:
    """The evidence of a result."""
