"""The gradient through each fit, in every kind of parameter, against float64 finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differences import matches_differences
from reference import blobs, normal

import jkernels as jk

ROWS, SMALL = 40, 2**16  # too little memory for any factorisation
X, TWO = blobs(ROWS, 3)
THREE = blobs(ROWS, 3, classes=3)[1]
TARGETS = np.sin(X[:, 0]) + 0.3 * normal(ROWS)
GAUSSIAN = jk.rbf(np.array([0.3, 0.2, 0.4]))


def layer(x, W):
    return jnp.tanh(x @ W)


MIXTURE = 0.7 * GAUSSIAN + 0.4 * jk.warp(jk.rbf(0.5), layer, W=normal(3, 2))

# Each case has a fit, the arguments to differentiate in, and the others.
CASES = {
    "svm": (jk.fit_svm, {"k": MIXTURE, "C": 2.0}, {"y": TWO}),
    "svm, three classes": (jk.fit_svm, {"C": 2.0}, {"y": THREE}),
    "nu-svm": (jk.fit_svm, {"nu": 0.4}, {"y": TWO}),
    "svr, iteratively": (jk.fit_svr, {"y": TARGETS, "C": 1.0, "epsilon": 0.1}, {"memory": SMALL}),
    "nu-svr": (jk.fit_svr, {"y": TARGETS, "C": 1.0, "nu": 0.4}, {}),
    "one class": (jk.fit_one_class, {"nu": 0.4}, {}),
    "ridge, Cholesky": (jk.fit_ridge, {"y": normal(ROWS, 2), "alpha": 0.3}, {}),
    "ridge, conjugate gradients": (jk.fit_ridge, {"y": TARGETS, "alpha": 0.3}, {"memory": SMALL}),
    "ridge, centers": (jk.fit_ridge, {"y": TARGETS, "alpha": 0.3}, {"centers": 10}),
}


@pytest.mark.parametrize("case", CASES)
def test_gradient_matches_finite_differences(case):
    fit, arguments, fixed = CASES[case]
    common = {"k": GAUSSIAN, "X": X, "sample_weight": np.linspace(0.5, 1.6, ROWS) ** 2}
    params = jax.tree.map(np.float64, {**common, **arguments, "query": normal(7, 3, seed=5)})

    def loss(params):
        arguments = {name: value for name, value in params.items() if name != "query"}
        model = fit(**arguments, **fixed, tol=1e-12)
        return jnp.sin(jk.decision_function(model, params["query"], pairwise=True)).sum()

    with jax.enable_x64():
        gradient = jax.jit(jax.grad(loss))(params)
    matches_differences(gradient, loss, params)
