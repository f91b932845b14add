import matplotlib.pyplot as plt
import numpy as np
import pytest
from agreement import limit
from numpy.testing import assert_allclose

from binference import Dirichlet, Likelihoods, Selection, infer

COUNTS, SCALES = np.array([12, 7, 4]), np.array([5, 0.1, 30])


@pytest.fixture(scope="module")
def az(need):
    return need("arviz")


@pytest.fixture
def result(az, rng):
    selection = Selection(np.full(3, 0.5), "on_measurement")
    lk = Likelihoods(np.diag(SCALES), weights=COUNTS, selection=selection)
    return infer(lk, Dirichlet(2), method="nuts", rng=rng)


def test_loo_is_that_of_the_conjugate_posterior(az, result):
    exact = COUNTS @ np.log(SCALES / 0.5 * (COUNTS + 1) / (COUNTS.sum() + 5))
    loo = az.loo(result.to_datatree())
    # To first order, the error of the sum is that of the mean of the normalised inverse densities.
    inverse = 1 / result.samples
    error = (inverse / inverse.mean(axis=0) @ COUNTS).std() / np.sqrt(
        result.diagnostics["ess_tail"].min()
    )
    assert loo.n_data_points == COUNTS.sum()
    assert abs(loo.elpd - exact) < limit(1) * error < loo.p / 3


@pytest.mark.filterwarnings("ignore::FutureWarning")  # ArviZ's own use of xarray
def test_arviz_summarises_and_plots(az, result):
    tree = result.to_datatree()
    table = az.summary(tree, var_names="fractions", round_to="none")
    assert_allclose(table["mean"], result.mean)
    assert_allclose(np.ravel(az.bfmi(tree)["energy"]), result.diagnostics["ebfmi"], rtol=0.1)
    forest = az.plot_forest(tree, var_names="fractions", combined=True, backend="matplotlib")
    assert forest.viz["figure"].item().axes
    plt.close("all")
