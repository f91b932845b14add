"""Tables, limits and merged bins for each kind of model and engine, fitted and loaded."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import binference as bi
from binference.priors.mixture import MixturePrior

BINS, COUNTS = bi.Bins.linear(0, 4, 4), [60, 40, 0, 0]
SEEN = bi.Selection([0.9, 0.5, 0.5, 0.5], "on_truth")
DEPTH = bi.Systematic("depth", bi.Selection([0.9, 0.55, 0.5, 0.5], "on_truth"))
MIXTURE = MixturePrior([bi.Dirichlet(0.1), bi.Dirichlet(0.3)])


def counted(bins=BINS, **options):
    return bi.Likelihoods(np.eye(4), bins, weights=COUNTS, selection=SEEN, **options)


def measured(basis):
    x = np.linspace(0.3, 1.7, 100)
    return bi.Likelihoods.from_gaussian(x, 0.1, basis, selection=SEEN)


def unfolded():
    """Half of the objects are detected, and a tenth of those cross between the first two bins."""
    true = np.repeat(BINS.centers, 4000)
    seen = np.where((np.arange(len(true)) % 20 == 0) & (true < 2), 2 - true, true)
    seen[1::2] = np.nan
    return bi.Likelihoods.from_binned(bi.Response.from_events(true, seen, BINS, BINS), COUNTS)


CASES = {
    "tallied response": lambda: (unfolded(), {}),
    "laplace": lambda: (counted(), {"method": "laplace"}),
    "vb": lambda: (counted(), {"method": "vb"}),
    "bootstrap": lambda: (counted(), {"method": "bootstrap", "n_samples": 50}),
    "rates": lambda: (counted(), {"prior": bi.GammaRates()}),
    "hierarchical": lambda: (counted(), {"prior": bi.HierarchicalDirichlet()}),
    "mixture": lambda: (counted(), {"prior": MIXTURE}),
    "background": lambda: (counted(background=bi.Background(0.01, count=1, sd=1)), {}),
    "systematic": lambda: (counted(), {"systematics": DEPTH}),
    "fractional": lambda: (measured(BINS).with_weights(np.linspace(0.9, 1.1, 100), True), {}),
    "fine basis": lambda: (measured(bi.Basis(BINS, resolution=2)), {}),
    "linear basis": lambda: (measured(bi.Basis(BINS, order=1)), {}),
    "cube": lambda: (counted(bi.Bins.grid([0, 1, 2], [0, 1], [0, 1, 2])), {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_an_empty_bin_is_limited_to_about_three_detections(case, tmp_path):
    rows, options = CASES[case]()
    fitted = bi.infer(rows, rng=0, check=False, **options)
    fitted.save(tmp_path / "fit.npz")
    loaded = bi.load(tmp_path / "fit.npz")
    for result in (fitted, loaded, loaded.rebin([0, 0, 1, 1])):
        table = result.summary(0.9, "rates")
        assert table["status"][-1] == "limit"
        detections = 0.5 * table["upper"][-1]
        # The profile likelihood gives 1.35 for 3, and a basis may add its neighbour's share.
        assert (1.3 if case == "bootstrap" else 2.8) < detections < 4.5
        assert_allclose(result.upper_limit(0.95, "rates")[-1], table["upper"][-1])
    assert loaded._input_problems() == fitted._input_problems() == []
    assert str(loaded.summary()) == str(fitted.summary())
