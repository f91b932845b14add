"""New objects, objects left out and refolded counts, against quadrature and closed forms."""

import numpy as np
import pandas as pd
import pytest
from agreement import limit
from numpy.testing import assert_allclose
from scipy import stats

from binference import (
    Background,
    Basis,
    Bins,
    Dirichlet,
    Likelihoods,
    PopulationModel,
    PopulationResult,
    Response,
    Selection,
    infer,
)
from binference.errors import InputWarning

GRID = (np.arange(20000) + 0.5) / 20000
RHO = np.column_stack([GRID, 1 - GRID])
ROWS, COPIES = np.array([[2, 0.5], [0.3, 1], [1, 0.8]]), np.array([4, 3, 1])
S = np.array([1, 0.3])


def density(rows):
    return RHO @ rows.T / (RHO @ S)[:, None]


def posterior(copies):
    mass = (density(ROWS) ** copies).prod(axis=1)
    return mass / mass.sum()


@pytest.fixture(scope="module")
def exact():
    """A result whose draws are quantiles of the posterior, and so free of Monte Carlo error."""
    lk = Likelihoods(ROWS, weights=COPIES, selection=S, selection_mode="on_measurement")
    draws = RHO[np.cumsum(posterior(COPIES)).searchsorted((np.arange(8000) + 0.5) / 8000)]
    return PopulationResult.from_samples(PopulationModel(lk, Dirichlet(1)), draws)


def test_predictions_are_those_of_a_fit_with_the_object_added(exact):
    for i, row in enumerate(ROWS):
        added = posterior(COPIES + np.eye(3)[i]) @ (RHO * row / (RHO @ row)[:, None])
        assert_allclose(exact.predict_proba(ROWS)[i], added, atol=1e-4)
    assert_allclose(
        exact.log_predictive(ROWS), np.log(posterior(COPIES) @ density(ROWS)), atol=1e-4
    )
    assert not np.allclose(exact.predict_proba(ROWS), exact.assignment_probabilities(), atol=1e-2)


def test_one_copy_is_left_out(exact):
    chances, k_hat = exact.assignment_probabilities_loo(return_k_hat=True)
    for i, row in enumerate(ROWS):
        others = posterior(COPIES - np.eye(3)[i])
        assert_allclose(chances[i], others @ (RHO * row / (RHO @ row)[:, None]), atol=1e-3)
        assert_allclose(
            exact.log_predictive_loo(i), np.log(others @ density(ROWS)[:, i]), atol=1e-3
        )
    assert np.isfinite(k_hat).all()


@pytest.mark.slow
def test_an_object_that_alone_fills_its_bin_is_refitted(rng):
    result = infer(
        Likelihoods(np.eye(2), weights=[40, 1]), Dirichlet(0.05), target_ess=4000, rng=rng
    )
    rough = result.log_predictive_loo([1], refit=False)
    # Without it the fraction is Beta(0.05, 40.05), of which a fit makes at least 400 draws.
    share = stats.beta(0.05, 40.05)
    error = limit(1) * share.std() / np.sqrt(400)
    assert np.exp(rough[0]) > share.mean() + error
    assert np.exp(result.log_predictive_loo([1])[0]) == pytest.approx(share.mean(), abs=error)


def test_exact_zeros_rule_no_new_object_out():
    estimate = infer(Likelihoods(np.eye(3)[:1], weights=[10]), method="map")
    assert_allclose(estimate.predict_proba([[0, 1, 3]]), [[0, 0.25, 0.75]])
    assert -5 < estimate.log_predictive([[0, 1, 0]])[0] < -2


def test_new_objects_are_matched_by_label():
    table = pd.DataFrame([[3, 1, 0], [0, 1, 2], [1, 4, 1]], columns=list("abc"))
    estimate = infer(Likelihoods(table, background=Background(0.1, count=1)), method="map")
    expected = estimate.predict_proba(table)
    for new in (table[list("cab")], Likelihoods(table[list("cab")]), Likelihoods(table.to_numpy())):
        assert_allclose(estimate.predict_proba(new), expected)
    with pytest.raises(ValueError, match="unknown labels"):
        estimate.predict_proba(Likelihoods(table.rename(columns={"a": "z"})))


def test_new_measurements_take_the_basis_selection_and_backgrounds_of_the_fit(rng):
    bins, seen = Bins.linear(0, 1, 2), rng.random(200)
    selection = Selection.from_function(lambda z: 1 - 0.8 * z, "on_truth")
    extra = [Background(1 + seen, count=5, name="a"), Background(0.5, count=3, name="b")]
    lk = Likelihoods.from_gaussian(
        seen, 0.05, Basis(bins, 1), selection=selection, background=extra
    )
    estimate = infer(lk, method="map", corrections=False)
    new = Likelihoods.from_gaussian(seen, 0.05, bins, background=extra[0])
    assert_allclose(estimate.predict_proba(new), estimate.assignment_probabilities(), atol=1e-9)
    with pytest.raises(ValueError, match="lacks"):
        estimate.predict_proba(Likelihoods.from_gaussian(seen, 0.05, bins))


