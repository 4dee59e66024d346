"""The quadratic programme behind every SVM."""

from typing import Any

import numpy as np

from jkernels.arrays import Array, is_float, is_traced, namespace
from jkernels.checks import as_numbers, parameter, require_finite
from jkernels.kernels.reading import read_examples
from jkernels.kernels.rounding import SLACK_OF_FITS
from jkernels.matrices.sparsity import hold
from jkernels.mesh import on_any_mesh
from jkernels.solvers.problem import Dual
from jkernels.solvers.projection import check_feasible, per_variable
from jkernels.solvers.stack import DualSolution, Settings, solve_one
from jkernels.wide import holds_wide, rounded, summed


@on_any_mesh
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
    examples = read_examples(k, slack=SLACK_OF_FITS, X=hold(k, memory, X)[0])
    available, dtype = len(examples.sets[0]), examples.dtype
    rows = None if rows is None else read_indices("rows", rows, available)
    count = available if rows is None else len(rows)
    if not count:
        raise ValueError("solve_dual got no variables. X, and rows if given, must not be empty.")
    vectors = {"linear": linear, "lo": lo, "hi": hi, "init": 0.0 if init is None else init}
    linear, lo, hi, start = (per_variable(name, value, count, dtype) for name, value in vectors.items())
    require_finite("linear", linear)
    require_finite("init", start)
    total = parameter("total", total, scalar=False)
    if groups is not None and np.ndim(total) == 0 and not is_traced(groups):
        total = total * np.ones(int(np.max(groups)) + 1, dtype)
    total = namespace(total).asarray(total, dtype).reshape(-1)
    if groups is not None:
        groups = per_variable("groups", read_indices("groups", groups, len(total)), count, np.int32)
    elif len(total) != 1:
        raise ValueError(f"total has {len(total)} entries but there is one group. Pass groups= too.")

    xp, valid = namespace(lo, hi, total, groups), np.True_
    for group, group_total in enumerate(total):
        members = True if groups is None else groups == group
        valid &= check_feasible(xp.where(members, lo, 0), xp.where(members, hi, 0), group_total)
    solution = solve_one(
        examples,
        Dual(linear, lo, hi, total, groups, rows),
        start,
        valid,
        Settings(tol, max_iter, solver, memory, zeros_stay=False),
    )
    if is_traced(solution) or not holds_wide(solution):
        return rounded(solution)
    return solution._replace(**summed({"beta": solution.beta, "multipliers": solution.multipliers}))


def read_indices(name: str, values: Any, limit: int) -> Array:
    indices = as_numbers(name, values)
    if indices.ndim != 1 or is_float(indices) or (indices.dtype == bool and name != "groups"):
        raise ValueError(
            f"{name} must be a vector of integers, got {indices.dtype} of shape {indices.shape}."
        )
    if not is_traced(indices) and ((indices < 0) | (indices >= limit)).any():
        raise ValueError(f"{name} must lie in 0 to {limit - 1}, got {indices.min()} to {indices.max()}.")
    return indices.astype(np.int32)
