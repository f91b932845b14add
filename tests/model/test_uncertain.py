"""Uncertain inputs, against importance sampling from their priors."""

import numpy as np
import pytest
from agreement import limit
from numpy.testing import assert_allclose
from scipy import special, stats

from binference import (
    Background,
    Basis,
    Bins,
    Dirichlet,
    GammaRates,
    Likelihoods,
    PopulationModel,
    Response,
    Selection,
    Systematic,
)
from binference.convergence import mcse
from binference.errors import ConvergenceWarning
from binference.model import uncertain, whitening
from binference.samplers import HMC, NUTS, Cut, Gibbs
from binference.samplers.joint import target_of

BINS, ROWS, COUNTS = Bins.categories(2), np.array([[1, 0.3], [0.2, 1]]), np.array([40, 20])
FOUND, INJECTED, TALLIES = np.array([8, 3]), 10, np.array([[7, 1], [1, 4], [0, 0], [2, 5]])
MATRIX, SHIFTED = np.array([[0.6, 0.1], [0.2, 0.4]]), np.array([[0.5, 0.1], [0.2, 0.5]])
N = 200_000


def injections(mode, found=FOUND, n=INJECTED):
    flags = (np.arange(n) < np.asarray(found)[:, None]).ravel()
    return Selection.from_injections(np.repeat([0, 1], n), flags, BINS, mode)


def tallied(tallies=TALLIES):
    """A response from its tallies, whose last row holds the missed events."""
    row, column = (np.repeat(each.ravel(), tallies.ravel()) for each in np.indices(tallies.shape))
    measured = Bins(np.arange(len(tallies)))
    return Response.from_events(column, row + 0.5, BINS, measured)


CATALOGUES = {
    "injections": lambda: Likelihoods(ROWS, weights=COUNTS, selection=injections("on_truth")),
    "response": lambda: Likelihoods.from_binned(tallied(), [*COUNTS, 0]),
}


def case(kind, rng):
    """Return a model's arguments, and prior draws of its rows and efficiencies."""
    if kind == "injections":
        chance = rng.beta(FOUND + 0.5, INJECTED - FOUND + 0.5, (N, 2))
        return CATALOGUES[kind](), None, ROWS * chance[:, None], chance
    if kind == "response":
        matrix = np.stack([rng.dirichlet(column + 1 / 4, N) for column in TALLIES.T], axis=-1)
        return CATALOGUES[kind](), None, matrix[:, :2], matrix[:, :3].sum(axis=1)
    theta, (one, other) = rng.standard_normal((N, 1)), (MATRIX.sum(axis=0), SHIFTED.sum(axis=0))
    chance = np.minimum(one * (other / one) ** theta, 1)
    shape = np.maximum(MATRIX / one + theta[..., None] * (SHIFTED / other - MATRIX / one), 0)
    lk = Likelihoods.from_binned(Response.from_matrix(MATRIX), COUNTS)
    rows = shape / shape.sum(axis=1, keepdims=True) * chance[:, None]
    return lk, Systematic("shift", Response.from_matrix(SHIFTED)), rows, chance


def likelihood(rows, chance, first):
    rho = np.stack([first, 1 - first], axis=-1)
    mixed = (rows * rho[..., None, :]).sum(axis=-1) / (chance * rho).sum(axis=-1)[..., None]
    return np.exp(np.log(mixed) @ COUNTS)


