"""The posterior as gradient samplers meet it: coordinates, a surrogate, and the exact term."""

from __future__ import annotations

from copy import copy

import numpy as np

from binference._types import Array
from binference.model import PopulationModel, squares
from binference.model.charts import slices
from binference.model.coordinates import Coordinates, rates_of
from binference.optimize.centre import find_centre
from binference.rows.surrogate import Surrogate
from binference.rows.term import Expansion
from binference.samplers.transfer import Transfer


class Target:
    """A `Density` that stands in for the posterior, and knows its own error.

    Parameters
    ----------
    model : PopulationModel
    surrogate_rows : int or None
        The size of the surrogate. By default it follows the number of bins, and may grow.
    rng : numpy.random.Generator
    """

    def __init__(
        self, model: PopulationModel, surrogate_rows: int | None, rng: np.random.Generator
    ) -> None:
        self.term = term = model.term
        centre, precision = find_centre(term, model.blocks)
        self.adjustable = surrogate_rows is None
        self._root = squares.inverse_root(precision).T * centre.rates[:, None] if (
            precision.ndim == 2) else None
        self._size = surrogate_rows or first_size(term.size)
        self.surrogate = self._surrogate(centre, rng)
        owned = zip(model.blocks, slices([block.size for block in model.blocks]), strict=True)
        frames = [block.frame(centre, own, self.surrogate) for block, own in owned]
        self.coordinates = Coordinates(frames, centre)
        self.transfer = Transfer(self.coordinates, term, centre)

    def value(self, x: Array) -> Array:
        """Return the log density under the surrogate."""
        return self.coordinates.value(self.surrogate, x)

    def force(self, x: Array) -> Array:
        """Return its gradient."""
        return self.coordinates.force(self.surrogate, x)

    def error(self, log_rates: Array) -> Array:
        """Return the exact log-likelihood less the surrogate, in one pass over the rows."""
        if self.surrogate.exact:
            return np.zeros(len(log_rates))
        rates = rates_of(log_rates)
        return self.term.value(rates) - self.surrogate.value(rates)

    def improved(self, x: Array, rng: np.random.Generator) -> Target:
        """Return the target with a better surrogate for the region of the points `x`.

        A surrogate that was centred elsewhere is moved; one in the right place grows.
        """
        rates = rates_of(self.coordinates.log_rates(x))
        middle, centre = rates.mean(axis=0), self.surrogate.centre
        offset, scatter = middle - centre.rates, rates - middle
        spread = np.mean(np.sum(scatter @ centre.curvature * scatter, axis=1))
        better = copy(self)
        if offset @ centre.curvature @ offset > spread:
            centre = self.term.expand(middle)
        else:
            better._size = 3 * self._size
        better._root = scatter.T / np.sqrt(len(scatter))
        better.surrogate = better._surrogate(centre, rng)
        return better

    def _surrogate(self, centre: Expansion, rng: np.random.Generator) -> Surrogate:
        n_rows, size = len(self.term.rows), self.term.size
        cost = (self.term.cost / max(1, n_rows) * self._size + size**2 / 2) if n_rows else 0
        worthwhile = not self.adjustable or self.term.cost > 2 * cost
        if self._root is None or not worthwhile:
            return Surrogate(self.term, centre, np.zeros(0), None, rng)
        return Surrogate(self.term, centre, self._root, self._size, rng)


ROWS_PER = 5
def first_size(n_rates: int) -> int:
    """Return the rows with which a surrogate starts."""
    return max(256, int(ROWS_PER * n_rates))
