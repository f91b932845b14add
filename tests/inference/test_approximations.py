import pickle

import h5py
import numpy as np
import pytest
from agreement import Z_LIMIT, dirichlet, limit, worst_z, z_limit
from scipy import sparse, stats
from scipy.special import softmax

import binference as bf
from binference import Dirichlet, GammaRates, Likelihoods, PopulationModel, infer
from binference.inference import VB, Bootstrap
from binference.priors import GeneralizedDirichlet
from binference.rows.replicates import Replicate
from binference.validation import exact_posterior

SELECTION = {"selection": [0.9, 0.4, 0.2], "selection_mode": "on_truth"}


def rows(rng, n=60, width=0.7):
    seen = rng.normal(rng.choice(3, n, p=[0.6, 0.35, 0.05]), width)
    return np.exp(-0.5 * ((seen[:, None] - np.arange(3)) / width) ** 2)


def laplace_z(data, prior, exact, rng, **options):
    return worst_z(
        infer(
            data, prior, method="laplace", n_samples=4000, rng=rng, check=False, **options
        ).chains,
        exact,
    )


@pytest.mark.parametrize("extras", [{}, SELECTION], ids=["plain", "selection"])
@pytest.mark.parametrize(
    "prior", [Dirichlet(1), Dirichlet(0.3), GeneralizedDirichlet(2, 1)], ids=repr
)
def test_laplace_matches_quadrature(rng, prior, extras):
    data = Likelihoods(rows(rng), **extras)
    assert laplace_z(data, prior, exact_posterior(data, prior, 64), rng) < z_limit(3, 6)


def test_laplace_under_another_prior_would_be_caught(rng):
    data = Likelihoods(rows(rng))
    assert laplace_z(data, Dirichlet(1.5), exact_posterior(data, Dirichlet(1), 64), rng) > Z_LIMIT


def test_the_exact_weights_mend_a_poor_surrogate(rng, monkeypatch):
    from binference.rows.surrogate import Surrogate

    data = Likelihoods(rows(rng, 1500))
    exact, honest = exact_posterior(data, Dirichlet(1), 64), Surrogate.value
    tilt = 0.3 / (1500 * exact.std[0])
    monkeypatch.setattr(
        Surrogate, "value", lambda self, r: honest(self, r) + tilt * (r[:, 0] - r[:, 1])
    )
    result = infer(data, Dirichlet(1), method="laplace", n_samples=4000, rng=rng)
    error = exact.std * np.sqrt(1 / result.info["ess"] + 1 / 4000)
    assert (np.abs(result.mean - exact.mean) / error).max() < limit(3)
    assert result.info["ess"] < 3600


def test_laplace_says_when_it_is_approximate(rng):
    data = Likelihoods(rows(rng))
    good = infer(data, Dirichlet(1), method="laplace", rng=rng)
    assert (good.check(), good.approximate, good.converged) == ([], False, True)
    assert 400 < good.diagnostics["ess_bulk"].min() <= 1000
    with pytest.warns(bf.ApproximationWarning, match="not been checked"):
        assert infer(data, method="laplace", importance=False, rng=rng).approximate
    twins = Likelihoods(np.ones((1, 40)), weights=[500])
    with pytest.warns(bf.ApproximationWarning, match="k-hat"):
        bad = infer(
            twins, Dirichlet(0.01), method="laplace", n_samples=200, n_proposals=2000, rng=rng
        )
    assert "APPROXIMATE" in repr(bad)
    assert "k-hat" in str(bad.summary())


@pytest.mark.slow
def test_laplace_carries_hyperparameters_and_backgrounds(rng):
    table, prior, n = rows(rng, 400), bf.LogisticRandomWalk(1), 100_000
    data = Likelihoods(
        table, bf.Bins(np.arange(4.0)), background=bf.Background(0.1, count=20, sd=4)
    )
    result = infer(data, prior, method="laplace", n_samples=2000, rng=rng, check=False)

    # Importance sampling from the prior. The total's own is improper, so it is tilted by t**385.
    fractions, outliers = prior.bind(data.bins).sample(n, rng), rng.gamma(25, 0.8, n)
    totals = rng.gamma(385.5, size=n)
    logs = sum(np.log(totals * (fractions @ row) + 0.1 * outliers) for row in table)
    weights = softmax(logs - outliers - 385 * np.log(totals))
    mean = weights @ fractions
    error = np.sqrt(weights**2 @ (fractions - mean) ** 2 + result.std**2 / result.info["ess"])
    assert (np.abs(result.mean - mean) / error).max() < limit(3)
    assert (np.abs(data.stack() - mean) / error).max() > limit(3)
    assert result.monitored[3:] == ["total", "background background", "scale"]


