"""Each trap is shown with corrections=False, and its cure by default, against the known truth."""

import numpy as np
import pytest
from agreement import Z_LIMIT, Marginals, limit, worst_z
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from binference import (
    Basis,
    Bins,
    Dirichlet,
    Likelihoods,
    PopulationModel,
    Response,
    Selection,
    infer,
)
from binference.errors import InputWarning
from binference.inputs.amendments import amend
from binference.simulate import mock_1d

BINS = Bins.linear(0, 3, 10)
PAST = stats.norm(2.3, 0.55)  # a tenth of it lies beyond 3
TERM = {"few_samples": True}


def masses(truth, bins=BINS):
    inside = np.abs(np.diff(truth.cdf(bins.edges[0])))[bins.axis_index[0]]
    return inside / inside.sum()


def measured(truth, n, sigma, seed=0):
    rng = np.random.default_rng(seed)
    return truth.rvs(n, random_state=rng) + sigma * rng.standard_normal(n)


def worst(result, truth):
    return np.max(np.abs(result.mean - truth) / np.hypot(result.std, 1 / result.model.term.total))


def estimate(likelihoods, **options):
    return infer(likelihoods, method="map", **options)


def amendments(likelihoods, **options):
    return estimate(likelihoods, **options).model.likelihoods.amendments


def two_classes(n, n_samples, **options):
    """Samples of the class, under an even prior, of objects of which 80% are in the second."""
    rng = np.random.default_rng(0)
    chance = 1 / (1 + np.exp(0.5 - (rng.random(n) < 0.8) - rng.standard_normal(n)))
    samples = 0.5 + (rng.random((n, n_samples)) < chance[:, None])
    return Likelihoods.from_samples(samples, Bins([0, 1, 2]), "flat", min_samples=0, **options)


def sampled(values, sigma, n_samples, bins=BINS, **options):
    noise = sigma * np.random.default_rng(1).standard_normal((len(values), n_samples))
    return Likelihoods.from_samples(values[:, None] + noise, bins, "flat", min_samples=0, **options)


@pytest.fixture(scope="module")
def past():
    return Likelihoods.from_gaussian(measured(PAST, 3000, 0.3), 0.3, BINS)


def test_guard_cells_restore_a_population_that_runs_past_the_bins(past):
    assert worst(infer(past, corrections=False, rng=0), masses(PAST)) > 2 * limit(10)
    result = infer(past, rng=0)
    assert worst(result, masses(PAST)) < limit(10)
    assert abs(result.outside.mean() - PAST.sf(3)) < limit(1) * result.outside.std()
    assert result.bins == BINS
    assert "runs past" in result.info["corrections"][0]
    inside = result.assignment_probabilities()
    assert np.allclose(inside.sum(axis=1) + result.background_probabilities().sum(axis=1), 1)
    assert abs(result.total.mean() - 3000 * PAST.cdf(3)) < limit(1) * result.total.std()
    assert result.predict_proba(past[:5]).shape == (5, 10)


def _as_table(values):
    wide = Bins.linear(0, 6, 20)
    prior = masses(stats.norm(2, 2), wide)
    table = Likelihoods.from_gaussian(values, 0.3, wide).toarray() * prior
    narrow = Bins.linear(0, 6, 20, mask=np.arange(20) < 10)
    return Likelihoods.from_table(table / table.sum(axis=1)[:, None], narrow, interim=prior)


def _as_samples(values):
    with pytest.warns(InputWarning, match="Dropped"):
        return sampled(values, 0.3, 400, drop_empty=True)


