"""Eager work in short compiled calls. Ctrl-C ends the wait for a call, but the call itself runs on."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, PyTree, ceil_div, is_eager, length, to_device
from jkernels.devices import mesh_axes, on_cpu

_SECONDS_PER_CALL = 0.25
_MULTIPLY_ADDS_ON_A_CPU = 2**35  # in one call
_AMOUNT_IN_STEP = 16


def next_amount(amount: int, seconds: float) -> int:
    """How much to ask of the next call, when the last took `seconds` for `amount`."""
    if jax.process_count() > 1:  # all must make the same calls, whatever their clocks say
        return _AMOUNT_IN_STEP
    return min(max(int(amount * min(_SECONDS_PER_CALL / seconds, 16)), 1), 2**30)


def calls_for(multiply_adds: int) -> int:
    """How many calls that work should take. On a mesh it stays whole."""
    each = _MULTIPLY_ADDS_ON_A_CPU * (1 if on_cpu() else 256)
    return 1 if mesh_axes() else ceil_div(max(multiply_adds, 1), each)


def compiled_unless_long(work: Callable[..., int]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jit`, but an eager call with much `work` runs as written, so that its `loop`s return to Python.

    Its last argument is static.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function, static_argnums=-1)

        @functools.wraps(function)
        def run(*arguments: Any) -> Any:
            if calls_for(work(*arguments)) > 1 and is_eager(arguments[:-1]):
                return function(*to_device(arguments[:-1]), arguments[-1])
            return compiled(*arguments)

        return run

    return decorate


def loop(count: int, body: Callable[..., PyTree], carry: PyTree, *operands: Any) -> PyTree:
    """`carry = body(i, carry, *operands)` for each i. Eagerly each is a call of the compiled `body`."""
    if not is_eager(carry, operands):
        return lax.fori_loop(np.int32(0), np.int32(count), lambda i, carry: body(i, carry, *operands), carry)
    for i in np.arange(count, dtype=np.int32):
        carry = jax.block_until_ready(body(i, carry, *operands))
    return carry


def band(rows: PyTree, number: Array, count: int) -> tuple[PyTree, Array, Array]:
    """One of `count` equal bands, its first row, and which rows are new: the last band slides back to fit."""
    height = ceil_div(length(rows), count)
    first = jnp.minimum(number * height, length(rows) - height)
    some = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, height), rows)
    return some, first, first + np.arange(height, dtype=np.int32) >= number * height
