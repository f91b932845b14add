"""Bad arguments to bins, measures and densities are refused with their cause."""

import numpy as np
import pytest
from scipy import stats

from binference import Basis, Bins, Density, Measure

LINE, GRID, CLASSES = Bins([0, 1, 2]), Bins.grid([0, 1, 2], [0, 1, 2, 3]), Bins.categories(2)

REFUSED = {
    "at least one axis": Bins.grid,
    "names has 1 entries for 2 axes": lambda: Bins.grid([0, 1], [0, 1], names="x"),
    "list of labels in order": lambda: Bins.categories({"a", "b"}),
    r"shape \(..., 2\) on this grid": lambda: GRID.index([1, 2, 3]),
    "end in the grid's shape": lambda: GRID.flatten(np.ones((3, 2))),
    "end in an axis of K = 6": lambda: GRID.unflatten(np.ones(5)),
    "factor has 3 entries for 2 axes": lambda: GRID.refine([2, 2, 2]),
    "extent needs ordered bins": lambda: CLASSES.extent,
    "one number for each label": lambda: CLASSES.per_bin({0: [1, 2], 1: [3, 4]}),
    "order must be 0": lambda: Basis(LINE, order=2),
    "two functions": lambda: Measure(np.log, "exp"),
    "lo < hi": lambda: Measure.from_density(np.exp, 1, 0),
    "measure must be 'linear'": lambda: Bins([0, 1], measure=2),
    "must be positive": lambda: Bins([0, 2], measure=lambda z: 1 - z),
    "no bins or points": lambda: Density.coerce([1, 2], None),
    "for 3 points": lambda: Density.from_points([0, 1, 2], [1, 1]),
    "distribution of one variable": lambda: Density.coerce(stats.norm(), GRID).masses(GRID),
    "cannot be moved": lambda: Density.coerce([1, 2], LINE).masses(GRID),
    "single density": lambda: Density.coerce([stats.norm([0, 1]), stats.norm()], LINE),
    "row of them for each object": lambda: Density.coerce(np.ones((4, 3)), LINE),
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_error_names_the_cause(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSED[message]()
