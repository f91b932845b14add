from itertools import product

import numpy as np
import pandas as pd
import pytest
from agreement import FALSE_ALARM, limit
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln, logsumexp

import binference as bi
from binference import Bins, Dirichlet, GammaRates, Likelihoods, Selection, infer
from binference.conjugate import dirichlet_categorical_log_marginal as log_marginal
from binference.inference import bridge, evidence
from binference.inputs.amendments import amend
from binference.validation import exact_posterior

ALPHA = np.array([0.5, 1.5, 2.0])
ROWS = np.array([[3.0, 1, 0.2], [0.1, 0.7, 0.4], [0, 5, 20], [0.3, 0.3, 0.1], [1, 0, 0.5]])
Z_LIMIT = limit(40)
BRIEF = {"n_samples": 4, "n_warmup": 20, "check": False}  # where the bridge makes its own draws


@pytest.fixture
def bridged(monkeypatch):
    """Send the cases that have a closed form to the bridge too."""
    monkeypatch.setattr(evidence, "_closed_form", lambda model: None)


def assert_matches(found, exact, exact_error=0.0):
    assert abs(found.value - exact) < min(0.1, Z_LIMIT * np.hypot(found.error, exact_error))


def over_labellings(rows, marginal):
    """The evidence of a few rows, given that of the counts."""
    n, size = rows.shape
    labels = np.array(list(product(range(size), repeat=n)))
    counts = (labels[..., None] == np.arange(size)).sum(axis=1)
    return logsumexp(marginal(counts), b=rows[np.arange(n), labels].prod(axis=1))


def selected_counts(alpha, counts, efficiency):
    """The evidence of exact counts under a selection on the measurement, as a 1-D integral."""
    log_u, total = np.linspace(-30, 30, 60_001), counts.sum()
    logs = total * log_u - np.log1p(np.exp(log_u)[:, None] * efficiency) @ (alpha + counts)
    constant = (gammaln(alpha + counts) - gammaln(alpha)).sum() - gammaln(total)
    return constant + logsumexp(logs) + np.log(log_u[1] - log_u[0])


def prior_mean(logs):
    """The log of a mean over prior draws, with its error."""
    values = np.exp(logs - logs.max())
    return logs.max() + np.log(values.mean()), stats.sem(values) / values.mean()


@pytest.mark.parametrize(
    ("rows", "exact"),
    [
        (np.ones((4, 3)), 1.0),
        (ROWS[:1], ROWS[0] @ ALPHA / 4),
        (ROWS[:2], ((ROWS[:2] @ ALPHA).prod() + ROWS[0] * ROWS[1] @ ALPHA) / (4 * 5)),
        (ROWS, np.exp(over_labellings(ROWS, lambda counts: log_marginal(ALPHA, counts)))),
    ],
    ids=["constant", "one", "two", "five"],
)
def test_a_few_objects(rows, exact, rng):
    found = infer(Likelihoods(rows), Dirichlet(ALPHA), rng=rng).log_evidence()
    assert_matches(found, np.log(exact))
    assert found.error < 0.01


def test_the_evidence_of_another_prior_would_be_caught(rng):
    found = infer(Likelihoods(ROWS), Dirichlet(1.3 * ALPHA), rng=rng).log_evidence()
    with pytest.raises(AssertionError):
        assert_matches(found, over_labellings(ROWS, lambda counts: log_marginal(ALPHA, counts)))


@pytest.mark.slow
def test_many_rows_through_a_surrogate_match_quadrature(rng):
    x = rng.choice(2, 3000, p=[0.97, 0.03]) + rng.normal(0, 0.8, 3000)
    data = Likelihoods(
        stats.norm.pdf(x[:, None], np.arange(2), 0.8),
        selection=Selection([1, 0.5], "on_measurement"),
    )
    result = infer(data, Dirichlet(0.7), method="hmc", rng=rng)
    assert result.info["surrogate_rows"] < 1000
    assert_matches(result.log_evidence(), exact_posterior(data, Dirichlet(0.7)).log_evidence)


