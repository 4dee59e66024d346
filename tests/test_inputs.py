"""Data as people hold it gives the same result as a clean array, or a message that names the cause."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC

import jkernels as jk
from jkernels.data.sparse import SparseRows
from jkernels.sklearn import SVC as OurSVC

RNG = np.random.default_rng(0)
X = RNG.integers(0, 4, (60, 4)).astype(float)
Y = (X[:, 0] + X[:, 1] + RNG.normal(size=60) > 3).astype(int)
KERNEL = jk.rbf([0.5, 0.2, 0.1, 0.05])
FRAME = pd.DataFrame(X, columns=list("abcd"))
TEXT = scipy.sparse.random_array((600, 5000), density=0.004, format="csr", rng=0)
TOPICS = (TEXT[:, :2500].sum(1) > TEXT[:, 2500:].sum(1)).astype(int)


def memory_mapped(folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


FORMS = {
    "list": lambda _: X.tolist(),
    "frame": lambda _: FRAME,
    "nullable and boolean columns": lambda _: FRAME.astype({"a": "Int64", "b": "uint8", "c": "category"}),
    "uint8": lambda _: X.astype(np.uint8),
    "float16": lambda _: X.astype(np.float16),
    "Fortran order": lambda _: np.asfortranarray(X),
    "strided": lambda _: np.repeat(X, 2, 1)[:, ::2],
    "memory-mapped": memory_mapped,
    "JAX": lambda _: jnp.asarray(X),
    "CSR matrix": lambda _: scipy.sparse.csr_matrix(X),
    "BCOO": lambda _: BCOO.fromdense(X),
    "BCSR": lambda _: BCSR.fromdense(X),
    "Arrow table": lambda _: pa.Table.from_pandas(FRAME),
    "COO array": lambda _: scipy.sparse.coo_array(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_X_gives_the_same_model(form, tmp_path):
    held = FORMS[form](tmp_path)
    expected = jk.decision_function(jk.fit_svm(KERNEL, X, Y), X)
    np.testing.assert_allclose(jk.decision_function(jk.fit_svm(KERNEL, held, Y), held), expected, atol=1e-5)


@pytest.mark.parametrize(
    "hold",
    [
        list,
        pd.Series,
        pd.Categorical,
        pd.DataFrame,
        lambda y: y[:, None],
        lambda y: pd.Series(y, dtype="string"),
    ],
)
def test_every_form_of_labels_comes_back_as_text(hold):
    names = np.array(["007", "1e3"])
    expected = names[jk.predict(jk.fit_svm(KERNEL, X, Y), X)]
    assert jk.predict(jk.fit_svm(KERNEL, X, hold(names[Y])), X).tolist() == expected.tolist()


@pytest.mark.parametrize("fit", [jk.fit_svm, jk.fit_svr, jk.fit_ridge, jk.fit_neighbors])
def test_columns_are_matched_by_name(fit):
    model = fit(KERNEL, FRAME, Y)
    np.testing.assert_array_equal(
        jk.decision_function(model, FRAME[list("dbca")]), jk.decision_function(model, X)
    )
    with pytest.raises(ValueError, match=r"\['a'\] are missing, \['z'\] are new"):
        jk.predict(model, FRAME.rename(columns={"a": "z"}))


def test_two_frames_in_a_gram_matrix_are_matched_by_name():
    np.testing.assert_array_equal(jk.gram(KERNEL, FRAME, FRAME[list("dbca")]), jk.gram(KERNEL, X, X))


@pytest.mark.parametrize("fit", [jk.fit_ridge, jk.fit_neighbors])
def test_a_model_does_not_change_with_its_training_array(fit):
    mine = X.astype(np.float32)
    model = fit(KERNEL, mine, Y)
    mine[:] = 0
    np.testing.assert_array_equal(model.points, X)


def test_wide_sparse_rows_give_the_dense_gram_matrix():
    kernel = jk.laplacian(0.3, norm=2) + jk.normalize(jk.linear())
    near = scipy.sparse.vstack([TEXT[:10], TEXT[10:20] * 1.0001])
    A, B = TEXT.toarray(), near.toarray()
    distances = np.stack([np.linalg.norm(A - row, axis=1) for row in B], 1)
    cosines = A @ B.T / np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(B, axis=1))
    np.testing.assert_allclose(jk.gram(kernel, TEXT, near), np.exp(-0.3 * distances) + cosines, atol=1e-5)
    assert jk.default_gamma(TEXT) == pytest.approx(1 / (5000 * A.var()))


def test_a_wide_sparse_svm_matches_libsvm():
    model = jk.fit_svm(jk.rbf(0.2), TEXT, TOPICS, memory=2**23)
    expected = SVC(gamma=0.2, tol=1e-5).fit(TEXT, TOPICS).decision_function(TEXT[:50])
    assert isinstance(model.points, SparseRows)
    assert (model.points.to_scipy() != TEXT[np.asarray(model.support)].astype(np.float32)).nnz == 0
    for queries in TEXT[:50], TEXT[:50].toarray():
        np.testing.assert_allclose(jk.decision_function(model, queries), expected, atol=3e-3)


@pytest.mark.parametrize("fit", [jk.fit_svr, jk.fit_ridge, jk.fit_perceptron, jk.fit_neighbors])
def test_other_learners_take_wide_sparse_rows(fit):
    rows, labels = TEXT[:60], TOPICS[:60]
    scores = [
        jk.decision_function(fit(jk.rbf(0.2), form, labels), TEXT[60:90]) for form in (rows, rows.toarray())
    ]
    np.testing.assert_allclose(*scores, atol=3e-3)


def test_a_kernel_that_needs_dense_rows_is_refused_with_their_size():
    with pytest.raises(ValueError, match=r"needs dense rows, which would take 22\.9 MiB"):
        jk.fit_svm(jk.laplacian(1.0), TEXT, TOPICS, memory=2**20)


def test_unscaled_features_finish_in_float64():
    features, labels = (values[:60] for values in load_breast_cancer(return_X_y=True))
    model = jk.fit_svm(jk.linear(), features, labels, C=0.5)
    normal = model.coef @ features[np.asarray(model.support)]
    decisions = features @ normal + float(model.intercept)
    np.testing.assert_allclose(jk.decision_function(model, features), decisions, atol=2e-3)
    # Weak duality: the primal objective meets the dual's only at the optimum.
    primal = normal @ normal / 2 + 0.5 * np.maximum(1 - (2 * labels - 1) * decisions, 0).sum()
    assert primal == pytest.approx(float(model.info.objective), abs=0.02)


def test_progress_shows_the_gap(capsys):
    jk.fit_svm(KERNEL, X, Y, progress=True)
    assert "gap=" in capsys.readouterr().err


def test_progress_without_tqdm_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="pip install tqdm"):
        jk.fit_svm(KERNEL, X, Y, progress=True)


def test_a_model_prints_as_a_summary():
    model = jk.fit_svm(jk.rbf(1), [[0], [1]], ["no", "yes"])
    summary = "Model(classify, kernel=rbf(gamma=1), 2 points of shape (1,), classes=['no', 'yes'], converged)"
    assert repr(model) == summary


def test_an_expansion_remembers_its_columns():
    f, g = (jk.expansion(KERNEL, frame, Y) for frame in (FRAME, FRAME[list("dcba")]))
    np.testing.assert_array_equal(jk.predict(f, FRAME[list("dcba")]), jk.predict(f, X))
    with pytest.raises(ValueError, match="different columns"):
        jk.inner_product(f, g)


@pytest.mark.parametrize("make", [jk.precomputed, lambda K: jk.kernel(lambda i, j, K: K[i[0], j[0]], K=K)])
def test_a_model_does_not_change_with_the_array_that_its_kernel_came_from(make):
    memory = np.zeros(32, np.float32)
    K = memory[-memory.ctypes.data % 64 // 4 :][:4].reshape(2, 2)  # aligned, so that JAX could share it
    K[:], rows = np.eye(2), [[0], [1]]
    model = jk.fit_svm(make(K), rows, [0, 1], C=10)
    K *= 3
    np.testing.assert_allclose(jk.decision_function(model, rows), [-1, 1], atol=1e-3)


def test_an_arrow_table_has_names_and_not_data_as_its_columns():
    table = pa.Table.from_pandas(FRAME)
    model = jk.fit_svm(KERNEL, table, Y)
    np.testing.assert_array_equal(
        jk.predict(model, table.slice(9).select(list("dbca"))), jk.predict(model, X[9:])
    )


@pytest.mark.parametrize("rows", [scipy.sparse.csr_array(X), TEXT[:60]], ids=["made dense", "kept sparse"])
def test_one_sparse_row_alone_gets_the_remedy(rows):
    with pytest.raises(ValueError, match=r"X\[None\]"):
        jk.predict(jk.fit_svm(jk.rbf(0.2), rows, Y), rows[0])


def test_a_model_that_stayed_sparse_takes_traced_queries():
    model, queries = jk.fit_svm(jk.rbf(0.2), TEXT[:60], Y), TEXT[60:64].toarray()
    found = jax.jit(jk.decision_function)(model, queries)
    np.testing.assert_allclose(found, jk.decision_function(model, queries), atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        *(jk.fit_svm, jk.fit_svr, jk.fit_ridge, jk.fit_perceptron, jk.fit_neighbors, jk.alignment),
        lambda k, X, y: jk.cross_validate(lambda C, X, y: jk.fit_svm(k, X, y, C=C), np.ones(1), X, y),
        lambda k, X, y: jk.calibrate(jk.fit_svm(k, X, Y), X, y),
        lambda k, X, y: OurSVC(kernel=k).fit(X, y),
    ],
)
def test_masked_labels_are_refused(call):
    with pytest.raises(ValueError, match="y has masked entries"):
        call(KERNEL, X, np.ma.masked_array(Y, np.arange(60) < 3))
