"""The perceptron: a pass jumps from mistake to mistake in a block of rows, then updates all margins."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.data.labels import class_pairs
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, ceil_div, first_where, take, to_device
from jkernels.runtime.compiling import compiled
from jkernels.runtime.loops import iterate
from jkernels.runtime.progress import progress_bar
from jkernels.runtime.records import Record, static
from jkernels.solvers.report import FitInfo, report

_BLOCK = 512
_CHUNK = 16  # The columns of this many mistakes are computed together.


class Problem(Record):
    kernel: Kernel
    data: Prepared
    codes: Array
    rates: Array  # These are η times each row's weight.
    homogeneous: Array  # This is 1 with an intercept, and else 0.
    key: Array | None
    max_epochs: Array
    rows: Array  # The rows after this many are padding, and have a rate of 0.
    classes: int = static()
    memory: int = static()


class State(NamedTuple):
    """The first three have a column for each opposing class: every pair of classes has its own perceptron."""

    margins: Array  # These are y f(x).
    alphas: Array
    delays: Array  # These sum each update times the rows visited before it, from which the average follows.
    order: Array  # This epoch visits the rows in this order.
    epochs: Array  # This many are complete.
    block: Array  # This one is next.
    clean: Array  # This epoch has had no mistake so far. Between epochs, it speaks of the last.


def train(problem: Problem, decisions: Array, average: bool, progress: bool) -> tuple[Array, Array, FitInfo]:
    """The weights and intercepts to add to a model that gives these `decisions`."""
    problem = to_device(problem)
    with progress_bar(progress, "passes") as show:
        state = iterate(
            _visit,
            _unfinished,
            problem,
            _start(problem, decisions),
            show and (lambda state: show(state.epochs)),
        )
    return _finish(problem, state, average)


def _signs(problem: Problem) -> Array:
    """+1 where a row's class is the later one of its pair with each class."""
    return jnp.where(problem.codes[:, None] > jnp.arange(problem.classes, dtype=jnp.int32)[None], 1.0, -1.0)


@compiled
def _start(problem: Problem, decisions: Array) -> State:
    first, second = class_pairs(problem.classes)
    pair_of = np.zeros((problem.classes, problem.classes), np.int32)
    pair_of[first, second] = pair_of[second, first] = np.arange(len(first))
    margins = _signs(problem) * jnp.take_along_axis(decisions, jnp.asarray(pair_of)[problem.codes], 1)
    zeros, order = jnp.zeros_like(margins), jnp.arange(len(margins), dtype=jnp.int32)
    return State(margins, zeros, zeros, order, jnp.int32(0), jnp.int32(0), jnp.bool(False))


def _unfinished(problem: Problem, state: State) -> Array:
    return ((state.block > 0) | ~state.clean) & (state.epochs < problem.max_epochs)


def _shuffled(problem: Problem, epoch: Array) -> Array:
    assert problem.key is not None
    order = jnp.arange(len(problem.codes), dtype=jnp.int32)
    lots = jax.random.bits(jax.random.fold_in(problem.key, epoch), order.shape, jnp.uint32)
    return lax.sort((order >= problem.rows, lots, order), num_keys=2)[-1]


def _visit(problem: Problem, state: State) -> State:
    """Correct the mistakes of the next block, and spread the corrections to the margins of all rows."""
    order = state.order
    if problem.key is not None:
        order = lax.cond(state.block == 0, lambda: _shuffled(problem, state.epochs), lambda: state.order)
    blocks = order.reshape(-1, math.gcd(len(order), _BLOCK))
    block = blocks[state.block]

    def entries(rows: Prepared, columns: Array) -> Array:
        K = matrix(problem.kernel, rows, take(problem.data, columns), problem.memory)
        return K.astype(problem.rates.dtype) + problem.homogeneous

    codes, rates, margins = take((problem.codes, problem.rates, state.margins), block)
    rates = jnp.where(_one_hot(codes, problem.classes), 0, rates[:, None])
    updates = lax.cond(
        ((margins <= 0) & (rates > 0)).any(),
        lambda: _corrections(entries(take(problem.data, block), block), codes, rates, margins),
        lambda: jnp.zeros_like(margins),
    )
    wrong = updates.any(1)
    chunks = first_where(wrong).reshape(-1, _CHUNK)

    def spread(step: Array, margins: Array) -> Array:
        some = chunks[step]
        return margins + _effect(
            entries(problem.data, block[some]), problem.codes, codes[some], updates[some]
        )

    turns = state.block * len(block) + jnp.arange(len(block), dtype=jnp.int32)
    visited = problem.rows.astype(float) * state.epochs.astype(float) + turns.astype(float)
    return State(
        margins=lax.fori_loop(0, ceil_div(wrong.sum(dtype=jnp.int32), _CHUNK), spread, state.margins),
        alphas=state.alphas.at[block].add(updates),
        delays=state.delays.at[block].add(visited[:, None] * updates),
        order=order,
        epochs=state.epochs + (state.block + 1) // len(blocks),
        block=(state.block + 1) % len(blocks),
        clean=(state.clean | (state.block == 0)) & ~wrong.any(),
    )


@compiled(static_argnames="average")
def _finish(problem: Problem, state: State, average: bool) -> tuple[Array, Array, FitInfo]:
    visits = problem.rows.astype(float) * state.epochs.astype(float)
    alphas = state.alphas - state.delays / visits if average else state.alphas
    valid = jnp.isfinite(state.margins).all() & jnp.isfinite(problem.rates).all()
    weights = jnp.where(valid, _signs(problem) * alphas, jnp.nan)
    sums, (first, second) = (
        jax.ops.segment_sum(weights, problem.codes, problem.classes),
        class_pairs(problem.classes),
    )
    intercept = problem.homogeneous * (sums[first, second] + sums[second, first])
    if problem.classes == 2:
        weights, intercept = weights.sum(1), intercept[0]
    return weights, intercept, report(state.clean, state.epochs, valid)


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
