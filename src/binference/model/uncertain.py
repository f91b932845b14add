"""The parameters of inputs that are not known exactly, and their priors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import betaincinv, betaln, expit, gammaln, log_expit, logit, ndtri

from binference._types import Array, Matrix
from binference.inputs import Likelihoods
from binference.inputs.background import BinnedBackground
from binference.inputs.binned.response import Response
from binference.inputs.systematics import Systematic
from binference.model.folding import Folding
from binference.model.layout import Layout
from binference.model.variations import Variations, bends
from binference.priors.base import slices

TRUTH, MEASUREMENT, RESPONSE = "injections on_truth", "injections on_measurement", "response"
_RECORDED = ("efficiency", "tilt", "background", "folded", "response matrix")
_DENSE_EFFECTS = 30_000  # entries, up to which a dense product is the faster
MAX_SPECTRA = 20_000_000  # numbers in the spectra and their variations


class Chance(NamedTuple):
    """Tallied probabilities, each Beta(hits, misses); `entry` has each seen piece's position."""

    hits: Array
    misses: Array
    nominal: Array
    entry: Array


class Factors(NamedTuple):
    """The logs of what multiplies each column's nominal efficiency or count, in either mode.

    `pullback` takes the gradients of a log-likelihood in their sum and in `bends`, and returns
    that of the log posterior in the parameters.
    """

    truth: Array
    measurement: Array
    bends: Array
    pullback: Callable[[Array, Array], Array]


def uncertain_names(data: Likelihoods, systematics: Sequence[Systematic]) -> tuple[str, ...]:
    """Return the names of the inputs that are tallied, and then of the systematics."""
    factors = {} if data.selection is None else data.selection.factors
    names = [f"injections {mode}" for mode, part in factors.items() if part.injected is not None]
    if "response" in data.meta and data.meta["response"].tallied:
        names.append(RESPONSE)
    for part in systematics:
        if part.name in (TRUTH, MEASUREMENT, RESPONSE, "statistics", *_RECORDED):
            raise ValueError(f"Results use the name {part.name!r}. Give the systematic another.")
    return (*names, *(part.name for part in systematics))


