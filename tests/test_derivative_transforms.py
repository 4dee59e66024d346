"""Derivatives of a fit in both modes, among `jit` and `vmap`, and where there is none."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import blobs, close, libsvm, normal, slope

import jkernels as jk

X, Y = blobs(40)
QUERY = normal(5, 4, seed=3)
GAMMAS = np.array([0.1, 0.6], np.float32)  # with different sets of free coefficients


def loss(gamma):
    return jk.decision_function(jk.fit_svm(jk.rbf(gamma), X, Y, C=2.0, tol=1e-5), QUERY).sum()


@pytest.mark.parametrize(
    "slopes",
    [
        jax.jit(jax.vmap(jax.grad(loss))),
        jax.vmap(jax.jit(jax.jacfwd(loss))),
        jax.grad(lambda gammas: jax.vmap(jax.jit(loss))(gammas).sum()),
    ],
    ids=["jit vmap reverse", "vmap jit forward", "reverse vmap jit"],
)
def test_transformations_compose(slopes):
    reference = lambda gamma: libsvm(X, Y, gamma, C=2.0).decision_function(QUERY).sum()
    close(slopes(GAMMAS), [slope(reference, float(gamma), 1e-3) for gamma in GAMMAS], 1e-2)


@pytest.mark.parametrize(
    "fit",
    [
        lambda k: jk.fit_svm(k, X, Y, max_iter=3),
        lambda k: jk.fit_ridge(k, X, Y, alpha=0.01, max_iter=1, memory=2**16),
        lambda k: jk.fit_ridge(k, X, Y, alpha=0),
    ],
    ids=["unconverged svm", "unconverged ridge", "unpenalised ridge"],
)
def test_a_missing_derivative_is_nan(fit):
    value, gradient = jax.jit(jax.value_and_grad(lambda k: (fit(k).coef ** 2).sum()))(jk.rbf(0.5))
    assert jnp.isfinite(value) and jnp.isnan(gradient.gamma)
