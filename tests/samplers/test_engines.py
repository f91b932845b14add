"""HMC, NUTS and Gibbs against quadrature and against each other."""

from functools import cache

import numpy as np
import pytest
from agreement import Z_LIMIT, limit, worst_z
from numpy.testing import assert_array_equal
from scipy import sparse, stats

import binference as bi
from binference.convergence import mcse
from binference.priors import GeneralizedDirichlet, LogisticRandomWalk, PolyaTree
from binference.samplers import HMC, NUTS, Cut, Gibbs
from binference.validation import exact_posterior

ENGINES = [HMC, NUTS, Gibbs]
BINS = bi.Bins([0, 1, 2, 3])
HATS, RATES = bi.Basis(BINS, order=1), bi.GammaRates(3, 0.1)
EFFICIENCY = np.array([0.9, 0.5, 0.15])
MODES = [None, "on_truth", "on_measurement"]
PRIORS = {
    "thin": bi.Dirichlet(0.3),
    "uneven": bi.Dirichlet([2, 1, 3]),
    "stick": GeneralizedDirichlet([1, 3], [4, 1]),
    "polya": PolyaTree(),
}
SEEN = np.random.default_rng(1).normal(np.repeat([0.5, 1.5, 2.5], [17, 10, 3]), 0.6)
ROWS = stats.norm.pdf(SEEN[:, None], BINS.centers, 0.6)


def slow_unless(fast, *values):
    return pytest.param(*values, marks=() if fast else pytest.mark.slow)


def model(prior, mode):
    selection = None if mode is None else EFFICIENCY
    lk = bi.Likelihoods(ROWS, BINS, selection=selection, selection_mode=mode)
    return bi.PopulationModel(lk, PRIORS[prior])


@cache
def exact(prior, mode):
    return exact_posterior(model(prior, mode), n_grid=100)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("prior", "mode"),
    [
        slow_unless((prior, mode) == ("uneven", "on_truth"), prior, mode)
        for prior in PRIORS
        for mode in MODES
    ],
)
def test_draws_match_quadrature_and_not_a_wrong_target(prior, mode, engine, rng):
    result = engine(model(prior, mode), 60, rng=rng).run(target_ess=3000)
    assert result.converged
    assert worst_z(result.chains, exact(prior, mode)) < Z_LIMIT
    assert worst_z(result.chains, exact(prior, MODES[MODES.index(mode) - 1])) > Z_LIMIT
    assert worst_z(result.chains, exact("stick" if prior == "thin" else "thin", mode)) > Z_LIMIT


def on_hats():
    selection = bi.Selection.from_function(lambda z: np.exp(-0.6 * z), "on_truth")
    return bi.Likelihoods.from_gaussian(SEEN, 0.6, HATS, selection=selection)


def with_backgrounds(count, prior=PRIORS["uneven"]):
    backgrounds = [
        bi.Background(stats.norm.pdf(SEEN, 0.3, 0.5), count=count, name="fixed"),
        bi.Background(stats.norm.pdf(SEEN, 2, 1), count=4, sd=2, name="loose"),
    ]
    options = {"selection": EFFICIENCY, "selection_mode": "on_truth", "background": backgrounds}
    return bi.PopulationModel(bi.Likelihoods(ROWS, BINS, **options), prior)


def on_rates(exposure):
    selection = bi.Selection(exposure * EFFICIENCY, "on_truth", "exposure")
    rows = sparse.csr_array(ROWS * (ROWS > 0.05))
    lk = bi.Likelihoods(rows, BINS, weights=[1, 2, 40] * 10, selection=selection)
    return bi.PopulationModel(lk, bi.GammaRates([1, 2, 0.5], 0.2))


def injected(prior, basis=None, fix=False):
    cells = BINS if basis is None else basis.cells
    true = np.repeat(cells.centers, 8)
    found = np.tile(np.arange(8), cells.K) < 8 * np.exp(-0.6 * true)
    selection = bi.Selection.from_injections(true, found, basis or BINS, "on_truth")
    lk = bi.Likelihoods.from_gaussian(SEEN, 0.4, basis or BINS, selection=selection)
    return bi.PopulationModel(lk, prior, fix_inputs=fix)


def unfolded(prior, fix=False):
    rng = np.random.default_rng(2)
    true = np.linspace(0.01, 2.99, 45)
    measured, found = rng.normal(true, 0.4), rng.random(45) < 0.8
    response = bi.Response.from_events(true, measured, BINS, bi.Bins.linear(0, 3, 4), found=found)
    background = bi.Background.from_template([1, 1, 2, 3], count=5, sd=2)
    lk = bi.Likelihoods.from_binned(response, [40, 25, 12, 0], background=background)
    return bi.PopulationModel(lk, prior, fix_inputs=fix)


