"""Exact population posteriors from catalogues of noisy per-object PDFs."""

__version__ = "0.1.0.dev0"
