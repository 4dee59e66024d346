"""Problems that float32 cannot hold are solved in float64, and those that it cannot hold fail clearly."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close, gaussian, libsvm, normal, points, slope
from sklearn.datasets import load_breast_cancer, load_wine

import jkernels as jk
from jkernels.sklearn import SVC, SVR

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
    for period, rows in ((1, times), (0.1, times), (0.1, np.float32(points(0.25, 0.5, 1e5 + 0.125)))):
        phases = np.pi * (np.float64(rows) - np.float64(rows).T) / period
        close(jk.gram(jk.periodic(period, 1), rows), np.exp(-2 * np.sin(phases) ** 2), 2e-5)


def test_traced_integers_keep_their_digits():
    X, tame = far_apart(1, np.int32)
    total = jax.jit(jax.value_and_grad(lambda gamma, X: jk.gram(jk.rbf(gamma), X).sum()))
    exact = lambda gamma: gaussian(gamma, tame).sum()
    close(total(0.03, X), [exact(0.03), slope(exact, 0.03, 1e-7)])
    close(jax.jit(functools.partial(jk.gram, jk.rbf(0.03) + (lambda x, z: 0)))(X), gaussian(0.03, tame))


def test_a_narrow_traced_kernel_on_rows_near_zero():
    X = points(0.1, 0.1 + 1e-9, 5)
    close(jax.jit(lambda gamma: jk.gram(jk.rbf(gamma), X))(1e18)[0, 1], 0.367879)


def test_nanoseconds():
    X = np.array([[0], [1], [10**15]]) + 1_700_000_000_000_000_000
    close(jk.gram(jk.rbf(1), X), gaussian(1, points(0, 1, 100)))
    with pytest.raises(ValueError, match=r"too far apart for float64.*coarser unit"):
        jk.gram(jk.rbf(1), np.append(X, [[0]], 0))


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


@pytest.mark.parametrize(
    "learn",
    [
        lambda k, X, y: jk.decision_function(jk.fit_neighbors(k, X[8:], y[8:], n_neighbors=3), X[:8]),
        lambda k, X, y: jk.decision_function(jk.fit_perceptron(k, X, X[:, 0] % 1e3 % 2), X),
        lambda k, X, y: jk.loo_residuals(k, X, y),
        lambda k, X, y: jk.alignment(k, X, y),
        lambda k, X, y: jk.distance(k, X[1], X[3]) + jk.predict(jk.expansion(k, X, y), X),
    ],
    ids=["neighbors", "perceptron", "leave-one-out", "alignment", "geometry"],
)
@pytest.mark.filterwarnings("ignore:The perceptron")
def test_it_does_not_matter_how_far_apart_the_groups_are(learn):
    (X, tame), y = far_apart(1), np.arange(40) % 3
    close(learn(jk.rbf(0.03), X, y), learn(jk.rbf(0.03), tame, y), 1e-4)


def test_a_traced_svm_and_its_derivative_on_far_apart_groups():
    (X, tame), y = far_apart(3), np.arange(40) // 20
    total = lambda gamma: jk.decision_function(jk.fit_svm(jk.rbf(gamma), X, y, tol=1e-6), X[:5]).sum()
    exact = lambda gamma: libsvm(tame, y, gamma).decision_function(tame[:5]).sum()
    close(jax.jit(jax.value_and_grad(total))(0.03), [exact(0.03), slope(exact, 0.03, 1e-4)], 2e-3)


def test_a_traced_svm_goes_on_in_float64_when_it_must():
    """The first set's products are equal in float32, and a row of weight 0 keeps it from being shifted."""
    rows = np.array([[[1, 20000], [3, 20000], [0, 0]], [[1, 2], [3, 2], [0, 0]]], np.float32)
    fit = lambda X: jk.fit_svm(jk.linear(), X, [-1, 1, 1], sample_weight=[1, 1, 0])
    close(jax.jit(jax.vmap(lambda X: jk.decision_function(fit(X), X[:2])))(rows), [[-1, 1]] * 2, 1e-3)


def test_an_intercept_that_cancels_keeps_its_digits():
    X = points(0.3, 2.3)
    decisions = lambda X: jk.decision_function(jk.fit_svm(jk.polynomial(1), X, [-1, 1]), X)
    close(decisions(X + 1e6), [-1, 1], 1e-3)
    with pytest.warns(jk.ConvergenceWarning, match="stalled"):  # Even float64 is now too coarse for tol.
        close(decisions(X + 1e7), [-1, 1], 2e-2)
    with pytest.raises(ValueError, match="even float64"):
        decisions(X + 1e9)


