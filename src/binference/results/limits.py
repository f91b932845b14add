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
from binference.priors.simplex import normalised
from binference.rows.store import Block

TABULATED = ("fractions", "rates", "selected")
_LOGITS = np.linspace(-12, 12, 65)  # of the levels at which limits are tabulated
_NODES = 64
_POINTS = 1 << 15  # nodes times bins times draws, at once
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
        logs = _at_level(self.table[:, TABULATED.index(quantity)], level)
        return np.exp(logs) if quantity == "rates" else expit(logs)


def concentrations(model: PopulationModel) -> Array | None:
    """Return the ``alpha`` of each bin under a Dirichlet or Gamma prior."""
    prior = model.bound_prior
    if isinstance(prior, BoundDirichlet | BoundGamma):
        return np.asarray(model.layout.masses @ prior.exponents)
    return None


def tilted(draws: Array, powers: Array) -> Array:
    """Return weights in proportion to ``draws**powers``; zero in a column that underflows."""
    top = draws.max(axis=0)
    scale = np.maximum(top, 1e-100)
    # Squares of smaller weights would be subnormal, and slow.
    return (np.maximum(draws, 1e-100 * scale) / scale) ** powers * (top > 1e-100)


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
        log_rates = normalised(log_rates) + np.log(totals + 1e-100)
    rates = rates_of(log_rates)
    own, selection = rates[:, : layout.size], layout.efficiencies(efficiency)
    true, detected = layout.to_bins(own / selection), layout.to_bins(own, layout.detected)
    directions, seen = _directions(model, bins, efficiency)
    sums, owner, weights, scores = _scores(model, layout.design(rates), directions)
    x, offsets = detected[:, bins], rng.permutation(len(rates)) / len(rates)
    by_draw = x, np.broadcast_to(seen, x.shape), _all_but(true, bins), _all_but(detected, bins)
    fields = np.array([*(each.T for each in by_draw), *sums])
    prior, step = _prior_of(model, bins, power), max(1, _POINTS // (_NODES * len(rates)))
    for start in range(0, len(bins), step):
        part, some = slice(start, start + step), slice(*owner.searchsorted([start, start + step]))
        lines = _Lines._make([*fields[:, part], owner[some] - start, weights[some], scores[some]])
        table[part], rough[part] = _tabulate(lines, prior.of(part), offsets, worth)
    return Limits(bins, table, rough)


def sampled_table(fractions: Array, rates: Array, selected: Array) -> Array:
    """Return one bin's part of `Limits.table`, from its draws under the new prior."""
    table = np.quantile([fractions, rates, selected], expit(_LOGITS), axis=1).T.clip(1e-300)
    odds = logit(table[::2].clip(max=1 - 1e-16))
    return np.array([odds[0], np.log(table[1]), odds[1]])


class _Lines(NamedTuple):
    """Some bins in each draw, as arrays of shape (bins, draws).

    An object's score is the relative rise of its likelihood with x.
    """

    x: Array
    selection: Array
    true_others: Array
    detected_others: Array
    first: Array  # the weighted sum of the small scores
    second: Array  # and that of their squares
    owner: Array  # the bin of each large score
    weights: Array  # of their objects
    scores: Array  # of shape (large scores, draws)

    def log_likelihood(self, x: Array) -> Array:
        """Return the change in the log-likelihood at `x`, of shape (nodes, bins, draws).

        The objects with small scores stand in as equal ones with the same two sums.
        """
        step, typical = x - self.x, self.second / np.maximum(self.first, 1e-300) + 1e-30
        logs = self.first / typical * np.log1p(np.maximum(step * typical, -1 + 1e-15)) - step
        for k, weight, score in zip(self.owner, self.weights, self.scores, strict=True):
            logs[:, k] += weight * np.log(np.maximum(1 + step[:, k] * score, 1e-15))
        return logs

    def reach(self, worth: float) -> Array:
        """Return an x beyond which the likelihood is negligible."""
        n, second = np.bincount(self.owner, self.weights, len(self.x))[:, None], self.second + 1e-30
        peak = np.maximum(self.first - 1, 0) * self.first / second
        exponential = (25 * worth + 2 * n) / np.maximum(1 - self.first, 1e-30)
        gaussian = (8 * np.sqrt(worth) + 2 * np.sqrt(n)) / np.sqrt(second) + 25 * worth + 2 * n
        return self.x + 2 * peak + np.minimum(exponential, gaussian)


class _Prior(NamedTuple):
    """The density of log x: ``x**alpha * true**-degree * detected**power * exp(-rate * x / S)``."""

    alpha: Array | None  # of shape (bins, 1), as is the rate
    rate: Array
    degree: float = 0.0
    power: float = 0.0

    def of(self, part: slice) -> _Prior:
        """Return the prior of some of the bins."""
        alpha = None if self.alpha is None else self.alpha[part]
        return self._replace(alpha=alpha, rate=self.rate[part])


def _prior_of(model: PopulationModel, bins: Array, power: float) -> _Prior:
    prior, shares, zero = model.bound_prior, model.layout.masses[bins], np.zeros((len(bins), 1))
    if isinstance(prior, BoundDirichlet):
        return _Prior((shares @ prior.alpha)[:, None], zero, prior.degree, power)
    if isinstance(prior, BoundGamma):
        rate = shares @ prior.rate / shares.sum(axis=1)
        return _Prior((shares @ prior.shape)[:, None], rate[:, None])
    return _Prior(None, zero)


def _tabulate(line: _Lines, prior: _Prior, offsets: Array, worth: float) -> tuple[Array, Array]:
    """Integrate over log x, on a grid that is shifted from draw to draw."""
    balance = line.selection * line.true_others  # the x at which the bin holds half of all
    decay = 1 / worth + prior.degree / balance + prior.rate / line.selection
    low, high = np.log(1e-3 / decay), np.log(line.reach(worth))
    step = (high - low) / (_NODES - 1)
    log_x = low + step * (np.arange(_NODES)[:, None, None] + offsets)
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
    values = [log_x - np.log(unit) for unit in units]
    table = np.stack([_quantiles(each, masses) for each in values], axis=1)
    tail = (masses * (values[0] > _at_level(table[:, 0], 0.95)[:, None])).sum(axis=0)
    return table, tail.sum(1) ** 2 < min(_LEAST_ESS, len(offsets) / 3) * (tail**2).sum(1)


def _quantiles(values: Array, masses: Array) -> Array:
    """Return each bin's quantiles, from a histogram of its nodes in all draws."""
    low = values.min(axis=(0, 2))[:, None]
    cells = ((values - low) / _RESOLUTION).astype(np.intp)
    ends = np.arange(cells.max() + 2)
    cells += 1 + len(ends) * np.arange(len(low))[:, None]
    below = np.bincount(cells.ravel(), masses.ravel(), len(low) * len(ends))
    rows, levels = below.reshape(len(low), -1).cumsum(axis=1), expit(_LOGITS)
    return low + _RESOLUTION * np.array([np.interp(levels * row[-1], row, ends) for row in rows])


def _at_level(rows: Array, level: float) -> Array:
    """Interpolate each row of a table."""
    nodes = np.arange(len(_LOGITS))
    return rows @ np.maximum(1 - abs(nodes - np.interp(logit(level), _LOGITS, nodes)), 0)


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


def _scores(model: PopulationModel, columns: Array, directions: Matrix) -> tuple[Array, ...]:
    """Return the two sums of `_Lines`, and its last three fields in the order of the bins."""
    sums, large = model.term.rows.sum(_block_scores, columns, directions)
    owner, weights, scores = map(np.concatenate, zip(*large, strict=True))
    order = np.argsort(owner)
    return sums, owner[order], weights[order], scores[order]


def _block_scores(
    block: Block, columns: Array, directions: Matrix
) -> tuple[Array, list[tuple[Array, Array, Array]]]:
    inverse, weights = block.values @ columns.T, block.weights[:, None]
    np.reciprocal(np.maximum(inverse, 1e-100, out=inverse), out=inverse)
    rises = block.values @ directions
    large = rises * (inverse.mean(axis=1, keepdims=True) * np.minimum(weights, 1)) > _EXACT_ABOVE
    row, owner = large.nonzero()
    scores = (rises[row, owner][:, None] if len(row) else 0) * inverse[row]
    small = rises * (rises > 1e-100) - rises * large  # subnormal squares would be slow
    first = (small * weights).T @ inverse
    second = (small * small * weights).T @ np.square(inverse, out=inverse)
    return np.array([first, second]), [(owner, block.weights[row], scores)]
