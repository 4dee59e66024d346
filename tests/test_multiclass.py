"""One-vs-one SVMs."""

import jax
import numpy as np
import pytest
from reference import blobs, close, gaussian, libsvm, points
from sklearn.datasets import load_digits

import jkernels as jk

k = jk.rbf(0.5)
X, y = blobs(90, classes=3)
QUERIES, _ = blobs(32, classes=3, seed=5)


def assert_matches(model, svc, queries=QUERIES):
    close(jk.decision_function(model, queries, pairwise=True), -svc.decision_function(queries), 2e-3)


def test_digits_match_libsvm_without_a_compile_for_each_pair(compilations):
    X, y = load_digits(return_X_y=True)
    with compilations() as compiled:
        model = jk.fit_svm(jk.rbf(0.001), X[:1200], y[:1200], C=10, tol=1e-4)
    assert len(compiled) < 10
    expected = libsvm(X[:1200], y[:1200], 0.001, C=10, break_ties=False)
    assert_matches(model, expected, X[1200:])
    expected.set_params(decision_function_shape="ovr")
    votes = expected.decision_function(X[1200:])
    assert np.mean(jk.predict(model, X[1200:]) == votes.argmax(1)) > 0.998


def test_unequal_classes_that_take_several_blocks(run):
    X, y = blobs(800, classes=4)
    y = y % 3
    model = run(lambda C: jk.fit_svm(k, X, y, C=C, class_weight="balanced", tol=1e-4), 3.0)
    assert_matches(model, libsvm(X, y, 0.5, C=3, class_weight="balanced"))


@pytest.mark.parametrize("solver", ["block", "full"])
def test_a_model_is_its_expansion(solver):
    model = jk.fit_svm(k, X, y, tol=1e-4, solver=solver)
    expected = libsvm(X, y, 0.5)
    assert_matches(model, expected)
    np.testing.assert_array_equal(model.support, np.sort(expected.support_))
    K = gaussian(0.5, QUERIES - np.asarray(model.origin), model.points)
    close(
        K @ np.asarray(model.coef) + np.asarray(model.intercept), -expected.decision_function(QUERIES), 1e-3
    )


def test_a_warm_start():
    cold = jk.fit_svm(k, X, y, tol=1e-4)
    assert jk.fit_svm(k, X, y, init=cold).info.iterations == 0
    assert_matches(jk.fit_svm(k, X, y, C=3, init=cold, tol=1e-4), libsvm(X, y, 0.5, C=3))
    with pytest.raises(ValueError, match="same classes"):
        jk.fit_svm(k, X, y % 2, init=cold)


def test_traced_labels_with_classes():
    fit = jax.jit(lambda y: jk.fit_svm(k, X, y, classes=[30, 10, 20], class_weight={10: 2}, tol=1e-4))
    model = fit(10 * y + 10)
    assert model.classes.tolist() == [10, 20, 30]
    assert_matches(model, libsvm(X, y, 0.5, class_weight={0: 2}))
    assert fit(10 * y).info.status == jk.Status.INVALID


def test_a_tie_goes_to_the_largest_margin(run):
    model = jk.fit_svm(jk.linear(), [[3, 3], [3, 5], [1, 4], [4, 0]], [0, 1, 2, 2], C=100, tol=1e-4)
    queries = np.array([[1.0, 5], [3, 3], [4, 0]])
    close(jk.decision_function(model, queries, pairwise=True)[0], [1, -0.2, 0.454545], 1e-3)
    assert run(jk.predict, model, queries).tolist() == [1, 0, 2]
    assert np.argmax(run(jk.decision_function, model, queries), 1).tolist() == [1, 0, 2]
    assert run(jk.predict, model, queries[:1]).tolist() == [1]


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_of_no_weight_is_never_predicted(absent):
    model = jk.fit_svm(jk.rbf(1), points(0, 1, 5), [0, 1, 2], C=10, sample_weight=np.arange(3) != absent)
    queries = points(*np.linspace(-5, 10, 16))
    scores = jk.decision_function(model, queries)
    assert scores.shape == (16, 3) and np.isfinite(scores).all()
    assert set(jk.predict(model, queries)) == {0, 1, 2} - {absent}


def test_classes_may_name_some_without_rows():
    model = jk.fit_svm(k, X, y + 1, classes=range(5))
    np.testing.assert_array_equal(jk.predict(model, QUERIES), jk.predict(jk.fit_svm(k, X, y + 1), QUERIES))


@pytest.mark.parametrize("classes", [["a", "b", "c"], [0, 1, 2.5], [0, 1, 2, 2**32]], ids=str)
def test_classes_that_traced_labels_cannot_hold_are_refused(classes):
    with pytest.raises(ValueError, match="cannot hold"):
        jax.eval_shape(lambda y: jk.fit_svm(k, X, y, classes=classes), y)
