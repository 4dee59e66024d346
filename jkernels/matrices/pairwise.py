"""The Gram matrix of any function of two examples, by `vmap`."""

import math
from collections.abc import Callable
from typing import Any

import jax

from jkernels.kernels.programs import all_steps
from jkernels.runtime.arrays import Array, map_tiles
from jkernels.runtime.memory import scratch_bytes


def pairwise(function: Callable[[Array, Array], Array], X: Array, Z: Array, memory: int) -> Array:
    """function(x, z) for all pairs, on as few at a time as its intermediate values need."""
    pairs = max(scratch_bytes(memory) // footprint(function, X[0], Z[0]), 1)
    width = min(len(Z), 256, pairs)
    table = jax.vmap(jax.vmap(function, (None, 0)), (0, None))

    def band(xs: Array) -> Array:
        return map_tiles(lambda zs: table(xs, zs).T, Z, width).T

    return map_tiles(band, X, pairs // width)


def footprint(function: Callable[..., Any], *examples: Array) -> int:
    """An upper estimate of the bytes that one call needs: all its intermediate values together."""
    steps = all_steps(jax.make_jaxpr(function)(*examples).eqns)
    values = (variable.aval for step in steps for variable in step.outvars)
    return max(sum(math.prod(value.shape) * value.dtype.itemsize for value in values), 1)
