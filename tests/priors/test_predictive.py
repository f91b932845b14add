import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import binference as bi
from binference.plotting import prior_predictive


def test_the_median_is_that_of_the_density(rng):
    ax = prior_predictive(bi.Dirichlet([2, 6]), bi.Bins([0, 1, 3]), 20_000, rng, ax=Figure().gca())
    median, *draws = (patch.get_data().values for patch in ax.patches)
    assert median == pytest.approx(stats.beta([2, 6], [6, 2]).median() / [1, 2], abs=0.007)
    assert np.array(draws) @ [1, 2] == pytest.approx([1, 1, 1])


def test_a_model_brings_the_default_prior_and_its_unseen_bins():
    model = bi.PopulationModel(
        bi.Likelihoods([[1, 0, 0.5]], selection=[1, 0, 1], selection_mode="on_truth")
    )
    ax = prior_predictive(model, ax=Figure().gca(), rng=0)
    assert "cannot be seen" in ax.get_legend_handles_labels()[1]
    with pytest.raises(ValueError, match="pass the model"):
        prior_predictive(model.bound_prior, model.bins)
    with pytest.raises(TypeError, match="its bins"):
        prior_predictive(bi.Dirichlet(1))


def test_vague_rates_get_a_log_axis():
    prior, bins = bi.LogisticGP(rates=True), bi.Bins.linear(0, 1, 8)
    ax = prior_predictive(prior, bins, ax=Figure().gca(), rng=0)
    assert (ax.get_ylabel(), ax.get_yscale()) == ("expected number", "log")
