"""Kernel ridge regression, on each of its solvers."""

import jax
import numpy as np
import pytest
from reference import close, gaussian, normal, points, working_bytes
from sklearn.datasets import load_diabetes, load_wine
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge

import jkernels as jk

X, Y = (values[:256] for values in load_diabetes(return_X_y=True))
X, Y = 20 * X, np.stack([Y / 100, np.sin(40 * X[:, 0])], 1)
QUERIES, WEIGHTS, K = normal(32, 10), np.arange(256) % 3, jk.rbf(0.1)
STORED, STREAMED = 2**20, 2**17  # budgets for conjugate gradients, with and without room for K


def exact(alpha=1.0, weights=WEIGHTS):
    """Predictions from the bordered system, with rows repeated by their weights."""
    rows, targets = X.repeat(weights, 0), Y.repeat(weights, 0)
    system = np.pad(gaussian(0.1, rows) + alpha * np.eye(len(rows)), (0, 1), constant_values=1)
    system[-1, -1] = 0
    solution = np.linalg.solve(system, np.pad(targets, ((0, 1), (0, 0))))
    return gaussian(0.1, QUERIES, rows) @ solution[:-1] + solution[-1]


def nystrom(centers):
    features = np.pad(gaussian(0.1, X, centers), ((0, 0), (0, 1)), constant_values=1)
    weighted = features.T * WEIGHTS
    solution = np.linalg.solve(weighted @ features + np.pad(gaussian(0.1, centers), (0, 1)), weighted @ Y)
    return gaussian(0.1, QUERIES, centers) @ solution[:-1] + solution[-1]


@pytest.mark.parametrize("memory", [None, STORED, STREAMED])
def test_every_solver_gives_the_exact_answer(memory):
    model = jk.fit_ridge(K, X, Y, sample_weight=WEIGHTS, memory=memory)
    assert model.info.converged and (model.info.iterations > 1) == (memory is not None)
    assert model.coef.shape == (256, 2) and model.coef.dtype == np.float32
    close(jk.predict(model, QUERIES), exact(), 1e-3)


def test_without_an_intercept_it_is_scikit_learns():
    model = jk.fit_ridge(K, X, Y, alpha=0.1, fit_intercept=False, sample_weight=WEIGHTS)
    expected = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.1).fit(X, Y, WEIGHTS)
    close(model.coef, expected.dual_coef_, 1e-4)
    close(jk.predict(model, QUERIES), expected.predict(QUERIES), 1e-4)


@pytest.mark.parametrize(
    ("rows", "targets", "options", "queries", "expected"),
    [
        ((0, 1), (-1, 1), {}, (1,), (0.387300,)),
        ((0, 1, 2, 3), (-1, 1, -1, 1), {"sample_weight": (2, 1, 0, 1)}, (0.5, 2), (-0.137791, 0.404791)),
        ((0, 0, 1), (1, 3, 5), {}, (0, 1), (1.622887, 2.638732)),
        ((0, 0, 1), (1, 3, 5), {"alpha": 1e-8}, (0, 1), (2, 5)),
        ((0, 0, 1), (1, 3, 5), {"alpha": 0}, (0, 1), (2, 5)),
        ((0,), (4,), {}, (0,), (2,)),
    ],
)
def test_closed_forms(rows, targets, options, queries, expected):
    model = jk.fit_ridge(jk.rbf(1), points(*rows), targets, fit_intercept=False, **options)
    close(jk.predict(model, points(*queries)), expected, 1e-4)


def test_the_intercept_is_not_penalised():
    model = jk.fit_ridge(jk.rbf(1), points(0, 1, 3), [100, 101, 103])
    close(jk.predict(model, points(1, 50)), [101.092056, 101.425714], 1e-6)
    model = jk.fit_ridge(jk.rbf(1), points(0, 1, 3), [0.1, 0.1, 0.1])
    close(jk.predict(model, points(1, 50)), [0.1, 0.1], 1e-6)


def test_new_values_and_nearby_sizes_compile_nothing(compilations):
    jk.predict(jk.fit_ridge(K, X, Y), QUERIES)
    with compilations() as compiled:
        jk.predict(jk.fit_ridge(jk.rbf(2), X[:250], Y[:250], alpha=3), QUERIES[:20])
    assert not compiled


def test_least_squares_has_the_least_norm_and_is_ordinary_with_a_linear_kernel():
    wine = load_wine().data
    rows, targets = wine[:, 1:], wine[:, 0]
    model = jk.fit_ridge(jk.linear(), rows, targets, alpha=0)
    close(jk.predict(model, rows), LinearRegression().fit(rows, targets).predict(rows))
    inverse = np.linalg.pinv(rows - rows.mean(0))
    close(model.coef, inverse.T @ inverse @ targets, 1e-4)


