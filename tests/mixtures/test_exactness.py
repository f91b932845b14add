"""The sampler against answers found without it: enumeration, and weighted draws of the prior."""

from functools import cache, partial
from math import prod

import numpy as np
import pytest
from agreement import limit, mean_z
from scipy import stats
from scipy.special import gammaln, logsumexp, ndtr, softmax

from binference import Bins, Likelihoods, Selection
from binference.convergence import mcse
from binference.mixtures import MFM, Family, Normal, Poisson, Telescoping
from binference.mixtures.observations import Exact
from binference.mixtures.state import Clusters, Mixtures
from binference.samplers.dynamics import choose, metropolis

slow = pytest.mark.slow
COUNT = stats.poisson(2, loc=1)
GRID = np.arange(1, 60)


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [(items[0],), *rest]
        for i, block in enumerate(rest):
            yield [*rest[:i], (items[0], *block), *rest[i + 1 :]]


def enumerated(log_marginal, n, weights, alphas, alpha_weights=(1.0,)):
    """Return the exact posteriors of K+ and of K, each indexed from 1."""
    log_marginal, alphas = cache(log_marginal), np.reshape(alphas, (-1, 1))
    gamma = alphas / GRID if weights == "dynamic" else alphas + 0 * GRID

    @cache
    def prior(sizes):
        labellings = np.array(
            [prod(range(k - len(sizes) + 1, k + 1)) for k in GRID.tolist()], float
        )
        logs = sum(gammaln(size + gamma) - gammaln(gamma) for size in sizes)
        logs += gammaln(GRID * gamma) - gammaln(n + GRID * gamma)
        return COUNT.pmf(GRID) * labellings * (alpha_weights @ np.exp(logs))

    joint = np.zeros((n, len(GRID)))
    for blocks in partitions(tuple(range(n))):
        sizes = tuple(sorted(map(len, blocks)))
        joint[len(blocks) - 1] += prior(sizes) * np.exp(sum(map(log_marginal, blocks)))
    return joint.sum(axis=1) / joint.sum(), joint.sum(axis=0) / joint.sum()


def worst(result, p_clusters, p_components):
    """The largest error in the chance of each of the first five values of K+ and of K."""
    pairs = (("n_clusters", p_clusters), ("n_components", p_components))
    return max(
        mean_z(result.traces[name] == k, p, np.sqrt(p * (1 - p)))
        for name, exact in pairs
        for k, p in enumerate(exact[:5], 1)
    )


def fit(*data, n_draws=60, rng, **options):
    return Telescoping(*data, n_chains=128, start=(1, 6), rng=rng, **options).run(n_draws)


COUNTS = np.array([0, 1, 1, 4, 6, 7, 14, 16])


def poisson_marginal(block):
    total = COUNTS[list(block)].sum()
    return gammaln(2 + total) + 2 * np.log(0.3) - (2 + total) * np.log(0.3 + len(block))


@pytest.mark.parametrize("weights", ["dynamic", pytest.param("static", marks=slow)])
def test_counts_agree_with_enumeration(weights, rng):
    result = fit(COUNTS, prior=MFM(COUNT, weights, 1.0, Poisson(shape=2, rate=0.3)), rng=rng)
    other = {"dynamic": "static", "static": "dynamic"}[weights]
    assert worst(result, *enumerated(poisson_marginal, 8, weights, 1.0)) < limit(10)
    assert worst(result, *enumerated(poisson_marginal, 8, other, 1.0)) > limit(10)


@slow
@pytest.mark.parametrize("weights", ["dynamic", "static"])
def test_a_learned_concentration_agrees_with_enumeration(weights, rng):
    law, levels = stats.gamma(2), (np.arange(400) + 0.5) / 400
    result = fit(COUNTS, prior=MFM(COUNT, weights, law, Poisson(shape=2, rate=0.3)), rng=rng)
    even = np.full(400, 1 / 400)
    assert worst(result, *enumerated(poisson_marginal, 8, weights, law.ppf(levels), even)) < limit(
        10
    )
    # Without the Jacobian of the walk on its log, the prior would be Gamma(1).
    wrong = enumerated(poisson_marginal, 8, weights, stats.gamma(1).ppf(levels), even)
    assert worst(result, *wrong) > limit(10)


