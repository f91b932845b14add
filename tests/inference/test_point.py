import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special

import binference as bf
from binference import Dirichlet, GammaRates, Likelihoods, PopulationModel, infer
from binference.diagnostics import kkt_gap
from binference.inference import EM, MAP
from binference.priors import GeneralizedDirichlet

SELECTION = {"selection": [0.9, 0.5, 0.3, 0.1], "selection_mode": "on_truth"}
EXTRAS = {
    "plain": {},
    "on truth": SELECTION,
    "on measurement": SELECTION | {"selection_mode": "on_measurement"},
    "background": SELECTION | {"background": bf.Background(0.1, count=30, sd=5)},
    "fixed background": {"background": bf.Background(0.1, count=30)},
}
PRIORS = [None, Dirichlet([2, 1.5, 3, 40]), GammaRates(2, 0.01), GeneralizedDirichlet(3, 12)]


def rows(rng, n=200, k=4, width=0.8):
    seen = rng.normal(rng.integers(k, size=n), width)
    return np.exp(-0.5 * ((seen[:, None] - np.arange(k)) / width) ** 2)


def plain_gap(table, rho):
    return ((table / (table @ rho)[:, None]).mean(axis=0)).max() - 1


def density(model, estimate):
    """The objective from the model's public densities, with a flat prior on a free total."""

    def value(point):
        prior = (
            0.0
            if estimate.info["space"] is None
            else model.bound_prior.log_density(
                point[:4] / (point[:4].sum() if model.bound_prior.kind == "fractions" else 1)
            )
        )
        backgrounds = [part.gamma for part in model.layout.backgrounds if part.fixed is None]
        for (shape, rate), count in zip(backgrounds, point[4:], strict=True):
            prior += (shape - 1) * np.log(count) - rate * count
        return model.log_likelihood(point) + prior

    return value


@pytest.mark.parametrize("extras", EXTRAS)
@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_solvers_agree_with_a_general_optimiser(rng, prior, extras):
    model = PopulationModel(Likelihoods(rows(rng), **EXTRAS[extras]), prior)
    fast, slow = MAP(model).run(), EM(model).run()
    value, to_point = density(model, fast), np.exp if model.has_total else special.softmax
    best = optimize.minimize(lambda y: -value(to_point(y)), np.ones(len(fast.value)), jac="3-point")
    for estimate in (fast, slow):
        assert estimate.converged
        assert value(estimate.value) >= -best.fun - 200 * 1e-8  # what the certificate promises
        np.testing.assert_allclose(
            estimate.value, to_point(best.x), rtol=1e-3, atol=1e-6 * fast.value.sum()
        )
        assert kkt_gap(model, estimate.value) <= 1.01e-8


@pytest.mark.parametrize("extras", EXTRAS)
@pytest.mark.parametrize(
    "prior", [Dirichlet(0.2), GammaRates(0.5, 0.01), GeneralizedDirichlet(0.5, 2)], ids=repr
)
def test_the_unconstrained_mode_is_that_of_the_public_density(rng, prior, extras):
    model = PopulationModel(Likelihoods(rows(rng), **EXTRAS[extras]), prior)
    estimate, other = MAP(model).run(), MAP(model, algorithm="lbfgs").run()
    assert estimate.info["space"] == "unconstrained"
    np.testing.assert_allclose(estimate.value, other.value, rtol=1e-4)


@pytest.mark.parametrize("extras", EXTRAS)
@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_em_never_lowers_its_objective(rng, prior, extras):
    model = PopulationModel(Likelihoods(rows(rng), **EXTRAS[extras]), prior)
    path = [EM(model, n_iter=n, init=[90, 1, 1, 5]).run() for n in range(7)]
    values = [density(model, step)(step.value) for step in path]
    assert np.diff(values).min() > -1e-10
    assert values[-1] > values[0] + 1


