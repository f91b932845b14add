import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import binference as bf
from binference import Dirichlet, Likelihoods, PopulationModel, PopulationResult, infer
from binference.inference import VB
from binference.samplers.registry import ENGINES

DATA = Likelihoods([[1, 0.2], [0.1, 1]], bf.Bins([0, 1, 2]), weights=[20, 10])


def fractions(result):
    return result.rho if isinstance(result, bf.PointEstimate) else result.mean


@pytest.mark.parametrize("method", ENGINES)
def test_every_engine_handles_one_bin_and_one_object(method):
    options = {"method": method, "rng": 0, "check": False}
    options |= {"n_samples": 20} if method == "nuts" else {}  # it shares HMC's rule for stopping
    assert fractions(infer(Likelihoods([[2.0], [1.0]]), **options)) == [1]
    result = infer(Likelihoods([[1, 0.5, 0]]), **options)
    assert fractions(result).argmax() == 0
    assert fractions(result).sum() == pytest.approx(1)
    assert len(result.summary().labels) == 3
    assert "1 objects" in repr(result)


@pytest.mark.parametrize("method", ["map", "em", "vb", "laplace"])
def test_no_objects_give_the_prior(method):
    with pytest.warns(bf.InputWarning, match="no objects"):
        result = infer(
            Likelihoods(np.zeros((0, 2))), Dirichlet([201, 601]), method=method, rng=0, check=False
        )
    np.testing.assert_allclose(fractions(result), [0.25, 0.75], atol=0.005)


def test_a_refusal_names_the_engines_that_can():
    prior = bf.LogisticRandomWalk(1)
    message = r"VB cannot serve this model: it needs a conjugate prior\. These .*'hmc'"
    with pytest.raises(ValueError, match=message):
        infer(DATA, prior, method="vb")
    with pytest.raises(ValueError, match=message) as error:
        VB(PopulationModel(DATA, prior))
    assert "'em'" not in str(error.value)
    with pytest.raises(TypeError, match="must be a PopulationModel"):
        VB(DATA)


@pytest.mark.parametrize(
    ("method", "option", "known"),
    [("auto", "chains", "n_chains"), ("map", "n_samples", "max_iter"), ("vb", "df", "n_iter")],
)
def test_an_unknown_option_is_named_beside_the_known_ones(method, option, known):
    with pytest.raises(TypeError, match=f"no option '{option}'.*{known}"):
        infer(DATA, method=method, **{option: 4})


def test_external_draws_work_with_or_without_chains(rng):
    model = PopulationModel(DATA.with_selection([0.5, 0.25], "on_truth"))
    chains = rng.dirichlet([3, 4], (4, 500))
    chains[0, 0] = 0, 1
    for samples in (chains, chains.reshape(-1, 2)):
        result = PopulationResult.from_samples(model, samples)
        np.testing.assert_allclose(result.samples, chains.reshape(-1, 2))
        assert result.samples[0, 0] == 0
        assert result.check() == []
        np.testing.assert_allclose(result.assignment_probabilities().sum(axis=1), 1)
    chains[0] = rng.dirichlet([9, 1], 500)
    assert not PopulationResult.from_samples(model, chains).converged
    rates = PopulationResult.from_samples(PopulationModel(DATA, bf.GammaRates()), 7 * chains)
    np.testing.assert_allclose(rates.total, 7)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([[0.5, 0.6]], "not one"),
        ([[-1, 2]], "negative"),
        ([[1, 0, 0]], "shape"),
        ([0.5, 0.5], "shape"),
    ],
)
def test_bad_external_draws_are_refused(samples, message):
    with pytest.raises(ValueError, match=message):
        PopulationResult.from_samples(PopulationModel(DATA), samples)


def test_the_records_of_nuts_and_gibbs_are_checked(rng):
    logs, energy = rng.normal(size=(4, 500, 2)), rng.normal(size=(4, 500))

    def problems(logs, info=None, **stats):
        result = PopulationResult(PopulationModel(DATA), logs, method="any", stats=stats, info=info)
        return " ".join(result._sampler_problems())

    hint = {"missing_information": 0.99}
    assert not problems(logs, hint, energy=energy, reached_max_treedepth=energy > 2.5)
    assert "E-BFMI" in problems(logs, energy=energy.cumsum(axis=1))
    assert "tree depth" in problems(logs, reached_max_treedepth=energy > 1)
    assert "199 sweeps" in problems(logs.cumsum(axis=1), hint)


def test_a_slow_gibbs_run_is_explained():
    broad = Likelihoods([[1, 0.6], [0.6, 1]], weights=[500, 500])
    with pytest.warns(bf.ConvergenceWarning) as caught:
        infer(broad, method="gibbs", n_chains=4, n_samples=12, rng=0)
    assert "missing information is 0.93" in str(caught[-1].message)