@pytest.mark.parametrize("prior", [Dirichlet(2), GammaRates(2, 0.1)], ids=repr)
def test_vb_is_exact_for_exact_measurements(rng, prior):
    counts = np.array([12, 5, 1])
    with pytest.warns(bf.ApproximationWarning, match="too narrow"):
        result = infer(Likelihoods(np.eye(3), weights=counts), prior, method="vb", rng=rng)

    assert worst_z(result.chains, dirichlet(2 + counts)) < Z_LIMIT
    assert worst_z(result.chains, dirichlet(1 + counts)) > Z_LIMIT
    assert "APPROXIMATE" in repr(result)
    assert str(result.summary()).startswith("Approximate")


@pytest.mark.parametrize(
    "extras",
    [SELECTION, {"background": bf.Background(0.1, count=400, sd=20)}],
    ids=["selection", "background"],
)
@pytest.mark.parametrize(
    "prior", [Dirichlet(1), GammaRates(1), GeneralizedDirichlet(2, 3)], ids=repr
)
def test_vb_centres_on_the_mode_of_a_large_catalogue(rng, prior, extras):
    model = PopulationModel(Likelihoods(rows(rng), weights=np.full(60, 100), **extras), prior)
    result, mode = VB(model, rng=rng).run(check=False), bf.inference.MAP(model).run()
    assert result.converged
    np.testing.assert_allclose(result.mean, mode.rho, atol=0.005)
    assert result.total.mean() == pytest.approx(mode.total, rel=0.01)


def test_accelerated_vb_ends_where_plain_updates_do(rng):
    model = PopulationModel(Likelihoods(rows(rng, 300, 1.2), **SELECTION), Dirichlet(1))
    fast, plain = (VB(model, **o).run(1, check=False) for o in ({"tol": 1e-7}, {"n_iter": 600}))
    np.testing.assert_allclose(fast.info["mean"], plain.info["mean"], atol=1e-5)
    assert fast.info["n_iter"] < 30
    assert not VB(model, max_iter=1).run(1, check=False).converged


def test_vb_matches_rail(data):
    with h5py.File(data / "photoz_dc2" / "flexzboost.hdf5") as file:
        table = file["data/yvals"][:].astype(float) + 1e-15
    with h5py.File(data / "photoz_dc2" / "flexzboost_rail_varinf.hdf5") as file:
        rail = file["data/yvals"][:].ravel()
    result = infer(Likelihoods(table), Dirichlet(1), method="vb", n_iter=100, check=False)
    np.testing.assert_allclose(result.info["mean"], rail / rail.sum(), rtol=0, atol=1e-8)


@pytest.mark.parametrize("scheme", ["nonparametric", "bayesian"])
@pytest.mark.parametrize("prior", [None, GammaRates(1, 0)], ids=repr)
def test_the_bootstrap_resamples_objects_not_rows(rng, scheme, prior):
    counts, n = np.array([300, 100]), 400
    data = Likelihoods(np.eye(2), weights=counts)
    result = infer(data, prior, method="bootstrap", scheme=scheme, n_samples=n, rng=rng)
    ratios = result.std[0] / np.sqrt(0.75 * 0.25 / 400), result.total.std() / 20
    assert np.abs(np.subtract(ratios, 1)).max() * np.sqrt(2 * n) < limit(8)
    assert "SAMPLING DISTRIBUTION" in repr(result)
    assert "not a posterior" in str(result.summary())


@pytest.mark.parametrize("prior", [None, Dirichlet(2), GeneralizedDirichlet(3, 12)], ids=repr)
@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_each_replicate_is_the_fit_of_its_catalogue(rng, seed, prior, store):
    table = rows(rng)
    model = PopulationModel(Likelihoods(store(table), **SELECTION), prior)
    result, twin = Bootstrap(model, tol=1e-9, rng=seed).run(4), Bootstrap(model, rng=seed)
    for replicate in result.samples:
        weights = twin._weights()
        assert Replicate(model.term, weights).total == pytest.approx(60)
        alone = infer(Likelihoods(table, weights=weights.round(), **SELECTION), prior, method="map")
        np.testing.assert_allclose(replicate, alone.rho, atol=1e-6)


def test_an_empty_bin_gets_a_profile_limit(rng):
    result = infer(
        Likelihoods(np.eye(3)[:2], weights=[60, 40]), method="bootstrap", n_samples=20, rng=rng
    )
    expected = -np.expm1(
        -stats.chi2.ppf(0.95, 1) / 2 / 100
    )  # where (1 - rho)**100 has fallen so far
    table = pickle.loads(pickle.dumps(result)).summary(0.95)
    assert table["upper"][2] == pytest.approx(expected, rel=0.01)
    assert table["status"].tolist() == ["", "", "limit"]
