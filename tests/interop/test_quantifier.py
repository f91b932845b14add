import numpy as np
import pytest
from numpy.testing import assert_allclose

from binference import ClassLikelihoods, Dirichlet, interop

BRIEF = {"n_samples": 5, "check": False}
NAMES = np.array(["ant", "bee", "cow"])
CENTRES = np.array([[0, 0], [2.5, 0], [0, 2.5]])


@pytest.fixture(scope="module")
def qp(need):
    return need("quapy")


@pytest.fixture
def make(qp, need, seed):
    classifier = need("sklearn.linear_model").LogisticRegression
    return lambda **options: interop.BinferenceQuantifier(classifier(), rng=seed, **options)


def sample(rng, counts):
    y = np.arange(3).repeat(counts)
    return rng.normal(CENTRES[y]), NAMES[y]


def protocol(qp, rng, repeats):
    pool = qp.data.LabelledCollection(*sample(rng, [1000] * 3))
    return qp.protocol.UPP(pool, sample_size=300, repeats=repeats, random_state=0)


def test_quapys_protocol_finds_it_better_than_the_mean_probability(qp, make, need, rng):
    X, y = sample(rng, [1000, 400, 200])
    naive = qp.method.aggregative.PCC(need("sklearn.linear_model").LogisticRegression())
    samples = protocol(qp, rng, 4)
    ours, theirs = (
        qp.evaluation.evaluate(q.fit(X, y), samples, "mae", aggr_speedup="force")
        for q in (make(), naive)
    )
    assert ours < min(theirs, 0.5 / np.sqrt(300))


def test_grid_search_tunes_the_classifier_and_the_quantifier(qp, make, rng):
    grid = {"classifier__fit_intercept": [False, True], "prior": [Dirichlet(300), None]}
    search = qp.model_selection.GridSearchQ(make(), grid, protocol(qp, rng, 2), raise_errors=True)
    search.fit(*sample(rng, [500] * 3))
    assert len(set(search.param_scores_.values())) == 4
    assert search.best_model().prior is search.best_params_["prior"] is None
    assert qp.functional.check_prevalence_vector(search.predict(sample(rng, [50, 20, 5])[0]))


@pytest.mark.parametrize(
    ("evidence", "route"), [("probabilities", "transform"), ("counts", "tally")]
)
def test_it_fits_the_estimators_rows(make, rng, evidence, route):
    (X, y), new = sample(rng, [200, 100, 100]), sample(rng, [40, 30, 30])[0]
    quantifier = make(evidence=evidence, options=BRIEF).fit(X, y)
    step = ClassLikelihoods(quantifier.classifier).fit(X, y)
    fitted, expected = quantifier.posterior(new).model.likelihoods, getattr(step, route)(new)
    assert_allclose(fitted.toarray(), expected.toarray(), rtol=1e-4)
    assert_allclose(fitted.weights, expected.weights)


@pytest.mark.parametrize("region", ["intervals", "ellipse", "ellipse-clr", "ellipse-ilr"])
def test_a_region_holds_the_truth_and_not_the_training_shares(make, rng, region):
    quantifier = make(region=region).fit(*sample(rng, [1000] * 3))
    point, found = quantifier.predict_conf(sample(rng, [300, 150, 50])[0], 0.999)
    assert [0.6, 0.3, 0.1] in found
    assert [1 / 3] * 3 not in found
    assert np.allclose(point, found.point_estimate())


def test_intervals_can_hold_absent_classes(make, rng):
    quantifier = make(bonferroni=True).fit(*sample(rng, [1000] * 3))
    assert [0, 1, 0] in quantifier.predict_conf(sample(rng, [0, 300, 0])[0], 0.999)[1]


def test_refusals(make, rng):
    X, y = sample(rng, [20] * 3)
    for match, options in {
        "no held-out": {"val_split": None},
        "evidence must be": {"evidence": "soft"},
        "cow": {"val_split": (X[:40], y[:40])},
        "point estimate": {"options": {"method": "map"}},
    }.items():
        with pytest.raises(ValueError, match=match):
            make(**options).fit(X, y).predict(X)
