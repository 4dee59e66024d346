"""The quadratic programme behind every SVM, for users who state their own."""

from typing import Any, NamedTuple

import numpy as np

from jkernels.data.training import read_training
from jkernels.kernels.base import Shift
from jkernels.runtime.arrays import Array, cast_floats, namespace
from jkernels.runtime.checks import FINITE, as_numbers, read_indices, require_finite, setting
from jkernels.runtime.entry import public
from jkernels.runtime.mesh import on_any_mesh
from jkernels.runtime.tracing import is_eager, known
from jkernels.solvers.dual.problem import Dual
from jkernels.solvers.dual.projection import check_feasible, per_variable
from jkernels.solvers.dual.solve import Settings, check_outcome, solve_one
from jkernels.solvers.report import FitInfo


class DualSolution(NamedTuple):
    beta: Array
    multipliers: Array  # There is one for each group.
    info: FitInfo


@on_any_mesh
@public
def solve_dual(
    k: Any,
    X: Any,
    linear: Any,
    lo: Any,
    hi: Any,
    *,
    total: Any = 0.0,
    rows: Any = None,
    groups: Any = None,
    init: Any = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    solver: str = "block",
    memory: int | None = None,
) -> DualSolution:
    """Maximise linear·β − ½ βᵀKβ subject to lo ≤ β ≤ hi and Σβ = total.

    Variable i stands for row `rows[i]` of X, by default row i. With `groups`, numbered from 0, each
    group has its own sum and `total` has an entry for each. `init` is a β to start near. The result
    is β, a multiplier for each group, and the fit's info. The other options are `fit_svm`'s.
    """
    training = read_training(k, X, None, Shift.CHANGES_NOTHING, memory)
    if rows is not None:
        rows, valid = read_indices("rows", rows, training.rows)
        training = training.requiring(valid)
    if not (count := training.rows if rows is None else len(rows)):
        raise ValueError("solve_dual got no variables. rows must not be empty.")
    vectors = {"linear": linear, "lo": lo, "hi": hi, "init": 0.0 if init is None else init}
    linear, lo, hi, start = (per_variable(name, value, count, np.float64) for name, value in vectors.items())
    require_finite("linear", linear)
    require_finite("init", start)
    total, groups, valid = _read_groups(total, groups, count)

    xp, result_dtype = namespace(lo, hi, total, groups), training.examples.result_dtype
    for group, group_total in enumerate(total):
        members = True if groups is None else groups == group
        valid &= check_feasible(xp.where(members, lo, 0), xp.where(members, hi, 0), group_total, result_dtype)
    settings = Settings.read(tol, max_iter, solver, False, training)
    settings = settings._replace(box=xp.maximum(abs(lo), abs(hi)), zeros_stay=False)
    solution = solve_one(
        training.requiring(valid), Dual(linear, lo, hi, total, groups, rows), start, settings
    )
    check_outcome(solution.info, training.examples.kernel, settings)
    # Eager results are NumPy arrays, which can keep float64's digits in any mode.
    found = cast_floats(solution[:2], solution.dtype if is_eager() else result_dtype)
    return DualSolution(found[0], found[1], cast_floats(solution.info, result_dtype))


def _read_groups(total: Any, groups: Any, count: int) -> tuple[Array, Array | None, Array]:
    """Each group's total, each variable's group, and whether those exist."""
    total = setting("total", total, FINITE, scalar=False)
    if groups is None:
        if total.size != 1:
            raise ValueError(f"total has {total.size} entries but there is one group. Pass groups= too.")
        return total.reshape(1), None, np.True_
    groups = as_numbers("groups", groups)
    if not total.ndim:
        total = total * np.ones(int(np.max(known(groups, 0))) + 1)
    groups, valid = read_indices(
        "groups", groups.astype(np.int32) if groups.dtype == bool else groups, total.size
    )
    return total.reshape(-1), per_variable("groups", groups, count, np.int32), valid
