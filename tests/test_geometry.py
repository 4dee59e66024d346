"""Lengths, angles and explicit features."""

import itertools
import math

import jax
import numpy as np
import pytest
from reference import close, gaussian, normal, points

import jkernels as jk

X, COEF, K = normal(8, 3), normal(8, seed=1), jk.rbf(0.3)


@pytest.mark.parametrize(
    ("degree", "gamma", "coef0", "count"),
    [(2, 1, 1, (9 + 9 + 2) // 2), (2, 0.5, 0, 6), (4, np.array([0.1, 0.2, 0]), 2, 35), (0, 1, 1, 1)],
)
def test_features_give_the_polynomial_kernel(degree, gamma, coef0, count):
    features = np.asarray(jk.polynomial_features(X, degree, gamma, coef0), np.float64)
    assert features.shape == (8, count)
    close(features @ features.T, (gamma * X.astype(np.float64) @ X.T + coef0) ** degree)


def test_features_come_by_rising_degree(run):
    root = math.sqrt(2)
    features = run(lambda X, gamma: jk.polynomial_features(X, 2, gamma), np.array([[20, 30]], np.uint8), 1)
    close(features, [[1, 20 * root, 30 * root, 400, 600 * root, 900]])


@pytest.mark.parametrize(
    ("shape", "degree", "coef0"),
    [((1, 784), 4, 1), ((10**5, 200), 2, 1), ((1, 1), 300, 1), ((1, 1), 10**6, 0)],
)
def test_too_many_features_are_refused(shape, degree, coef0):
    with pytest.raises(ValueError, match="past the limit"):
        jk.polynomial_features(np.zeros(shape, np.float32), degree, coef0=coef0)


def test_distance_and_angle(run):
    def measure(x, z):
        return [(jk.distance(k, x, z), jk.angle(k, x, z)) for k in (jk.linear(), jk.rbf(0.5))]

    value = math.exp(-1)
    expected = [(math.sqrt(2), math.acos(0.96)), (math.sqrt(2 - 2 * value), math.acos(value))]
    close(run(measure, np.array([3.0, 4]), np.array([4.0, 3])), expected)


def test_awkward_distances_and_angles():
    close(1e5 * jk.distance(jk.rbf(0.5), [0.0, 0], [1e-5, 0]), 1, 1e-4)
    close(1e5 * jk.angle(jk.linear(), [1.0, 0], [1, 1e-5]), 1, 1e-4)
    close(jk.distance(jk.linear(), [1.7e9, 0], [1.7e9, 1]), 1)
    close(jk.angle(jk.linear(), [0.0, 0], [3.0, 4]), math.pi / 2)
    close(jk.angle(jk.linear(), [-3.0, -4], [3.0, 4]), math.pi)
    assert jk.distance(jk.rbf(0.5), [3.0, 4], [3.0, 4]) == 0


def test_triangle_inequality():
    table = jax.vmap(jax.vmap(jk.distance, (None, None, 0)), (None, 0, None))
    distances = np.asarray(jax.jit(table)(K + jk.polynomial(2), X, X))
    gram = gaussian(0.3, X) + (X.astype(np.float64) @ X.T + 1) ** 2
    close(distances, np.sqrt(np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0)))
    for a, b, c in itertools.permutations(range(8), 3):
        assert distances[a, c] <= distances[a, b] + distances[b, c]


def test_reproducing_property():
    f, queries = jk.expansion(K, X, COEF, intercept=7), normal(8, 3, seed=2)
    values = jax.jit(jax.vmap(lambda x: jk.inner_product(f, jk.expansion(K, x[None], [1]))))(queries)
    close(values, gaussian(0.3, queries, X) @ COEF)
    close(jk.predict(f, queries), np.asarray(values) + 7)


def test_cauchy_schwarz():
    f, g = jk.expansion(K, X, COEF), jk.expansion(K, X + 0.5, -COEF)
    close(jk.inner_product(f, g), -COEF @ gaussian(0.3, X, X + 0.5) @ COEF)
    close(jk.norm(f), math.sqrt(COEF @ gaussian(0.3, X) @ COEF))
    assert abs(float(jk.inner_product(f, g))) < float(jk.norm(f)) * float(jk.norm(g))


def test_each_output_has_its_own_norm():
    coef = normal(8, 2)
    close(jk.norm(jk.expansion(K, X, coef, [1, 2])), np.sqrt(np.diag(coef.T @ gaussian(0.3, X) @ coef)))


def test_an_svms_margin_is_the_inverse_norm():
    model = jk.fit_svm(jk.linear(), points(-3, 1, 6, 9), [0, 0, 1, 1], C=100)
    close(1 / float(jk.norm(model)), 2.5, 1e-3)


def test_far_points_meet():
    at = lambda x: jk.expansion(jk.rbf(1), points(x), [1])
    close(jk.inner_product(at(20_000), at(20_001)), math.exp(-1))
    close(jk.inner_product(at(1_700_000_001), at(1_700_000_002)), math.exp(-1))
    assert jk.inner_product(at(1_700_000_001), at(0)) == 0
    shifted = jk.fit_ridge(jk.rbf(1), points(1_700_000_002), [2], fit_intercept=False)
    close(jk.inner_product(at(1_700_000_001), shifted), math.exp(-1))


def test_different_kernels_have_no_inner_product():
    f = jk.expansion(K, X, COEF)
    for other in jk.rbf(1), jk.laplacian(0.3):
        with pytest.raises(ValueError, match="different kernels"):
            jk.inner_product(f, jk.expansion(other, X, COEF))
    assert np.isnan(jax.jit(jk.inner_product)(f, jk.expansion(jk.rbf(1), X, COEF)))


def test_bad_expansions():
    with pytest.raises(ValueError, match="one for each"):
        jk.expansion(K, X, COEF[1:])
    with pytest.raises(ValueError, match="coef contains NaN"):
        jk.expansion(K, X, np.nan * COEF)
    with pytest.raises(TypeError, match="two kernel expansions"):
        jk.norm(K)
