"""The perceptron: a pass jumps from mistake to mistake in a block of rows, then updates all margins."""

import functools
import math
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, ceil_div, first_where, is_eager, namespace, take, to_host
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.pacing import next_amount
from jkernels.progress import progress_bar

_BLOCK = 512
_ALL = np.int32(2**31 - 1)
_CHUNK = 16  # mistakes whose columns are computed together


class Course(NamedTuple):
    kernel: Kernel
    data: Prepared
    codes: Array
    rates: Array  # η times each row's weight
    homogeneous: Array  # 1 with an intercept, else 0
    key: Array | None
    max_epochs: Array
    rows: Array  # before the padding, which has a rate of 0


class Progress(NamedTuple):
    """Each array has a column for each opposing class: every pair of classes has its own perceptron."""

    margins: Array  # y f(x)
    alphas: Array
    delays: Array  # Σ update · the rows visited before it, from which the average follows
    epochs: Array  # that are complete
    block: Array  # the next of this epoch
    clean: Array  # so far in this epoch, or between epochs in the last one

    def unfinished(self, course: Course) -> Array:
        return ((self.block > 0) | ~self.clean) & (self.epochs < course.max_epochs)


def train(course: Course, margins: Array, memory: int, progress: bool) -> Progress:
    """Needs float64 margins, in 64-bit mode."""
    zeros = namespace(margins).zeros(margins.shape)
    state = Progress(margins, zeros, zeros, np.int32(0), np.int32(0), np.False_)
    if not is_eager(course, margins):
        return lax.while_loop(
            lambda state: state.unfinished(course),
            lambda state: _visit(course, state, _ALL, memory)[0],
            state,
        )
    blocks, unfinished = 1, True
    with progress_bar(progress, "passes", int(course.max_epochs)) as report:
        while unfinished:
            started = time.perf_counter()
            state, going = _visit(course, state, np.int32(blocks), memory)
            unfinished, epochs = to_host((going, state.epochs))
            blocks = min(next_amount(blocks, time.perf_counter() - started), len(margins))
            report(epochs)
    return state


@functools.partial(jax.jit, static_argnames="memory")
def _visit(course: Course, state: Progress, most: Array, memory: int) -> tuple[Progress, Array]:
    """The next blocks, at `most` and to the end of the epoch; and whether there is more to do."""
    order = jnp.arange(len(course.codes), dtype=jnp.int32)
    if course.key is not None:
        lots = jax.random.bits(jax.random.fold_in(course.key, state.epochs), order.shape, jnp.uint32)
        order = lax.sort((order >= course.rows, lots, order), num_keys=2)[-1]
    blocks = order.reshape(-1, math.gcd(len(order), _BLOCK))

    def entries(rows: Prepared, columns: Array) -> Array:
        K = matrix(course.kernel, rows, take(course.data, columns), memory)
        return K.astype(course.rates.dtype) + course.homogeneous

    def visit(number: Array, state: Progress) -> Progress:
        block = blocks[number]
        codes, rates, margins = take((course.codes, course.rates, state.margins), block)
        rates = jnp.where(_one_hot(codes, margins.shape[1]), 0, rates[:, None])
        updates = lax.cond(
            ((margins <= 0) & (rates > 0)).any(),
            lambda: _corrections(entries(take(course.data, block), block), codes, rates, margins),
            lambda: jnp.zeros_like(margins),
        )
        wrong = updates.any(1)
        chunks = first_where(wrong).reshape(-1, _CHUNK)

        def spread(step: Array, margins: Array) -> Array:
            some = chunks[step]
            return margins + _effect(
                entries(course.data, block[some]), course.codes, codes[some], updates[some]
            )

        turns = number * len(block) + jnp.arange(len(block), dtype=jnp.int32)
        visited = course.rows.astype(float) * state.epochs.astype(float) + turns.astype(float)
        return state._replace(
            margins=lax.fori_loop(0, ceil_div(wrong.sum(dtype=jnp.int32), _CHUNK), spread, state.margins),
            alphas=state.alphas.at[block].add(updates),
            delays=state.delays.at[block].add(visited[:, None] * updates),
            clean=state.clean & ~wrong.any(),
        )

    end = state.block + jnp.minimum(most, len(blocks) - state.block)
    state = lax.fori_loop(state.block, end, visit, state._replace(clean=state.clean | (state.block == 0)))
    state = state._replace(epochs=state.epochs + end // len(blocks), block=end % len(blocks))
    return state, state.unfinished(course)


def _corrections(K: Array, codes: Array, rates: Array, margins: Array) -> Array:
    """The update of each row of a block against each class, taking the rows in order."""
    turns = jnp.arange(len(K), dtype=jnp.int32)

    def next_mistake(margins: Array, after: Array) -> Array:
        return jnp.where(((margins <= 0) & (rates > 0)).any(1) & (turns > after), turns, len(K)).min()

    def correct(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        row, margins, updates = carry
        update = jnp.where(margins[row] <= 0, rates[row], 0)
        margins += _effect(K[row][:, None], codes, codes[row][None], update[None])
        return next_mistake(margins, row), margins, updates.at[row].set(update)

    start = next_mistake(margins, jnp.int32(-1)), margins, jnp.zeros_like(margins)
    return lax.while_loop(lambda carry: carry[0] < len(K), correct, start)[2]


def _effect(K: Array, codes: Array, updated_codes: Array, updates: Array) -> Array:
    """How updates of K's columns move its rows' margins: up in their own class, and down in opponents."""
    helping = matmul(jnp.where(codes[:, None] == updated_codes[None], K, 0), updates)
    return helping - matmul(K * updates.T[codes], _one_hot(updated_codes, updates.shape[1]).astype(K.dtype))


def _one_hot(codes: Array, classes: int) -> Array:
    return codes[:, None] == jnp.arange(classes, dtype=codes.dtype)[None]
