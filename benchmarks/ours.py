"""Our side of a comparison."""

from typing import Any

import jax

import jkernels as jk
from benchmarks.data import Problem
from benchmarks.processes import Work


def fit_and_predict(learner: str, problem: Problem, *, labelled: bool = True, **parameters: Any) -> Work:
    """`learner` names a fit, which gets the Gaussian kernel and NumPy arrays."""
    fit = getattr(jk, learner)
    data = (problem.X, problem.y) if labelled else (problem.X,)
    return Work(
        lambda: fit(jk.rbf(problem.gamma), *data, **parameters),
        lambda model: jk.predict(model, problem.X_test),
    )


def ridge(problem: Problem, memory: int | None = None) -> Work:
    """Without an intercept, which is the problem that scikit-learn solves."""
    return fit_and_predict("fit_ridge", problem, alpha=problem.alpha, fit_intercept=False, memory=memory)


def device() -> str:
    return jax.devices()[0].device_kind
