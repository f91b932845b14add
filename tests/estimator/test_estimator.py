import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from binference import Bins, Dirichlet, Likelihoods, infer
from binference.estimator import ClassLikelihoods, PopulationEstimator, as_objects

NAMES = np.array(["wren", "crow", "lark"])
ZERO_ROWS = "It feeds rows of zeros: objects that no bin can explain, which are refused."
CHECKS = "estimators_dtypes fit2d_1feature estimator_sparse_array estimator_sparse_matrix"
EXEMPT = {f"check_{name}": ZERO_ROWS for name in [*CHECKS.split(), "estimator_sparse_tag"]}


def birds(rng, shares, n):
    """Features with a unit normal scatter about each class's own corner, and the labels."""
    index = rng.choice(3, n, p=shares)
    return 2 * np.eye(3)[index] + rng.normal(size=(n, 3)), NAMES[index]


@pytest.mark.filterwarnings("ignore:.*does not inherit from")
def test_scikit_learns_checks():
    results = check_estimator(PopulationEstimator(method="map"), on_skip=None, on_fail=None)
    failed = {
        r["check_name"]: str(r["exception"].__cause__ or r["exception"])
        for r in results
        if r["status"] == "failed"
    }
    assert failed.keys() == EXEMPT.keys() & {r["check_name"] for r in results}, failed
    assert all("No bin can explain" in message for message in failed.values())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*does not inherit from")
def test_scikit_learns_checks_with_the_defaults():
    check_estimator(PopulationEstimator(), expected_failed_checks=EXEMPT, on_skip=None)


