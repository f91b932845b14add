import numpy as np
import pytest
from agreement import limit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from binference import Background, Bins, Likelihoods, Response, infer, interop
from binference.convergence import mcse

TRUE, MEASURED = Bins([0, 1, 2.5, 4]), Bins.linear(0, 4, 5)


@pytest.fixture(scope="module")
def hist(need):
    return need("hist")


@pytest.fixture(params=["hist", "boost_histogram", "uproot"])
def fill(request, need, hist, tmp_path):
    """Fill a histogram of each package from name=(edges or labels, values)."""
    package = need(request.param)

    def axis(name, cells):
        kind = hist.axis.StrCategory if isinstance(cells[0], str) else hist.axis.Variable
        return kind(cells, name=name)

    def make(weight=None, **axes):
        h = hist.Hist(
            *(axis(name, cells) for name, (cells, _) in axes.items()), storage=hist.storage.Weight()
        )
        h.fill(*(values for _, values in axes.values()), weight=weight)
        if request.param != "uproot":
            return package.Histogram(h) if request.param == "boost_histogram" else h
        with package.recreate(tmp_path / "h.root") as file:
            file["h"] = h
        with package.open(tmp_path / "h.root") as file:
            return file["h"]

    return make


@pytest.fixture
def events(rng):
    true = rng.uniform(-0.5, 4.5, 4000)
    measured = np.where(rng.random(true.size) < 0.8, rng.normal(true + 0.2, 0.4), np.nan)
    return true, measured, rng.uniform(-0.1, 2, true.size) * (abs(true - measured) < 0.5) + 0.05


def histograms(fill, true, measured, weights):
    seen, edges = np.isfinite(measured), TRUE.edges[0]
    migration = fill(
        weights[seen], gen=(edges, true[seen]), reco=(MEASURED.edges[0], measured[seen])
    )
    return migration, fill(weights, gen=(edges, true))


def assert_same(response, expected):
    assert response.bins == expected.bins
    assert response.measured_bins == expected.measured_bins
    assert_allclose(response.matrix, expected.matrix, atol=1e-12)
    assert_allclose(response.trials, expected.trials)
    assert response.guards.keys() == expected.guards.keys()
    for side, template in expected.guards.items():
        assert_allclose(response.guards[side], template)


@pytest.mark.parametrize("bins", [None, Bins([1, 4], "log"), Bins([0, 1, 2.5], mask=[False, True])])
def test_a_weighted_response_with_flow_is_that_of_its_events(fill, events, bins):
    true, measured, weights = events
    response = interop.response_from_hist(*histograms(fill, *events), truth_axis="gen", bins=bins)
    assert_same(
        response, Response.from_events(true, measured, bins or TRUE, MEASURED, weights=weights)
    )
    assert {"underflow", "overflow"} <= response.guards.keys()


def test_missed_events_may_lie_in_the_measured_flow_bins(fill, events):
    true, measured, weights = events
    migration = fill(weights, reco=(MEASURED.edges[0], measured), gen=(TRUE.edges[0], true))
    response = interop.response_from_hist(
        migration, "flow", truth_axis=-1, fakes=fill(reco=(MEASURED.edges[0], [0.1, 9]))
    )
    assert_same(response, Response.from_events(true, measured, TRUE, MEASURED, weights=weights))
    assert_array_equal(response.fakes, [1, 0, 0, 0, 0])


def test_two_true_axes_are_matched_by_name(fill, rng):
    true = rng.uniform(-0.2, 3, (2000, 2))
    measured, a, b = rng.normal(true.sum(axis=1), 0.3), [0, 1, 3], [0, 1, 2, 3]
    migration = fill(b=(b, true[:, 1]), m=(MEASURED.edges[0], measured), a=(a, true[:, 0]))
    generated = fill(b=(b, true[:, 1]), a=(a, true[:, 0]))
    response = interop.response_from_hist(migration, generated, truth_axis=["a", "b"])
    assert_same(response, Response.from_events(true, measured, Bins.grid(a, b), MEASURED))


