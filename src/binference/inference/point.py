"""Maximum likelihood and maximum a posteriori estimates."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import numpy as np

from binference._checks import as_choice, as_count, as_positive, refuse
from binference._threads import one_blas_thread
from binference._types import Array, Seed
from binference.errors import ConvergenceWarning, warn
from binference.model import PopulationModel
from binference.optimize.centre import find_centre
from binference.optimize.em import accelerated_em, plain_em
from binference.optimize.objective import Solution, flat_start, objective
from binference.optimize.quasi_newton import lbfgs
from binference.optimize.sqp import mix_sqp, suits
from binference.priors import Dirichlet
from binference.priors.mixture import SEVERAL_MODES
from binference.results import PointEstimate
from binference.rows.term import FixedRows
from binference.samplers import joint
from binference.samplers.registry import register, require_service

_MAX_ITER = {"mix-SQP": 500, "SQUAREM": 10_000, "L-BFGS": 5_000}
_ALGORITHMS = {"sqp": "mix-SQP", "em": "SQUAREM", "lbfgs": "L-BFGS"}
_STALLED = 1e3  # a solver that rounding has stopped is accepted within this factor of tol


class Fit(NamedTuple):
    """An optimum, with the prior's hyperparameters and the parameters of the inputs there."""

    solution: Solution
    hyperparameters: dict[str, Array]
    nuisances: dict[str, Array]


