"""Labels, invalid queries, and the cost of predicting."""

import jax
import numpy as np
import pandas as pd
import pytest
from reference import blobs, close, gaussian, points

import jkernels as jk

X = points(0, 1)


def fitted(labels):
    return jk.fit_svm(jk.rbf(1), X, labels, C=10)


@pytest.mark.parametrize(
    "labels",
    [[7, 3], [0, 1], ["b", "a"], [True, False], [0.5, -2.0], [2**40, 1], np.array([200, 0], np.uint8)],
    ids=str,
)
def test_labels_come_back_in_their_own_type(labels):
    model = jax.jit(lambda model: model)(fitted(labels))
    np.testing.assert_array_equal(jk.predict(model, X), np.array(labels), strict=True)
    np.testing.assert_array_equal(model.classes[(np.asarray(jk.decision_function(model, X)) > 0) * 1], labels)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_data_frames(dtype):
    frame = pd.DataFrame({"x": [0, 1], "label": pd.Series(["b", "a"], dtype=dtype)})
    model = jk.fit_svm(jk.rbf(1), frame[["x"]], frame["label"], C=10)
    assert jk.predict(model, frame[["x"]]).tolist() == ["b", "a"]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_invalid_row_never_becomes_a_class(bad):
    queries = points(0, bad, 1)
    with pytest.raises(ValueError, match="NaN or infinity"):
        jk.predict(fitted([-1, 1]), queries)
    predict, least = jax.jit(jk.predict), np.iinfo(np.int32).min
    np.testing.assert_array_equal(predict(fitted([-1, 1]), queries), [-1, least, 1])
    np.testing.assert_array_equal(predict(fitted([False, True]), queries), [0, least, 1])
    np.testing.assert_array_equal(predict(fitted([-1.0, 1.0]), queries), [-1, np.nan, 1])


@pytest.mark.parametrize("labels", [["b", "a"], [2**40, 1], np.array([2**31, 1], np.uint32)], ids=str)
def test_labels_that_jax_cannot_hold_point_to_decision_function(labels):
    with pytest.raises(TypeError, match="decision_function"):
        jax.jit(jk.predict)(fitted(labels), X)


def test_queries_of_another_shape_are_refused(run):
    with pytest.raises(ValueError, match="features"):
        run(jk.predict, fitted([0, 1]), np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"X\[:, None\]"):
        run(jk.predict, fitted([0, 1]), np.ones(3))


def test_no_queries(run):
    assert run(jk.predict, fitted([0, 1]), X[:0]).shape == (0,)


def test_many_batch_sizes_share_few_compilations(compilations):
    model = fitted([-1, 1])
    with compilations() as compiled:
        for count in range(1, 501):
            close(jk.decision_function(model, np.full((count, 1), 2.0)), np.full(count, 0.553002), 1e-3)
    assert len(compiled) <= 12


def test_many_queries_in_little_memory():
    model = jk.fit_svm(jk.rbf(0.5), *blobs(64))
    queries, _ = blobs(70_000)
    expected = gaussian(0.5, queries, model.points) @ np.asarray(model.coef) + float(model.intercept)
    close(jk.decision_function(model, queries, memory=2**16), expected)
