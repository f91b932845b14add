"""Upper limits under a prior that is flat in one bin, for many bins from one set of draws.

Raising ``alpha_k`` to one multiplies the posterior by ``rho_k**(1 - alpha_k)``. For a filled bin
that is a mild reweighting of the draws. For an empty one under a thin prior, hardly any draw lies
where the new posterior does. So in each draw the bin's detected rate ``x`` is integrated out, with
all else held: that gives the distribution of ``x`` under the new prior, and the draw's weight.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from binference._types import Array, Matrix
from binference.model import PopulationModel
from binference.model.charts import TOTAL_EXPONENT
from binference.model.coordinates import rates_of
from binference.priors.dirichlet import BoundDirichlet
from binference.priors.rates import BoundGamma
from binference.priors.simplex import log_sum
from binference.rows.store import Block

TABULATED = ("fractions", "rates", "selected")
_LOGITS = np.linspace(-12, 12, 65)  # of the levels at which limits are tabulated
_NODES = 64
_EXACT_ABOVE = 0.05  # the scores of a bin sum to about one at most, so few objects pass this
_RESOLUTION = 0.02  # in the log of a limit, before interpolation
_LEAST_ESS = 50  # of the draws' shares in the top 5% of the new posterior


class Limits(NamedTuple):
    """The limits of some bins at all levels.

    Attributes
    ----------
    bins : ndarray of int of shape (n,)
    table : ndarray of shape (n, 3, levels)
        The log odds of the fraction, the log rate and the log odds of the selected fraction.
    rough : ndarray of bool of shape (n,)
        Where the weights are too uneven to trust: the bin trades off against others.
    """

    bins: Array
    table: Array
    rough: Array

    def at(self, level: float, quantity: str) -> Array:
        """Return the limits on one of the quantities in `TABULATED`."""
        rows = self.table[:, TABULATED.index(quantity)]
        logs = np.array([np.interp(logit(level), _LOGITS, row) for row in rows])
        return np.exp(logs) if quantity == "rates" else expit(logs)


def concentrations(model: PopulationModel) -> Array | None:
    """Return the ``alpha`` of each bin under a Dirichlet or Gamma prior."""
    prior = model.bound_prior
    if isinstance(prior, BoundDirichlet | BoundGamma):
        return np.asarray(model.layout.masses @ prior.exponents)
    return None


def tilted(draws: Array, powers: Array) -> tuple[Array, Array]:
    """Return weights in proportion to ``draws**powers``, and each column's relative ESS."""
    weights = np.maximum(draws / np.maximum(draws.max(axis=0), 1e-300), 1e-300) ** powers
    efficiency = weights.mean(axis=0) ** 2 / np.maximum((weights**2).mean(axis=0), 1e-300)
    return weights, np.where(draws.max(axis=0) > 1e-100, efficiency, 0.0)


def conditional_limits(
    model: PopulationModel,
    bins: Array,
    log_rates: Array,
    efficiency: Array | None,
    seed: int,
    worth: float = 1.0,
) -> Limits:
    """Return the limits of `bins`, from draws of the log detected rates and of the selection.

    Where the prior has no ``alpha`` for each bin, all draws count the same, and the prior of ``x``
    is flat. `worth` is the weight that carries the information of one object.
    """
    table, rough = np.zeros((len(bins), len(TABULATED), len(_LOGITS))), np.zeros(len(bins), bool)
    if not len(bins):
        return Limits(bins, table, rough)
    layout, rng = model.layout, np.random.default_rng(seed)
    # The detected total has the prior total**(power - 1); without objects it only sets a scale.
    power = TOTAL_EXPONENT * (model.bound_prior.kind == "fractions")
    if not model.has_total:
        power = float(not model.term.total)
        totals = rng.gamma(model.term.total / worth + power, worth, (len(log_rates), 1))
        log_rates = log_rates - log_sum(log_rates) + np.log(totals + 1e-100)
    rates = rates_of(log_rates)
    own, selection = rates[:, : layout.size], layout.efficiencies(efficiency)
    true, detected = layout.to_bins(own / selection), layout.to_bins(own, layout.detected)
    directions, seen = _directions(model, bins, efficiency)
    scores = _scores(model, layout.design(rates), directions)
    others = [_all_but(values, bins) for values in (true, detected)]
    seen, offsets = np.broadcast_to(seen, others[0].shape), rng.permutation(len(rates))
    for n, k in enumerate(bins):
        line = _Line(detected[:, k], seen[:, n], others[0][:, n], others[1][:, n], *scores[n])
        prior = _prior_of(model, k, power)
        table[n], rough[n] = _tabulate(line, prior, offsets / len(rates), worth)
    return Limits(bins, table, rough)