def worst_z(result, first, weights):
    """The largest error in the first two moments, with the noise of both sides."""
    weights, scores = weights / weights.sum(), []
    for power in (1, 2):
        mean = weights @ (first - weights @ first * (power - 1)) ** power
        own = (result.chains[..., 0] - weights @ first * (power - 1)) ** power
        noise = weights**2 @ ((first - weights @ first * (power - 1)) ** power - mean) ** 2
        scores.append(abs(own.mean() - mean) / np.sqrt(mcse(own) ** 2 + noise))
    return max(scores)


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        pytest.param(kind, engine, marks=[] if engine is HMC else [pytest.mark.slow])
        for kind in ("injections", "response", "systematic")
        for engine in (HMC, NUTS, Gibbs)
        if (kind, engine) != ("systematic", Gibbs)
    ],
)
def test_the_joint_posterior_is_right_and_plugging_in_is_not(kind, engine, rng):
    lk, systematics, rows, chance = case(kind, rng)
    first = rng.beta(2, 2, N)
    weights = likelihood(rows, chance, first)
    model = PopulationModel(lk, Dirichlet(2), systematics=systematics)
    result = engine(model, rng=rng).run(600 if engine is Gibbs else 150)
    assert worst_z(result, first, weights) < limit(12)
    assert worst_z(HMC(model.fixed(), rng=rng).run(150), first, weights) > limit(12)
    assert_allclose(result.assignment_probabilities().sum(axis=1), 1)
    assert (result.realized_counts(5, rng).sum(axis=1) == COUNTS.sum()).all()
    assert_allclose(sum(result.uncertainty_breakdown().covariances.values()), result.cov())


@pytest.mark.parametrize("kind", ["injections", "systematic"])
@pytest.mark.parametrize("engine", [HMC, pytest.param(NUTS, marks=pytest.mark.slow)])
def test_the_cut_gives_each_selection_its_own_posterior(kind, engine, rng):
    selection, systematics = injections("on_measurement"), None
    if kind == "systematic":
        selection = Selection([0.8, 0.3], "on_measurement")
        systematics = Systematic("depth", Selection([0.8, 0.45], "on_measurement"))
    lk = Likelihoods(ROWS, weights=COUNTS, selection=selection)
    model = PopulationModel(lk, Dirichlet(2), systematics=systematics)
    with pytest.raises(ValueError, match="Cut"):
        HMC(model)
    result, grid = Cut(model, engine, rng=rng).run(20), np.linspace(0, 1, 2001)[1:-1]
    chances = result.nuisances["efficiency"][::20]
    weights = likelihood(ROWS, chances[:, None], grid) * grid * (1 - grid)
    exact = weights @ grid / weights.sum(axis=1)
    for means, agrees in ((exact, True), (exact[::-1], False)):
        offsets = (result.chains[..., 0] - means[:, None]) * (means - means.mean())[:, None]
        assert (abs(offsets.mean()) < limit(2) * mcse(offsets)) == agrees
    square = (weights @ grid**2 / weights.sum(axis=1))[:, None]
    excess = result.chains[..., 0] ** 2 - 2 * result.chains[..., 0] * exact[:, None]
    excess -= square - 2 * exact[:, None] ** 2
    assert abs(excess.mean()) < limit(2) * mcse(excess)
    part = result.uncertainty_breakdown()[model.uncertain[0]][0]
    noise = np.sqrt(
        np.mean(square[:, 0] - exact**2) / result.diagnostics["within_fits"]["ess_bulk"][0]
    )
    assert abs(part - exact.std()) < limit(2) * noise
    prior = stats.beta(3.5, 7.5) if kind == "injections" else stats.lognorm(np.log(1.5), 0, 0.3)
    assert stats.kstest(chances[:100, 1], prior.cdf).statistic < 0.0101


def test_the_ess_of_the_cut_counts_its_selections_and_rhat_sees_inside_the_fits(rng):
    lk = Likelihoods(np.eye(2), weights=[1e5, 1e5], selection=injections("on_measurement"))
    result = Cut(PopulationModel(lk), rng=rng).run()
    assert result.check() == []
    assert result.chains.shape[1] < 40
    assert_allclose(result.diagnostics["ess_bulk"], 100, rtol=0.02)
    with pytest.warns(ConvergenceWarning, match="ESS"):
        result.check(ess_min=400)
    # The sets disagree by half of a fit's own width, which is nothing beside that of the pool.
    logs = result._log_rates.reshape(200, -1, 2).copy()
    logs[:100, :, 0] += 0.5 * np.diff(logs).std(axis=1).mean()
    apart = type(result)(result.model, logs, method="hmc", info=result.info)
    assert not apart.converged


