"""Support vector regression."""

from typing import Any

import numpy as np

from jkernels.data.centers import read_centers
from jkernels.data.precision import dtype_for_targets
from jkernels.data.training import read_targets, read_training
from jkernels.kernels.base import Shift
from jkernels.models.building import build_model, support_model, weights_by_row
from jkernels.models.model import Model
from jkernels.runtime.arrays import Array, namespace
from jkernels.runtime.checks import (
    FRACTION,
    NON_NEGATIVE,
    is_infinite,
    nan_unless,
    one_per_row,
    require,
    setting,
)
from jkernels.runtime.entry import public
from jkernels.runtime.mesh import on_any_mesh
from jkernels.solvers.dual.problem import Dual
from jkernels.solvers.dual.solve import Settings, check_outcome, solve_one


@on_any_mesh
@public
def fit_svr(
    k: Any,
    X: Any,
    y: Any,
    *,
    C: Any = 1.0,
    epsilon: Any = None,
    nu: Any = None,
    sample_weight: Any = None,
    centers: Any = None,
    key: Array | None = None,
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
    rows, weights = training.rows, training.weights
    y = one_per_row("y", read_targets(y, rows), rows)
    hard = is_infinite(C) and nu is None
    box = namespace(weights).where(weights > 0, np.inf, weights) if hard else setting("C", C) * weights
    centers, training = read_centers(centers, training, key)
    settings = Settings.read(tol, max_iter, solver, progress, training, centers)._replace(box=box)
    start = None if centers else weights_by_row(init, rows)
    if nu is None:
        epsilon = setting("epsilon", 0.1 if epsilon is None else epsilon, NON_NEGATIVE)
        total, groups = np.zeros(1), None
    else:
        epsilon, total = 0, setting("nu", nu, FRACTION) * box.sum() * np.array([0.5, -0.5])
        groups = np.arange(2, dtype=np.int32).repeat(rows)

    # Each row has a variable that pulls the fit up and one that pulls it down.
    both = lambda up, down: namespace(up, down).concatenate([up, down])
    zeros, numbers = np.zeros(rows), np.arange(rows, dtype=np.int32)
    linear, lo, hi = both(y - epsilon, y + epsilon), both(zeros, -box), both(box, zeros)
    start = None if start is None else both(start.clip(min=0), start.clip(max=0))
    beta, multipliers, info, _, dtype = solve_one(
        training, Dual(linear, lo, hi, total, groups, both(numbers, numbers)), start, settings
    )
    if hard and max_iter is None:  # Without such a function, the coefficients grow without end.
        no_tube = lambda: "With C=inf no function was found within epsilon of every row. Use a finite C."
        beta = nan_unless(require(info.converged | namespace(info).isnan(info.gap), no_tube), beta)
    check_outcome(info, training.examples.kernel, settings)
    dtype = np.promote_types(dtype, dtype_for_targets(y, weights))
    if centers:
        return build_model(training, dtype, beta, multipliers.mean(), info, centers, task="regress")
    return support_model(training, dtype, beta[:rows] + beta[rows:], multipliers.mean(), info, task="regress")
