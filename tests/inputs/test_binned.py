import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from binference.bins import Basis, Bins
from binference.inputs.background import Background
from binference.inputs.binned.response import Response
from binference.inputs.likelihoods import Likelihoods
from binference.inputs.selection import Selection

MATRIX = np.array([[0.5, 0.1], [0.3, 0.2], [0.1, 0.4], [0.0, 0.0]])
RESPONSE = Response.from_matrix(MATRIX, Bins([0, 1, 5]), Bins([0, 1, 2, 3, 4]))


def rows(lk):
    return lk.values @ np.eye(lk.values.shape[1]) * np.exp(lk.log_scale)[:, None]


def efficiency(lk):
    return lk.selection.on_pieces(lk.basis)[1]


def em(lk, rates, steps):
    """Iterate towards the maximum-likelihood rates, backgrounds last."""
    matrix, total = rows(lk), np.r_[efficiency(lk), np.ones(len(lk.backgrounds))]
    for _ in range(steps):
        rates = rates * (lk.weights / (matrix @ rates) @ matrix) / np.where(total > 0, total, 1)
    return rates


def test_rows_are_the_response_and_empty_bins_still_count_towards_the_efficiency():
    lk = Likelihoods.from_binned(RESPONSE, [12.0, 0, 5, 0])
    assert_allclose(rows(lk), MATRIX[[0, 2]])
    assert_allclose([lk.weights, lk.ids], [[12, 5], [0, 2]])
    assert_allclose(efficiency(lk), [0.9, 0.7])


def test_values_are_histogrammed_and_those_not_used_are_counted():
    values = [0.5, 0.7, 1.5, 2.5, -99, np.nan]
    lk = Likelihoods.from_binned(RESPONSE, values=values, use=[True, False, True, True])
    assert_allclose(lk.weights, [2, 1])
    assert_allclose(efficiency(lk), [0.6, 0.5])
    assert lk.meta["n_unused"] == 3


def test_no_counts_give_no_rows():
    lk = Likelihoods.from_binned(RESPONSE, values=[], background=Background.from_template(1))
    assert lk.values.shape == (0, 3)


def test_the_model_is_the_poisson_likelihood_of_the_histogram(rng):
    counts, use = np.array([7, 0, 9, 2]), np.array([False, True, True, True])
    template, completeness = np.array([4.0, 3, 2, 1]), np.array([0.9, 0.4])
    lk = Likelihoods.from_binned(
        RESPONSE,
        counts,
        use=use,
        selection=Selection(completeness, "on_truth"),
        background=Background.from_template(template, count=20),
    )
    tilt, total = lk.selection.on_pieces(lk.basis)
    nu = lk.backgrounds[0].fixed
    offsets = []
    for rates in rng.uniform(1, 30, (5, 2)):
        model = lk.weights @ np.log(rows(lk) @ np.r_[tilt * rates, nu]) - total @ rates - nu
        mean = MATRIX @ (completeness * rates) + 2 * template
        offsets.append(model - stats.poisson(mean).logpmf(counts)[use].sum())
    assert_allclose(offsets, offsets[0])


