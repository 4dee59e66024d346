"""From a learner's dual problems to checked, differentiable solutions."""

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
    is_traced,
    namespace,
    pad,
    to_host,
)
from jkernels.checks import POSITIVE, iteration_cap, one_of, parameter
from jkernels.devices import on_cpu
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.matrices.budget import read_memory
from jkernels.matrices.distances import rounding, tolerance
from jkernels.matrices.gram import undefined
from jkernels.matrices.prepared import Prepared, prepare, sample_of
from jkernels.matrices.sparsity import compress
from jkernels.solvers.columns import Gram
from jkernels.solvers.driver import solve_stack
from jkernels.solvers.dual_derivative import differentiable
from jkernels.solvers.merging import find_merge
from jkernels.solvers.problem import Dual
from jkernels.solvers.report import FitInfo, Status, combined, warn_unconverged
from jkernels.solvers.rounds import Outcome, Shared, Task
from jkernels.sparse import stored_values

_MOST_NOISE = 3  # in multiples of tol, past which an eager fit goes on in float64
_LARGE = 4096  # rows, from which it pays to look for zeros and repeats


class DualSolution(NamedTuple):
    beta: Array
    multipliers: Array  # one per group; an SVM's intercept
    info: FitInfo


class Settings(NamedTuple):
    """The options that every fit of the SVM family passes on."""

    tol: Any
    max_iter: Any
    solver: str
    memory: Any
    progress: bool = False
    zeros_stay: bool = True  # a bound of 0 has no derivative, so only support vectors need one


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
    padded = pad((dual._replace(total=None), start), size, 0)
    task = Task(padded[0]._replace(total=dual.total), None, padded[1], valid)
    beta, multipliers, info = solve_many(examples, jax.tree.map(lambda leaf: leaf[None], task), 1, settings)
    return DualSolution(beta[0, :count], multipliers[0], info)


def solve_many(examples: Examples, tasks: Task, classes: int, settings: Settings) -> DualSolution:
    """Solve a stack of problems, and report on them as one.

    Eagerly the results are NumPy arrays, and β is float64 if the working type could not hold the problem.
    """
    solver = one_of("solver", settings.solver, ("block", "full"))
    cap = 100_000 if solver == "full" else max(10_000_000, 100 * tasks.dual.lo.shape[1])
    cap = cap if settings.max_iter is None else iteration_cap("max_iter", settings.max_iter)
    tol, memory = parameter("tol", settings.tol, POSITIVE), read_memory(settings.memory)
    settings = settings._replace(tol=tol, max_iter=cap, memory=memory)
    examples = examples if not examples.is_wide or is_eager(examples, tasks, tol) else examples.narrowed()
    kernel, (X,), dtype = examples.kernel, examples.sets, examples.dtype
    X, tasks = pad(X, bucket(len(X))), cast_floats(tasks, dtype)
    if is_traced(X):
        tasks = tasks._replace(valid=tasks.valid & finite_rows(X).all())

    outcomes, data, noise = _in_enough_digits(kernel, X, tasks, classes, settings)
    outcomes = _unless_drowned(outcomes, noise, tasks.dual)
    if is_traced(outcomes, kernel, data, tasks):
        outcomes = differentiable(kernel, data, tasks, outcomes, settings.zeros_stay, memory)

    beta, multipliers, info = outcomes.beta, outcomes.multipliers, combined(outcomes.info)
    if not is_traced(info):
        _complain(info, kernel, tol, cap)
    return DualSolution(beta, multipliers, cast_floats(info, dtype))


_Attempt = tuple[Outcome, Prepared, Array]  # the last is the noise


def _in_enough_digits(kernel: Kernel, X: Array, tasks: Task, classes: int, settings: Settings) -> _Attempt:
    """Solve in the working type, and go on in float64 if X has more digits or the result needs them."""
    earlier_steps = 0
    if X.dtype != np.float64 or tasks.dual.lo.dtype == np.float64:
        outcomes, data, noise = attempt = _attempt(kernel, X, tasks, classes, settings, 0)
        if is_traced(attempt, kernel, tasks) or data.dtype == np.float64 or kernel.has_fixed_precision:
            return attempt
        earlier_steps = outcomes.info.iterations
        if not (
            (noise * _roughness(data, X) > _MOST_NOISE * settings.tol) & (earlier_steps < settings.max_iter)
        ).any():
            return attempt
        if noise.max() < 1:  # any worse is no start, and could make even float64 drift
            tasks = tasks._replace(start=outcomes.beta)
    with jax.enable_x64():
        kernel, X, tasks = cast_floats((kernel, X, tasks), np.float64)
        return _attempt(kernel, X, tasks, classes, settings, earlier_steps)