@pytest.mark.slow
def test_guard_cells_under_a_selection_on_the_measurement():
    values = measured(PAST, 10_000, 0.3)

    def chance(z):
        return stats.norm.cdf((3.2 - z) / np.hypot(0.5, 0.3))

    kept = values + 0.5 * np.random.default_rng(2).standard_normal(len(values)) < 3.2
    selection = Selection(chance, "on_measurement")
    likelihoods = Likelihoods.from_gaussian(values[kept], 0.3, BINS, selection=selection)
    beyond = PAST.expect(chance, lb=3) / PAST.expect(chance)
    replicates = infer(likelihoods, method="bootstrap", n_samples=30, rng=0)
    assert 0 < limit(1) * replicates.outside.std() < 2 * beyond
    assert abs(replicates.outside.mean() - beyond) < limit(1) * replicates.outside.std()


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: Likelihoods.from_density(stats.norm(x, 0.3), BINS, "likelihood"),
        lambda x: Likelihoods.from_density(
            lambda z, x: -(((z - x) / 0.3) ** 2) / 2, BINS, "likelihood", args=(x,), log=True
        ),
        lambda x: Likelihoods.from_gaussian(3 - x, 0.3, Bins(BINS.edges[0][::-1])),
        lambda x: Likelihoods.from_gaussian(x, 0.3, BINS, lazy=True),
        _as_samples,
        _as_table,
    ],
)
def test_every_input_that_extends_outside_gets_guard_cells(convert):
    likelihoods, last = convert(measured(PAST, 1500, 0.3)), masses(PAST)[-1]
    plain, guarded = (estimate(likelihoods, corrections=c).rho[-1] for c in (False, True))
    assert abs(guarded - last) < abs(plain - last) / 2


@pytest.mark.slow
def test_guard_cells_on_a_grid():
    x, y = measured(PAST, 1500, 0.3), measured(stats.uniform(0, 1), 1500, 0.1, seed=1)
    bins = Bins.grid(BINS.edges[0][::2], [0, 0.5, 1])
    result = estimate(Likelihoods.from_gaussian(np.column_stack([x, y]), [0.3, 0.1], bins))
    assert result.outside == pytest.approx(PAST.sf(3), abs=0.05)


def test_hard_bounds_are_respected(past):
    assert "guards" not in amendments(past, bounds="bins")
    assert "guards" not in amendments(past, bounds=(None, 3))
    assert max(amendments(past, bounds=(0, 3.5))["guards"][0]["edges"][0]) == 3.5
    for bad in [(0, 2), (0, 1, 3), "edges", (np.nan, 3)]:
        with pytest.raises(ValueError, match="bounds"):
            infer(past, bounds=bad)


def test_guard_cells_need_the_selection_on_the_measurement(past):
    assert "guards" in amendments(past, selection=0.5, selection_mode="on_truth")
    with pytest.raises(ValueError, match="unknown there"):
        infer(past, selection=np.linspace(1, 0.9, 10), selection_mode="on_measurement")


def test_a_function_that_is_no_likelihood_outside_gets_no_guard_cells():
    successes = np.random.default_rng(0).binomial(6, np.linspace(0.8, 1, 300))
    likelihoods = Likelihoods.from_density(
        lambda p, k: p**k * (1 - p) ** (6 - k),
        Bins.linear(0, 1, 5),
        "likelihood",
        args=(successes,),
    )
    assert "guards" not in amendments(likelihoods)


@pytest.mark.parametrize("seed", range(3))
def test_noise_that_crosses_the_edges_changes_nothing(seed):
    likelihoods = Likelihoods.from_gaussian(
        measured(stats.uniform(0, 3), 500, 0.3, seed), 0.3, BINS
    )
    plain, checked = (
        infer(likelihoods, method="laplace", rng=0, check=False, n_samples=20, corrections=c)
        for c in (False, True)
    )
    assert checked.info["corrections"] == []
    assert np.array_equal(plain.samples, checked.samples)


@pytest.mark.slow
def test_a_finer_basis_removes_the_bias_of_flat_bins():
    truth, bins = stats.norm(1.5, 0.4), Bins.linear(0, 3, 6)
    likelihoods = Likelihoods.from_gaussian(measured(truth, 10_000, 0.2), 0.2, bins)
    assert worst(infer(likelihoods, corrections=False, rng=0), masses(truth, bins)) > limit(6)
    result = infer(likelihoods, rng=0)
    assert not result.model.basis.trivial
    assert worst(result, masses(truth, bins)) < limit(6)
    assert not amendments(likelihoods.on_basis(Basis(bins, resolution=2)))