def test_one_em_step_is_the_stack(rng):
    data = Likelihoods(rows(rng))
    estimate = infer(data, method="em", n_iter=1)
    np.testing.assert_allclose(estimate.rho, data.stack())
    assert "stopped early" in repr(estimate)
    with pytest.warns(bf.ConvergenceWarning, match="KKT gap"):
        estimate.check()
    with pytest.raises(bf.DiagnosticsError):
        estimate.check(strict=True)


@given(st.integers(0, 10_000), st.integers(1, 40), st.integers(1, 60), st.sampled_from([0.3, 1, 8]))
def test_any_estimate_is_on_the_simplex_and_optimal(seed, n, k, width):
    table = rows(np.random.default_rng(seed), n, k, width)
    rho = infer(Likelihoods(table), method="map").rho
    assert rho.min() >= 0
    assert rho.sum() == pytest.approx(1, abs=1e-12)
    assert plain_gap(table, rho) < 1.01e-8


@pytest.mark.parametrize("method", ["map", "em"])
def test_a_start_at_a_vertex_reaches_the_optimum(rng, method):
    table = rows(rng, width=0.3)
    table[table < 1e-3] = 0
    rho = infer(Likelihoods(table), method=method, init=[1, 0, 0, 0]).rho
    assert plain_gap(table, rho) < 1.01e-8


@pytest.mark.parametrize("method", ["map", "em"])
def test_an_impossible_bin_is_exactly_zero_and_twins_are_named(rng, method):
    table = rows(rng)
    bins = bf.Bins.categories(["a", "b", "c", "d", "twin", "never"])
    estimate = infer(Likelihoods(np.c_[table, table[:, 0], np.zeros(200)], bins), method=method)
    assert estimate.rho[5] == 0
    whole = infer(Likelihoods(table), method="map").rho[0]
    assert estimate.rho[0] + estimate.rho[4] == pytest.approx(whole, abs=1e-6)
    with pytest.warns(bf.InputWarning, match="a and twin"):
        estimate.check()


def test_a_subsample_start_finds_rare_bins_in_dense_and_sparse_rows(rng):
    table = np.c_[rows(rng, 25_000, 12, 0.5), np.zeros(25_000)]
    table[table < 1e-6], table[1] = 0, np.eye(13)[12]
    for values in (table, sparse.csr_array(table)):
        rho = infer(Likelihoods(values), method="map").rho
        assert plain_gap(table, rho) < 1.01e-8
        assert rho[12] == pytest.approx(1 / 25_000)


def test_many_bins_need_no_square_matrix(rng):
    counts = rng.poisson(3, 5000) + 1
    estimate = infer(Likelihoods(sparse.eye_array(5000), weights=counts), method="map")
    assert estimate.info["algorithm"] == "SQUAREM"
    np.testing.assert_allclose(estimate.rates, counts)


def test_maximum_likelihood_on_a_basis_has_no_prior(rng):
    basis = bf.Basis(bf.Bins(np.linspace(0, 3, 5)), order=1, resolution=2)
    data = Likelihoods.from_gaussian(rng.uniform(0.5, 2.5, 300), 0.1, basis)
    estimate = infer(data, method="map")
    others = rng.dirichlet(np.ones(basis.size), 50)
    assert (
        estimate.model.log_likelihood(0.99 * estimate.value + 0.01 * others)
        < estimate.log_likelihood
    ).all()
    assert (estimate.value == 0).any()


@pytest.mark.parametrize("options", [{"scale": 1.0}, {}], ids=["fixed", "inferred"])
def test_a_logistic_mode_is_stationary(rng, options):
    data = Likelihoods(rows(rng, 500, 12), bf.Bins(np.arange(13.0)))
    engine = MAP(PopulationModel(data, bf.LogisticRandomWalk(**options)))
    estimate = engine.run()
    assert estimate.info["algorithm"] == "L-BFGS"
    assert estimate.kkt_gap < 1e-5
    assert np.abs(estimate.rho - 1 / 12).max() < 0.06