def test_a_precomputed_matrix_of_raw_features():
    rows = np.array([[1.0, 20000], [3, 20000]])
    close(
        SVC(kernel="precomputed").fit(rows @ rows.T, [-1, 1]).decision_function(rows @ rows.T), [-1, 1], 1e-3
    )


def test_an_estimator_keeps_the_digits_of_far_targets():
    svr = SVR(gamma=1, C=10).fit(points(0, 1), [1.7e9, 1.7e9 + 1])
    close(svr.predict(points(0, 1)) - 1.7e9, [0.1, 0.9], 1e-3)
    close(svr.intercept_ - 1.7e9, [0.5], 1e-3)
    close(jk.predict(svr.model_, points(0)), [1.7e9])
    X, y = normal(20, 2), np.append([-1e6], normal(19, seed=1))
    close(svr.fit(X, y + 1e6).predict(X) - 1e6, svr.fit(X, y).predict(X), 2e-3)  # whatever an outlier does


@pytest.mark.parametrize(
    ("k", "X", "query"),
    [
        (jk.polynomial(2), [[0, 20000], [1, 20000], [3, 20000]], [2.2, 20000]),
        (lambda x, z: jnp.exp(-abs(x - z).sum()), [[0.0], [100], [200]], [260]),
        (jk.rbf([1, 2]) * jk.laplacian(1) + jk.rbf([3, 1]), [[0, 0], [100, 0], [200, 0]], [260, 0]),
    ],
    ids=["cancelling", "own", "underflowing"],
)
def test_neighbours_whose_distances_float32_would_tie(k, X, query):
    assert jk.predict(jk.fit_neighbors(k, X, [0, 0, 1], n_neighbors=1), [query]) == [1]


OWN_LINEAR = {
    "pairwise": lambda x, z: x @ z,
    "dot_product": jk.dot_product(lambda product: jax.nn.relu(product)),
    "warp": jk.warp(jk.linear(), lambda x: jnp.abs(x)),
    "loops": lambda x, z: jax.lax.while_loop(
        lambda state: state[0] < 1,
        lambda state: (1, jax.lax.fori_loop(0, len(x), lambda i, total: total + x[i] * z[i], state[1])),
        (0, 0.0),
    )[1],
    "cond and scatter": lambda x, z: jax.lax.cond(
        x[0] > 0, lambda: jnp.zeros(1).at[np.zeros(len(x), int)].add(x * z)[0], lambda: 0.0
    ),
}


@pytest.mark.parametrize("k", OWN_LINEAR.values(), ids=OWN_LINEAR)
def test_your_own_kernel_on_raw_features(k):
    least_squares = WINE @ np.linalg.lstsq(WINE, GRAPE)[0]
    close(jk.predict(jk.fit_ridge(k, WINE, GRAPE, alpha=0, fit_intercept=False), WINE), least_squares, 1e-3)
    rows = np.array([[1.0, 20000], [3, 20000]])
    close(jk.decision_function(jk.fit_svm(k, rows, [-1, 1]), rows), [-1, 1], 1e-3)


def test_a_derivative_through_a_float64_loop():
    (X, tame), term = far_apart(2), lambda gamma, total, gap: (total + gamma * gap**2, None)
    k = lambda gamma: lambda x, z: jnp.exp(-jax.lax.scan(functools.partial(term, gamma), 0.0, x - z)[0])
    exact = lambda gamma: gaussian(gamma, tame).sum()
    found = jax.jit(jax.value_and_grad(lambda gamma: jk.gram(k(gamma), X).sum()))(0.03)
    close(found, [exact(0.03), slope(exact, 0.03, 1e-7)])


def wave(x, z):
    return jnp.cos(np.pi * (x - z) / 1.3).sum()


def test_a_function_that_cancels_on_exact_float32_rows(run):
    X = np.float32(points(4096, 4096.5))
    expanded = lambda gamma: lambda x, z: jnp.exp(-gamma * (x @ x - 2 * x @ z + z @ z))
    close(run(lambda gamma: jk.gram(expanded(gamma), X), 1.0)[0, 1], 0.778801)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "fit", [jk.fit_svr, functools.partial(jk.fit_ridge, memory=2**16)], ids=["svr", "ridge"]
)
def test_fits_with_a_function_that_cancels(fit, dtype, run):
    near, y = np.round(8 * normal(40, 2)).astype(dtype) / 8, normal(40, seed=1)
    expanded = lambda gamma: jk.normalize(lambda x, z: jnp.exp(-gamma * (x @ x - 2 * x @ z + z @ z)))
    found = run(lambda gamma: jk.predict(fit(expanded(gamma), near + 1000, y), near + 1000), 0.7)
    close(found, jk.predict(fit(jk.rbf(0.7), near, y), near), 3e-3)


