"""The population that a mixture's draws describe: its density, and its mass in bins."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from binference._arrays import indicator
from binference._checks import frozen
from binference._types import Array, Matrix
from binference.bins import Bins
from binference.inputs import Likelihoods, Selection
from binference.mixtures.domain import Domain
from binference.mixtures.record import Description, Draws
from binference.mixtures.state import blocks
from binference.model import PopulationModel
from binference.priors import Dirichlet
from binference.results import PopulationResult
from binference.rows.limits import check_size


def densities(draws: Draws, about: Description, picks: Array, points: Array) -> Iterator[Array]:
    """Yield the density of some draws at successive blocks of (n, ndim) points, as (draws, n)."""
    chosen = np.isin(draws.owner, picks)
    parameters, log_weights = draws.parameters[chosen], np.log(draws.weights[chosen])
    counts, factor, domain = draws.n_components.ravel()[picks], np.ones(len(points)), about.domain
    if domain is not None:
        parts = blocks(len(parameters), domain.cells.K)
        inside = [logsumexp(domain.log_masses(about.family, parameters[b]), 1) for b in parts]
        log_weights -= np.concatenate(inside)
        values = points[:, 0] if points.shape[1] == 1 else points
        seen = np.append(domain.seen, False)[domain.cells.index(values)]
        factor = np.where(seen, domain.cells.jacobian(values), 0.0)
        points = np.where(seen[:, None], domain.coordinates(points), domain.limits[0])
    for block in blocks(len(points), len(parameters) // 8):
        logs = about.family.log_density(parameters, points[block]) + log_weights[:, None]
        sums = np.add.reduceat(np.exp(logs), np.cumsum(counts) - counts)
        yield np.where(factor[block] > 0, sums * factor[block], 0.0)


def on_bins(draws: Draws, about: Description, bins: Bins, info: dict[str, Any]) -> BinnedMixture:
    """Return the draws of the mixture's mass in each of `bins`."""
    bins.require_ordered("to_bins()")
    if bins.ndim != len(about.names):
        raise ValueError(f"bins has {bins.ndim} axes, but the mixture has {len(about.names)}.")
    check_size(draws.n_components.size * bins.K, "The draws", "Use fewer bins.")
    grid, target = _common_grid(about.domain, bins)
    to_bins = indicator(target[grid.seen] % (bins.K + 1), bins.K + 1)  # the last is the outside
    weights = sparse.csc_array((draws.weights, (draws.owner, np.arange(len(draws.weights)))))
    true, detected = np.zeros((2, draws.n_components.size, bins.K + 1))
    for block in blocks(len(draws.weights), grid.cells.K):
        logs = grid.log_masses if about.domain is None else grid.log_shares
        masses, mixing = np.exp(logs(about.family, draws.parameters[block])), weights[:, block]
        held = np.unique(mixing.indices)
        masses = mixing[held] @ masses
        true[held] += masses @ to_bins
        detected[held] += (masses * grid.efficiency[grid.seen]) @ to_bins
    if about.domain is None:
        true[:, -1] = detected[:, -1] = (1 - true[:, :-1].sum(axis=1)).clip(0)
    seen = to_bins.sum(axis=0)[:-1] > 0
    if not (true[:, :-1].sum(axis=1) > 0).all():
        raise ValueError("bins hold none of the population in some draws. Move or widen them.")
    return BinnedMixture.of(about, bins, seen, true, detected, info)