def sampled_table(fractions: Array, rates: Array, selected: Array) -> Array:
    """Return one bin's part of `Limits.table`, from its draws under the new prior."""
    table = np.quantile([fractions, rates, selected], expit(_LOGITS), axis=1).T.clip(1e-300)
    odds = logit(table[::2].clip(max=1 - 1e-16))
    return np.array([odds[0], np.log(table[1]), odds[1]])


class _Line(NamedTuple):
    """One bin in each draw. An object's score is the relative rise of its likelihood with x."""

    x: Array
    selection: Array
    true_others: Array
    detected_others: Array
    first: Array  # the weighted sum of the small scores
    second: Array  # and that of their squares
    weights: Array  # of the objects with large scores
    scores: Array  # of shape (objects, draws)

    def log_likelihood(self, x: Array) -> Array:
        """Return the change in the log-likelihood at `x`, of shape (nodes, draws).

        The objects with small scores stand in as equal ones with the same two sums.
        """
        step, typical = x - self.x, self.second / np.maximum(self.first, 1e-300) + 1e-30
        logs = self.first / typical * np.log1p(np.maximum(step * typical, -1 + 1e-15)) - step
        for weight, score in zip(self.weights, self.scores, strict=True):
            logs += weight * np.log(np.maximum(1 + step * score, 1e-15))
        return logs

    def reach(self, worth: float) -> Array:
        """Return an x beyond which the likelihood is negligible."""
        n, second = self.weights.sum(), self.second + 1e-30
        peak = np.maximum(self.first - 1, 0) * self.first / second
        exponential = (25 * worth + 2 * n) / np.maximum(1 - self.first, 1e-30)
        gaussian = (8 * np.sqrt(worth) + 2 * np.sqrt(n)) / np.sqrt(second) + 25 * worth + 2 * n
        return self.x + 2 * peak + np.minimum(exponential, gaussian)


class _Prior(NamedTuple):
    """The density of log x: ``x**alpha * true**-degree * detected**power * exp(-rate * x / S)``."""

    alpha: float | None = None
    degree: float = 0.0
    power: float = 0.0
    rate: float = 0.0


def _prior_of(model: PopulationModel, k: int, power: float) -> _Prior:
    prior, shares = model.bound_prior, model.layout.masses[[k]].toarray()[0]
    if isinstance(prior, BoundDirichlet):
        return _Prior(shares @ prior.alpha, prior.degree, power)
    if isinstance(prior, BoundGamma):
        return _Prior(shares @ prior.shape, rate=shares @ prior.rate / shares.sum())
    return _Prior()


