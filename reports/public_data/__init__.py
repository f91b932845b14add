"""Our results on public data, beside the published ones."""
