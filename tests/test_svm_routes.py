"""Narrow kernels, many small classes and uneven sparse rows, against LIBSVM."""

import jax
import numpy as np
import pytest
import scipy.sparse
from reference import close
from scipy.spatial.distance import cdist
from sklearn import svm

import jkernels as jk
from jkernels.solvers.dual import plan


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("task", ["classify", "regress"])
def test_a_narrow_kernel(task, traced, monkeypatch):
    monkeypatch.setattr(plan, "_BLOCKS_FOR_NEIGHBOURS", 2)
    random = np.random.default_rng(0)
    X = random.uniform(0, 30, (2000, 2)).astype(np.float32)
    y = np.sin(X).sum(1) + 0.3 * random.standard_normal(2000)
    fit, peer, y = (jk.fit_svm, svm.SVC, y > 0) if task == "classify" else (jk.fit_svr, svm.SVR, y)
    scores = lambda gamma: jk.decision_function(fit(jk.rbf(gamma), X, y, C=5), X + 0.1)
    peer = peer(gamma=2, C=5, tol=1e-5).fit(X, y)
    expected = getattr(peer, "decision_function", peer.predict)(X + 0.1)
    close((jax.jit(scores) if traced else scores)(2.0), expected, 1e-2)


@pytest.mark.parametrize("options", [{"C": 3.0}, {"nu": 0.3}], ids=str)
@pytest.mark.parametrize("traced", [False, True])
def test_many_small_classes(options, traced):
    random = np.random.default_rng(0)
    y = np.arange(40).repeat(random.integers(3, 8, 40))
    X = random.standard_normal((40, 6))[y] + random.standard_normal((len(y), 6))
    peer = (svm.SVC if "C" in options else svm.NuSVC)(
        gamma=0.1, tol=1e-6, decision_function_shape="ovo", **options
    )
    scores = lambda gamma: jk.decision_function(fit(gamma), X[:20] + 0.3, pairwise=True)
    fit = lambda gamma: jk.fit_svm(jk.rbf(gamma), X, y, memory=2**22, **options)
    close((jax.jit(scores) if traced else scores)(0.1), -peer.fit(X, y).decision_function(X[:20] + 0.3), 5e-3)


def uneven_rows(count):
    random = np.random.default_rng(count)
    lengths = np.append([20_000, 0], random.integers(1, 40, count - 2))
    columns = np.concatenate([random.zipf(1.1, length) % 60_000 for length in lengths])
    places = np.arange(count).repeat(lengths), columns
    X = scipy.sparse.csr_matrix((random.random(len(columns)), places), (count, 60_000))
    return X.multiply(1 / np.maximum(scipy.sparse.linalg.norm(X, axis=1), 1)[:, None]).tocsr()


@pytest.mark.parametrize(("count", "classes"), [(300, 2), (1500, 2), (1500, 3)])
def test_one_long_row_costs_only_its_own_non_zeros(count, classes, tmp_path):
    X, y, queries = uneven_rows(count), np.arange(count) % classes, uneven_rows(50)
    model = jk.fit_svm(jk.rbf(1.0), X, y)
    peer = svm.SVC(gamma=1, tol=1e-5, decision_function_shape="ovo").fit(X, y)
    expected = peer.decision_function(queries) * (1 if classes == 2 else -1)
    jk.save(tmp_path / "model", model)
    close(jk.decision_function(jk.load(tmp_path / "model"), queries, pairwise=True), expected, 5e-3)
    assert (tmp_path / "model").stat().st_size < 40 * X.nnz


def test_neighbours_and_geometry_of_sparse_rows():
    X, y, queries = uneven_rows(60), np.arange(60) % 3, uneven_rows(20)
    nearest = cdist(queries.toarray(), X.toarray()).argmin(1)
    assert (jk.predict(jk.fit_neighbors(jk.rbf(1.0), X, y, n_neighbors=1), queries) == y[nearest]).all()
    model = jk.fit_ridge(jk.linear(), X, np.float64(y))
    close(jk.norm(model), np.linalg.norm(X.T @ np.asarray(model.coef)), 1e-4)
