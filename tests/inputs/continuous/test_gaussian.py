import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
from brute_force import BASES, LINES, absolute, assert_rows, rows_1d, rows_2d
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from binference.bins import Basis, Bins
from binference.errors import InputWarning
from binference.inputs import Likelihoods
from binference.inputs.continuous.comb import Comb

from_gaussian = Likelihoods.from_gaussian
MEAN, SIGMA = np.array([0.3, 0.4, -0.2, 0.62, 1.1]), np.array([0.2, 0.01, 0.1, 3.0, 0.05])
LINE = Bins.linear(0, 3, 6)
MASK = np.array([[True, True], [False, True], [True, True]])
GRIDS = {
    "linear": Bins.grid([0, 0.5, 1.2, 2], [2.5, 1.4, 1]),
    "log-masked": Bins.grid([0, 0.5, 1.2, 2], [1, 1.4, 2.5], measure=["linear", "log"], mask=MASK),
}
MEANS = np.array([[0.6, 1.3], [2.3, 2.0], [1.0, 1.5]])
COV = np.array([[[0.04, 0.03], [0.03, 0.09]], [[0.09, -0.05], [-0.05, 0.04]], 0.01 * np.eye(2)])


def densities(cov):
    each = [stats.multivariate_normal(m, c) for m, c in zip(MEANS, cov, strict=True)]
    return lambda z: np.array([one.pdf(z) for one in each])


def normal(z, mean=MEAN, sigma=SIGMA):
    return np.exp(-(((z - mean) / sigma) ** 2) / 2) / (sigma * np.sqrt(2 * np.pi))


@pytest.mark.parametrize("name", BASES)
def test_rows_match_brute_force(name):
    assert_rows(from_gaussian(MEAN, SIGMA, BASES[name]), rows_1d(normal, BASES[name]))


@pytest.mark.parametrize("name", ["unequal-0", "log-1"])
def test_a_weight_with_a_step_sits_inside_the_integral(name):
    def weight(z):
        return np.where(z < 0.47, 0.2, z)

    source = from_gaussian(MEAN, SIGMA, BASES[name]).source.subset(np.array([3, 0]))
    expected = rows_1d(lambda z: normal(z) * weight(z), BASES[name], [0.47])[[3, 0]]
    assert_rows(source.convert(BASES[name], weight), expected, rtol=2e-3)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("correlated", [False, True])
def test_grids_match_brute_force(grid, order, correlated):
    basis, cov = Basis(GRIDS[grid], order=order), COV if correlated else COV * np.eye(2)
    errors = {"cov": cov} if correlated else {"sigma": np.sqrt(np.diagonal(cov, 0, 1, 2))}
    lk = from_gaussian(MEANS, bins=basis, **errors)
    assert_rows(lk, rows_2d(densities(cov), basis))
    plain = Bins.grid(*basis.bins.edges, mask=basis.bins.mask)
    inside = rows_2d(densities(cov), Basis(plain)) @ plain.volumes
    np.testing.assert_allclose(lk.meta["outside_fraction"], 1 - inside, atol=1e-6)


@pytest.mark.parametrize("sigma", [1e-9, 1e-4, 0.3])
def test_three_correlated_axes_give_the_orthant_probability(sigma):
    correlation = np.array([[1, 0.5, -0.2], [0.5, 1, 0.3], [-0.2, 0.3, 1]])
    lk = from_gaussian([[0, 0, 0]], bins=Bins.grid(*[[-3, 0, 3]] * 3), cov=correlation * sigma**2)
    expected = 1 / 8 + np.arcsin([0.5, -0.2, 0.3]).sum() / (4 * np.pi)
    assert absolute(lk)[0, -1] * 27 == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("kind", ["line", "log", "masked grid"])