class BinnedMixture(PopulationResult):
    """The fractions of a mixture in some bins, among all of it that lies in those bins.

    Outputs for each object need the bins and the rows of the fit. Those that fit again, or that
    need a prior on the bins, are refused.
    """

    _detected: Array
    _about: Description
    _scale: Array  # of each draw: the true objects in the bins for each detected object anywhere

    @classmethod
    def of(
        cls,
        about: Description,
        bins: Bins,
        seen: Array,
        true: Array,
        detected: Array,
        info: dict[str, Any],
    ) -> BinnedMixture:
        """Wrap each draw's true and detected mass in the bins and, last, outside them."""
        model = _model(about, bins, seen, info["prior"])
        layout, inside = model.layout, true[:, :-1].sum(axis=1)
        rates = true[:, :-1][:, layout.active] / inside[:, None] * layout.efficiency
        logs = np.log(np.maximum(about.n_objects * rates / rates.sum(1, keepdims=True), 1e-300))
        chains = logs.reshape(info["n_chains"], -1, layout.size)
        result = cls(model, chains, method="mixture", info=info, rng=info["seed"])
        result._about, result._detected = about, detected
        result._scale = inside / detected.sum(axis=1)
        return result

    @property
    def outside(self) -> Array:
        """Draws of the share of the detections that lie beyond the bins."""
        self._require_efficiency()
        return self._detected[:, -1] / self._detected.sum(axis=1)

    @property
    def selected(self) -> Array:
        """The fractions of the detected population, of shape (n_draws, K)."""
        self._require_efficiency()
        return self._detected[:, :-1] / self._detected[:, :-1].sum(axis=1, keepdims=True)

    @cached_property
    def rates(self) -> Array:
        """The expected number of objects in each bin, detected or not: shape (n_draws, K)."""
        self._require_efficiency()
        if not self._has_rates:
            raise ValueError("Rates need a selection whose scale is known, not a relative one.")
        return frozen(self.samples * (self._scale * self._detected_totals)[:, None])

    def save(self, path: Any) -> NoReturn:
        """Refuse: the mixture is what to save."""
        raise ValueError("Save the MixtureResult instead: its to_bins() works after loading.")

    @property
    def _has_rates(self) -> bool:
        return self._about.selection not in ("relative", "function")

    @cached_property
    def _limits(self) -> Array:
        return np.zeros(self.bins.K, bool)

    def _upper_limit(self, level: float, quantity: str, refit: bool) -> Array:
        return self.quantile(level, quantity)

    def _information_ratio(self, masses: Matrix) -> Array:
        return np.full(masses.shape[0], np.nan)

    def _input_problems(self) -> list[str]:
        return []

    def _require_efficiency(self) -> None:
        if self._about.selection == "function":
            raise ValueError(
                "This needs the chance of detection in each bin, which a fit to values does not "
                "work out. Fit Likelihoods on bins instead."
            )


class _Lacking:
    """Stands for a part of a model: it has the `known` attributes, and refuses others."""

    def __init__(self, reason: str, **known: Any) -> None:
        vars(self).update(known, _reason=reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # copy, pickle and NumPy probe for these
            raise AttributeError(name)
        raise ValueError(self._reason)


def _model(about: Description, bins: Bins, seen: Array, prior: str) -> PopulationModel:
    rows = about.rows
    if rows is not None and rows.basis.trivial and bins == rows.bins:
        model = PopulationModel(rows, Dirichlet(1), fix_inputs=True)
    else:
        selection = None if seen.all() else Selection(seen.astype(float), "on_measurement")
        flat = Likelihoods(np.ones((1, bins.K)), bins, selection=selection)
        model = PopulationModel(flat, Dirichlet(1))
        reason = (
            "This needs each object's likelihood in these bins. Fit Likelihoods on plain Bins, "
            "and call to_bins() on that result without other bins."
        )
        known = {"N": len(about.ids), "W": about.n_objects, "fractional": False}
        vars(model).update(
            likelihoods=_Lacking(reason, **known, bins=bins, meta=flat.meta),
            term=_Lacking(reason, total=about.n_objects, size=model.layout.size),
        )
    reason = "This needs a prior on the bins, which a mixture does not have. Use infer."
    vars(model).update(prior=prior, bound_prior=_Lacking(reason))
    return model


def _common_grid(domain: Domain | None, bins: Bins) -> tuple[Domain, Array]:
    """Return cells that each lie in one bin and one cell of the fit, and that bin or -1."""
    if domain is None:
        # The highest bin holds its upper edge, which matters for counts.
        edges = [np.where(e == e.max(), np.nextafter(e, np.inf), e) for e in bins.edges]
        return Domain(Bins.grid(*edges, mask=bins.mask), np.ones(bins.K)), np.arange(bins.K)
    cells, edges = domain.cells, []
    for own, other, measure in zip(cells.edges, bins.edges, cells.measures, strict=True):
        both = np.union1d(own, other.clip(own.min(), own.max()))
        steps = np.diff(measure.forward(both))
        edges.append(both[np.r_[True, steps > 1e-9 * steps.max()]])
    common = Bins.grid(*edges, measure=cells.measures)
    efficiency = np.append(domain.efficiency, 0.0)[cells.index(common.centers)]
    return Domain(common, efficiency), bins.index(common.centers)
