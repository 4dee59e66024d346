"""Derivatives on a few points, where the answer is known: zero distance, duplicates, no free coefficient."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close, gaussian, points, slope

import jkernels as jk

# One compiled program serves each fit: a row of weight 0 is absent.
X, TWO_ROWS, ALL_ROWS = points(0, 0, 1), np.array([1.0, 0, 1]), np.ones(3)


@pytest.mark.parametrize(("nu", "curvature", "expected"), [(1.5, 3, 1.061527), (2.5, 5 / 3, 1.152881)])
def test_matern_is_smooth_at_zero_distance(nu, curvature, expected):
    k = lambda x, z: jk.matern(nu, 1.0)(x[None], z[None])
    close(jax.jit(jax.grad(k))(0.0, 0.0), 0)
    close(jax.jit(jax.grad(jax.grad(k), 1))(0.0, 0.0), curvature)
    close(jax.jit(jax.grad(lambda scale: jk.gram(jk.matern(nu, scale), points(0, 1)).sum()))(1.0), expected)


def test_laplacian_has_slope_zero_at_zero_distance():
    close(jax.jit(jax.grad(jk.laplacian(1.0)))(np.zeros(1), np.zeros(1)), [0])
    close(jax.jit(jax.grad(lambda gamma: jk.gram(jk.laplacian(gamma), points(0, 1)).sum()))(1.0), -0.735759)


@jax.jit
@functools.partial(jax.jacrev, argnums=(0, 1))
def svm_slopes(gamma, C, y, weights, tol=1e-5):
    """Of the last row's coefficient, the intercept, the decision at 1 and the objective."""
    model = jk.fit_svm(jk.rbf(gamma), X, y, C=C, sample_weight=weights, tol=tol)
    decision = jk.decision_function(model, points(1))[0]
    return jnp.stack([model.coef[2], model.intercept, decision, model.info.objective])


@pytest.mark.parametrize("weights", [TWO_ROWS, ALL_ROWS], ids=["distinct", "duplicates"])
def test_svm_with_free_coefficients(weights):
    by_gamma, by_C = svm_slopes(1.0, 10.0, np.array([-1, -1, 1]), weights)
    close(by_gamma, [-0.920674, 0, 0, -0.920674], 1e-3)
    close(by_C, np.zeros(4), 1e-3)


def test_svm_whose_free_coefficients_are_duplicates():
    by_gamma, by_C = svm_slopes(1.0, 1.0, np.array([-1, -1, 1]), np.array([0.9, 0.9, 10]))
    close(by_gamma, [-0.920674, 0, 0, -0.920674], 1e-3)
    close(by_C, np.zeros(4), 1e-3)


def test_svm_with_no_free_coefficient():
    by_gamma, by_C = svm_slopes(1.0, 1.0, np.array([-1, -1, 1]), TWO_ROWS)
    close(by_gamma, [0, 0, 0.367879, -0.367879], 1e-3)
    close(by_C, [1, 0, 0.632121, 0.735759], 1e-3)


def test_svm_with_duplicates_of_opposite_classes():
    by_gamma, by_C = svm_slopes(1.0, 1.0, np.array([-1, 1, 1]), ALL_ROWS)
    close(by_gamma, np.zeros(4), 1e-3)
    close(by_C, [0, 0, 0, 2], 1e-3)


@pytest.mark.parametrize(("gamma", "C"), [(1.0, -1.0), (-1.0, 1.0), (np.nan, 1.0)])
def test_an_invalid_svm_has_nan_derivatives(gamma, C):
    assert np.isnan(svm_slopes(gamma, C, np.array([-1, -1, 1]), ALL_ROWS)).all()


def test_svr_in_epsilon_by_forward_mode():
    def fitted(epsilon):
        model = jk.fit_svr(jk.rbf(1.0), points(0, 1), np.array([0, 1]), C=10, epsilon=epsilon)
        return jnp.stack([model.coef[1], model.intercept])

    along = jax.jit(lambda epsilon: jax.jvp(fitted, (epsilon,), (1.0,)))
    close(along(0.1), [[0.632791, 0.5], [-1.581977, 0]], 1e-3)
    close(along(0.7), [[0, 0.5], [0, 0]], 1e-3)  # no support vectors


@pytest.mark.parametrize("memory", [None, 2**16], ids=["Cholesky", "conjugate gradients"])
def test_ridge(memory):
    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def at_one(gamma, alpha, y, weights):
        options = {"sample_weight": weights, "fit_intercept": False, "memory": memory}
        return jk.predict(jk.fit_ridge(jk.rbf(gamma), X, y, alpha=alpha, **options), points(1))[0]

    value, slopes = at_one(1.0, 1.0, np.array([-1.0, 9, 1]), TWO_ROWS)
    close([value, *slopes], [0.387300, 0.138102, -0.237299], 1e-3)

    y = np.array([1.0, 3, 5])
    exact = lambda gamma, alpha: (
        gaussian(gamma, X)[2] @ np.linalg.solve(gaussian(gamma, X) + alpha * np.eye(3), y)
    )
    value, slopes = at_one(1.0, 1.0, y, ALL_ROWS)
    close(
        [value, *slopes], [2.638732, slope(lambda g: exact(g, 1), 1), slope(lambda a: exact(1, a), 1)], 1e-3
    )

    assert np.isnan(at_one(1.0, -1.0, y, ALL_ROWS)[1]).all()