def test_a_jump_at_an_edge_keeps_flat_bins():
    values = measured(stats.uniform(0.9, 1.2), 5000, 0.06)
    assert not amendments(Likelihoods.from_gaussian(values, 0.06, BINS))


@pytest.mark.slow
def test_few_samples_are_corrected_and_too_few_refused():
    likelihoods, truth = two_classes(20_000, 20), [0.2, 0.8]
    assert worst(infer(likelihoods, corrections=False, rng=0), truth) > limit(1)
    result = infer(likelihoods, rng=0)
    assert worst(result, truth) < limit(1)
    assert not result.approximate
    for method in ("map", "em"):
        assert infer(likelihoods, method=method).rho == pytest.approx(result.mean, abs=2e-3)
    short = {"n_chains": 2, "n_warmup": 50, "n_samples": 50, "check": False}
    labelled = infer(likelihoods, method="gibbs", rng=0, **short)
    assert abs(labelled.mean[1] - result.mean[1]) < limit(1) * result.std[1]
    counted = two_classes(20_000, 20, keep_samples=False)
    assert estimate(counted).rho == pytest.approx(result.mean, abs=2e-3)
    replicates = infer(likelihoods, method="bootstrap", n_samples=5, rng=0)
    assert replicates.mean == pytest.approx(result.mean, abs=limit(1) * result.std[0] / 5**0.5)
    with pytest.raises(ValueError, match="too few samples"):
        infer(two_classes(20_000, 4))


def test_the_corrected_posterior_is_sampled_exactly():
    likelihoods = two_classes(1500, 10)
    rows, copies = np.unique(likelihoods.toarray(), axis=0, return_counts=True)
    grid = np.linspace(0, 1, 2001)
    rho = (np.column_stack([grid[1:] + grid[:-1], 2 - grid[1:] - grid[:-1]]) / 2).T
    counts = 10 * rows / rows.sum(axis=1, keepdims=True)
    variance = (10 * (counts @ rho**2) / (counts @ rho) ** 2 - 1) / 9

    def exact(share):
        logs = copies @ (np.log(counts @ rho) + share * variance)
        marginal = stats.rv_histogram((np.exp(logs - logs.max()), grid), density=False)
        return Marginals(marginal(loc=[0.0]))

    chains = infer(amend(likelihoods, TERM), Dirichlet(1), rng=0).chains[..., :1]
    assert worst_z(chains, exact(0.5)) < Z_LIMIT < worst_z(chains, exact(0.0))


def test_noise_in_unresolved_directions_is_not_chased():
    truth, bins = stats.norm(1.5, 0.3), Bins.linear(0, 3, 30)
    values = measured(truth, 10_000, 0.15)
    likelihoods = sampled(values, 0.15, 20, bins)
    plain, tilted = (estimate(likelihoods, corrections=c) for c in (False, True))
    assert set(tilted.model.likelihoods.amendments) == {"tilt"}
    squares = (bins.centers - 1.5) ** 2
    exact = estimate(Likelihoods.from_gaussian(values, 0.15, bins), corrections=False)
    errors = [(fit.rho - exact.rho) @ squares for fit in (plain, tilted)]
    assert abs(errors[1]) < 0.6 * errors[0]


def test_a_tilt_that_would_leave_a_large_bias_is_refused():
    values = measured(stats.norm(1.5, 0.3), 10_000, 0.15)
    with pytest.raises(ValueError, match="too few samples"):
        estimate(sampled(values, 0.15, 10, Bins.linear(0, 3, 30)))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from(["flat", "linear", "components"]))
