from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pytest
from agreement import FALSE_ALARM
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import binference as bi
from binference import Bins, Dirichlet, Likelihoods, PopulationModel, PopulationResult
from binference.simulate import mock_1d, mock_categorical, prior_predictive, resampled
from binference.validation import SBCResult, coverage, sbc

BINS, FLAT = Bins.categories(["a", "$b^$", "c"]), Dirichlet(1)
EXACT = prior_predictive(FLAT, BINS, 30, separation=100)  # no overlap: the posterior is conjugate


def conjugate(mock, rng, power=1.0, size=200):
    draws = rng.dirichlet(1 + power * mock.truth.counts, size)
    return PopulationResult.from_samples(PopulationModel(mock.likelihoods, FLAT), draws)


def ranked(ranks, n_draws):
    return SBCResult([*map(str, range(ranks.shape[1]))], ranks, n_draws, np.zeros(0), {})


def test_p_values_are_exact_over_every_possible_outcome():
    p_values = ranked(np.array([*product(range(4), repeat=5)]).T, 3).p_values
    assert_allclose(p_values, (p_values <= p_values[:, None] + 1e-9).mean(axis=1), atol=1e-9)


@pytest.mark.slow
def test_false_alarms_do_not_grow_with_the_bins(rng):
    found = ranked(rng.integers(100, size=(100, 500)), 99)
    assert stats.kstest(found.p_values, "uniform").pvalue > FALSE_ALARM
    assert found.p_value > FALSE_ALARM


def test_sbc_passes_the_exact_posterior_and_flags_a_narrow_one(seed):
    assert sbc(EXACT, conjugate, 60, 19, rng=seed).p_value > FALSE_ALARM
    narrow = sbc(EXACT, lambda mock, rng: conjugate(mock, rng, 9), 60, 19, rng=seed)
    assert not narrow.passed
    assert "FLAGGED" in repr(narrow)
    assert narrow.plot().get_legend().texts[-1].get_text().startswith("flagged: ")
    plt.close("all")


def test_only_the_likelihood_exposes_a_fit_that_ignores_the_data(seed):
    constant = {"constant": lambda rho: (rho * 0.1).sum()}
    found = sbc(EXACT, lambda mock, rng: conjugate(mock, rng, 0), 40, 19, constant, rng=seed)
    p_values = dict(zip(found.names, found.p_values, strict=True))
    assert p_values.pop("log likelihood") < 1e-6
    assert min(p_values.values()) > FALSE_ALARM / 4


def test_a_short_fit_is_repeated_for_more_draws():
    found = sbc(EXACT, lambda mock, rng: conjugate(mock, rng, size=40), 4, 199, rng=0)
    assert len(np.unique(found.ranks % 5)) > 2
    with pytest.raises(ValueError, match="gives the same"):
        sbc(EXACT, lambda mock, _: conjugate(mock, np.random.default_rng(0), size=40), 2, rng=0)


@pytest.mark.slow
def test_coverage_is_nominal_for_the_exact_posterior_and_not_for_a_narrow_one(seed):
    simulate = prior_predictive(FLAT, BINS, 3000, separation=100)
    options = {"levels": 0.5, "functionals": {"first": lambda rho: rho[0]}, "rng": seed}

    def fit(mock, rng, power=1.0):
        result = conjugate(mock, rng, power)
        result.upper_limit = result.quantile
        return result

    right = coverage(simulate, fit, 60, **options)
    narrow = coverage(simulate, lambda mock, rng: fit(mock, rng, 100), 30, **options)
    for name in ("first", "filled bins"):
        assert abs(right.coverage[name] - 0.5) < 3.5 * right.error[name]
        assert 0.5 - narrow.coverage[name] > 3.5 * narrow.error[name]
    assert right.coverage["first"] == right.bin_coverage[0, 0]
    assert stats.kstest(right.pulls["first"], "norm").pvalue > FALSE_ALARM