def test_a_float64_model_keeps_the_closure_that_it_had():
    degree = [2]
    model = jk.expansion(lambda x, z: (1 + 0.3 * x @ z) ** degree[0], points(1), [1])
    degree.clear()
    close(jk.predict(model, points(100)), [31**2])


def test_a_float64_matrix_of_nearly_equal_entries():
    X, y = normal(30, 2), np.arange(20) % 2
    model = jk.fit_neighbors(jk.precomputed(gaussian(1e-9, X)), np.arange(20), y, n_neighbors=1)
    assert (jk.predict(model, np.arange(20, 30)) == y[gaussian(1, X[20:], X[:20]).argmax(1)]).all()


def test_centers_on_raw_features():
    model = jk.fit_ridge(jk.linear(), WINE, GRAPE, centers=40, fit_intercept=False)
    close(jk.predict(model, WINE), WINE @ np.linalg.solve(WINE.T @ WINE + np.eye(13), WINE.T @ GRAPE), 1e-3)


@pytest.mark.parametrize(("degree", "offset"), [(3, 2000), (2, 20000), (3, 20000)])
def test_a_polynomial_whose_values_dwarf_their_differences(degree, offset):
    rows = np.array([[1.0, offset], [3, offset]])
    close(jk.decision_function(jk.fit_svm(jk.polynomial(degree), rows, [-1, 1]), rows), [-1, 1], 1e-3)


def test_a_float64_model_under_transformations():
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


def test_folds_keep_the_digits_of_their_rows():
    (X, tame), y, fit = far_apart(1), normal(40), lambda p, X, y: jk.fit_ridge(jk.rbf(p), X, y)
    far, near = (jk.cross_validate(fit, np.array([0.03]), rows, y, folds=2) for rows in (X, tame))
    close(far, near, 1e-4)


def test_nystrom_is_one_model_eagerly_and_under_jit():
    X = normal(300, 2)
    fit = lambda alpha: jk.predict(
        jk.fit_ridge(jk.rbf(0.5), X, np.sin(2 * X[:, 0]), alpha=alpha, centers=60), X
    )
    close(jax.jit(fit)(0.01), fit(0.01), 1e-3)


@pytest.mark.parametrize(("fit", "expected"), [(jk.fit_svr, 0.994899), (jk.fit_ridge, 0.589229)])
def test_targets_of_absent_rows_blur_nothing(fit, expected, run):
    X, weights = points(0, 1, 3, 2, 2, 2, 2), np.array([2, 1, 1, 0, 0, 0, 0])
    at_2 = lambda y: jk.predict(fit(jk.rbf(1), X, y, sample_weight=weights), points(2))
    close(run(at_2, y := np.array([-1.2, 0.9, 1.3, 1e9, 1e9, 1e9, 1e9])), [expected], 1e-3)
    coef = lambda y: run(lambda weights: fit(jk.rbf(1), X, y, sample_weight=weights).coef, weights)
    close(coef(np.where(weights, y + 1.7e9, 0)), coef(y), 1e-3)


@pytest.mark.parametrize("k", [jk.linear(), lambda x, z: x @ z], ids=["linear", "own"])
def test_a_cosine_of_vanishing_rows_is_not_taken_for_zero(k):
    for size in (1e-25, 1e-18):
        close(jk.gram(jk.normalize(k), size * np.array([[3, 4], [4, 3]]))[0, 1], 0.96)


def test_a_period_is_the_same_kernel_in_either_type():
    f, g = (
        jk.expansion(k, points(0), [1]) for k in (jk.periodic(0.7, 1), jax.device_put(jk.periodic(0.7, 1)))
    )
    close(jk.inner_product(f, g), 1)


