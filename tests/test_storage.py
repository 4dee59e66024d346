"""Saving, loading and exporting models."""

import datetime
import decimal
import inspect
import itertools
import json
import os
import re
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer

import jkernels as jk
from jkernels.data.labels import StaticClasses
from jkernels.data.sparse import SparseRows
from jkernels.storage.schema import RECORDS

rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(40, 2)), rng.normal(size=(50, 2))
Y, MANY, K = X[:, 0] * X[:, 1], np.array(["b", "a", "c"])[np.digitize(X[:, 0], [-0.5, 0.5])], jk.rbf(0.5)
FIXTURE = Path(__file__).parent / "fixtures" / "format1.jk"

BUILT_IN = [
    jk.linear(),
    jk.polynomial(2, [0.5, 2.0], 3.0),
    jk.exponential(0.1),
    jk.sigmoid(0.1, 0.2),
    jk.chi2(0.3),
    jk.laplacian(0.4, norm=2),
    jk.matern(1.5, 2.0),
    jk.rational_quadratic(2.0, 3.0),
    jk.periodic(2.0, 3.0),
    jk.bspline(5, 2.0),
    jk.exp(0.5 * K**2 * K + 1),
    jk.on_columns(jk.normalize(jk.power_series(K, [1, 2, 3])), [1]),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jk"


@pytest.fixture(scope="module")
def classifier():
    return jk.fit_svm(K, X, MANY)


def round_trip(path, model, **options):
    jk.save(path, model)
    loaded = jk.load(path, **options)
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    for now, then in zip(jax.tree.leaves(loaded), jax.tree.leaves(model), strict=True):
        assert_array_equal(now, then, strict=True)
    return loaded


def edit_entry(path, name, edit):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries[name] = edit(entries[name])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def edit_header(path, edit):
    edit_entry(path, "model.json", lambda text: json.dumps(edit(json.loads(text))))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: jk.fit_svm(K, X, Y > 0),
        lambda: jk.calibrate(jk.fit_svm(K, X, MANY), X, MANY),
        lambda: jk.fit_svr(K, X, Y, epsilon=100.0),
        lambda: jk.fit_one_class(K, X),
        lambda: jk.fit_ridge(K, X, X),
        lambda: jk.fit_neighbors(K, X, MANY),
    ],
    ids=["svm", "calibrated", "no points", "one class", "ridge", "neighbors"],
)
def test_every_kind_of_model(path, fit):
    model = fit()
    assert_array_equal(jk.predict(round_trip(path, model), QUERIES), jk.predict(model, QUERIES), strict=True)


@pytest.mark.parametrize("kernel", BUILT_IN, ids=lambda kernel: kernel.name)
def test_every_built_in_kernel(path, kernel):
    round_trip(path, jk.expansion(kernel, X, Y))


def test_precomputed(path):
    round_trip(path, jk.expansion(jk.precomputed(X @ X.T), np.arange(40), Y))


def test_optional_fields(path, classifier):
    fields = {"labels": jnp.arange(3), "feature_names": ("a", 1, ("b", "c"))}
    round_trip(path, classifier.replace(**fields))


def test_sparse_points(path):
    rows = scipy.sparse.random_array((40, 50_000), density=1e-4, rng=0)
    profile = lambda square: jnp.exp(-square)
    model = jk.fit_svm(jk.radial(profile, squared=True), rows, Y > 0, memory=2**22)
    loaded = round_trip(path, model, functions=[profile])
    assert isinstance(loaded.points, SparseRows)
    assert_array_equal(*(jk.decision_function(each, rows, memory=2**22) for each in (loaded, model)))


def test_the_format_names_every_field():
    for cls, fields in RECORDS.values():
        assert set(fields.split()) == set(inspect.signature(cls).parameters)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-(2**60), 0, 2**60]),
        np.array([0.1, 0.2, 1e300]),
        np.array(["1", "2", "é"]),
        np.array([b"a", b"b", b"c"]),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[D]"),
        np.array(["1", "2", "é"], object),
        np.array([False, np.int8(1), 2.5], object),
        np.array([b"a", b"b", b"\xff"], object),
        np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        np.array([datetime.datetime(2020, 1, 1, hour, tzinfo=datetime.UTC) for hour in (1, 2, 3)]),
    ],
)
def test_labels_keep_their_type(path, classifier, labels):
    loaded = round_trip(path, classifier.replace(labels=StaticClasses(labels)))
    assert list(map(type, loaded.classes)) == list(map(type, labels))