def test_categories_are_matched_by_label(fill):
    migration = fill(t=(["e", "mu"], ["e", "e", "mu", "tau"]), m=(["x", "y"], ["x", "z", "y", "y"]))
    generated = fill(t=(["mu", "e"], ["e"] * 4 + ["mu"]))
    response = interop.response_from_hist(migration, generated, truth_axis="t")
    assert_array_equal(response.matrix, [[0.25, 0], [0, 1]])
    if migration.values(flow=True).sum() == 4:  # uproot does not write unlisted labels
        assert_array_equal(response.fakes, [0, 1])
    lk = interop.from_hist(fill(m=(["y", "x"], ["x", "y", "y"])), response)
    assert dict(zip(lk.ids, lk.weights, strict=True)) == {"x": 1, "y": 2}


def test_a_channel_axis_beside_a_measured_one(fill):
    axes = {"channel": (["ee", "mm"], ["ee", "mm", "mm"]), "m": ([0, 1, 2], [0.5, 0.5, 1.5])}
    response = interop.response_from_hist(
        fill(**axes, t=([0, 2], [1, 1, 1])), "flow", truth_axis="t"
    )
    assert interop.from_hist(fill(**axes), response).ids.tolist() == [
        "ee, 0 to 1",
        "mm, 0 to 1",
        "mm, 1 to 2",
    ]


def test_a_normalised_response_is_exact(fill):
    h = fill(
        [0.5, 0.2, 0.1, 0.3], t=([0, 1], [0.5, 0.5, 0.5, 2]), m=([0, 1, 2], [0.5, 1.5, 3, 1.5])
    )
    response = interop.response_from_hist(h, truth_axis="t", scale="probability")
    assert not response.tallied
    assert_allclose(response.matrix, [[0.5], [0.2]])
    assert_allclose(response.guards["overflow"], [0, 0.3])


@given(st.lists(st.floats(-1, 5), max_size=30))
def test_finer_counts_are_merged_and_their_flow_is_missed(hist, values):
    edges = np.array([0.0, 2, 4])
    response = Response.from_matrix(np.eye(2), Bins(edges), Bins(edges))
    lk = interop.from_hist(hist.new.Var([-0.5, 0, 1, 2, 4]).Int64().fill(values), response)
    expected = np.bincount(np.digitize(values, edges), minlength=4)[1:3]
    assert_array_equal(np.bincount(lk.ids, lk.weights, 2), expected)


def test_a_histogram_with_the_protocol_alone(need):
    plain = need("uhi.numpy_plottable").NumPyPlottableHistogram(np.array([3.0, 4]), np.arange(3.0))
    response = Response.from_matrix(np.eye(2), Bins([0, 1, 2]), Bins([0, 1, 2]))
    assert_array_equal(interop.from_hist(plain, response).weights, [3, 4])


def backgrounds(background):
    response = Response.from_matrix(np.eye(5), MEASURED, MEASURED)
    return Likelihoods.from_binned(response, np.full(5, 9), background=background).backgrounds


def test_a_background_of_equal_weights_is_an_off_source_spectrum(fill):
    counts = [40, 0, 7, 3, 0]
    h = fill(0.1, m=(MEASURED.edges[0], np.r_[MEASURED.centers.repeat(counts), 99]))
    ours = backgrounds(interop.background_from_hist(h, scale=3))
    for part, expected in zip(
        ours, backgrounds(Background.from_off_source(counts, 0.3)), strict=True
    ):
        assert part.name == expected.name
        assert_allclose(part.gamma, expected.gamma)
        assert_allclose(part.log_likelihood, expected.log_likelihood)


def test_a_weighted_background_keeps_its_sums_and_variances(fill, rng):
    x, weights = rng.uniform(0, 4, 300), rng.exponential(0.1, 300)
    h = fill(weights, m=(MEASURED.edges[0], x))
    shape, rate = np.array([part.gamma for part in backgrounds(interop.background_from_hist(h))]).T
    assert_allclose(shape / rate, h.values())
    assert_allclose(shape / rate**2, h.variances())
    fixed, loose, free = (
        backgrounds(interop.background_from_hist(h, sd=sd))[0] for sd in (0, 2, np.inf)
    )
    assert_allclose([fixed.fixed, loose.expected], weights.sum())
    assert_allclose(loose.gamma[0] / loose.gamma[1] ** 2, 4)
    assert free.expected is None


