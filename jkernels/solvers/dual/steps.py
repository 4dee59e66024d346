"""Ascent within one block, two coordinates at a time.

Each step takes the pair that gains most, projects its gradient onto Σβ = constant, moves by the exact
line search and clips to the box; the step is also known as SMO. The same code runs as a loop in XLA
and as one Pallas kernel, which differ only in how they read their arrays.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jkernels.runtime.arrays import Array, pick

_SWEEP = 16  # This many steps pass between looks at the gap.


class Block(NamedTuple):
    """The problem of a move from the current β: it starts at 0, and stays in [lo, hi]."""

    K: Array
    diagonal: Array
    gradient: Array
    lo: Array
    hi: Array
    groups: Array
    target: Array  # This is the gap to reach.
    most_steps: Array


class _Reader(NamedTuple):
    row: Callable[[Array], Array]  # row(i) is K[i].
    entry: Callable[..., Array]  # entry(i, f, *vectors) is f(*vectors)[i], for an elementwise f.
    largest: Callable[[Array], Array]


def solve_block(block: Block, groups: int, loop: str) -> tuple[Array, Array]:
    """The move, and the steps taken. `loop` names the platform whose own loop may be used, or is "plain"."""
    plain = functools.partial(_xla_loop, groups=groups)
    if loop == "plain":
        return plain(block)
    own = functools.partial({"cpu": _cpu_loop, "cuda": pallas_loop}[loop], groups=groups)
    return lax.platform_dependent(block, **{loop: own}, default=plain)  # It may yet be lowered for another.


def _cpu_loop(block: Block, groups: int) -> tuple[Array, Array]:
    """XLA's loop, with a hint to compile it whole: dispatching each operation nearly doubles a step."""
    # XLA aborts if such a call has a constant operand, so each is made to depend on a run-time value.
    # K comes out of a loop or a barrier already, and a guard would copy it in each round.
    K, *rest = block
    block = Block(K, *(jnp.where(block.most_steps >= 0, leaf, 0) for leaf in rest))
    results = jax.jit(functools.partial(_xla_loop, groups=groups, largest=_folded_max))(block)
    return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")


