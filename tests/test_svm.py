"""Two-class SVMs against LIBSVM. 64 rows are one block, and 640 are several."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import blobs, close, coefficients, gaussian, libsvm, libsvm_objective, svm_gap
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import jkernels as jk

k = jk.rbf(0.5)
X, y = blobs(64)
QUERIES, _ = blobs(32, seed=5)
each_path = pytest.mark.parametrize(("solver", "rows"), [("block", 64), ("block", 640), ("full", 64)])


@each_path
@pytest.mark.parametrize("C", [0.01, 1, 30])
def test_matches_libsvm_and_reports_the_true_gap(solver, rows, C):
    X, y = blobs(rows)
    model, expected = jk.fit_svm(k, X, y, C=C, solver=solver), libsvm(X, y, 0.5, C=C)
    beta = coefficients(model, rows)
    assert model.info.converged and model.info.status == jk.Status.CONVERGED and model.info.gap <= 1e-3
    close(model.info.gap, max(svm_gap(gaussian(0.5, X), y, C, beta), 0), 1e-4)
    close(model.info.objective, libsvm_objective(expected))
    close(beta.sum(), 0, 1e-4)
    assert beta[np.asarray(model.support)].all() and abs(beta).max() <= np.float32(C)
    close(jk.decision_function(model, QUERIES), expected.decision_function(QUERIES), 5e-3)


def test_a_large_C_leaves_the_gap_true():
    X, y = blobs(640)
    K = gaussian(0.05, X)
    model = jk.fit_svm(jk.rbf(0.05), X, y, C=10_000)
    beta = coefficients(model, len(X))
    assert model.info.converged and abs(beta.sum()) < 5e-3
    close(model.info.objective, abs(beta).sum() - beta @ K @ beta / 2, 1e-4)


def test_a_composition_on_real_data():
    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X)
    quadratic = (X @ X.T + 1) ** 2
    K = gaussian(0.03, X) / 2 + quadratic / np.sqrt(np.outer(*[quadratic.diagonal()] * 2)) / 2
    expected = SVC(C=10, kernel="precomputed", tol=1e-7).fit(K, y)
    model = jk.fit_svm(0.5 * jk.rbf(0.03) + 0.5 * jk.normalize(jk.polynomial(2)), X, y, C=10, tol=1e-4)
    close(jk.decision_function(model, X), expected.decision_function(K), 1e-3)
    np.testing.assert_array_equal(jk.predict(model, X), expected.predict(K))


def test_a_precomputed_kernel(run):
    stored = jk.precomputed(gaussian(0.5, np.concatenate([X, QUERIES])))
    model = jk.fit_svm(stored, np.arange(64), y, tol=1e-4)
    expected = libsvm(X, y, 0.5).decision_function(QUERIES)
    close(run(jk.decision_function, model, np.arange(64, 96)), expected, 1e-3)


def test_a_model_keeps_the_closure_that_it_was_fitted_with(compilations):
    gamma = np.full(4, 0.5, np.float32)
    f = lambda x, z: jnp.exp(-jnp.sum(gamma * (x - z) ** 2))
    first = jk.fit_svm(f, X, y, tol=1e-4)
    gamma[:] = 0.1
    with compilations() as compiled:
        second = jk.fit_svm(f, X, y, tol=1e-4)
    assert not compiled
    for model, value in ((first, 0.5), (second, 0.1)):
        close(jk.decision_function(model, QUERIES), libsvm(X, y, value).decision_function(QUERIES), 1e-3)


def test_a_kernel_that_is_not_psd_still_ends():
    model = jk.fit_svm(
        jk.precomputed(np.tanh(np.vstack([X, QUERIES]) @ np.vstack([X, QUERIES]).T - 1)), np.arange(64), y
    )
    assert model.info.converged


@each_path
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3}], ids=str)
def test_weights_match_libsvm(solver, rows, class_weight):
    X, y = blobs(rows)
    y = y * (X[:, 2] > 0)
    weights = np.arange(rows) % 4
    model = jk.fit_svm(k, X, y, sample_weight=weights, class_weight=class_weight, tol=1e-4, solver=solver)
    expected = libsvm(X.repeat(weights, 0), y.repeat(weights), 0.5, class_weight=class_weight)
    close(jk.decision_function(model, QUERIES), expected.decision_function(QUERIES), 1e-3)


@pytest.mark.parametrize(("solver", "rows"), [("block", 640), ("full", 64)])
def test_warm_starts(solver, rows):
    X, y = blobs(rows)
    cold = jk.fit_svm(k, X, y, solver=solver)
    assert jk.fit_svm(k, X, y, init=cold, solver=solver).info.iterations == 0
    fewer = jk.fit_svm(k, X[:-2], y[:-2], solver=solver)
    others = [jk.fit_svm(k, X, y, C=C, solver=solver) for C in (0.1, 10)]
    for init in (fewer, *others, jk.fit_svm(jk.rbf(2), X, 1 - y, solver=solver)):
        warm = jk.fit_svm(k, X, y, init=init, solver=solver)
        close([warm.info.objective, coefficients(warm, rows).sum()], [cold.info.objective, 0])


@each_path
def test_reaching_the_cap_is_reported(solver, rows):
    X, y = blobs(rows)
    with pytest.warns(jk.ConvergenceWarning, match="max_iter=5") as warned:
        model = jk.fit_svm(k, X, y, max_iter=5, solver=solver)
    assert warned[0].filename == __file__
    assert not model.info.converged and model.info.status == jk.Status.MAX_ITER and model.info.iterations == 5
    close(model.info.gap, svm_gap(gaussian(0.5, X), y, 1, coefficients(model, rows)))


@each_path
def test_an_unreachable_tolerance_is_reported(solver, rows):
    with pytest.warns(jk.ConvergenceWarning) as warned:
        model = jk.fit_svm(k, *blobs(rows), tol=1e-30, solver=solver, max_iter=100_000)
    # Whether the last digits settle or jitter until the cap depends on the device's rounding.
    status = jk.Status.STALLED if "stalled" in str(warned[0].message) else jk.Status.MAX_ITER
    assert not model.info.converged and model.info.status == status and model.info.gap < 1e-6


def test_new_values_compile_nothing(compilations):
    jk.fit_svm(k, X, y)
    with compilations() as compiled:
        jk.fit_svm(jk.rbf(2), X, y, C=10, tol=1e-4, max_iter=10_000)
        jk.fit_svm(jk.rbf(np.float32(0.1)), X[:-1], np.array(["a", "b"])[y[:-1]], C=np.array(0.5))
    assert not compiled


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_64_bit_mode_follows_the_data(dtype):
    X, y = blobs(640)
    tol = 1e-9 if dtype == np.float64 else 1e-4
    with jax.enable_x64():
        model = jk.fit_svm(k, X.astype(dtype), y, tol=tol)
        scores = jk.decision_function(model, QUERIES)
    assert model.coef.dtype == model.intercept.dtype == model.info.gap.dtype == scores.dtype == dtype
    assert svm_gap(gaussian(0.5, X), y, 1, coefficients(model, len(X))) < 1.1 * tol
    close(scores, libsvm(X, y, 0.5).decision_function(QUERIES), 1e-3)


def test_a_fit_leaves_64_bit_mode_off():
    model = jk.fit_svm(k, X.astype(np.float64), y)
    assert not jax.config.jax_enable_x64
    assert all(leaf.dtype.itemsize <= 4 for leaf in jax.tree.leaves(model))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": np.where(X > 2, np.nan, X)}, "X contains NaN"),
        ({"X": np.where(X > 2, np.inf, X)}, "infinity"),
        ({"X": X[:, 0]}, r"X\[:, None\]"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"X": [], "y": []}, "no rows"),
        ({"y": y[1:]}, "one value per row"),
        ({"y": np.ones(64)}, "one class"),
        ({"y": np.where(y, np.nan, 0)}, "y contains NaN"),
        ({"y": ["a", None] * 32}, "missing"),
        ({"y": ["a", np.nan] * 32}, "missing"),
        ({"y": X[:, 0]}, "regression"),
        ({"classes": [0, 2]}, "not in classes"),
        ({"C": 0}, "C must be positive"),
        ({"C": -1}, "C must be positive"),
        ({"C": np.nan}, "C must be positive and finite"),
        ({"C": [1, 2]}, "vmap"),
        ({"sample_weight": -y}, "sample_weight"),
        ({"sample_weight": 0 * y}, "sample_weight"),
        ({"sample_weight": y[1:]}, "sample_weight"),
        ({"sample_weight": y}, "one class"),
        ({"class_weight": {2: 1}}, "class_weight"),
        ({"class_weight": {0: -1}}, "class_weight"),
        ({"class_weight": "even"}, "class_weight"),
        ({"init": "model"}, "init"),
        ({"tol": 0}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"solver": "smo"}, "solver"),
        ({"X": X.repeat(4, 0), "y": y.repeat(4), "solver": "full", "memory": 2**16}, "whole Gram matrix"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        jk.fit_svm(k, **{"X": X, "y": y} | change)


def test_a_warning_reaches_a_script_whose_path_starts_as_the_packages_does():
    script = f"{Path(jk.__file__).parent}_demo.py"
    with pytest.warns(jk.ConvergenceWarning) as warned:
        exec(compile("jk.fit_svm(k, X, y, max_iter=1)", script, "exec"))
    assert warned[0].filename == script
