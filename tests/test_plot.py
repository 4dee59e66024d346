"""What the pictures hold."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import jkernels as jk
from jkernels import plot

rng = np.random.default_rng(0)
X, K = rng.normal(size=(40, 2)), jk.rbf(0.5)
TWO, MANY = X[:, 0] > 0, np.array(["b", "a", "c"])[np.digitize(X[:, 0], [-0.5, 0.5])]


@pytest.fixture
def ax():
    return Figure().subplots()


def dots(ax, label):
    (found,) = (artist for artist in ax.collections if artist.get_label() == label)
    return np.asarray(found.get_offsets())


def contours(ax):
    lines = [artist for artist in ax.collections if isinstance(artist, ContourSet) and not artist.filled]
    return {level: path.vertices for c in lines for level, path in zip(c.levels, c.get_paths(), strict=True)}


def test_boundary_and_margins_lie_where_the_model_says(ax):
    far = X + 1000
    model = jk.fit_svm(K, far, TWO)
    assert plot.decision_boundary(model, far, TWO, ax=ax) is ax
    assert set(contours(ax)) == {-1, 0, 1}
    for level, vertices in contours(ax).items():
        assert_allclose(jk.decision_function(model, vertices[:50]), level, atol=0.01)
    assert_allclose(dots(ax, "support vectors"), far[np.asarray(model.support)], atol=1e-4)


@pytest.mark.parametrize("fit", [jk.fit_svm, jk.fit_neighbors])
def test_many_classes_have_no_margins(ax, fit):
    plot.decision_boundary(fit(K, X, MANY), X, MANY, resolution=8, ax=ax)
    assert set(contours(ax)) == {0}
    assert_array_equal(dots(ax, "c"), X[MANY == "c"])


def test_a_frames_columns_are_not_misread(ax):
    frame = pd.DataFrame(X, columns=["a", "b"])
    plot.decision_boundary(jk.fit_svm(K, frame, TWO), frame[["b", "a"]], TWO, resolution=8, ax=ax)
    assert_array_equal(dots(ax, "True"), X[TWO])


def test_one_class_needs_no_labels(ax):
    plot.decision_boundary(jk.fit_one_class(K, X), X, resolution=8, ax=ax)
    assert set(contours(ax)) == {0}


def test_regression_curve_and_support_vectors(ax):
    x, y = X[:, :1], np.sin(X[:, 0])
    model = jk.fit_svr(K, x, y)
    grid, curve = plot.regression(model, x, y, epsilon=0.1, ax=ax).lines[0].get_data()
    assert_array_equal(curve, jk.predict(model, grid[:, None]))
    assert_array_equal(dots(ax, "support vectors")[:, 1], y[np.asarray(model.support)])


def test_gram_matrix_is_ordered_by_class(ax):
    plot.gram_matrix(K, X, MANY, ax=ax)
    assert_allclose(ax.images[0].get_array(), jk.gram(K, X[np.argsort(MANY, stable=True)]), atol=1e-6)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b", "c"]


def test_spectrum_shows_the_rank_and_negative_values(ax):
    (line,) = plot.spectrum(jk.linear(), X, ax=ax).lines
    assert_allclose(line.get_ydata(), np.linalg.svdvals(X) ** 2, rtol=1e-5)
    assert plot.spectrum(jk.sigmoid(1.0), X, ax=ax).lines[-1].get_label() == "negative"


def test_history_rings_the_best_step(ax):
    assert_array_equal(dots(plot.history([3.0, np.nan, 1.0, 2.0], ax=ax), "best: 1"), [[2, 1]])


def test_the_wrong_picture_is_explained(ax):
    classifier, regression = jk.fit_svm(K, X, TWO), jk.expansion(K, X, X[:, 0])
    with pytest.raises(ValueError, match=r"plot\.regression"):
        plot.decision_boundary(regression, X, ax=ax)
    with pytest.raises(ValueError, match=r"plot\.decision_boundary"):
        plot.regression(classifier, X, TWO, ax=ax)
    with pytest.raises(ValueError, match=r"shape \(n, 1\)"):
        plot.regression(regression, X, X[:, 0], ax=ax)
