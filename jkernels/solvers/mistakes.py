"""The perceptron's passes. Margins are kept for all rows, so a pass jumps from mistake to mistake."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jkernels.arrays import Array, is_eager, take
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.tiles import tile
from jkernels.progress import progress_bar


class Course(NamedTuple):
    kernel: Kernel
    data: Prepared
    codes: Array
    rates: Array  # η times each row's weight
    homogeneous: Array  # 1 with an intercept, else 0
    key: Array | None
    max_epochs: Array


class Progress(NamedTuple):
    """Each array has a column for each opposing class: every pair of classes has its own perceptron."""

    margins: Array  # y f(x)
    alphas: Array
    delays: Array  # Σ update · the rows visited before it, from which the average follows
    epochs: Array
    clean: Array


def train(course: Course, margins: Array, memory: int, progress: bool) -> Progress:
    """Needs float64 margins, in 64-bit mode."""
    state = Progress(margins, jnp.zeros_like(margins), jnp.zeros_like(margins), jnp.int32(0), jnp.bool(False))
    unfinished = lambda state: ~state.clean & (state.epochs < course.max_epochs)
    if not is_eager(course, margins):
        return lax.while_loop(unfinished, lambda state: _epoch(course, state, memory), state)
    with progress_bar(progress, "passes", int(course.max_epochs)) as report:
        while unfinished(now := jax.device_get(state)):  # an epoch at a time, so that Ctrl-C is heard
            state = _epoch(course, state, memory)
            report(now.epochs + 1)
    return state


@functools.partial(jax.jit, static_argnames="memory")
def _epoch(course: Course, state: Progress, memory: int) -> Progress:
    rows, classes = state.margins.shape
    order = jnp.arange(rows, dtype=jnp.int32)
    if course.key is not None:
        order = jax.random.permutation(jax.random.fold_in(course.key, state.epochs), order)
    turns = jnp.zeros_like(order).at[order].set(jnp.arange(rows, dtype=jnp.int32))
    own = course.codes[:, None] == jnp.arange(classes, dtype=jnp.int32)[None]
    contested = ~own & (course.rates > 0)[:, None]

    def next_mistake(margins: Array, after: Array) -> Array:
        return jnp.where((contested & (margins <= 0)).any(1) & (turns > after), turns, rows).min()

    def correct(carry: tuple[Array, Progress]) -> tuple[Array, Progress]:
        turn, state = carry
        row = order[turn]
        update = jnp.where(contested[row] & (state.margins[row] <= 0), course.rates[row], 0)
        column = tile(course.kernel, course.data, take(course.data, row[None]), memory)
        column = column.astype(update.dtype) + course.homogeneous
        friends = (course.codes == course.codes[row])[:, None]
        change = jnp.where(
            friends, update[None], jnp.where(own[row][None], -update[course.codes][:, None], 0)
        )
        margins, visited = (
            state.margins + column * change,
            rows * state.epochs.astype(update.dtype) + turn.astype(update.dtype),
        )
        state = state._replace(
            margins=margins,
            alphas=state.alphas.at[row].add(update),
            delays=state.delays.at[row].add(visited * update),
        )
        return next_mistake(margins, turn), state

    first = next_mistake(state.margins, jnp.int32(-1))
    _, state = lax.while_loop(lambda carry: carry[0] < rows, correct, (first, state))
    return state._replace(epochs=state.epochs + 1, clean=first == rows)
