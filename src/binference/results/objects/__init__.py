"""What a fit says about each object, for posteriors and for point estimates."""

from binference.results.objects.leave_one_out import LeaveOneOut
from binference.results.objects.refolding import Refolding
from binference.results.objects.table import ObjectTable

__all__ = ["LeaveOneOut", "ObjectTable", "Refolding"]
