"""The quadratic programme behind every SVM."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jkernels.arrays import (
    Array,
    bucket,
    cast_floats,
    finite_rows,
    is_eager,
    is_float,
    is_traced,
    namespace,
    pad,
)
from jkernels.checks import POSITIVE, as_numbers, one_of, parameter, require_finite, whole_number
from jkernels.devices import on_cpu
from jkernels.kernels.examples import Examples, read_examples
from jkernels.matrices.budget import read_memory
from jkernels.matrices.gram import UNDEFINED
from jkernels.matrices.prepared import prepare
from jkernels.matrices.sparsity import compress, hold
from jkernels.solvers.columns import Gram
from jkernels.solvers.driver import Shared, Task, solve_stack
from jkernels.solvers.dual_derivative import differentiable
from jkernels.solvers.merging import find_merge
from jkernels.solvers.problem import Dual
from jkernels.solvers.projection import check_feasible, per_variable
from jkernels.solvers.report import FitInfo, Status, warn_unconverged
from jkernels.sparse import stored_values

_LARGE = 4096  # rows, from which it pays to look for zeros and repeats


class DualSolution(NamedTuple):
    beta: Array
    multipliers: Array  # one per group; an SVM's intercept
    info: FitInfo


class Settings(NamedTuple):
    """The options that every fit of the SVM family passes on."""

    tol: Any = 1e-3
    max_iter: int | None = None
    solver: str = "block"
    memory: int | None = None
    progress: bool = False
    zeros_stay: bool = True  # a bound of 0 has no derivative, so only support vectors need one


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
    examples = read_examples(k, X=hold(k, memory, X)[0])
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
    return solve_one(
        examples,
        Dual(linear, lo, hi, total, groups, rows),
        start,
        valid,
        Settings(tol, max_iter, solver, memory, zeros_stay=False),
    )


def solve_one(
    examples: Examples, dual: Dual, start: Array | None, valid: Array, settings: Settings
) -> DualSolution:
    """Solve one problem on all the examples."""
    count, (X,) = len(dual.lo), examples.sets
    if (
        count > _LARGE
        and on_cpu()
        and is_eager(examples, dual, start, settings)
        and (merge := find_merge(X, dual))
    ):
        fewer = examples._replace(sets=[X[merge.leaders]])
        solution = _solve_padded(
            fewer, merge.problem(dual), None if start is None else merge.sums(start), valid, settings
        )
        return solution._replace(beta=merge.share(dual, solution.beta))
    return _solve_padded(examples, dual, start, valid, settings)


def _solve_padded(
    examples: Examples, dual: Dual, start: Array | None, valid: Array, settings: Settings
) -> DualSolution:
    count = len(dual.lo)
    size = bucket(len(examples.sets[0]) if dual.rows is None else count)
    padded = jax.tree.map(lambda leaf: pad(leaf, size, 0), (dual._replace(total=None), start))
    task = Task(padded[0]._replace(total=dual.total), None, padded[1], valid)
    beta, multipliers, info = solve_many(examples, jax.tree.map(lambda leaf: leaf[None], task), 1, settings)
    return DualSolution(beta[0, :count], multipliers[0], info)


def solve_many(examples: Examples, tasks: Task, classes: int, settings: Settings) -> DualSolution:
    """Solve a stack of problems, and report on them as one. Eagerly, the results are NumPy arrays."""
    kernel, (X,), dtype = examples.kernel, examples.sets, examples.dtype
    solver, memory = one_of("solver", settings.solver, ("block", "full")), read_memory(settings.memory)
    tol = parameter("tol", settings.tol, POSITIVE)
    default_cap = 100_000 if solver == "full" else max(10_000_000, 100 * tasks.dual.lo.shape[1])
    max_iter = default_cap if settings.max_iter is None else whole_number("max_iter", settings.max_iter, 1)

    X = pad(X, bucket(len(X)))
    compressed = compress(X) if tasks.subset is None and len(X) > _LARGE else None
    X = jax.device_put(X)
    data = prepare(kernel, X, X if compressed is None else None, dtype, memory)
    shared = Shared(
        Gram(kernel, data, compressed), namespace(tol).asarray(tol, dtype), np.int32(min(max_iter, 2**31 - 1))
    )
    tasks = cast_floats(tasks, dtype)
    if is_traced(X):
        tasks = tasks._replace(valid=tasks.valid & finite_rows(X).all())
    outcomes = solve_stack(
        shared, tasks, classes, math.prod(stored_values(X).shape[1:]), solver, memory, settings.progress
    )
    if is_traced(outcomes, kernel, data, tasks):
        outcomes = differentiable(kernel, data, tasks, outcomes, settings.zeros_stay, memory)

    beta, multipliers, _, each = outcomes
    xp = namespace(each)
    steps = xp.minimum(each.iterations, (2**31 - 1) // len(beta)).sum(dtype=np.int32)
    info = FitInfo(each.converged.all(), steps, each.status.max(), each.gap.max(), each.objective.sum())
    if not is_traced(info):
        _complain(info, kernel, tol, max_iter)
    return DualSolution(beta, multipliers, info)


def _complain(info: FitInfo, kernel: Any, tol: float, max_iter: int) -> None:
    shortfall = f"with a KKT gap of {info.gap:.3g}, above tol={tol:g}."
    if info.status == Status.INVALID:
        raise ValueError(f"The kernel {kernel} gave NaN or infinity on this data. {UNDEFINED}")
    if info.status == Status.MAX_ITER:
        warn_unconverged(
            f"The fit reached max_iter={max_iter} {shortfall} Raise it, lower C, or scale the features."
        )
    if info.status == Status.STALLED:
        warn_unconverged(f"The fit stalled {shortfall} Raise tol, scale the features, or use 64-bit mode.")


def read_indices(name: str, values: Any, limit: int) -> Array:
    indices = as_numbers(name, values)
    if indices.ndim != 1 or is_float(indices):
        raise ValueError(
            f"{name} must be a vector of integers, got {indices.dtype} of shape {indices.shape}."
        )
    if not is_traced(indices) and ((indices < 0) | (indices >= limit)).any():
        raise ValueError(f"{name} must lie in 0 to {limit - 1}, got {indices.min()} to {indices.max()}.")
    return indices.astype(np.int32)
