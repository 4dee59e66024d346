"""Plain NumPy and SciPy versions of learners that no peer offers."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.data import Problem
from benchmarks.processes import Work


def exact_ridge(problem: Problem) -> Work:
    """Kernel ridge to float64 accuracy.

    A float64 Cholesky factorisation of 16,000 rows has crashed inside OpenBLAS. So this factorises
    in float32, and refines the solution against the float64 matrix until the residual vanishes.
    """

    def gram(rows: np.ndarray) -> np.ndarray:
        K = cdist(rows, problem.X, "sqeuclidean")
        K *= -problem.gamma
        return np.exp(K, out=K)

    def solve() -> np.ndarray:
        K, y = gram(problem.X), problem.y.astype(np.float64)
        K[np.diag_indices_from(K)] += problem.alpha
        factor = cho_factor(K.astype(np.float32).T, overwrite_a=True, check_finite=False)
        coef = np.zeros_like(y)
        for _ in range(50):
            residual = y - K @ coef
            if np.linalg.norm(residual) <= 1e-10 * np.linalg.norm(y):
                return coef
            coef += cho_solve(factor, residual.astype(np.float32), check_finite=False)
        raise ArithmeticError("The system is too ill-conditioned for iterative refinement.")

    return Work(solve, lambda coef: gram(problem.X_test) @ coef)


def perceptron(problem: Problem, max_epochs: int) -> Work:
    """The two-class dual perceptron, on a Gram matrix that the fit builds and stores."""
    classes = np.unique(problem.y)
    if len(classes) != 2:
        raise ValueError(f"The NumPy perceptron takes two classes, not {len(classes)}.")
    signs = np.where(problem.y == classes[1], 1.0, -1.0).tolist()

    def gram(rows: np.ndarray) -> np.ndarray:
        K = rbf_kernel(rows, problem.X, gamma=problem.gamma)
        K += 1  # the homogeneous coordinate, which is the intercept
        return K

    def fit() -> np.ndarray:
        K = gram(problem.X)
        coef, decisions = np.zeros((2, len(K)), np.float32)
        for _ in range(max_epochs):
            clean = True
            for i, sign in enumerate(signs):
                if sign * decisions[i] <= 0:
                    coef[i] += sign
                    decisions += sign * K[i]
                    clean = False
            if clean:
                break
        return coef

    return Work(fit, lambda coef: np.where(gram(problem.X_test) @ coef > 0, classes[1], classes[0]))
