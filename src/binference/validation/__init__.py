"""Independent references against which to check a fit."""

from binference.validation.exact import ExactPosterior, exact_posterior

__all__ = ["ExactPosterior", "exact_posterior"]
