"""Ridge beside an exact float64 solve, eagerly and traced, with gradients. A case is a number of rows."""

import itertools
import time

import jax
import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

import jkernels as jk
from benchmarks import report
from benchmarks.options import Options

CASES = BUNDLED = ["500", "2560", "2600", "5000", "10000"]
GAMMAS, ALPHAS = (0.03, 0.25, 2.0), (1.0, 1e-2, 1e-4, 1e-6, 1e-8)
MOST_ERROR, MOST_GRADIENT_ERROR = 1e-3, 1e-2


def surface(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 4))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.05 * random.standard_normal(rows)


QUERIES, TRUTH = surface(200, 1)


def exact(X: np.ndarray, y: np.ndarray, gamma: float, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """The predictions, and the derivatives of their squared error in log γ and log α."""
    squares, to_queries = cdist(X, X, "sqeuclidean"), cdist(QUERIES, X, "sqeuclidean")
    K, L = np.exp(-gamma * squares), np.exp(-gamma * to_queries)
    factor = scipy.linalg.cho_factor(K + alpha * np.eye(len(X)), overwrite_a=True, check_finite=False)
    coef = scipy.linalg.cho_solve(factor, y)
    pull = 2 * (L @ coef - TRUTH) / len(TRUTH)
    adjoint = scipy.linalg.cho_solve(factor, pull @ L)
    by_gamma = adjoint @ (squares * K) @ coef - pull @ (to_queries * L) @ coef
    return L @ coef, np.array([gamma * by_gamma, -alpha * adjoint @ coef])


def check(rows: int) -> bool:
    X, y = surface(rows, 0)

    def loss(logs: jax.Array) -> tuple[jax.Array, jax.Array]:
        gamma, alpha = jax.numpy.exp(logs)
        predictions = jk.predict(jk.fit_ridge(jk.rbf(gamma), X, y, alpha=alpha, fit_intercept=False), QUERIES)
        return ((predictions - TRUTH) ** 2).mean(), predictions

    traced, errors, seconds = jax.jit(jax.grad(loss, has_aux=True)), [], []
    for gamma, alpha in itertools.product(GAMMAS, ALPHAS):
        expected, slopes = exact(X, y, gamma, alpha)
        started = time.perf_counter()
        eager = jk.predict(jk.fit_ridge(jk.rbf(gamma), X, y, alpha=alpha, fit_intercept=False), QUERIES)
        seconds.append(time.perf_counter() - started)
        found_slopes, found = traced(np.log([gamma, alpha], dtype=np.float32))
        values = [(abs(each - expected) / np.maximum(abs(expected), 1)).max() for each in (eager, found)]
        errors.append([*values, abs(found_slopes - slopes).max() / abs(slopes).max()])
    worst = np.max(errors, 0)
    report.row(
        f"{rows:,}", *(f"{error:.0e}" for error in worst), f"{np.median(seconds):.2g}", f"{max(seconds):.2g}"
    )
    return bool(worst[:2].max() <= MOST_ERROR and worst[2] <= MOST_GRADIENT_ERROR)


def run(cases: list[str], _: Options) -> bool:
    report.header("rows", "eager error", "traced error", "gradient error", "median fit, s", "longest fit, s")
    passed = [check(int(case)) for case in cases]
    print(f"\nEach row has the worst of γ in {GAMMAS} and α in {ALPHAS}.")
    return all(passed)