def test_the_term_has_the_stated_value_and_its_derivatives(seed, kind):
    rng = np.random.default_rng(seed)
    samples, weights = rng.uniform(0, 3, (40, 30)), rng.uniform(0.5, 2, (40, 30))
    options = {"interim": "flat", "sample_weights": weights, "min_samples": 0}
    if kind == "components":
        parts = {"a": stats.norm(1, 1), "b": stats.norm(2, 0.5)}
        likelihoods = Likelihoods.from_samples(samples, components=parts, **options)
        shapes = np.stack([part.pdf(samples) for part in parts.values()], axis=-1)
    else:
        basis = Basis(Bins([0, 1, 2, 3]), order=int(kind == "linear"))
        likelihoods = Likelihoods.from_samples(samples, basis, **options)
        distance = np.abs(samples[..., None] - basis.knots[0])
        shapes = (np.maximum(1 - distance, 0) if basis.order else distance < 0.5) / basis.areas
    term, plain = (PopulationModel(d).term for d in (amend(likelihoods, TERM), likelihoods))
    rates = rng.uniform(5, 15, term.size)
    y = weights * (shapes @ rates)
    expected = np.sum((30 * (y**2).sum(axis=1) / y.sum(axis=1) ** 2 - 1) / 29) / 2
    assert term.value(rates[None]) - plain.value(rates[None]) == pytest.approx(expected)
    up, down = rates + 1e-4 * np.eye(term.size), rates - 1e-4 * np.eye(term.size)
    _, slope, curvature = term.expand(rates)
    assert slope == pytest.approx((term.value(up) - term.value(down)) / 2e-4, rel=1e-6)
    differences = (term.gradient(down) - term.gradient(up)) / 2e-4
    if np.linalg.eigvalsh(differences).min() > 0:
        assert curvature == pytest.approx(differences, rel=1e-5)


@pytest.mark.parametrize("store", [lambda p: p.round(4), lambda p: np.maximum(p, 1e-6)])
def test_rounding_over_a_tiny_interim_prior_is_refused(store):
    truth, bins = stats.norm(1.5, 0.4), Bins.linear(0, 3, 30)
    rows = Likelihoods.from_gaussian(measured(truth, 5000, 0.3), 0.3, bins).toarray()

    def table(interim, store):
        posteriors = rows * masses(interim, bins)
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        return Likelihoods.from_table(store(posteriors), bins, interim=interim)

    def error(fit):
        return abs(fit.rho[20:].sum() - masses(truth, bins)[20:].sum())

    narrow = stats.norm(1, 0.25)
    assert error(estimate(table(narrow, store), corrections=False)) > 0.06
    with pytest.raises(ValueError, match="rounded or clipped"):
        infer(table(narrow, store))
    assert error(estimate(table(narrow, np.float32))) < 0.06
    assert error(estimate(table(stats.norm(1.5, 0.5), store))) < 0.06


def test_fractional_weights_get_the_scatter_of_the_weighted_estimate():
    """Exact labels, whose weights depend on the class: the variances have a closed form."""
    rng = np.random.default_rng(0)
    labels = np.eye(3)[rng.choice(3, 3000, p=[0.2, 0.3, 0.5])]
    weights = rng.lognormal(0, 0.7, 3000) * (labels @ [8, 2, 1])
    likelihoods = Likelihoods(labels, weights=weights, fractional_weights=True)
    rho = weights @ labels / weights.sum()
    spread = np.sqrt(weights**2 @ (labels - rho) ** 2) / weights.sum()
    assert np.all(infer(likelihoods, corrections=False, rng=0).std < 0.6 * spread)
    result = infer(likelihoods, rng=0, target_ess=2000)
    tolerance = limit(6) / np.sqrt(2 * 2000)
    assert result.std == pytest.approx(spread, rel=tolerance)
    assert result.rates.std(axis=0) == pytest.approx(np.sqrt(weights**2 @ labels), rel=tolerance)
    assert result.rates.mean(axis=0) == pytest.approx(weights @ labels, rel=0.01)
    assert result.samples.min() >= 0
    assert np.allclose(result.samples.sum(axis=1), 1)
    assert result.approximate
    assert result.model.likelihoods is likelihoods


@pytest.mark.slow
def test_intervals_cover_under_fractional_weights():
    truth, bins, n_runs, covered = stats.uniform(0, 3), Bins.linear(0, 3, 4), 40, []
    for seed in range(n_runs):
        weights = np.random.default_rng([1, seed]).lognormal(0, 1, 1000)
        likelihoods = Likelihoods.from_gaussian(
            measured(truth, 1000, 0.3, seed), 0.3, bins, weights=weights, fractional_weights=True
        )
        ends = [infer(likelihoods, corrections=c, rng=0).interval(0.95) for c in (False, True)]
        covered.append([(low < 0.25) & (high > 0.25) for low, high in ends])
    plain, corrected = np.mean(covered, axis=(0, 2))
    assert plain < 0.95 - 3 * np.sqrt(0.05 * 0.95 / (2 * n_runs)) < corrected


