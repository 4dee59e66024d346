"""A batch of dual problems in compiled pieces: `begin`, then `advance` until all are solved."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jkernels.runtime.arrays import Array, PyTree, take
from jkernels.runtime.compiling import compiled
from jkernels.runtime.loops import at_most
from jkernels.runtime.shards import by_rows
from jkernels.solvers.dual import blocks, full
from jkernels.solvers.dual.cache import ColumnCache, sum_of_rows
from jkernels.solvers.dual.columns import Columns, Gram, Subset
from jkernels.solvers.dual.plan import Plan
from jkernels.solvers.dual.problem import Dual, Iterate, anchors, feasible_near, kkt_gap, objective, tolerance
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
    least_error: Array  # Every kernel value may err by this much, so a gap below ‖β‖ times it means nothing.


class Outcome(NamedTuple):
    beta: Array
    multipliers: Array
    anchors: Array
    tolerance: Array
    gradient_error: Array
    info: FitInfo


def begin(gram: Gram, batch: Task, plan: Plan) -> Iterate:
    beta = None if batch.start is None else _feasible(batch.dual, batch.start)
    return _first_states(gram, batch._replace(start=beta), plan)


_feasible = compiled(jax.vmap(feasible_near))


@compiled(static_argnames="plan")
def _first_states(gram: Gram, batch: Task, plan: Plan) -> Iterate:
    def first(task: Task) -> Iterate:
        dual = task.dual
        columns = Columns(gram, task.subset, dual, plan)
        K = columns.whole() if plan.whole else None
        beta, gradient = jnp.zeros_like(dual.linear), dual.linear
        if task.start is not None:
            beta = task.start
            gradient -= columns.times(beta) if K is None else sum_of_rows(K, beta)
        if K is None:
            scratch: PyTree = blocks.no_block_yet(len(beta), plan, gram.data.dtype)
        else:
            scratch = (
                full.at_rest(dual, K.astype(beta.dtype), beta, gradient) if plan.full else blocks.one_block(K)
            )
        # A traced argument that was out of range has left a NaN in the problem.
        valid = (
            (dual.lo <= dual.hi).all()
            & jnp.isfinite(dual.total).all()
            & jnp.isfinite(gram.data.diagonal).all()
        )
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

        def unfinished(state: Iterate) -> Array:
            enough = jnp.maximum(tolerance_at(state), limits.least_error * jnp.linalg.norm(state.beta))
            unsolved = kkt_gap(dual, state.beta, state.gradient) > enough
            return unsolved & ~state.stalled & (state.steps < limits.max_iter)

        if plan.full:
            state = at_most(rounds, lambda state: full.step(dual, state), unfinished, state)
        else:
            columns = None if gram is None else Columns(gram, subset, dual, plan)

            def one_round(state: Iterate) -> Iterate:
                # Under `vmap`, finished problems sit through the others' rounds, and should take no steps.
                idle = plan.batch > 1 and ~unfinished(state)
                steps_left = jnp.where(idle, 0, limits.max_iter - state.steps)
                return blocks.one_round(dual, columns, plan.loop, state, tolerance_at(state), steps_left)

            state = at_most(rounds, one_round, unfinished, _with_cache(state, cache))
            state, cache = _with_cache(state, None), state.scratch.cache
        return state, _conclude(dual, state, tolerance_at(state), limits.max_iter), unfinished(state)

    states, outcomes, unfinished = _side_by_side(one, plan)(duals, subsets, states)
    return (states, cache, outcomes), unfinished.any()


def _with_cache(state: Iterate, cache: ColumnCache | None) -> Iterate:
    return state._replace(scratch=state.scratch._replace(cache=cache))


def _side_by_side(function: Callable[..., PyTree], plan: Plan) -> Callable[..., PyTree]:
    """`vmap`, but for a batch of one, whose loops would then needlessly mask their state."""
    if plan.batch > 1:
        return jax.vmap(function)
    return lambda *batch: jax.tree.map(lambda leaf: leaf[None], function(*take(batch, 0)))


def _conclude(dual: Dual, state: Iterate, tol: Array, max_iter: Array) -> Outcome:
    beta, gradient = state.beta, state.gradient
    gap = kkt_gap(dual, beta, gradient)
    status = jnp.where(state.steps >= max_iter, Status.MAX_ITER.value, Status.STALLED.value)
    status = jnp.where(
        jnp.isnan(gap), Status.INVALID.value, jnp.where(gap <= tol, Status.CONVERGED.value, status)
    )
    info = FitInfo(gap <= tol, state.steps, status.astype(jnp.int32), gap, objective(dual, beta, gradient))
    beta, weights = (
        jnp.where(jnp.isnan(gap), jnp.nan, each) for each in (beta, anchors(dual, beta, gradient))
    )
    return Outcome(beta, dual.group_sums(weights * gradient), weights, tol, state.gradient_error, info)
