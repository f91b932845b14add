"""Posterior samples of each object."""
