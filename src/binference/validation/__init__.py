"""Checks of calibration, and independent references against which to check a fit."""

from binference.validation.exact import ExactPosterior, exact_posterior
from binference.validation.intervals import CoverageResult, coverage
from binference.validation.ranks import SBCResult, sbc

__all__ = ["CoverageResult", "ExactPosterior", "SBCResult", "coverage", "exact_posterior", "sbc"]