def test_the_mean_of_ordered_bins_is_judged_tabulated_and_drawn():
    def fit(mock, rng):
        """The truth is the 20% quantile of the first bin, and the 80% one of the second."""
        first = mock.truth.rho[0] + np.linspace(-0.02, 0.08, 101)
        model = PopulationModel(mock.likelihoods, FLAT)
        return PopulationResult.from_samples(model, np.c_[first, 1 - first])

    mock = mock_1d(50, Bins([0, 1, 2]), population=[1, 1], rng=0)
    found = coverage(lambda rng: mock, fit, 2, [0.7, 0.5], rng=0)
    assert found.coverage["mean"].tolist() == found.coverage["filled bins"].tolist() == [1, 0]
    assert_allclose(found.pulls["mean"], -0.03 / np.linspace(0, 0.1, 101).std())
    assert repr(found).splitlines()[1].split()[:2] == ["mean", "100.0%"]
    assert found.plot().containers[0][0].get_ydata().tolist() == [0, 1]
    plt.close("all")


@pytest.mark.slow
def test_sparse_bins_are_judged_by_limits_and_unseen_ones_are_left_out():
    options = {"selection": [1, 1, 0], "selection_mode": "on_truth", "separation": 100}
    found = coverage(
        lambda rng: mock_categorical(200, BINS, population=[1, 0, 1], rng=rng, **options),
        n_simulations=2,
        levels=0.9,
        functionals={"sum": np.sum},
        rng=0,
    )
    assert found.coverage["limits of sparse bins"] == found.coverage["sum"] == 1
    assert_array_equal(found.bin_coverage[0, 1:], [0, np.nan])


def test_failed_fits_count_and_give_one_warning():
    def fit(mock, rng):
        raise bi.DiagnosticsError("stuck", conjugate(mock, rng))

    with pytest.warns(bi.BinferenceWarning, match="3 of 3 runs.*stuck") as caught:
        found = sbc(EXACT, fit, 3, 9, rng=0)
    assert len(caught) == 1
    assert found.complaints == {index: ["stuck"] for index in range(3)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sbc(lambda rng: mock_categorical(5, rng=rng), rng=0), r"prior=Dirichlet\(1\)"),
        (lambda: sbc(EXACT(0)), "must be functions"),
        (lambda: sbc(lambda rng: EXACT(rng).likelihoods), "must return a Mock"),
        (lambda: sbc(EXACT, lambda m, _: bi.infer(m.likelihoods, method="map")), "with draws"),
        (lambda: sbc(EXACT, lambda m, rng: conjugate(mock_categorical(5, 3), rng)), "the truth is"),
        (lambda: sbc(EXACT, n_jobs=0), "n_jobs"),
        (lambda: coverage(EXACT, levels=95), "Write 0.95"),
        (lambda: coverage(EXACT, functionals=[np.sum]), "must map names"),
        (lambda: coverage(EXACT, conjugate, functionals={"all": np.sqrt}), "one number"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.slow
def test_lambdas_run_in_processes_and_give_the_same_ranks(capsys):
    def ranks(**options):
        fit = lambda mock, rng: bi.infer(mock.likelihoods, FLAT, rng=rng)  # noqa: E731
        return sbc(lambda rng: EXACT(rng), fit, 4, rng=0, **options).ranks

    assert_array_equal(ranks(), ranks(n_jobs=2, progress=True))
    assert "simulations" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("measurement-cut-hmc", 30),
        ("wrong-interim-hmc", 15),
        ("wrong-selection-mode-hmc", 30),
        ("mean-field-vb", 60),
    ],
)
def test_sbc_tells_right_fits_from_wrong_ones(name, runs, seed):
    from calibration import ranks

    setup = next(setup for setup in ranks.setups() if setup.name == name)
    figures = ranks.measure(setup, runs, rng=seed)
    assert figures["flagged"] if setup.wrong else figures["p"] > FALSE_ALARM


@pytest.mark.slow
def test_resampling_exposes_an_overconfident_classifier(rng):
    held_out = mock_categorical(50_000, 2, population="flat", separation=2, interim="flat", rng=rng)

    def hits(power):
        labelled = Likelihoods(held_out.posteriors**power)
        simulate = resampled(labelled, held_out.truth.labels, [0.1, 0.9], 1000)
        return round(12 * coverage(simulate, None, 12, 0.95, rng=rng).bin_coverage[0, 0])

    assert stats.binom.cdf(hits(1), 12, 0.95) > FALSE_ALARM
    assert stats.binom.cdf(hits(3), 12, 0.95) < FALSE_ALARM
