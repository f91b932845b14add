import numpy as np
import pytest

import binference as bf
from binference import Dirichlet, Likelihoods, PopulationModel, PopulationResult, infer
from binference.inference import VB
from binference.inference.engine import ENGINES

DATA = Likelihoods([[1, 0.2], [0.1, 1]], bf.Bins([0, 1, 2]), weights=[20, 10])


def fractions(result):
    return result.rho if isinstance(result, bf.PointEstimate) else result.mean


@pytest.mark.parametrize("method", ENGINES)
def test_every_engine_handles_one_bin_and_one_object(method):
    assert fractions(infer(Likelihoods([[2.0], [1.0]]), method=method, rng=0, check=False)) == [1]
    result = infer(Likelihoods([[1, 0.5, 0]]), method=method, rng=0, check=False)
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
    message = r"'vb' cannot serve this model: it needs a conjugate prior\. These can: .*'hmc'"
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
    for method in ("laplace", "vb", "bootstrap"):
        with pytest.raises(ValueError, match=r"fix_inputs=True.*These can: .*'hmc', 'nuts'"):
            infer(data, method=method)
    assert "taken here as exact" in str(infer(data, method="map").summary())
    assert "taken here as exact" in str(
        infer(data, method="laplace", fix_inputs=True, rng=0).summary()
    )
    result = infer(data, n_samples=12, rng=0, check=False)
    assert "taken here as exact" not in str(result.summary())
    assert ("n_groups" in result.info) == (mode == "on_measurement")