@pytest.mark.parametrize("engine", [HMC, Gibbs])
@pytest.mark.slow
def test_objects_are_assigned_under_each_draw_of_the_response(engine, rng):
    tallies, counts = np.array([[2, 10], [0, 1], [0, 40], [1, 10]]), [3, 6, 12]
    matrix = np.stack([rng.dirichlet(column + 1 / 4, 5 * N) for column in tallies.T], axis=-1)
    first = rng.beta(2, 2, 5 * N)
    parts = matrix[:, :3] * np.stack([first, 1 - first], axis=-1)[:, None]
    folded = parts.sum(axis=-1)
    weights = np.prod((folded / folded.sum(axis=1, keepdims=True)) ** counts, axis=1)
    weights, shares = weights / weights.sum(), parts[..., 0] / folded
    exact = weights @ shares
    error = np.sqrt(weights @ (shares - exact) ** 2 * (1 / 400 + weights @ weights))
    model = PopulationModel(Likelihoods.from_binned(tallied(tallies), counts), Dirichlet(2))
    found = engine(model, rng=rng).run(200).assignment_probabilities()[:, 0]
    assert (abs(found - exact) < limit(3) * error).all()


def test_a_large_response_is_kept_only_on_request(rng):
    labels = np.arange(600) % 60
    lk = Likelihoods.from_binned(Response.from_labels(labels, labels), np.full(60, 5))
    plain, kept = (
        Gibbs(PopulationModel(lk, keep_response=keep), 2, n_warmup=2, rng=rng).run(4)
        for keep in (False, True)
    )
    with pytest.raises(ValueError, match="keep_response=True"):
        plain.assignment_probabilities()
    assert (kept.realized_counts(3, rng).sum(axis=1) == 300).all()


