import copy
import datetime
import decimal
import enum
import json
import os
import pickle
import uuid
import warnings
import zipfile
from dataclasses import dataclass, fields
from functools import cache

import numpy as np
import pandas as pd
import pytest
import saved_fits
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from saved_fits import FITS, FOLDER, figures, measurements

import binference as bi
from binference import _archive, priors
from binference.results import storage
from binference.results.storage.priors import FAMILIES

fit = cache(saved_fits.fit)
ROWS = np.array([[1, 0.2, 0.1], [0.1, 1, 0.3], [0.3, 0.2, 1], [1, 0.9, 0.2]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.npz"


@pytest.fixture
def reloaded(path):
    def save_and_load(result):
        result.save(path)
        return storage.load(path)

    return save_and_load


def wrapped(data, prior=None):
    """A posterior without the cost of sampling."""
    model = bi.PopulationModel(data, prior)
    draws = model.to_value(np.random.default_rng(0).normal(size=(2, 8, model.ndim)))
    return bi.PopulationResult.from_samples(model, draws, rng=0)


def outputs(result):
    with warnings.catch_warnings(action="ignore"):
        found = {"check": result.check(), "repr": repr(result), "summary": str(result.summary())}
    for name in ("info", "ids", "dropped_ids", "unconstrained", "hyperparameters", "nuisances"):
        found[name] = getattr(result, name)
    if isinstance(result, bi.PopulationResult):
        for name in ("chains", "rates", "background", "stats", "diagnostics", "monitored"):
            found[name] = getattr(result, name)
        found["rebinned"] = result.rebin(np.arange(result.bins.K) // 2).summary()["upper"]
    return found


def assert_same(loaded, result):
    assert type(loaded) is type(result)
    assert_equal(outputs(loaded), outputs(result))
    for name, values in figures(result).items():
        assert_allclose(figures(loaded)[name], values, rtol=1e-12)


SLOW = {name: [pytest.mark.slow] for name in ("cut", "pooled", "weighted")}


@pytest.mark.parametrize("name", [pytest.param(name, marks=SLOW.get(name, [])) for name in FITS])
def test_every_kind_of_fit_gives_the_same_outputs(name, reloaded):
    result, (data, inputs, _) = fit(name), FITS[name]()
    loaded = reloaded(reloaded(result))
    assert_same(loaded, result)
    assert_same(pickle.loads(pickle.dumps(loaded)), result)
    with pytest.raises(ValueError, match=r"Call attach\("):
        loaded.assignment_probabilities()
    assert loaded.attach(data, **inputs) is loaded
    assert_same(loaded, result)
    assert_allclose(loaded.assignment_probabilities(), result.assignment_probabilities())
    assert_equal(*(each.sample_assignments(n_draws=5, rng=1).bins for each in (loaded, result)))
    assert_same(reloaded(result).attach(result.model), result)


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.npz")), ids=lambda file: file.stem)
def test_the_files_of_every_version_still_load_and_attach(file):
    expected = json.loads(file.with_suffix(".json").read_text())
    loaded, (data, inputs, _) = storage.load(file), FITS[file.stem.partition("-")[0]]()
    found = figures(loaded)
    assert outputs(loaded)["summary"]
    found["probabilities"] = loaded.attach(data, **inputs).assignment_probabilities()[:2]
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-5, atol=1e-8)


def test_each_fit_has_a_file_of_the_current_version():
    assert all((FOLDER / f"{name}-{_archive.VERSION}.npz").exists() for name in FITS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smooth", "grid", "bootstrap"])
def test_a_loaded_result_draws_the_same_plot(name, reloaded):
    from matplotlib.figure import Figure

    axes = [each.plot(ax=Figure().subplots()) for each in (fit(name), reloaded(fit(name)))]
    assert_allclose(*(ax.dataLim.get_points() for ax in axes))
    assert len({(ax.get_xlabel(), len(ax.get_children())) for ax in axes}) == 1


def test_new_objects_and_the_breakdown_need_no_rows(reloaded):
    result, new = fit("systematic"), FITS["systematic"]()[0][:3]
    loaded = reloaded(result)
    assert_equal(dict(loaded.uncertainty_breakdown()), dict(result.uncertainty_breakdown()))
    assert_array_equal(loaded.predict_proba(new), result.predict_proba(new))
    assert_array_equal(loaded.log_predictive(new), result.log_predictive(new))


def test_new_objects_bring_the_selection_function_with_them(reloaded):
    result, new = fit("smooth"), FITS["smooth"]()[0][:3]
    loaded = reloaded(result)
    assert_allclose(loaded.predict_proba(new), result.predict_proba(new))
    with pytest.raises(ValueError, match="selection function"):
        loaded.predict_proba(measurements(3, result.bins))


def test_a_bootstrap_limit_at_a_new_level_waits_for_the_rows(reloaded):
    result = fit("bootstrap")
    loaded = reloaded(result)
    with pytest.raises(ValueError, match="attach"):
        loaded.interval(0.5)
    assert_allclose(loaded.attach(result.model).interval(0.5), result.interval(0.5))


@pytest.mark.slow
def test_a_tallied_response_saves_and_attaches(reloaded, rng):
    bins, true = bi.Bins.linear(0, 1, 2), rng.random(80)
    response = bi.Response.from_events(true, true + rng.normal(0, 0.1, 80), bins, bins)
    data = bi.Likelihoods.from_binned(response, [30, 50])
    result = bi.infer(data, method="map")
    loaded = reloaded(result)
    assert_same(loaded, result)
    with pytest.raises(ValueError, match="uncertainty of the response"):
        loaded.attach(data).laplace()
    result = bi.infer(data, **saved_fits.SHORT, method="hmc")
    loaded = reloaded(result)
    assert_same(loaded, result)
    assert_allclose(
        loaded.attach(data).assignment_probabilities(), result.assignment_probabilities()
    )


@pytest.mark.parametrize(
    "prior",
    [
        None,
        bi.Dirichlet.reference(),
        bi.Dirichlet.from_counts([3, 0, 1], 0.5, [1, 2, 1]),
        bi.Dirichlet.from_base_measure(4, lambda z: 1 + z),
        bi.DirichletTree([(2, 0), 1], [[1, 2], [3, 4]]),
        bi.GeneralizedDirichlet([1, 2], 3, order=[2, 0, 1]),
        bi.PolyaTree(2, 1, lambda z: 1 + z),
        bi.HierarchicalDirichlet(bi.LogNormal(1, 0.5), reference={0: 4, 2: 1, 1: 2}),
        bi.GammaRates(),
        bi.MixturePrior([bi.Dirichlet.adaptive(), bi.PolyaTree()], [0.6, 0.4]),
        bi.LogisticNormal([0, 1, 0], np.eye(3) + 1, bi.Gamma(2, 3), rates=True, level_scale=2),
        bi.LogisticRandomWalk(1, 0.5, roughness=True),
        bi.LogisticGP("rbf", length_scale=[bi.InverseGamma(3, 2)], n_basis=4),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_a_prior_comes_back_with_its_arguments(prior, reloaded):
    result = wrapped(bi.Likelihoods(ROWS, bi.Bins([0, 1, 2, 4]), weights=[4, 3, 2, 1]), prior)
    loaded = reloaded(result)
    assert type(loaded.prior) is type(result.prior)
    again = bi.PopulationModel(result.model.likelihoods, loaded.prior)
    for model in (again, loaded.model):
        assert_allclose(model.bound_prior.sample(3, 0), result.model.bound_prior.sample(3, 0))


def test_the_default_prior_is_not_derived_again(reloaded, monkeypatch):
    result = wrapped(bi.Likelihoods(ROWS))
    loaded = reloaded(result)
    monkeypatch.setattr(type(result.prior.alpha), "__call__", lambda *_: np.full(3, 7.0))
    assert_array_equal(loaded.model.bound_prior.alpha, result.model.bound_prior.alpha)
    assert_array_equal(loaded.attach(ROWS).model.bound_prior.alpha, result.model.bound_prior.alpha)


def test_every_argument_of_every_prior_is_stored():
    for name in priors.__all__:
        if hasattr(cls := getattr(priors, name), "__dataclass_fields__") and hasattr(bi, name):
            assert set(FAMILIES[name].split()) == {field.name for field in fields(cls)}


def test_a_labelled_argument_of_a_prior_keeps_its_labels(reloaded):
    data = bi.Likelihoods(ROWS, bi.Bins.categories(["family", "b", "c"]))
    prior = bi.Dirichlet(pd.Series({"c": 3.0, "family": 1.0, "b": 2.0}))
    assert reloaded(wrapped(data, prior)).prior.alpha == {"family": 1, "b": 2, "c": 3}


def test_a_prior_of_the_users_own_class_loses_nothing(reloaded):
    @dataclass(frozen=True, repr=False)
    class Mine(bi.PopulationPrior):
        order: int

        def _bind(self, support):
            return bi.LogisticRandomWalk(self.order)._bind(support)

    data = bi.Likelihoods(ROWS, bi.Bins([0, 1, 2, 4]))
    result = wrapped(data, Mine(1))
    loaded = reloaded(result)
    assert_same(loaded, result)
    assert_allclose(
        loaded.attach(data).assignment_probabilities(), result.assignment_probabilities()
    )
    with pytest.raises(ValueError, match="code was not saved"):
        bi.infer(data, loaded.prior)
    assert loaded.attach(result.model).prior is result.prior


def test_labels_and_ids_of_ordinary_types_come_back(reloaded):
    colour = enum.Enum("Colour", "RED")
    kept = [
        1.5,
        b"x",
        ("a", (1, None)),
        datetime.date(2020, 1, 2),
        pd.Timestamp("2021-03-04 05:06"),
    ]
    kept += [np.datetime64("2019-05"), decimal.Decimal("0.1"), uuid.UUID(int=5), 2**80, "$array"]
    labels = [*kept, colour.RED, pd.Interval(0, 1)]
    ids = np.fromiter(labels, object)
    data = bi.Likelihoods(np.eye(len(labels)), bi.Bins.categories(labels), ids=ids)
    loaded = reloaded(bi.infer(data, method="map"))
    assert list(loaded.bins.labels) == list(loaded.ids) == [*kept, "Colour.RED", "(0, 1]"]
    assert loaded.attach(data).bins == data.bins


def test_a_custom_measure_is_kept_as_a_table():
    bins = bi.Bins([9, 4, 1, 0.5], lambda z: z**2, mask=[True, False, True], name="r")
    again = storage.bins_from(storage.bins_record(bins, 3))
    assert repr(again) == repr(bins)
    assert bins == again != bi.Bins(bins.edges[0], lambda z: z, mask=bins.mask)
    assert_allclose(bi.Basis(again, 0, 3).cells.centers, bi.Basis(bins, 0, 3).cells.centers, 1e-13)
    z = np.array([0.5, 0.7, 5, 9])
    assert_allclose(again.jacobian(z), z**2, rtol=1e-2)


def test_a_corrected_fit_keeps_its_guards(reloaded):
    result, new = fit("guarded"), FITS["guarded"]()[0][-30:]
    loaded = reloaded(result)
    assert result.outside.all()
    assert_array_equal(loaded.outside, result.outside)
    assert_array_equal(loaded.predict_proba(new), result.predict_proba(new))


def test_dropped_ids_and_an_empty_catalogue(reloaded):
    with warnings.catch_warnings(action="ignore"):
        data = bi.Likelihoods([[1], [0], [1]], ids=["a", "b", "c"], drop_empty=True)
        nothing = wrapped(bi.Likelihoods(np.zeros((0, 2))), bi.Dirichlet(1))
        assert_array_equal(reloaded(nothing).attach(nothing.model).samples, nothing.samples)
    assert reloaded(bi.infer(data, method="map")).dropped_ids.tolist() == ["b"]


def test_attach_takes_the_data_in_any_equivalent_form(reloaded):
    frame = pd.DataFrame(ROWS / ROWS.sum(axis=1, keepdims=True), list("wxyz"), list("abc"))
    interim = {"a": 0.5, "b": 0.3, "c": 0.2}
    selection = bi.Selection({"c": 0.5, "a": 1, "b": 0.9}, "on_truth")
    result = bi.infer(frame, interim=interim, selection=selection, method="map")
    for loaded in (
        reloaded(result).attach(frame.iloc[::-1, ::-1], interim=interim),
        reloaded(result).attach(frame.astype("float32"), interim=interim),
        reloaded(result).attach(result.model.likelihoods.to_sparse()),
    ):
        assert_allclose(loaded.assignment_probabilities(), result.assignment_probabilities(), 1e-5)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (ROWS[:3], {}, "had 4 rows"),
        (ROWS[[1, 0, 2, 3]], {}, "likelihoods differ in 2 of 4 rows"),
        (ROWS[:, ::-1], {}, "likelihoods differ"),
        (ROWS + 1e-4, {}, "likelihoods differ"),
        (2 * ROWS, {}, "another scale"),
        (ROWS, {"weights": [1, 1, 2, 1]}, "weights"),
        (ROWS, {"ids": [0, 1, 2, 7]}, "ids differ in 1 of 4"),
        (ROWS, {"bins": bi.Bins.linear(0, 1, 3)}, "the fit had Bins"),
        (ROWS, {"selection": bi.Selection([1, 1, 0.5], "on_truth")}, "selection"),
        (ROWS, {"background": bi.Background(0.1)}, "backgrounds"),
    ],
)
def test_attach_refuses_other_data(values, options, message, reloaded):
    loaded = reloaded(wrapped(bi.Likelihoods(ROWS)))
    with pytest.raises(ValueError, match=f"not the data of the fit.*{message}"):
        loaded.attach(bi.Likelihoods(values, **options))
    with pytest.raises(ValueError, match="Call attach"):
        loaded.assignment_probabilities()


def test_lazy_rows_and_rows_in_memory_attach_to_each_other(reloaded):
    catalogues = [bi.Likelihoods(ROWS, weights=[2, 0, 1, 3], lazy=lazy) for lazy in (True, False)]
    for fitted, given_back in (catalogues, catalogues[::-1]):
        result = bi.infer(fitted, method="map")
        loaded = reloaded(result)
        assert loaded.ids.tolist() == [0, 2, 3]
        table = loaded.attach(given_back).assignment_probabilities()
        assert_allclose(table, result.assignment_probabilities())


def test_attach_sees_two_swapped_objects_among_many(reloaded, rng):
    values = rng.random((20_000, 3))
    loaded = reloaded(wrapped(bi.Likelihoods(values)))
    copy.copy(loaded).attach(values.astype(np.float32))
    values[[5, 5 + 1024]] = values[[5 + 1024, 5]]
    with pytest.raises(ValueError, match="differ in 1 of 1024 groups"):
        loaded.attach(values)


def test_attach_needs_the_systematics_and_the_selection_function(reloaded):
    loaded, data = reloaded(fit("systematic")), FITS["systematic"]()[0]
    with pytest.raises(ValueError, match=r"had the uncertain inputs.*depth"):
        loaded.attach(data)
    other = bi.Systematic("depth", bi.Selection([0.7, 0.7, 0.7], "on_truth"))
    with pytest.raises(ValueError, match="systematics or the tallies"):
        loaded.attach(data, systematics=other)
    with pytest.raises(ValueError, match="selection function"):
        reloaded(fit("smooth")).attach(measurements(30, fit("smooth").bins))


def rewrite(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["header.json"])
    edit(header)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"header.json": json.dumps(header)}).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"map", b"mop")), "damaged"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "not a file saved by binference"),
        (lambda path: np.savez(path, rho=[1.0]), "not a file saved by binference"),
        (lambda path: rewrite(path, lambda h: h.update(version=99)), "version 99.*Upgrade"),
        (lambda path: rewrite(path, lambda h: h.update(kind="os.path")), "holds a 'os.path'"),
        (lambda path: rewrite(path, lambda h: h["content"].pop("model")), "damaged"),
    ],
)
def test_a_bad_file_gets_a_clear_error(spoil, message, path):
    fit("grid").save(path)
    spoil(path)
    with pytest.raises(ValueError, match=message):
        storage.load(path)


