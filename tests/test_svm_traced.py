"""Fits under `jit` and `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import blobs, close, libsvm, libsvm_objective

import jkernels as jk

QUERIES, _ = blobs(32, seed=5)


@pytest.mark.parametrize(("solver", "rows"), [("block", 640), ("full", 64)])
def test_vmap_over_C_and_gamma(solver, rows):
    X, y = blobs(rows)
    names = np.array(["no", "yes"])[y]

    def scores(C, gamma):
        model = jk.fit_svm(jk.rbf(gamma), X, names, C=C, tol=1e-4, solver=solver)
        return jk.decision_function(model, QUERIES)

    Cs, gammas = np.array([0.1, 10, -1]), np.array([0.2, 1])
    grid = np.asarray(jax.jit(jax.vmap(jax.vmap(scores, (None, 0)), (0, None)))(Cs, gammas))
    expected = [[libsvm(X, y, gamma, C=C).decision_function(QUERIES) for gamma in gammas] for C in Cs[:2]]
    close(grid[:2], expected, 1e-3)
    assert np.isnan(grid[2]).all()


def test_vmap_without_jit_over_a_closure():
    X, y = blobs(64)

    def objective(gamma):
        return jk.fit_svm(lambda x, z: jnp.exp(-gamma * jnp.sum((x - z) ** 2)), X, y).info.objective

    close(jax.vmap(objective)(jnp.array([0.2, 1])), [libsvm_objective(libsvm(X, y, g)) for g in (0.2, 1)])


def test_everything_traced(compilations):
    X, y = blobs(640)
    weights = 1 + np.arange(len(X)) % 2

    @jax.jit
    def fit(k, X, y, C, weights, init, tol):
        return jk.fit_svm(k, X, y, C=C, sample_weight=weights, class_weight="balanced", init=init, tol=tol)

    init = jk.fit_svm(jk.rbf(0.5), X, y)
    fit(jk.rbf(0.5), X, 4 * y + 3, 1.0, weights, init, 1e-3)
    with compilations() as compiled:
        model = fit(jk.rbf(0.2), X, 4 * y + 3, 5.0, weights, init, 1e-4)
    assert not compiled
    expected = libsvm(X.repeat(weights, 0), y.repeat(weights), 0.2, C=5, class_weight="balanced")
    close(jk.decision_function(model, QUERIES), expected.decision_function(QUERIES), 1e-3)
    np.testing.assert_array_equal(jk.predict(model, QUERIES), 4 * expected.predict(QUERIES) + 3)


def test_constants_under_jit_reach_the_cap_without_a_warning():
    info = jax.jit(lambda: jk.fit_svm(jk.rbf(0.5), *blobs(64), max_iter=5).info)()
    assert not info.converged and info.status == jk.Status.MAX_ITER and info.iterations == 5


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("solver", ["block", "full"])
def test_types_of_a_traced_fit(solver, dtype, x64):
    X, y = blobs(600, classes=3)

    def fit_and_predict(X, y, C):
        model = jk.fit_svm(jk.rbf(0.5), X, y, C=C, classes=[0, 1, 2], class_weight="balanced", solver=solver)
        return jk.predict(model, X), jk.decision_function(model, X), model.info.gap

    with jax.enable_x64(x64):
        _, *floats = jax.jit(fit_and_predict).lower(X.astype(dtype), y, 1.0).out_info
    assert all(value.dtype == (dtype if x64 else np.float32) for value in floats)


KERNELS = {
    "radial": jk.matern(2.5, np.ones(4)) + jk.rational_quadratic(1, 1) * jk.laplacian(1, norm=2),
    "by feature": jk.periodic(1, 1) * jk.bspline() + jk.chi2(1) + jk.laplacian(1),
    "combined": jk.normalize(jk.exp(jk.on_columns(jk.rbf(1), [0, 1]) + jk.power_series(jk.linear(), [1, 2]))),
    "precomputed": jk.on_columns(jk.precomputed(np.eye(4)), 0),
    "sorting": lambda x, z: (x.argmax() == z.argmax()) * 1.0 + jnp.sort(x) @ jnp.sort(z) + jnp.median(x * z),
    "looping": lambda x, z: jax.lax.fori_loop(0, 4, lambda i, total: total + x[i] * z[i], 0.0),
    "branching": jk.radial(lambda r: jax.lax.cond(r < 1, lambda: jax.nn.relu(1 - r), lambda: 0.0)),
    "random": jk.warp(jk.rbf(1), lambda x: x * jax.random.normal(jax.random.key(0), x.shape)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_any_kernel_lowers_inside_the_solvers_64_bit_scope(name):
    X, y = blobs(640)
    with jax.numpy_dtype_promotion("standard"):
        jax.jit(lambda X: jk.fit_svm(KERNELS[name], X, y).coef).lower(X)