@pytest.mark.parametrize("k", [wave, jax.jit(wave)], ids=["plain", "jitted"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_functions_own_numbers_keep_their_digits(k, dtype, run):
    far, expected = points(0.25, 1e6).astype(dtype), np.cos(np.pi * (1e6 - 0.25) / 1.3)
    close(run(lambda scale: jk.gram(scale * jk.kernel(k), far), 1.0)[0, 1], expected)
    close(jk.predict(jk.expansion(k, points(0.25), [1]), far), [1, expected])


def test_coefficients_too_tiny_for_float32():
    X = points(1000, -1000)
    close(
        jk.predict(jk.fit_ridge(jk.polynomial(7, coef0=0), X, [-1, 1], alpha=1e40), X),
        [-0.995025, 0.995025],
        1e-3,
    )


@pytest.mark.parametrize("rows", [300, 1100], ids=["starts in float64", "goes on in float64"])
def test_a_traced_large_C_gives_the_scores_of_64_bit_mode(rows):
    X, y = normal(rows, 3), np.sin(3 * normal(rows, 3)[:, 0]) + 0.05 * normal(rows, seed=1) > 0
    scores = lambda C, X: jk.decision_function(jk.fit_svm(jk.rbf(0.2), X, y, C=C), X)
    with jax.enable_x64():
        expected = np.asarray(scores(3e5, np.float64(X)))
    close(jax.jit(scores)(3e5, X), expected, 1e-2)
    close(scores(3e5, X), expected, 1e-2)


def test_cross_validation_with_a_large_C_on_raw_features():
    X, y = load_breast_cancer(return_X_y=True)
    fit = lambda C, X, y: jk.fit_svm(jk.rbf(jk.default_gamma(X)), X, y, C=C)
    assert jk.cross_validate(fit, np.array([1e6]), X, y).mean() > 0.94


def test_the_documented_formula_holds_on_the_public_fields():
    model = jk.fit_ridge(jk.polynomial(2), WINE, GRAPE)
    K = (model.kernel.gamma * (WINE - np.asarray(model.origin)) @ model.points.T + model.kernel.coef0) ** 2
    close(K @ model.coef + model.intercept, jk.predict(model, WINE), 5e-3)
    close(jk.predict(model, WINE), GRAPE, 0.5)


def test_tuning_on_targets_far_from_zero():
    X, y = normal(30, 2), np.float64(normal(30, seed=1))
    fit = lambda alpha, X, y: jk.fit_ridge(jk.rbf(0.5), X, y, alpha=alpha)
    far, near = (jk.tune(fit, jk.positive(1.0), X, y + offset, steps=2).history for offset in (1.7e9, 0))
    close(far, near, 1e-4)


def test_edits_of_a_float64_model_keep_its_digits():
    model = jk.fit_ridge(jk.polynomial(2), WINE, GRAPE)
    expected, predict = np.asarray(jk.predict(model, WINE)), jax.jit(lambda model: jk.predict(model, WINE))
    close(predict(model.replace(points=model.points)), expected, 2e-3)
    close(predict(model.replace(points=jnp.asarray(model.points))), expected, 2e-3)
    close(predict(dataclasses.replace(model, feature_names=None)), expected, 2e-3)
    close(
        predict(model.replace(weights=2 * model.weights, intercept=2 * model.intercept)), 2 * expected, 2e-3
    )
    value, slope = jax.value_and_grad(lambda b: predict(model.replace(intercept=b)).mean())(model.intercept)
    close([value, slope], [expected.mean(), 1], 2e-3)


def test_a_score_of_ones_own_on_targets_far_from_zero():
    X, y = normal(30, 2), np.float64(normal(30, seed=1))
    fit = lambda alpha, X, y: jk.fit_ridge(jk.rbf(0.5), X, y, alpha=alpha)
    error = lambda model, X, y: jnp.mean((jk.predict(model, X) - y) ** 2)
    far, near = (jk.cross_validate(fit, np.ones(1), X, y + offset, score=error) for offset in (1e9, 0))
    close(far, near, 1e-4)


@pytest.mark.parametrize("k", [jk.linear(), jk.polynomial(1, coef0=0.0)])
def test_a_threshold_of_zero_does_not_use_up_the_steps(k):
    model = jk.fit_one_class(k, (WINE - WINE.mean(0)) / WINE.std(0), nu=0.1, max_iter=100_000)
    assert model.info.converged


def test_rounding_moves_no_decision_by_the_tolerance():
    X = normal(300, 4).astype(np.float64) * [400, 100, 10, 5]
    model = jk.fit_svm(jk.rbf(1e-4), X, normal(300, seed=1) > 0, C=300)
    exact = gaussian(1e-4, X, X[np.asarray(model.support)]) @ np.float64(model.coef) + float(model.intercept)
    assert abs(np.asarray(jk.decision_function(model, X)) - exact).max() < 1e-3
