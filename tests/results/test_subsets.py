"""Histograms of subsets of one catalogue, and separate fits of groups."""

import numpy as np
import pandas as pd
import pytest
from agreement import dirichlet, limit, mean_z, worst_z, z_limit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from binference import Bins, Dirichlet, Likelihoods, PopulationModel, PopulationResult
from binference.errors import InputWarning
from binference.inference.groups import infer_groups

ROWS = np.array([[1, 0.5, 0], [0.2, 1, 0.3], [0, 0.4, 1], [1, 0, 1]])
TWO = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


def given_draws(lk, draws=TWO):
    return PopulationResult.from_samples(PopulationModel(lk, Dirichlet(1)), draws)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("copies", [[1, 1, 1, 1], [3, 1, 50, 2]])
def test_overlapping_weighted_subsets_have_the_exact_covariance(form, copies, rng):
    masks, weights = np.array([[1, 1, 1, 0], [0, 1, 1, 1]], bool), np.array([1, 2, 0.5, -1])
    result = given_draws(Likelihoods(form(ROWS), weights=copies))
    drawn = result.realized_counts(
        3000, rng, groups=dict(zip("ab", masks, strict=True)), weights=weights
    )
    chance = TWO[:, None] * ROWS / (TWO @ ROWS.T)[..., None]
    means = (masks * weights * copies) @ chance
    a, b = drawn["a"] - means[:, 0].repeat(1500, 0), drawn["b"] - means[:, 1].repeat(1500, 0)
    shared = ((masks.all(axis=0) * weights**2 * copies) @ (chance * (1 - chance))).mean(axis=0)
    assert max(mean_z(a[None], 0).max(), mean_z(b[None], 0).max()) < limit(9)
    assert mean_z((a * b)[None], shared).max() < limit(9) < mean_z((a * b)[None], 0).max()


def test_groups_follow_ids_and_blocks(rng):
    truth, group = rng.integers(3, size=5000), rng.choice(["x", "y", None], 5000)
    result = given_draws(Likelihoods(np.eye(3)[truth], ids=np.arange(5000) + 7))
    shuffled = pd.Series(group, np.arange(5000) + 7).sample(frac=1, random_state=0)
    for groups in (group, shuffled, shuffled.to_dict(), pd.get_dummies(shuffled)):
        counts = result.realized_counts(2, groups=groups)
        assert list(counts) == ["x", "y"]
        assert counts["y"].dtype == np.int64
        assert_array_equal(counts["y"][1], np.bincount(truth[group == "y"]))
    with pytest.raises(ValueError, match="lacks the ids"):
        result.realized_counts(groups=shuffled[1:])


@pytest.mark.parametrize("form", [np.asarray, list, pd.Series])
def test_dates_can_label_groups(form):
    dates = np.array(["2021-06-01", "2020-06-01", "NaT", "2021-06-01"], "datetime64[s]")
    result = given_draws(Likelihoods(np.eye(3)[[0, 1, 1, 2]]))
    counts = result.realized_counts(1, groups=form(dates))
    assert list(counts) == [dates[1], dates[0]]
    assert [each.tolist() for each in counts.values()] == [[[0, 1, 0]], [[1, 0, 1]]]


def test_groups_may_cover_dropped_objects():
    with pytest.warns(InputWarning, match="Dropped"):
        lk = Likelihoods([[1, 0, 0], [0, 0, 0], [0, 0, 1]], drop_empty=True)
    counts = given_draws(lk).realized_counts(1, groups=[1, "gone", (2, 3)], weights=[2, np.nan, 5])
    assert {k: v.tolist() for k, v in counts.items()} == {
        1: [[2, 0, 0]],
        "gone": [[0, 0, 0]],
        (2, 3): [[0, 0, 5]],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2]}, "one entry for each"),
        ({"groups": {"a": [1, 0, 1, 0]}}, "boolean mask"),
        ({"weights": [1, np.nan, 1, 1]}, "missing"),
        ({"weights": 2, "full": True}, "no group"),
    ],
)
def test_bad_subsets_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        given_draws(Likelihoods(ROWS)).realized_counts(**options)


def test_an_empty_group_gets_the_prior_and_the_others_go_on(rng):
    lk = Likelihoods(np.eye(2)[[0, 1, 0, 1]], weights=[9, 1, 2, 8])
    groups = pd.Categorical(list("aabb"), ["b", "none", "a"])
    with pytest.warns(InputWarning, match="Group 'none'.*prior"):
        fits = infer_groups(lk, groups, Dirichlet(2), rng=rng)
    assert list(fits) == ["b", "none", "a"]
    for label, alpha in {"a": [11, 3], "b": [4, 10], "none": [2, 2]}.items():
        assert worst_z(fits[label].chains, dirichlet(alpha)) < z_limit(2, 3)
    with pytest.warns(UserWarning, match="Group '"):
        assert len(infer_groups(lk, groups, method="bootstrap", n_samples=10, rng=rng)) == 3
    with pytest.warns(InputWarning, match="Group 'none'"):
        assert_allclose(infer_groups(lk, groups, method="map")["a"].rho, [0.9, 0.1])


@pytest.mark.slow
def test_chinook_by_reporting_unit_and_fishery(data, rng):
    fish = np.load(data / "gsi_chinook" / "loglik.npz")
    units = pd.read_csv(data / "gsi_chinook" / "collections.csv", index_col=0)["repunit"]
    lk = Likelihoods.from_log(
        fish["loglik"], Bins.categories(fish["collection"]), ids=fish["indiv"]
    )
    fits = infer_groups(lk, fish["fishery"], Dirichlet(1 / 69), rng=rng)
    shares = fits["rec1"].rebin(units).summary(0.95).to_pandas()
    origins = fits["rec1"].assignment_probabilities(units=units, as_frame=True)

    published = {  # by rubias
        "CentralValleyfa": [0.790, 0.848],
        "KlamathR": [0.0495, 0.0865],
        "RogueR": [0.0436, 0.0814],
        "CaliforniaCoast": [0.0186, 0.0437],
    }
    assert list(fits) == ["rec1", "rec2", "rec3"]
    assert_allclose(
        shares.loc[list(published), ["lower", "upper"]], [*published.values()], atol=3e-3
    )
    assert origins.shape == (743, 39)
    assert origins["CentralValleyfa"].mean() == pytest.approx(0.821, abs=3e-3)
