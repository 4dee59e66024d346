"""Solving dual problems in float32, and going on in float64 if its rounding would blur the decisions."""

import functools
import math
from typing import NamedTuple

import numpy as np
from jax import lax

from jkernels.arrays import Array, bucket, cast_floats, is_traced, namespace, pad, to_host
from jkernels.float64 import in_float64
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.kernels.rounding import is_blurred
from jkernels.matrices.distances import rounding, tolerance
from jkernels.matrices.prepared import Prepared, prepare
from jkernels.matrices.sparsity import compress
from jkernels.solvers.columns import Gram
from jkernels.solvers.driver import solve_stack
from jkernels.solvers.report import Status
from jkernels.solvers.rounds import Outcome, Shared, Task
from jkernels.sparse import stored_values
from jkernels.wide import LEAST, in_parts, rounded

LARGE = 4096  # rows, from which it pays to look for zeros and repeats
_MOST_NOISE = 3  # in multiples of tol, past which a fit goes on in float64
# As shares of the decisions' size:
_DROWNING_NOISE, _MOST_NOISE_FOR_DERIVATIVES = 1 / 4, 1 / 32


class Run(NamedTuple):
    """What is static about a solve."""

    classes: int
    solver: str
    max_iter: int
    memory: int
    progress: bool


def gram_of(kernel: Kernel, X: Array, tasks: Task, memory: int) -> Gram:
    X = pad(X, bucket(len(X)))
    compressed = compress(X) if tasks.subset is None and len(X) > LARGE else None
    return Gram(
        kernel, prepare(kernel, X, X if compressed is None else None, tasks.dual.lo.dtype, memory), compressed
    )


def in_enough_digits(examples: Examples, gram: Gram, tasks: Task, run: Run, tol: Array) -> Outcome:
    """`gram` is of the rounded examples. Nothing here is differentiable."""
    if is_traced(gram, tasks, tol):  # under `grad` alone, this leaves plain values
        gram, tasks, tol = lax.stop_gradient((gram, tasks, tol))
    features = math.prod(stored_values(rounded(examples.sets[0])).shape[1:])

    def finish(kernel: Kernel, X: Array, tasks: Task, tol: Array, earlier_steps: Array) -> Outcome:
        gram = gram_of(kernel, X, tasks, run.memory)
        holdable = LEAST * abs(gram.data.diagonal).max() <= tol / 100  # a vast kernel has tiny coefficients
        tasks = tasks._replace(valid=tasks.valid & (holdable if is_traced(holdable) else to_host(holdable)))
        return _in_parts(_attempt(gram, tasks, features, run, tol, earlier_steps)[0])

    blurred = is_blurred(examples.sets)
    if not is_traced(blurred) and blurred:
        return in_float64(finish, gram.kernel, examples.sets[0], tasks, tol, np.int32(0))
    unblurred = tasks._replace(valid=tasks.valid & ~blurred)
    outcomes, beta, noise = _attempt(gram, unblurred, features, run, tol, 0)
    steps = outcomes.info.iterations
    # A traced fit would have to compile its second solve, needed or not.
    if not examples.can_widen or (is_traced(noise) and examples.kernel.is_bounded and not examples.is_wide):
        return outcomes
    noisy = noise * _roughness(gram.data, features) > _MOST_NOISE * tol
    needed = blurred | (noisy & (steps < run.max_iter)).any()
    if not is_traced(needed) and not needed:
        return outcomes
    xp, otherwise = namespace(beta, tasks), 0 if tasks.start is None else tasks.start
    # Any worse is no start, and could make even float64 drift.
    tasks = tasks._replace(start=xp.where(noise.max() < 1, beta, otherwise))
    inputs = gram.kernel, examples.widened().sets[0], tasks, tol, steps
    if not is_traced(needed):
        return in_float64(finish, *inputs)

    def finish_if(needed: Array, outcomes: Outcome, *inputs: Array) -> Outcome:
        return lax.cond(needed, functools.partial(finish, *inputs), functools.partial(_in_parts, outcomes))

    return in_float64(finish_if, needed, outcomes, *inputs)


def is_resolved(gram: Gram, tasks: Task, outcomes: Outcome) -> Array:
    """Whether the working type has digits enough for a derivative."""
    noise = _noise(*lax.stop_gradient((gram.data, tasks, outcomes.beta)))
    return (noise <= _MOST_NOISE_FOR_DERIVATIVES * _size(outcomes, tasks)).all()


def _attempt(
    gram: Gram, tasks: Task, features: int, run: Run, tol: Array, earlier_steps: Array
) -> tuple[Outcome, Array, Array]:
    """The outcomes, void where noise nears the size of the decisions; then β as found, and that noise."""
    shared = Shared(gram, namespace(tol).asarray(tol, gram.data.dtype), np.asarray(run.max_iter, np.int32))
    outcomes = solve_stack(shared, tasks, run.classes, features, run.solver, run.memory, run.progress)
    noise, info = _noise(gram.data, tasks, outcomes.beta) + outcomes.drift, outcomes.info
    xp = namespace(noise)
    drowned = (noise > _DROWNING_NOISE * _size(outcomes, tasks)) & (info.status != Status.MAX_ITER.value)
    info = info._replace(
        converged=info.converged & ~drowned,
        iterations=info.iterations + earlier_steps,
        status=xp.where(drowned, Status.INVALID.value, info.status).astype(np.int32),
    )
    beta = xp.where(drowned[:, None], np.nan, outcomes.beta)
    return outcomes._replace(beta=beta, info=info), outcomes.beta, noise


def _in_parts(outcomes: Outcome) -> Outcome:
    wide = {"beta": in_parts(outcomes.beta), "multipliers": in_parts(outcomes.multipliers)}
    with np.errstate(over="ignore"):
        return cast_floats(outcomes, np.float32)._replace(**wide)


def _size(outcomes: Outcome, tasks: Task) -> Array:
    xp = namespace(outcomes, tasks)
    linear = xp.where(tasks.dual.lo < tasks.dual.hi, abs(tasks.dual.linear), 0)
    return xp.maximum(linear.max(1), xp.maximum(abs(outcomes.multipliers).max(1) / 1000, 1))


def _noise(data: Prepared, tasks: Task, beta: Array) -> Array:
    """For each problem, about how far the kernel's least rounding moves a typical row's decision."""
    diagonal = data.diagonal if is_traced(data) else to_host(data.diagonal)
    xp = namespace(diagonal, tasks, beta)
    sizes = abs(xp.asarray(diagonal))
    rows = tasks.dual.rows if tasks.subset is None else tasks.subset.members.reshape(len(beta), -1)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = xp.sqrt((beta**2 * (sizes[None] if rows is None else sizes[rows])).sum(1))
        return float(np.finfo(sizes.dtype).eps) / 2 * xp.sqrt(sizes.mean()) * spread


def _roughness(data: Prepared, features: int) -> Array:
    """How many times the least rounding a typical kernel value has, as it comes from a long product."""
    eps = float(np.finfo(data.dtype).eps)
    if data.blur is None:  # a dot product, whose rounding a power magnifies
        return 3 * rounding(features, data.dtype) / eps
    blur = data.blur if is_traced(data) else to_host(data.blur)
    xp = namespace(blur)
    return xp.maximum(xp.fmin(blur, tolerance(data.dtype)).mean() / eps / 2, 1)