def _folded_max(values: Array) -> Array:
    """On a CPU, XLA reduces one entry at a time, but takes the maximum of whole slices in vectors."""
    return functools.reduce(jnp.maximum, jnp.split(values, len(values) // 32)).max()


def _xla_loop(block: Block, groups: int, largest: Callable[[Array], Array] = jnp.max) -> tuple[Array, Array]:
    entry = lambda i, function, *vectors: function(*(pick(vector, i) for vector in vectors))
    return _ascend(block, groups, _Reader(functools.partial(pick, block.K), entry, largest))


def pallas_loop(block: Block, groups: int, interpret: bool = False) -> tuple[Array, Array]:
    """The loop as one GPU kernel. In XLA each step would launch several."""
    from jax.experimental import pallas  # It is slow to import.
    from jax.experimental.pallas import triton

    count = len(block.K)
    size = max(2 ** (count - 1).bit_length(), 32)

    def kernel(refs: Block, move: Any, steps: Any) -> None:
        positions = jnp.arange(size, dtype=jnp.int32)
        vectors = (ref[...] for ref in refs[1:-2])
        loaded = Block(None, *vectors, refs.target[0], refs.most_steps[0])  # type: ignore[call-arg]
        entry = lambda i, function, *vectors: jnp.where(positions == i, function(*vectors), 0).sum()
        move[...], steps[0] = _ascend(loaded, groups, _Reader(lambda i: refs.K[i, :], entry, jnp.max))

    padded = (jnp.pad(array, (0, size - count)) if array.ndim else array[None] for array in block)
    move, steps = pallas.pallas_call(
        kernel,
        out_shape=[jax.ShapeDtypeStruct((size,), block.K.dtype), jax.ShapeDtypeStruct((1,), jnp.int32)],
        compiler_params=triton.CompilerParams(num_warps=max(size // 256, 1), num_stages=1),
        interpret=interpret,
    )(Block(*padded))
    return move[:count], steps[0]


def _ascend(block: Block, groups: int, reader: _Reader) -> tuple[Array, Array]:
    row, entry, largest = reader
    positions = jnp.arange(len(block.gradient), dtype=jnp.int32)
    tiny = float(jnp.finfo(block.gradient.dtype).tiny)

    def step(lo: Array, hi: Array, move: Array, gradient: Array) -> tuple[Array, Array]:
        i = _argmax(jnp.where(move < hi, jnp.maximum(gradient, tiny), 0), largest)
        Ki, gradient_i, Kii = row(i), entry(i, _same, gradient), entry(i, _same, block.diagonal)

        def line(gradient: Array, diagonal: Array, Ki: Array) -> tuple[Array, Array]:
            """The slope and curvature of a step from i to each other coordinate."""
            return gradient_i - gradient, jnp.maximum(Kii + diagonal - 2 * Ki, 1e-12)

        def best_length(move: Array, lo: Array, *others: Array) -> Array:
            return jnp.minimum(jnp.divide(*line(*others)), move - lo)

        slope, curvature = line(gradient, block.diagonal, Ki)
        gains = jnp.where((move > lo) & (slope > 0), jnp.maximum(slope * slope / curvature, tiny), 0)
        j = _argmax(gains, largest)
        length = entry(j, best_length, move, lo, gradient, block.diagonal, Ki)
        length = jnp.maximum(jnp.minimum(length, entry(i, jnp.subtract, hi, move)), 0)
        risen = jnp.where(length == hi - move, hi, move + length)  # It must land on a bound exactly.
        fallen = jnp.where(length == move - lo, lo, move - length)
        move = jnp.where(positions == i, risen, jnp.where(positions == j, fallen, move))
        return move, gradient - length * (Ki - row(j))

    def worst_group(move: Array, gradient: Array) -> tuple[Array, Array, Array]:
        """Its gap, its number, and its lowest gradient that can fall."""
        worst = None
        for group in range(groups):
            members = block.groups == group
            lowest = -largest(jnp.where(members & (move > block.lo), -gradient, -jnp.inf))
            gap = largest(jnp.where(members & (move < block.hi), gradient, -jnp.inf)) - lowest
            found = gap, jnp.int32(group), lowest
            worst = (
                jax.tree.map(functools.partial(jnp.where, gap > worst[0]), found, worst) if worst else found
            )
        return worst  # type: ignore[return-value]

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        move, gradient, steps, _ = state
        gap, group, lowest = worst_group(move, gradient)
        members = block.groups == group
        lo, hi = jnp.where(members, block.lo, move), jnp.where(members, block.hi, move)
        # A group's gradient matters only up to a constant. From `lowest`, candidates are positive.
        gradient = jnp.where(members, gradient - lowest, gradient)
        count = jnp.minimum(block.most_steps - steps, _SWEEP) * (gap > block.target).astype(jnp.int32)
        move, gradient = lax.fori_loop(
            jnp.int32(0), count, lambda _, now: step(lo, hi, *now), (move, gradient)
        )
        return move, gradient, steps + count, count

    start = jnp.zeros_like(block.gradient), block.gradient, jnp.int32(0), jnp.int32(1)
    move, _, steps, _ = lax.while_loop(lambda state: state[-1] > 0, sweep, start)
    return move, steps


def _same(values: Array) -> Array:
    return values


def _argmax(scores: Array, largest: Callable[[Array], Array]) -> Array:
    """A near-largest of non-negative scores, by one integer max with the position in the low bits.

    Unlike `argmax`, that can be vectorised on a CPU, and on a GPU it is one reduction.
    """
    if scores.dtype == jnp.float64:  # A TPU cannot read its bits.
        scores = jnp.where(scores > 0, jnp.clip(scores, 1e-37, 1e38), 0).astype(jnp.float32)
    low_bits = 2 ** (len(scores) - 1).bit_length() - 1
    packed = (lax.bitcast_convert_type(scores, jnp.int32) & ~low_bits) | jnp.arange(
        len(scores), dtype=jnp.int32
    )
    return (largest(packed) & low_bits).astype(jnp.int32)
