"""The one-class SVM."""

from typing import Any

import numpy as np

from jkernels.checks import FRACTION
from jkernels.kernels.base import Shift
from jkernels.labels import StaticClasses
from jkernels.learners.training import read_training, sparse_model, weights_by_row
from jkernels.mesh import on_any_mesh
from jkernels.model import Model
from jkernels.solvers.problem import Dual
from jkernels.solvers.stack import Settings, solve_one


@on_any_mesh
def fit_one_class(
    k: Any,
    X: Any,
    *,
    nu: Any = 0.5,
    sample_weight: Any = None,
    init: Model | None = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    solver: str = "block",
    memory: int | None = None,
    progress: bool = False,
) -> Model:
    """Fit a region that leaves out at most the share `nu` of the rows. The other options are `fit_svm`'s.

    The decision is positive inside the region, where `predict` gives +1; outside it gives −1.
    """
    training = read_training(k, X, sample_weight, Shift.CHANGES_NOTHING, memory)
    training, nu = training.number("nu", nu, FRACTION)
    weights = training.weights
    zeros = np.zeros(training.rows, weights.dtype)
    start = zeros if init is None else weights_by_row(init, training.rows, ())
    dual = Dual(zeros, zeros, weights, nu * weights.sum(keepdims=True))  # minimise ½ βᵀKβ
    beta, multipliers, info = solve_one(
        training.examples, dual, start, training.valid, Settings(tol, max_iter, solver, memory, progress)
    )
    labels = StaticClasses(np.array([-1, 1]))
    return sparse_model(training, beta, multipliers[0], info=info, task="detect", labels=labels)
