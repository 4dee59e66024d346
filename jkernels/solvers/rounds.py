"""A batch of dual problems in compiled pieces: `begin`, then `advance` until all are solved."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jkernels.arrays import Array, PyTree, cast_floats, take
from jkernels.matrices.cache import ColumnCache, sum_of_rows
from jkernels.shards import by_rows
from jkernels.solvers import blocks, full
from jkernels.solvers.columns import Columns, Gram, Subset
from jkernels.solvers.plan import Plan
from jkernels.solvers.problem import Dual, Iterate, anchors, feasible_near, kkt_gap, objective
from jkernels.solvers.report import FitInfo, Status


class Outcome(NamedTuple):
    beta: Array
    multipliers: Array
    anchors: Array
    drift: Array
    info: FitInfo


class Task(NamedTuple):
    """One problem of a stack."""

    dual: Dual
    subset: Subset | None
    start: Array | None  # None for β = 0, which must then be feasible
    valid: Array  # False if traced arguments were out of range


class Shared(NamedTuple):
    """What the problems of a stack have in common."""

    gram: Gram
    tol: Array
    max_iter: Array


def begin(gram: Gram, batch: Task, plan: Plan) -> Iterate:
    beta = None if batch.start is None else _feasible(batch.dual, batch.start)
    return _first_state(gram, batch._replace(start=beta), plan)


@jax.jit
@jax.vmap
def _feasible(dual: Dual, start: Array) -> Array:
    return feasible_near(*cast_floats((dual, start), jnp.float64))


@functools.partial(jax.jit, static_argnames="plan")
def _first_state(gram: Gram, batch: Task, plan: Plan) -> Iterate:
    def first(task: Task) -> Iterate:
        dual = cast_floats(task.dual, jnp.float64)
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
                full.at_rest(dual, K.astype(jnp.float64), beta, gradient)
                if plan.full
                else blocks.one_block(K)
            )
        valid, zero = task.valid & jnp.isfinite(gram.data.diagonal).all(), jnp.int32(0)
        return Iterate(
            beta,
            jnp.where(valid, gradient, jnp.nan),
            zero,
            zero,
            jnp.bool(False),
            jnp.zeros((), beta.dtype),
            scratch,
        )

    return _side_by_side(first, plan)(batch)


def advance(
    shared: Shared, batch: Task, states: Iterate, cache: ColumnCache | None, rounds: Array, plan: Plan
) -> tuple[Iterate, ColumnCache | None, Outcome]:
    """At most `rounds` more rounds. With its Gram matrix stored, one compiled solver serves every kernel."""
    gram, subset = (None, None) if plan.whole else (shared.gram, batch.subset)
    return _rounds(gram, batch.dual, subset, states, cache, shared.tol, shared.max_iter, rounds, plan)


@functools.partial(jax.jit, static_argnames="plan", donate_argnames=("states", "cache"))
def _rounds(
    gram: Gram | None,
    duals: Dual,
    subsets: Subset | None,
    states: Iterate,
    cache: ColumnCache | None,
    tol: Array,
    max_iter: Array,
    rounds: Array,
    plan: Plan,
) -> tuple[Iterate, ColumnCache | None, Outcome]:
    tol = tol.astype(jnp.float64)

    def one(dual: Dual, subset: Subset | None, state: Iterate) -> tuple[Iterate, Outcome]:
        nonlocal cache  # only a batch of one has a cache
        dual, first_round = cast_floats(dual, jnp.float64), state.rounds
        dual = by_rows(dual._replace(total=None))._replace(total=dual.total)

        def keep_going(state: Iterate) -> Array:
            unfinished = (kkt_gap(dual, state.beta, state.gradient) > tol) & ~state.stalled
            return unfinished & (state.steps < max_iter) & (state.rounds - first_round < rounds)

        if plan.full:
            state = full.ascend(dual, state, keep_going)
        else:
            columns = None if gram is None else Columns(gram, subset, dual, plan)
            if cache is not None and subset is not None and not plan.shares_columns:
                cache = cache.emptied_if(state.rounds == 0)
            state = state._replace(scratch=state.scratch._replace(cache=cache))
            state = blocks.ascend(dual, columns, plan.loop, state, keep_going, tol, max_iter)
            state, cache = state._replace(scratch=state.scratch._replace(cache=None)), state.scratch.cache
        return state, cast_floats(_conclude(dual, state, tol), duals.lo.dtype)

    states, outcomes = _side_by_side(one, plan)(duals, subsets, states)
    return states, cache, outcomes


def _side_by_side(function: Callable[..., PyTree], plan: Plan) -> Callable[..., PyTree]:
    """`vmap`, but for a batch of one, whose loops would then needlessly mask their state."""
    if plan.batch > 1:
        return jax.vmap(function)
    return lambda *batch: jax.tree.map(lambda leaf: leaf[None], function(*take(batch, 0)))


def _conclude(dual: Dual, state: Iterate, tol: Array) -> Outcome:
    beta, gradient = state.beta, state.gradient
    gap = kkt_gap(dual, beta, gradient)
    status = jnp.where(state.stalled, int(Status.STALLED), int(Status.MAX_ITER))
    status = jnp.where(
        jnp.isnan(gap), int(Status.INVALID), jnp.where(gap <= tol, int(Status.CONVERGED), status)
    )
    info = FitInfo(gap <= tol, state.steps, status.astype(jnp.int32), gap, objective(dual, beta, gradient))
    weights = jnp.where(jnp.isnan(gap), jnp.nan, anchors(dual, beta, gradient))
    return Outcome(
        jnp.where(jnp.isnan(gap), jnp.nan, beta),
        dual.group_sums(weights * gradient),
        weights,
        state.drift,
        info,
    )
