"""Likelihoods that are functions of the true value, integrated over the bins."""