@slow
def test_excursions_on_wrong_coarse_data_are_exact(rng):
    prior = MFM(COUNT, "dynamic", 1.0, Poisson(shape=2, rate=0.3))
    sampler = Telescoping(COUNTS, prior=prior, n_chains=256, start=(1, 6), rng=rng)
    kernel, wrong = sampler._tuned().kernel, Exact(sampler.data.family, sampler.data.values[::2])
    # With one sweep to many excursions, the sweep cannot hide a fault of theirs.
    kernel.proposals, kernel.n_sweeps, kernel.thin = [partial(kernel.excursion, wrong)] * 6, 1, 1
    kernel.data.n_objects, kernel.data.coarse = 100, wrong  # three moves in each
    assert worst(sampler.run(40), *enumerated(poisson_marginal, 8, "dynamic", 1.0)) < limit(10)


def test_coarse_data_rank_close_mixtures_as_all_the_data_do(rng):
    values = np.r_[rng.normal(0, 1, 10_000), rng.normal(3, 0.02, 10_000), 9.0]
    data = Telescoping(values).data
    parameters = [[0, 1], [3, 4e-4]] + rng.normal(size=(20, 2, 2)) * [[0.02, 0.03], [4e-4, 1e-5]]
    mixtures = Mixtures(np.log(np.full((20, 2), 0.5)), parameters, np.zeros((20, 0)), np.ones(20))
    exact = data.log_likelihood(mixtures)
    assert np.std(data.coarse.log_likelihood(mixtures) - exact) < 0.2 * exact.std()


def normal_marginal(values, covariances, family, rng):
    """Integrate the mean in closed form, and the covariance over many draws of its prior."""
    ndim = values.shape[1]
    law = stats.invwishart(2 * family.shape, 2 * family.scale * np.eye(ndim))
    if ndim == 1:
        draws = stats.invgamma(family.shape, scale=family.scale).ppf((np.arange(2000) + 0.5) / 2000)
    else:
        draws = law.rvs(60_000, random_state=rng)
    totals = draws.reshape(-1, 1, ndim, ndim) + covariances
    precisions, log_sizes = np.linalg.inv(totals), np.linalg.slogdet(2 * np.pi * totals)[1]
    pulls = np.einsum("snij,nj->sni", precisions, values)
    own = log_sizes + np.einsum("sni,ni->sn", pulls, values)

    def log_marginal(block):
        block = list(block)
        total = precisions[:, block].sum(axis=1) + np.eye(ndim) / 16  # the limits are 4 apart
        pull = pulls[:, block].sum(axis=1)
        gain = np.einsum("si,si->s", pull, np.linalg.solve(total, pull[..., None])[..., 0])
        logs = (gain - own[:, block].sum(axis=1) - np.linalg.slogdet(16 * total)[1]) / 2
        return logsumexp(logs) - np.log(len(logs))

    return log_marginal


LINE = np.array([[-2.0], [-1.6], [-0.2], [0.3], [1.5], [2.4]])
PLANE = np.array([[-1.5, -1.0], [-1.0, -1.4], [0.4, 0.2], [1.6, 1.5]])
TILTED = np.linspace(0, 1.5, 4)[:, None, None] * [[1, 0.8], [0.8, 1]]
NORMAL = Normal((-2, 2), shape=3, scale=0.4)


@slow
@pytest.mark.parametrize(
    ("values", "covariances"),
    [(LINE, None), (LINE, np.linspace(0, 1.5, 6)[:, None, None]), (PLANE, None), (PLANE, TILTED)],
    ids=["exact", "noisy", "exact 2-D", "noisy 2-D"],
)
def test_normals_agree_with_enumeration(values, covariances, rng):
    result = fit(values, covariances, prior=MFM(COUNT, "static", 1.0, NORMAL), rng=rng)
    n, ndim = values.shape
    errors = np.zeros((n, ndim, ndim)) if covariances is None else covariances

    def exact(errors):
        return enumerated(normal_marginal(values, errors, NORMAL, rng), n, "static", 1.0)

    assert worst(result, *exact(errors)) < limit(10)
    assert worst(
        result, *exact(errors + np.eye(ndim) if covariances is None else 0 * errors)
    ) > limit(10)