class UncertainInputs:
    """The injections, tallied response and systematics of a model.

    A vector of *parameters* holds the logits of the `chances`, and then the systematics. The
    *cells* of a tallied response, which are many, come apart from those. The *columns* are the
    pieces that can be seen, and then the backgrounds.

    Attributes
    ----------
    chances : dict of str to Chance
    systematics : tuple of Systematic
    folding : Folding or None
        Given if the measured spectra are uncertain.
    places : dict of str to slice
        Where each chance and each systematic is among the parameters.
    held : ndarray of bool
        The parameters that set a selection on the measurement of fixed rows. Those rows lack the
        matching dependence, so a likelihood would only reward a small efficiency, without bound.
        These parameters are therefore drawn from their prior, and not inferred.
    start, spread : ndarray
        The centre and the width of each parameter's prior.
    concentrations : ndarray of shape (n_cells,)
    fixed_offsets : bool
        Whether every fixed background keeps its count.
    """

    def __init__(
        self, data: Likelihoods, layout: Layout, systematics: Sequence[Systematic]
    ) -> None:
        self.systematics, self._layout = tuple(systematics), layout
        folding = _folding(data, layout.seen, systematics)
        self.folding = folding if data.N else None  # without counts, only efficiencies matter
        self.chances = _injections(data, layout.seen) | _response_chances(folding, layout.seen)
        self.concentrations = self.folding.concentrations.ravel() if self.folding else np.zeros(0)
        self.n_cells, n_seen = len(self.concentrations), int(layout.seen.sum())

        sizes = {name: len(chance.hits) for name, chance in self.chances.items()}
        sizes |= {part.name: 1 for part in systematics}
        self.places = dict(zip(sizes, slices(list(sizes.values())), strict=True))
        self.hits, self.misses, nominal = (
            np.concatenate([np.zeros(0), *(chance[field] for chance in self.chances.values())])
            for field in range(3)
        )
        self._log_nominal, self._trials = np.log(nominal), self.hits + self.misses
        self._logits, self._thetas = slices([len(self.hits), len(systematics)])
        self.start = np.append(np.log(self.hits / self.misses), np.zeros(len(systematics)))
        self.spread = np.append(np.sqrt(1 / self.hits + 1 / self.misses), [1] * len(systematics))

        variations = Variations(data, layout.seen, folding)
        truth, measurement, spectra = variations(systematics)
        self._changes = truth, measurement
        self._effects = self._effects_on_columns()
        if folding is not None and spectra.any():
            folding.shifts = spectra
        self._ceilings = np.full((2, truth.shape[1]), np.inf)
        for row, mode in zip(self._ceilings, ("on_truth", "on_measurement"), strict=True):
            factor = data.selection and data.selection.factors.get(mode)
            if not factor or factor.scale == "probability":
                row[:n_seen] = -np.log(np.minimum(variations.nominal(mode), 1))
        self.fixed_offsets = not truth[:, n_seen:][:, ~layout.free].any()

        self.held = np.zeros(len(self.start), bool)
        self.held[self.places.get(MEASUREMENT, slice(0))] = True
        if "response" not in data.meta:
            self.held[self._thetas] = measurement.any(axis=1).reshape(2, -1).any(axis=0)

    def factors(self, parameters: Array) -> Factors:
        """Return what a batch of parameters does to the columns."""
        log_chances, theta = log_expit(parameters[:, self._logits]), parameters[:, self._thetas]
        (weights, slope), ceilings = bends(theta), self._ceilings.ravel()
        logs = np.concatenate([log_chances - self._log_nominal, weights], axis=1) @ self._effects

        def pullback(to_logs: Array, to_bends: Array) -> Array:
            pulls = np.concatenate([to_logs, to_logs], axis=1) * (logs <= ceilings)
            pulls = pulls @ self._effects.T
            to_logits = -(pulls[:, self._logits] + self._trials) * np.expm1(log_chances)
            to_bends, n = to_bends + pulls[:, self._logits.stop :], len(self.systematics)
            to_theta = to_bends[:, :n] + to_bends[:, n:] * slope - theta
            return np.concatenate([to_logits - self.misses, to_theta], axis=1)

        capped, width = np.minimum(logs, ceilings), len(ceilings) // 2
        return Factors(capped[:, :width], capped[:, width:], weights, pullback)

    def log_prior(self, parameters: Array, log_cells: Array) -> Array:
        """Return the normalised log density of the parameters and of the cells' log weights."""
        logits, theta = parameters[:, self._logits], parameters[:, self._thetas]
        chances = log_expit(logits) @ self.hits + log_expit(-logits) @ self.misses
        cells = log_cells @ self.concentrations - np.exp(log_cells).sum(axis=1)
        constant = betaln(self.hits, self.misses).sum() + gammaln(self.concentrations).sum()
        return chances + cells - (theta**2 + np.log(2 * np.pi)).sum(axis=1) / 2 - constant

    def identity(self) -> list[Any]:
        """Return the arrays that tell these inputs from others with the same nominal values."""
        shifts = self.folding and self.folding.shifts
        return [
            list(self.places),
            self.start,
            self.spread,
            self.concentrations,
            self._changes,
            shifts,
        ]

    def draw_held(self, n: int, rng: np.random.Generator) -> Array:
        """Draw the `held` parameters from their prior, once from each of `n` equal strata."""
        strata = rng.permuted(np.tile(np.arange(n), (len(self.held), 1)), axis=1).T
        levels = (strata + rng.random(strata.shape)) / n
        chances = betaincinv(self.hits, self.misses, levels[:, self._logits])
        logits = logit(np.minimum(chances, 1 - 1e-16))
        return np.hstack([logits, ndtri(levels[:, self._thetas])])[:, self.held]

    def named(self, parameters: Array) -> dict[str, Array]:
        """Return the chances as probabilities, and the systematics, by name."""
        return {
            name: expit(parameters[:, at]) if name in self.chances else parameters[:, at.start]
            for name, at in self.places.items()
        }

    def parameters(self, named: Mapping[str, Array], n: int) -> Array:
        """Invert `named`, for a batch of `n`."""
        parameters = np.empty((n, len(self.start)))
        for name, at in self.places.items():
            values = logit(named[name]) if name in self.chances else named[name][:, None]
            parameters[:, at] = values
        return parameters

    def detected(self, log_rates: Array, record: Mapping[str, Array]) -> Array:
        """Return the detected rates of the columns, for a batch of draws."""
        layout, efficiency = self._layout, record["efficiency"]
        pieces = layout.to_pieces(np.exp(layout.log_components(log_rates, efficiency))) * efficiency
        others = layout.background_counts(log_rates, record.get("background"))
        return np.hstack([pieces[:, layout.seen], others])

    def record(self, named: Mapping[str, Array], folded: Array | None) -> dict[str, Array]:
        """Complete the `named` draws and the expected counts with what results need of them."""
        n = len(next(iter(named.values())) if folded is None else folded)
        layout, factors = self._layout, self.factors(self.parameters(named, n))
        n_seen, record = layout.seen.sum(), dict(named)
        for name, nominal, logs in (
            ("efficiency", layout.piece_efficiency, factors.truth + factors.measurement),
            ("tilt", layout.piece_tilt, factors.truth),
        ):
            record[name] = np.zeros((n, len(nominal)))
            record[name][:, layout.seen] = nominal[layout.seen] * np.exp(logs[:, :n_seen])
        if not self.fixed_offsets:
            record["background"] = layout.fixed * np.exp(factors.truth[:, n_seen:])
        return record if folded is None else record | {"folded": folded}

    def _effects_on_columns(self) -> Matrix:
        """Return the map from log chances and `bends` to the log factors, mode beside mode."""
        width, blocks = self._changes[0].shape[1], []
        for name, chance in self.chances.items():
            pieces = np.arange(len(chance.entry))
            ones = np.ones(len(pieces)), (chance.entry, pieces + width * (name != TRUTH))
            blocks.append(sparse.csr_array(ones, (len(chance.hits), 2 * width)))
        effects = sparse.vstack([*blocks, sparse.csr_array(np.hstack(self._changes))], "csr")
        return effects if np.prod(effects.shape) > _DENSE_EFFECTS else effects.toarray()


