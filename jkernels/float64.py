"""Working in float64 while JAX is in its 32-bit mode.

`jax.enable_x64` is only a scope. A transformation from outside would rebuild the operations within it in
32-bit mode, so none may reach them directly.
"""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from jkernels.arrays import Array, PyTree, is_eager, is_traced
from jkernels.float64_call import call
from jkernels.wide import all_in_parts, holds_wide, rounded, summed


def in_float64(function: Callable[..., PyTree], *inputs: PyTree, keeping: tuple[PyTree, ...] = ()) -> PyTree:
    """`function` on float64 copies of `inputs`, then on `keeping` as it is. It casts its own results back.

    For solvers: there is no derivative, and `vmap` runs its members in turn.
    """

    def run(inputs: PyTree, keeping: PyTree) -> PyTree:
        with jax.enable_x64():
            return function(*summed(inputs), *keeping)

    if is_traced(inputs, keeping):  # under `grad` alone, this leaves plain values
        inputs, keeping = lax.stop_gradient((inputs, keeping))
    return (run if is_eager(inputs, keeping) else jax.custom_batching.sequential_vmap(run))(inputs, keeping)


def precisely(function: Callable[..., Array], dtype: np.dtype, *inputs: PyTree) -> Array:
    """`function(float64, *inputs)`, rounded to `dtype`. Its derivatives are from float64 too."""
    function = functools.partial(function, np.dtype(np.float64))
    if dtype == np.float64:
        return function(*summed(inputs))
    if not is_traced(inputs):
        return in_float64(lambda *inputs: function(*inputs).astype(dtype), *inputs)
    return rounded(call(function, *inputs))


def exactly(function: Callable[..., PyTree], *inputs: PyTree) -> PyTree:
    """`function(*inputs)`. If any input is wide, it runs in float64, and its float results are wide."""
    if not holds_wide(inputs):
        return function(*inputs)
    if not is_traced(inputs):
        return in_float64(lambda *inputs: all_in_parts(function(*inputs)), *inputs)
    return call(function, *inputs)