COUNTS, EFFICIENCY = np.array([40.0, 3, 0]), np.array([0.9, 0.1, 0.4])
SHAPE, RATE = np.array([2.0, 0.5, 1.0]), np.array([0.1, 0.3, 2.0])
RATES = gammaln(SHAPE + COUNTS) - gammaln(SHAPE) + SHAPE * np.log(RATE)
RATES = (RATES - (SHAPE + COUNTS) * np.log(RATE + EFFICIENCY)).sum()
TILT = COUNTS @ np.log(EFFICIENCY)
TREE = log_marginal([0.7, 2], [43, 0]) + log_marginal([3, 3], [40, 3])
EXACT_COUNTS = {
    "plain": (Dirichlet(ALPHA), None, log_marginal(ALPHA, COUNTS)),
    "tree": (bi.DirichletTree([[0, 1], 2], [[0.7, 2], 3]), None, TREE),
    "on measurement": (
        Dirichlet(ALPHA),
        "on_measurement",
        selected_counts(ALPHA, COUNTS, EFFICIENCY),
    ),
    "on truth": (Dirichlet(ALPHA), "on_truth", selected_counts(ALPHA, COUNTS, EFFICIENCY) + TILT),
    "rates": (GammaRates(SHAPE, RATE), "on_measurement", RATES),
    "rates on truth": (GammaRates(SHAPE, RATE), "on_truth", RATES + TILT),
}


@pytest.mark.parametrize("case", EXACT_COUNTS)
def test_exact_counts_in_closed_form_and_by_the_bridge(case, rng, request):
    prior, mode, exact = EXACT_COUNTS[case]
    selection = mode and Selection(EFFICIENCY, mode)
    data = Likelihoods(2 * np.eye(3), weights=COUNTS, selection=selection)
    result, exact = infer(data, prior, rng=rng), exact + 43 * np.log(2)
    if not case.startswith("on"):
        assert_allclose(result.log_evidence(), [exact, 0], atol=1e-10)
    request.getfixturevalue("bridged")
    assert_matches(result.log_evidence(rng=rng), exact)


def test_no_objects_and_one_bin():
    with pytest.warns(bi.InputWarning, match="no objects"):
        result = infer(Likelihoods(np.zeros((0, 3))), Dirichlet(1), rng=0)
    assert result.log_evidence() == (0, 0)
    one = infer(Likelihoods([[0.5], [3.0]]), Dirichlet(1), rng=0)
    assert_allclose(one.log_evidence().value, np.log(1.5))


def test_the_estimate_is_kept_and_follows_from_the_seed():
    first, second = (
        infer(Likelihoods(ROWS), Dirichlet(1), method="gibbs", rng=0) for _ in range(2)
    )
    assert first.log_evidence() == second.log_evidence() != first.log_evidence(rng=1)
    assert first.log_evidence().value == first.info["log_evidence"]["value"]


def test_what_has_no_evidence_is_refused():
    def refused(message, data, prior, **options):
        model = bi.PopulationModel(data, prior, **options)
        with pytest.raises(ValueError, match=message):
            bi.PopulationResult(model, np.zeros((1, 1, 2)), method="external").log_evidence()

    counts = Likelihoods(np.eye(2), weights=[30, 2])
    refused(r"prior=Dirichlet\(1\)", counts, None)
    refused("improper", counts, GammaRates(1, 0))
    refused("adapted to the data", counts, GammaRates(rate=1))
    refused("fractional", counts.with_weights([2.5, 3], fractional_weights=True), Dirichlet(1))
    refused("the total is improper", counts, Dirichlet(1), background=bi.Background(0.5, count=2))
    found = Selection.from_injections(
        [0, 1] * 20, [True] * 30 + [False] * 10, counts.bins, "on_measurement"
    )
    refused("fix_inputs=True", counts, Dirichlet(1), selection=found)
    filled = infer(Likelihoods(np.eye(2), weights=[30, 20]), rng=0)
    assert_allclose(filled.log_evidence().value, log_marginal([1, 1], [30, 20]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        bi.LogisticNormal(),
        bi.LogisticRandomWalk(order=2, roughness=0.3),
        bi.LogisticNormal(np.zeros(4), rates=True, level_scale=1),
        bi.HierarchicalDirichlet(),
        bi.HierarchicalDirichlet(reference=[5, 1, 0, 2]),
        bi.DirichletTree([[0, 1], [2, 3]], [0.2, 3, 3]),
    ],
    ids=repr,
)
def test_every_chart_keeps_its_constants(prior, rng):
    rows = rng.gamma(0.6, size=(6, 4))
    data = Likelihoods(
        rows, Bins.linear(0, 1, 4), selection=Selection([1, 0.5, 0.8, 0.3], "on_truth")
    )
    result = infer(data, prior, rng=rng, **BRIEF)
    draws = result.model.bound_prior.sample(100_000, rng)
    assert_matches(result.log_evidence(), *prior_mean(result.model.log_likelihood(draws)))


