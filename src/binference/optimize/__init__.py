"""Optimisers, which return arrays."""
