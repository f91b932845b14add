"""A RAIL summarizer. Its class needs RAIL, so this module does too."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count
from binference._optional import require
from binference._types import Array
from binference.bins import Basis, Bins
from binference.inference import infer
from binference.interop.ensembles import from_qp

_Summarizer: Any = require("rail.estimation.summarizer", "rail").PZSummarizer
_Handle = require("rail.core.data", "rail").QPHandle
_shared = require("rail.core.common_params", "rail").SharedParams.copy_param
_Parameter = require("ceci.config", "rail").StageParameter


class BinferenceSummarizer(_Summarizer):  # type: ignore[misc]
    """Sample the posterior of n(z), with the inputs and outputs of ``VarInfStackSummarizer``.

    It has two further options. `interim` is the prior of the PDFs. The fitted n(z) is linear in
    `n_bins` intervals, and is written at the `nzbins` nodes. After a run, `result` is the fit.
    """

    name = "BinferenceSummarizer"
    entrypoint_function = "summarize"
    interactive_function = "binference_summarizer"
    config_options = _Summarizer.config_options.copy()
    config_options.update(
        zmin=_shared("zmin"),
        zmax=_shared("zmax"),
        nzbins=_shared("nzbins"),
        seed=_Parameter(int, 87, msg="Random seed"),
        n_samples=_Parameter(int, 500, msg="The number of draws of n(z)"),
        n_bins=_Parameter(int, 60, msg="The intervals of the fit, at most nzbins - 1"),
        interim=_Parameter(str, "", msg="A qp file with the prior of the PDFs, or 'flat'"),
    )
    inputs = [("input", _Handle)]  # noqa: RUF012
    outputs = [("output", _Handle), ("single_NZ", _Handle)]  # noqa: RUF012

    def run(self) -> None:
        """Fit all the PDFs, on the first process alone."""
        config = self.config
        if not config.interim:
            raise ValueError(
                "Set interim to the path of a qp file with the prior that the PDFs were computed "
                "under, such as the training set's n(z). interim='flat' takes them as "
                "likelihoods, as VarInfStackSummarizer does."
            )
        nodes = np.linspace(config.zmin, config.zmax, as_count(config.nzbins, "nzbins", 2))
        n_draws = as_count(config.n_samples, "n_samples")
        if self.rank != 0:
            return
        n_bins = min(as_count(config.n_bins, "n_bins"), len(nodes) - 1)
        bins = Bins.linear(config.zmin, config.zmax, n_bins, name="redshift")
        handle = self.get_handle("input", allow_missing=True)
        pdfs = handle.data if handle.has_data and not handle.partial else handle.path
        data = from_qp(pdfs, Basis(bins, order=1), interim=config.interim, drop_empty=True)
        self.result = infer(data, rng=config.seed)
        if len(self.result.samples) < n_draws:
            self.result = infer(data, rng=config.seed, target_ess=2 * n_draws)
        every = self.result.component_draws
        draws = every[np.arange(n_draws) * len(every) // n_draws]
        qp = require("qp", "qp")
        for tag, fractions in (("output", draws), ("single_NZ", every.mean(axis=0))):
            self.add_data(tag, qp.interp.create_ensemble(nodes, fractions @ _hats(bins, nodes)))


def _hats(bins: Bins, nodes: Array) -> Array:
    """Return the density of each component of a linear basis at the nodes."""
    peaks = 2 / np.convolve(bins.volumes, [1, 1])
    return np.array([np.interp(nodes, bins.edges[0], hat) for hat in np.diag(peaks)])
