"""Results whose draws do not come from Markov chains."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from binference._types import Array, Matrix
from binference.optimize.objective import Objective
from binference.optimize.profile import profile_limit
from binference.results import checks
from binference.results.limits import conditional_limits
from binference.results.point import FittedPoint
from binference.results.posterior import PopulationResult

_ON_BOUNDARY = 0.05  # of the replicates


class IndependentResult(PopulationResult):
    """Independent or resampled draws, as one chain.

    Its engine records the effective sample size in ``info["ess"]``, if that is less than the
    number of draws, and any failure to converge in ``info["failure"]``.
    """

    @property
    def _ess(self) -> float:
        return float(self.info.get("ess", len(self._log_rates)))

    def _mixing(self, chains: Array | None = None) -> dict[str, Array]:
        return {"ess": np.full(self.bins.K if chains is None else chains.shape[2], self._ess)}

    def _figures(self) -> dict[str, Any]:
        ess = np.full(self.bins.K + len(self._watched_others()), self._ess)
        figures = {"rhat": ess * np.nan, "ess_bulk": ess, "ess_tail": ess, "divergences": 0}
        figures |= {"divergence_share": 0.0, "stuck_chains": np.zeros(0, int)}
        return figures | {name: self.info[name] for name in ["k_hat"] if name in self.info}

    def _sampler_problems(
        self, rhat_max: float = checks.RHAT_MAX, ess_min: float | None = None
    ) -> list[str]:
        problems = [self.info["failure"]] if "failure" in self.info else []
        ess_min = self.info.get("target_ess", 0) if ess_min is None else ess_min
        if self._ess < ess_min:
            problems.append(
                f"The ESS is {self._ess:.0f}, below {ess_min:g}. Ask for more draws or proposals, "
                'or use method="hmc".'
            )
        return problems

    def _state(self) -> str:
        parts = [f"ESS {self._ess:.0f}"]
        if "k_hat" in self.info:
            parts.append(f"k-hat {self.info['k_hat']:.2f}")
        parts += ["APPROXIMATE"] * self.approximate + ["NOT CONVERGED"] * (not self.converged)
        return ", ".join(parts)


class BootstrapResult(IndependentResult):
    """The sampling distribution of a point estimate, which is not a posterior.

    The bootstrap fails on the boundary: an empty bin would get the interval [0, 0]. So where more
    than 5% of the replicates are zero, upper quantiles are at least the profile-likelihood limit.
    """

    _concentrations = None
    _optimum: tuple[Objective, Array] | None = None  # set where a profile can be computed

    def quantile(self, q: Any, which: str = "fractions") -> Array:
        """Return the quantiles `q`, between 0 and 1, of each bin: shape ``(*q.shape, K)``."""
        quantiles = super().quantile(q, which)
        for level, row in zip(np.ravel(q), quantiles.reshape(-1, self.bins.K), strict=True):
            if 0.5 < level < 1:
                for k, point in self._profile_limits(float(level)).items():
                    row[k] = max(row[k], point.draws(which)[0, k])
        return quantiles

    def _upper_limit(self, level: float, quantity: str, refit: bool) -> Array:
        return self.quantile(level, quantity)

    def _information_ratio(self, masses: Matrix) -> Array:
        return np.full(masses.shape[0], np.nan)

    @cached_property
    def _limit_record(self) -> dict[str, Array]:
        return conditional_limits(self.model, np.zeros(0, int), self._log_rates, None, 0)._asdict()

    @cached_property
    def _limits(self) -> Array:
        return ((self.samples < 1e-14).mean(axis=0) > _ON_BOUNDARY) & ~self.unconstrained

    @cached_property
    def _profiles(self) -> dict[float, dict[int, FittedPoint]]:
        return {}

    def _profile_limits(self, level: float) -> dict[int, FittedPoint]:
        if self._optimum is not None and level not in self._profiles:
            (objective, best), found = self._optimum, {}
            for k in np.flatnonzero(self._limits):
                shares = np.zeros(len(best))
                shares[: self.model.layout.size] = self.model.layout.masses[[k]].toarray()[0]
                rates = profile_limit(objective, best, shares / shares.sum(), ndtri(level) ** 2 / 2)
                found[int(k)] = FittedPoint(self.model, rates)
            self._profiles[level] = found
        return self._profiles.get(level, {})

    def _notes(self) -> list[str]:
        notes = ["This is the sampling distribution of the estimate, not a posterior."]
        if self._limits.any():
            notes.append(
                "The bootstrap fails in the bins marked as limits: their upper ends are "
                + ("too low." if self._optimum is None else "at least the profile's limit.")
            )
        return super()._notes() + notes

    def _title(self, contents: str) -> str:
        return f"Bootstrap {contents}, of the {self.info['estimator']}"

    def _state(self) -> str:
        return f"SAMPLING DISTRIBUTION of the {self.info['estimator']}, {super()._state()}"