def test_conjugate_gradients_report_their_cap():
    with pytest.warns(jk.ConvergenceWarning, match="max_iter=2"):
        info = jk.fit_ridge(K, X, Y, memory=STORED, max_iter=2).info
    assert not info.converged and info.status == jk.Status.MAX_ITER and info.iterations == 2
    assert jk.fit_ridge(K, X, Y, memory=STORED, max_iter=10**12).info.converged


def test_conjugate_gradients_turn_to_float64_when_they_must():
    model = jk.fit_ridge(K, X, Y, alpha=1e-7, sample_weight=WEIGHTS, memory=STORED)
    close(jk.predict(model, QUERIES), exact(1e-7), 5e-3)
    # As γ falls, this tends to ridge on linear features, with a Gram matrix that float32 cannot resolve.
    model = jk.fit_ridge(jk.rbf(1e-8), X, Y, alpha=2e-8, memory=STORED)
    close(jk.predict(model, QUERIES), Ridge(1).fit(X, Y).predict(QUERIES), 5e-3)


def test_conjugate_gradients_take_targets_of_any_size():
    model = jk.fit_ridge(K, X, Y * [1e-25, 1e15], sample_weight=WEIGHTS, memory=STORED)
    close(np.asarray(jk.predict(model, QUERIES)) / [1e-25, 1e15], exact(), 1e-3)


def test_float64():
    with jax.enable_x64():
        close(jk.predict(jk.fit_ridge(K, X, Y, sample_weight=WEIGHTS), QUERIES), exact(), 1e-10)


def test_vmap_over_alpha_under_jit():
    def fit(alpha, X, Y):
        model = jk.fit_ridge(K, X, Y, alpha=alpha, sample_weight=WEIGHTS, memory=STREAMED)
        return jk.predict(model, QUERIES), model.info.status

    predictions, status = jax.jit(jax.vmap(fit, (0, None, None)))(np.array([0.3, 3, -1]), X, Y)
    close(np.asarray(predictions)[:2], [exact(0.3), exact(3)], 1e-3)
    assert np.isnan(np.asarray(predictions)[2]).all() and status.tolist() == [0, 0, jk.Status.INVALID]


def test_centers_give_the_nystrom_fit():
    for options in {"centers": 20}, {"centers": np.arange(20)}:
        model = jk.fit_ridge(K, X, Y, sample_weight=WEIGHTS, **options)
        assert len(set(model.support.tolist())) == 20
        close(jk.predict(model, QUERIES), nystrom(X[np.asarray(model.support)]), 1e-3)
    repeated = jk.fit_ridge(K, X, Y, sample_weight=WEIGHTS, centers=np.arange(20) // 2)
    close(jk.predict(repeated, QUERIES), nystrom(X[:10]), 1e-3)


def test_traced_centers():
    fit = jax.jit(lambda centers: jk.fit_ridge(K, X, Y, sample_weight=WEIGHTS, centers=centers))
    close(jk.predict(fit(np.arange(20)), QUERIES), nystrom(X[:20]), 1e-3)
    assert fit(np.arange(20) + 240).info.status == jk.Status.INVALID


@pytest.mark.parametrize("centers", [None, 200])
def test_large_fits_keep_to_their_budget(centers):
    rows, memory = 20_000 if centers is None else 1_000_000, 2**26
    X, y = jax.ShapeDtypeStruct((rows, 2), np.float32), jax.ShapeDtypeStruct((rows,), np.float32)
    fit = lambda X, y: jk.fit_ridge(K, X, y, centers=centers, memory=memory).coef
    assert working_bytes(fit, X, y) < memory + 64 * rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must be non-negative"),
        ({"alpha": [1, 2, 3]}, "one for each target"),
        ({"tol": 0}, "tol must be positive"),
        ({"alpha": 0, "memory": STORED}, "Raise memory"),
        ({"centers": 200, "memory": STORED}, "fewer centers"),
        ({"centers": 0}, "centers must be a whole number"),
        ({"centers": [0, 256]}, "centers must lie in"),
        ({"centers": np.arange(0)}, "centers must be"),
        ({"centers": WEIGHTS > 0}, "centers must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jk.fit_ridge(K, X, Y, **options)


def test_least_squares_states_its_size_limit():
    with pytest.raises(ValueError, match="at most 5,120 rows"):
        jk.fit_ridge(K, normal(5121, 1), normal(5121), alpha=0)


def test_a_penalty_for_each_target(run):
    found = run(
        lambda alpha: jk.predict(jk.fit_ridge(K, X, Y, alpha=alpha, sample_weight=WEIGHTS), QUERIES),
        np.array([0.3, 3]),
    )
    close(found, np.stack([exact(0.3)[:, 0], exact(3)[:, 1]], 1), 1e-4)


def test_drawn_centers_avoid_rows_of_weight_zero():
    assert WEIGHTS[np.asarray(jk.fit_ridge(K, X, Y, sample_weight=WEIGHTS, centers=50).support)].all()
