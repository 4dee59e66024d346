"""A batch of dual problems in compiled pieces: `begin`, then `advance` until all are solved.

A step moves two variables, and a round solves one block of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jkernels.matrices.features import Features
from jkernels.runtime.arrays import Array, PyTree, fetch, take
from jkernels.runtime.compiling import compiled
from jkernels.runtime.loops import at_most
from jkernels.runtime.shards import by_rows
from jkernels.solvers.dual import blocks, full, implicit
from jkernels.solvers.dual.cache import ColumnCache, sum_of_rows
from jkernels.solvers.dual.columns import Columns, Gram, Subset, examples_of
from jkernels.solvers.dual.plan import Plan
from jkernels.solvers.dual.problem import (
    ERROR_IN_TOLERANCES,
    Dual,
    Iterate,
    anchors,
    feasible_near,
    kkt_gap,
    objective,
    tolerance,
)
from jkernels.solvers.report import FitInfo, Status


class Task(NamedTuple):
    """One problem of a stack."""

    dual: Dual
    subset: Subset | None
    start: Array | None  # None means β = 0, which must then be feasible.
    steps: Array  # This many have been taken already.


class Limits(NamedTuple):
    tol: Array
    max_iter: Array
    kernel_error: Array  # A kernel value errs by about this much, and so a decision by ‖β‖ times it.


class Outcome(NamedTuple):
    beta: Array
    multipliers: Array
    anchors: Array
    tolerance: Array
    gradient_error: Array
    info: FitInfo


def begin(gram: Gram, batch: Task, limits: Limits, plan: Plan) -> Iterate:
    """The first state, at a feasible point."""
    if batch.start is not None:
        batch = batch._replace(start=_feasible(batch.dual, batch.start))
    if plan.implicit_start:
        batch = _by_implicit_steps(gram, batch, limits, plan)
    return _first_states(gram, batch, plan)


def _by_implicit_steps(gram: Gram, batch: Task, limits: Limits, plan: Plan) -> Task:
    """The batch, with starts that are all but solutions. A lone problem's loop can be interrupted."""
    if plan.batch > 1:
        return _implicit_side_by_side(gram, batch, limits, plan)
    task = take(fetch(batch), 0)
    return jax.tree.map(lambda leaf: leaf[None], fetch(_implicit_start(gram, task, limits, plan)))


def _implicit_start(gram: Gram, task: Task, limits: Limits, plan: Plan) -> Task:
    return _started_at(task, implicit.ascend(_low_rank(gram, task, limits, plan), task.start))


@compiled(static_argnames="plan")
def _implicit_side_by_side(gram: Gram, batch: Task, limits: Limits, plan: Plan) -> Task:
    return jax.vmap(lambda task: _implicit_start(gram, task, limits, plan))(batch)


@compiled(static_argnames="plan")
def _low_rank(gram: Gram, task: Task, limits: Limits, plan: Plan) -> implicit.LowRank:
    examples = examples_of(gram.data, task.subset)
    most = jnp.minimum(limits.max_iter - task.steps, implicit.MOST_ITERATIONS)
    return implicit.LowRank(Features(gram.kernel), examples, task.dual, limits.tol, most, plan.memory)


@compiled
def _started_at(task: Task, near: implicit.State) -> Task:
    start = feasible_near(task.dual, jnp.nan_to_num(near.beta), rescale=False)
    return task._replace(start=start, steps=task.steps + near.iterations)


_feasible = compiled(jax.vmap(feasible_near))


@compiled(static_argnames="plan")
def _first_states(gram: Gram, batch: Task, plan: Plan) -> Iterate:
    def first(task: Task) -> Iterate:
        dual = task.dual
        columns = Columns(gram, task.subset, dual, plan)
        K = columns.whole() if plan.stores_gram else None
        beta, gradient = jnp.zeros_like(dual.linear), dual.linear
        if task.start is not None:
            beta = task.start
            gradient -= columns.times(beta) if K is None else sum_of_rows(K, beta)
        if K is None:
            scratch: PyTree = blocks.no_block_yet(len(beta), plan, gram.data.dtype)
        else:
            scratch = (
                full.at_rest(dual, K.astype(beta.dtype), beta, gradient)
                if plan.plain_ascent
                else blocks.one_block(K)
            )
        valid = dual.is_valid() & jnp.isfinite(gram.data.diagonal).all()
        gradient = jnp.where(valid, gradient, jnp.nan)
        return Iterate(beta, gradient, task.steps, jnp.bool(False), jnp.zeros((), beta.dtype), scratch)

    return _side_by_side(first, plan)(batch)