@pytest.mark.slow
def test_bootstrap_limits_cover_a_bin_on_the_boundary():
    """A rare class that resembles a common one, so that its estimate is often zero."""
    response, truth = (
        np.array([[0.7, 0.2, 0.3], [0.2, 0.7, 0.2], [0.1, 0.1, 0.5]]),
        [0.5, 0.48, 0.02],
    )
    rng, n_runs, covered = np.random.default_rng(0), 200, []
    for _ in range(n_runs):
        counts = rng.multinomial(60, response @ truth)
        result = infer(
            Likelihoods(response, weights=counts), method="bootstrap", n_samples=40, rng=rng
        )
        uppers = np.quantile(result.samples[:, 2], 0.975), result.interval(0.95)[1, 2]
        covered.append(np.greater(uppers, truth[2]))
    plain, profiled = np.mean(covered, axis=0)
    assert plain < 0.975 - 3 * np.sqrt(0.025 * 0.975 / n_runs) < profiled


def test_expected_counts_are_not_taken_for_weighted_objects():
    response = Response.from_matrix([[0.8, 0.1], [0.1, 0.8]])
    counts = Likelihoods.from_binned(response, [4000.5, 6000.5], fractional_weights=True)
    result = infer(counts, method="laplace", rng=0)
    assert result.std == pytest.approx(np.sqrt(0.24 / 10_001) * 9 / 7, rel=0.15)


@pytest.mark.slow
def test_linear_pieces_do_not_pin_a_narrow_peak():
    result = infer(mock_1d(300, Bins.linear(0, 2, 4), rng=0).likelihoods, rng=0)
    assert np.all(result.std[:3] > 0.85 * np.sqrt(result.mean * (1 - result.mean) / 300)[:3])


def test_the_default_prior_lets_a_selection_hide_most_of_a_population():
    """The truth is flat, and the efficiency falls by four decades. The counts are as expected."""
    bins = Bins.linear(0, 1, 12)
    efficiency = 10 ** (-4 * bins.centers)
    counts = np.round(200 * efficiency / efficiency.sum())
    seen = Likelihoods(np.eye(12)[counts > 0], bins, weights=counts[counts > 0])
    model = PopulationModel(seen, selection=efficiency, selection_mode="on_truth")
    alpha = model.bound_prior.alpha
    # The data say nothing of the last four bins, so their share is as under the prior.
    assert stats.beta(alpha[8:].sum(), alpha[:8].sum()).sf(1 / 3) > 0.1
    assert PopulationModel(seen).bound_prior.alpha.max() == 1


@pytest.mark.slow
def test_halved_bins_do_not_inflate_the_error_of_a_smooth_mean():
    bins = Bins.linear(0, 3, 15)
    result = infer(
        Likelihoods.from_gaussian(measured(stats.norm(1.2, 0.2), 2000, 0.1), 0.1, bins), rng=0
    )
    assert result.model.basis.resolution == 2
    assert (result.samples @ bins.centers).std() < 1.3 * np.hypot(0.2, 0.1) / np.sqrt(2000)


def test_the_noise_of_injections_does_not_split_the_bins(rng):
    def detected(values):
        return rng.random(len(values)) < 1 - values / 6

    bins, values = Bins.linear(0, 3, 20), measured(stats.beta(3, 5, scale=3), 8000, 0.1)
    true = rng.uniform(0, 3, 3000)
    cut = Selection.from_injections(true, detected(rng.normal(true, 0.1)), bins, "on_measurement")
    likelihoods = Likelihoods.from_gaussian(values[detected(values)], 0.1, bins)
    assert amendments(likelihoods, selection=cut).get("resolution", 1) == 1