class Lifetimes(Family):
    """A family with no more than it must have: exponentials with inverse-gamma means."""

    def log_density(self, parameters, values):
        return -np.log(parameters) - values[..., 0] / parameters

    def draw_prior(self, hyper, rng):
        return 1 / rng.standard_gamma(1.0, (len(hyper), 1))

    def log_prior(self, parameters, hyper):
        return -2 * np.log(parameters[:, 0]) - 1 / parameters[:, 0]

    def spread(self, parameters):
        return parameters[:, :, None]


@slow
def test_a_users_family_agrees_with_enumeration(rng):
    times = np.array([0.05, 0.1, 0.4, 3.0, 9.0, 60.0])

    def exact(times):
        def log_marginal(block):
            return gammaln(1 + len(block)) - (1 + len(block)) * np.log1p(times[list(block)].sum())

        return enumerated(log_marginal, 6, "static", 1.0)

    result = fit(times, prior=MFM(COUNT, "static", 1.0, Lifetimes()), rng=rng)
    assert worst(result, *exact(times)) < limit(10) < worst(result, *exact(times / 4))


def prior_draws(n, rng):
    """Return K, and the weights, means and s.d. of up to 3 components, under `SMALL`."""
    counts = rng.integers(1, 4, n)
    weights = rng.standard_exponential((n, 3)) * (np.arange(3) < counts[:, None])
    std = np.sqrt(2 / rng.standard_gamma(3, (n, 3)))
    return counts, weights / weights.sum(axis=1, keepdims=True), rng.normal(0, 2, (n, 3)), std


SMALL = MFM(stats.randint(1, 4), "static", 1.0, Normal((-1, 1), shape=3, scale=2.0))


def centres(result):
    kept = result._draws
    return np.bincount(kept.owner, kept.weights * kept.parameters[:, 0])


def worst_pair(result, sampled, drawn, likelihood):
    """Compare summaries of the chains with those of prior draws, weighted by their likelihood."""
    share, scores = likelihood / likelihood.sum(), []
    for ours, theirs in zip(sampled, drawn, strict=True):
        expected = share @ theirs
        error = np.hypot(
            mcse(ours.reshape(result.n_chains, -1).astype(float)),
            np.linalg.norm(share * (theirs - expected)),
        )
        scores.append(abs(ours.mean() - expected) / error)
    return max(scores)


def worst_weighted(result, draws, likelihood):
    """Compare K and the mixture's mean."""
    counts, weights, means, _ = draws
    k = np.arange(1, 4)[:, None]
    sampled = [*(result.n_components == k), centres(result)]
    return worst_pair(result, sampled, [*(counts == k), (weights * means).sum(axis=1)], likelihood)


def step(x):
    return np.where(x < 0, 1.0, 0.2)


@slow
@pytest.mark.parametrize(
    ("error", "mode"), [(0, "on_truth"), (1, "on_truth"), (1, "on_measurement")]
)
def test_selected_values_agree_with_weighted_prior_draws(error, mode, rng):
    values = np.array([-1.5, -0.4, 0.6, 1.4])
    options = {"prior": SMALL, "selection": step, "selection_mode": mode}
    result = fit(values, error or None, **options, rng=rng)
    draws = _, weights, mean, std = prior_draws(100_000, rng)
    detected = (weights * (0.2 + 0.8 * stats.norm.cdf(-mean / std))).sum(axis=1)
    likelihood = np.ones(len(weights))
    for value in values:
        total = np.hypot(std, error)
        each = weights * stats.norm.pdf(value, mean, total)
        if error and mode == "on_truth":
            truth = mean + (std / total) ** 2 * (value - mean)
            each *= 0.2 + 0.8 * stats.norm.cdf(-truth * total / (std * error))
        likelihood *= each.sum(axis=1)
    assert worst_weighted(result, draws, likelihood / detected**4) < limit(4)
    assert worst_weighted(result, draws, likelihood) > limit(4)


