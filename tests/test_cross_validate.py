import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import blobs, close, gaussian, libsvm, normal

import jkernels as jk


def held_rows(y, fit, **options):
    """The rows that each fold holds out, read from a score that returns their numbers."""
    numbers = np.arange(len(y), dtype=np.float32)[:, None]
    rows = jk.cross_validate(fit, np.ones(1), numbers, y, score=lambda _, X, y: X[:, 0], **options)
    return np.asarray(rows[0], int)


def neighbors(_, X, y):
    return jk.fit_neighbors(jk.linear(), X, y)


def test_folds_are_stratified_disjoint_and_shuffled_by_the_key():
    y = np.repeat(["common", "rare", "other"], [42, 5, 10])
    held = held_rows(y, neighbors)
    assert len(np.unique(held)) == 55
    assert all(np.unique(y[rows], return_counts=True)[1].tolist() == [8, 2, 1] for rows in held)
    assert (held_rows(y, neighbors, key=jax.random.key(1)) != held).any()


def test_accuracies_are_those_of_libsvm_from_one_compilation(compilations):
    X, y = blobs(90, classes=3)
    params = {"k": jk.rbf(np.array([0.01, 0.3, 3, 0.3])), "C": np.array([1, 1, 10, 100])}
    fit = lambda params, X, y, **options: jk.fit_svm(X=X, y=y, **params, **options, tol=1e-5)
    with compilations() as compiled:
        scores = jk.cross_validate(fit, params, X, y, folds=3)
    assert sum("(evaluate)" in message for message in compiled) == 1

    def accuracy(gamma, C, rows):
        peer = libsvm(np.delete(X, rows, 0), np.delete(y, rows), gamma, C=C)
        return peer.set_params(decision_function_shape="ovr", break_ties=True).score(X[rows], y[rows])

    held, candidates = held_rows(y, neighbors, folds=3), zip(params["k"].gamma, params["C"], strict=True)
    close(scores, [[accuracy(*candidate, rows) for rows in held] for candidate in candidates])


def test_a_regression_scores_r_squared_and_an_invalid_candidate_nan():
    X, y = normal(30, 2), np.arange(30) % 3  # targets that look like classes
    fit = lambda alpha, X, y: jk.fit_ridge(jk.rbf(0.5), X, y, alpha=alpha, fit_intercept=False)
    with pytest.warns(jk.ConvergenceWarning, match=r"candidates \[0\]"):
        scores = jk.cross_validate(fit, np.array([-1, 0.5]), X, y, folds=2)
    assert jnp.isnan(scores[0]).all()
    held = held_rows(y, lambda _, X, y: jk.expansion(jk.linear(), X[:1], np.ones(1)), folds=2)
    for score, test, train in zip(scores[1], held, held[::-1], strict=True):
        coef = np.linalg.solve(gaussian(0.5, X[train]) + 0.5 * np.eye(15), y[train])
        errors = gaussian(0.5, X[test], X[train]) @ coef - y[test]
        close(score, 1 - (errors**2).mean() / y[test].var(), 1e-4)


def test_many_small_classes_reach_the_fit_as_concrete_labels():
    y = np.arange(50) % 25
    held = held_rows(y, lambda _, X, y: jk.fit_svm(jk.linear(), X, y, class_weight={0: 2}), folds=2)
    close(y[held], [np.arange(25)] * 2)


@pytest.mark.parametrize("params", [1.0, np.ones(0), (np.ones(2), np.ones(3))])
def test_leaves_need_one_axis_of_candidates(params):
    with pytest.raises(ValueError, match="leading axis of candidates"):
        jk.cross_validate(neighbors, params, *blobs(20))


def test_a_fit_must_return_a_model():
    with pytest.raises(TypeError, match="must return a model"):
        jk.cross_validate(lambda params, X, y: params, np.ones(2), *blobs(20))