def test_an_unknown_prior_is_text_and_not_a_name_to_look_up(path):
    fit("grid").save(path)
    rewrite(path, lambda h: h["content"]["model"]["prior"].update(family="base.brief"))
    assert repr(storage.load(path).prior) == "Dirichlet([1, 2, 3])"


def test_each_class_loads_only_its_own_kind_and_numpy_reads_the_file(path):
    fit("bootstrap").save(path)
    with np.load(path, allow_pickle=False) as arrays:
        assert_array_equal(arrays["fractions"], bi.PopulationResult.load(path).chains)
    with pytest.raises(ValueError, match="not a PointEstimate"):
        bi.PointEstimate.load(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    _archive.write(path, "note", {"a": 1})
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError, match=r"No space.*fit\.npz"):
        _archive.write(path, "note", {"a": np.ones(3)})
    assert _archive.read(path, ["note"]) == ("note", {"a": 1})
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_private_file_stays_private(path):
    path.touch(0o600)
    _archive.write(path, "note", {})
    assert path.stat().st_mode & 0o777 == 0o600


SCALARS = st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
SCALARS |= st.dates() | st.timedeltas() | st.sampled_from(["$array", "$tuple"])


@given(
    st.recursive(
        SCALARS,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner),
        max_leaves=8,
    )
)
def test_plain_data_comes_back_as_it_was(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "plain.npz"
    _archive.write(path, "note", content)
    assert repr(_archive.read(path, ["note"])[1]) == repr(content)
