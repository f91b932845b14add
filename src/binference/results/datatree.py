"""A result in the layout that ArviZ reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._checks import as_count
from binference._optional import require
from binference._types import Array
from binference.inputs import Likelihoods
from binference.results.checks import CheckedDraws
from binference.results.objects.prediction import Prediction
from binference.results.summary import bin_labels
from binference.rows import passes
from binference.rows.limits import check_size

UNASKED_ENTRIES = 25_000_000  # 200 MB
_SAMPLE = ("chain", "draw")
_TOO_LARGE = "Keep fewer draws with thin=, or use log_predictive_loo(), which needs no such table."

Variables = dict[str, tuple[tuple[str, ...], Array]]


class AsDataTree(CheckedDraws, Prediction):
    """The export of a posterior to xarray."""

    def to_datatree(self, *, log_likelihood: bool | None = None, thin: int = 1) -> Any:
        """Return the draws as an ``xarray.DataTree`` for ArviZ 1.x. Needs the `xarray` extra.

        The group ``posterior`` has the ``fractions`` and, where the model has them, ``rates``,
        ``total``, ``selected``, ``background``, ``systematics`` and the hyperparameters. Bins
        that cannot be seen are left out, and named in its attribute ``unknown_bins``.

        Parameters
        ----------
        log_likelihood : bool, optional
            Whether to add the group that ``arviz.loo`` needs: the log density of each object's
            data, given its detection. ArviZ has no multiplicities, so a row of weight w comes w
            times. By default it is added if it can be, and takes at most 200 MB; otherwise the
            tree's attribute ``no_log_likelihood`` says why not.
        thin : int
            Keep one draw in this many.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> tree = infer(Likelihoods(np.eye(2), weights=[30, 70]), rng=0).to_datatree()
        >>> tree.posterior["fractions"].dims, tree.log_likelihood.sizes["object"]
        (('chain', 'draw', 'bin'), 100)
        """
        xarray = require("xarray", "xarray")
        picks = self._by_chain(np.arange(len(self._log_rates)))[:, :: as_count(thin, "thin")]
        attrs = {
            "inference_library": "binference",
            "method": self.method,
            "prior": str(self.model.prior),
        }
        if "approximation" in self.info:
            attrs["approximation"] = self.info["approximation"]

        def group(variables: Variables, coords: dict[str, Any]) -> Any:
            data = {name: (_SAMPLE + dims, values) for name, (dims, values) in variables.items()}
            dataset = xarray.Dataset(data, coords, attrs)
            numbered = {d: np.arange(n) for d, n in dataset.sizes.items() if d not in coords}
            return dataset.assign_coords(numbered)

        groups = {"posterior": group(*self._posterior_variables(picks))}
        if unknown := _names(bin_labels(self.bins), self.model.layout.unconstrained).tolist():
            groups["posterior"].attrs["unknown_bins"] = unknown
        if stats := self._sample_stats(thin):
            groups["sample_stats"] = group(stats, {})
        why_not = self._no_pointwise(picks.size, log_likelihood)
        if why_not and log_likelihood:
            raise ValueError(f"There is no log-likelihood for each object. {why_not}")
        if why_not:
            attrs = attrs | {"no_log_likelihood": why_not}
        else:
            logs, rows = self._pointwise(picks)
            groups["log_likelihood"] = group(
                {"data": (("object",), logs)}, {"row": ("object", rows)}
            )
        return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs)} | groups)

    def _posterior_variables(self, picks: Array) -> tuple[Variables, dict[str, Any]]:
        seen = ~self.model.layout.unconstrained
        quantities = ["fractions"] + ["rates"] * self._has_rates
        quantities += ["selected"] * (self.model.selection is not None)
        variables: Variables = {q: (("bin",), self.draws(q)[picks][..., seen]) for q in quantities}
        coords = {"bin": _names(bin_labels(self.bins), seen)}
        if self._has_rates:
            variables["total"] = (), self.total[picks]
        # A fixed background would only give ArviZ a variance of zero to divide by.
        backgrounds = {name: x for name, x in self._beside_bins.items() if np.ptp(x)}
        systematics = {name: x for name, x in self.nuisances.items() if x.ndim == 1}
        for name, dim, parts in (
            ("background", "component", backgrounds),
            ("systematics", "systematic", systematics),
        ):
            if parts:
                variables[name] = (dim,), np.column_stack([*parts.values()])[picks]
                coords[dim] = np.array([*parts])
        for name, draws in self.hyperparameters.items():
            variables[name] = tuple(f"{name}_dim_{n}" for n in range(draws.ndim - 1)), draws[picks]
        return variables, coords

    def _sample_stats(self, thin: int) -> Variables:
        stats = {name: x[:, :: int(thin)].copy() for name, x in self.stats.items() if x.ndim == 2}
        if "divergences" in stats:
            stats["diverging"] = stats.pop("divergences") > 0
        return {name: ((), values) for name, values in stats.items()}

    def _no_pointwise(self, n_draws: int, wanted: bool | None) -> str:
        """Say why the log-likelihood is left out; nothing if it is not."""
        data = self.model.likelihoods
        if not (wanted or wanted is None):
            return "It was not asked for."
        if not isinstance(data, Likelihoods):
            return "A saved result does not hold the rows. Call attach(likelihoods) on it first."
        if data.fractional:
            return (
                "ArviZ cannot weight objects, and the weights are fractional. Use log_predictive."
            )
        if not data.W:
            return "The catalogue holds no objects."
        if wanted is None and n_draws * data.W > UNASKED_ENTRIES:
            size = 8e-9 * n_draws * data.W
            return f"It would take {size:.3g} GB, which needs log_likelihood=True. {_TOO_LARGE}"
        return ""

    def _pointwise(self, picks: Array) -> tuple[Array, Array]:
        """Return the log density of each object's data in some draws, and the objects' rows."""
        data, flat = self.model.likelihoods, picks.ravel()
        check_size(flat.size * (int(data.W) + data.N), "The log-likelihood", _TOO_LARGE)
        if self._folded:
            inputs: Any = self.model.inputs
            logs, scale = self._measured(flat).T[inputs.folding.row_of_object], np.zeros(data.N)
        else:
            densities = np.ascontiguousarray(self._densities()[flat].T)
            logs, scale = data.rows.stack(passes.product, densities), data.log_scale
        with np.errstate(divide="ignore"):
            np.log(logs, out=logs)
        logs += scale[:, None]
        rows = np.arange(data.N).repeat(np.rint(data.weights).astype(np.int64))
        if (data.weights != 1).any():
            logs = logs[rows]
        return logs.T.reshape(*picks.shape, len(rows)), rows


def _names(labels: list[Any], kept: Array) -> Array:
    """Return labels as whole numbers or as text, which an index and a netCDF file both hold."""
    whole = all(type(label) is int for label in labels)
    return np.array(labels if whole else list(map(str, labels)))[kept]