@compiled(static_argnames=("plan",), donate_argnames=("states", "cache"))
def advance(
    gram: Gram | None,
    duals: Dual,
    subsets: Subset | None,
    states: Iterate,
    cache: ColumnCache | None,
    limits: Limits,
    rounds: Array,
    plan: Plan,
) -> tuple[tuple[Iterate, ColumnCache | None, Outcome], Array]:
    """At most `rounds` more rounds, and whether any problem is still unsolved.

    `gram` is None if the states hold the whole matrix. One compiled solver then serves every kernel.
    """

    def one(dual: Dual, subset: Subset | None, state: Iterate) -> tuple[Iterate, Outcome, Array]:
        nonlocal cache  # Only a batch of one has a cache.
        dual = dual.map_variables(by_rows)
        tolerance_at = lambda state: tolerance(dual, state.beta, state.gradient, limits.tol)

        def enough(state: Iterate) -> Array:
            """If rounding puts the tolerance out of reach, the last steps would only chase noise."""
            tol, error = tolerance_at(state), limits.kernel_error * jnp.linalg.norm(state.beta)
            return jnp.where(error <= ERROR_IN_TOLERANCES * tol, tol, 4 * error)

        def unfinished(state: Iterate) -> Array:
            unsolved = kkt_gap(dual, state.beta, state.gradient) > enough(state)
            return unsolved & ~state.stalled & (state.steps < limits.max_iter)

        if plan.plain_ascent:
            state = at_most(rounds, lambda state: full.step(dual, state), unfinished, state)
        else:
            columns = None if gram is None else Columns(gram, subset, dual, plan)

            def one_round(state: Iterate) -> Iterate:
                # Under `vmap`, finished problems sit through the others' rounds, and should take no steps.
                idle = plan.batch > 1 and ~unfinished(state)
                steps_left = jnp.where(idle, 0, limits.max_iter - state.steps)
                return blocks.one_round(dual, columns, plan.loop, state, enough(state), steps_left)

            state = at_most(rounds, one_round, unfinished, _with_cache(state, cache))
            state, cache = _with_cache(state, None), state.scratch.cache
        return state, conclude(dual, state, limits.tol, limits.max_iter), unfinished(state)

    states, outcomes, unfinished = _side_by_side(one, plan)(duals, subsets, states)
    return (states, cache, outcomes), unfinished.any()


def _with_cache(state: Iterate, cache: ColumnCache | None) -> Iterate:
    return state._replace(scratch=state.scratch._replace(cache=cache))


def _side_by_side(function: Callable[..., PyTree], plan: Plan) -> Callable[..., PyTree]:
    """`vmap`, but for a batch of one, whose loops would then needlessly mask their state."""
    if plan.batch > 1:
        return jax.vmap(function)
    return lambda *batch: jax.tree.map(lambda leaf: leaf[None], function(*take(batch, 0)))


def conclude(dual: Dual, state: Iterate, tol: Array, max_iter: Array, settled: Array = True) -> Outcome:
    beta, gradient = state.beta, state.gradient
    gap, tol = kkt_gap(dual, beta, gradient), tolerance(dual, beta, gradient, tol)
    converged = settled & (gap <= tol)
    status = jnp.where(state.steps >= max_iter, Status.MAX_ITER.value, Status.STALLED.value)
    status = jnp.where(
        jnp.isnan(gap), Status.INVALID.value, jnp.where(converged, Status.CONVERGED.value, status)
    )
    info = FitInfo(converged, state.steps, status.astype(jnp.int32), gap, objective(dual, beta, gradient))
    beta, weights = (
        jnp.where(jnp.isnan(gap), jnp.nan, each) for each in (beta, anchors(dual, beta, gradient))
    )
    return Outcome(beta, dual.group_sums(weights * gradient), weights, tol, state.gradient_error, info)