def default_prior_draws(values, error, n, rng):
    """Return summaries of draws of `DEFAULT`, their likelihood under `step`, and its normaliser."""
    counts = rng.geometric(rng.beta(4, 3, n))
    alpha, scale = rng.f(6, 3, n), rng.gamma(0.5, 1 / 20, n)
    owner, firsts = np.arange(n).repeat(counts), np.cumsum(counts) - counts
    gamma = (alpha / counts)[owner]
    logs = np.log(rng.standard_gamma(1 + gamma)) - rng.exponential(1 / gamma)
    weights = np.exp(logs - np.logaddexp.reduceat(logs, firsts)[owner])
    mean, std = rng.standard_normal(len(owner)), rng.gamma(2.5, 1 / scale[owner]) ** -0.5
    total, likelihood = np.hypot(std, error), np.ones(n)
    for value in values:
        truth = mean + (std / total) ** 2 * (value - mean)
        each = np.exp(-(((value - mean) / total) ** 2) / 2) / total
        each *= 0.2 + 0.8 * ndtr(-truth * total / (std * error))
        likelihood *= np.bincount(owner, weights * each)
    detected = np.bincount(owner, weights * (0.2 + 0.8 * ndtr(-mean / std)))
    centre = np.bincount(owner, weights * mean)
    return summaries_of(counts, alpha, scale, centre), likelihood, detected ** len(values)


def summaries_of(counts, alpha, scale, centre):
    """The concentration enters by its log, since its own variance is infinite."""
    return [counts == 1, counts == 2, counts == 3, counts, np.log(alpha), np.log(scale), centre]


DEFAULT = MFM(family=Normal((-0.5, 0.5)))


@slow
def test_the_default_prior_with_noise_and_selection_agrees_with_weighted_draws(rng):
    """Dynamic weights, a learned concentration and scale, and no limit on K, all at once."""
    values = np.array([-0.3, -0.1, 0.05, 0.4])
    result = fit(values, 0.1, prior=DEFAULT, selection=step, selection_mode="on_truth", rng=rng)
    scale = result.hyperparameters[:, 0]
    ours = summaries_of(result.n_components, result.concentration, scale, centres(result))
    theirs, likelihood, detected = default_prior_draws(values, 0.1, 400_000, rng)
    assert worst_pair(result, ours, theirs, likelihood / detected) < limit(7)
    assert worst_pair(result, ours, theirs, likelihood) > limit(7)


@slow
@pytest.mark.parametrize("mode", ["on_truth", "on_measurement"])
def test_selected_rows_agree_with_weighted_prior_draws(mode, rng):
    bins, chance = Bins.linear(-3, 3, 6), np.array([1, 1, 0.6, 0.3, 0.1, 0])
    rows = stats.norm.pdf(bins.centers, np.array([[-2.0], [0.0], [1.5]]), 0.8)
    data = Likelihoods(rows, bins, weights=[3, 1, 2], selection=Selection(chance, mode))
    result = fit(data, prior=SMALL, n_draws=40, rng=rng)
    draws = _, weights, mean, std = prior_draws(100_000, rng)
    z = (bins.edges[0][:-1] - mean[..., None]) / std[..., None]
    logs = stats.norm.logcdf(np.where(z[..., 2:3] < 0, z, -z))  # the lower tail keeps its digits
    masses = np.abs(np.diff(softmax(logs, axis=-1)))
    masses = np.einsum("sj,sjk->sk", weights, masses / masses.sum(axis=-1, keepdims=True))
    tilted = rows[:, :5] * (chance[:5] if mode == "on_truth" else 1)
    likelihood = np.prod((masses @ tilted.T) ** [3, 1, 2], axis=1)
    assert worst_weighted(result, draws, likelihood / (masses @ chance[:5]) ** 6) < limit(4)
    assert worst_weighted(result, draws, likelihood) > limit(4)