def test_a_64_bit_model_loads_in_32_bit_mode(path):
    with jax.enable_x64():
        model = jk.expansion(K, X, Y)
        expected = np.asarray(jk.predict(round_trip(path, model), QUERIES))
    assert_allclose(jk.predict(jk.load(path), QUERIES), expected, atol=1e-5)


def weighted(weights, shift=0.0):
    def similarity(x, z, gamma, power, link):
        return link(-gamma["value"] * jnp.sum(weights * (x - z) ** power)) + shift

    return similarity


@pytest.fixture
def own_model(path):
    f = weighted(np.array([1.0, 2.0], np.float32))
    model = jk.expansion(jk.kernel(f, gamma={"value": 0.3}, power=2, link=jnp.exp), X, Y)
    jk.save(path, model)
    return model


def test_parameters_and_closed_over_arrays_come_from_the_file(path, own_model):
    f = weighted(np.zeros(2, np.float32))
    for functions in ([jnp.exp, f], {"similarity": lambda *a, **k: f(*a, **k), "exp": jnp.exp}):
        loaded = jk.load(path, functions=functions)
        assert_array_equal(jk.predict(loaded, QUERIES), jk.predict(own_model, QUERIES))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([jnp.exp], r"\['similarity'\].*functions=\[f\]"),
        ([jnp.exp, weighted(np.ones(2, np.float32), shift=1.0)], "not the kernel that was saved"),
        ([jnp.exp, weighted(1.0)], "closes over arrays"),
    ],
)
def test_a_missing_or_different_function_is_refused(path, own_model, functions, message):
    with pytest.raises(ValueError, match=message):
        jk.load(path, functions=functions)


def test_functions_with_one_name_go_in_order(path):
    f, g, h = lambda r: jnp.exp(-r), lambda dot: dot**2, lambda x, scale: jnp.sin(scale * x)
    kernel = jk.radial(f, norm=1) + jk.dot_product(g) * jk.warp(jk.radial(f), h, scale=2.0)
    model = jk.expansion(kernel, X, Y)
    round_trip(path, model, functions=[f, g, h])
    with pytest.raises(ValueError, match="not the kernel that was saved"):
        jk.load(path, functions=[g, f, h])


def test_a_failed_save_leaves_the_old_file(path, classifier, monkeypatch):
    jk.save(path, classifier)
    before = path.read_bytes()

    def fail(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="No space"):
        jk.save(path, jk.expansion(K, X, Y))
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_what_cannot_be_saved_is_named(path, classifier):
    with pytest.raises(TypeError, match="a path and then a model"):
        jk.save(classifier, path)
    with pytest.raises(TypeError, match="outside"):
        jax.jit(lambda model: jk.save(path, model))(classifier)
    with pytest.raises(TypeError, match="Decimal"):
        jk.save(path, classifier.replace(labels=StaticClasses(np.array([decimal.Decimal(1)]))))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut off"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"<f4", b"<i4")), "damaged"),
        (lambda path: path.write_bytes(b""), "not a model"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "not a model"),
        (lambda path: edit_header(path, lambda header: header | {"format": "other"}), "not a model"),
        (lambda path: edit_header(path, lambda header: header | {"version": 5}), "format 5.*Upgrade"),
        (lambda path: edit_header(path, lambda header: header | {"model": {"type": "new"}}), "new.*Upgrade"),
    ],
)
def test_a_bad_file_is_explained(path, classifier, spoil, message):
    jk.save(path, classifier)
    spoil(path)
    with pytest.raises(ValueError, match=message):
        jk.load(path)