def test_sparse_rows_equal_dense_ones(rng, kind, order, monkeypatch):
    edges = np.linspace(1, 4, 41)
    bins = {
        "line": Bins(edges),
        "log": Bins.log(1, 4, 40),
        "masked grid": Bins.grid(edges[::2], edges[::4], mask=np.arange(200).reshape(20, 10) > 2),
    }[kind]
    basis, shape = Basis(bins, order=order), (2000, bins.ndim)
    mean, sigma = rng.uniform(1.2, 4, shape), rng.uniform(0.001, 0.02, shape)
    sigma[:3] = [[0], [np.inf], [0.02]]
    mean[2] = 1.02
    lk = from_gaussian(mean, sigma, basis)
    monkeypatch.setattr("binference.inputs.continuous.gaussian_source.SPARSE_SHARE", 0)
    dense = lk.source.convert(basis)
    assert sparse.issparse(lk.values)
    assert not sparse.issparse(dense.values)
    assert_rows(lk, absolute(dense), rtol=1e-9, floor=1e-15)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    "bins", [Bins.log(0.01, 3, 9), Bins.log(3, 1e-4, 4), Bins([0.1, 1, 3], (np.sqrt, np.square))]
)
def test_rows_from_a_comb_match_brute_force(rng, bins, order):
    basis, sigma = Basis(bins, order), 10 ** rng.uniform(-1.3, 1, 600)
    mean = rng.uniform(0, 3, 600)
    sigma[:8] = [0.004, 0.06, 0.06, 0.06, 0.06, 0.1, 0.1, 1e6]
    mean[:8] = [0.5, 0.02, 1.0, 2.99, 3.3, -0.4, 3.75, -2e6]
    assert Comb.cheapest(sigma, basis, 1e-3).width > sigma[0]
    expected = rows_1d(lambda z: normal(z, mean[:12], sigma[:12]), basis, [0.48, 0.52])
    assert_rows(from_gaussian(mean, sigma, basis)[:12], expected)


@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_a_comb_serves_any_unit_and_leaves_exact_and_absent_values_alone(rng, unit):
    mean, sigma = rng.uniform(0.1, 3, 300), np.r_[0, np.inf, np.nan, np.full(297, 0.3)]
    with pytest.warns(InputWarning, match=r"Dropped.*\[2\]"):
        lk = from_gaussian(
            mean * unit, sigma * unit, Bins.log(0.1 * unit, 3 * unit, 5), drop_empty=True
        )
    few = from_gaussian(mean[lk.ids[:5]], sigma[lk.ids[:5]], Bins.log(0.1, 3, 5))
    np.testing.assert_allclose(lk.values[:5], few.values, atol=1e-5)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("cells", "sigma"), [(100, 0.2), (100, 50.0), (12, 0.62), (1, 3.0)])
def test_broad_rows_on_equal_bins_keep_their_digits(cells, sigma, direction):
    edges, mean = np.linspace(10, 13, cells + 1), np.array([9.9, 11.0, 13.05])
    lk = from_gaussian(mean, sigma, Bins(edges[::direction]))
    with mpmath.workdps(120):
        cdf = np.array([[mpmath.ncdf(e, m, sigma) for e in edges] for m in mean])
        expected = np.diff(cdf).astype(float) / np.diff(edges)
    assert_rows(lk, expected[:, ::direction], rtol=1e-10, floor=0)


def test_zero_sigma_is_exact_and_infinite_sigma_is_flat():
    lk = from_gaussian([0, 0.5, 3, 1.2, np.nan], [0, 0, 0, np.inf, np.inf], LINE)
    np.testing.assert_allclose(absolute(lk), np.vstack([2 * np.eye(6)[[0, 1, 5]], np.ones((2, 6))]))
    np.testing.assert_array_equal(lk.meta["outside_fraction"], 0)


@pytest.mark.parametrize("sigma", [0, 1e-300, 1e-14, 1e-10, 1e-7])
@pytest.mark.parametrize("name", ["unequal-1", "log-1"])
def test_ever_narrower_errors_approach_an_exact_value(name, sigma):
    found = from_gaussian([0.23, 0.81], sigma, BASES[name])
    limit = rows_1d(
        lambda z: normal(z, np.array([0.23, 0.81]), 1e-4), BASES[name], [0.229, 0.231, 0.809, 0.811]
    )
    assert_rows(found, limit, rtol=1e-4)