@slow
def test_flat_rows_return_the_prior(rng):
    result = fit(Likelihoods(np.ones((5, 4)), Bins.linear(0, 1, 4)), n_draws=40, rng=rng)
    traces, chances = result.traces, MFM().n_components.pmf([1, 2, 3])
    scores = [mean_z(traces["n_components"] == k, p) for k, p in enumerate(chances, 1)]
    scores.append(mean_z(traces["concentration"] < stats.f(6, 3).median(), 0.5))
    scale = result.hyperparameters.reshape(result.n_chains, -1)
    scores.append(mean_z(scale < stats.gamma(0.5, scale=1 / 20).median(), 0.5))
    assert max(scores) < limit(5) < mean_z(traces["n_components"] == 1, 0.5)


@slow
@pytest.mark.parametrize("move", ["split_or_merge", "shift", "walk"])
@pytest.mark.parametrize(("ndim", "weights"), [(1, "dynamic"), (2, "static")])
def test_each_move_alone_keeps_the_prior(move, ndim, weights, rng):
    """Draws of the prior, one for each of many chains, are still that after some moves."""
    prior = MFM(stats.randint(1, 5), weights, 2.0, Normal((0, 1), shape=3, scale=2.0))
    sampler = Telescoping(rng.random((3, ndim)), prior=prior, n_chains=8, rng=rng)
    moves, n = sampler._tuned().kernel.moves, 6000
    counts = rng.integers(1, 5, n)
    gamma = prior.dirichlet(counts, np.full(n, 2.0))[:, None]
    shares = rng.standard_gamma(gamma, (n, 6)) * (np.arange(6) < counts[:, None])
    parameters = moves.family.draw_prior(np.zeros((6 * n, 0)), rng).reshape(n, 6, -1)

    def summaries(mixtures):
        shares, last = np.exp(mixtures.log_weights), mixtures.parameters[..., -1]
        logs = np.where(mixtures.live, np.log(last), 0)
        first = np.where(mixtures.live, mixtures.parameters[..., 0], 0)
        parts = mixtures.live, shares**2, logs, shares * logs, logs**2, first**2
        return np.sum(parts, axis=2)

    with np.errstate(all="ignore"):
        logs = np.log(shares / shares.sum(axis=1, keepdims=True))
        now = start = sampler._tuned().state.mixtures._make(
            [logs, parameters, np.zeros((n, 0)), np.full(n, 2.0)]
        )
        for _ in range(25):
            trial, log_ratio = getattr(moves, move)(now, rng)
            now = choose(metropolis(log_ratio, rng), trial, now)
        change = summaries(now) - summaries(start)
    assert np.mean(change[1, counts > 1] != 0) > 0.5
    assert (np.abs(change.mean(axis=1)) <= limit(36) * change.std(axis=1) / np.sqrt(n)).all()


@pytest.mark.parametrize(
    ("sizes", "prior", "expected"),
    [
        ([6, 3, 1], (stats.poisson(1, loc=1), "dynamic"), [0.6331, 0.2740, 0.0744, 0.0154]),
        ([4, 3, 1], (stats.poisson(1, loc=1), "dynamic"), [0.6234, 0.2794, 0.0776, 0.0163]),
        ([4, 3, 1], (stats.poisson(1, loc=1), "static"), [0.6884, 0.2503, 0.0522, 0.0080]),
        ([120, 80, 100], (None, "dynamic"), [0.7045, 0.1804, 0.0609, 0.0252]),
    ],
)
def test_the_conditional_of_k_has_its_known_values(sizes, prior, expected):
    assert MFM(*prior, 1.0).conditional(sizes)[3:7] == pytest.approx(expected, abs=5e-5)


def test_k_is_drawn_from_its_long_tail(rng):
    prior, n = MFM(concentration=1.0), 500
    exact = prior.conditional([30] * 30)
    assert exact[101:].sum() == pytest.approx(0.66, abs=0.01)
    sizes, counts = np.full(30 * n, 30), np.full(n, 30)
    clusters = Clusters(np.arange(n).repeat(30), sizes, sizes, sizes)
    for _ in range(50):
        counts = prior.draw_counts(counts, np.ones(n), clusters, rng)
    for least in (60, 100, 300):
        assert stats.binomtest((counts > least).sum(), n, exact[least + 1 :].sum()).pvalue > 3e-5
