"""The result of a fit under a mixture prior."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from binference._checks import frozen
from binference._types import Array
from binference.model import PopulationModel
from binference.results import checks
from binference.results.point import PointEstimate
from binference.results.posterior import PopulationResult
from binference.results.storage.kinds import class_of, kind_of

MAX_WEIGHT_ERROR = 0.05
_NEGLIGIBLE = 1e-8  # a weight that no fault of a component's own fit could make matter
_FROM_LEADER = ("n_superchains", "auto_method", "auto_reason")


class PooledResult(PopulationResult):
    """The fits of a `MixturePrior`'s components, pooled in proportion to their probabilities.

    The draws have equal weights, so every output is that of any other result. R-hat is the largest
    within any component, and the ESS is that of the pool.

    ``stats["component"]`` says which of the `component_results` gave each draw, and
    `hyperparameters` holds those that all of them have.

    Examples
    --------
    >>> from binference import Likelihoods, MixturePrior, infer
    >>> counts = Likelihoods(np.eye(3), weights=[48, 33, 19])
    >>> result = infer(counts, MixturePrior.robust([500, 300, 200]), rng=0)
    >>> result.mixture_weights.round(2), len(result.component_results)
    (array([0.56, 0.34, 0.08, 0.02]), 4)
    """

    _parts: tuple[PopulationResult, ...]
    _missing_information = None  # each component's fit has its own

    @classmethod
    def pool(
        cls,
        model: PopulationModel,
        fits: Sequence[PopulationResult],
        weights: Array,
        errors: Array,
        rng: np.random.Generator,
    ) -> Self:
        """Interleave at random as many draws of the `fits` as their `weights` allow."""
        leader = fits[int(np.argmax(weights))]
        sizes = np.array([len(fit._log_rates) for fit in fits])
        n = int(1 / np.max(weights / sizes) + 1e-6)
        n_chains = min(n, leader.n_chains)
        n -= n % n_chains
        marks = (np.arange(n) + rng.random()) / n
        source = rng.permutation(np.cumsum(weights)[:-1].searchsorted(marks, side="right"))

        def pooled(parts: Sequence[Array]) -> Array:
            draws = np.empty((n, *parts[0].shape[1:]))
            for c, part in enumerate(parts):
                slots = np.flatnonzero(source == c)
                draws[slots] = part[np.arange(len(slots)) * len(part) // max(1, len(slots))]
            return draws.reshape(n_chains, -1, *draws.shape[1:])

        def shared(groups: Sequence[dict[str, Array]]) -> dict[str, Array]:
            return {
                name: pooled([group[name] for group in groups])
                for name, first in groups[0].items()
                if all(
                    name in group and group[name].shape[1:] == first.shape[1:] for group in groups
                )
            }

        used = [fit for fit, weight in zip(fits, weights, strict=True) if weight > _NEGLIGIBLE]
        info = {name: leader.info[name] for name in _FROM_LEADER if name in leader.info}
        if notes := [note for fit in used for note in fit._approximations()]:
            info["approximation"] = notes[0]
        result = cls(
            model,
            pooled([fit._log_rates for fit in fits]),
            method=leader.method,
            approximate=any(fit.approximate for fit in used),
            hyperparameters=shared([fit.hyperparameters for fit in fits]),
            nuisances=shared([fit.nuisances for fit in fits]),
            stats={"component": source.reshape(n_chains, -1)},
            info=info | {"mixture_weights": weights, "mixture_weight_errors": errors},
            rng=rng,
        )
        result._parts = tuple(fits)
        return result

    @property
    def component_results(self) -> tuple[PopulationResult, ...]:
        """The fit under each component alone, of the same corrected rows."""
        for fit in self._parts:
            fit.info["corrections"] = self.corrections  # which `infer` records after the pooling
        return self._parts

    @property
    def mixture_weights(self) -> Array:
        """The posterior probability of each component of the prior."""
        return frozen(np.array(self.info["mixture_weights"]))

    @property
    def mixture_weight_errors(self) -> Array:
        """Their Monte Carlo standard errors, from those of the components' evidences."""
        return frozen(np.array(self.info["mixture_weight_errors"]))

    @property
    def best(self) -> PointEstimate:
        """The `best` of the most probable component."""
        return self.component_results[np.argmax(self.mixture_weights)].best

    @property
    def _judged(self) -> dict[int, PopulationResult]:
        chosen = np.flatnonzero(self.mixture_weights > _NEGLIGIBLE).tolist()
        return {c: self.component_results[c] for c in chosen}

    @property
    def _concentrations(self) -> Array | None:
        """The least of any component's: only a bin that some of them hold down needs lifting."""
        each: list[Any] = [fit._concentrations for fit in self._judged.values()]
        return None if any(alpha is None for alpha in each) else np.min(each, axis=0)

    def _figures(self) -> dict[str, Any]:
        fits, n_bins = list(self._judged.values()), self.bins.K
        weights = self.mixture_weights[list(self._judged), None]

        def column(key: str) -> Array:
            """Return a figure of each fit, for the quantities that the pool monitors."""
            rows = []
            for fit in fits:
                own = list(fit._watched_others())
                others = [n_bins + own.index(name) for name in self._watched_others()]
                rows.append(fit.diagnostics[key][[*range(n_bins), *others]])
            return np.array(rows)

        def pooled_ess(key: str) -> Array:
            return 1 / (weights**2 / np.minimum(column(key), weights * len(self._log_rates))).sum(0)

        return {
            "rhat": column("rhat").max(axis=0),
            "ess_bulk": pooled_ess("ess_bulk"),
            "ess_tail": pooled_ess("ess_tail"),
            "divergences": sum(fit.diagnostics["divergences"] for fit in fits),
            "divergence_share": max(fit.diagnostics["divergence_share"] for fit in fits),
            "stuck_chains": np.concatenate([fit.diagnostics["stuck_chains"] for fit in fits]),
        }

    def _sampler_problems(
        self, rhat_max: float = checks.RHAT_MAX, ess_min: float | None = None
    ) -> list[str]:
        problems = [
            f"Under component {c}, {fit.prior}: {problem}"
            for c, fit in self._judged.items()
            for problem in fit._sampler_problems(rhat_max, ess_min)
        ]
        if (error := self.mixture_weight_errors.max()) > MAX_WEIGHT_ERROR:
            problems.append(
                f"The mixture weights are uncertain by {error:.2g}, even with tempering. Use fewer "
                "bins or uncertain inputs, or less thin components."
            )
        return problems

    def _title(self, contents: str) -> str:
        title, n = super()._title(contents), len(self.component_results)
        return title.replace(str(self.prior), f"a mixture of {n} priors")

    def _notes(self) -> list[str]:
        parts = zip(
            self.component_results, self.mixture_weights, self.mixture_weight_errors, strict=True
        )
        lines = [f"Probability {q:.3f} +- {error:.3f}: {fit.prior}" for fit, q, error in parts]
        return lines + super()._notes()

    def _content(self) -> dict[str, Any]:
        parts = []
        for fit in self.component_results:
            content = fit._content()  # its model differs from the pool's in the prior alone
            prior = content.pop("model")["prior"]
            parts.append(content | {"prior": prior, "kind": kind_of(fit)})
        return super()._content() | {"components": parts}

    @classmethod
    def _restored(cls, content: dict[str, Any], model: PopulationModel | None = None) -> Self:
        result, parts = super()._restored(content, model), content["components"]
        models = [None] * len(parts) if model is None else component_models(model)
        result._parts = tuple(
            class_of(part["kind"])._restored(
                part | {"model": content["model"] | {"prior": part["prior"]}}, own
            )
            for part, own in zip(parts, models, strict=True)
        )
        return result


def component_models(model: PopulationModel) -> list[PopulationModel]:
    """Return the model under each component of its mixture prior. They share one surrogate."""
    mixture: Any = model.prior
    bound: Any = model.bound_prior
    models = list(map(model.with_prior, mixture.components, bound.components))
    shared = [] if model.surrogates is None else model.surrogates
    for each in models:
        each.surrogates = shared
    return models
