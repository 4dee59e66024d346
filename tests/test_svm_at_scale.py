"""The paths that large data and small budgets take."""

import numpy as np
import pytest
from reference import blobs, close, coefficients, gaussian, kkt_gap, normal, working_bytes

import jkernels as jk


def assert_optimal(model, X, y, gamma, box):
    beta, used = coefficients(model, len(X)), np.asarray(model.support)
    K = gaussian(gamma, X, X[used])
    assert (beta * (2 * y - 1) >= 0).all() and (abs(beta) <= box).all() and abs(beta.sum()) < 1e-3
    gradient = 2 * y - 1 - K @ beta[used]
    close(model.info.objective, beta @ (2 * y - 1 + gradient) / 2)
    assert kkt_gap(gradient, beta, np.where(y, 0, -box), np.where(y, box, 0)) < 1.1e-3


def sparse_rows(count):
    rng = np.random.default_rng(0)
    X = normal(count, 70) * (rng.random((count, 70)) < 0.05)
    return X, (X[:, :35].sum(1) + 0.3 * rng.standard_normal(count) > 0) * 1


def test_sparse_rows(run):
    X, y = sparse_rows(4200)
    assert_optimal(run(lambda gamma: jk.fit_svm(jk.rbf(gamma), X, y), 0.1), X, y, 0.1, 1)


def test_sparse_rows_far_from_zero():
    X, y = sparse_rows(4200)
    X[X[:, 0] != 0, 0] = 4096
    assert_optimal(jk.fit_svm(jk.rbf(0.1), X, y), X, y, 0.1, 1)


def test_repeated_rows_with_weights_and_a_warm_start():
    distinct, labels = blobs(320)
    rng = np.random.default_rng(0)
    rows = rng.integers(len(distinct), size=5000)
    X, y, weights = distinct[rows], labels[rows] ^ (rng.random(5000) < 0.3), rng.integers(3, size=5000) / 2
    model = jk.fit_svm(jk.rbf(0.5), X, y, sample_weight=weights)
    assert_optimal(model, X, y, 0.5, weights)
    assert_optimal(
        jk.fit_svm(jk.rbf(0.5), X, y, C=2, sample_weight=weights, init=model), X, y, 0.5, 2 * weights
    )


@pytest.mark.parametrize("memory", [2**16, 2**20], ids=["no cache", "small cache"])
def test_a_small_budget(memory):
    X, y = blobs(640)
    assert_optimal(jk.fit_svm(jk.rbf(0.5), X, y, C=4, memory=memory), X, y, 0.5, 4)


def test_clusters_that_cancel():
    X, y = blobs(640)
    X += np.where(np.arange(640) % 2, 4096, -4096)[:, None]
    model = jk.fit_svm(jk.rbf(0.5), X, y)
    assert_optimal(model, X, y, 0.5, 1)
    expected = gaussian(0.5, X[:32], model.points) @ np.asarray(model.coef) + float(model.intercept)
    close(jk.decision_function(model, X[:32]), expected)


def test_a_fit_never_holds_the_matrix():
    X, y = blobs(32_768)
    fit = lambda X: jk.fit_svm(jk.rbf(0.5), X, y, memory=2**25).coef
    assert working_bytes(fit, X) < 1.5 * 2**25
