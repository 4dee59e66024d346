"""Ridge against an exact float64 solve, on both sides of each switch of solver.

`python -m benchmarks ridge` runs the whole grid, to 10,000 rows.
"""

import functools

import jax
import numpy as np
import optax
import pytest
import scipy.linalg
from reference import close, gaussian
from scipy.spatial.distance import cdist

import jkernels as jk
from jkernels.sklearn import KernelRidge


def surface(rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 4))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.05 * random.standard_normal(rows)


QUERIES, TRUTH = surface(100, seed=1)


def solved(K, alpha, y):
    return np.linalg.solve(K + alpha * np.eye(len(K)), y)


def exact(X, y, gamma, alpha):
    """The predictions, and the derivatives of their squared error in log γ and log α."""
    squares, to_queries = cdist(X, X, "sqeuclidean"), cdist(QUERIES, X, "sqeuclidean")
    K, L = np.exp(-gamma * squares), np.exp(-gamma * to_queries)
    factor = scipy.linalg.cho_factor(K + alpha * np.eye(len(X)))
    coef = scipy.linalg.cho_solve(factor, y)
    pull = 2 * (L @ coef - TRUTH) / len(TRUTH)
    adjoint = scipy.linalg.cho_solve(factor, pull @ L)
    by_gamma = adjoint @ (squares * K) @ coef - pull @ (to_queries * L) @ coef
    return L @ coef, np.array([gamma * by_gamma, -alpha * adjoint @ coef])


@functools.cache
def traced(rows, memory=None):
    X, y = surface(rows)

    def loss(logs):
        gamma, alpha = jax.numpy.exp(logs)
        model = jk.fit_ridge(jk.rbf(gamma), X, y, alpha=alpha, fit_intercept=False, memory=memory)
        predictions = jk.predict(model, QUERIES)
        return ((predictions - TRUTH) ** 2).mean(), predictions

    return jax.jit(jax.grad(loss, has_aux=True))


def check(rows, gamma, alpha, memory=None):
    (X, y), logs = surface(rows), np.log([gamma, alpha], dtype=np.float32)
    expected, slopes = exact(X, y, gamma, alpha)
    model = jk.fit_ridge(jk.rbf(gamma), X, y, alpha=alpha, fit_intercept=False, memory=memory)
    found_slopes, found = traced(rows, memory)(logs)
    close(jk.predict(model, QUERIES), expected, 1e-3)
    close(found, expected, 1e-3)
    assert abs(found_slopes - slopes).max() <= 0.01 * abs(slopes).max()


@pytest.mark.parametrize("alpha", [1, 1e-4, 1e-8])
@pytest.mark.parametrize("gamma", [0.03, 2])
@pytest.mark.parametrize("rows", [300, 2600])
def test_values_and_gradients(rows, gamma, alpha):
    check(rows, gamma, alpha)


@pytest.mark.parametrize("alpha", [1, 1e-4, 1e-8])
def test_values_and_gradients_where_no_factorisation_fits(alpha):
    check(1100, 0.03, alpha, memory=2**24)


def test_ten_thousand_rows():
    X, y = surface(10_000)
    K = gaussian(0.03, X)
    K.flat[:: len(K) + 1] += 1e-8
    coef = scipy.linalg.cho_solve(scipy.linalg.cho_factor(K.T, overwrite_a=True), y)
    model = jk.fit_ridge(jk.rbf(0.03), X, y, alpha=1e-8, fit_intercept=False)
    close(jk.predict(model, QUERIES), gaussian(0.03, QUERIES, X) @ coef, 1e-3)


def test_adam_meets_no_nan():
    optimizer, logs = optax.adam(0.3), np.log([0.25, 0.1], dtype=np.float32)
    state = optimizer.init(logs)
    with jax.numpy_dtype_promotion("standard"):
        for _ in range(12):
            logs, state = logs + (step := optimizer.update(traced(2600)(logs)[0], state))[0], step[1]
    check(2600, float(np.exp(logs[0])), 3.7e-4)


@pytest.mark.parametrize("rows", [200, 2600])
@pytest.mark.parametrize(
    ("params", "formula", "offset"),
    [
        ({"kernel": "poly", "alpha": 1e-3}, lambda products: (products / 4 + 1) ** 3, 1e4),
        ({"kernel": "sigmoid", "alpha": 1}, lambda products: np.tanh(products / 4 + 1), 0),
    ],
    ids=["offset targets", "indefinite"],
)
def test_awkward_estimators(rows, params, formula, offset):
    X, y = surface(rows)
    expected = formula(QUERIES @ X.T) @ solved(formula(X @ X.T), params["alpha"], y + offset)
    close(KernelRidge(**params).fit(X, y + offset).predict(QUERIES) - offset, expected - offset, 1e-3)


@pytest.mark.parametrize("rows", [200, 2600])
def test_a_float64_precomputed_matrix(rows):
    X, y = surface(rows)
    K, L = gaussian(0.25, X), gaussian(0.25, QUERIES, X)
    close(KernelRidge(kernel="precomputed", alpha=1e-6).fit(K, y).predict(L), L @ solved(K, 1e-6, y), 1e-4)


def test_cross_validation_with_a_small_alpha():
    fit = lambda alpha, X, y: jk.fit_ridge(jk.rbf(0.03), X, y, alpha=alpha)
    assert jk.cross_validate(fit, np.array([1e-5]), *surface(4000), folds=3).min() > 0.99


def test_what_float64_cannot_solve_fails_clearly():
    X, y = surface(300)
    with pytest.raises(ValueError, match="even for float64"):
        jk.fit_ridge(jk.rbf(0.003), X, y, alpha=1e-17)
    assert np.isnan(traced(300)(np.log([0.003, 1e-17], dtype=np.float32))[0]).all()