@pytest.mark.slow
def test_backgrounds_and_uncertain_inputs(rng):
    n, counts = 200_000, np.array([6, 3])
    outliers = bi.Background(0.4, count=2, sd=1)
    result = infer(Likelihoods(ROWS), GammaRates(ALPHA, 1), background=outliers, rng=rng, **BRIEF)
    draws = np.column_stack([rng.gamma(ALPHA, size=(n, 3)), rng.gamma(4, 0.5, n)])
    logs = np.log(draws[:, :3] @ ROWS.T + 0.4 * draws[:, 3:]).sum(axis=1) - draws.sum(axis=1)
    assert_matches(result.log_evidence(), *prior_mean(logs))

    bins, found = Bins.categories(2), [True] * 9 + [False] * 7
    selection = Selection.from_injections([0] * 7 + [1] * 9, found, bins, "on_truth")
    data = Likelihoods(np.eye(2), weights=counts, selection=selection)
    detected = rng.dirichlet([2, 2], n) * rng.beta([7.5, 2.5], [0.5, 7.5], (n, 2))
    logs = np.log(detected / detected.sum(axis=1, keepdims=True)) @ counts
    assert_matches(infer(data, Dirichlet(2), rng=rng, **BRIEF).log_evidence(), *prior_mean(logs))

    true, measured = [0] * 8 + [1] * 6, [0] * 6 + [1] * 7 + [0]
    response = bi.Response.from_events(true, measured, bins)
    data = Likelihoods.from_binned(response, counts)
    result = infer(data, Dirichlet(2), rng=rng, **BRIEF)
    extra = response.pseudo_count
    first, share = rng.beta(np.add([6, 1], extra), np.add([2, 5], extra), (n, 2)), rng.beta(2, 2, n)
    chance = first[:, 0] * share + first[:, 1] * (1 - share)
    assert_matches(result.log_evidence(), *prior_mean(6 * np.log(chance) + 3 * np.log1p(-chance)))


@pytest.mark.slow
@pytest.mark.parametrize("prior", [Dirichlet(ALPHA), bi.LogisticNormal(scale=1.0)], ids=repr)
def test_a_shared_improper_total_is_left_unnormalised(prior, rng):
    result = infer(
        Likelihoods(ROWS), prior, background=bi.Background(0.4, count=2), rng=rng, **BRIEF
    )
    fractions, totals = result.model.bound_prior.sample(200_000, rng), rng.gamma(0.5, 4, 200_000)
    logs = np.log(totals[:, None] * fractions @ ROWS.T + 0.8).sum(axis=1) - totals - 2
    logs -= 0.5 * np.log(totals) + stats.gamma.logpdf(totals, 0.5, scale=4)
    assert_matches(evidence.checked_evidence(result, 0.03, None), *prior_mean(logs))


@pytest.mark.slow
def test_many_thin_bins_under_a_selection(rng):
    alpha, efficiency = np.full(80, 0.05), np.linspace(0.1, 1, 80)
    counts = rng.poisson(30 * rng.random(80) ** 8).astype(float)
    selection = Selection(efficiency, "on_measurement")
    result = infer(
        Likelihoods(np.eye(80), weights=counts, selection=selection), Dirichlet(alpha), rng=rng
    )
    assert_matches(result.log_evidence(), selected_counts(alpha, counts, efficiency))


@pytest.mark.slow
def test_tempering_serves_bins_that_the_data_cannot_tell_apart(rng):
    counts = 20 + 40 * np.arange(8)
    data = Likelihoods(np.repeat(np.eye(8), 3, axis=1), weights=counts)
    result = infer(data, Dirichlet(0.5), rng=rng)
    assert_matches(result.log_evidence(), log_marginal(np.full(8, 1.5), counts))
    assert result.info["log_evidence"]["levels"] > 1


