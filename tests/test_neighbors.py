"""Nearest neighbours in feature space."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import blobs, close, points
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine
from sklearn.neighbors import KNeighborsClassifier

import jkernels as jk

X, Y = blobs(60, classes=3)
QUERIES, _ = blobs(32, classes=3, seed=5)


def shares(distances, count=5):
    return np.eye(3)[Y[np.argsort(distances, 1)[:, :count]]].mean(1)


def test_agrees_with_scikit_learn_across_tiles():
    X, y = load_wine(return_X_y=True)  # unscaled, so nearly every Gaussian value is 0
    names = np.array(["a", "b", "c"])[y[::2]]
    expected = KNeighborsClassifier(7).fit(X[::2], names)
    model = jk.fit_neighbors(jk.rbf(1), X[::2], names, n_neighbors=7)
    close(jk.predict_proba(model, X[1::2], memory=2**16), expected.predict_proba(X[1::2]))
    np.testing.assert_array_equal(jk.predict(model, X[1::2], memory=2**16), expected.predict(X[1::2]))


EUCLIDEAN, GAMMAS = cdist(QUERIES, X), np.array([1e3, 1e4, 1e2, 0])
SQUARED = lambda A: (A.astype(np.float64) ** 2).sum(1)
CASES = {
    "linear": (jk.linear(), EUCLIDEAN),
    "per feature": (jk.rbf(GAMMAS), cdist(QUERIES, X, "euclidean", w=GAMMAS)),
    "1-norm": (jk.laplacian(1e3), cdist(QUERIES, X, "cityblock")),
    "radial parts": (jk.rbf(0) * jk.matern(1.5, 1e-3) + 1, EUCLIDEAN),
    "scaled warp": (2 * jk.warp(jk.rbf(1e3), lambda x: x[:2]), cdist(QUERIES[:, :2], X[:, :2])),
    "falling profile": (jk.radial(lambda r: jnp.exp(-1e3 * r)), EUCLIDEAN),
    "waving profile": (jk.radial(jnp.cos), -np.cos(EUCLIDEAN)),
    "polynomial": (jk.polynomial(2), (SQUARED(X) + 1) ** 2 - 2 * (QUERIES @ X.T + 1) ** 2),
}


@pytest.mark.parametrize("name", CASES)
def test_rows_are_ranked_by_the_kernels_distance(name):
    kernel, distances = CASES[name]
    close(jk.predict_proba(jk.fit_neighbors(kernel, X, Y), QUERIES), shares(distances))


def test_ties_go_to_the_earlier_row_then_the_first_class():
    rows, y = points(1, 1, 1, 5), [7, 3, 3, 7]
    for count, label in (1, 7), (2, 3):
        assert jk.predict(jk.fit_neighbors(jk.rbf(1), rows, y, n_neighbors=count), points(0)) == label


def test_vmap_over_data_under_jit():
    def probabilities(X, y, queries):
        return jk.predict_proba(jk.fit_neighbors(jk.rbf(1), X, y, classes=[0, 1, 2]), queries)

    spoilt, queries = X.copy(), QUERIES.copy()
    spoilt[9, 0], queries[0, 0] = np.nan, np.inf
    sound, unsound = np.asarray(
        jax.jit(jax.vmap(probabilities, (0, None, None)))(np.stack([X, spoilt]), Y, queries)
    )
    close(sound[1:], shares(EUCLIDEAN)[1:])
    assert np.isnan(sound[0]).all() and np.isnan(unsound).all()


@pytest.mark.parametrize("count", [0, 2.5, 61])
def test_bad_counts(count):
    with pytest.raises(ValueError, match="n_neighbors"):
        jk.fit_neighbors(jk.rbf(1), X, Y, n_neighbors=count)


def test_your_own_gaussian_ranks_points_where_it_underflows():
    model = jk.fit_neighbors(
        lambda x, z: jax.numpy.exp(-((x - z) ** 2).sum()), [[0.0], [50.0]], [0, 1], n_neighbors=1
    )
    assert jk.predict(model, [[20.0], [30.0]]).tolist() == [0, 1]


def test_many_points_with_tied_distances_go_to_the_earlier_rows():
    random = np.random.default_rng(0)
    rows, labels = random.integers(0, 8, (2000, 2)), random.integers(0, 3, 2000)
    nearest = np.argsort(abs(rows[:30, None] - rows[None]).sum(2), 1, stable=True)[:, :5]
    model = jk.fit_neighbors(jk.laplacian(1.0), rows, labels)
    close(jk.decision_function(model, rows[:30]), np.eye(3)[labels[nearest]].mean(1))