@pytest.mark.parametrize("kind", ["injections", "response"])
def test_the_public_density_is_the_joint_posterior(kind, rng):
    lk, _, rows, chance = case(kind, rng)
    first, model = rng.beta(2, 2, N), PopulationModel(lk, Dirichlet(2))
    cells = np.sqrt(special.polygamma(1, model.inputs.concentrations))
    widths = np.append(np.full(model.ndim - len(cells), 0.8), cells)
    proposal = stats.t(4, model.from_value([0.5, 0.5]), widths)
    x = proposal.rvs((N // 4, model.ndim), rng)
    logs = model.log_density_unconstrained(x) - proposal.logpdf(x).sum(axis=1)
    means, variance = [], 0
    for weights, values in (
        (likelihood(rows, chance, first), first),
        (np.exp(logs - logs.max()), model.to_rho(x)[:, 0]),
    ):
        shares = weights / weights.sum()
        means.append(shares @ values)
        variance += shares**2 @ (values - means[-1]) ** 2
    assert abs(means[0] - means[1]) < limit(2) * np.sqrt(variance) < 0.07


def everything(prior, rng):
    bins, true = Bins.linear(0, 3, 3), rng.uniform(0, 3, 300)
    basis, noise = Basis(bins, order=1), rng.normal(0, 0.4, 300)
    response, up, down = (
        Response.from_events(true, true + noise + shift, basis, Bins.linear(0, 3, 5))
        for shift in (0, 0.1, -0.05)
    )
    selection = Selection.from_injections(true, noise < 0.2, bins, "on_truth")
    sky, more = (Background.from_template([1, 1, 1, 1, n], count=4 * n) for n in (1, 2))
    lk = Likelihoods.from_binned(response, [9, 0, 30, 20, 8], selection=selection, background=sky)
    return PopulationModel(lk, prior, systematics=Systematic("scale", [up, more], down))


@pytest.mark.parametrize("prior", [Dirichlet(1), GammaRates(2, 0.1)])
@pytest.mark.parametrize("binned", [True, False])
def test_gradients_match_finite_differences(prior, binned, rng):
    lk = Likelihoods(
        ROWS, weights=COUNTS, selection=injections("on_truth"), background=Background(0.1, count=3)
    )
    model = PopulationModel(lk, prior, systematics=Systematic("sky", Background(0.1, count=4)))
    model = everything(prior, rng) if binned else model
    x, steps = rng.normal(0, 0.3, model.ndim), 1e-6 * np.eye(model.ndim)
    ahead, behind = (model.log_density_unconstrained(x + step) for step in (steps, -steps))
    gradient = model.log_density_unconstrained_and_grad(x)[1]
    assert_allclose(gradient, (ahead - behind) / 2e-6, atol=1e-4)


@pytest.mark.parametrize("kind", ["injections", "response", "everything"])
@pytest.mark.parametrize("large", [False, True])
def test_the_sampling_coordinates_invert_and_have_the_right_force(kind, large, rng, monkeypatch):
    if large:
        monkeypatch.setattr(whitening, "_DENSE_METRIC", 0)
        monkeypatch.setattr(uncertain, "_DENSE_EFFECTS", 0)
    if kind == "everything":
        model = everything(Dirichlet(1), rng)
    else:
        model = PopulationModel(CATALOGUES[kind](), Dirichlet(0.7))
    target = target_of(model, None, rng)
    x = rng.normal(0, 0.3, (1, len(target.coordinates.start)))
    assert_allclose(target.coordinates.fold(target.coordinates.unfold(x)[0]), x, atol=1e-4)
    ahead, behind = (target.value(x + step * np.eye(x.size)) for step in (1e-5, -1e-5))
    assert_allclose(target.force(x)[0], (ahead - behind) / 2e-5, atol=2e-3)


def fitted(lk, varied):
    return PopulationModel(lk, systematics=Systematic("shift", varied))


def exactly_binned():
    return Likelihoods.from_binned(Response.from_matrix(MATRIX), COUNTS)


def with_sky():
    return Likelihoods(ROWS, background=Background(0.1, count=3, name="sky"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: fitted(exactly_binned(), Selection([0.5, 0.4], "on_measurement")),
            "Vary the Response",
        ),
        (
            lambda: fitted(CATALOGUES["injections"](), Selection([0.5, 0.4], "on_measurement")),
            "does not vary",
        ),
        (lambda: fitted(with_sky(), Response.from_matrix(SHIFTED)), "must come from"),
        (lambda: fitted(with_sky(), Background(0.1, count=4, name="dust")), "has only"),
        (lambda: fitted(with_sky(), Background(0.1, name="sky")), "a count, or neither"),
        (lambda: fitted(with_sky(), Background(0.2, count=3, name="sky")), "only its count"),
        (
            lambda: PopulationModel(
                ROWS, systematics=Systematic("tilt", Selection([0.5, 0.4], "on_truth"))
            ),
            "Results use the name",
        ),
        (lambda: PopulationModel(CATALOGUES["response"]().compress()), "were compressed"),
        (lambda: PopulationModel(ROWS, selection=injections("on_measurement")).ndim, "no joint"),
        (lambda: PopulationModel(Likelihoods(ROWS, weights=[1e13, 1e13])), "Scale them down"),
    ],
)
def test_inputs_that_make_no_model_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["on_truth", "on_measurement", "response"])
def test_intervals_cover_where_plugging_in_does_not(kind, rng):
    matrix, n_runs, covered = np.array([[0.6, 0.1], [0.2, 0.4]]), 30, np.zeros(2)
    for _ in range(n_runs):
        first, chance = rng.uniform(0.3, 0.7), matrix.sum(axis=0)
        counts = rng.poisson((1e4 if kind == "response" else 1e5) * matrix @ [first, 1 - first])
        if kind == "response":
            columns = np.vstack([matrix, 1 - chance]).T
            lk = Likelihoods.from_binned(tallied(rng.multinomial(100, columns).T), counts)
        else:
            rows = matrix / chance if kind == "on_truth" else matrix
            selection = injections(kind, rng.binomial(400, chance), 400)
            lk = Likelihoods(rows, weights=counts, selection=selection)
        model = PopulationModel(lk, Dirichlet(1))
        for k, each in enumerate((model, model.fixed())):
            lower, upper = (Cut if each.cut else HMC)(each, rng=rng).run(20).interval(0.95)[:, 0]
            covered[k] += lower < first < upper
    print(kind, covered / n_runs)
    assert covered[0] >= stats.binom.ppf(1e-4, n_runs, 0.95) > covered[1]


