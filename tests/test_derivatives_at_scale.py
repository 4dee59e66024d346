"""Gradients on real data in float32, and the memory of the backward pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differences import matches_differences
from reference import working_bytes
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.preprocessing import scale

import jkernels as jk


@pytest.mark.parametrize(
    ("load", "fit", "price", "tight"),
    [(load_breast_cancer, jk.fit_svm, "C", 1e-11), (load_diabetes, jk.fit_ridge, "alpha", None)],
    ids=["svm", "ridge"],
)
def test_float32_with_default_options_is_near_float64(load, fit, price, tight):
    X, y = load(return_X_y=True)
    X, y = scale(X), scale(y)
    params = {"k": jk.rbf(np.full(X.shape[1], 1 / X.shape[1])), price: 3.0}

    def loss(params, **options):
        model = fit(X=X[150:], y=y[150:], **params, **options)
        return ((jk.decision_function(model, X[:150]) - y[:150]) ** 2).mean()

    gradient = jax.jit(jax.grad(loss))(params)
    assert gradient[price].dtype == np.float32
    matches_differences(gradient, lambda params: loss(params, tol=tight), params, 1e-2)


ROWS, MEMORY = 20_000, 2**25  # the Gram matrix would take 48 times as much


@pytest.mark.parametrize(
    "outputs",
    [
        lambda k, X, y: jk.gram_matvec(k, X, X, y, memory=MEMORY),
        lambda k, X, y: jk.fit_svm(k, X, y, memory=MEMORY).coef,
        lambda k, X, y: jk.fit_ridge(k, X, y, memory=MEMORY).coef,
    ],
    ids=["gram_matvec", "svm", "ridge"],
)
def test_the_backward_pass_keeps_to_the_budget(outputs):
    X, y = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(ROWS, 8), (ROWS,)])
    gradient = jax.grad(lambda *arguments: (outputs(*arguments) ** 2).sum(), (0, 1))
    assert working_bytes(gradient, jk.rbf(1.0), X, y) < MEMORY