def _tabulate(line: _Line, prior: _Prior, offsets: Array, worth: float) -> tuple[Array, bool]:
    """Integrate over log x, on a grid that is shifted from draw to draw."""
    balance = line.selection * line.true_others  # the x at which the bin holds half of all
    decay = 1 / worth + prior.degree / balance + prior.rate / line.selection
    low, high = np.log(1e-3 / decay), np.log(line.reach(worth))
    step = (high - low) / (_NODES - 1)
    log_x = low + step * (np.arange(_NODES)[:, None] + offsets)
    x = np.exp(log_x)
    logs = line.log_likelihood(x) / worth - prior.rate * x / line.selection
    if prior.power:
        logs += prior.power * np.log(line.detected_others + x)
    log_true = np.log(line.true_others + x / line.selection) if prior.degree else 0.0
    logs -= prior.degree * log_true
    if prior.alpha is None:
        masses = np.exp(logs + log_x - (logs + log_x).max(axis=0))
        masses /= masses.sum(axis=0)
    else:
        logs += prior.alpha * log_x
        before = np.exp(logs - logs.max(axis=0))
        # Below the grid only the power of x changes, so the nodes there are a geometric series.
        norm = before.sum(axis=0) + before[0] / np.expm1(prior.alpha * step)
        tilt = log_x - np.log(line.selection) - log_true
        masses = before / norm * np.exp((1 - prior.alpha) * tilt)
    units = (balance, line.selection, line.detected_others)
    table = np.array([_quantiles(log_x - np.log(unit), masses) for unit in units])
    tail = (masses * (log_x - np.log(balance) > np.interp(logit(0.95), _LOGITS, table[0]))).sum(0)
    return table, bool(tail.sum() ** 2 < min(_LEAST_ESS, len(tail) / 3) * (tail**2).sum())


def _quantiles(values: Array, masses: Array) -> Array:
    low = values.min()
    cells = ((values - low) / _RESOLUTION).astype(np.intp)
    below = np.append(0, np.bincount(cells.ravel(), masses.ravel()).cumsum())
    return low + _RESOLUTION * np.interp(expit(_LOGITS), below / below[-1], np.arange(len(below)))


def _all_but(values: Array, bins: Array) -> Array:
    total = values.sum(axis=1, keepdims=True)
    return np.maximum(total - values[:, bins], 1e-14 * total)


def _directions(
    model: PopulationModel, bins: Array, efficiency: Array | None
) -> tuple[Matrix, Array]:
    """Return the columns of one detection that is flat across each bin, and the bins' selection."""
    layout, basis = model.layout, model.basis
    areas = basis.piece_weight * basis.areas[basis.piece_component] * layout.seen
    pieces = sparse.diags_array(np.append(areas, np.zeros(len(layout.fixed)))) @ layout.groups
    pieces, padding = sparse.csc_array(pieces)[:, bins], (0, len(layout.fixed))
    nominal = layout.piece_efficiency @ pieces[: len(areas)]
    drawn = nominal if efficiency is None else efficiency @ pieces[: len(areas)]
    tilt = sparse.diags_array(np.pad(layout.piece_tilt, padding))
    return sparse.csr_array(tilt @ pieces / nominal), drawn / pieces.sum(axis=0)


def _scores(
    model: PopulationModel, columns: Array, directions: Matrix
) -> list[tuple[Array, Array, Array, Array]]:
    """Return the last four fields of each bin's `_Line`."""
    sums, large = 0.0, []
    for block_sums, *block_large in model.term.rows.map(_block_scores, columns, directions):
        sums = sums + block_sums
        large.append(block_large)
    owner, weights, scores = map(np.concatenate, zip(*large, strict=True))
    owned = np.split(np.argsort(owner), np.bincount(owner, minlength=directions.shape[1]).cumsum())
    return [
        (first, second, weights[index], scores[index])
        for first, second, index in zip(*np.asarray(sums), owned[:-1], strict=True)
    ]


def _block_scores(
    block: Block, columns: Array, directions: Matrix
) -> tuple[Array, Array, Array, Array]:
    inverse = 1 / np.maximum(block.values @ columns.T, 1e-100)
    rises = block.values @ directions
    large = rises * (inverse.mean(axis=1) * np.minimum(block.weights, 1))[:, None] > _EXACT_ABOVE
    row, owner = large.nonzero()
    scores = (rises[row, owner][:, None] if len(row) else 0) * inverse[row]
    small = rises * (rises > 1e-100) - rises * large  # subnormal squares would be slow
    weighted = inverse * block.weights[:, None]
    sums = np.array([small.T @ weighted, (small * small).T @ (weighted * inverse)])
    return sums, owner, block.weights[row], scores
