"""The solver alone, on the other problems of the SVM family."""

import jax
import numpy as np
import pytest
from reference import blobs, close, gaussian, kkt_gap
from sklearn.svm import SVR, NuSVC, OneClassSVM

import jkernels as jk

k = jk.rbf(0.5)


def test_a_total_gives_the_one_class_svm():
    X, _ = blobs(64)
    beta, (multiplier,), info = jk.solve_dual(k, X, 0, 0, 1, total=0.3 * len(X), tol=1e-4)
    expected = OneClassSVM(gamma=0.5, nu=0.3, tol=1e-7).fit(X)
    assert info.converged
    close(beta.sum(), 0.3 * len(X))
    close(gaussian(0.5, X) @ beta + multiplier, expected.decision_function(X), 1e-3)


def test_unbounded_variables_solve_a_linear_system():
    X, y = blobs(64)
    X, ones = 2 * X, np.ones((len(X), 1))
    expected = np.linalg.solve(np.block([[gaussian(0.5, X), ones], [ones.T, 0]]), np.append(y, 0))
    beta, multipliers, _ = jk.solve_dual(k, X, y, -np.inf, np.inf, tol=1e-5)
    close(np.append(beta, multipliers), expected, 1e-3)


@pytest.mark.parametrize(("solver", "count"), [("block", 32), ("block", 330), ("full", 32)])
def test_rows_give_support_vector_regression(solver, count):
    X, _ = blobs(count)
    y, rows, upper = np.sin(X[:, 0]) + X[:, 1], np.tile(np.arange(count), 2), np.repeat([1, 0], count)
    linear = np.concatenate([y - 0.1, y + 0.1])
    beta, (intercept,), _ = jk.solve_dual(k, X, linear, upper - 1, upper, rows=rows, tol=1e-4, solver=solver)
    expected = SVR(gamma=0.5, tol=1e-7).fit(X, y).predict(X)
    close(gaussian(0.5, X)[:, rows] @ beta + intercept, expected, 1e-3)


@pytest.mark.parametrize(
    ("solver", "count", "traced"), [("block", 64, False), ("block", 640, True), ("full", 64, True)]
)
def test_groups_give_the_nu_svm(solver, count, traced):
    X, y = blobs(count)
    total = np.array([-0.25, 0.25]) * count

    def solve(total):
        return jk.solve_dual(k, X, 0, y - 1, y, total=total, groups=y, tol=1e-4, solver=solver)

    beta, multipliers, info = jax.device_get((jax.jit(solve) if traced else solve)(total))
    K = gaussian(0.5, X)
    close(np.bincount(y, beta), total)
    gap = max(kkt_gap(-K[y == group] @ beta, beta[y == group], group - 1, group) for group in (0, 1))
    close(info.gap, gap)
    decisions = (K @ beta + multipliers.mean()) / ((multipliers[0] - multipliers[1]) / 2)
    close(decisions, NuSVC(gamma=0.5, nu=0.5, tol=1e-7).fit(X, y).decision_function(X), 2e-3)


def test_any_start_is_made_feasible():
    X, y = blobs(64)
    cold = jk.solve_dual(k, X, 2 * y - 1, y - 1, y)
    for init in (5.0, X[:, 0], cold.beta):
        warm = jk.solve_dual(k, X, 2 * y - 1, y - 1, y, init=init)
        close([warm.info.objective, warm.beta.sum()], [cold.info.objective, 0])
    assert warm.info.iterations == 0


def test_a_box_with_one_feasible_point():
    X, _ = blobs(64)
    beta, multipliers, info = jk.solve_dual(k, X, 0, 0, 1, total=len(X))
    assert info.converged and (beta == 1).all() and np.isfinite(multipliers).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"total": 100}, "No point"),
        ({"lo": 2}, "No point"),
        ({"linear": np.nan}, "linear"),
        ({"hi": np.ones(3)}, "hi must"),
        ({"rows": [0, 64]}, "rows"),
        ({"rows": [0.5]}, "rows"),
        ({"total": [0, 0]}, "groups"),
        ({"total": [0, 0], "groups": np.full(64, 2)}, "groups"),
    ],
)
def test_bad_problems_are_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        jk.solve_dual(k, blobs(64)[0], **{"linear": 1, "lo": -1, "hi": 1} | change)
