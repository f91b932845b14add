"""Each object as the others predict it, by Pareto-smoothed importance sampling and refits."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy.special import softmax

from binference._types import Array, Matrix
from binference.convergence import psis_threshold
from binference.errors import ConvergenceWarning, InputWarning, warn
from binference.inputs import Likelihoods
from binference.model import PopulationModel
from binference.results.objects.columns import frame
from binference.results.objects.prediction import Prediction
from binference.results.refit import engine
from binference.rows import passes, predictive


class LeaveOneOut(Prediction):
    """The outputs that take one object at a time out of a posterior."""

    _entropy: int

    def assignment_probabilities_loo(
        self,
        idx: Any = None,
        *,
        units: Any = None,
        depth: int | None = None,
        as_frame: bool = False,
        refit: bool = True,
        return_k_hat: bool = False,
    ) -> Any:
        """Return each object's bin probabilities under the population that the others imply.

        This measures an object's influence on its own prior. Its posterior is given by
        `assignment_probabilities`, which uses no datum twice. Of a row with a weight, one copy is
        left out.

        Parameters
        ----------
        idx, units, depth, as_frame : optional
            As for `assignment_probabilities`.
        refit : bool
            Whether to fit again without each object whose importance weights fail their check.
        return_k_hat : bool
            Whether to add each object's Pareto k-hat, from before any refit.

        Returns
        -------
        probabilities : ndarray or DataFrame of shape (n_objects, K)
        k_hat : ndarray of shape (n_objects,), optional

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods([[1, 0], [0, 1], [1, 1]], weights=[900, 100, 1]), rng=0)
        >>> result.assignment_probabilities_loo([2]).round(1)
        array([[0.9, 0.1]])
        """
        groups, names = self._units(units, depth)
        table, _, k_hat = self._leave_out(idx, groups, refit, return_k_hat)
        table = frame(table, self._objects(idx), names) if as_frame else table
        return (table, k_hat) if return_k_hat else table

    def log_predictive_loo(
        self, idx: Any = None, *, refit: bool = True, return_k_hat: bool = False
    ) -> Any:
        """Return the `log_predictive` of each object, given all the others.

        The arguments are those of `assignment_probabilities_loo`. The sum over the objects, times
        their weights, estimates how well the model predicts new data.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods(np.eye(2), weights=[900, 100]), rng=0)
        >>> np.exp(result.log_predictive_loo()).round(1)
        array([0.9, 0.1])
        """
        _, logs, k_hat = self._leave_out(idx, self.model.layout.groups[:, :0], refit, return_k_hat)
        return (logs, k_hat) if return_k_hat else logs

    def _leave_out(
        self, idx: Any, groups: Matrix, refit: bool, fit_all: bool
    ) -> tuple[Array, Array, Array]:
        """Return the probabilities of the groups, the log predictive densities and k-hat."""
        data, positions = self._objects(idx), self._positions(idx)
        if data.fractional and (data.weights < 1).any():
            raise ValueError(
                "Leaving one object out needs weights of at least 1, but some fractional weights "
                "are smaller. Hold objects out of the fit instead, and use log_predictive."
            )
        if self._folded:
            table, n_draws = self._reweigh_folded(positions, groups, fit_all)
        else:
            table = data.rows.stack(predictive.leave_one_out, self._densities(), groups, fit_all)
            table[:, -3] += data.log_scale
            n_draws = len(self._log_rates)
        # k-hat is noisy, so it must pass by one standard error, which is that of a Pareto shape.
        error = 1.7 / np.sqrt(3 * np.sqrt(n_draws))
        failed = (table[:, -1] > 0) & (table[:, -2] + error > psis_threshold(max(n_draws, 2)))
        for row in np.flatnonzero(failed & refit):
            table[row, :-3], table[row, -3] = self._refit_without(int(positions[row]), groups)
        return table[:, :-3], table[:, -3], table[:, -2]

    def _reweigh_folded(self, positions: Array, groups: Matrix, fit_all: bool) -> tuple[Array, int]:
        inputs: Any = self.model.inputs
        picks, rows = self._response_picks(), inputs.folding.row_of_object[positions]
        weights, figures = predictive.weigh_out(self._measured(picks).T[rows], fit_all)
        pairs = zip(weights.T, self._shares(picks), strict=True)
        mean = sum(weight[:, None] * shares[positions] for weight, shares in pairs)
        return np.hstack([mean @ groups, figures]), len(picks)

    def _refit_without(self, position: int, groups: Matrix) -> tuple[Array, float]:
        """Return one object's probabilities and log predictive density, from a fit without it."""
        model, data = self.model, self.model.likelihoods
        weights = data.weights.copy()
        weights[position] -= 1
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # given once already
            rest = PopulationModel(
                data.with_weights(weights, fractional_weights=True),
                model.prior,
                systematics=model.inputs and list(model.inputs.systematics),
                fix_inputs=not model.uncertain,
                keep_response=True,
            )
        rest.bound_prior = model.bound_prior  # an adaptive prior must not adapt again
        fit = engine("Auto")(rest, rng=[self._entropy, position]).run()
        if problems := fit._sampler_problems():
            warn(f"In the fit without object {position}: {problems[0]}", ConvergenceWarning)
        return fit._left_out(data.subset(position), groups)

    def _left_out(self, one: Likelihoods, groups: Matrix) -> tuple[Array, float]:
        """Average the probabilities of an object that is not in the fit, and its density."""
        picks: Any = slice(None)
        if self._folded:
            picks = self._response_picks()
            joint = np.concatenate(list(self._folded_rows(one, np.arange(one.shape[1]), picks)))
        else:
            joint = passes.dense(one.values) * self._densities()
        # The object still counts towards the total, as it does under the importance weights.
        total = self._design(self._log_rates[picks], self._record(picks))[1]
        weights = softmax(np.log(total) * self.model.has_total)
        density = np.maximum(joint.sum(axis=1), np.finfo(float).tiny)
        scale = 0.0 if self._folded else one.log_scale[0]
        return (weights / density) @ joint @ groups, np.log(weights @ density) + scale