def test_a_flipped_bit_never_gives_other_data(path):
    model = jk.expansion(K, np.tile(X, (15, 1)), np.tile(Y, 15))  # with entries past one read of the zip
    jk.save(path, model)
    whole, refused = path.read_bytes(), 0
    headers = [found.start() for found in re.finditer(b"NUMPY", whole)]
    places = [*range(headers[1] - 60, headers[1] + 80), *range(len(whole) - 200, len(whole))]
    for place, bit in itertools.product(places, (1, 4, 32, 128)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        try:
            jax.tree.map(assert_array_equal, jk.load(path), model)
        except ValueError as error:
            refused += "damaged" in str(error) or pytest.fail(str(error))
    assert refused > len(places)


def test_a_header_that_claims_too_many_entries(path):
    jk.save(path, jk.expansion(K, X, Y))
    edit_entry(
        path, "arrays/1.npy", lambda old: old.replace(b"(40, 2), }" + b" " * 11, b"(1000000000000, 2), }")
    )
    with pytest.raises(ValueError, match="damaged"):
        jk.load(path)


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_saving_over_a_file_keeps_its_mode(path, classifier):
    path.touch(0o600)
    jk.save(path, classifier)
    assert path.stat().st_mode & 0o777 == 0o600


def test_format_1_still_opens():
    """Never write this file again. It is an SVM with C=10 on the points 0 and 1."""
    model = jk.load(FIXTURE)
    assert repr(model.kernel) == "0.25 * rbf(gamma=1) + 0.75 * rbf(gamma=0.5) ** 2"
    assert jk.predict(model, [[0.0], [1.0]]).tolist() == ["no", "yes"]
    assert_allclose(jk.decision_function(model, [[2.0]]), [0.553002], atol=1e-3)


def test_format_2_still_opens():
    """Never write this file again. It is ridge on the points 0, 1,700,000,000 and 1,700,000,001."""
    model = jk.load(FIXTURE.with_name("format2.jk"))
    assert_allclose(jk.predict(model, [[1_700_000_001.0]]), [0.387300], atol=1e-5)


def test_format_3_still_opens():
    """Never write this file again. It is the expansion 0.1 + k(x, 0) + k(x, 1e9 + 0.025), of period 0.1."""
    model = jk.load(FIXTURE.with_name("format3.jk"))
    assert_allclose(jk.predict(model, [[0.05]]), [0.1 + np.exp(-2) + np.exp(-1)], atol=1e-5)
    assert model.intercept == 0.1


def test_an_exported_predictor_needs_only_jax(classifier):
    predictor = jax.jit(lambda X: jk.decision_function(classifier, X))
    exported = jax.export.export(predictor, platforms=["cpu", "cuda"])(QUERIES.astype(np.float32))
    served = jax.export.deserialize(exported.serialize())
    expected = jk.decision_function(classifier, QUERIES)
    assert_allclose(served.call(QUERIES.astype(np.float32)), expected, atol=1e-5)


def test_format_4_still_opens():
    """Never write this file again. It is the float64 expansion (1e8 + 0.1) x − 1e8 x."""
    assert_allclose(jk.predict(jk.load(FIXTURE.with_name("format4.jk")), [[2.0]]), [0.2], atol=1e-6)


def product(x, z):
    return x @ z


def hashed(x, z):
    return (x[0] * 1_103_515_245 % 101) * (z[0] * 1_103_515_245 % 101)


def cubed(x, z):
    return (x @ z) ** 3


@pytest.mark.parametrize(("function", "expected"), [(product, 7.7e9), (hashed, 990), (cubed, 1.16963e29)])
def test_integer_functions_of_format_3_predict_as_they_did(function, expected):
    """Never write these files again. Each is k(x, 50,000) + k(x, 60,000)."""
    model = jk.load(FIXTURE.with_name(f"format3-{function.__name__}.jk"), functions=[function])
    assert_allclose(jk.predict(model, [[70_000]]), [expected], rtol=1e-4)


def test_a_model_from_64_bit_mode_keeps_its_digits_in_32_bit_mode(path):
    rows, targets = load_breast_cancer(return_X_y=True)
    with jax.enable_x64():
        jk.save(path, model := jk.fit_ridge(jk.linear(), rows, targets))
        expected = np.asarray(jk.predict(model, rows))
    assert_allclose(jk.predict(jk.load(path), rows), expected, atol=1e-4)
