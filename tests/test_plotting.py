"""What the figures draw."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from binference import Bins, plotting


@pytest.mark.parametrize(("quantity", "scale"), [("fractions", 2), ("density", 2), ("rates", 1)])
def test_the_truth_is_normalised_over_the_bins_that_are_seen(quantity, scale):
    bins, unknown = Bins([0, 1, 3, 7]), np.array([False, False, True])
    truth = np.array([0.2, 0.3, 0.5])
    bands = plotting.Bands(np.ones((5, 3)), np.zeros(3, bool), unknown, quantity)
    ax = plotting.population(bins, bands, Figure().subplots(), truth=truth)
    volumes = bins.volumes if quantity == "density" else 1
    assert_allclose(ax.patches[-1].get_data().values, scale * truth / volumes)
