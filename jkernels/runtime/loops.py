"""Driving a loop: traced as one `while_loop`, and eagerly in short compiled calls.

Ctrl-C ends the wait for a call, but the call itself runs on. Where the calls end changes no result.
"""

import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.runtime.arrays import (
    Array,
    PyTree,
    any_in_batch,
    as_numpy,
    bucket,
    ceil_div,
    fetch,
    length,
    map_own,
    pad,
    take,
)
from jkernels.runtime.compiling import compiled
from jkernels.runtime.threads import in_parallel, stop_if_abandoned
from jkernels.runtime.tracing import is_eager

_SECONDS_PER_CALL = 0.25
_STEPS_IN_LOCKSTEP = 16
_MOST_STEPS = 2**31 - 1
_MOST_ROWS_PER_CALL = 2**14
_FEWEST_ROWS_PER_THREAD = 1024

Step = Callable[[PyTree, PyTree], PyTree]
Watch = Callable[[PyTree], None]


def iterate(
    step: Step, unfinished: Step, problem: PyTree, state: PyTree, watch: Watch | None = None
) -> PyTree:
    """Repeat `state = step(problem, state)` while `unfinished(problem, state)`.

    Both must be functions at the top of a module, so that their compiled code is found again.
    """
    return drive(functools.partial(_advance, step, unfinished, problem), state, watch)


def drive(
    advance: Callable[[PyTree, Array], tuple[PyTree, Array]], state: PyTree, watch: Watch | None
) -> PyTree:
    """Call `advance(state, most_steps)` until it says that no step remains. Eagerly, `watch` each state."""
    if not is_eager():
        return advance(state, np.int32(_MOST_STEPS))[0]
    steps, unfinished = 1, True
    while unfinished:
        stop_if_abandoned()
        started = time.perf_counter()
        state, flag = advance(state, np.int32(steps))
        if unfinished := bool(as_numpy(flag)):
            steps = _next_steps(steps, time.perf_counter() - started)
        if watch:
            watch(state)
    return state


def at_most(
    most_steps: Array, step: Callable[[PyTree], PyTree], unfinished: Callable[[PyTree], Array], state: PyTree
) -> PyTree:
    """`lax.while_loop`, cut off after `most_steps`."""
    return lax.while_loop(
        lambda carry: unfinished(carry[0]) & (carry[1] < most_steps),
        lambda carry: (step(carry[0]), carry[1] + 1),
        (state, np.int32(0)),
    )[0]


@compiled(static_argnums=(0, 1), donate_argnums=3)
def _advance(step: Step, unfinished: Step, problem: PyTree, state: PyTree, most_steps: Array) -> PyTree:
    state = at_most(
        most_steps, functools.partial(step, problem), functools.partial(unfinished, problem), state
    )
    return state, unfinished(problem, state)


def _next_steps(steps: int, seconds: float) -> int:
    if jax.process_count() > 1:  # All processes must make the same calls, whatever their clocks say.
        return _STEPS_IN_LOCKSTEP
    return min(max(int(steps * min(_SECONDS_PER_CALL / seconds, 16)), 1), _MOST_STEPS)


def only_if(needed: Array, work: Callable[[], PyTree], otherwise: PyTree) -> PyTree:
    """`lax.cond`. Eagerly, it does not even compile work that is not needed."""
    if is_eager():
        return work() if as_numpy(needed) else otherwise
    return lax.cond(any_in_batch(needed), work, lambda: otherwise)


def map_in_turn(function: Callable[[PyTree], PyTree], stack: PyTree) -> PyTree:
    """`lax.map`. Eagerly, it is a loop in Python, so that `function` may drive loops of its own."""
    if not is_eager():
        return lax.map(function, stack)
    results = [fetch(function(take(stack, number))) for number in range(length(stack))]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def band(rows: PyTree, number: Array, count: int) -> tuple[PyTree, Array, Array]:
    """One of `count` equal bands, its first row, and which rows are new. The last band slides back to fit."""
    height = ceil_div(length(rows), count)
    first = jnp.minimum(number * height, length(rows) - height)
    some = map_own(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, height), rows)
    return some, first, first + np.arange(height, dtype=np.int32) >= number * height


def in_batches(function: Callable[[PyTree], Array], rows: PyTree, threads: int = 1) -> np.ndarray:
    """An eager `function(rows)`, padded and cut on the host so that a new length seldom compiles."""
    count = len(rows)
    batches = max(ceil_div(count, _MOST_ROWS_PER_CALL), min(threads, count // _FEWEST_ROWS_PER_THREAD), 1)
    size = ceil_div(count, batches)
    size = bucket(size, 1 if size <= 1024 else 4, finest=8)

    def run(start: int) -> np.ndarray:
        batch = rows[start : start + size]
        return as_numpy(function(pad(batch, size)))[: len(batch)]

    return run(0) if batches == 1 else np.concatenate(in_parallel(run, range(0, count, size), threads))