@pytest.mark.parametrize("mode", ["on_truth", "on_measurement"])
def test_uncertain_inputs_are_propagated_plugged_in_or_refused(mode):
    found = [True] * 30 + [False] * 10
    selection = bf.Selection.from_injections([0.5, 1.5] * 20, found, DATA.bins, mode)
    data = DATA.with_selection(selection)
    for method in ["vb", "bootstrap"] + ["laplace"] * (mode == "on_measurement"):
        with pytest.raises(ValueError, match=r"fix_inputs=True.*These .*'hmc', 'nuts'"):
            infer(data, method=method)
    assert "taken here as exact" in str(infer(data, method="map").summary())
    assert "taken here as exact" in str(
        infer(data, method="laplace", fix_inputs=True, rng=0).summary()
    )
    result = infer(data, n_samples=12, rng=0, check=False)
    assert "taken here as exact" not in str(result.summary())
    assert ("n_groups" in result.info) == (mode == "on_measurement")


def test_labelled_values_are_matched_to_the_bins():
    model = PopulationModel(Likelihoods(np.eye(3), bf.Bins.categories([*"abc"]), weights=[1, 2, 7]))
    draws = pd.DataFrame([[0.7, 0.2, 0.1]], columns=[*"cba"])
    np.testing.assert_allclose(PopulationResult.from_samples(model, draws).mean, [0.1, 0.2, 0.7])
    assert bf.diagnostics.kkt_gap(model, draws.iloc[0]) < 1e-12


def test_fractions_are_not_taken_for_rates():
    with pytest.raises(ValueError, match="sums to one, but this model has a total"):
        PopulationResult.from_samples(PopulationModel(DATA, bf.GammaRates()), [[0.5, 0.5], [1, 0]])


def test_the_bootstrap_resamples_a_model_that_was_used_before():
    model = PopulationModel(DATA, bf.LogisticRandomWalk(1))
    fresh = bf.inference.Bootstrap(model, rng=0).run(4).samples
    model.log_density_unconstrained(np.zeros(model.ndim))
    np.testing.assert_allclose(bf.inference.Bootstrap(model, rng=0).run(4).samples, fresh)
    assert fresh.std(axis=0).min() > 0.01


def injected():
    """Return 300 and 200 exact objects, with 30 and 10 of 40 injections found in their bins."""
    found = np.r_[np.arange(40) < 30, np.arange(40) < 10]
    selection = bf.Selection.from_injections(
        np.repeat([0.5, 1.5], 40), found, DATA.bins, "on_truth"
    )
    return Likelihoods(np.eye(2), DATA.bins, weights=[300, 200], selection=selection)


def test_the_unconstrained_mode_fits_injections():
    def loss(x):
        rho, chance = expit([x[0], -x[0]]), expit(x[1:])
        tallies = [30.5, 10.5] @ np.log(chance) + [10.5, 30.5] @ np.log1p(-chance)
        return -(
            [300, 200] @ np.log(rho * chance / (rho @ chance)) + 20 * np.log(rho).sum() + tallies
        )

    best = expit(minimize(loss, np.zeros(3)).x)
    estimate = infer(injected(), Dirichlet(20), method="map", space="unconstrained")
    np.testing.assert_allclose([estimate.rho[0], *estimate.nuisances["efficiency"][0]], best, 1e-4)
    assert estimate.rates @ best[1:] == pytest.approx(500, 1e-4)
    plugged = infer(injected(), Dirichlet(20), method="em", space="unconstrained")
    assert abs(plugged.rho[0] - best[0]) > 0.01
    assert "plugged in: injections on_truth" in repr(plugged)
    assert "plugged in" not in repr(estimate)


def test_laplace_propagates_injections(rng):
    # Under Gamma rates without a scale, the detected fraction and the efficiencies are independent.
    detected = rng.gamma([301, 201], size=(100_000, 2))
    rates = detected / rng.beta([29.5, 9.5], [10.5, 30.5], detected.shape)
    exact = rates[:, 0] / rates.sum(axis=1)
    result = infer(injected(), bf.GammaRates(1, 1e-9), method="laplace", rng=rng)
    error = 4 * exact.std() / np.sqrt(result.info["ess"])
    assert abs(result.mean[0] - exact.mean()) < error
    assert abs(result.std[0] - exact.std()) < error
    fixed = infer(injected(), bf.GammaRates(1, 1e-9), method="laplace", fix_inputs=True, rng=rng)
    assert exact.std() - fixed.std[0] > error


def test_laplace_is_flagged_where_a_thin_prior_hides_modes():
    broad = Likelihoods([[1, 0.5], [0.5, 1]], weights=[45, 25])
    with pytest.warns(bf.ApproximationWarning, match="several modes"):
        result = infer(broad, Dirichlet(1e-8), method="laplace", n_samples=200, rng=0)
    assert result.approximate
    assert "APPROXIMATE" in repr(result)
    clear = Likelihoods(np.eye(2), weights=[300, 700])
    assert not infer(clear, Dirichlet(1e-8), method="laplace", rng=0).approximate


@pytest.mark.parametrize(("metric", "ndim"), [("diag", 1), ("dense", 2)])
def test_nuts_takes_the_form_of_its_metric(metric, ndim):
    engine = bf.samplers.NUTS(PopulationModel(DATA), 4, metric=metric, n_warmup=20, rng=0)
    engine.run(2)
    assert engine._position.kernel.moves.tuning.metric.covariance.ndim == ndim
