"""From a learner's dual problems to differentiable solutions."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jkernels.data.centers import Centers
from jkernels.data.examples import Examples
from jkernels.data.precision import in_enough_digits, rounding_error
from jkernels.data.sparse import SparseRows, entries_per_row
from jkernels.data.training import Training
from jkernels.kernels.base import Kernel
from jkernels.matrices.gram import undefined
from jkernels.matrices.prepared import prepare
from jkernels.matrices.products import is_linear
from jkernels.matrices.sparsity import compress
from jkernels.runtime.arrays import Array, bucket, cast_floats, namespace, pad, stop_gradient, take
from jkernels.runtime.checks import iteration_cap, nan_unless, one_of, setting
from jkernels.runtime.devices import on_cpu
from jkernels.runtime.tracing import is_eager, known
from jkernels.solvers.dual.centers import solve_on_centers
from jkernels.solvers.dual.columns import Gram, Subset
from jkernels.solvers.dual.derivative import differentiable
from jkernels.solvers.dual.merging import find_merge
from jkernels.solvers.dual.near import coupled_share
from jkernels.solvers.dual.plan import Shape, make_plan, skips_the_try
from jkernels.solvers.dual.problem import ERROR_IN_TOLERANCES, Dual
from jkernels.solvers.dual.rounds import Limits, Outcome, Task
from jkernels.solvers.dual.stack import solve_stack
from jkernels.solvers.report import FitInfo, Status, ended_with, warn_unconverged

_MANY_ROWS = 4096  # From this many, it pays to look for zeros and for repeated rows.
_ERROR_OF_A_FAILURE = 1 / 16  # With this share of the decisions' size lost even in float64, a fit is invalid.

_Try = tuple[Outcome, Array]  # This is an outcome, and how far rounding may have moved its decisions.


class Settings(NamedTuple):
    """The options that every fit of the SVM family passes on."""

    tol: Array
    max_iter: int
    solver: str
    memory: int
    progress: bool
    centers: Centers | None
    box: Array | None = None  # If the learner knows it, this bounds the size of each coefficient.
    zeros_stay: bool = True  # A bound of 0 has no derivative, so only support vectors need one.

    @classmethod
    def read(
        cls,
        tol: Any,
        max_iter: Any,
        solver: str,
        progress: bool,
        training: Training,
        centers: Centers | None = None,
    ) -> "Settings":
        solver = one_of("solver", solver, ("block", "full"))
        default = 100_000 if solver == "full" else max(10_000_000, 100 * training.rows)
        cap = iteration_cap("max_iter", default if max_iter is None else max_iter)
        return cls(setting("tol", tol), cap, solver, training.memory, progress, centers)


class Solution(NamedTuple):
    beta: Array  # With centres, these are their coefficients.
    multipliers: Array  # There is one for each group. An SVM's is its intercept.
    info: FitInfo
    error: Array  # Rounding moves a decision by about this much.
    dtype: np.dtype  # The kernel's values need this type.


def solve_one(training: Training, dual: Dual, start: Array | None, settings: Settings) -> Solution:
    """Solve one problem on all the examples."""
    may_merge = len(dual.lo) > _MANY_ROWS and on_cpu() and is_eager() and not settings.centers
    if merge := find_merge(training.examples.sets[0], dual) if may_merge else None:
        training = training._replace(examples=training.examples.take(merge.leaders))
        start = None if start is None else merge.sums(start)
    problem = merge.problem(dual) if merge else dual
    size = bucket(count := len(problem.lo))
    padded = (
        problem.map_variables(lambda fields: pad(fields, size, 0)),
        start if start is None else pad(start, size, 0),
    )
    duals, starts = jax.tree.map(lambda leaf: leaf[None], padded)
    solution = solve_many(training, duals, starts, settings)
    beta = solution.beta[0] if settings.centers else solution.beta[0, :count]
    return solution._replace(
        beta=merge.share(dual, beta) if merge else beta,
        multipliers=solution.multipliers[0],
        info=take(solution.info, 0),
        error=solution.error[0],
    )


def solve_many(
    training: Training,
    duals: Dual,
    starts: Array | None,
    settings: Settings,
    subsets: Subset | None = None,
    classes: int = 1,
) -> Solution:
    """Solve a stack of problems, each on its subset of the examples."""
    valid, examples = training.valid & (settings.tol > 0), training.examples
    duals = duals._replace(total=nan_unless(valid, duals.total))
    if starts is None and (duals.scale is not None or duals.groups is not None):  # Their totals are not 0.
        starts = np.zeros(duals.lo.shape)
    tasks = Task(duals, subsets, starts, np.zeros(len(duals.lo), np.int32))
    if settings.centers:
        limits = settings.tol, settings.max_iter, settings.memory
        outcome, error, dtype = solve_on_centers(examples, settings.centers, tasks, *limits)
        return Solution(outcome.beta, outcome.multipliers, outcome.info, error, dtype)
    shape = _shape(examples, tasks)
    if skips_the_try(shape, settings.memory):
        examples = examples.for_sums()

    attempt = functools.partial(_attempt, examples, tasks, shape, classes, settings)
    surely_enough = not is_eager() and _float32_surely_suffices(examples.kernel, settings)
    (outcome, error), dtype = in_enough_digits(attempt, examples.dtype, shape.variables, surely_enough)
    outcome = _invalid_if_lost(duals, outcome, error)
    if not is_eager():
        outcome = _with_derivatives(
            _gram(*examples.cast(dtype), dtype, False, settings.memory), tasks, outcome, settings
        )
    return Solution(outcome.beta, outcome.multipliers, outcome.info, error, dtype)


def _attempt(
    examples: Examples,
    tasks: Task,
    shape: Shape,
    classes: int,
    settings: Settings,
    dtype: np.dtype,
    earlier: _Try | None,
) -> tuple[_Try, Array]:
    """Solve with kernel values of this type, and say whether that was enough."""
    shape = shape._replace(itemsize=dtype.itemsize)
    plan = make_plan(settings.solver, shape, settings.memory, is_eager())
    kernel, sets = stop_gradient(examples.cast(dtype))
    gram = _gram(kernel, sets, dtype, tasks.subset is None and not plan.implicit_start, settings.memory)
    kernel_error, most_steps = gram.error(plan), min(plan.patience or settings.max_iter, settings.max_iter)
    limits = Limits(
        stop_gradient(settings.tol), np.int32(most_steps), np.finfo(dtype).eps.item() * kernel_error
    )
    todo = stop_gradient(tasks if earlier is None else _resumed(tasks, *earlier))
    outcome = solve_stack(gram, todo, limits, classes, shape, plan, settings.progress)

    error = rounding_error(dtype, kernel_error, outcome.beta, 1) + outcome.gradient_error
    stalled = outcome.info.status == Status.STALLED.value
    finished = outcome.info.converged | (~stalled & (most_steps == settings.max_iter))
    return (outcome, error), (finished & (error <= ERROR_IN_TOLERANCES * outcome.tolerance)).all()


def _shape(examples: Examples, tasks: Task) -> Shape:
    rows = examples.sets[0]
    parts, height = (1, bucket(len(rows))) if tasks.subset is None else tasks.subset.members.shape[1:]
    features, (problems, variables) = entries_per_row(rows), tasks.dual.lo.shape
    return Shape(
        problems,
        variables,
        height,
        parts,
        features,
        examples.dtype.itemsize,
        is_linear(examples.kernel, rows),
        functools.partial(coupled_share, examples.kernel, rows),
        isinstance(rows, SparseRows),
    )


def _gram(kernel: Kernel, sets: list[Array], dtype: np.dtype, may_compress: bool, memory: int) -> Gram:
    X = pad(sets[0], bucket(len(sets[0])))
    compressed = compress(X) if may_compress and len(X) > _MANY_ROWS else None
    return Gram(kernel, prepare(kernel, X, X if compressed is None else None, dtype, memory), compressed)


def _float32_surely_suffices(kernel: Kernel, settings: Settings) -> Array:
    """Whether the error would be small even with every coefficient on its bound."""
    if known(settings.box) is None:
        return False
    error = rounding_error(np.float32, 2 * kernel.largest_value, settings.box)
    return error <= ERROR_IN_TOLERANCES * settings.tol


def _resumed(tasks: Task, earlier: Outcome, error: Array) -> Task:
    """Coefficients whose decisions err by a whole margin, which is 1, make a worse start than the first."""
    first_start = 0 if tasks.start is None else tasks.start
    usable = (error < 1) | (earlier.info.status == Status.MAX_ITER.value)
    start = namespace(earlier, tasks).where(usable[:, None], earlier.beta, first_start)
    return tasks._replace(start=start, steps=earlier.info.iterations)


def _invalid_if_lost(duals: Dual, outcome: Outcome, error: Array) -> Outcome:
    xp, info = namespace(duals, outcome), outcome.info
    linear, movable = stop_gradient(duals.linear), duals.lo < duals.hi
    span = xp.where(movable, linear, -np.inf).max(1) - xp.where(movable, linear, np.inf).min(1)
    # Decisions are about as large as the linear term varies. Without one, they go by the
    # multipliers, of which a one-class SVM's decisions may be only a small share.
    size = xp.maximum(xp.where(span > 0, span / 2, abs(outcome.multipliers).max(1) / 1000), 1)
    lost = (error > _ERROR_OF_A_FAILURE * size) & (info.status != Status.MAX_ITER.value)
    status = xp.where(lost, Status.INVALID.value, info.status).astype(np.int32)
    info = info._replace(converged=info.converged & ~lost, status=status)
    return outcome._replace(beta=xp.where(lost[:, None], np.nan, outcome.beta), info=info)


def _with_derivatives(gram: Gram, tasks: Task, outcome: Outcome, settings: Settings) -> Outcome:
    inputs = (
        *cast_floats((tasks._replace(start=None), outcome), gram.data.dtype),
        outcome.info.converged.all(),
    )
    found = differentiable(gram.kernel, gram.data, *inputs, settings.zeros_stay, settings.memory)
    beta, multipliers, objective = cast_floats(found, np.float64)
    return outcome._replace(
        beta=beta, multipliers=multipliers, info=outcome.info._replace(objective=objective)
    )


def check_outcome(info: FitInfo, kernel: Kernel, settings: Settings, remedy: str = "lower C") -> None:
    """Raise or warn if a fit is known not to have converged."""
    shortfall = lambda: f"with a KKT gap of {info.gap:.3g}, too large for tol={settings.tol:g}."
    if ended_with(info, Status.INVALID):
        raise ValueError(
            undefined(kernel)
            if np.isnan(info.gap)
            else f"The values of {kernel} are too large for their differences: even float64's rounding would "
            f"swamp the decisions. Centre and scale the features, or {remedy}."
        )
    if ended_with(info, Status.MAX_ITER):
        advice = f"Raise it, {remedy}, or scale the features."
        warn_unconverged(f"The fit reached max_iter={settings.max_iter} {shortfall()} {advice}")
    if ended_with(info, Status.STALLED):
        warn_unconverged(f"The fit stalled {shortfall()} Raise tol, or scale the features.")
