"""Support vector regression."""

import operator
from typing import Any

import numpy as np

from jkernels.arrays import namespace
from jkernels.checks import FRACTION, NON_NEGATIVE, one_per_row
from jkernels.float64 import exactly
from jkernels.kernels.base import Shift
from jkernels.learners.training import (
    box_sizes,
    read_targets,
    read_training,
    sparse_model,
    weights_by_row,
)
from jkernels.mesh import on_any_mesh
from jkernels.model import Model
from jkernels.solvers.problem import Dual
from jkernels.solvers.stack import Settings, solve_one


@on_any_mesh
def fit_svr(
    k: Any,
    X: Any,
    y: Any,
    *,
    C: Any = 1.0,
    epsilon: Any = None,
    nu: Any = None,
    sample_weight: Any = None,
    init: Model | None = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    solver: str = "block",
    memory: int | None = None,
    progress: bool = False,
) -> Model:
    """Fit a regression that ignores errors up to `epsilon` (0.1 by default) and pays C for each unit beyond.

    With `nu` in place of `epsilon`, the tube is as wide as leaves at most that share of rows outside.
    `tol` is in the units of y. The other options are `fit_svm`'s.
    """
    if epsilon is not None and nu is not None:
        raise ValueError("fit_svr takes epsilon or nu, not both: nu chooses the tube's width.")
    training = read_training(k, X, sample_weight, Shift.CHANGES_THE_INTERCEPT, memory)
    training, C = training.price(C)
    training, y, offset = read_targets(training, y, centred=True)
    y, rows, box = one_per_row("y", y, training.rows), training.rows, box_sizes(C, training.weights)
    start = None if init is None else weights_by_row(init, rows, ())
    if nu is None:
        training, epsilon = training.number("epsilon", 0.1 if epsilon is None else epsilon, NON_NEGATIVE)
        total, groups = np.zeros(1, y.dtype), None
    else:
        training, nu = training.number("nu", nu, FRACTION)
        epsilon, start = 0, np.zeros(rows, y.dtype) if start is None else start
        total, groups = (
            nu * box.sum() * np.array([0.5, -0.5], y.dtype),
            np.arange(2, dtype=np.int32).repeat(rows),
        )

    # Each row has a variable that pulls the fit up and one that pulls it down.
    both = lambda up, down: namespace(up, down).concatenate([up, down])
    zeros, numbers = np.zeros(rows, y.dtype), np.arange(rows, dtype=np.int32)
    dual = Dual(
        both(y - epsilon, y + epsilon),
        both(zeros, -box),
        both(box, zeros),
        total,
        groups,
        both(numbers, numbers),
    )
    start = None if start is None else both(start.clip(min=0), start.clip(max=0))
    beta, multipliers, info = solve_one(
        training.examples, dual, start, training.valid, Settings(tol, max_iter, solver, memory, progress)
    )
    intercept = exactly(
        lambda multipliers, offset: multipliers.mean() + offset, multipliers, offset.reshape(())
    )
    coef = exactly(operator.add, beta[:rows], beta[rows:])
    return sparse_model(training, coef, intercept, info=info, task="regress")