def test_pair_moves_keep_the_prior_split_of_identical_columns(rng):
    lk = Likelihoods([[1, 1]], weights=[300], selection=injections("on_truth"))
    result = HMC(PopulationModel(lk, Dirichlet([0.3, 0.6])), rng=rng).run(100)
    assert result.info["n_pairs"]
    first = result.chains[..., 0]
    assert abs(first.mean() - 1 / 3) < limit(1) * mcse(first) < abs(first.mean() - 0.4)


def test_a_guard_that_the_unused_counts_rule_out_is_left_out():
    matrix = np.zeros((4, 3))
    matrix[1:3, 1:] = [[0.9, 0.001], [0.1, 0.9]]
    response = Response.from_matrix(matrix, Bins([0, 1]), Bins([0, 1, 2]), flow=True)
    for unused, n_guards in ((20, 0), (5000, 1), (np.nan, 1)):
        lk = Likelihoods.from_binned(response, [100, unused], use=[True, False])
        assert len(lk.backgrounds) == n_guards


@pytest.mark.parametrize("engine", [HMC, Gibbs])
def test_no_counts_still_weigh_the_efficiency_of_a_tallied_response(engine, rng):
    response = Response.from_events([0.5] * 4, [0.5, 0.5, np.nan, np.nan], Bins([0, 1]))
    model = PopulationModel(Likelihoods.from_binned(response, [0]), GammaRates(1, 0.1))
    result = engine(model, rng=rng).run(target_ess=6000)
    rates, efficiency = result.rates.reshape(result.n_chains, -1), stats.beta(2.5, 2.5)
    exact = np.divide(*(efficiency.expect(lambda s, k=k: (0.1 + s) ** -k) for k in (2, 1)))
    assert abs(rates.mean() - exact) < limit(1) * mcse(rates) < abs(rates.mean() - 1 / 0.6)


def test_an_efficiency_without_misses_keeps_its_law_and_a_long_step(rng):
    true, truth, measured = np.repeat([0.25, 0.75], 2000), Bins([0, 0.5, 1]), Bins.linear(0, 1, 12)
    values = np.clip(rng.normal(true, 0.2), 0, 0.99)
    response = Response.from_events(true, values, truth, measured)
    model = PopulationModel(Likelihoods.from_binned(response, np.full(12, 5)))
    result = HMC(model, 16, rng=rng).run(60)
    assert result.info["step_size"] > 0.1
    (name,) = model.inputs.chances
    lossy = (result.nuisances[name][:, 0] < 1 - 1e-6).reshape(16, -1).astype(float)
    # Sixty objects add nothing to 2,000 events, so the efficiency keeps its Beta prior.
    hits, misses = model.inputs.hits[0], model.inputs.misses[0]
    right, wrong = (stats.beta.sf(1e-6, share * misses, hits) for share in (1, 2))
    assert abs(lossy.mean() - right) < limit(1) * mcse(lossy) < abs(lossy.mean() - wrong)
