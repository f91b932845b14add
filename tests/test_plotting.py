"""What the figures draw."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from binference import Bins, Likelihoods, PopulationModel, PopulationResult, infer, plotting


@pytest.mark.parametrize(("quantity", "scale"), [("fractions", 2), ("density", 2), ("rates", 1)])
def test_the_truth_is_normalised_over_the_bins_that_are_seen(quantity, scale):
    bins, unknown = Bins([0, 1, 3, 7]), np.array([False, False, True])
    truth = np.array([0.2, 0.3, 0.5])
    bands = plotting.Bands(np.ones((5, 3)), np.zeros(3, bool), unknown, quantity)
    ax = plotting.population(bins, bands, Figure().subplots(), truth=truth)
    volumes = bins.volumes if quantity == "density" else 1
    assert_allclose(ax.patches[-1].get_data().values, scale * truth / volumes)


def test_an_estimate_is_drawn_with_the_stack_and_the_truth():
    rows = Likelihoods([[1, 0], [1, 1]], Bins([0, 1, 3]), weights=[30, 10])
    ax = infer(rows, method="map").plot(ax=Figure().subplots(), stack=True, truth=[0.6, 0.4])
    masses = {patch.get_label(): patch.get_data().values * [1, 2] for patch in ax.patches}
    assert_allclose(masses["estimate"], [1, 0], atol=1e-6)
    assert_allclose(masses["stack"], rows.stack())
    assert_allclose(masses["truth"], [0.6, 0.4])


def test_an_object_among_categories_is_drawn_with_its_posterior():
    result = PopulationResult.from_samples(PopulationModel(Likelihoods([[1, 3]])), [[0.9, 0.1]])
    ax = result.plot_individual(0, ax=Figure().subplots())
    assert_allclose([bar.get_width() for bar in ax.patches], [0.75, 0.25])
    assert_allclose(ax.lines[0].get_xdata(), [0.25, 0.75])