@register
class MAP:
    """The maximum of the likelihood or of the posterior density, with a certificate.

    The mode in unconstrained coordinates is the joint one, with any hyperparameters and uncertain
    inputs. The other estimates, EM, and models that need `samplers.Cut` take uncertain inputs at
    their nominal values; the result's ``info["plugged_in"]`` and repr then name them.

    Parameters
    ----------
    model : PopulationModel
    use_prior : bool, optional
        False asks for maximum likelihood, which is the default under the default prior.
    space : {"auto", "simplex", "unconstrained"}
        Whether to maximise the density of the fractions or rates themselves, or that of the
        unconstrained coordinates; for a Dirichlet prior, that adds ``alpha - 1`` or `alpha` to the
        counts. "auto" takes the first wherever that density is bounded.
    algorithm : {"auto", "sqp", "em", "lbfgs"}
        "auto" is mix-SQP for maximum likelihood and for Dirichlet and Gamma priors on up to 3000
        bins (1200 if the rows are sparse), SQUAREM-accelerated EM for other conjugate cases, and
        L-BFGS for the rest. Only L-BFGS fits uncertain inputs.
    init : array_like of shape (K,) or mapping, optional
        The population to start from, on any scale; flat by default.
    tol : float
        The KKT gap to reach.
    max_iter : int, optional
    rng : optional
        Accepted, as by every engine; no estimate depends on it.

    Examples
    --------
    >>> from binference import Dirichlet, Likelihoods, PopulationModel
    >>> from binference.inference import MAP
    >>> counts = Likelihoods(np.eye(2), weights=[1, 7])
    >>> MAP(PopulationModel(counts)).run().rho
    array([0.125, 0.875])
    >>> MAP(PopulationModel(counts, Dirichlet(2))).run().rho
    array([0.2, 0.8])
    """

    method: ClassVar[str] = "map"

    def __init__(
        self,
        model: PopulationModel,
        *,
        use_prior: bool | None = None,
        space: str = "auto",
        algorithm: str = "auto",
        init: Any = None,
        tol: float = 1e-8,
        max_iter: int | None = None,
        rng: Seed = None,
    ) -> None:
        require_service(type(self), model)
        self.model = self._given = model
        as_choice(space, "space", ("auto", "simplex", "unconstrained"))
        if use_prior is None:
            use_prior = space != "auto" or repr(model.prior) != repr(Dirichlet.adaptive())
        if use_prior and hasattr(model.bound_prior, "components"):
            raise ValueError(SEVERAL_MODES)
        self.space = self._resolve_space(space) if use_prior else None
        if self.space != "unconstrained" or algorithm in ("sqp", "em") or joint.refusal(model):
            self.model = model = model.fixed()
        conjugate = not use_prior or (model.bound_prior.conjugate and not model.uncertain)
        self.objective = objective(model, self.space) if conjugate else None
        self.algorithm = self._resolve_algorithm(algorithm)
        self.tol = as_positive(tol, "tol")
        self.max_iter = as_count(
            _MAX_ITER[self.algorithm] if max_iter is None else max_iter, "max_iter"
        )
        self._init = None if init is None else self._checked_start(init)

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Return None: every model has a point estimate."""
        return None

    @property
    def estimator(self) -> str:
        """What is estimated, in words."""
        if self.space is None:
            return "maximum-likelihood estimate"
        return f"{'unconstrained ' * (self.space != 'simplex')}mode under {self.model.prior}"

    def run(self, *, check: bool = True) -> PointEstimate:
        """Return the estimate, with a warning if `check` and the solver did not converge."""
        # No multiplicative step leaves a vertex, so the start is drawn into the interior.
        start = None if self._init is None else 0.99 * self._init + 0.01 * flat_start(self.model)
        with one_blas_thread():
            estimate = self._estimate(self.solve(self.model.term, start), self.algorithm)
        for problem in estimate._solver_problems() if check else ():
            warn(problem, ConvergenceWarning)
        return estimate

    def solve(self, term: FixedRows, start: Array | None) -> Fit:
        """Return the optimum for some rows, from positive rates."""
        if self.objective is None or self.algorithm == "L-BFGS":
            return self._solve_unconstrained(term, start)
        solver = mix_sqp if self.algorithm == "mix-SQP" else accelerated_em
        start = flat_start(self.model) if start is None else start
        return Fit(solver(self.objective.on(term), start, self.tol, self.max_iter), {}, {})

    def converged(self, solution: Solution) -> bool:
        """Say whether a solution meets the tolerance."""
        stalled = solution.n_iter < self.max_iter and self.algorithm != "SQUAREM"
        return solution.gap <= self.tol * (_STALLED if stalled else 1)

    def _solve_unconstrained(self, term: FixedRows, start: Array | None) -> Fit:
        model, layout = self.model.replaced(term=term), self.model.layout
        rates = find_centre(term, self.model.blocks)[0].rates if start is None else start
        value = np.zeros(model.basis.size)
        value[layout.active] = rates[: layout.size] / layout.efficiency
        value = np.append(value if model.has_total else value / value.sum(), rates[layout.size :])
        x, gap, n_iter = lbfgs(model, model.from_value(value), self.tol, self.max_iter)
        log_rates, hyperparameters, nuisances = model.to_draw(x)
        rates = np.exp(log_rates[0])
        scale = 1 if model.has_total else (term.total or 1) / rates.sum()
        if "folded" in nuisances:
            nuisances["folded"] = scale * nuisances["folded"]
        named = ({k: v[0] for k, v in group.items()} for group in (hyperparameters, nuisances))
        return Fit(Solution(scale * rates, gap, n_iter), *named)

    def _estimate(self, fit: Fit, algorithm: str) -> PointEstimate:
        solution, info = fit.solution, {"estimator": self.estimator, "algorithm": algorithm}
        plugged_in = () if self.model.uncertain else self._given.uncertain
        return PointEstimate(
            self.model,
            solution.rates,
            method=self.method,
            kkt_gap=solution.gap,
            n_iter=solution.n_iter,
            converged=self.converged(solution),
            hyperparameters=fit.hyperparameters,
            nuisances=fit.nuisances,
            info={**info, "space": self.space, "plugged_in": plugged_in},
            given=self._given,
        )

    def _resolve_space(self, space: str) -> str:
        prior = self.model.bound_prior
        if space == "auto":
            bounded = prior.conjugate and not prior.unbounded_density()
            return "simplex" if bounded else "unconstrained"
        if space == "simplex" and not prior.conjugate:
            raise ValueError('space="simplex" needs a conjugate prior. Use space="unconstrained".')
        if space == "simplex" and prior.unbounded_density():
            warn(
                "The prior's density is unbounded at the boundary, so its negative powers are "
                'raised to zero. space="unconstrained" has a true mode.'
            )
        return space

    def _resolve_algorithm(self, algorithm: str) -> str:
        goal = self.objective
        able = {
            "sqp": goal is not None and suits(goal),
            "em": goal is not None,
            "lbfgs": self.space == "unconstrained",
        }
        choices = [name for name, can in able.items() if can]
        chosen = as_choice(algorithm, "For this model and space, algorithm", ["auto", *choices])
        return _ALGORITHMS[choices[0] if chosen == "auto" else chosen]

    def _checked_start(self, init: Any) -> Array:
        model = self.model
        masses = model.bins.per_bin(init, "init")
        bad = ~((masses >= 0) & (masses < np.inf))
        refuse(bad, masses, "init is not non-negative and finite", "Pass fractions or counts.")
        shape = masses @ model.basis.shares
        if not shape[model.layout.active].any():
            raise ValueError("init is zero in every bin that can be seen. Give it some mass there.")
        return flat_start(model, shape / shape.max())


@register
class EM(MAP):
    """`MAP` by expectation-maximisation, or a set number of its plain steps.

    The plain steps are those of iterative Bayesian unfolding, Richardson-Lucy deconvolution and
    EMQ. Stopping early is a regularisation, and its result is no optimum.

    Parameters
    ----------
    model : PopulationModel
        Its prior must be conjugate.
    n_iter : int, optional
        Take exactly this many plain steps from `init`, whose zeros stay zero. By default,
        accelerated steps until convergence.
    use_prior, space, init, tol, max_iter, rng
        As for `MAP`.

    Examples
    --------
    >>> from binference import Likelihoods, infer
    >>> infer(Likelihoods([[1, 0], [1, 1]]), method="em", n_iter=2).rho
    array([0.875, 0.125])
    """

    method = "em"

    def __init__(
        self,
        model: PopulationModel,
        *,
        n_iter: int | None = None,
        use_prior: bool | None = None,
        space: str = "auto",
        init: Any = None,
        tol: float = 1e-8,
        max_iter: int | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(
            model,
            use_prior=use_prior,
            space=space,
            algorithm="em",
            init=init,
            tol=tol,
            max_iter=max_iter,
        )
        self.n_iter = None if n_iter is None else as_count(n_iter, "n_iter", 0)

    @classmethod
    def refusal(cls, model: PopulationModel) -> str | None:
        """Say why EM cannot serve `model`; None if it can."""
        return None if model.bound_prior.conjugate else "it needs a conjugate prior"

    def run(self, *, check: bool = True) -> PointEstimate:
        """Return the estimate. A set number of steps gives no warning."""
        if self.n_iter is None or self.objective is None:
            return super().run(check=check)
        start = flat_start(self.model) if self._init is None else self._init
        with one_blas_thread(), np.errstate(divide="ignore", invalid="ignore"):
            if not np.isfinite(self.model.term.gradient(start)).all():
                raise ValueError(
                    "init is zero in every bin that some object can come from, and EM never fills "
                    "an empty bin. Give those bins some mass."
                )
            solution = plain_em(self.objective, start, self.n_iter)
            return self._estimate(Fit(solution, {}, {}), "plain EM")