def test_the_predictive_density_integrates_to_one(rng):
    bins, grid = Bins.linear(0, 1, 3), np.linspace(-0.5, 1.5, 401)
    selection = Selection.from_function(lambda z: 1 - 0.8 * z, "on_truth")
    lk = Likelihoods.from_gaussian(rng.random(30), 0.1, bins, selection=selection)
    result = infer(lk, n_samples=10, check=False, rng=rng, corrections=False)
    logs = result.log_predictive(Likelihoods.from_gaussian(grid, 0.1, bins))
    assert np.trapezoid(np.exp(logs), grid) == pytest.approx(1, abs=2e-3)


@pytest.mark.slow
def test_outputs_under_a_tallied_response(rng):
    """With one true class, the measured bins are Dirichlet, with tallies and counts added up."""
    tallies, counts = np.array([20, 10, 3, 1]), np.array([30, 5, 0, 0])
    response = Response.from_labels([0] * 34, np.repeat(np.arange(4), tallies))
    result = infer(Likelihoods.from_binned(response, counts), rng=rng)
    alpha = tallies + counts + 0.25
    error = limit(6) * stats.beta(alpha, alpha.sum() - alpha).std() / np.sqrt(200)
    found = np.exp(result.log_predictive(Likelihoods.from_binned(response, [1, 1, 1, 1])))
    assert found.sum() == pytest.approx(1)
    assert (abs(found - alpha / alpha.sum()) < error).all()
    left_out = np.exp(result.log_predictive_loo())
    assert (abs(left_out - (alpha[:2] - 1) / (alpha.sum() - 1)) < error[:2]).all()
    assert (abs(result.refolded().expected / 35 - alpha / alpha.sum()) < error)[:2].all()
    assert result.realized_counts(2, groups=["a", "b"])["b"].tolist() == [[5], [5]]
    assert not result.sample_assignments(n_draws=3).bins.any()
    assert_allclose(result.object_table()["probability"], 1)
    assert np.exp(result._refit_without(1, result.model.layout.groups)[1]) == pytest.approx(
        (alpha[1] - 1) / (alpha.sum() - 1), abs=error[1]
    )


def smearing(sigma, n_measured):
    edges, centres = np.linspace(-0.2, 1.2, n_measured + 1), np.linspace(0.1, 0.9, 4)
    return 0.9 * np.diff(stats.norm.cdf(edges[:, None], centres, sigma), axis=0)


@pytest.mark.parametrize(("total", "n_measured", "noise"), [(20000, 12, 0), (60, 200, 0.1)])
def test_healthy_counts_refold_without_alarm(total, n_measured, noise, rng):
    matrix, p_values = smearing(0.1, n_measured), []
    other = Background.from_template(np.ones(n_measured)) if noise else None
    for _ in range(10):
        counts = rng.poisson(matrix @ [0.4, 0.3, 0.2, 0.1] * total + noise)
        lk = Likelihoods.from_binned(Response.from_matrix(matrix), counts, background=other)
        estimate = infer(lk, method="map")
        assert estimate.check() == []
        found = estimate.refolded()
        assert found.expected.sum() == pytest.approx(counts.sum(), rel=1e-4)
        p_values.append(found.p_value)
    assert np.mean(p_values) > 0.5 - limit(1) / np.sqrt(12 * len(p_values))


def test_a_wrong_response_is_reported(rng):
    counts = rng.poisson(smearing(0.13, 12) @ [0.4, 0.3, 0.2, 0.1] * 5000)
    lk = Likelihoods.from_binned(Response.from_matrix(smearing(0.1, 12)), counts)
    for result in (infer(lk, rng=rng), infer(lk, method="map")):
        with pytest.warns(InputWarning, match="does not describe the measured counts"):
            result.check()


def test_new_objects_get_the_guard_cells_of_the_fit(rng):
    seen = rng.normal(0.8, 0.25, 1500)
    lk = Likelihoods.from_gaussian(seen[abs(seen - 0.5) < 0.7], 0.08, Bins.linear(0, 1, 4))
    estimate = infer(lk, method="map")
    assert any(part.guard for part in estimate.model.layout.backgrounds)
    found = estimate.predict_proba(lk)
    assert_allclose(found, estimate.assignment_probabilities(), atol=0.01)
    assert found.sum(axis=1).min() < 0.5
