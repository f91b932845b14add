"""The posterior as gradient samplers meet it: coordinates, a surrogate, and the exact term."""

from __future__ import annotations

from copy import copy

import numpy as np

from binference._types import Array
from binference.model import PopulationModel, squares
from binference.model.coordinates import Coordinates, rates_of
from binference.optimize.centre import find_centre
from binference.priors.base import slices
from binference.rows.compact import compacted
from binference.rows.surrogate import Surrogate
from binference.rows.term import DENSE_LIMIT, FixedRows
from binference.samplers.transfer import Transfer


class Target:
    """A `Density` that stands in for the posterior, and knows its own error.

    Parameters
    ----------
    model : PopulationModel
    surrogate_rows : int or None
        The size of the surrogate. By default it follows the problem, and may grow.
    rng : numpy.random.Generator
    """

    def __init__(
        self, model: PopulationModel, surrogate_rows: int | None, rng: np.random.Generator
    ) -> None:
        self.term = term = model.term
        self.adjustable = surrogate_rows is None
        self._size = surrogate_rows or surrogate_size(term)
        centre, precision = find_centre(term, model.blocks)
        white = rng.standard_normal((16, term.size))
        shifts = squares.times(white, squares.inverse_root(precision)) * centre.rates
        if model.surrogates:
            self.surrogate: Surrogate = model.surrogates[0].recentred(centre)
        else:
            self.surrogate = Surrogate(term, centre, shifts, self._rows_to_keep(), rng)
            if model.surrogates is not None:
                model.surrogates.append(self.surrogate)
        owned = zip(model.blocks, slices([block.size for block in model.blocks]), strict=True)
        frames = [block.frame(centre, own, self.surrogate) for block, own in owned]
        self.coordinates = Coordinates(frames, centre)
        self.transfer = Transfer(self.coordinates, term, centre)
        self.term = term if self.surrogate.exact else compacted(term)

    def value(self, x: Array) -> Array:
        """Return the log density under the surrogate."""
        return self.coordinates.value(self.surrogate, x)

    def force(self, x: Array) -> Array:
        """Return its gradient."""
        return self.coordinates.force(self.surrogate, x)

    def parameters(self, x: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the prior's hyperparameters, and the parameters of the inputs, by name."""
        return self.coordinates.hyperparameters(x), {}

    def error(self, log_rates: Array) -> Array:
        """Return the exact log-likelihood less the surrogate, in one pass over the rows."""
        if self.surrogate.exact:
            return np.zeros(len(log_rates))
        rates = rates_of(log_rates)
        return self.term.value(rates) - self.surrogate.value(rates)

    def improved(self, log_rates: Array, rng: np.random.Generator) -> Target:
        """Return the target with a better surrogate for the region of some posterior draws.

        A surrogate that was centred elsewhere is moved; one in the right place grows.
        """
        rates, centre, better = rates_of(log_rates), self.surrogate.centre, copy(self)
        middle = rates.mean(axis=0)
        offset, shifts = middle - centre.rates, rates - middle
        spread = np.vecdot(shifts @ centre.curvature, shifts).mean()
        if offset @ centre.curvature @ offset > spread:
            centre = self.term.expand(middle)
        else:
            better._size, shifts = 3 * self._size, rates - centre.rates
        better.surrogate = Surrogate(self.term, centre, shifts, better._rows_to_keep(), rng)
        return better

    def _rows_to_keep(self) -> int | None:
        worthwhile = not self.adjustable or surrogate_cost(self.term, self._size) < self.term.cost
        return self._size if worthwhile and self.term.size <= DENSE_LIMIT else None


def surrogate_size(term: FixedRows) -> int:
    """Return the number of rows with which a surrogate starts."""
    return max(192, 5 * term.size)


def surrogate_cost(term: FixedRows, n_rows: int) -> float:
    """Return the cost of a surrogate's gradient with its overheads, or the term's if it is less."""
    per_row = min(term.cost / max(1, len(term.rows)), term.size)
    cost = 2 * (per_row * n_rows + term.size**2 / 2)
    return min(cost, term.cost) if term.size <= DENSE_LIMIT else term.cost