@pytest.mark.slow
def test_scikit_learn_is_not_needed():
    code = """
import sys; sys.modules["sklearn"] = None
from binference.estimator import ClassLikelihoods, PopulationEstimator
rows = ClassLikelihoods().fit_transform([[0.9, 0.1], [0.2, 0.8]], ["a", "b"])
assert PopulationEstimator(method="map").fit(rows).predict(rows).tolist() == ["a", "b"]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_it_gives_what_infer_gives(rng):
    table, interim = rng.dirichlet([1, 1, 1], 40), [0.2, 0.3, 0.5]
    estimator = clone(PopulationEstimator(Dirichlet(2), interim=interim, random_state=3)).fit(table)
    result = infer(table, Dirichlet(2), interim=interim, rng=3)
    assert_array_equal(estimator.fractions_, result.mean)
    densities = (table / interim) @ result.samples.T
    error = np.log(densities).mean(axis=0).std() / np.sqrt(400)  # it may use fewer draws
    assert_allclose(estimator.score(table), np.log(densities.mean(axis=1)).mean(), atol=4 * error)
    draws = estimator.sample(50)
    assert draws.shape == (50, 3)
    assert np.isin(draws, result.samples).all()


@pytest.mark.parametrize(
    "form", [sparse.coo_array, sparse.csc_matrix, sparse.lil_array, np.int32, np.float32]
)
def test_what_the_exempt_checks_would_show_without_their_rows_of_zeros(form):
    table = np.array([[3, 0], [1, 2], [0, 1], [2, 1]])
    plain, other = (PopulationEstimator(method="map").fit(X) for X in (table, form(table)))
    assert_allclose(other.predict_proba(form(table)), plain.predict_proba(table), atol=1e-6)
    assert plain.fit(table[:2, :1]).fractions_.tolist() == [1]


def test_refusals():
    estimator = PopulationEstimator(method="map")
    with pytest.raises(NotFittedError):
        estimator.score([[1, 0]])
    with pytest.raises(ValueError, match="interim"):
        estimator.fit([[0.9, 0.1], [0.4, 0.6]])
    with pytest.raises(ValueError, match="interim"):
        estimator.fit(Likelihoods([[1, 0.2], [0.5, 1]])).predict([[0.9, 0.1], [0.4, 0.6]])
    with pytest.raises(ValueError, match="no draws"):
        estimator.sample()
    with pytest.raises(ValueError, match="Invalid parameter 'alpha'"):
        estimator.set_params(alpha=1)
    with pytest.raises(ValueError, match="Pass one"):
        PopulationEstimator(rng=0, random_state=0).fit([[1, 0]])


def test_columns_are_matched_by_label(rng):
    table = pd.DataFrame(rng.dirichlet([1, 1, 1], 30), columns=NAMES)
    estimator = PopulationEstimator(method="map", interim=[0.2, 0.3, 0.5]).fit(table)
    assert estimator.classes_.tolist() == estimator.feature_names_in_.tolist() == NAMES.tolist()
    assert_allclose(estimator.predict_proba(table.iloc[:, ::-1]), estimator.predict_proba(table))


def test_a_grid_search_finds_the_binning_that_resolves_the_population(rng):
    values = rng.uniform(0, 0.25, 90) + rng.normal(0, 0.02, 90)
    grid = {"bins": [Bins.linear(0, 1, n) for n in (1, 4, 2)]}
    rows = Likelihoods.from_gaussian(values, 0.02, grid["bins"][0])
    search = GridSearchCV(PopulationEstimator(method="map"), grid, cv=2).fit(rows)
    assert search.best_estimator_.result_.bins.K == 4
    # Halving the width of a flat population doubles its density, but for the noise at its edge.
    assert_allclose(np.diff(search.cv_results_["mean_test_score"]), np.log([4, 0.5]), atol=0.1)


def test_cross_validation_splits_multiplicities():
    shares = np.array([0.6, 0.3, 0.1])
    rows, estimator = (
        Likelihoods(np.eye(3), weights=3000 * shares),
        PopulationEstimator(method="map"),
    )
    # The folds' mean is the entropy, less about K / N for the fit.
    scores = cross_val_score(estimator, as_objects(rows), cv=3)
    assert_allclose(scores.mean(), shares @ np.log(shares), atol=10 * 3 / 3000)
    assert_allclose(estimator.fit(as_objects(rows)).fractions_, shares, atol=1e-5)
    with pytest.raises(ValueError, match="as_objects"):
        cross_val_score(estimator, rows, cv=3)


def test_recalibration_is_the_maximum_likelihood_temperature_and_bias(rng):
    features, labels = birds(rng, [0.5, 0.3, 0.2], 2000)
    table = pd.DataFrame(softmax(3 * features + [0, 1, -1], axis=1), columns=NAMES)
    step = ClassLikelihoods().fit(table, labels)
    truth, logs = (labels[:, None] == NAMES), np.log(table.to_numpy())

    def calibrated(x):
        return softmax(logs / x[0] + [0, *x[1:]], axis=1)

    best = minimize(lambda x: -np.log(calibrated(x)[truth]).sum(), [1, 0, 0]).x
    assert_allclose(step.temperature_, best[0], rtol=1e-3)
    expected = (calibrated(best) / truth.mean(axis=0))[:, np.argsort(NAMES)]
    rows = step.transform(table.iloc[:, [2, 0, 1]])
    assert_allclose(rows.values * np.exp(rows.log_scale)[:, None], expected, atol=2e-3)


@pytest.mark.parametrize(
    "classifier",
    [GaussianNB(priors=[0.1, 0.1, 0.8], var_smoothing=1), DecisionTreeClassifier(random_state=0)],
    ids=["biased", "certain"],
)
def test_raw_features_give_prevalences_under_label_shift(classifier, rng):
    shares = [0.1, 0.2, 0.7]
    train, (features, labels) = birds(rng, [0.5, 0.3, 0.2], 3000), birds(rng, shares, 3000)
    model = make_pipeline(StandardScaler(), ClassLikelihoods(classifier, cv=3)).fit(*train)
    pipeline = make_pipeline(FrozenEstimator(model), PopulationEstimator(method="map"))
    estimator = clone(pipeline).fit(features)[-1]
    truth = (labels[:, None] == estimator.classes_).mean(axis=0)
    counted = (
        model[-1].classifier_.predict(model[0].transform(features))[:, None] == estimator.classes_
    )
    # A fifth are misclassified, so a confusion matrix from 600 labels has errors of about 0.02.
    assert abs(estimator.fractions_ - truth).max() < 0.07 < abs(counted.mean(axis=0) - truth).max()


@pytest.mark.slow
@pytest.mark.parametrize("route", ["tally", "transform"])
def test_a_fit_includes_the_noise_of_the_labels(route):
    held_out = [[0.9, 0.1]] * 200 + [[0.1, 0.9]] * 200
    step = ClassLikelihoods().fit(held_out, np.repeat(["a", "b", "a", "b"], [180, 20, 20, 180]))
    table = np.repeat([[0.9, 0.1], [0.1, 0.9]], 50_000, axis=0)
    # The adjusted count is (q - fpr) / (tpr - fpr), and each rate is binomial in 200 labels.
    spread = np.sqrt(2 * 0.5**2 * 0.9 * 0.1 / 200) / 0.8
    rows = step.transform(table).compress() if route == "transform" else step.tally(table)
    assert_allclose(infer(rows, rng=0).std, spread, rtol=4 / np.sqrt(2 * 256))


@pytest.mark.slow
def test_intervals_cover_when_the_objects_outnumber_the_labels(rng):
    shares, n_mocks, covered = np.array([0.01, 0.29, 0.7]), 40, []
    bias, order = np.array([0, 1, -1]), np.argsort(NAMES)
    for _ in range(n_mocks):
        (known, labels), (new, _) = birds(rng, [0.5, 0.3, 0.2], 200), birds(rng, shares, 5000)
        step = ClassLikelihoods().fit(softmax(known + bias, axis=1)[:, order], labels)
        rows = step.transform(softmax(new + bias, axis=1)[:, order])
        options = {"method": "laplace", "n_samples": 400, "rng": rng, "check": False}
        ends = [infer(rows, fix_inputs=fix, **options).interval(0.95) for fix in (False, True)]
        covered.append([(low < shares[order]) & (shares[order] < up) for low, up in ends])
    widened, exact = np.sum(covered, axis=0)
    assert exact.max() < stats.binom(n_mocks, 0.95).ppf(1e-3 / 3) <= widened.min()


def test_a_trained_classifier_is_only_recalibrated(rng):
    trained = LogisticRegression().fit(*birds(rng, [0.2, 0.3, 0.5], 300))
    features, labels = birds(rng, [0.5, 0.3, 0.2], 300)
    frozen = ClassLikelihoods(FrozenEstimator(trained)).fit(features, labels)
    direct = ClassLikelihoods().fit(trained.predict_proba(features), labels)
    assert_allclose(frozen.bias_, direct.bias_)


def test_without_recalibration_the_interim_prior_is_divided_out():
    step = ClassLikelihoods(recalibrate=False).fit([[0.5, 0.5]] * 4, ["b", "b", "b", "a"])
    assert_allclose(step.transform([[0.5, 0.5]]).values, [[1, 1 / 3]])
    step.set_params(interim={"b": 0.2, "a": 0.8}).fit([[0.5, 0.5]] * 2, ["a", "b"])
    assert_allclose(step.transform([[0.5, 0.5]]).values, [[1 / 4, 1]])
    step = ClassLikelihoods(LogisticRegression(), recalibrate=False)
    with pytest.raises(ValueError, match="classifier__class_weight"):
        step.set_params(classifier__class_weight="balanced").fit([[0], [1]], [0, 1])


@pytest.mark.slow
def test_digits_through_a_pipeline(data):
    held_out, test = (pd.read_csv(data / f"quant_digits/{n}.csv") for n in ("validation", "test"))
    recalibrated = ClassLikelihoods().fit(held_out.drop(columns="label"), held_out["label"])
    pipeline = make_pipeline(FrozenEstimator(recalibrated), PopulationEstimator(rng=0))
    result = pipeline.fit(test.drop(columns="label"))[-1].result_
    truth = np.bincount(test["label"]) / len(test)
    lower, upper = result.interval(0.95)
    assert abs(result.mean - truth).mean() < 0.007
    assert ((lower < truth) & (truth < upper))[truth > 0].all()
    assert upper[6] < 0.01  # the class that is absent