@pytest.mark.slow
def test_corrected_fits(rng):
    x = rng.normal(0, 1, 1500) + rng.normal(0, 0.3, 1500)
    narrow = Likelihoods.from_gaussian(x[np.abs(x) < 2], 0.3, Bins.linear(-1, 1, 6))
    result = infer(narrow, bi.MixturePrior([Dirichlet(1), Dirichlet(20)]), rng=rng)
    with pytest.raises(ValueError, match=r"guard cells.*corrections=False"):
        result.log_evidence()
    table = str(bi.compare(result.component_results, "evidence"))
    assert "unknown factor" in table
    assert "1: The population runs past the bins" in table
    assert result.best.info["corrections"] == result.corrections

    samples = rng.choice(2, (2000, 1), p=[0.8, 0.2]) + rng.normal(0, 0.6, (2000, 1))
    first = rng.random((2000, 6)) < 1 / (1 + np.exp((samples - 0.5) / 0.36))
    data = Likelihoods.from_samples(1 - first, Bins.categories(2), "flat", min_samples=1)
    result = infer(amend(data, {"few_samples": True}), Dirichlet(1), rng=rng)
    assert not result.model.term.plain
    grid = (np.arange(2000) + 0.5) / 2000
    exact = logsumexp(result.model.log_likelihood(np.column_stack([grid, 1 - grid])), b=1 / 2000)
    assert_matches(result.log_evidence(), exact)


@pytest.mark.slow
def test_the_error_matches_the_scatter_over_seeds(rng, monkeypatch):
    def three_levels(self, target_error):
        return self._bridged(self._draws[::8], 256, 3, self._tuned_step(), target_error)[0]

    alpha, efficiency = np.full(12, 0.6), np.linspace(0.5, 1, 12)
    counts = np.array([0.0, 1, 0, 7, 30, 2, 0, 0, 11, 1, 0, 4])
    data = Likelihoods(
        np.eye(12), weights=counts, selection=Selection(efficiency, "on_measurement")
    )
    fits = [infer(data, Dirichlet(alpha), rng=each) for each in rng.spawn(30)]
    low, high = stats.chi2.interval(1 - FALSE_ALARM, 30)
    for _ in ("plain", "tempered"):
        values, errors = np.array([fit.log_evidence(rng=rng) for fit in fits]).T
        z = (values - selected_counts(alpha, counts, efficiency)) / errors
        assert low < z @ z < high
        assert abs(z.sum()) < limit(2) * np.sqrt(30)
        monkeypatch.setattr(bridge.Bridge, "estimate", three_levels)


@pytest.mark.slow
def test_black_hole_spins_give_the_published_evidence_ratios(data, rng):
    folder = data / "gw_spin_alignment"
    samples = pd.read_csv(folder / "chieff_samples.csv").T
    models = pd.read_csv(folder / "chieff_models.csv", index_col="chieff")

    def fit(*names):
        rows = Likelihoods.from_samples(
            samples, interim=models["p_iso_flat"], components=models[list(names)]
        )
        return infer(rows, Dirichlet(1), rng=rng)

    fits = {spins: fit(f"p_iso_{spins}", f"p_ali_{spins}") for spins in ("low", "flat", "high")}
    isotropic = fit("p_iso_low")
    ratios = [
        np.exp(each.log_evidence().value - isotropic.log_evidence().value) for each in fits.values()
    ]
    assert_allclose(ratios, [0.43, 0.20, 0.10], atol=0.015)
    table = bi.compare(fits | {"isotropic": isotropic}, "evidence", assume_same_data=True)
    assert_allclose(np.exp(table["log_bayes_factor"]), [1, *ratios])


def test_a_small_target_error_is_met_by_tempering(rng, bridged, monkeypatch):
    monkeypatch.setattr(bridge, "MAX_LEVELS", 4)
    counts = np.array([0.0, 1, 7])
    result = infer(Likelihoods(np.eye(3), weights=counts), Dirichlet(ALPHA), rng=rng)
    assert_matches(result.log_evidence(1e-4), log_marginal(ALPHA, counts))
    assert result.info["log_evidence"]["levels"] == 4
