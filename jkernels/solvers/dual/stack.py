"""Running a stack of dual problems: eagerly in threads, or traced as one loop."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.matrices.prepared import Prepared
from jkernels.runtime.arrays import apart, fetch, length, size_in_bytes, split, take, to_device
from jkernels.runtime.compiling import compiled
from jkernels.runtime.loops import Watch, drive
from jkernels.runtime.progress import progress_bar
from jkernels.runtime.threads import in_parallel
from jkernels.runtime.tracing import is_eager
from jkernels.solvers.dual.cache import ColumnCache, empty_cache, untouched
from jkernels.solvers.dual.columns import Gram
from jkernels.solvers.dual.plan import Plan, Shape
from jkernels.solvers.dual.rounds import Limits, Outcome, Task, advance, begin


def solve_stack(
    gram: Gram, tasks: Task, limits: Limits, classes: int, shape: Shape, plan: Plan, progress: bool
) -> Outcome:
    """Solve each task, where every leaf of `tasks` has a leading axis."""
    rows, dtype, height, parts = length(gram.data), gram.data.dtype, shape.height, shape.parts
    column = (height, classes * rows) if plan.shares_columns else (parts * height, rows)
    cache_shape = (plan.slots, *column, dtype) if plan.slots else None
    if is_eager():
        return _in_threads(gram, fetch(tasks), limits, plan, cache_shape, progress)
    return _in_one_loop(gram, tasks, limits, plan, cache_shape)


def _solve_batch(
    gram: Gram, batch: Task, cache: ColumnCache | None, limits: Limits, plan: Plan, watch: Watch | None = None
) -> tuple[ColumnCache | None, Outcome]:
    states = begin(gram, batch, limits, plan)
    if cache is not None and batch.subset is not None and not plan.shares_columns:
        cache = cache.emptied()
    problem = (None, batch.dual, None) if plan.stores_gram else (gram, batch.dual, batch.subset)
    more_rounds = lambda carry, rounds: advance(*problem, *carry[:2], limits, rounds, plan)
    return drive(more_rounds, (states, cache, None), watch)[1:]


@compiled(static_argnums=(3, 4))
def _in_one_loop(gram: Gram, tasks: Task, limits: Limits, plan: Plan, cache_shape: Any) -> Outcome:
    # Under the user's `vmap` fits run in turn: each stops when it is done, and one cache is alive.
    @jax.custom_batching.sequential_vmap
    def solve(gram: Gram, tasks: Task, limits: Limits) -> Outcome:
        next_batch = lambda cache, batch: _solve_batch(gram, batch, cache, limits, plan)
        return lax.scan(
            next_batch,
            cache_shape and empty_cache(*cache_shape, allocate=jnp.zeros),
            split(tasks, plan.batch),
        )[1]

    return jax.tree.map(
        lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: length(tasks)], solve(gram, tasks, limits)
    )


def _in_threads(
    gram: Gram, tasks: Task, limits: Limits, plan: Plan, cache_shape: Any, progress: bool
) -> Outcome:
    batches, solved = split(tasks, plan.batch), itertools.count(plan.batch, plan.batch)
    outcomes: list[Any] = [None] * length(batches)
    many, gram_for = len(outcomes) > 1, _part_finder(gram, tasks, plan)

    def show_steps(carry: tuple[Any, Any, Outcome]) -> None:
        info = fetch(carry[2].info)
        report(info.iterations.sum(), gap=info.gap.max())

    def solve_share(first: int) -> None:
        cache = cache_shape and to_device(empty_cache(*cache_shape, allocate=untouched))
        for index in range(first, len(outcomes), plan.workers):
            batch, watch = take(batches, index), show_steps if report and not many else None
            cache, outcome = _solve_batch(gram_for(batch), batch, cache, limits, plan, watch)
            outcomes[index] = fetch(outcome)
            if report and many:
                report(min(next(solved), length(tasks)), gap=outcomes[index].info.gap.max())

    with progress_bar(progress, "pairs" if many else "steps", length(tasks) if many else None) as report:
        in_parallel(solve_share, range(plan.workers), plan.workers)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: length(tasks)], *outcomes)


_take = compiled(take)


def _part_finder(gram: Gram, tasks: Task, plan: Plan) -> Callable[[Task], Gram]:
    """Gathering a class's wide examples costs a fifth of a solve, so its pairs share one copy."""
    if tasks.subset is None or not (plan.slots and plan.shares_columns):
        return lambda _: gram
    data, (classes, members) = gram.data, tasks.subset
    rows_of = dict(zip(classes.ravel().tolist(), members.reshape(classes.size, -1), strict=True))
    bytes_of_a_part = size_in_bytes(apart(data)[0]) // length(data) * members.shape[-1]

    @functools.lru_cache(max(min(2 * size_in_bytes(data), plan.memory // 2) // bytes_of_a_part, 2))
    def part(label: int) -> Prepared:
        return _take(data, rows_of[label])

    def with_parts(batch: Task) -> Gram:
        assert batch.subset is not None
        return gram._replace(parts=list(map(part, batch.subset.classes[0].tolist())))

    return with_parts
