import numpy as np
import pytest
from numpy.testing import assert_allclose

import binference as bi
from binference import Bins, Dirichlet, Likelihoods, PopulationModel, Selection, compare, infer
from binference.conjugate import dirichlet_categorical_log_marginal as log_marginal
from binference.inference.same_data import difference
from binference.inputs.amendments import amend

COUNTS = np.array([50, 30, 20])
EXACT = Likelihoods(np.eye(3), weights=COUNTS)
X = np.random.default_rng(0).normal(1, 0.3, 200)


@pytest.fixture(scope="module")
def fits():
    return {a: infer(EXACT, Dirichlet(a), target_ess=4000, rng=0) for a in (100, 1)}


def test_the_table_matches_the_closed_forms(fits):
    table, alpha = compare(fits), np.array([[1], [100]])
    assert table["model"].tolist() == ["1", "100"]
    exact = log_marginal(alpha * np.ones(3), COUNTS)
    assert_allclose(table["log_evidence"], exact)
    assert_allclose(table["probability"][0], 1 / (1 + np.exp(exact[1] - exact[0])))
    loo = np.log((alpha + COUNTS - 1) / (3 * alpha + 99))
    assert_allclose(table["loo"], loo @ COUNTS, atol=0.2)
    spread = np.repeat(loo[1] - loo[0], COUNTS).std(ddof=1) * 10
    assert_allclose(table["loo_error"], [0, spread], rtol=0.05)
    assert f"{exact[0]:.3f}" in str(table)
    assert table.to_pandas().index.name == "model"


def test_the_default_prior_is_compared_by_prediction_alone():
    sparse = EXACT.with_weights([50, 30, 4])
    both = [infer(sparse, rng=0), infer(sparse, Dirichlet(30), rng=0)]
    with pytest.raises(ValueError, match=r'Dirichlet\(1\).*by="loo"'):
        compare(both)
    assert compare(both, "loo")["model"].tolist() == ["0", "1"]


def test_bad_arguments_are_refused(fits):
    with pytest.raises(ValueError, match="at least two"):
        compare([fits[1]])
    with pytest.raises(TypeError, match="not a posterior"):
        compare([fits[1], infer(EXACT, method="map")])
    with pytest.raises(ValueError, match="approximate"):
        compare([fits[1], infer(EXACT, Dirichlet(2), method="vb", check=False, rng=0)], "loo")
    with pytest.raises(ValueError, match="different objects"):
        compare([fits[1], infer(EXACT.subset([0, 1]), Dirichlet(1), rng=0)])


def gaussian(bins, x=X, **options):
    return PopulationModel(Likelihoods.from_gaussian(x, 0.1, bins, **options), Dirichlet(1))


def table(bins, factor=1.0):
    rows = gaussian(bins).likelihoods
    return PopulationModel(
        Likelihoods(factor * rows.toarray() * np.exp(rows.log_scale)[:, None], bins)
    )


TEN = Bins.linear(-1, 3, 10)


@pytest.mark.parametrize(
    "other",
    [
        Bins.linear(-1, 3, 7),
        Bins.linear(-1, 5, 30),
        Bins.linear(-0.93, 3.01, 9),
        bi.Basis(TEN, order=1, resolution=2),
    ],
    ids=repr,
)
def test_other_bins_of_the_same_data_are_accepted_and_other_data_are_not(other):
    assert difference(gaussian(TEN), gaussian(other), False) is None
    assert "assume_same_data" in difference(gaussian(TEN), gaussian(other, X[::-1]), False)


def test_other_scales_and_kinds_are_refused():
    def selected(scale):
        return gaussian(TEN, selection=Selection(np.full(10, scale), "on_measurement"))

    assert difference(table(TEN), table(Bins.linear(-1, 3, 15)), False) is None
    assert "constant factors" in difference(table(TEN), table(TEN, 2), False)
    assert difference(table(TEN), table(TEN, 2), True) is None
    assert "no region in common" in difference(
        table(TEN), table(Bins.linear(-0.93, 3.01, 9)), False
    )
    assert "selections" in difference(selected(0.5), selected(0.51), False)
    rates = PopulationModel(EXACT, bi.GammaRates(1, 1))
    assert "number of objects" in difference(PopulationModel(EXACT), rates, True)


def test_unlike_corrections_for_few_samples_are_refused(rng):
    data = Likelihoods.from_samples(rng.integers(2, size=(50, 40)), Bins.categories(2), "flat")
    plain, term, tilted = (
        PopulationModel(amend(data, recipe), Dirichlet(1))
        for recipe in ({}, {"few_samples": True}, {"tilt": [0.1, -0.1]})
    )
    assert "few samples" in difference(plain, term, True)
    assert "few samples" in difference(plain, tilted, True)
    assert difference(tilted, PopulationModel(tilted.likelihoods, Dirichlet(2)), False) is None
    with pytest.raises(ValueError, match="rescaled"):
        bi.PopulationResult(tilted, np.zeros((1, 1, 2)), method="external").log_evidence()


@pytest.mark.slow
def test_a_fit_with_guard_cells_predicts_as_one_on_wider_bins(rng):
    x = rng.uniform(0, 3, 400) + rng.normal(0, 0.1, 400)
    fits = {
        k: infer(Likelihoods.from_gaussian(x, 0.1, Bins.linear(0, k, k)), Dirichlet(1), rng=rng)
        for k in (2, 3)
    }
    assert [fit.model.has_total for fit in fits.values()] == [True, False]
    with pytest.raises(ValueError, match=r"In '2', the population runs past.*by=\"loo\""):
        compare(fits)
    # Leaving the guard cell out of the normalisation would cost 400 log(3 / 2) = 162.
    assert_allclose(compare(fits, "loo")["loo_difference"], 0, atol=1)


@pytest.mark.slow
def test_binnings_are_ranked(rng):
    x = (
        rng.choice([0.5, 1.5], 600, p=[0.8, 0.2])
        + rng.uniform(-0.5, 0.5, 600)
        + rng.normal(0, 0.05, 600)
    )
    fits = {
        k: infer(
            Likelihoods.from_gaussian(x, 0.05, Bins.linear(0, 2, k)),
            Dirichlet(1),
            corrections=False,
            rng=rng,
        )
        for k in (1, 2, 16)
    }
    found = compare(fits)
    assert found["model"].tolist() == ["2", "16", "1"]
    assert found["loo_difference"][2] < -5 * found["loo_error"][2]


def test_a_seed_gives_new_evidences(rng):
    rows = Likelihoods([[1, 0.3], [0.2, 1]], weights=[20, 10])
    both = [infer(rows, Dirichlet(alpha), rng=rng) for alpha in (1, 3)]
    first, other, again = (compare(both, "evidence", rng=seed) for seed in (1, 2, 1))
    assert (first["log_evidence"] == again["log_evidence"]).all()
    assert (first["log_evidence"] != other["log_evidence"]).all()