@pytest.mark.parametrize("as_cov", [False, True])
def test_one_axis_exact_or_unmeasured(as_cov):
    mean, sigma = np.array([[0.6, 1.3], [np.nan, 1.3]]), np.array([[0, 0.2], [np.nan, 0.2]])
    errors = {"cov": sigma[:, None] ** 2 * np.eye(2)} if as_cov else {"sigma": sigma}
    bins = GRIDS["linear"]
    with pytest.raises(ValueError, match=r'\[1\].*missing="unmeasured"'):
        from_gaussian(mean, bins=bins, **errors)
    lk = from_gaussian(mean, bins=bins, missing="unmeasured", **errors)
    second = np.diff(stats.norm.cdf(bins.edges[1], 1.3, 0.2)) / np.diff(bins.edges[1])
    assert_rows(lk, np.array([np.kron([0, 1 / 0.7, 0], second), np.kron([1, 1, 1], second)]))


def test_an_unmeasured_axis_drops_out_of_a_covariance():
    bins, mean = GRIDS["linear"], [[np.nan, 1.3], [0.6, 1.3]]
    lk = from_gaussian(mean, bins=bins, cov=COV[0], missing="unmeasured")
    alone = from_gaussian(mean[:1], [np.inf, 0.3], bins)
    assert_rows(lk[:1], absolute(alone))
    assert lk.meta["outside_fraction"][0] == pytest.approx(alone.meta["outside_fraction"][0])


def exact_log_means(mean, sigma, edges):
    with mpmath.workdps(60):
        tails = [mpmath.ncdf(-abs(mpmath.mpf(e) - mean) / sigma) for e in edges]
        return np.array([float(mpmath.log(abs(m))) for m in np.diff(tails)]) - np.log(
            np.diff(edges)
        )


@pytest.mark.parametrize("sigmas", [20, 40, -40])
def test_far_outside_gives_accurate_logs_and_is_named(sigmas):
    mean = 3 * (sigmas > 0) + 3.5 * sigmas
    with pytest.warns(InputWarning, match=r"1 of 2 objects \(first: \[1\]\)"):
        lk = from_gaussian([1.0, mean], 3.5, LINE)
    expected = exact_log_means(mean, 3.5, LINE.edges[0])
    np.testing.assert_allclose(np.log(lk.values[1]) + lk.log_scale[1], expected, atol=1e-6, rtol=0)
    assert lk.meta["outside_fraction"][1] == 1


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("width", [1e-2, 2e-3, 2e-6, 1e-6, 1e-13])
def test_bins_far_narrower_than_sigma(width, order):
    basis = Basis(Bins(np.arange(4) * width), order=order)
    mean = np.array([0.0, 0.7, -5])
    expected = rows_1d(lambda z: normal(z, mean, 1.0), basis)
    assert_rows(from_gaussian(mean, 1.0, basis), expected, rtol=1e-8)