# Each gives a model, or with `wrong` a different one that the comparison must tell apart.
CASES = {
    "hats": lambda wrong: bi.PopulationModel(on_hats(), bi.Dirichlet(2 if wrong else 1)),
    "backgrounds": lambda wrong: with_backgrounds(6.0 if wrong else 3.0),
    "tree backgrounds": lambda wrong: with_backgrounds(6.0 if wrong else 3.0, PRIORS["stick"]),
    "sparse rates": lambda wrong: on_rates(3.3 if wrong else 3.0),
    "injections": lambda wrong: injected(PRIORS["uneven"], fix=wrong),
    "tree injections": lambda wrong: injected(PRIORS["stick"], fix=wrong),
    "rates injections": lambda wrong: injected(RATES, fix=wrong),
    "hats injections": lambda wrong: injected(PRIORS["uneven"], HATS, fix=wrong),
    "response": lambda wrong: unfolded(PRIORS["uneven"], fix=wrong),
    "rates response": lambda wrong: unfolded(RATES, fix=wrong),
}


def quantities(result):
    """The chains of the fractions, true and selected, the log total and the backgrounds."""
    parts = [result.samples, result.selected, np.log(result.total), *result.background.values()]
    values = np.column_stack(parts)
    values = values[:, np.ptp(values, axis=0) > 0]
    return values.reshape(result.n_chains, -1, values.shape[1])


def gap(a, b):
    """The largest difference in a mean or a variance, in standard errors."""
    a, b = (np.concatenate([x, (x - a.mean(axis=(0, 1))) ** 2], axis=-1) for x in (a, b))
    difference = a.mean(axis=(0, 1)) - b.mean(axis=(0, 1))
    return np.max(np.abs(difference) / np.hypot(mcse(a), mcse(b)))


@pytest.mark.parametrize("case", [slow_unless(name == "sparse rates", name) for name in CASES])
def test_the_engines_agree_where_there_is_no_quadrature(case, rng):
    def fit(engine, wrong=False):
        return quantities(engine(CASES[case](wrong), 60, rng=rng).run(target_ess=3000))

    gibbs, hmc, nuts = fit(Gibbs), fit(HMC), fit(NUTS)
    bound = limit(3 * 2 * gibbs.shape[-1])
    assert max(gap(gibbs, hmc), gap(gibbs, nuts), gap(hmc, nuts)) < bound
    assert gap(fit(Gibbs, wrong=True), hmc) > bound


@pytest.mark.parametrize("engine", ENGINES)
def test_two_short_runs_equal_one_long_run(engine):
    sampler, whole = (engine(model("thin", "on_truth"), 8, rng=0) for _ in range(2))
    sampler.run(5)
    both, whole = sampler.run(7), whole.run(12)
    assert_array_equal(both.chains, whole.chains)
    for name, record in whole.stats.items():
        assert_array_equal(both.stats[name], record)


@pytest.mark.slow
def test_nuts_serves_a_cut_as_hmc_does(rng):
    true, found = np.repeat(BINS.centers, 20), np.tile([True, True, False], 20)
    selection = bi.Selection.from_injections(true, found, BINS, "on_measurement")
    cut = bi.PopulationModel(
        bi.Likelihoods(np.eye(3), BINS, weights=[300] * 3, selection=selection)
    )
    seed = rng.integers(1 << 32)  # the same draws of the selection
    fits = (Cut(cut, engine, n_groups=8, rng=seed).run(200).chains for engine in (HMC, NUTS))
    hmc, nuts = (
        chains.reshape(8, 2, -1, 3).transpose(1, 2, 0, 3).reshape(2, -1, 24) for chains in fits
    )
    assert gap(hmc, nuts) < limit(48)
    assert gap(hmc, nuts[..., ::-1]) > limit(48)


def test_a_refusal_names_the_samplers_that_can_serve():
    smooth = bi.PopulationModel(bi.Likelihoods(ROWS, BINS), LogisticRandomWalk())
    assert HMC.refusal(smooth) is None
    assert "not conjugate" in Gibbs.refusal(smooth)
    with pytest.raises(ValueError, match=r"not conjugate\. These .*'hmc', 'nuts'"):
        Gibbs(smooth)