def test_refusals_name_their_cause(hist):
    def square():
        return hist.new.Reg(2, 0, 2, name="t").Reg(2, 0, 2, name="m")

    migration = square().Weight().fill([0.5, 0.5, 1.5], [0.5, 1.5, 1.5])
    truth, response = (
        migration.project("t"),
        interop.response_from_hist(migration, "flow", truth_axis=0),
    )
    lost = square().Double().fill([0.5, 1.5], [0.5, 1.5], weight=0.3)
    for match, call in {
        "efficiency needs": lambda: interop.response_from_hist(migration, truth_axis="t"),
        "must pick one": lambda: interop.response_from_hist(migration, truth, truth_axis="x"),
        "leave at least one": lambda: interop.response_from_hist(
            migration, truth, truth_axis=[0, 1]
        ),
        "Correct truth_axis": lambda: interop.response_from_hist(migration, truth, truth_axis="m"),
        "more events than": lambda: interop.response_from_hist(
            migration, truth * 0.5, truth_axis="t"
        ),
        "squared weights": lambda: interop.response_from_hist(lost, "flow", truth_axis="t"),
        "its variance is not": lambda: interop.from_hist(truth * 2, response),
        "cannot be merged": lambda: interop.from_hist(hist.new.Reg(2, 0, 3).Double(), response),
        "profile": lambda: interop.from_hist(hist.new.Reg(2, 0, 2).Mean(), response),
    }.items():
        with pytest.raises(ValueError, match=match):
            call()
    with pytest.raises(TypeError, match="must be a histogram"):
        interop.from_hist([1, 2], response)


@pytest.mark.parametrize("storage", ["weight", "double"])
def test_weighted_data_never_pass_for_poisson_counts(hist, storage):
    counts = hist.Hist(hist.axis.Regular(1, 0, 1), storage=storage).fill([0.5] * 3, weight=7.5)
    response = Response.from_matrix([[1]], Bins([0, 1]), Bins([0, 1]))
    with pytest.raises(ValueError, match="counts was weighted"):
        interop.from_hist(counts, response, fractional_weights=True)


def test_effective_counts_give_the_covariance_of_the_weighted_sums(rng):
    matrix, scales = np.array([[0.7, 0.2], [0.1, 0.6]]), np.array([20, 0.5])
    sums = matrix @ [50_000.5, 30_000]
    exposure = Response.from_matrix(matrix / scales[:, None], scale="exposure")
    lk = Likelihoods.from_binned(exposure, sums / scales, fractional_weights=True)
    rates, inverse = infer(lk, rng=rng).rates, np.linalg.inv(matrix)

    def worst(variances):
        offsets = (rates - inverse @ sums) / np.sqrt(inverse**2 @ variances)
        moments = np.hstack([offsets, offsets**2 - 1])[None]
        return np.max(np.abs(moments.mean(axis=(0, 1))) / mcse(moments))

    assert worst(sums * scales) < limit(4) < worst(sums)


def test_the_spectrum_and_covariance_survive_a_root_file(need, hist, tmp_path, rng):
    uproot, bins = need("uproot"), Bins([4, 3, 2, 1, 0], mask=[True, True, True, False], name="pt")
    response = Response.from_matrix([[0.6, 0.2, 0], [0.1, 0.5, 0]], bins)
    result = infer(Likelihoods.from_binned(response, [300, 700]), rng=rng)
    with uproot.recreate(tmp_path / "out.root") as file:
        file["spectrum"], file["covariance"] = interop.to_hist(result)
    with uproot.open(tmp_path / "out.root") as file:
        spectrum, covariance = file["spectrum"], file["covariance"]
    rates = result.rates[:, [1, 0]]
    assert_array_equal(spectrum.axis().edges(), np.arange(5))
    assert_allclose(spectrum.values(), [np.nan, np.nan, *rates.mean(axis=0)])
    assert_allclose(covariance.values()[2:, 2:], np.cov(rates.T))
    assert_allclose(spectrum.variances()[2:], covariance.values().diagonal()[2:])


@pytest.mark.parametrize(
    "bins", [Bins.grid([0, 1, 2], [0, 1, 2]), Bins.categories([*"dcba"]), Bins.categories(4)]
)
def test_grids_and_categories_come_back(hist, bins, rng):
    result = infer(Likelihoods(np.eye(4), bins, weights=[10, 20, 30, 40]), rng=rng)
    spectrum, covariance = interop.to_hist(result, "fractions")
    assert spectrum.shape == bins.shape
    assert_allclose(spectrum.values().ravel(), result.mean)
    assert_allclose(covariance.values().reshape(4, 4), result.cov())
    assert_allclose(
        interop.to_hist(result.rebin([0, 0, 1, 1]))[0].values()[0],
        result.rates[:, :2].sum(1).mean(),
    )