def test_an_object_deep_in_a_masked_hole_keeps_its_tails():
    lk = from_gaussian([0.41], 0.005, LINES["masked"])
    expected = stats.norm.logsf(0.5, 0.41, 0.005) - np.log(0.1)
    assert lk.log_scale[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("value", "sigma"),
    [(-99, 0.1), (-99, 10), (99.9, 5), (-2, 0.01), (3.1, 0), (np.inf, 1), (1, np.nan)],
)
def test_placeholders_are_named_and_never_binned(value, sigma):
    mean = pd.Series([1.0, value, 2.0], index=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"\['b'\]"):
        from_gaussian(mean, [0.1, sigma, 0.1], LINE)
    with pytest.warns(InputWarning, match="Dropped"):
        lk = from_gaussian(mean, [0.1, sigma, 0.1], LINE, drop_empty=True)
    assert list(lk.ids) == ["a", "c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigma": [0.1, -1]}, r"sigma is negative"),
        ({"sigma": [0.1, 0.1, 0.1]}, r"sigma has shape \(3,\)"),
        ({"cov": [[1, 2], [2, 1]]}, "positive definite"),
        ({"cov": [[0, 0.1], [0.1, 1]]}, "positive definite"),
        ({"cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"cov": [1, 1]}, "cov has shape"),
        ({"cov": [[-1, 0], [0, 1]]}, "negative variance"),
        ({"sigma": 1, "tol": 0}, "tol"),
        ({"sigma": 1, "bins": LINE}, "mean has shape"),
        ({"sigma": 1, "bins": Bins.categories(3)}, "categories"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        from_gaussian(MEANS, **{"bins": GRIDS["linear"], **arguments})


def test_labels_are_matched_and_inputs_are_copied():
    mean, sigma = pd.Series(MEAN.copy(), list("abcde")), pd.Series(SIGMA, list("abcde"))
    lk = from_gaussian(mean, sigma[::-1], LINE)
    mean[:] = 0
    finer = Basis(LINE, resolution=2)
    assert_rows(lk.on_basis(finer), absolute(from_gaussian(MEAN, SIGMA, finer)))


@pytest.mark.parametrize("bins", [LINE, LINES["log"], GRIDS["log-masked"]])
def test_no_objects(bins):
    assert from_gaussian(np.empty((0, bins.ndim)), 1.0, bins).shape == (0, bins.K)


def test_a_point_mass_beside_bins():
    lk = from_gaussian([0.3, 0.0, 0.1], [0.2, 0, 0], LINE, points=0)
    first = np.append(stats.norm.pdf(0.3, 0, 0.2), absolute(from_gaussian([0.3], 0.2, LINE)))
    assert_rows(lk, np.array([first, np.eye(7)[0], 2 * np.eye(7)[1]]))
    np.testing.assert_allclose(lk.bins.centers, [0, *LINE.centers])


@pytest.mark.parametrize(("sigma", "n"), [(0.012, 500_000), (0.5, 20_000)])
def test_memory_stays_below_twice_the_output(rng, sigma, n):
    mean = rng.uniform(0, 3, n)
    tracemalloc.start()
    lk = from_gaussian(mean, sigma, Bins.linear(0, 3, 100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if sparse.issparse(lk.values):
        peak -= lk.values.data.nbytes  # tracemalloc counts an array twice as it grows in place
    assert peak < 2 * lk.nnz * (12 if sparse.issparse(lk.values) else 8)


def test_the_closed_form_for_two_correlated_axes_equals_cubature(rng):
    edges = np.linspace(0, 3, 13)
    bins = Bins.grid(edges, edges[::-1], mask=rng.random((12, 12)) > 0.2)
    mean, sigma = rng.uniform(0, 3, (40, 2)), 10 ** rng.uniform(-1.5, 0.5, (40, 2))
    rho = rng.uniform(-0.99, 0.99, 40)
    mean[:3], sigma[3, 0], rho[3] = [[1, 1], [1, 2.1], [0, 3]], 0, 0
    mean[3] = bins.centers[50]
    cov = sigma[:, :, None] * sigma[:, None] * np.where(np.eye(2), 1, rho[:, None, None])
    lk = from_gaussian(mean, bins=bins, cov=cov)
    assert_rows(lk, absolute(lk.source.convert(Basis(bins), lambda z: 1.0)), floor=1e-9)


@given(st.floats(0.05, 0.95), st.floats(-8, 3), st.sampled_from(list(LINES)))
def test_refined_and_sloped_pieces_average_to_the_plain_row(mean, log_sigma, name):
    bins, sigma = LINES[name], 10**log_sigma
    source = from_gaussian([0.7], 1.0, bins).source
    source = type(source)(np.array([[mean]]), np.array([[sigma]]), None, source.accuracy)
    plain = absolute(source.convert(Basis(bins)))
    fine = absolute(source.convert(Basis(bins, order=1, resolution=3))).reshape(1, bins.K, 6)
    np.testing.assert_allclose(fine.mean(axis=2), plain, rtol=1e-4, atol=1e-10 * plain.max())
