"""Problems that float32 cannot hold are solved in float64, or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close, gaussian, libsvm, normal, points, slope
from sklearn.datasets import load_wine

import jkernels as jk

WINE, GRAPE = load_wine(return_X_y=True)


def far_apart(features, dtype=np.float64):
    """Two groups of close rows, and the same rows with the groups near enough for any arithmetic."""
    near, group = np.round(4 * normal(40, features)).astype(np.float64), np.arange(40)[:, None] % 2
    return (near + 1.7e9 * group).astype(dtype), near + 1e3 * group


@pytest.mark.parametrize(("features", "dtype"), [(1, np.float64), (1, np.int64), (100, np.float64)])
def test_kernel_values_of_far_apart_groups(features, dtype, run):
    (X, tame), gamma = far_apart(features, dtype), 0.03 / features
    K = gaussian(gamma, tame)
    found = run(lambda gamma: jk.gram(jk.rbf(gamma), X), gamma)
    assert found.dtype == np.float32
    close(found, K)
    close(run(lambda gamma: jk.gram_matvec(jk.rbf(gamma), X, X, np.ones(40)), gamma), K.sum(1))


def test_a_period_keeps_its_phase_over_years():
    times = points(0.25, 0.5, 1.7e9 + 0.125)
    close(jk.gram(jk.periodic(1, 1), times), np.exp(-2 * np.sin(np.pi * (times - times.T)) ** 2))


def test_a_derivative_on_far_apart_groups_is_right_or_nan():
    X = far_apart(1)[0]
    total = jax.jit(jax.grad(lambda gamma: gamma * jk.gram(jk.rbf(gamma), X).sum()))
    assert np.isnan(total(0.03))
    close(total(1e-18), slope(lambda gamma: gamma * gaussian(gamma, X).sum(), 1e-18, 1e-22), 1e-3)


@pytest.mark.parametrize("features", [1, 100])
def test_fits_on_far_apart_groups(features, tmp_path):
    (X, tame), gamma = far_apart(features), 0.03 / features
    y = (tame[:, 0] % 3).astype(int)
    model = jk.fit_svm(jk.rbf(gamma), X, y, tol=1e-5)
    jk.save(tmp_path / "model", model)
    for copy in (model, jk.load(tmp_path / "model")):
        scores = jk.decision_function(copy, X + 0.5, pairwise=True)
        assert scores.dtype == np.float32
        close(scores, -libsvm(tame, y, gamma).decision_function(tame + 0.5), 1e-3)
    ridge = jk.fit_ridge(jk.rbf(gamma), X, y, fit_intercept=False)
    coef = np.linalg.solve(gaussian(gamma, tame) + np.eye(40), y)
    close(jk.predict(ridge, X + 0.5), gaussian(gamma, tame + 0.5, tame) @ coef, 1e-3)


@pytest.mark.parametrize("fit", [jk.fit_neighbors, jk.fit_perceptron])
def test_a_fit_that_cannot_widen_refuses_to_merge_rows(fit):
    with pytest.raises(ValueError, match=r"cannot tell them apart.*64-bit mode"):
        fit(jk.rbf(0.03), far_apart(1)[0], np.arange(40) % 2)


@pytest.mark.parametrize("fit", [jk.fit_svm, jk.fit_ridge])
def test_a_traced_fit_is_invalid_only_if_its_kernel_would_see_the_merging(fit):
    status = jax.jit(lambda gamma: fit(jk.rbf(gamma), far_apart(1)[0], np.arange(40) % 2).info.status)
    assert status(0.03) == jk.Status.INVALID and status(1e-18) == jk.Status.CONVERGED


OWN_LINEAR = {
    "pairwise": lambda x, z: x @ z,
    "dot_product": jk.dot_product(lambda product: jax.nn.relu(product)),
    "warp": jk.warp(jk.linear(), lambda x: jnp.abs(x)),
}


@pytest.mark.parametrize("k", OWN_LINEAR.values(), ids=OWN_LINEAR)
def test_your_own_kernel_on_raw_features(k):
    least_squares = WINE @ np.linalg.lstsq(WINE, GRAPE)[0]
    close(jk.predict(jk.fit_ridge(k, WINE, GRAPE, alpha=0, fit_intercept=False), WINE), least_squares, 1e-3)
    rows = np.array([[1.0, 20000], [3, 20000]])
    close(jk.decision_function(jk.fit_svm(k, rows, [-1, 1]), rows), [-1, 1], 1e-3)


def test_a_function_that_cannot_widen_fails_clearly():
    looped = lambda x, z: jax.lax.fori_loop(0, 2, lambda i, total: total + x[i] * z[i], 0.0)
    with pytest.raises(ValueError, match="too large for their precision"):
        jk.fit_svm(looped, [[1.0, 20000], [3, 20000]], [-1, 1])


def test_centers_on_raw_features():
    model = jk.fit_ridge(jk.linear(), WINE, GRAPE, centers=40, fit_intercept=False)
    close(jk.predict(model, WINE), WINE @ np.linalg.solve(WINE.T @ WINE + np.eye(13), WINE.T @ GRAPE), 1e-3)


def test_a_ridge_derivative_is_right_or_nan():
    X, y = normal(60, 2), normal(60, seed=1)

    def exact(gamma, alpha):
        K = gaussian(gamma, X)
        return (K @ np.linalg.solve(K + alpha * np.eye(60), y))[:5].sum()

    total = lambda gamma, alpha: jk.predict(
        jk.fit_ridge(jk.rbf(gamma), X, y, alpha=alpha, fit_intercept=False), X[:5]
    ).sum()
    alphas = 10.0 ** -np.arange(8)
    found = np.array(
        [(compiled := jax.jit(jax.grad(total)))(0.5, 1.0), *(compiled(0.5, float(a)) for a in alphas[1:])]
    )
    expected = np.array([slope(lambda gamma, alpha=alpha: exact(gamma, alpha), 0.5) for alpha in alphas])
    assert np.isfinite(found[:3]).all() and np.isnan(found[-1])
    close(found[np.isfinite(found)], expected[np.isfinite(found)], 1e-2)


@pytest.mark.parametrize(("degree", "offset"), [(3, 2000), (2, 20000), (3, 20000)])
def test_a_polynomial_whose_values_dwarf_their_differences(degree, offset):
    rows = np.array([[1.0, offset], [3, offset]])
    close(jk.decision_function(jk.fit_svm(jk.polynomial(degree), rows, [-1, 1]), rows), [-1, 1], 1e-3)


def test_a_widened_model_under_transformations():
    X, tame, y = points(0, 1, 1.7e9, 1.7e9 + 1), points(0, 1, 1e3, 1e3 + 1), np.array([0.0, 1, -1, 2])
    K, model = gaussian(1, tame), jk.fit_ridge(jk.rbf(1), X, y, fit_intercept=False)
    coef = np.linalg.solve(K + np.eye(4), y)
    close(jax.jit(lambda model: jk.predict(model, X))(model), K @ coef)
    close(jax.jit(lambda queries: jk.predict(model, queries))(X[:2]), K[:2] @ coef)
    close(jk.norm(model), np.sqrt(coef @ K @ coef))


def test_far_queries_keep_their_digits():
    times = np.linspace(0, 3, 20)[:, None]
    model = jk.fit_ridge(jk.periodic(1, 1), times, np.sin(2 * np.pi * times[:, 0]))
    close(jk.predict(model, points(1.7e9 + 0.25)), jk.predict(model, points(0.25)))
    close(jk.periodic(1, 1)([0.25], [1.7e9 + 0.125]), 0.746102)


@pytest.mark.parametrize(
    "k",
    [
        jk.kernel(lambda x, z: jnp.exp(-abs(x - z).sum())),
        jk.warp(jk.rbf(1), jnp.abs),
        jk.rbf(1) + 0 * jk.linear(),
    ],
    ids=["own", "warp", "sum"],
)
def test_kernels_that_allow_no_shift(k, run):
    X = points(1.7e9, 1.7e9 + 1)
    close(run(lambda: jk.gram(k, X))[0, 1], 0.367879)
    close(k(*X), 0.367879)


def test_an_outlier_is_no_reason_to_fail():
    X, y = points(0.1, 0.2, 0.3, 1e6 + 0.1), np.array([0, 1, 1, 0])
    assert jax.jit(lambda gamma: jk.fit_svm(jk.rbf(gamma), X, y).info.converged)(1.0)
    assert (jk.predict(jk.fit_neighbors(jk.rbf(1), X, y, n_neighbors=1), X) == y).all()


def test_folds_refuse_to_merge_rows():
    fit = lambda p, X, y: jk.fit_ridge(jk.rbf(p), X, y)
    with pytest.raises(ValueError, match="cannot tell them apart"):
        jk.cross_validate(fit, np.array([0.03]), far_apart(1)[0], normal(40))


def test_nystrom_is_one_model_eagerly_and_under_jit():
    X = normal(300, 2)
    fit = lambda alpha: jk.predict(
        jk.fit_ridge(jk.rbf(0.5), X, np.sin(2 * X[:, 0]), alpha=alpha, centers=60), X
    )
    close(jax.jit(fit)(0.01), fit(0.01), 1e-3)


def test_a_box_that_overflows_is_named():
    with pytest.raises(ValueError, match="C times a row's weight"):
        jk.fit_svm(jk.rbf(1), points(0, 1), [0, 1], C=1e30, sample_weight=[1e30, 1])


def test_integer_products_that_would_wrap_are_taken_as_floats():
    X = np.array([[50_000], [60_000]])
    close(jk.gram(lambda x, z: x @ z, X), X @ X.T)
    close(
        jk.gram(
            jk.on_columns(lambda x, z: jnp.exp(-1e-9 * ((x - z) ** 2).sum().astype(float)), 0),
            [[0], [65_536]],
        )[0, 1],
        0.013637,
    )
    model = jk.fit_ridge(lambda x, z: x @ z, [[1], [2]], [1, 2], alpha=5, fit_intercept=False)
    close(jk.predict(model, [[3]]), [1.5])
    pixels = np.full((2, 100), 255, np.uint8)
    close(jk.gram(lambda x, z: (x @ z) ** 2, pixels), np.full((2, 2), (100 * 255**2) ** 2))