def _folding(data: Likelihoods, seen: Array, systematics: Sequence[Systematic]) -> Folding | None:
    varied = [each for part in systematics for each in part.up + (part.down or ())]
    shaped = any(isinstance(part, Response | BinnedBackground) for part in varied)
    if "response" not in data.meta or not (shaped or data.meta["response"].tallied):
        return None
    if (size := data.N * data.shape[1] * (1 + 2 * len(systematics))) > MAX_SPECTRA:
        raise ValueError(
            f"The uncertain response would take {size:.1e} numbers, and the limit is "
            f"{MAX_SPECTRA:.0e}. Use fewer bins, or take it as exact with fix_inputs=True."
        )
    return Folding(data, seen)


def _injections(data: Likelihoods, seen: Array) -> dict[str, Chance]:
    chances = {}
    for mode, factor in (data.selection.factors if data.selection else {}).items():
        if factor.injected is not None and factor.found is not None:
            used, index = np.unique(factor.grid(data.basis)[1][seen], return_inverse=True)
            found, missed = factor.found[used], (factor.injected - factor.found)[used]
            chance = Chance(found + 0.5, missed + 0.5, factor.values[used], index)
            chances[f"injections {mode}"] = chance
    return chances


def _response_chances(folding: Folding | None, seen: Array) -> dict[str, Chance]:
    if folding is None or (trials := folding.response.trials) is None:
        return {}
    response, hits = folding.response, folding.concentrations.sum(axis=0)
    lost_cells = (~folding.use).sum() + response.can_miss
    if not lost_cells:
        return {}
    nominal = (folding.use.astype(float) @ response.matrix)[seen]
    misses = trials[seen] * np.maximum(1 - nominal, 0) + lost_cells * response.pseudo_count
    return {RESPONSE: Chance(hits, misses, nominal, np.arange(len(hits)))}