def test_outputs_plug_the_estimate_in():
    selection = {"selection": [0.5, 0.25, 0], "selection_mode": "on_truth"}
    estimate = infer(Likelihoods(np.eye(3)[:2], weights=[10, 30], **selection), method="map")
    np.testing.assert_allclose(estimate.rates, [20, 120, 0])
    np.testing.assert_allclose(estimate.selected, [0.25, 0.75, 0])
    assert estimate.log_posterior == pytest.approx(10 * np.log(0.25) + 30 * np.log(0.75))
    assert estimate.realized_counts(1).tolist() == [[10, 30, 0]]
    assert estimate.summary(which="rates")["status"].tolist() == ["", "", "unknown"]
    assert estimate.check() == []
    assert estimate.laplace(300, rng=0).samples.shape == (300, 3)


def test_the_plot_shows_the_estimate():
    from matplotlib.figure import Figure

    data = Likelihoods(np.eye(2), bf.Bins([0, 1, 3]), weights=[1, 3])
    ax = infer(data, method="map").plot(ax=Figure().subplots())
    np.testing.assert_allclose(ax.patches[0].get_data().values, [0.25, 0.375])


def test_an_explicit_prior_is_used_and_clipping_is_announced():
    data = Likelihoods(np.eye(2)[:1], weights=[4])
    assert infer(data, Dirichlet.adaptive(), method="map").rho[1] == pytest.approx(0.1)
    with pytest.warns(bf.InputWarning, match="unbounded"):
        assert infer(data, Dirichlet(0.5), method="map", space="simplex").rho[1] == 0


def test_bad_starts_and_short_runs_are_reported(rng):
    data = Likelihoods(np.eye(2))
    with pytest.raises(ValueError, match="never fills"):
        infer(data, method="em", n_iter=2, init=[1, 0])
    with pytest.raises(ValueError, match="init is not non-negative"):
        infer(data, method="map", init=[1, -1])
    with pytest.warns(bf.ConvergenceWarning, match="not the optimum"):
        assert not infer(Likelihoods(rows(rng)), method="em", max_iter=1).converged


def test_the_thumbtacks_reach_the_published_optimum(data):
    tacks = np.load(data / "eb_tacks" / "tacks.npz")
    shares = Likelihoods(tacks["L"], weights=tacks["w"], fractional_weights=True)
    for catalogue in (shares, Likelihoods(tacks["L"], weights=np.rint(320 * tacks["w"]))):
        rho = infer(catalogue, method="map").rho
        assert -tacks["w"] @ np.log(tacks["L"] @ rho) == pytest.approx(2.0008615722, abs=1e-7)


@pytest.mark.parametrize("method", ["map", "em"])
def test_the_digits_match_quapy(data, method):
    table = np.loadtxt(data / "quant_digits" / "test.csv", delimiter=",", skiprows=1)[:, 1:]
    reference = np.genfromtxt(data / "quant_digits" / "reference.csv", delimiter=",", names=True)
    rho = infer(table, interim=reference["train_prior"], method=method).rho
    np.testing.assert_allclose(rho, reference["quapy_emq"], atol=1e-6)


def test_four_em_steps_match_roounfold(data):
    table = np.genfromtxt(data / "unfold_roounfold" / "table.csv", delimiter=",", names=True)
    migration = np.loadtxt(data / "unfold_roounfold" / "migration_counts.csv", delimiter=",")
    response = bf.Response.from_matrix(migration / table["train_true"])
    counts = Likelihoods.from_binned(response, table["test_measured"])
    estimate = infer(counts, method="em", n_iter=4, init=table["train_true"])
    np.testing.assert_allclose(estimate.rates, table["unfolded"], atol=0.06)


@pytest.mark.slow
def test_a_fine_grid_of_dense_rows_is_solved(rng):
    table = np.exp(-0.5 * (rng.normal(0, 2, (300, 1)) - np.linspace(-6, 6, 1300)) ** 2)
    assert plain_gap(table, infer(Likelihoods(table), method="map").rho) < 1.01e-8
