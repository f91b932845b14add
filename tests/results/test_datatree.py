import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from binference import (
    Background,
    Basis,
    Bins,
    Dirichlet,
    Likelihoods,
    LogisticRandomWalk,
    Response,
    Selection,
    Systematic,
    infer,
    load,
)
from binference.results import datatree
from binference.rows import limits

pytest.importorskip("xarray")

TABLE = np.array([[5, 2, 0.5], [0.03, 0.1, 0.05], [0, 20, 100], [1, 1, 1]])
WEIGHTS, EFFICIENCY = np.array([12, 7, 4, 1]), np.array([1, 0.7, 0.4])


def fit(lk, prior=None, **options):
    return infer(lk, prior, n_samples=20, check=False, rng=0, **options)


def catalogue(form=np.array):
    return Likelihoods(form(TABLE), weights=WEIGHTS, selection=Selection(EFFICIENCY, "on_truth"))


@pytest.fixture(scope="module")
def result():
    return fit(catalogue(), Dirichlet(2))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_each_copy_has_its_density_given_detection(form):
    result = fit(catalogue(form))
    tree, rho = result.to_datatree(thin=3), result.chains[:, ::3]
    expected = np.log(rho @ (TABLE * EFFICIENCY).T / (rho @ EFFICIENCY)[..., None])
    assert_array_equal(tree.posterior["fractions"], rho)
    assert_allclose(tree.log_likelihood["data"], expected.repeat(WEIGHTS, axis=-1), atol=1e-12)
    assert_allclose(tree.log_likelihood["data"].sum("object"), result.model.log_likelihood(rho))
    assert_array_equal(np.bincount(tree.log_likelihood["row"]), WEIGHTS)
    assert tree.sample_stats["diverging"].shape == rho.shape[:2]


def test_under_uncertain_inputs_the_measured_bins_share_all_probability(rng):
    bins, true = Bins.linear(0, 3, 3), rng.uniform(0, 3, 600)
    nominal, up = (Response.from_events(true, rng.normal(true + s, 0.3), bins) for s in (0, 0.05))
    lk = Likelihoods.from_binned(
        nominal, [40, 90, 70], background=Background.from_template(1, count=20, sd=3)
    )
    result = fit(lk, LogisticRandomWalk(), systematics=Systematic("shift", up))
    tree = result.to_datatree()
    assert_allclose(
        np.exp(tree.log_likelihood["data"][..., [0, 40, 130]]).sum("object"), 1, rtol=1e-5
    )
    assert_array_equal(
        tree.posterior["systematics"].sel(systematic="shift").values.ravel(),
        result.nuisances["shift"],
    )
    assert {"background", "rates", "total", *result.hyperparameters} <= set(tree.posterior)


def test_on_a_basis_its_mean_is_the_predictive_density(rng):
    lk = Likelihoods.from_gaussian(rng.uniform(1, 2, 30), 0.2, Basis(Bins.linear(0, 3, 3), order=1))
    result = fit(lk, corrections=False)
    mean = np.exp(result.to_datatree().log_likelihood["data"]).mean(["chain", "draw"])
    assert_allclose(np.log(mean), result.log_predictive(lk))


def test_unknown_bins_are_left_out():
    selection = Selection([1, 0, 1], "on_truth")
    lk = Likelihoods(TABLE, Bins.categories(["a", "b", 3]), selection=selection)
    posterior = fit(lk).to_datatree().posterior
    assert (posterior["bin"].values.tolist(), posterior.attrs["unknown_bins"]) == (
        ["a", "3"],
        ["b"],
    )


def test_a_loaded_result_has_the_log_likelihood_once_attached(result, tmp_path):
    result.save(tmp_path / "fit.npz")
    loaded = load(tmp_path / "fit.npz")
    tree = loaded.to_datatree()
    assert tree.posterior.equals(result.to_datatree().posterior)
    assert "log_likelihood" not in tree
    with pytest.raises(ValueError, match="attach"):
        loaded.to_datatree(log_likelihood=True)
    assert loaded.attach(catalogue()).to_datatree().equals(result.to_datatree())


def test_its_memory_is_bounded(result, monkeypatch):
    monkeypatch.setattr(datatree, "UNASKED_ENTRIES", 100)
    assert "log_likelihood=True" in result.to_datatree().attrs["no_log_likelihood"]
    assert "log_likelihood" in result.to_datatree(log_likelihood=True)
    monkeypatch.setattr(limits, "MAX_ENTRIES", 100)
    with pytest.raises(ValueError, match="thin="):
        result.to_datatree(log_likelihood=True)


def test_fractional_weights_have_no_log_likelihood():
    result = fit(Likelihoods(TABLE, weights=WEIGHTS / 2, fractional_weights=True))
    assert "fractional" in result.to_datatree().attrs["no_log_likelihood"]