def _attempt(
    kernel: Kernel, X: Array, tasks: Task, classes: int, settings: Settings, earlier_steps: Array
) -> _Attempt:
    dtype, memory = tasks.dual.lo.dtype, settings.memory
    compressed = compress(X) if tasks.subset is None and len(X) > _LARGE else None
    data = prepare(kernel, X, sample_of(X) if compressed is None else None, dtype, memory)
    tol = namespace(settings.tol).asarray(settings.tol, dtype)
    shared = Shared(Gram(kernel, data, compressed), tol, np.asarray(settings.max_iter, np.int32))
    features = math.prod(stored_values(X).shape[1:])
    outcomes = solve_stack(shared, tasks, classes, features, settings.solver, memory, settings.progress)
    info = outcomes.info._replace(iterations=outcomes.info.iterations + earlier_steps)
    return outcomes._replace(info=info), data, _noise(data, tasks, outcomes.beta) + outcomes.drift


def _noise(data: Prepared, tasks: Task, beta: Array) -> Array:
    """For each problem, about how far the kernel's rounding moves a typical row's decision."""
    diagonal = data.diagonal if is_traced(data) else to_host(data.diagonal)
    xp = namespace(diagonal, tasks, beta)
    sizes = abs(xp.asarray(diagonal))
    rows = tasks.dual.rows if tasks.subset is None else tasks.subset.members.reshape(len(beta), -1)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = xp.sqrt((beta**2 * (sizes[None] if rows is None else sizes[rows])).sum(1))
        return float(np.finfo(sizes.dtype).eps) / 2 * xp.sqrt(sizes.mean()) * spread


def _roughness(data: Prepared, X: Array) -> float:
    """How many times the least rounding a typical kernel value has, as it comes from a long product."""
    if data.blur is None:  # a dot product, whose rounding a power magnifies
        return 3 * rounding(stored_values(X)[0].size, data.dtype) / float(np.finfo(data.dtype).eps)
    blur = np.fmin(to_host(data.blur), tolerance(data.dtype)).mean()
    return max(float(blur / np.finfo(data.dtype).eps) / 2, 1.0)


def _unless_drowned(outcomes: Outcome, noise: Array, dual: Dual) -> Outcome:
    """A solution is worthless once that noise nears the size of the decisions themselves."""
    xp = namespace(outcomes, noise, dual)
    size = xp.maximum(abs(dual.linear).max(1), xp.maximum(abs(outcomes.multipliers).max(1) / 1000, 1))
    drowned = (noise > size / 4) & (outcomes.info.status != Status.MAX_ITER.value)
    status = xp.where(drowned, Status.INVALID.value, outcomes.info.status).astype(np.int32)
    info = outcomes.info._replace(converged=outcomes.info.converged & ~drowned, status=status)
    return outcomes._replace(beta=xp.where(drowned[:, None], np.nan, outcomes.beta), info=info)


def _complain(info: FitInfo, kernel: Any, tol: float, max_iter: int) -> None:
    shortfall = f"with a KKT gap of {info.gap:.3g}, above tol={tol:g}."
    if info.status == Status.INVALID and not np.isnan(info.gap):
        raise ValueError(
            f"The values of {kernel} are too large for their precision: rounding would swamp the decisions. "
            "Scale the features, lower C, or use 64-bit mode."
        )
    if info.status == Status.INVALID:
        raise undefined(kernel)
    if info.status == Status.MAX_ITER:
        warn_unconverged(
            f"The fit reached max_iter={max_iter} {shortfall} Raise it, lower C, or scale the features."
        )
    if info.status == Status.STALLED:
        warn_unconverged(f"The fit stalled {shortfall} Raise tol, scale the features, or use 64-bit mode.")
