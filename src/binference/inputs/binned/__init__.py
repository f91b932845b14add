"""Counts in measured bins, and the response that links them to the true bins."""
