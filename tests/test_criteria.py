"""The closed-form criteria and their gradients, against their definitions in NumPy."""

import jax
import numpy as np
import pytest
from differences import matches_differences
from reference import blobs, close, gaussian, normal
from scipy.stats import multivariate_normal

import jkernels as jk

X, Y = normal(12, 3), normal(12, 2, seed=1) + 3
WEIGHTS = np.linspace(0, 2, 12)  # the first row is absent
PARAMS = jax.tree.map(np.float64, {"gamma": 0.3, "alpha": 0.2, "X": X, "y": Y})


def refitted_residuals(gamma, alpha, X, y, intercept):
    K, residuals = gaussian(gamma, X), []
    for row in range(len(X)):
        rest = np.setdiff1d(np.flatnonzero(WEIGHTS), row)
        system = np.pad(
            K[np.ix_(rest, rest)] + np.diag(alpha / WEIGHTS[rest]), (0, 1), constant_values=intercept
        )
        system[-1, -1] = not intercept
        unknowns = np.linalg.solve(system, np.pad(y[rest], ((0, 1), (0, 0))))
        residuals.append(y[row] - K[row, rest] @ unknowns[:-1] - unknowns[-1])
    return np.array(residuals)


def log_density(gamma, alpha, X, y, intercept):
    covariance = gaussian(gamma, X[1:]) + np.diag(alpha / WEIGHTS[1:])
    if not intercept:
        return multivariate_normal(cov=covariance).logpdf(y[1:].T).sum()
    # With a flat prior on the mean, the density is that of the differences from one row.
    differences = np.eye(11)[1:] - np.eye(11)[:1]
    return (
        multivariate_normal(cov=differences @ covariance @ differences.T)
        .logpdf((differences @ y[1:]).T)
        .sum()
    )


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("criterion", "definition"),
    [(jk.loo_residuals, refitted_residuals), (jk.marginal_likelihood, log_density)],
)
def test_ridge_criteria(criterion, definition, intercept):
    def squares(p):
        options = {"alpha": p["alpha"], "fit_intercept": intercept, "sample_weight": WEIGHTS}
        value = criterion(jk.rbf(p["gamma"]), p["X"], p["y"], **options)
        return (value**2).sum(), value

    gradient, value = jax.jit(jax.grad(squares, has_aux=True))(PARAMS)
    close(value, definition(**PARAMS, intercept=intercept))
    matches_differences(gradient, lambda p: (definition(**p, intercept=intercept) ** 2).sum(), PARAMS, 1e-3)


def test_ridge_criteria_refuse_what_they_cannot_factorise():
    with pytest.raises(ValueError, match="Raise memory="):
        jk.loo_residuals(jk.rbf(1), normal(100, 2), normal(100), memory=2**16)
    with pytest.raises(ValueError, match="not positive definite"):
        jk.marginal_likelihood(lambda x, z: -(x * z).sum(), X, Y)


def cosine(K, L):
    K, L = (A - A.mean(0) - A.mean(1)[:, None] + A.mean() for A in (K, L))
    return (K * L).sum() / np.linalg.norm(K) / np.linalg.norm(L)


def test_alignment_with_classes_in_tiles():
    X, codes = blobs(100, classes=3)
    y, expected = np.array(["a", "b", "c"])[codes], lambda g: cosine(gaussian(g, X), codes[:, None] == codes)
    value, gradient = jax.jit(jax.value_and_grad(lambda g: jk.alignment(jk.rbf(g), X, y, memory=2**16)))(0.5)
    close(value, expected(0.5))
    matches_differences(gradient, expected, 0.5, 1e-3)


def test_alignment_with_targets():
    close(jk.alignment(jk.rbf(0.3), X, Y), cosine(gaussian(0.3, X), np.float64(Y) @ Y.T))
    assert jk.alignment(jk.rbf(0.3), X, np.ones_like(Y)) == 0
