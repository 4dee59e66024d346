"""The ascent on blocks: pick the variables that most break the KKT conditions, improve them, repeat."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jkernels.arrays import Array, PyTree, first_where
from jkernels.solvers.columns import Columns
from jkernels.solvers.problem import Dual, Iterate, extremes, middle
from jkernels.solvers.steps import Block, solve_block

_MOST_STEPS_PER_ROUND = 2**14


class Scratch(NamedTuple):
    kept: Array  # the half of the last block that stays for the next
    cache: PyTree


def first_kept(variables: int, block: int) -> Array:
    if block >= variables:
        return jnp.arange(variables, dtype=jnp.int32)
    return jnp.arange(block // 2, dtype=jnp.int32) * (variables // (block // 2))


def ascend(
    dual: Dual,
    columns: Columns,
    state: Iterate,
    keep_going: Callable[[Iterate], Array],
    tol: Array,
    max_iter: Array,
) -> Iterate:
    whole = len(state.scratch.kept) == len(dual.linear)

    def one_round(state: Iterate) -> Iterate:
        beta, gradient, (kept, cache) = state.beta, state.gradient, state.scratch
        highest, lowest = extremes(dual, beta, gradient)
        excess = (gradient - dual.spread(middle(highest, lowest))).astype(columns.dtype)
        chosen = kept if whole else jnp.concatenate([*_violators(dual, beta, excess, kept), kept])
        local = Dual(None, dual.lo[chosen], dual.hi[chosen], dual.total - dual.group_sums(beta))
        local = local._replace(groups=None if dual.groups is None else dual.groups[chosen])
        before = beta[chosen]

        # The rest of the gradient goes stale as a block moves, so solving it exactly is wasted.
        target = jnp.maximum(tol / 2, (highest - lowest).max() * (1e-3 if whole else 0.1))
        K = columns.block(cache, chosen)
        move, steps = solve_block(
            Block(
                K,
                jnp.diagonal(K),
                excess[chosen],
                (local.lo - before).astype(K.dtype),
                (local.hi - before).astype(K.dtype),
                jnp.zeros_like(chosen) if local.groups is None else local.groups,
                target.astype(K.dtype),
                jnp.where(keep_going(state), jnp.minimum(max_iter - state.steps, _MOST_STEPS_PER_ROUND), 0),
            ),
            len(dual.total),
            columns.plan.pallas,
        )
        after = _settle(local, before, move)

        free = local.is_free(after)
        cache, change = columns.product(cache, chosen, after - before, lasting=free)
        scratch = Scratch(kept if whole else chosen[first_where(free)[: len(kept)]], cache)
        stalled = (after == before).all()
        return Iterate(
            beta.at[chosen].set(after), gradient - change, state.steps + steps, state.rounds + 1, stalled, scratch
        )

    return lax.while_loop(keep_going, one_round, state)


def _violators(dual: Dual, beta: Array, excess: Array, kept: Array) -> tuple[Array, Array]:
    """Outside `kept`, the variables that most want to rise, and those that most want to fall."""
    unable = jnp.finfo(excess.dtype).min
    rise = jnp.where(beta < dual.hi, excess, unable).at[kept].set(-jnp.inf)
    rising = lax.top_k(rise, len(kept) // 2)[1]
    fall = jnp.where(beta > dual.lo, -excess, unable).at[jnp.concatenate([kept, rising])].set(-jnp.inf)
    return rising, lax.top_k(fall, len(kept) // 2)[1]


def _settle(block: Dual, before: Array, move: Array) -> Array:
    """before + move in float64, without the move's rounding: on bounds exactly, and with the sums restored.

    `block.total` is what each group's sum lacked before the move.
    """
    noise = 4 * float(jnp.finfo(move.dtype).eps) * abs(move).max().astype(before.dtype)
    after = before + move.astype(before.dtype)
    nearest = jnp.where(after - block.lo < block.hi - after, block.lo, block.hi)
    after = jnp.where((move != 0) & (abs(after - nearest) <= noise), nearest, after)

    lacking = block.total - block.group_sums(after - before)
    room = jnp.where(move != 0, jnp.minimum(after - block.lo, block.hi - after), 0)
    rooms = jnp.where(block.membership(), room[None], 0)
    return after.at[rooms.argmax(1)].add(jnp.where(rooms.max(1) > 2 * abs(lacking), lacking, 0))
