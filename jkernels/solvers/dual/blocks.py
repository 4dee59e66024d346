"""The ascent on blocks. A round picks the variables that most break the KKT conditions, and improves them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jkernels.runtime.arrays import Array, PyTree, first_where
from jkernels.runtime.shards import by_rows, everywhere, gather, top_k
from jkernels.solvers.dual.cache import sum_of_rows
from jkernels.solvers.dual.columns import Columns
from jkernels.solvers.dual.near import Neighbourhood
from jkernels.solvers.dual.plan import Plan
from jkernels.solvers.dual.problem import Dual, Iterate, extremes, middle
from jkernels.solvers.dual.steps import Block, solve_block

_MOST_STEPS_IN_A_ROUND = 2**15


class Scratch(NamedTuple):
    """The half of the last block that stays for the next, with its Gram matrix, and the column cache."""

    kept: Array
    kept_gram: Array | None
    cache: PyTree


def no_block_yet(variables: int, plan: Plan, dtype: Any) -> Scratch:
    """At first the kept places point past the last variable, and stand idle."""
    half = plan.block // 2
    return Scratch(
        jnp.full(half, variables, jnp.int32),
        jnp.zeros((half, half), dtype) if plan.shares_columns else None,
        None,
    )


def one_block(K: Array) -> Scratch:
    """A small problem is a single block, all of which stays."""
    return Scratch(jnp.arange(len(K), dtype=jnp.int32), K, None)


def one_round(
    dual: Dual, columns: Columns | None, loop: str, state: Iterate, tol: Array, most_steps: Array
) -> Iterate:
    """Pick a block, ascend on it, and update the gradient. `columns` is None for a problem of one block."""
    beta, gradient, (kept, kept_gram, cache) = state.beta, state.gradient, state.scratch
    highest, lowest = extremes(dual, beta, gradient)
    dtype = kept_gram.dtype if columns is None else columns.data.dtype
    excess = (gradient - dual.spread(middle(highest, lowest))).astype(dtype)
    chosen, K, place = kept, kept_gram, None
    if columns is not None:
        fresh = _violators(dual, beta, excess, kept)
        chosen = jnp.concatenate([fresh, kept])
        if columns.plan.near_blocks:
            place = Neighbourhood.of(columns, beta, excess, chosen)
            chosen, K = place.chosen, place.gram()
        else:
            K = columns.between(chosen if kept_gram is None else fresh, chosen)
        if kept_gram is not None:
            K = jnp.block([[K], [K[:, len(fresh) :].T, kept_gram]])

    before, excess, groups, *bounds = gather((beta, excess, dual.groups, dual.lo, dual.hi), chosen)
    lo, hi = (jnp.where(chosen < len(beta), bound, before) for bound in bounds)
    # The rest of the gradient goes stale as a block moves, so the block stops at a share of the whole gap.
    share: Array = 1e-4 if columns is None else 0.1 if columns.plan.block > 256 else 0.02
    share = jnp.where(place.near.any(), 0.03, share) if place else share
    block = Block(
        K,
        jnp.diagonal(K),
        excess,
        (lo - before).astype(dtype),
        (hi - before).astype(dtype),
        jnp.zeros_like(chosen) if groups is None else groups,
        target=jnp.maximum(tol / 2, (highest - lowest).max() * share).astype(dtype),
        most_steps=jnp.minimum(most_steps, _MOST_STEPS_IN_A_ROUND),
    )
    move, steps = everywhere(lambda block: solve_block(block, len(dual.total), loop), block)
    local = Dual(None, lo, hi, dual.total - dual.group_sums(beta), groups)
    after = _settle(local, before, move)

    if columns is None:
        change, scratch = sum_of_rows(K, after - before), state.scratch
    else:
        free = local.is_free(after)
        scattered = jnp.where(place.near, 0, after - before) if place else after - before
        cache, change = columns.product(cache, chosen, scattered, lasting=free)
        change += place.product(after - before) if place else 0
        staying = first_where(free)[: len(kept)]
        scratch = Scratch(chosen[staying], None if kept_gram is None else K[staying][:, staying], cache)
    beta, gradient = by_rows((beta.at[chosen].set(after, mode="drop"), gradient - change))
    error = jnp.maximum(state.gradient_error, 2.0**-52 * abs(move * block.diagonal).max().astype(beta.dtype))
    return Iterate(beta, gradient, state.steps + steps, (after == before).all(), error, scratch)


def _violators(dual: Dual, beta: Array, excess: Array, kept: Array) -> Array:
    """Outside `kept`, the variables that most want to rise, and those that most want to fall."""
    unable = jnp.finfo(excess.dtype).min
    rise = jnp.where(beta < dual.hi, excess, unable).at[kept].set(-jnp.inf)
    rising = top_k(rise, len(kept) // 2)
    fall = jnp.where(beta > dual.lo, -excess, unable).at[jnp.concatenate([kept, rising])].set(-jnp.inf)
    return jnp.concatenate([rising, top_k(fall, len(kept) // 2)])


def _settle(block: Dual, before: Array, move: Array) -> Array:
    """before + move in float64, without the move's rounding: on bounds exactly, and with the sums restored.

    `block.total` is what each group's sum lacked before the move.
    """
    rounding = 4 * float(jnp.finfo(move.dtype).eps) * abs(move).max().astype(before.dtype)
    after = before + move.astype(before.dtype)
    nearest = jnp.where(after - block.lo < block.hi - after, block.lo, block.hi)
    after = jnp.where((move != 0) & (abs(after - nearest) <= rounding), nearest, after)

    lacking = block.total - block.group_sums(after - before)
    room = jnp.where(move != 0, jnp.minimum(after - block.lo, block.hi - after), 0)
    rooms = jnp.where(block.membership(), room[None], 0)
    roomiest = lax.argmax(rooms, 1, jnp.int32)
    return after.at[roomiest].add(jnp.where(rooms.max(1) > 2 * abs(lacking), lacking, 0))
