"""Whether rounding examples to float32 would show in a kernel's values.

A shift cannot save a column of close values in far-apart groups, such as timestamps a year long.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, cast_floats, is_float, is_traced
from jkernels.float64 import in_float64
from jkernels.kernels.base import Kernel
from jkernels.kernels.functions import Function, is_function
from jkernels.kernels.pair import Pair
from jkernels.wide import Wide

# The change in a kernel's values past which we widen, or else must fail.
NOTICEABLE, RUINOUS = 2e-5, 2e-3
# The rounding of examples that may pass for a kernel of width 1, in its own values and in a fit.
SLACK_OF_VALUES, SLACK_OF_FITS = 1e-6, 3e-5
EXACT_INTEGERS = 2**24  # in float32


def farthest(sets: list[np.ndarray]) -> np.ndarray:
    """Each feature's largest size."""
    ends = (end.astype(np.float64) for rows in sets for end in (rows.min(0), rows.max(0)))
    return functools.reduce(np.maximum, map(abs, ends))


def sensitivity(kernel: Kernel, sizes: np.ndarray, dtype: Any = np.float32) -> Array:
    """The most that a value changes by, as a share of their range, when an example moves one float."""
    return _probe(_change_between_floats, kernel, sizes, np.spacing(sizes.astype(dtype)))


@jax.jit
def _change_between_floats(kernel: Kernel, sizes: Array, spacing: Array) -> Array:
    offsets = np.append(0, 2.0 ** np.arange(21))[None] + np.arange(2)[:, None]

    def change(x: Array, step: Array) -> Array:
        here, beside = jax.vmap(jax.vmap(lambda offset: _value(kernel, x, x + offset * step)))(offsets)
        return abs(here - beside).max() / (jnp.ptp(here) + 1e-9 * abs(here).max())

    # Also at 0, and by steps that are no power of two, which a periodic kernel could miss.
    changes = jax.vmap(change)(jnp.stack([sizes, 0 * sizes]), jnp.stack([-spacing, 0.7071 * spacing]))
    return jnp.nanmax(changes).astype(np.float32)


def blurs_close_rows(exact: np.ndarray, slack: float = SLACK_OF_FITS, width: float = 1.0) -> bool:
    """Without a kernel to ask: whether one of this `width`, or 30 times a gap between rows, would see it."""
    blur, gaps = blur_of_gaps(exact)
    return bool((blur > slack * np.minimum(30 * gaps, width)).any())


def blur_of_gaps(exact: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far rounding moves each row from a close one, and how far apart they are."""
    flat = exact.reshape(len(exact), -1)
    direction = np.random.default_rng(0).standard_normal(flat.shape[1])
    order = np.argsort(np.einsum("ij,j->i", flat, direction))  # in which close rows follow each other
    step, found = max(2**20 // flat.shape[1], 1), []
    for first in range(0, len(order), step):  # a little at a time, to copy little
        rows = flat[order[first : first + step + 1]].astype(np.float64, copy=False)
        blur, gaps = (abs(np.diff(each, axis=0)).max(1) for each in (rows.astype(np.float32) - rows, rows))
        distinct = gaps > 1e-15 * abs(rows[1:]).max(1)  # by more than float64's own rounding
        found.append(np.stack([blur, gaps])[:, distinct])
    blur, gaps = np.concatenate(found, 1)
    return blur, gaps


def is_blurred(sets: list[Array | Wide]) -> Array:
    """Whether the rounded sets may lack digits. That is traced only for rows whose values are."""

    def lacks_digits(rows: Array | Wide) -> Array:
        if not isinstance(rows, Wide) or (is_float(rows) and not rows.remainders):
            return np.False_
        if not is_float(rows):
            return ((rows.value > EXACT_INTEGERS) | (rows.value < -EXACT_INTEGERS)).any()
        return rows.remainders[0].any() if is_traced(rows.remainders) else np.True_

    return functools.reduce(lambda either, rows: either | lacks_digits(rows), sets, np.False_)


def sensitivity_to_constants(kernel: Kernel, sizes: np.ndarray) -> Array:
    """How far the rounding of the numbers in users' functions may move a typical value, as a share."""
    return _probe(_change_with_constants, kernel, sizes)


def _nudge(seed: Array, number: Array) -> Array:
    """A number that looks rounded, moved about as far again."""
    if not is_float(number):
        return number
    number = jnp.asarray(number, np.float64)
    exact = (number == jnp.round(number)) | (number == lax.reduce_precision(number, 11, 12))
    return jnp.where(exact, number, number * (1 + 6e-8 * jnp.sin(seed * jnp.log(abs(number)))))


class _Nudged(Function):
    """Nudges the numbers that are not leaves, as those within a loop or a jitted helper."""

    seed: Array = 0.0

    def widened_literal(self, value: Any, dtype: Any) -> Array:
        return _nudge(self.seed, jnp.asarray(value, dtype))


@jax.jit
def _change_with_constants(kernel: Kernel, sizes: Array) -> Array:
    def across(seed: Array) -> Array:
        def nudged(node: Any) -> Any:
            if not is_function(node):
                return node
            moved = jax.tree.map(functools.partial(_nudge, seed), node)
            return _Nudged(**moved.fields(), seed=seed)

        other = jax.tree.map(nudged, kernel, is_leaf=is_function)
        return jax.vmap(lambda share: _value(other, sizes, share * sizes))(np.linspace(0, 1, 16) ** 1.5)

    values = jax.vmap(across)(np.arange(5) * 1e6)  # the first seed moves nothing
    # The upper quartile passes over a function's jumps.
    typical = jnp.sort(abs(values[1:] - values[:1]))[:, 12]
    return (typical.max() / abs(values[0]).max()).astype(np.float32)


def _probe(change: Callable[..., Array], kernel: Kernel, *inputs: np.ndarray) -> Array:
    with contextlib.nullcontext() if is_traced(kernel) else jax.core.eval_context():
        return in_float64(change, kernel, *inputs)


def _value(kernel: Kernel, x: Array, z: Array) -> Array:
    return jnp.asarray(cast_floats(kernel, np.float64).evaluate(Pair(x, z, np.dtype(np.float64))), np.float64)
