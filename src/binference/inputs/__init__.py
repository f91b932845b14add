"""Per-object likelihoods, the converters that make them, and what the catalogue has missed."""

from binference.inputs.background import Background
from binference.inputs.binned.response import Response
from binference.inputs.likelihoods import Likelihoods
from binference.inputs.selection import Selection
from binference.inputs.systematics import Systematic

__all__ = ["Background", "Likelihoods", "Response", "Selection", "Systematic"]
