"""From a learner's dual problems to checked, differentiable solutions."""

import functools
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
    pad,
)
from jkernels.checks import POSITIVE, iteration_cap, one_of, parameter
from jkernels.devices import on_cpu
from jkernels.float64 import exactly
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.matrices.budget import read_memory
from jkernels.matrices.gram import undefined
from jkernels.solvers.columns import Gram
from jkernels.solvers.digits import LARGE, Run, gram_of, in_enough_digits, is_resolved
from jkernels.solvers.dual_derivative import differentiable
from jkernels.solvers.merging import find_merge
from jkernels.solvers.problem import Dual
from jkernels.solvers.report import FitInfo, Status, combined, warn_unconverged
from jkernels.solvers.rounds import Outcome, Task
from jkernels.wide import holds_wide, rounded, summed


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
        count > LARGE
        and on_cpu()
        and is_eager(examples, dual, start, settings)
        and (merge := find_merge(summed(X) if examples.is_wide else X, dual))
    ):
        fewer = examples._replace(sets=[X[merge.leaders]], given=[examples.given[0][merge.leaders]])
        solution = _solve_padded(
            fewer, merge.problem(dual), None if start is None else merge.sums(start), valid, settings
        )
        return solution._replace(beta=exactly(functools.partial(merge.share, dual), solution.beta))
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

    Eagerly the results are NumPy arrays. They are `Wide` if the problem may have needed float64.
    """
    solver = one_of("solver", settings.solver, ("block", "full"))
    cap = 100_000 if solver == "full" else max(10_000_000, 100 * tasks.dual.lo.shape[1])
    cap = cap if settings.max_iter is None else iteration_cap("max_iter", settings.max_iter)
    tol, memory = parameter("tol", settings.tol, POSITIVE), read_memory(settings.memory)
    tasks = cast_floats(tasks, examples.dtype)
    kernel, (X,) = examples.kernel, rounded(examples.sets)
    if is_traced(X):
        tasks = tasks._replace(valid=tasks.valid & finite_rows(X).all())

    gram = gram_of(kernel, X, tasks, memory)
    outcomes = in_enough_digits(
        examples, gram, tasks, Run(classes, solver, cap, memory, settings.progress), tol
    )
    if is_traced(outcomes, gram, tasks):
        outcomes = _with_derivatives(examples, gram, tasks, outcomes, settings.zeros_stay, memory)

    info = combined(outcomes.info)
    if not is_traced(info):
        _complain(info, kernel, tol, cap)
    return DualSolution(outcomes.beta, outcomes.multipliers, cast_floats(info, examples.dtype))


def _with_derivatives(
    examples: Examples, gram: Gram, tasks: Task, outcomes: Outcome, zeros_stay: bool, memory: int
) -> Outcome:
    def attach(gram: Gram, tasks: Task, outcomes: Outcome) -> tuple[Array, Array, Array]:
        trusted = outcomes.info.converged.all() & is_resolved(gram, tasks, outcomes)
        return differentiable(gram.kernel, gram.data, tasks, outcomes, trusted, zeros_stay, memory)

    def attach_to_rows(
        kernel: Kernel, X: Array, tasks: Task, outcomes: Outcome
    ) -> tuple[Array, Array, Array]:
        return attach(gram_of(kernel, X, tasks, memory), tasks, outcomes)

    if (examples := examples.widened_if_unbounded()).is_wide or holds_wide(outcomes):
        found = exactly(attach_to_rows, examples.kernel, examples.widened().sets[0], tasks, outcomes)
    else:
        found = attach(gram, tasks, outcomes)
    info = outcomes.info._replace(objective=rounded(found[2]))
    return outcomes._replace(beta=found[0], multipliers=found[1], info=info)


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
