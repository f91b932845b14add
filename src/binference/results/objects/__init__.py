"""What a fit says about each object, for posteriors and for point estimates."""

from binference.results.objects.leave_one_out import LeaveOneOut
from binference.results.objects.plug_in import PlugIn
from binference.results.objects.refolding import Refolding
from binference.results.objects.table import ObjectTable


class ObjectOutputs(ObjectTable, Refolding):
    """The per-object outputs of every result."""


class PosteriorObjects(ObjectOutputs, LeaveOneOut, PlugIn):
    """Those, and the ones that need draws from the posterior."""

    _plugged_in = False
