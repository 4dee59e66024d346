"""Running the dual solvers: one problem or a stack of them, eagerly or traced."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax

from jkernels.arrays import is_eager, length, size_in_bytes, split, take, to_device, to_host
from jkernels.matrices.cache import ColumnCache, empty_cache
from jkernels.matrices.prepared import Prepared
from jkernels.pacing import next_amount
from jkernels.progress import progress_bar
from jkernels.solvers.plan import Plan, Shape, make_plan
from jkernels.solvers.report import Status
from jkernels.solvers.rounds import Outcome, Shared, Task, advance, begin
from jkernels.threads import in_threads

_FOREVER = np.int32(2**31 - 1)


def solve_stack(
    shared: Shared, tasks: Task, classes: int, features: int, solver: str, memory: int, progress: bool
) -> Outcome:
    """Solve each task, where every leaf of `tasks` has a leading axis."""
    rows, dtype = length(shared.gram.data), shared.gram.data.dtype
    parts, height = (1, rows) if tasks.subset is None else tasks.subset.members.shape[1:]
    shape = Shape(*tasks.dual.lo.shape, height, parts, features, dtype.itemsize)  # type: ignore[call-arg]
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
            state = begin(shared.gram, batch, plan)
            _, cache, solution = advance(shared, batch, state, cache, _FOREVER, plan)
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
            state, running, own = begin(shared.gram, batch, plan), True, with_parts(batch)
            while running:
                started = time.perf_counter()
                state, cache, solution = advance(own, batch, state, cache, np.int32(rounds), plan)
                info = to_host(solution.info)
                running = ((info.status == Status.MAX_ITER) & (info.iterations < shared.max_iter)).any()
                if running:
                    rounds = next_amount(rounds, time.perf_counter() - started)
                else:
                    solutions.append(to_host(solution._replace(info=info)))
                if not (many and running):
                    done = min(next(solved), length(tasks)) if many else info.iterations.sum()
                    report(done, gap=info.gap.max())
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

    each = size_in_bytes(data) // length(data) * members.shape[-1]

    @functools.lru_cache(max(min(2 * size_in_bytes(data), plan.memory // 2) // each, 2))
    def part(label: int) -> Prepared:
        return jax.jit(take)(data, rows_of[label])

    def with_parts(batch: Task) -> Shared:
        assert batch.subset is not None
        return shared._replace(
            gram=shared.gram._replace(parts=list(map(part, batch.subset.classes[0].tolist())))
        )

    return with_parts