def test_a_later_selection_never_replaces_the_efficiency():
    lk = Likelihoods.from_binned(RESPONSE, [3, 2, 1, 0])
    tilted = lk.with_selection([0.5, 0.1], "on_truth")
    assert_allclose(efficiency(tilted), [0.45, 0.07])
    assert_allclose(efficiency(tilted.with_selection(None)), [0.9, 0.7])
    with pytest.raises(ValueError, match="response already says"):
        lk.with_selection([0.5, 0.1], "on_measurement")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"counts": [3, 1.5, 1, 0]}, "fractional.*bin 1.*Background"),
        ({"counts": [3, -2, 1, 0]}, "negative.*bin 1.*Background"),
        ({"counts": [3, 2, 1, 4]}, "no true bin and no background.*bin 3, 3 to 4.*use="),
        ({"counts": [3, np.nan, 1, 0]}, "counts"),
        ({"counts": [3, 2]}, "counts"),
        ({"counts": 3}, "each of the 4"),
        ({}, "either counts"),
        ({"values": [1], "use": [0, 1, 2, 3]}, "use is not boolean"),
        ({"values": [1], "use": False}, "nothing to fit"),
        ({"values": [1], "weights": [2]}, "takes no weights"),
        ({"values": [1], "selection": Selection(0.5, "on_measurement")}, "response already"),
        ({"values": [1], "background": Background(1)}, "from_template"),
        ({"values": [1], "background": [Background.from_template(1)] * 2}, "repeated names"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Likelihoods.from_binned(RESPONSE, **options)


def test_guards_and_fakes_are_free_unless_replaced_or_declined():
    response = Response.from_events(
        [0.5, -1, np.nan], [0.5, 0.5, 1.5], Bins([0, 1]), Bins([0, 1, 2])
    )
    lk = Likelihoods.from_binned(response, [5, 2])
    assert {b.name: b.gamma for b in lk.backgrounds} == {"underflow": (0.5, 0), "fakes": (0.5, 0)}
    assert_allclose(rows(lk), [[1, 1, 0], [0, 0, 1]])
    known = Background.from_template(response.fakes, count=3, name="fakes")
    lk = Likelihoods.from_binned(response, [5, 2], guard=False, background=known)
    assert [(b.name, b.fixed) for b in lk.backgrounds] == [("fakes", 3)]


def test_predicted_labels_may_be_counted_in_any_order():
    response = Response.from_labels(list("aaabb"), list("aabbb"))
    for given in ({"counts": pd.Series({"b": 1, "a": 2})}, {"values": list("aba")}):
        lk = Likelihoods.from_binned(response, **given)
        assert dict(zip(lk.ids, lk.weights, strict=True)) == {"a": 2, "b": 1}
    with pytest.raises(ValueError, match=r"unknown labels.*'A'"):
        Likelihoods.from_binned(response, values=list("abA"))


def test_grid_shaped_counts_on_a_linear_basis(rng):
    true = rng.uniform(0, 2, (500, 2))
    basis, measured = (
        Basis(Bins.grid([0, 1, 2], [0, 2]), order=1),
        Bins.grid([0, 1, 2], [0, 1, 1.5, 2]),
    )
    response = Response.from_events(true, true + rng.normal(0, 0.3, true.shape), basis, measured)
    lk = Likelihoods.from_binned(response, np.arange(1, 7).reshape(2, 3))
    assert_allclose(lk.weights, np.arange(1, 7))
    assert_allclose(rows(lk), response.matrix)
    assert_allclose(efficiency(lk), response.matrix.sum(axis=0))


def test_a_large_sparse_response_stays_sparse():
    matrix = sparse.diags_array([0.1, 0.6, 0.2], offsets=[-1, 0, 2], shape=(700, 600))
    background = Background.from_template(1)
    lk = Likelihoods.from_binned(Response.from_matrix(matrix), np.ones(700), background=background)
    assert lk.values.nnz == matrix.nnz + 700
    assert_allclose(rows(lk)[:, :600], matrix.toarray())


def test_roounfold_example_is_reproduced(data):
    folder = data / "unfold_roounfold"
    events, table = np.load(folder / "events.npz"), pd.read_csv(folder / "table.csv")
    bins = Bins.linear(-10, 10, 40)
    response = Response.from_events(events["train_true"], events["train_measured"], bins)
    migration = np.loadtxt(folder / "migration_counts.csv", delimiter=",")
    assert_allclose(response.matrix * response.trials, migration)
    assert_allclose(sum(response.guards.values()), table["train_fakes"])

    lk = Likelihoods.from_binned(response, values=events["test_measured"])
    assert_allclose(lk.weights, table["test_measured"][lk.ids])
    assert np.flatnonzero(efficiency(lk) == 0).tolist() == [0, 1, 2]
    start = np.r_[table["train_true"], np.ones(len(lk.backgrounds))]
    assert_allclose(em(lk, start, 4)[:40], table["unfolded"], atol=0.06)


def test_chandra_fluxes_and_background(data):
    x = np.load(data / "unfold_chandra_3c273" / "spectrum.npz")
    matrix = x["rmf"] * x["arf"] * x["exposure"]
    response = Response.from_matrix(matrix, Bins(x["energy_edges"]), scale="exposure")
    response = response.rebin(Bins([0.3, 1, 2, 4, 8], measure="log"))
    options = {"use": (x["channel_lo"] >= 0.5) & (x["channel_hi"] <= 7), "guard": False}
    lk = Likelihoods.from_binned(response, x["counts"], **options)
    assert (lk.W, lk.selection.scale) == (655, "exposure")
    assert_allclose(em(lk, np.ones(4), 200), [2.822e-4, 8.965e-5, 5.375e-5, 2.852e-5], rtol=0.01)

    off = Background.from_off_source(x["background_counts"], x["background_scale"])
    lk = Likelihoods.from_binned(response, x["counts"], background=off, **options)
    assert round(sum(b.gamma[0] / b.gamma[1] for b in lk.backgrounds)) == 12
    assert np.all(rows(lk)[:, 4:].sum(axis=1) > 0)
