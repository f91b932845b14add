import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from binference.conjugate import BetaMixture, DirichletMixture, DiscreteMixture, NormalMixture

TABLE = [[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.05, 0.15, 0.8]]


def assert_prints(values, digits, printed):
    assert np.round(values, digits).tolist() == printed


def test_the_normal_worked_example():
    found = NormalMixture([0.7, 0.3], 0, [0.5, 2]).update(1, 0.5)
    assert_prints(np.exp(found.log_evidences), 4, [0.2076, 0.1720])
    assert_prints(np.exp(found.log_evidence), 7, 0.1968988)
    assert_prints(found.weights, 4, [0.7379, 0.2621])
    assert_prints(found.component_means, 4, [0.5, 0.9412])
    assert_prints(found.component_variances, 4, [0.125, 0.2353])
    assert_prints([found.mean, found.variance, found.sf(0)], 5, [0.61564, 0.19156, 0.93511])
    assert_prints(found.std, 4, 0.4377)
    assert_allclose(found.variance_between, found.weights.prod() * (16 / 17 - 0.5) ** 2)


def test_the_discrete_worked_example():
    prior = DiscreteMixture([0.5, 0.3, 0.2], TABLE)
    found = prior.update([0.1, 0.4, 0.8])
    assert_allclose(prior.pmf, [0.44, 0.31, 0.25])
    assert_allclose(np.exp([*found.log_evidences, found.log_evidence]), [0.16, 0.49, 0.705, 0.368])
    assert_prints(found.weights, 4, [0.2174, 0.3995, 0.3832])
    assert_prints(found.component_means, 3, [0.5, 1.469, 1.901])
    assert_prints(found.pmf, 4, [0.1196, 0.3370, 0.5435])
    assert_prints(found.mean, 5, 1.42391)
    assert found.quantile([0, 0.1, 0.12, 0.5, 1]).tolist() == [0, 0, 1, 2, 2]
    assert_allclose([found.cdf(1), found.sf(1)], [0.168 / 0.368, 0.2 / 0.368])


def test_the_conflict_example_of_rbest():
    found = BetaMixture([0.5, 0.5], [4, 1], [10, 1]).update(18, 2)
    assert_prints(found.weights, 9, [0.002672948, 0.997327052])


def test_evidences_that_underflow_or_vanish():
    prior = DiscreteMixture([0.5, 0.3, 0.2], TABLE)
    tiny = prior.update(np.log([0.1, 0.4, 0.8]) - 1e5, log=True)
    assert_allclose(tiny.weights, prior.update([0.1, 0.4, 0.8]).weights)
    found = prior.update([0, 0, 1])
    assert (found.weights[0], found.mean, found.variance) == (0, pytest.approx(2), pytest.approx(0))
    with pytest.raises(ValueError, match="impossible"):
        DiscreteMixture([1, 0, 0], TABLE).update([0, 0, 1])
    far = NormalMixture([0.5, 0.5], 0, [0.01, 0.02]).update(100, 0.01)
    assert far.weights.tolist() == [0, 1]
    assert np.isfinite(far.log_weights).all()


sizes = st.floats(0.3, 1e4)


@settings(max_examples=10)
@given(st.floats(0, 1), st.tuples(sizes, sizes), st.tuples(sizes, sizes), st.floats(1e-9, 0.99))
def test_families_agree_and_quantiles_invert(weight, a, b, q):
    weights = [weight, 1 - weight]
    beta = BetaMixture(weights, a, b).update(3, 1).update(4, 2)
    both = DirichletMixture(weights, np.transpose([a, b])).update([7, 3])
    assert_allclose(both.weights, beta.weights, rtol=1e-7, atol=1e-300)
    assert_allclose(both.log_evidence, beta.log_evidence, atol=1e-9)
    assert_allclose([both.mean[0], both.variance[1]], [beta.mean, beta.variance], rtol=1e-7)
    assert_allclose(both.cdf(both.quantile(q)), q, rtol=1e-6)
    assert_allclose(both.effective_sample_size(), beta.effective_sample_size("moment"), rtol=1e-6)
    normal = NormalMixture(weights, a, b)
    assert_allclose(normal.sf(normal.quantile(1 - q)), q, rtol=1e-6)


def test_one_component_is_worth_its_concentration():
    for method in ("elir", "moment"):
        assert_allclose(BetaMixture([1], 0.5, 7).effective_sample_size(method), 7.5)
        assert_allclose(NormalMixture([1], 3, 0.5).effective_sample_size(2, method), 16)
    assert_allclose(DirichletMixture([1], [[1, 2, 3]]).effective_sample_size(), 6)


def test_observations_add_their_number_to_the_expected_local_information():
    prior, n = BetaMixture([0.5, 0.3, 0.2], [19, 3.5, 1], [58, 9.4, 1]), 12
    after = [prior.update(k, n - k) for k in range(n + 1)]
    chances = stats.betabinom.pmf(np.arange(n + 1)[:, None], n, prior.a, prior.b) @ prior.weights
    expected = chances @ [each.effective_sample_size() for each in after]
    assert_allclose(expected, prior.effective_sample_size() + n, rtol=1e-4)

    normal, x = NormalMixture([0.7, 0.3], [0, 1], [0.5, 2]), np.linspace(-15, 15, 30_001)
    density = stats.norm.pdf(x[:, None], normal.means, normal.stds) @ normal.weights
    information = integrate.trapezoid(np.gradient(density, x) ** 2 / density, x)
    assert_allclose(normal.effective_sample_size(3), 9 * information, rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NormalMixture([0.5, 0.4], 0, 1), "sum of weights"),
        (lambda: NormalMixture([0.5, 0.5], [0, 1, 2], 1), "means must have"),
        (lambda: NormalMixture([1], 0, 1).update(np.nan, 1), "estimate"),
        (lambda: BetaMixture([1], 1, 1).update([1, 2], 1), "successes must be one number"),
        (lambda: BetaMixture([1], 1, 1).quantile(95), "between 0 and 1"),
        (lambda: BetaMixture([0.5, 0.5], [0.5, 1], 3).effective_sample_size(), "diverges"),
        (lambda: DirichletMixture([1], [[1, 1]]).update([1, 2, 3]), "counts must have shape"),
        (lambda: DiscreteMixture([1], [[0.5, 0.6]]), "sum of probabilities"),
        (lambda: DiscreteMixture([1], [[0.5, 0.5]]).update([-1, -2]), "log=True"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
