"""Running the dual solvers: one problem or a stack of them, eagerly or traced."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import (
    Array,
    PyTree,
    cast_floats,
    is_eager,
    is_traced,
    length,
    split,
    take,
    to_device,
    to_host,
)
from jkernels.matrices.cache import ColumnCache, empty_cache, sum_of_rows
from jkernels.matrices.prepared import Prepared
from jkernels.progress import progress_bar
from jkernels.shards import by_rows
from jkernels.solvers import blocks, full
from jkernels.solvers.columns import Columns, Gram, Subset
from jkernels.solvers.plan import Plan, Shape, make_plan
from jkernels.solvers.problem import Dual, Iterate, anchors, feasible_near, kkt_gap, objective
from jkernels.solvers.report import FitInfo, Status
from jkernels.threads import in_threads

_SECONDS_PER_CALL = 0.25  # Ctrl-C takes effect between compiled calls
_ROUNDS_IN_STEP = 16
_FOREVER = np.int32(2**31 - 1)


class Outcome(NamedTuple):
    beta: Array
    multipliers: Array
    anchors: Array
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


def solve_stack(
    shared: Shared, tasks: Task, classes: int, features: int, solver: str, memory: int, progress: bool
) -> Outcome:
    """Solve each task, where every leaf of `tasks` has a leading axis. Nothing here is differentiable."""
    rows, dtype = length(shared.gram.data), shared.gram.data.dtype
    parts, height = (1, rows) if tasks.subset is None else tasks.subset.members.shape[1:]
    shape = Shape(*tasks.dual.lo.shape, height, parts, features, dtype.itemsize)  # type: ignore[call-arg]
    if is_traced(shared, tasks):  # under `grad` alone, this leaves plain values
        shared, tasks = lax.stop_gradient((shared, tasks))
    eager = is_eager(shared, tasks)
    plan = make_plan(solver, shape, memory, eager)
    piece = (height, classes * rows) if plan.shares_columns else (parts * height, rows)
    cache = (plan.slots, *piece, dtype) if plan.slots else None
    if eager:
        return _solve_in_pieces(shared, to_host(tasks), plan, cache, progress)
    return _solve_at_once(shared, tasks, plan, cache)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _solve_at_once(shared: Shared, tasks: Task, plan: Plan, cache_shape: Any) -> Outcome:
    # Under the user's `vmap` fits run in turn: each stops when it is done, and one cache is alive.
    @jax.custom_batching.sequential_vmap
    def solve(shared: Shared, tasks: Task) -> Outcome:
        def solve_batch(cache: ColumnCache | None, batch: Task) -> tuple[ColumnCache | None, Outcome]:
            state = _begin(shared.gram, batch, plan)
            _, cache, solution = _advance(shared, batch, state, cache, _FOREVER, plan)
            return cache, solution

        with jax.enable_x64():
            cache = cache_shape and empty_cache(*cache_shape)
            return lax.scan(solve_batch, cache, split(tasks, plan.batch))[1]

    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: length(tasks)], solve(shared, tasks))


def _solve_in_pieces(shared: Shared, tasks: Task, plan: Plan, cache_shape: Any, progress: bool) -> Outcome:
    """The same rounds, in calls short enough to interrupt. Where the calls end changes no result."""
    batches, solved = split(tasks, plan.batch), itertools.count(plan.batch, plan.batch)
    many, with_parts = length(batches) > 1, _part_finder(shared, tasks, plan)

    def solve(indices: range) -> Iterator[list[Outcome]]:
        cache = cache_shape and to_device(empty_cache(*cache_shape))
        rounds, solutions = 1, []
        for index in indices:
            batch = take(batches, index)
            state, running, own = _begin(shared.gram, batch, plan), True, with_parts(batch)
            while running:
                started = time.perf_counter()
                state, cache, solution = _advance(own, batch, state, cache, np.int32(rounds), plan)
                info = to_host(jax.block_until_ready(solution.info))  # this wait hears Ctrl-C
                running = ((info.status == Status.MAX_ITER) & (info.iterations < shared.max_iter)).any()
                if running and jax.process_count() > 1:  # all must make the same calls, whatever their clocks
                    rounds = _ROUNDS_IN_STEP
                elif running:
                    rounds = max(
                        int(rounds * min(_SECONDS_PER_CALL / (time.perf_counter() - started), 16)), 1
                    )
                else:
                    solutions.append(to_host(solution._replace(info=info)))
                if not (many and running):
                    report(
                        min(next(solved), length(tasks)) if many else info.iterations.sum(),
                        gap=info.gap.max(),
                    )
                yield solutions

    bar = progress_bar(progress, "pairs", length(tasks)) if many else progress_bar(progress, "steps")
    with jax.enable_x64(), bar as report:
        shares = [range(first, length(batches), plan.workers) for first in range(plan.workers)]
        by_worker = in_threads(list(map(solve, shares)), plan.workers)
    solutions = [by_worker[index % plan.workers][index // plan.workers] for index in range(length(batches))]
    return take(jax.tree.map(lambda *leaves: np.concatenate(leaves), *solutions), slice(length(tasks)))


def _part_finder(shared: Shared, tasks: Task, plan: Plan) -> Callable[[Task], Shared]:
    """Gathering a class's wide examples costs a fifth of a solve, so its pairs share one copy."""
    if tasks.subset is None or not (plan.slots and plan.shares_columns):
        return lambda _: shared
    data, (classes, members) = shared.gram.data, tasks.subset
    rows_of = dict(zip(classes.ravel().tolist(), members.reshape(classes.size, -1), strict=True))

    @functools.lru_cache(max(2 * length(data) // members.shape[-1], 2))
    def part(label: int) -> Prepared:
        return jax.jit(take)(data, rows_of[label])

    def with_parts(batch: Task) -> Shared:
        assert batch.subset is not None
        return shared._replace(
            gram=shared.gram._replace(parts=list(map(part, batch.subset.classes[0].tolist())))
        )

    return with_parts


def _begin(gram: Gram, batch: Task, plan: Plan) -> Iterate:
    beta = None if batch.start is None else _feasible(batch.dual, batch.start)
    return _first_state(gram, batch._replace(start=beta), plan)


@jax.jit
@jax.vmap
def _feasible(dual: Dual, start: Array) -> Array:
    return feasible_near(*cast_floats((dual, start), jnp.float64))


@functools.partial(jax.jit, static_argnames="plan")
def _first_state(gram: Gram, batch: Task, plan: Plan) -> Iterate:
    def begin(task: Task) -> Iterate:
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
        return Iterate(beta, jnp.where(valid, gradient, jnp.nan), zero, zero, jnp.bool(False), scratch)

    return _side_by_side(begin, plan)(batch)


def _advance(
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

    def advance(dual: Dual, subset: Subset | None, state: Iterate) -> tuple[Iterate, Outcome]:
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

    states, outcomes = _side_by_side(advance, plan)(duals, subsets, states)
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
        jnp.where(jnp.isnan(gap), jnp.nan, beta), dual.group_sums(weights * gradient), weights, info
    )
